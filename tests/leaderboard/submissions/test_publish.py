"""`eitbench publish`, which turns a maintainer's runs into verified rows."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.leaderboard.submissions import publish
from eitbench.results.store import save_result
from eitbench.results.validation import find_submitted_files, read_published_result
from eitbench.results.verified import is_verified, read_verified_record
from eitbench.runner.steps import step_types
from tests.leaderboard.submissions.conftest import RESULTS, TASK
from tests.support.boards import make_result
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_method

pytestmark = pytest.mark.usefixtures("small_checkout")
WORKSPACE_RESULTS = Path(".eitbench/results")


def run_publish(*options, status=0):
    return invoke_cli("publish", "--serial", *options, status=status).splitlines()


def list_verified_entries():
    files, record = find_submitted_files([RESULTS]), read_verified_record(RESULTS)
    return {read_published_result(file).entry for file in files if is_verified(file, record)}


def test_publish_verifies_each_result_once_without_fitting(monkeypatch):
    results = run_serial("mean", "gaussian", "background", task=TASK)
    workspace_files = set(Path(".eitbench").rglob("*.*"))
    monkeypatch.setattr(step_types.Fit, "run", None)
    *lines, summary = run_publish("--method", "mean", "gaussian")
    assert summary == "2 published, 0 already there, 0 flagged"
    for line in lines:
        claimed, holdout = (float(part.split()[-1]) for part in line.split(":")[1].split(","))
        assert claimed != holdout == pytest.approx(claimed, rel=0.3)
    assert run_publish("--task", TASK)[-1] == "1 published, 2 already there, 0 flagged"
    assert list_verified_entries() == {"mean", "gaussian", "background"}
    assert read_published_result(RESULTS / TASK / "mean.json").metrics == results[0].metrics
    assert json.loads((RESULTS / TASK / "mean.json").read_text())["methods"][0]["version"] == 1
    assert set(Path(".eitbench").rglob("*.*")) == workspace_files
    with pytest.raises(UsageError, match="no publishable results"):
        run_publish("--suite", "ktc2023")


def test_publish_takes_gpu_result_without_git_mlflow_or_polars(monkeypatch):
    (result,) = run_serial("mean", task=TASK)
    save_result(
        WORKSPACE_RESULTS,
        result.replace_fields(provenance=result.provenance.replace_fields(gpu=True)),
    )
    monkeypatch.setenv("PATH", "")
    for module in "mlflow", "polars":
        monkeypatch.setitem(sys.modules, module, None)  # importing it now raises
    assert run_publish()[-1] == "1 published, 0 already there, 0 flagged"
    assert read_published_result(RESULTS / TASK / "mean.json").provenance.gpu


def test_publish_flags_changed_code_missing_fit_and_holdout_gap(monkeypatch):
    _, gaussian, _ = run_serial("background", "gaussian", "mean", task=TASK)
    gaussian.path.write_text(gaussian.path.read_text().replace(gaussian.key, "result/older"))
    shutil.rmtree(".eitbench/cache/fit")
    make_holdout_task = publish.make_holdout_task

    def make_harder_task(task, *arguments):
        dataset = task.dataset.replace_fields(
            phantoms=task.dataset.phantoms.replace_fields(conductivity=(50, 60))
        )
        return make_holdout_task(task.replace_fields(dataset=dataset), *arguments)

    monkeypatch.setattr(publish, "make_holdout_task", make_harder_task)
    changed_code, missing_fit, holdout_gap, _ = run_publish(status=1)
    assert "have changed" in changed_code and "no longer in the cache" in missing_fit
    assert "worse on a fresh test set" in holdout_gap
    assert not list(RESULTS.iterdir())


def test_publish_flags_other_version_user_code_and_file_of_other_authors():
    background, _, _ = run_serial("background", "mean", write_method("mine", ""), task=TASK)
    methods = [background.methods[0].replace_fields(version=7)]
    save_result(WORKSPACE_RESULTS, background.replace_fields(methods=methods))
    submitted_path = make_result(RESULTS, "mean", 0.3, TASK).path
    content = submitted_path.read_bytes()
    other_version, other_authors, user_code, _ = run_publish(status=1)
    assert "has version 7 of background, but version 1 is installed" in other_version
    assert "belongs to another submission" in other_authors
    assert "only built-in methods, not mine" in user_code
    assert list(find_submitted_files([RESULTS])) == [submitted_path]
    assert submitted_path.read_bytes() == content


def test_publish_does_not_replace_its_input():
    (result,) = run_serial("mean", task=TASK, workspace="leaderboard")
    content = result.path.read_bytes()
    flag, _ = run_publish("--workspace", "leaderboard", status=1)
    assert "would replace the input file" in flag and result.path.read_bytes() == content
