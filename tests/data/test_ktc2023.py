"""Installation and scoring of the measured dataset KTC2023."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import eitbench
from eitbench import UsageError
from eitbench.data.measured.storage import install_dataset, load_measured_part
from eitbench.results import previews
from eitbench.runner.request import plan_run
from eitbench.tasks.specs import Measured
from tests.support.commands import run_cli, run_serial
from tests.support.files import TEST_DATA_DIRECTORY, needs_data, write_text
from tests.support.networks import make_small_settings

WORKSPACE = Path(".eitbench")


@pytest.fixture
def levels():
    """Install the dataset in the workspace, and return its seven parts."""
    install_dataset("ktc2023", TEST_DATA_DIRECTORY / "ktc2023", WORKSPACE)
    return [load_measured_part(Measured(name="ktc2023", part=n), WORKSPACE) for n in range(1, 8)]


@needs_data
def test_ktc_score_equals_official_score(levels):
    checks = np.load(TEST_DATA_DIRECTORY / "ktc2023-checks" / "scored_segmentations.npz")
    for level, classes in enumerate(checks["segmentation"], 1):
        np.savez("answer.npz", classes=classes)
        metrics = eitbench.score(f"ktc2023-level{level}", "answer.npz").metrics
        assert metrics == pytest.approx({"ktc_score": checks["score"][level - 1].mean()}, abs=1e-12)


@needs_data
def test_ktc2023_masks_equal_those_of_the_challenge(levels):
    for level, recording in enumerate(levels, 1):
        eitbench.export(f"ktc2023-level{level}", "test", "level.npz")
        with np.load("level.npz") as data:
            assert np.array_equal(data["mask"], ~np.isnan(recording.values))
            assert np.isfinite(data["observed"]).all() and "clean" not in data
    baselines = run_serial("background", task=[], suite="ktc2023")
    assert sum(3 * result.metrics["ktc_score"] for result in baselines) == pytest.approx(
        6.70, abs=0.01
    )
    assert list(previews.decode_previews(baselines[0])[0]) == [
        "image"
    ]  # the ground truth is not redistributed


@needs_data
def test_ktc2023_trains_networks_on_simulated_samples(levels):
    task = eitbench.load_task("ktc2023-level7").resized(train=12, validation=8)
    results = run_serial(
        "polar-net",
        "deeponet",
        "diffusion",
        task=task,
        settings=make_small_settings("polar-net", "deeponet", simulations=12),
    )
    assert [result.status for result in results] == ["ok", "ok", "unsupported"]


@needs_data
def test_ktc2023_levels_share_one_fit_of_a_network(levels):
    steps = plan_run([f"ktc2023-level{level}" for level in range(1, 8)], ["unet", "irgn"]).steps
    fitted_names = [step.method.name for step in steps if step.kind == "fit"]
    assert (fitted_names.count("unet"), fitted_names.count("irgn")) == (1, 7)


@needs_data
def test_install_recognises_renamed_files_and_older_ground_truth():
    Path("flat").mkdir()
    for number, path in enumerate(sorted(TEST_DATA_DIRECTORY.glob("ktc2023/**/*.mat"))):
        shutil.copyfile(path, f"flat/{number}.MAT")
    write_text("flat/readme.mat", "not a matrix")
    run_cli("data", "add", "ktc2023", shutil.make_archive("download", "zip", "flat"))
    (baseline,) = run_serial("background", task="ktc2023-level1")
    assert 3 * baseline.metrics["ktc_score"] == pytest.approx(1.51, abs=0.005)
    shutil.copyfile(TEST_DATA_DIRECTORY / "ktc2023-checks" / "older_1_true.mat", "flat/0.MAT")
    with pytest.raises(
        UsageError, match=r"lacks 1 .* truth-level1-1. It holds the older ground truth"
    ):
        install_dataset("ktc2023", Path("flat"), Path("other"))


def test_run_without_measured_data_names_their_source():
    with pytest.raises(UsageError, match=r"data add ktc2023.*zenodo\.10986692.*Räsänen"):
        run_serial("background", task="ktc2023-level1")


def write_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data1.mat", "".join(map(str, range(5000))))
    return bytearray(Path(path).read_bytes())


def test_install_rejects_unreadable_zip_with_its_cause():
    corrupt = write_zip("corrupt.zip")
    corrupt[60:200] = bytes(range(140))
    Path("corrupt.zip").write_bytes(corrupt)
    with pytest.raises(UsageError, match=r"corrupt\.zip: not a valid zip file"):
        install_dataset("ktc2023", Path("corrupt.zip"), WORKSPACE)
    deflate64 = write_zip("deflate64.zip")
    deflate64[8] = deflate64[deflate64.rindex(b"PK\x01\x02") + 10] = 9  # the compression method
    Path("deflate64.zip").write_bytes(deflate64)
    with pytest.raises(UsageError, match=r"deflate64\.zip: .*Deflate64.*unpack it"):
        install_dataset("ktc2023", Path("deflate64.zip"), WORKSPACE)


def test_damaged_measured_data_fail_run_and_only_warn_in_build_site():
    write_text(".eitbench/data/ktc2023.npz", "")
    with pytest.raises(UsageError, match=r"ktc2023\.npz cannot be read.*data add ktc2023"):
        run_serial("background", task="ktc2023-level1")
    with pytest.warns(UserWarning, match=r"ktc2023\.npz cannot be read"):
        assert eitbench.build_site("site").exists()
