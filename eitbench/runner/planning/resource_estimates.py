"""Estimates each step's time, memory and disk. Estimates affect scheduling, and never a score."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from math import prod
from pathlib import Path
from typing import NamedTuple

from eitbench.domain.circle import DISK_BOUNDARY_NODE_COUNT
from eitbench.domain.grids import IMAGE_SIZE
from eitbench.errors import UsageError
from eitbench.loading.entries import ConfiguredMethod
from eitbench.models.training_data import TRAINING_SHARD_SIZE
from eitbench.results.store import read_result
from eitbench.runner.planning.graph import ResourceEstimate
from eitbench.tasks.specs import Dataset, Task

MB = 10**6
BOOL_BYTES, FLOAT32_BYTES, FLOAT64_BYTES = 1, 4, 8
PROCESS_BYTES = 400 * MB  # Python with torch
SHARD_COPY_COUNT = 4  # of a shard's arrays, while a step works on them
SOLVE_COST_EXPONENT = 1.5  # nested dissection in 2-D takes O(elements^1.5)
# For one sample, on the mesh with 128 boundary nodes:
ELEMENT_COUNT = 2774
PHANTOM_SECONDS, SOLVE_SECONDS, SCORE_SECONDS = 3e-4, 1e-3, 2e-3
PHANTOM_BYTES = 1000  # compressed


class Timing(NamedTuple):
    """A method's processor time."""

    fit_seconds: float
    sample_seconds: float  # to predict one sample


@dataclass(frozen=True)
class Budget:
    """What is assumed of a method that has no earlier result."""

    timing: Timing
    memory: int  # bytes of its own allocations
    disk: int  # bytes of its fit and its checkpoint


BUDGETS_BY_PRESET = {
    None: Budget(Timing(5, 0.01), 400 * MB, 10 * MB),
    "quick": Budget(Timing(150, 0.01), 600 * MB, 15 * MB),
    "standard": Budget(Timing(1200, 0.03), 1500 * MB, 60 * MB),
    "paper": Budget(Timing(500_000, 1), 8000 * MB, 700 * MB),
}


