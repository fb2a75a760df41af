"""The control flow of `GraphedStep`, with `torch.cuda` mocked. test_cuda.py has real captures."""

from unittest.mock import MagicMock

import pytest
import torch

from eitbench.toolkit.learning.cuda_graph import WARMUP_STEP_COUNT, GraphedStep
from tests.support.tasks import make_small_task

STEP_COUNT = 10
CUDA_NAMES = (
    "CUDAGraph",
    "Stream",
    "current_device",
    "current_stream",
    "default_generators",
    "empty_cache",
    "set_sync_debug_mode",
    "stream",
    "synchronize",
)


@pytest.fixture
def cuda(monkeypatch):
    mock = MagicMock()
    for name in CUDA_NAMES:
        monkeypatch.setattr(torch.cuda, name, getattr(mock, name))
    return mock


def run_steps(failing_call=None):
    """Return how often the step's Python code ran, and how many solves the setup counted."""
    setup, calls = make_small_task("disks-full").setup, []

    def take_step():
        calls.append(setup.forward(torch.ones(2, setup.elements)))
        if len(calls) == failing_call:
            raise RuntimeError("called a synchronizing CUDA operation")
        return torch.zeros(())

    solves_before, step = setup.solves, GraphedStep(take_step, setup)
    for _ in range(STEP_COUNT):
        step()
    return len(calls), setup.solves - solves_before


def test_graphed_step_replays_capture_and_counts_its_solves(cuda):
    assert run_steps() == (WARMUP_STEP_COUNT + 1, 2 * STEP_COUNT)
    assert cuda.CUDAGraph().replay.call_count == STEP_COUNT - WARMUP_STEP_COUNT


def test_graphed_step_warns_and_continues_eagerly_if_capture_fails(cuda):
    with pytest.warns(UserWarning, match="synchronizing CUDA operation.*continues eagerly"):
        assert run_steps(failing_call=WARMUP_STEP_COUNT + 1) == (STEP_COUNT + 1, 2 * STEP_COUNT)
    cuda.CUDAGraph().replay.assert_not_called()
    cuda.CUDAGraph().capture_end.assert_called_once()
    cuda.set_sync_debug_mode.assert_called_with("default")
    generator = cuda.default_generators[0]
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())
