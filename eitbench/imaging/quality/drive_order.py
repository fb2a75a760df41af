"""Detection of drives that are listed in another order, from the reciprocity of the change.

If each drive's channels start at the drive, every order of the drives gives a plausible reference.
But only the true order, up to a rotation, pairs each reading with its reciprocal one.
"""

from math import lgamma

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.model.linear_problem import LinearProblem
from eitbench.imaging.quality.channel_order import find_pair_starts
from eitbench.imaging.quality.faults import NEGLIGIBLE_RESIDUAL

BEAM_WIDTH = 64
# The best of n! orders reduces the deviance of pure noise by about 2 log n!. Another order is
# blamed only if it achieves this multiple of that reduction, plus the margin.
MIN_DEVIANCE_FACTOR, DEVIANCE_MARGIN = 3, 10
MIN_ASYMMETRY = 0.1 * NEGLIGIBLE_RESIDUAL  # of the readings; a smaller one may be rounding error


def check_drive_order(problem: LinearProblem, change: np.ndarray) -> None:
    """Reject a recording whose `change` is clearly more reciprocal in another order of the drives.

    It applies to protocols with one drive per electrode, whose channels are the same pairs.
    """
    patterns = problem.patterns
    count = patterns.electrode_count
    pairs = patterns.quadrupoles.reshape(-1, 2)
    distances = np.abs((pairs[:, 0] - pairs[:, 1] + count // 2) % count - count // 2)
    if not patterns.is_bipolar.all() or np.ptp(distances) or not len(problem.reciprocal_pairs):
        return
    drive_starts, channel_starts = find_pair_starts(patterns)
    signs = np.sign(problem.calibration.homogeneous[problem.is_used])
    table = np.full((count, count), np.nan)
    table[drive_starts - 1, (channel_starts - drive_starts) % count] = signs * change
    costs = _compute_pairing_costs(table)

    stated_order, best_order = np.arange(count), _find_best_order(costs)
    stated, best = (_sum_costs(costs, order) for order in (stated_order, best_order))
    deviance_reduction = 2 * len(problem.reciprocal_pairs) * np.log(stated / best)
    if deviance_reduction > MIN_DEVIANCE_FACTOR * 2 * lgamma(count) + DEVIANCE_MARGIN:
        raise UsageError(
            f"the change violates reciprocity {stated / best:.1f} times as much in the stated "
            f"order of the drives as in the order {', '.join(map(str, best_order + 1))}: check the "
            "order of the drives and of their values"
        )


def _compute_pairing_costs(table: np.ndarray) -> np.ndarray:
    """Return the asymmetry [k, a, b] that results if drive b lies k electrodes after drive a.

    `table[a, k]` is the change of the channel k electrodes after drive a, or NaN. The costs of each
    k have a mean of 1. A pair with a missing member costs that mean, so no order gains from it.
    """
    reciprocal = table[:, -np.arange(len(table))]
    costs = np.abs(table.T[:, :, None] - reciprocal.T[:, None, :]) + MIN_ASYMMETRY
    is_known = np.isfinite(costs)
    is_paired = is_known.any((1, 2))
    costs[is_paired] /= np.nanmean(costs[is_paired], (1, 2), keepdims=True)
    return np.where(is_known, costs, is_paired[:, None, None])


def _sum_costs(costs: np.ndarray, order: np.ndarray) -> float:
    earlier, later = np.triu_indices(len(order), 1)
    return float(costs[later - earlier, order[earlier], order[later]].sum())


def _find_best_order(costs: np.ndarray) -> np.ndarray:
    """Minimise `_sum_costs` by a beam search, which starts at the most distinctive drive."""
    count = len(costs)
    orders, totals = np.array([[costs.sum((0, 2)).argmax()]]), np.zeros(1)
    for length in range(1, count):
        extended = totals[:, None] + costs[np.arange(length, 0, -1), orders].sum(1)
        np.put_along_axis(extended, orders, np.inf, axis=1)
        width = min(BEAM_WIDTH, len(orders) * (count - length))
        parents, drives = np.divmod(extended.argsort(None)[:width], count)
        orders, totals = np.column_stack([orders[parents], drives]), extended[parents, drives]
    return np.roll(orders[0], -orders[0].argmin())
