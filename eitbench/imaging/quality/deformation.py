"""Detection and removal of a boundary deformation between the reference and the data.

A conformal map turns a deformed 2-D domain back into the original one, with its electrodes
displaced along the boundary. A smooth deformation is therefore a displacement with a few Fourier
modes, whose effect on the readings the analytic disk gives without linearisation. An isotropic
conductivity can imitate that effect only by stripes across the domain.
"""

import numpy as np

from eitbench.imaging.analytic_disk import compute_disk_readings
from eitbench.imaging.model.linear_problem import PLAUSIBLE_ALPHA, LinearProblem
from eitbench.imaging.quality.faults import NEGLIGIBLE_RESIDUAL
from eitbench.imaging.quality.report import ScreeningLog

FOURIER_ORDERS = 2, 3  # orders 0 and 1 are Möbius transformations, which change no reading
MAX_LOG_FACTOR = 2
ITERATIONS = 8
FRAME_CHUNK_SIZE = 256
# A deformation is accepted if it reduces the ridge objective by these ratios, at these α. The small
# α rejects lungs, and the large one rejects elongated inclusions, which also act anisotropically.
MAX_OBJECTIVE_RATIOS = {PLAUSIBLE_ALPHA: 0.5, 1: 0.25}


def remove_deformation(
    problem: LinearProblem, changes: np.ndarray, sample_indices: np.ndarray, log: ScreeningLog
) -> float:
    """Subtract each frame's deformation in place, if the frames at `sample_indices` show one.

    Returns:
        The mean square of the change that was removed from those frames, or 0.
    """
    if problem.contact_jacobian.size:  # the analytic disk does not model driven electrodes
        return 0
    calibration, is_used = problem.calibration, problem.is_used
    measured, _ = calibration.compress_changes(changes[sample_indices], is_used)

    def compute_objective(changes: np.ndarray, alpha: float) -> float:
        return (problem.uniform_svd.compute_residuals(changes, alpha) * changes).sum()

    # The direction is −1 if the data have the modelled shape, and the reference is deformed.
    remainders = {
        direction: _subtract_fitted_deformation(problem, measured, FOURIER_ORDERS, direction)
        for direction in (1, -1)
    }
    direction = min(remainders, key=lambda key: compute_objective(remainders[key], PLAUSIBLE_ALPHA))
    remainder = remainders[direction]
    without_drift = _subtract_fitted_deformation(problem, measured, (), direction)
    removed_power = float(np.square(without_drift - remainder).mean())
    if removed_power < NEGLIGIBLE_RESIDUAL**2 or any(
        compute_objective(remainder, alpha) > max_ratio * compute_objective(without_drift, alpha)
        for alpha, max_ratio in MAX_OBJECTIVE_RATIOS.items()
    ):
        return 0
    for chunk in np.array_split(changes, len(changes) // FRAME_CHUNK_SIZE + 1):
        compressed, _ = calibration.compress_changes(chunk, is_used)
        corrected = _subtract_fitted_deformation(problem, compressed, FOURIER_ORDERS, direction)
        chunk[:] = calibration.expand_changes(corrected, is_used)
    log.warnings.append(
        "the boundary has another shape in the data than in the reference, as when a tank is "
        f"squeezed. That deformation changes the readings by {np.sqrt(removed_power):.1%}, and was "
        "subtracted; artefacts near the boundary may remain"
    )
    return removed_power


def _subtract_fitted_deformation(
    problem: LinearProblem, compressed: np.ndarray, orders: tuple[int, ...], direction: int
) -> np.ndarray:
    """Fit each frame's deformation by the chord method, with the conductivity marginalised.

    Its parameters are the mode amplitudes and a uniform factor on all readings, since a
    deformation also changes the cross-section and the water level.
    """
    model, calibration, is_used = problem.model, problem.calibration, problem.is_used
    phases = np.outer(orders, model.arc_positions)
    modes = np.vstack([np.cos(phases), np.sin(phases)])
    derivatives = np.column_stack([model.movement_jacobian @ modes.T, model.homogeneous])
    jacobian = problem.normalise_columns(derivatives).T
    weighted = problem.uniform_svd.compute_residuals(jacobian, PLAUSIBLE_ALPHA)
    estimator = np.linalg.lstsq(weighted @ jacobian.T, weighted)[0].T
    undeformed = compute_disk_readings(model.patterns, model.arc_positions)

    parameters, remainder = np.zeros((len(compressed), len(jacobian))), compressed
    for _ in range(ITERATIONS):
        parameters += direction * remainder @ estimator
        amplitudes, log_factors = parameters[:, :-1], parameters[:, -1:]
        deformed = compute_disk_readings(model.patterns, model.arc_positions + amplitudes @ modes)
        readings = model.homogeneous + (deformed - undeformed) * model.disk_scales
        readings *= np.exp(log_factors.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        predicted = problem.normalise_columns((readings - model.homogeneous).T).T
        remainder = compressed - direction * calibration.compress_changes(predicted, is_used)[0]
    return remainder
