"""Coordinate descent over a grid of hyperparameters."""

from collections.abc import Callable, Sequence

from torch import Tensor

import eitbench

SWEEP_COUNT = 3
MIN_RELATIVE_IMPROVEMENT = 0.003  # smaller gains on a few validation samples are not significant

Point = tuple[float, ...]


def search_grid(
    tuner: eitbench.Tuner,
    axes: Sequence[Sequence[float]],
    compute_errors: Callable[[Point], Tensor],
) -> Point:
    """Start at the centre of the grid, and step along each axis in turn while the error falls.

    Args:
        tuner: Records the best point, and reports progress.
        axes: The candidate values of each hyperparameter.
        compute_errors: Returns each validation sample's error at a point.

    Returns:
        The best point, with one value from each axis.
    """
    visited = set()

    def try_point(point: Point) -> bool:
        if point in visited:
            return False
        visited.add(point)
        errors = compute_errors(point)
        is_better = bool(errors.mean() < (1 - MIN_RELATIVE_IMPROVEMENT) * tuner.error)
        if is_better:
            tuner.offer(point, errors)
        return is_better

    try_point(tuple(values[len(values) // 2] for values in axes))
    for axis in tuner.trials(SWEEP_COUNT * list(range(len(axes)))):
        start = tuner.best
        above = sorted(value for value in axes[axis] if value > start[axis])
        below = sorted((value for value in axes[axis] if value < start[axis]), reverse=True)
        for direction in above, below:
            for value in direction:
                if not try_point((*start[:axis], value, *start[axis + 1 :])):
                    break
    return tuner.best
