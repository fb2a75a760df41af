"""`eitbench check`: tests a method on a tiny task for defects that would invalidate a long run."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from eitbench.data.samples import make_samples
from eitbench.errors import UsageError, format_traceback
from eitbench.interface.observations import Observations
from eitbench.leaderboard.submissions.file_access import record_external_reads
from eitbench.loading.entries import ConfiguredMethod, resolve_entry
from eitbench.models.blinding import BlindedBatch
from eitbench.models.model import Model, fit_method
from eitbench.models.training_data import build_training_set
from eitbench.tasks.catalog import load_task
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Split, Task
from eitbench.toolkit.learning.training_settings import TrainingSettings

#: A method is checked on the first of these that it supports.
DEFAULT_TASKS = "disks-submatrix-1pct", "anomalies-random-50pct-noise1"
SAMPLE_COUNTS: dict[Split, int] = {"train": 48, "validation": 4, "test": 4}
SHORT_TRAINING_SETTINGS = {"steps": 3, "batch": 4, "checks": 1}
RELATIVE_TOLERANCE = 0.01  # the rounding of bfloat16 kernels depends on the batch size


@dataclass(frozen=True)
class CheckOutcome:
    """The description of one check, the remedy if it fails, and its error if it has failed."""

    description: str
    remedy: str
    error: str | None = None


class CheckFailed(Exception):
    """A check has failed, although the method raised no exception."""


class MethodChecker:
    """Runs the checks. Each uses the fit or the predictions of those defined before it."""

    def __init__(self, method: ConfiguredMethod, task: Task) -> None:
        if isinstance(method.cls.settings, TrainingSettings):
            method = replace(method, settings=method.settings | SHORT_TRAINING_SETTINGS)
        self._method, self._task = method, task

    def check_fit(self) -> None:
        """Fit the method, and serialise its state."""
        self._state = _fit_and_serialise(self._method, self._task)

    def check_predictions(self) -> None:
        """Predict the test samples, which validates the shape and the values."""
        self._expected = self._predict(self._state, _observe_test_split(self._task))

    def check_reproducibility(self) -> None:
        """Fit and predict again, and compare the predictions."""
        seed = 1 if self._method.cls.deterministic else 0  # a deterministic method ignores it
        state = _fit_and_serialise(self._method, self._task)
        _assert_close(self._predict(state, _observe_test_split(self._task, seed)), self._expected)

    def check_batch_independence(self) -> None:
        """Predict the batch in reverse order, and each sample alone."""
        observed = _observe_test_split(self._task)
        reversed_batch = replace(
            observed,
            normalised=observed.normalised.flip(0),
            mask=observed.mask.flip(0),
            seeds=list(reversed(observed.seeds or [])),
        )
        _assert_close(self._predict(self._state, reversed_batch), self._expected.flip(0))
        for index in range(len(observed)):
            single = slice(index, index + 1)
            _assert_close(self._predict(self._state, observed[single]), self._expected[single])

    def check_portability(self) -> None:
        """Predict and fit in a new process that has only the method's files."""
        with (
            tempfile.TemporaryDirectory() as directory,
            ProcessPoolExecutor(1, get_context("spawn")) as worker,
        ):
            arguments = self._method, self._state, self._task, Path(directory)
            predictions = worker.submit(_predict_in_worker, *arguments).result()
        _assert_close(torch.from_numpy(predictions), self._expected)

    def _predict(self, state: bytes, observed: Observations) -> Tensor:
        return Model.from_bytes(self._method, state).predict(observed)


