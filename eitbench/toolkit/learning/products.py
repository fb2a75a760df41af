"""Batched Gram matrices and the ridge regressions that they solve."""

import torch
from torch import Tensor

MIN_NUMPY_ROWS = 72  # with fewer rows, NumPy's overhead exceeds its saving


def compute_gram(rows: Tensor) -> Tensor:
    """Return rows · rowsᵀ, (batch, n, n), for `rows` of shape (batch, n, k).

    NumPy detects that the product is symmetric and computes half of it. It is used only on a
    single thread, since its thread pool would compete with torch's.
    """
    is_numpy_compatible = rows.is_cpu and rows.dtype != torch.bfloat16 and not rows.requires_grad
    if is_numpy_compatible and rows.shape[1] >= MIN_NUMPY_ROWS and torch.get_num_threads() == 1:
        array = rows.numpy()
        return torch.from_numpy(array @ array.mT)
    return rows.bmm(rows.mT)


def solve_ridge(design: Tensor, targets: Tensor, penalties: Tensor) -> Tensor:
    """Minimise ‖design · x − target‖² + α ‖x‖² for each target and each α, without synchronising.

    The smaller of the two Gram matrices is factorised once per α, for all targets. That is done in
    float64, since α can be as small as 1e-8 of the largest eigenvalue.

    Args:
        design: (batch, m, n).
        targets: (batch, m, targets), in the dtype of `design`.
        penalties: The positive regularisation parameters, (k,) or (batch, k).

    Returns:
        The solutions in the dtype of `design`, (batch, n, k, targets).
    """
    _, row_count, column_count = design.shape
    if row_count >= column_count:
        return _solve_shifted_gram(design.mT, design.mT @ targets, penalties)
    coefficients = _solve_shifted_gram(design, targets, penalties)
    return (design.mT @ coefficients.flatten(2)).unflatten(2, coefficients.shape[2:])


def _solve_shifted_gram(rows: Tensor, right_sides: Tensor, shifts: Tensor) -> Tensor:
    """Solve with rows · rowsᵀ + shift · I by Cholesky, giving (batch, rows, shifts, sides)."""
    gram = compute_gram(rows.double())
    matrices = gram[:, None].expand(-1, shifts.shape[-1], -1, -1).contiguous()
    matrices.diagonal(dim1=2, dim2=3).add_(shifts[..., None])
    lower = torch.linalg.cholesky_ex(matrices).L
    intermediate = torch.linalg.solve_triangular(lower, right_sides.double()[:, None], upper=False)
    solutions = torch.linalg.solve_triangular(lower.mT, intermediate, upper=True)
    return solutions.transpose(1, 2).to(right_sides.dtype)
