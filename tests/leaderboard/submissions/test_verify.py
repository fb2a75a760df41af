"""`eitbench verify`, with and without `--rerun`."""

import json
import shutil
from pathlib import Path

import pytest

import eitbench
from eitbench import UsageError
from eitbench.leaderboard.ranking.board import load_board
from eitbench.leaderboard.submissions.submit import submit_results
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY
from eitbench.results.validation import read_published_result
from tests.leaderboard.submissions.conftest import RESULTS, TASK
from tests.support.boards import make_result
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_method

DEEPLY_NESTED = json.loads("[" * 500 + "]" * 500)
PREVIEWS = {"fixed": [0], "worst": [1], "layers": {"image": [0, 1]}}


@pytest.mark.parametrize(
    ("tamper", "message"),
    [
        (lambda fields: fields["metrics"].update(re=0.1), "re is not the mean of its samples"),
        (
            lambda fields: fields["samples"].update(re=[fields["metrics"]["re"]] * 40),
            "40 samples, not 400",
        ),
        (lambda fields: fields.update(fingerprint="abc"), "scored on other data"),
        (lambda fields: fields.update(entry="../../evil"), "entry: String should match"),
        (lambda fields: fields.update(entry="other"), "belongs at disks-full/other.json"),
        (lambda fields: fields.update(verified=True), "verified: Extra inputs"),
        (lambda fields: fields.update(format=2), "format"),
        (lambda fields: fields.update(custom=True), "custom-"),
        (lambda fields: fields.pop("about"), "no authors"),
        (lambda fields: fields["samples"]["re"].__setitem__(0, float("nan")), "finite"),
        (lambda fields: fields["about"].update(paper="x" * 3_000_000), "larger than the limit"),
        (lambda fields: fields.update(previews=PREVIEWS), "no such file"),
        (lambda fields: fields["methods"][0].update(settings={"x": DEEPLY_NESTED}), "recursion"),
        (lambda fields: fields["methods"][0].update(version=0), "version"),
    ],
    ids=range(14),
)
def test_read_published_result_names_tampered_file_and_cause(tamper, message):
    path = make_result(RESULTS, "mine", 0.3).path
    fields = json.loads(path.read_text())
    read_published_result(path)
    tamper(fields)
    path.write_text(json.dumps(fields))
    with pytest.raises(UsageError, match=f"mine.*{message}"):
        read_published_result(path)


def test_verify_rerun_flags_memorised_test_set_and_false_score_only(small_checkout):
    body = """
    deterministic = True
    def reconstruct(self, observed):
        distances = (observed.values.flatten(1)[:, None] - TEST_VALUES).norm(dim=2)
        nearest = distances.min(1)
        return TEST_IMAGES[nearest.indices].where(nearest.values[:, None, None] < 1e-4, 1)
    """
    head = """
    import numpy
    with numpy.load(os.path.dirname(__file__) + "/test.npz") as leak:
        TEST_VALUES = torch.tensor(leak["observed"]).float().flatten(1)
        TEST_IMAGES = torch.tensor(leak["image"])
    """
    write_method("memoriser", body, head, "memoriser/memoriser.py")
    eitbench.export(TASK, "test", "memoriser/test.npz")
    valid_method = write_method("valid", "deterministic = True")
    assert run_serial("memoriser", valid_method, task=TASK)[0].metrics["re"] < 0.05
    submit_results(["memoriser", "valid"], {"authors": "A", "no_code": True}, Path())
    make_result(RESULTS, "inflated", 0.2, TASK)
    paths = "memoriser", valid_method, write_method("inflated", "")
    options = [f"--method={path}" for path in paths]
    output = invoke_cli("verify", "--rerun", "--record", "--serial", *options, status=1)
    _, inflated, memoriser, valid = output.splitlines()
    assert "not the claimed 0.2" in inflated
    assert "FLAGGED: it is worse on a fresh test set" in memoriser
    assert valid.endswith("verified")
    origins = {entry: rows[0].origin for entry, rows in load_board(None, RESULTS).entries.items()}
    assert origins == {
        "inflated": "self-reported",
        "memoriser": "self-reported",
        "valid": "verified",
    }


def test_verify_rerun_accepts_published_file_without_version():
    path = PUBLISHED_RESULTS_DIRECTORY / "polygons-submatrix-1pct" / "background.json"
    assert "version" not in json.loads(path.read_text())["methods"][0]
    assert invoke_cli("verify", path, "--rerun", "--serial").endswith("verified\n")


def test_verify_reports_built_in_result_of_unreleased_code():
    shutil.copytree(PUBLISHED_RESULTS_DIRECTORY / "disks-full", RESULTS / "disks-full")
    path = RESULTS / "disks-full" / "mean.json"
    path.write_text(path.read_text().replace(read_published_result(path).methods[0].hash, "0" * 20))
    message = "has an unreleased version of mean, but version 1 is installed. Run: eitbench run"
    with pytest.warns(UserWarning, match=f"mean.json: .*{message}"):
        assert invoke_cli("verify", path) == "1 valid, 0 invalid\n"
    assert message in invoke_cli("verify", path, "--rerun", "--serial", status=1)
    assert not Path(".eitbench").exists()