IMPORT_CHECK = CheckOutcome("imports", "Fix the error below, or install the module that it names.")
CHECKS: dict[Callable[[MethodChecker], None], CheckOutcome] = {
    MethodChecker.check_fit: CheckOutcome(
        "fits",
        "Fix the error below. Every attribute that `fit` sets on self must be picklable.",
    ),
    MethodChecker.check_predictions: CheckOutcome(
        "predicts finite values of the right shape",
        "Return images (batch, 128, 128), values (batch, elements) or, from a completer, matrices "
        "(batch, receivers, sources). Unobserved readings are zero: use eitbench.clamped_log.",
    ),
    MethodChecker.check_reproducibility: CheckOutcome(
        "predicts the same values for the same seed",
        "Seed your own generators from context.seed. If the seed matters, remove `deterministic`.",
    ),
    MethodChecker.check_batch_independence: CheckOutcome(
        "does not depend on the batch or its order",
        "Put networks in eval mode, take no statistics over the batch, and draw random numbers "
        "from observed.generators or observed.randn.",
    ),
    MethodChecker.check_portability: CheckOutcome(
        "runs in a worker process with only its own files",
        "Store the fitted state on self, not in globals or on the class. Put a method with data "
        "files in a directory of its own, and open them relative to __file__.",
    ),
}


def check_method(reference: str, task_name: str | None = None) -> Iterator[CheckOutcome]:
    """Yield the outcome of each check of a method's name or path, up to the first failure."""
    entry = resolve_entry(reference)
    if len(entry.sources) > 1:
        raise UsageError(
            f"{reference} is a pipeline: check the completer and the reconstructor one at a time"
        )
    if entry.error:
        yield replace(IMPORT_CHECK, error=entry.error)
        return
    (method,) = entry.methods
    checker = MethodChecker(method, _make_tiny_task(method, task_name))
    yield IMPORT_CHECK
    for run_check, outcome in CHECKS.items():
        try:
            with redirect_stdout(sys.stderr):
                run_check(checker)
        except (Exception, SystemExit) as error:
            message = str(error) if isinstance(error, CheckFailed) else format_traceback(error)
            yield replace(outcome, error=message)
            return
        yield outcome


def _make_tiny_task(method: ConfiguredMethod, task_name: str | None) -> Task:
    for task in map(load_task, [task_name] if task_name else DEFAULT_TASKS):
        if not (reason := method.get_unsupported_reason(build_setup(task.dataset.setup))):
            simulated = task.dataset.replace_fields(measured=None)
            sample_counts = {
                split: count
                for split, count in SAMPLE_COUNTS.items()
                if not simulated.is_split_finite(split) or count < len(simulated.get_indices(split))
            }
            return task.replace_fields(dataset=simulated.replace_fields(**sample_counts))
    raise UsageError(f"{method.name} does not support {task.name} ({reason}): pass another --task")


def _fit_and_serialise(method: ConfiguredMethod, task: Task) -> bytes:
    return fit_method(method, build_training_set(task)).to_bytes()


def _observe_test_split(task: Task, seed: int = 0) -> Observations:
    samples = make_samples(task.dataset, "test", task.dataset.get_indices("test"))
    return BlindedBatch.from_samples(task, samples).to_observations(seed)


def _predict_in_worker(
    method: ConfiguredMethod, state: bytes, task: Task, directory: Path
) -> np.ndarray:
    """Predict and refit in an empty `directory`, to which only the method's files are copied."""
    observed, train = _observe_test_split(task), build_training_set(task)
    os.chdir(directory)
    method = method.materialise(directory)
    with record_external_reads(method.source.root) as external_paths:
        try:
            predictions = Model.from_bytes(method, state).predict(observed)
            fit_method(method, train)
        except FileNotFoundError as error:
            if error.filename is None:
                raise
            external_paths.append(error.filename)
    if external_paths:
        raise CheckFailed(
            f"the method reads {external_paths[0]}, which is not one of its own files"
        )
    return predictions.numpy()


def _assert_close(actual: Tensor, expected: Tensor) -> None:
    actual, expected = actual.double(), expected.double()
    relative_difference = float((actual - expected).norm()) / (float(expected.norm()) or 1)
    if relative_difference > RELATIVE_TOLERANCE:
        raise CheckFailed(
            f"the predictions differ by {relative_difference:.1%}; "
            f"the tolerance is {RELATIVE_TOLERANCE:.0%}"
        )
