"""The graph of steps that a request gives."""

from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.runner.request import plan_run
from tests.support.commands import run_serial


def plan_steps(tasks, methods, seeds=(0,), **settings):
    return plan_run(tasks, methods, seed=seeds, settings=settings, workspace="w").steps


def test_planner_shares_reconstructor_fit_across_completers_masks_and_noise():
    tasks = ["disks-submatrix-1pct", "disks-hierarchical-15pct-noise5", "disks-full-noise5"]
    entries = ["diffusion+iae-net", "diffusion:mean8+iae-net", "matrix-completion+iae-net"]
    fits = [step for step in plan_steps(tasks, entries) if step.kind == "fit"]
    assert sorted(step.method.name for step in fits) == [
        "diffusion",
        "diffusion",
        "iae-net",
    ]
    (full_data_fit,) = (
        step for step in plan_steps(["disks-full"], ["iae-net"]) if step.kind == "fit"
    )
    assert full_data_fit.key in [step.key for step in fits]


def test_planner_shares_fit_across_test_noise_levels():
    tasks = ["anomalies-full-noise1", "anomalies-full-noise9", "rectangles-full-noise3"]
    assert sum(step.kind == "fit" for step in plan_steps(tasks, ["deeponet"])) == 1


@pytest.mark.parametrize(
    ("task", "expected"), [("disks-full", {"observe"}), ("disks-fine-full", {"data"})]
)
def test_planner_requests_gpu_for_steps_that_solve(task, expected):
    assert {step.kind for step in plan_steps([task], ["background"]) if step.gpu_share} == expected


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        (["gausian"], {}, "unknown method 'gausian'; nearest first: gaussian"),
        (["irgn:liner"], {}, "variant of irgn 'liner'; nearest first: linear"),
        (["irgn"], {"settings": {"irgn.step": 3}}, "'step'; nearest first: steps"),
        (["irgn"], {"settings": {"irgn.steps": "many"}}, "steps: Input should be a valid integer"),
        (["irgn"], {"settings": {"mean.steps": 3}}, "'mean'"),
        (["irgn"], {"preset": "fast"}, "unknown preset"),
        (["polar-net"], {"preset": "paper"}, "preset of polar-net"),
        (["mean+irgn"], {}, r"only completer\+reconstructor"),
        (["nowhere.py"], {}, "no such file"),
        (["mean"], {"limit": 0}, "at least 1"),
        (["mean"], {"timeout": 3}, "need Ray"),
    ],
)
def test_run_rejects_invalid_request_before_any_work(methods, options, message):
    with pytest.raises(UsageError, match=message):
        run_serial(*methods, **options)
    assert not Path(".eitbench").exists()
