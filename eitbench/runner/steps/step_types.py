"""The work of each kind of step. Steps exchange bytes, and never access the workspace."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, ClassVar

import torch

from eitbench.data.measured.storage import MeasuredPart
from eitbench.data.samples import SimulatedSamples, make_samples
from eitbench.evaluation.scores import score_answers
from eitbench.interface.context import Context
from eitbench.io.files import compute_digest
from eitbench.loading.entries import ConfiguredMethod
from eitbench.models.blinding import BlindedBatch, get_shuffle_permutation
from eitbench.models.model import CPU, Model, deserialise_state, fit_method, serialise_state
from eitbench.models.training_data import build_training_set
from eitbench.results import previews
from eitbench.results.truncation import truncate_curves
from eitbench.runner.steps.cost_meter import CostMeter
from eitbench.runner.steps.events import Checkpoint, Event, Output, Progress
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.specs import Dataset, Split, Task

Inputs = dict[str, list[bytes]]  # the payloads of other steps, by role


@dataclass(frozen=True)
class StepContext:
    """What an executor provides to a running step."""

    device: torch.device
    emit: Callable[[Event], None]
    checkpoint: bytes | None = None  # the payload of the last checkpoint of an interrupted fit
    checkpoint_seconds: float = 60

    def emit_progress(self, fraction: float) -> None:
        """Report the fraction of the step that is done."""
        self.emit(Progress(fraction))


class HarnessWork(ABC):
    """Work that calls no method."""

    kind: ClassVar[str]

    @property
    def solves_forward_problem(self) -> bool:
        """Whether it solves for readings, and so gains from a GPU."""
        return False

    @abstractmethod
    def run(self, inputs: Inputs, device: torch.device = CPU) -> Output:
        """Compute the output, with any solves on `device`."""


@dataclass(frozen=True)
class MethodWork(ABC):
    """Work that calls a method."""

    kind: ClassVar[str]
    setup: SetupSpec
    seed: int

    @abstractmethod
    def run(self, inputs: Inputs, method: ConfiguredMethod, step_context: StepContext) -> Output:
        """Compute the output, with a new import of `method` if that is user code."""


Work = HarnessWork | MethodWork


@dataclass(frozen=True)
class Simulate(HarnessWork):
    """Generates a shard of samples. The payload holds readings only for a refined mesh."""

    kind = "data"
    dataset: Dataset
    split: Split
    indices: range
    measured_part: MeasuredPart | None

    @property
    def solves_forward_problem(self) -> bool:
        return self.dataset.fine and not (self.split == "test" and self.dataset.measured)

    def run(self, inputs: Inputs, device: torch.device = CPU) -> Output:
        samples = make_samples(self.dataset, self.split, self.indices, self.measured_part, device)
        return Output(_dump_payload(samples))


@dataclass(frozen=True)
class Observe(HarnessWork):
    """Applies the task's masks and noise to a shard, and blinds it."""

    kind = "observe"
    task: Task

    @property
    def solves_forward_problem(self) -> bool:
        return not (self.task.dataset.fine or self.task.dataset.measured)

    def run(self, inputs: Inputs, device: torch.device = CPU) -> Output:
        samples = _load_input(inputs, "samples")
        if isinstance(samples, SimulatedSamples):
            samples.device = device
        return Output(_dump_payload(BlindedBatch.from_samples(self.task, samples)))


@dataclass
class _FitState:
    """What a checkpoint holds."""

    method_state: bytes = b""
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    cost: dict[str, Any] = field(default_factory=dict)
    settings_read: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Fit(MethodWork):
    """Fits a method. The payload is the fitted state, and the report has the cost and curves."""

    kind = "fit"
    task: Task

    def run(self, inputs: Inputs, method: ConfiguredMethod, step_context: StepContext) -> Output:
        def load_shards(split: Split) -> Iterator[SimulatedSamples]:
            while inputs[split]:  # each payload is released once it is loaded
                yield pickle.loads(inputs[split].pop(0))

        method = method.reimport()
        state: _FitState = (
            pickle.loads(step_context.checkpoint) if step_context.checkpoint else _FitState()
        )
        all_parts = method.cls.one_fit_for_all_parts
        must_record_reads = method.cls.prediction_settings and not method.source.is_built_in
        with CostMeter(step_context.device, state.cost) as meter:
            train = build_training_set(self.task, step_context.device, load_shards, all_parts)
            meter.start_counters(train.setup)
            with method.code.activate():
                checkpoint = (
                    deserialise_state(state.method_state, step_context.device)
                    if state.method_state
                    else None
                )

            def save_checkpoint(method_state: Any) -> None:
                state.method_state, state.cost = serialise_state(method_state), meter.read_report()
                step_context.emit(
                    Checkpoint(Output(_dump_payload(state)), compute_digest(state.method_state))
                )

            context = Context(
                device=step_context.device,
                seed=self.seed,
                checkpoint=checkpoint,
                checkpoint_seconds=step_context.checkpoint_seconds,
                curves=state.curves,
                on_progress=step_context.emit_progress,
                on_checkpoint=save_checkpoint,
            )
            model = fit_method(
                method, train, context, state.settings_read if must_record_reads else None
            )
            cost = meter.read_report()
        payload = model.to_bytes()  # pickling a settings object that the fit kept counts as a read
        report = cost | {
            "name": method.source.listing.name,
            "created": datetime.now(UTC).isoformat(),
            "curves": truncate_curves(state.curves),
            "parameters": model.parameters,
            "settings_read": sorted(state.settings_read),
        }
        return Output(payload, report)


@dataclass(frozen=True)
class Predict(MethodWork):
    """Predicts a shard. It holds no task, so the method cannot reach the truth or its seed."""

    kind = "predict"

    def run(self, inputs: Inputs, method: ConfiguredMethod, step_context: StepContext) -> Output:
        method = method.reimport()
        with CostMeter(step_context.device) as meter:
            observed = _load_input(inputs, "observed").to_observations(self.seed)
            if inputs["fitted"]:
                model = Model.from_bytes(method, inputs["fitted"].pop(), step_context.device)
            else:
                model = fit_method(method, None, Context(step_context.device, self.seed))
            meter.start_counters(observed.setup)
            if inputs["completed"]:
                completed = _load_input(inputs, "completed")
                answer = model.answer_behind(completed, observed, step_context.emit_progress)
            else:
                answer = model.answer(observed, step_context.emit_progress)
            report = meter.read_report()
        return Output(_dump_payload(answer), report)


@dataclass(frozen=True)
class Score(HarnessWork):
    """Scores a shard. The report has each sample's metrics, and the payload preview candidates."""

    kind = "score"
    task: Task

    def run(self, inputs: Inputs, device: torch.device = CPU) -> Output:
        samples = _load_input(inputs, "samples")
        unshuffle = get_shuffle_permutation(self.task, samples.indices).argsort()
        answers = [pickle.loads(payload)[unshuffle] for payload in reversed(inputs["answers"])]
        scored = score_answers(self.task, samples, answers)
        first_index = samples.indices[0]
        fixed, worst = previews.select_preview_samples(self.task, scored.metrics, first_index)
        candidates = {
            index: {name: layer[index - first_index] for name, layer in scored.layers.items()}
            for index in fixed + worst
        }
        return Output(_dump_payload(candidates), scored.metrics)


def _load_input(inputs: Inputs, role: str) -> Any:
    (payload,) = inputs[role]
    return pickle.loads(payload)


def _dump_payload(content: object) -> bytes:
    return pickle.dumps(content, protocol=5)
