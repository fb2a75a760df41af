"""Solvers of the paper's equation 21: minimise ‖X‖_* subject to X = values where observed."""

import torch
from torch import Tensor

from .shrinkage import Shrinkage

# These constants affect only the speed. They were tuned on random masks of 15% and 30%.
OVER_RELAXATION = 1.8
BASE_THRESHOLD = 0.12  # for a fully observed block whose rows have a mean squared norm of 1
MAX_LINEARISED_STEPS = 16  # between two eigendecompositions
LINEARISED_STEP_FRACTION = 0.4  # of the steps so far, since early steps are too large to linearise
DAMPING_RECOVERY = 1.5  # the factor on the damping weight when the residual falls
PACKING_MULTIPLE = 8  # packed sizes are multiples of this, so that many blocks share one batch


def solve_admm(values: Tensor, mask: Tensor, tolerance: float, max_steps: int) -> Tensor:
    """Complete a batch of square blocks by ADMM, each independently of the others.

    Rows and columns without an observation are zero in the solution, so they are removed first.
    If no unknown entry remains, as under a submatrix mask, the block needs no iteration.

    Args:
        values: The blocks, shape (blocks, size, size).
        mask: True where a value is observed, of the same shape.
        tolerance: The relative primal residual at which a block has converged.
        max_steps: The limit on the number of iterations.

    Returns:
        The completed blocks, shape (blocks, size, size).
    """
    solutions = values * mask
    size = values.shape[1]
    observed_rows, observed_columns = mask.any(2), mask.any(1)
    heights, widths, counts = observed_rows.sum(1), observed_columns.sum(1), mask.sum((1, 2))
    scales = (solutions.norm(dim=(1, 2), keepdim=True) / size**0.5).clamp(min=1e-30)
    # Convergence is fastest with a threshold inversely proportional to the observed fraction.
    thresholds = (BASE_THRESHOLD * heights * widths / counts)[:, None]

    has_unknowns = counts < heights * widths
    packed_sizes = ((heights.maximum(widths) / PACKING_MULTIPLE).ceil() * PACKING_MULTIPLE).long()
    for packed_size in packed_sizes[has_unknowns].unique():
        blocks = (has_unknowns & (packed_sizes == packed_size)).nonzero()[:, 0]
        rows = observed_rows[blocks].argsort(descending=True, stable=True)[:, :packed_size]
        columns = observed_columns[blocks].argsort(descending=True, stable=True)[:, :packed_size]
        index = blocks[:, None, None], rows[:, :, None], columns[:, None, :]
        scaled = solutions[index] / scales[blocks]
        solved = _run_douglas_rachford(
            scaled, mask[index], thresholds[blocks], tolerance, max_steps
        )
        solutions[index] = solved * scales[blocks]
    return solutions


def solve_cvxpy(values: Tensor, mask: Tensor) -> Tensor:
    """Complete the blocks one at a time with cvxpy, as the paper does. Shapes as `solve_admm`."""
    import cvxpy

    solutions = []
    for block, observed in zip(values.cpu().double().numpy(), mask.cpu().numpy(), strict=True):
        unknown = cvxpy.Variable(block.shape)
        constraints = [unknown[observed] == block[observed]] if observed.any() else []
        cvxpy.Problem(cvxpy.Minimize(cvxpy.normNuc(unknown)), constraints).solve(solver=cvxpy.SCS)
        solutions.append(torch.from_numpy(unknown.value))
    return torch.stack(solutions).to(values)


def _run_douglas_rachford(
    observed: Tensor, mask: Tensor, thresholds: Tensor, tolerance: float, max_steps: int
) -> Tensor:
    """Run ADMM in its Douglas–Rachford form, and drop each block from the batch as it converges.

    Most steps use the linearisation of the shrinkage at the last exact step. Convergence is tested
    at exact steps only.
    """
    solutions, state = observed.clone(), observed.clone()
    hidden = (~mask).to(observed)
    active = torch.arange(len(observed))
    damping = torch.ones(len(observed), 1, 1)  # 1 takes the linearised steps, 0 one exact step
    last_norm = torch.full_like(damping, torch.inf)
    step_count = 0
    while step_count < max_steps and len(active):
        feasible = observed + hidden * state
        shrinkage = Shrinkage(2 * feasible - state, thresholds)
        residual = shrinkage.value - feasible
        norm = residual.norm(dim=(1, 2), keepdim=True)
        unconverged = (norm > tolerance * feasible.norm(dim=(1, 2), keepdim=True)).flatten()

        # Exact steps never increase the residual, so an increase is the linearisation's error.
        damping = torch.where(norm > last_norm, damping / 2, damping * DAMPING_RECOVERY)
        damping = damping.clamp(max=1)
        steps = min(1 + int(step_count * LINEARISED_STEP_FRACTION), MAX_LINEARISED_STEPS)
        exact_update = OVER_RELAXATION * residual
        linearised_update = _accumulate_linearised_steps(shrinkage, exact_update, hidden, steps)
        state = state + exact_update.lerp(linearised_update, damping)
        solutions[active] = observed + hidden * state
        step_count += steps
        per_block = active, state, observed, hidden, thresholds, damping, norm
        active, state, observed, hidden, thresholds, damping, last_norm = (
            tensor[unconverged] for tensor in per_block
        )
    return solutions


def _accumulate_linearised_steps(
    shrinkage: Shrinkage, first_update: Tensor, hidden: Tensor, steps: int
) -> Tensor:
    """Return the total update of the state after `steps` steps of the linearised iteration."""
    reflection = 2 * hidden - 1
    retention = 1 - OVER_RELAXATION * hidden
    update = first_update
    for _ in range(steps - 1):
        shrunk = shrinkage.apply_derivative(reflection * update)
        update = torch.addcmul(first_update, retention, update).add_(shrunk, alpha=OVER_RELAXATION)
    return update
