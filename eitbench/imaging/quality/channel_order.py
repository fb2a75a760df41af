"""Detection of values that are listed in another order than the stated one."""

from collections.abc import Iterator

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.model.linear_problem import LinearProblem
from eitbench.imaging.quality.faults import DeletionFit
from eitbench.imaging.recording import Patterns

# Another order is preferred only if it reduces both the residual variance and the deviance by this.
MIN_VARIANCE_RATIO, MIN_DEVIANCE_REDUCTION = 2, 20
MAX_RESIDUAL_POWER = 0.25  # of the change, under that other order
# A residual is tested for autocorrelation if its RMS exceeds this fraction of the change, and this
# fraction of the readings.
MIN_RESIDUAL_OF_CHANGE, MIN_RESIDUAL_OF_READINGS = 0.5, 0.015
MAX_SIGN_CORRELATION, MAX_SIGN_Z_SCORE = 0.25, 4  # of neighbouring residuals

ORDER_HINT = (
    "Instruments start each drive's values at the drive or at electrode 1, in either direction"
)


def check_alternative_orders(problem: LinearProblem, values: np.ndarray) -> None:
    """Reject `values` if a common ordering mistake explains their change much better.

    The reference alone cannot show a reversed order, since a homogeneous disk is symmetric.
    """
    svd = problem.uniform_svd
    stated_fit = DeletionFit.from_changes(svd, problem.compute_changes(values))
    variance_ratios = {}
    for description, data, reference in _permute_inputs(problem, values):
        permuted = LinearProblem.from_reference(problem.model, reference, problem.is_used)
        changes = permuted.compute_changes(data)
        variance = DeletionFit.from_changes(svd, changes).variances.mean()
        is_explained = variance < MAX_RESIDUAL_POWER * np.square(changes).mean()
        variance_ratios[description] = stated_fit.variances.mean() / variance if is_explained else 1
    description, ratio = max(variance_ratios.items(), key=lambda item: item[1])
    deviance_reduction = stated_fit.degrees_of_freedom * np.log(ratio)
    if ratio > MIN_VARIANCE_RATIO and deviance_reduction > MIN_DEVIANCE_REDUCTION:
        raise UsageError(
            "no conductivity explains the values in the stated order, but one does if "
            f"each drive's values {description}"
        )


def has_correlated_residual(problem: LinearProblem, change: np.ndarray) -> bool:
    """Test for a large, smooth residual, which a wrong order causes and noise cannot."""
    fit, patterns = problem.fit_noise(change[None]), problem.patterns
    (residual,) = fit.svd.compute_residuals(change[None], fit.alpha)
    drives, channels = patterns.drive_indices, patterns.channel_indices
    uniform_response = problem.jacobian[:, -1]
    for groups in drives, channels:  # remove gain fluctuations of whole drives and channels
        norms = np.bincount(groups, uniform_response**2).clip(min=1)
        gains = np.bincount(groups, residual * uniform_response) / norms
        residual -= gains[groups] * uniform_response
    profile = fit.svd.noise_profile
    min_rms = max(MIN_RESIDUAL_OF_READINGS, MIN_RESIDUAL_OF_CHANGE * _compute_rms(change / profile))
    if _compute_rms(residual / profile) < min_rms:
        return False
    signs = np.sign(residual * problem.calibration.homogeneous[problem.is_used])
    source, _, plus, _ = patterns.quadrupoles.T
    for groups, positions in (drives, plus), (channels, source):
        order = np.lexsort((positions, groups))
        is_same_group = np.diff(groups[order]) == 0
        products = (signs[order][1:] * signs[order][:-1])[is_same_group]
        count = len(products)
        if products.sum() > max(MAX_SIGN_CORRELATION * count, MAX_SIGN_Z_SCORE * np.sqrt(count)):
            return True
    return False


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _permute_inputs(
    problem: LinearProblem, values: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield the description of each common mistake, with the corrected data and reference."""
    reference, homogeneous = problem.calibration.reference, problem.model.homogeneous
    for description, permutation in _list_permutations(problem).items():
        # A moved value keeps its magnitude, and its sign relative to the model's.
        signs = np.sign(homogeneous * homogeneous[permutation])
        moved_values, moved_reference = (
            values[:, permutation] * signs,
            reference[permutation] * signs,
        )
        yield f"{description}, in both files", moved_values, moved_reference
        yield f"{description}, in the data at least", moved_values, reference
        yield f"{description}, in the reference", values, moved_reference


def _list_permutations(problem: LinearProblem) -> dict[str, np.ndarray]:
    """Return, for each common mistake, the index at which each reading's value is then stored."""
    patterns = problem.model.patterns
    drive_starts, channel_starts = find_pair_starts(patterns)
    channel_offsets = (channel_starts - drive_starts) % patterns.electrode_count
    identity = np.arange(len(patterns))
    reverse, from_first, from_drive = identity.copy(), identity.copy(), identity.copy()
    for readings in patterns.readings_by_drive:
        absolute_order = readings[np.argsort(channel_starts[readings])]
        relative_order = readings[np.argsort(channel_offsets[readings])]
        reverse[relative_order] = relative_order[::-1]
        from_first[absolute_order] = relative_order
        from_drive[relative_order] = absolute_order
    permutations = {
        "are taken in reverse order": reverse,
        "start at electrode 1": from_first,
        "start at the drive": from_drive,
    }
    # An excluded value must not replace a used one.
    return {
        description: np.where(problem.is_used[permutation], permutation, identity)
        for description, permutation in permutations.items()
    }


def find_pair_starts(patterns: Patterns) -> tuple[np.ndarray, np.ndarray]:
    """Return the electrode at which the shorter arc of each drive, and of each channel, starts."""
    first, second = patterns.quadrupoles.reshape(-1, 2, 2).T
    count = patterns.electrode_count
    drive_starts, channel_starts = np.where((second - first) % count <= count / 2, first, second)
    return drive_starts, channel_starts
