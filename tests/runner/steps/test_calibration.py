"""The calibration that makes CPU costs comparable across processors."""

import ctypes
import sys
import time

import pytest
import torch

from eitbench.results.schema import STANDARD_CALIBRATION_SECONDS
from eitbench.runner.steps import cost_meter
from eitbench.runner.steps.cpu_calibration import measure_calibration_seconds
from tests.support.commands import run_serial


def test_cost_meter_scales_each_step_by_its_own_processor(monkeypatch):
    slowdowns = iter([4, 1])  # of the fit's processor, then of the prediction's
    process_times = iter([0, 8, 0, 3])
    monkeypatch.setattr(
        cost_meter,
        "measure_calibration_seconds",
        lambda: next(slowdowns) * STANDARD_CALIBRATION_SECONDS,
    )
    monkeypatch.setattr(cost_meter.time, "process_time", lambda: next(process_times))
    (result,) = run_serial("mean")
    assert result.cost.cpu_seconds == 8 + 3
    assert result.scaled_seconds == pytest.approx(8 / 4 + 3, rel=1e-3)
    assert (
        result.replace_fields(provenance=result.provenance.replace_fields(gpu=True)).scaled_seconds
        is None
    )
    assert (
        result.replace_fields(
            cost=result.cost.replace_fields(calibration_seconds=None)
        ).scaled_seconds
        is None
    )


def test_calibration_preserves_random_state_and_thread_count():
    torch.set_num_threads(2)
    state = torch.get_rng_state()
    try:
        assert measure_calibration_seconds.__wrapped__() > 0
        assert torch.get_num_threads() == 2 and torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(1)


def test_cost_meter_avoids_calls_that_fail_on_windows(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(time, "thread_time", lambda: 0.0)  # no tick within one kernel
        patch.delattr(ctypes, "CDLL")
        with cost_meter.CostMeter(torch.device("cpu")):
            calibration_seconds = measure_calibration_seconds.__wrapped__()
    assert calibration_seconds > 0
