"""Faulty readings and electrodes are excluded and named."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eitbench.imaging.quality.faults import DETECTION_ALPHA, DeletionFit, Fault
from eitbench.toolkit.classical.ridge_svd import RidgeSVD, compute_alpha_unit
from tests.support.tanks import (
    INCLUSION_PEAK,
    QUADRUPOLES,
    WATER,
    assert_inclusions,
    reconstruct_rows,
    simulate_noisy_tank,
    simulate_readings,
)


def compute_offset_response(quadrupoles, electrode):
    """Return the change of each reading under a unit rise of one electrode's potential."""
    return np.select([quadrupoles[:, 2] == electrode, quadrupoles[:, 3] == electrode], [1, -1])


def get_dropped_lines(quality):
    return [description.partition(",")[0] for description in quality.dropped_readings]


@given(st.sets(st.integers(0, 29), min_size=1, max_size=8))
def test_deletion_fit_equals_solving_without_the_readings(deleted_set):
    rng = np.random.default_rng(0)
    matrix, change, deleted = rng.random((30, 6)), rng.random(30), np.array(sorted(deleted_set))
    svd = RidgeSVD(matrix, np.ones(30))
    full_fit = DeletionFit.from_changes(svd, change[None])
    covariance = np.eye(30) + matrix @ matrix.T / (DETECTION_ALPHA * compute_alpha_unit(matrix))
    retained = np.delete(np.arange(30), deleted)
    residuals = np.linalg.solve(covariance[np.ix_(retained, retained)], change[retained])
    reduced_fit = full_fit.delete_fault(Fault("reading", deleted))
    np.testing.assert_allclose(reduced_fit.residuals[0, retained], residuals, atol=1e-7)
    predicted = change[deleted] - full_fit.compute_prediction_errors(deleted)[0]
    expected = covariance[np.ix_(deleted, retained)] @ residuals
    np.testing.assert_allclose(predicted, expected, atol=1e-7)


@settings(max_examples=6)
@given(
    st.dictionaries(st.integers(0, 207), st.sampled_from([10, 0.1, -1, 0, 1e37]), max_size=4),
    st.booleans(),
)
def test_find_faults_names_outliers_by_line(factors, is_in_reference):
    quadrupoles, data, reference = simulate_noisy_tank()
    (reference if is_in_reference else data)[list(factors)] *= list(factors.values())
    result = reconstruct_rows(quadrupoles, data, reference)
    assert set(get_dropped_lines(result.quality)) == {f"line {row + 2}" for row in factors}
    assert_inclusions(result.image, INCLUSION_PEAK)


@pytest.mark.parametrize(
    ("protocol", "electrode", "fault"),
    [
        ((16, 1, 1), 5, "dead"),
        ((16, 8, 1), 1, "dead in both"),
        ((12, 1, 1), 12, "floating"),
        ((20, 3, 3), 7, "floating"),
        ((16, 1, 1), 9, "noisy"),
    ],
)
def test_find_faults_names_faulty_electrode(protocol, electrode, fault):
    quadrupoles, data, reference = simulate_noisy_tank(*protocol)
    is_affected, amplitude = (quadrupoles == electrode).any(1), np.quantile(np.abs(reference), 0.2)
    noise = amplitude * np.random.default_rng(0).standard_normal(is_affected.sum())
    if fault == "dead":
        data[is_affected] = 0.02 * noise
    elif fault == "dead in both":
        data[is_affected] = reference[is_affected] = 0
    elif fault == "floating":
        data += amplitude * compute_offset_response(quadrupoles, electrode)
    else:
        data[is_affected] += noise
    result = reconstruct_rows(quadrupoles, data, reference)
    assert result.quality.dropped_electrodes == [electrode]
    assert result.quality.readings_dropped == is_affected.sum()
    assert f"left out electrode {electrode} " in result.report()
    assert_inclusions(result.image, INCLUSION_PEAK)


def test_find_faults_separates_faults_that_mask_each_other():
    quadrupoles, data, reference = simulate_noisy_tank()
    data += 0.01 * compute_offset_response(quadrupoles, 8)
    data -= 0.01 * compute_offset_response(quadrupoles, 13)
    data[2] *= 1000
    quality = reconstruct_rows(quadrupoles, data, reference).quality
    assert quality.dropped_electrodes == [8, 13]
    assert get_dropped_lines(quality) == ["line 4"]


@pytest.mark.parametrize(
    "inclusions", [[(0, 0.87, 0.1, 0.01)], [(0.6, 0, 0.3, 0.01), (-0.5, 0.3, 0.3, 50)]]
)
def test_find_faults_accepts_strong_inclusions_at_boundary(inclusions):
    result = reconstruct_rows(QUADRUPOLES, simulate_readings(QUADRUPOLES, *inclusions), WATER)
    assert result.quality.readings_dropped == 0
    assert_inclusions(result.image, *((x, y, np.sign(sigma - 1)) for x, y, _, sigma in inclusions))
