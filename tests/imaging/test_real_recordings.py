"""Public recordings. The positions of their inclusions are model-labelled, to about 0.15."""

import numpy as np
import pytest

import eitbench
from eitbench.domain.grids import IMAGE_PIXELS
from tests.support.files import TEST_DATA_DIRECTORY, needs_data
from tests.support.tanks import GEOMETRY, assert_inclusions, compute_log, make_disk_mask

pytestmark = needs_data
KIT4_WATER, MANCHESTER_WATER = "kit4/datamat_1_0.mat", "manchester/water_1.txt"
KIT4_TARGETS = {
    "kit4/datamat_2_1.mat": [(-0.45, -0.15, -1), (0.35, 0.25, -1)],
    "kit4/datamat_2_4.mat": [(0.5, 0.2, 1), (0.2, -0.4, 1)],
    "kit4/datamat_4_4.mat": [(0.45, 0, 1), (0.15, -0.45, -1)],
}
RODS = [(-0.05, 0.6, -1), (0.7, 0, -1), (-0.65, 0, 1), (0, -0.6, 1)]


def reconstruct_files(data, reference, **options):
    paths = TEST_DATA_DIRECTORY / data, TEST_DATA_DIRECTORY / reference
    return eitbench.reconstruction(*paths, **GEOMETRY | options)


@pytest.mark.parametrize(
    ("data", "reference", "peaks"),
    [
        *((data, KIT4_WATER, peaks) for data, peaks in KIT4_TARGETS.items()),
        ("manchester/4_phantoms_adj.txt", MANCHESTER_WATER, RODS),
        ("sciospec/setup_00200.eit", "sciospec/setup_00001.eit", [(-0.3, 0.55, -1)]),
    ],
)
def test_reconstruction_localises_inclusions_in_tanks(data, reference, peaks):
    result = reconstruct_files(data, reference, protocol="adjacent")
    assert_inclusions(result.image, *peaks, tolerance=0.15)
    assert result.quality.readings_dropped == 0


def test_reconstruction_of_water_is_flat():
    image = reconstruct_files("manchester/water_3.txt", MANCHESTER_WATER, protocol="adjacent").image
    assert np.abs(compute_log(image)).max() < 0.02


def test_reconstruction_recovers_contrasts_of_chest_phantom():
    options = {"first_electrode": 11.25, "clockwise": False, "electrodes": 32}
    options["protocol"] = TEST_DATA_DIRECTORY / "act3/ssout1.dat"
    image = reconstruct_files("act3/ACT2000r.txt", "act3/ACT2006r.txt", **options).image
    assert image[make_disk_mask((0, -0.6), 0.15)] == pytest.approx(750 / 424, rel=0.35)
    for x, y in (0.6, -0.1), (0.55, 0.2), (0.35, 0.45):
        is_lung = make_disk_mask((x, y), 0.05) | make_disk_mask((-x, y), 0.05)
        assert image[is_lung] == pytest.approx(240 / 424, rel=0.35)


def test_reconstruction_shows_infant_ventilating_right_lung():
    result = eitbench.reconstruction(
        TEST_DATA_DIRECTORY / "neonate/P04P-1016.get", "mean", **GEOMETRY
    )
    spectra = np.abs(np.fft.rfft(compute_log(result.image), axis=0))
    peak_bin = spectra.sum((1, 2)).argmax()
    assert np.fft.rfftfreq(220, 1 / 13)[peak_bin] == pytest.approx(0.59, abs=0.03)
    ventilated = IMAGE_PIXELS[spectra[peak_bin] > spectra[peak_bin].max() / 2]
    assert (ventilated[:, 0] < 0).mean() > 0.8
    assert (np.linalg.norm(ventilated, axis=1) < 0.85).mean() > 0.9


def test_reconstruction_reads_ktc_files_with_missing_values():
    directory = "ktc2023/EvaluationData/evaluation_datasets/level7"
    files = f"{directory}/data1.mat", f"{directory}/ref.mat"
    assert reconstruct_files(*files, clockwise=False).quality.reference_misfit < 0.2
    with pytest.raises(eitbench.UsageError, match="for 32 electrodes, not 16"):
        reconstruct_files(*files, electrodes=16)


@pytest.mark.parametrize(("data", "peaks"), KIT4_TARGETS.items())
def test_reconstruction_localises_inclusions_without_reference_measurement(data, peaks):
    image = eitbench.reconstruction(TEST_DATA_DIRECTORY / data, "model", **GEOMETRY).image
    assert_inclusions(image, *peaks, tolerance=0.15)


def reconstruct_chest(name):
    return eitbench.reconstruction(TEST_DATA_DIRECTORY / name, "mean", outline="thorax", **GEOMETRY)


def locate_maximum(image):
    return IMAGE_PIXELS.reshape(-1, 2)[image.argmax()]


def test_reconstruction_follows_breath_in_draeger_recording():
    result = reconstruct_chest("draeger/chest.eit")
    means = result.image[:, result.domain.inside].mean(1)
    assert (means.argmax(), means.argmin()) == pytest.approx((24, 36), abs=2)
    assert locate_maximum(result.image.std(0)) == pytest.approx((-0.1, 0.3), abs=0.1)
    np.testing.assert_allclose(result.times, np.arange(60) / 20)


def test_reconstruction_shows_both_lungs_in_sheffield_recording():
    amplitudes = reconstruct_chest("sheffield/control.RAW").image.std(0)
    for x, y in (-0.5, 0.07), (0.55, 0.05):
        one_side = np.where(IMAGE_PIXELS[..., 0] * x > 0, amplitudes, 0)
        assert locate_maximum(one_side) == pytest.approx((x, y), abs=0.1)


def test_reconstruction_rejects_chest_with_permuted_drives():
    values = eitbench.read_recording(TEST_DATA_DIRECTORY / "draeger/chest.eit").values
    permuted = values.reshape(-1, 16, 13)[:, np.arange(16) ^ 1].reshape(values.shape)
    with pytest.raises(eitbench.UsageError, match="in the order 1, 4, 3, 6, 5"):
        eitbench.reconstruction(permuted, "mean", protocol="adjacent", **GEOMETRY)