class Estimator:
    """Estimates steps. A method's time is that of its first result in `result_directories`."""

    def __init__(self, result_directories: Sequence[Path] = ()) -> None:
        self._result_directories = result_directories
        self._timings: dict[tuple[str, str | None], Timing] = {}

    def estimate_simulate(self, dataset: Dataset, sample_count: int) -> ResourceEstimate:
        """Estimate the simulation of a shard."""
        element_ratio = _get_element_ratio(dataset, dataset.fine)
        seconds, disk = PHANTOM_SECONDS * element_ratio, PHANTOM_BYTES * element_ratio
        if dataset.fine:  # the readings of a refined mesh are cached
            seconds += SOLVE_SECONDS * element_ratio**SOLVE_COST_EXPONENT
            disk += FLOAT64_BYTES * _count_readings(dataset)
        return _estimate_shard(dataset, sample_count, seconds, disk)

    def estimate_observe(self, dataset: Dataset, sample_count: int) -> ResourceEstimate:
        """Estimate the masking of a shard."""
        sample_disk = (FLOAT32_BYTES + BOOL_BYTES) * _count_readings(dataset)
        return _estimate_shard(dataset, sample_count, _estimate_solve_seconds(dataset), sample_disk)

    def estimate_score(self, dataset: Dataset, sample_count: int) -> ResourceEstimate:
        """Estimate the scoring of a shard."""
        return _estimate_shard(dataset, sample_count, SCORE_SECONDS)

    def estimate_fit(self, task: Task, method: ConfiguredMethod) -> ResourceEstimate:
        """Estimate a fit, which holds the whole training set in memory."""
        dataset, budget = task.dataset, BUDGETS_BY_PRESET[method.preset]
        sample_count = dataset.train + dataset.validation
        training_bytes = sample_count * _estimate_sample_bytes(dataset)
        min_memory = _estimate_shard(dataset, TRAINING_SHARD_SIZE).min_memory + training_bytes
        payload_bytes = SHARD_COPY_COUNT * self.estimate_simulate(dataset, sample_count).disk
        solve_seconds = sample_count * _estimate_solve_seconds(dataset)
        seconds = self._get_timing(task, method).fit_seconds + solve_seconds
        return ResourceEstimate(
            seconds, min_memory, min_memory + payload_bytes + budget.memory, budget.disk
        )

    def estimate_predict(
        self, task: Task, method: ConfiguredMethod, sample_count: int
    ) -> ResourceEstimate:
        """Estimate the prediction of a shard."""
        is_completer = method.cls.kind == "completer"
        answer_size = _count_readings(task.dataset) if is_completer else IMAGE_SIZE**2
        min_memory = _estimate_shard(task.dataset, sample_count).min_memory
        seconds = sample_count * self._get_timing(task, method).sample_seconds
        memory = min_memory + BUDGETS_BY_PRESET[None].memory
        return ResourceEstimate(
            seconds, min_memory, memory, sample_count * FLOAT32_BYTES * answer_size
        )

    def _get_timing(self, task: Task, method: ConfiguredMethod) -> Timing:
        key = method.name, method.preset
        if key not in self._timings:
            default = BUDGETS_BY_PRESET[method.preset].timing
            self._timings[key] = self._read_timing(task, method) or default
        return self._timings[key]

    def _read_timing(self, task: Task, method: ConfiguredMethod) -> Timing | None:
        """Return the timing of an earlier result on a CPU, preferring one of the same task."""
        stem = method.name.replace(":", "@") + (f".{method.preset}" if method.preset else "")
        paths = (
            sorted(directory.glob(f"{task_pattern}/{stem}.*json"))
            for directory in self._result_directories
            for task_pattern in (task.name, "*")
        )
        for path in chain.from_iterable(paths):
            with suppress(UsageError):
                result = read_result(path)
                if result.ranked and (cost := result.cost) and not result.provenance.gpu:
                    # Processor time is independent of the machine's load, but only its sum is kept.
                    utilisation = cost.cpu_seconds / (cost.fit_seconds + cost.predict_seconds or 1)
                    sample_seconds = cost.predict_seconds / result.load_task().dataset.test
                    return Timing(utilisation * cost.fit_seconds, utilisation * sample_seconds)
        return None


def _estimate_shard(
    dataset: Dataset, sample_count: int, sample_seconds: float = 0, sample_disk: float = 0
) -> ResourceEstimate:
    memory = PROCESS_BYTES + SHARD_COPY_COUNT * sample_count * _estimate_sample_bytes(dataset)
    return ResourceEstimate(
        sample_count * sample_seconds, memory, memory, round(sample_count * sample_disk)
    )


def _get_element_ratio(dataset: Dataset, fine: bool = False) -> float:
    """Return the mesh's element count relative to ELEMENT_COUNT, without generating the mesh."""
    boundary_nodes = dataset.setup.boundary_node_count * (2 if fine else 1)
    return (boundary_nodes / DISK_BOUNDARY_NODE_COUNT) ** 2


def _estimate_solve_seconds(dataset: Dataset) -> float:
    """Return the time to get one sample's readings. Those of a refined mesh are cached."""
    return 0 if dataset.fine else SOLVE_SECONDS * _get_element_ratio(dataset) ** SOLVE_COST_EXPONENT


def _count_readings(dataset: Dataset) -> int:
    return prod(dataset.setup.shape)


def _estimate_sample_bytes(dataset: Dataset) -> int:
    """Return the size of one sample's image, conductivity and readings."""
    element_count = ELEMENT_COUNT * _get_element_ratio(dataset)
    return FLOAT32_BYTES * round(IMAGE_SIZE**2 + element_count + _count_readings(dataset))
