"""Properties of every built-in method."""

import ast

import pytest

import eitbench
from tests.support.commands import run_serial
from tests.support.files import ROOT
from tests.support.networks import SMALL_NETWORK_SETTINGS, make_small_settings
from tests.support.tasks import make_small_task

SPARSE = make_small_task("disks-submatrix-15pct")
ELECTRODES = make_small_task("thorax-random-50pct-noise1")


@pytest.mark.parametrize("task", [SPARSE, ELECTRODES], ids=["dtn", "electrodes"])
def test_built_in_methods_run_on_every_setup(task):
    names = [listing.name for listing in eitbench.list_methods()]
    entries = [*names, "irgn:linear", "polar-net:posterior", "diffusion:mean8+iae-net"]
    results = run_serial(
        *entries,
        task=task,
        limit=2,
        settings=make_small_settings(*SMALL_NETWORK_SETTINGS)
        | {"irgn.validation": 2, "d-bar.validation": 2},
    )
    problems = {result.entry: result.reason for result in results if result.status != "ok"}
    reasons = {"matrix-completion": "needs a DtN matrix", "polar-completion": "an even ring"}
    if task is SPARSE:
        reasons = {"gauss-newton": "needs electrodes"}
    assert problems.keys() == reasons.keys(), problems
    assert all(reasons[entry] in reason for entry, reason in problems.items())


def test_baselines_and_irgn_have_expected_scores():
    task = make_small_task("disks-submatrix-1pct", train=500, nodes=128)
    task = task.model_copy(update={"dataset": task.dataset.model_copy(update={"test": 40})})
    settings = {"irgn.lengths": [0.3], "irgn.validation": 6}
    scores = {
        r.entry: r.metrics["re"]
        for r in run_serial(
            "background", "mean", "gaussian", "irgn", "irgn:linear", task=task, settings=settings
        )
    }
    assert [scores[name] for name in ("background", "mean", "gaussian")] == pytest.approx(
        [0.751, 0.652, 0.45], abs=0.03
    )
    assert scores["irgn"] < 0.85 * scores["irgn:linear"] < 0.85 * scores["mean"]


def test_built_in_methods_use_the_public_api_alone():
    for path in ROOT.glob("methods/*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                assert not any(name.startswith("eitbench.") for name in names), path
            if isinstance(node, ast.Attribute):
                assert not node.attr.startswith("_") or ast.unparse(node.value) in (
                    "self",
                    "super()",
                ), path
