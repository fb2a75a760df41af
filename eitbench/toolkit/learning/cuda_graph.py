"""Replay of a training step as one CUDA graph, which removes its kernels' launch overhead."""

import warnings
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from eitbench.errors import get_first_line
from eitbench.physics.setup import Setup

#: Eager steps before the capture. They create optimiser state, constants and library handles.
WARMUP_STEP_COUNT = 3


class GraphedStep:
    """Calls `step` eagerly `WARMUP_STEP_COUNT` times, then captures it and replays the capture.

    The Python code of `step` does not run again after the capture, so values that change between
    steps must be device tensors. If `step` cannot be captured, a warning says why, and all
    further calls are eager.
    """

    def __init__(self, step: Callable[[], Tensor], setup: Setup) -> None:
        """`setup` is credited with the solves of each replay, which it cannot count itself."""
        self._step, self._setup = step, setup
        self._stream = torch.cuda.Stream()  # the default stream cannot be captured
        self._graph: torch.cuda.CUDAGraph | None = None
        self._eager_step_count = 0

    def __call__(self) -> Tensor:
        """Take one step, and return its output."""
        if self._graph is not None:
            self._graph.replay()
            self._setup.record_solves(self._solves_per_step)
            return self._output.clone()  # the next replay overwrites it
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self._step()
            self._eager_step_count += 1
            if self._eager_step_count == WARMUP_STEP_COUNT:
                self._capture()
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _capture(self) -> None:
        graph, solves_before = torch.cuda.CUDAGraph(), self._setup.solves
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # the graph allocates from a memory pool of its own
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator_state = generator.clone_state()
        graph.capture_begin()
        try:
            # In this mode torch raises before most synchronising calls reach CUDA, where they
            # would invalidate the capture.
            with warnings.catch_warnings(action="ignore"):  # torch calls the mode a prototype
                torch.cuda.set_sync_debug_mode("error")
            self._output = self._step()
            graph.capture_end()
            self._graph = graph
        except RuntimeError as error:
            with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                graph.capture_end()
            # An invalidated capture leaves the generator unusable outside a capture.
            generator.graphsafe_set_state(generator_state)
            warnings.warn(
                f"cuda_graph: the training step cannot be captured ({get_first_line(error)}), "
                "so training continues eagerly",
                stacklevel=1,
            )
        finally:
            torch.cuda.set_sync_debug_mode("default")
        self._solves_per_step = self._setup.solves - solves_before
        self._setup.record_solves(-self._solves_per_step)  # the capture ran no kernel
