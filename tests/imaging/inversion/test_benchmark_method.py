"""`--method` applies a method of the benchmark to the validated readings."""

import numpy as np
import pytest

import eitbench
from eitbench import UsageError
from eitbench.imaging.inversion import benchmark_method
from tests.support.files import write_method
from tests.support.tanks import (
    INCLUSION,
    INCLUSION_PEAK,
    QUADRUPOLES,
    TARGET,
    WATER,
    assert_inclusions,
    reconstruct_rows,
    simulate_noisy_tank,
    simulate_readings,
    write_lines,
)

COMPLETER_SOURCE = """
import eitbench

class Constant(eitbench.Completer):
    name = "constant"

    def complete(self, observed):
        return observed.normalised.where(observed.mask, 7)
"""
ECHO_BODY = """
    def reconstruct(self, observed):
        ratio = observed.normalised[:, 9, 1] + observed.noise  # drive 2–3, channel 10–11
        return ratio[:, None, None].expand(-1, 128, 128)
    """


@pytest.fixture
def fitted_tasks(monkeypatch):
    """Collect the fingerprints of the tasks on which methods are fitted."""
    fingerprints = set()

    def record_fit(task, *methods, **options):
        fingerprints.add(task.fingerprint)
        return eitbench.fit(task, *methods, **options)

    monkeypatch.setattr(benchmark_method, "fit", record_fit)
    return fingerprints


def test_benchmark_method_shares_fit_across_noise_and_dropped_electrodes(fitted_tasks):
    inputs, method = (QUADRUPOLES, TARGET, WATER), str(write_method("echo", ECHO_BODY))
    (ratio,) = (TARGET / WATER)[(QUADRUPOLES == [2, 3, 11, 10]).all(1)]
    image = reconstruct_rows(*inputs, method=method).image
    assert image[64, 64] == pytest.approx(ratio + 0.005, abs=0.005)
    image = reconstruct_rows(*inputs, method=method, noise=0.02, drop_electrode=10).image
    assert image[64, 64] == pytest.approx(ratio + 0.02, abs=0.01)
    assert len(fitted_tasks) == 1


def write_fixed_image_method(x):
    """Write a method that ignores the data, and shows an inclusion at (x, 0.3)."""
    body = f"""
    def reconstruct(self, observed):
        pixels = torch.tensor(observed.setup.domain.pixels)
        is_inclusion = (pixels - torch.tensor([{x}, 0.3])).norm(dim=2) < 0.2
        return torch.where(is_inclusion, 0.1, 1.0).expand(len(observed), -1, -1)
    """
    return write_method("fixed", body)


@pytest.mark.parametrize(("x", "is_explained"), [(0.4, True), (-0.4, False)])
def test_reconstruction_reports_residual_of_returned_image(x, is_explained):
    result = reconstruct_rows(QUADRUPOLES, TARGET, WATER, method=write_fixed_image_method(x))
    assert result.quality.residual < 0.2 if is_explained else result.quality.residual > 1
    assert ("does not explain the data" not in result.report()) == is_explained


@pytest.mark.parametrize(
    "geometry",
    [{"first_electrode": 200, "clockwise": False}, {"first_electrode": 11.25, "clockwise": True}],
)
def test_benchmark_method_shares_fit_across_orientations_of_disk(geometry, fitted_tasks):
    method = write_fixed_image_method(0.4)
    reconstruct_rows(QUADRUPOLES, TARGET, WATER, method=method)
    rotated = reconstruct_rows(QUADRUPOLES, TARGET, WATER, method=method, **geometry)
    assert rotated.quality.residual < 0.2
    assert len(fitted_tasks) == 1


def fit_noser(setup):
    """Fit a linear method, whose image shows whether readings and pixels are mapped correctly."""
    lines = [
        "[dataset]",
        "seed = 1",
        'phantoms = { family = "tank" }',
        "train = 8",
        "validation = 4",
        "test = 1",
    ]
    task = write_lines([*lines, f"setup = {{ boundary_nodes = 64, {setup} }}"], "tiny.toml")
    settings = {
        "starts": ["reference"],
        "unknowns": ["logarithm"],
        "exponents": [0.5],
        "weights": [0.01],
    }
    return eitbench.fit(
        task,
        "noser",
        settings={f"noser.{key}": value for key, value in settings.items()},
        quiet=True,
    )


@pytest.mark.parametrize("outline", [None, "thorax"])
def test_benchmark_method_maps_recording_to_saved_model(outline, fitted_tasks):
    # The numbering runs the other way, from another electrode or, on the disk, from any angle.
    setup = "electrodes = { count = 16, first = 10 }"
    if outline:
        setup = 'outline = "thorax", electrodes = { count = 16, first = 0 }'
    model = fit_noser(setup)
    model.save("noser.model")
    half = QUADRUPOLES[QUADRUPOLES[:, 0] < QUADRUPOLES[:, 3]]  # reciprocity supplies the others
    data, water = (simulate_readings(half, *i, outline=outline) for i in ([INCLUSION], []))
    from_file = reconstruct_rows(half, data, water, method="noser.model", outline=outline)
    assert_inclusions(from_file.image, INCLUSION_PEAK)
    from_object = reconstruct_rows(half, data, water, method=model, outline=outline)
    np.testing.assert_array_equal(from_object.image, from_file.image)
    assert (from_file.method, from_object.method, fitted_tasks) == ("noser.model", "noser", set())


def test_map_setups_rejects_model_of_other_setup():
    model = fit_noser("electrodes = { count = 16 }")
    np.savetxt("belt.txt", 90 - 22.5 * np.arange(16) + np.tile([0, 4], 8))
    for inputs, options, message in [
        (simulate_noisy_tank(8), {}, "fitted for 16 electrodes, but the data have 8"),
        (simulate_noisy_tank(), {"outline": "thorax"}, "another outline"),
        (simulate_noisy_tank(), {"electrode_positions": "belt.txt"}, "up to 4.0° from these"),
        (simulate_noisy_tank(16, 3, 3), {}, "expects 208 readings, of which the data have only 0"),
    ]:
        with pytest.raises(UsageError, match=message):
            reconstruct_rows(*inputs, method=model, **options)


def test_benchmark_method_runs_pipeline_and_rejects_lone_completer():
    completer = write_lines(COMPLETER_SOURCE.splitlines(), "constant.py")
    pipeline = f"{completer}+{write_method('echo', ECHO_BODY)}"
    (ratio,) = (TARGET / WATER)[(QUADRUPOLES == [2, 3, 11, 10]).all(1)]
    image = reconstruct_rows(QUADRUPOLES, TARGET, WATER, method=pipeline).image
    assert image[64, 64] == pytest.approx(ratio, abs=0.02)
    image = reconstruct_rows(QUADRUPOLES, TARGET, WATER, method=pipeline, drop_electrode=10).image
    assert image[64, 64] == pytest.approx(7, abs=0.02)
    with pytest.raises(UsageError, match=r"is a completer.*add a reconstructor"):
        reconstruct_rows(QUADRUPOLES, TARGET, WATER, method=completer)
