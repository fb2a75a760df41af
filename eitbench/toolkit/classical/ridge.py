"""Ridge regression for several regularisation parameters at about the cost of one."""

from collections.abc import Callable

import torch
from torch import Tensor

from eitbench.toolkit.learning.products import solve_ridge

#: A Krylov vector that orthogonalisation shortens by this factor is rounding error.
BREAKDOWN_TOLERANCE = 1e-6


def ridge(rows: Tensor, target: Tensor, penalties: Tensor) -> Tensor:
    """Minimise ‖A x − target‖² + α ‖x‖² exactly, for each α in `penalties`.

    It is computed in float64, through the smaller of A Aᵀ and Aᵀ A, since α can be as small as 1e-8
    of the largest eigenvalue. A leading batch dimension is optional.

    Args:
        rows: A, as (m, n) or (batch, m, n). Rows of zeros have no effect.
        target: (m,) or (batch, m).
        penalties: The positive regularisation parameters, (k,) or (batch, k).

    Returns:
        The solutions in float32, (k, n) or (batch, k, n).

    Example:
        >>> import eitbench, torch
        >>> eitbench.ridge(torch.eye(2), torch.tensor([2.0, 4.0]), torch.tensor([1.0, 3.0]))
        tensor([[1.0000, 2.0000],
                [0.5000, 1.0000]])
    """
    if rows.ndim == 2:
        return ridge(rows[None], target[None], penalties)[0]
    solutions = solve_ridge(rows.double(), target.double()[..., None], penalties)
    return solutions[..., 0].mT.float().contiguous()


def solve_krylov_ridge(
    normal: Callable[[Tensor], Tensor], right: Tensor, penalties: Tensor, steps: int
) -> Tensor:
    """Minimise ‖A x − target‖² + α ‖x‖² within a Krylov subspace, which is the same for all α.

    Args:
        normal: Multiplies (batch, n) vectors by AᵀA.
        right: Aᵀ target, (batch, n).
        penalties: The regularisation parameters, (batch, k).
        steps: The dimension of the subspace.

    Returns:
        The solutions, (batch, k, n).
    """
    basis = right.new_zeros(len(right), steps, right.shape[1])
    normal_products = torch.zeros_like(basis)
    vector = right
    for step in range(steps):
        initial_norm = vector.norm(dim=1, keepdim=True)
        previous = basis[:, :step]
        for _ in range(2):  # in float32, one Gram–Schmidt pass is not accurate enough
            vector = vector - (vector[:, None] @ previous.mT @ previous)[:, 0]
        norm = vector.norm(dim=1, keepdim=True)
        basis[:, step] = (vector / norm).where(norm > BREAKDOWN_TOLERANCE * initial_norm, 0)
        normal_products[:, step] = vector = normal(basis[:, step])
    eigenvalues, eigenvectors = torch.linalg.eigh((basis @ normal_products.mT).double())
    coefficients = (right[:, None] @ basis.mT).double() @ eigenvectors
    filtered = coefficients / (eigenvalues.clamp(min=0)[:, None] + penalties[..., None])
    return (filtered @ eigenvectors.mT).float() @ basis
