"""Turns tasks and entries into a graph of steps, in which equal steps are one node."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from eitbench.data.measured.storage import MeasuredPart, load_measured_part
from eitbench.data.samples import check_user_data
from eitbench.data.shards import split_into_shards
from eitbench.errors import MethodFailed, UsageError
from eitbench.io.files import compute_digest
from eitbench.loading.entries import ConfiguredMethod, Entry
from eitbench.models.training_data import TRAINING_SHARD_SIZE
from eitbench.results.schema import Result
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY
from eitbench.runner.planning.graph import ResourceEstimate, Step
from eitbench.runner.planning.package_hash import compute_package_hash
from eitbench.runner.planning.resource_estimates import Estimator
from eitbench.runner.planning.result_templates import Scope, make_result_template
from eitbench.runner.steps import step_types
from eitbench.tasks.catalog import get_instrument, list_measured_parts
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Dataset, Mask, Measured, Phantoms, Split, Task

TEST_SHARD_SIZE = 100  # samples in one step of observation, prediction or scoring
TRAINING_SPLITS: tuple[Split, ...] = "train", "validation"
GPU_SHARE = 0.125  # of a step that uses a GPU; at the `paper` preset it takes the whole GPU
Inputs = dict[str, list[Step]]


class PlannedStage(NamedTuple):
    """One method of an entry, with its fit if it has a `fit`."""

    method: ConfiguredMethod
    fit: Step | None

    @property
    def fit_steps(self) -> list[Step]:
        """The fit as a list of one step, or of none."""
        return [self.fit] if self.fit else []


@dataclass(frozen=True, eq=False)
class RunSpec:
    """The plan for one result. Without a `goal` nothing can run, and the template is the result."""

    task: Task
    entry: Entry
    template: Result
    goal: Step | None = None

    @property
    def depends_on_user_code(self) -> bool:
        """Whether user code contributes to the result."""
        if self.goal:
            return self.goal.depends_on_user_code
        return not all(source.is_built_in for source in self.entry.sources)


class Planner:
    """Plans results, sharing the steps that they have in common."""

    def __init__(
        self,
        workspace: Path,
        scope: Scope,
        measured_parts: dict[Measured | None, MeasuredPart | None],
    ) -> None:
        self._workspace, self._scope, self._measured_parts = workspace, scope, measured_parts
        self._estimator = Estimator([workspace / "results", PUBLISHED_RESULTS_DIRECTORY])
        self._steps: dict[str, Step] = {}
        self._shards: dict[tuple[Dataset, Split, range, int], dict[range, Step]] = {}
        self._prepared_tasks: set[Task] = set()
        self._unsupported_reasons: dict[tuple[str, SetupSpec], str | None] = {}

    def plan_result(self, task: Task, entry: Entry, seed: int) -> RunSpec:
        """Plan one result, and check that the entry supports the task."""
        return self.check_support(self._plan_unchecked_result(task, entry, seed))

    def plan_results(self, pairs: list[tuple[Task, Entry]], seeds: list[int]) -> list[RunSpec]:
        """Plan each distinct result without generating a mesh. Each still needs `check_support`."""
        specs: dict[tuple[str, str], RunSpec] = {}
        for (task, entry), seed in product(pairs, seeds):
            spec = self._plan_unchecked_result(task, entry, seed)
            first_spec = specs.setdefault((task.name, spec.template.stem), spec)
            if first_spec.template.methods != spec.template.methods:
                raise UsageError(f"two different methods are named {entry.name}: rename one")
        return list(specs.values())

    def check_support(self, spec: RunSpec) -> RunSpec:
        """Return `spec`, or one without a goal if its entry cannot run on its task."""
        task, entry, seed = spec.task, spec.entry, spec.template.seed or 0

        def make_final_spec(**fields: Any) -> RunSpec:
            return RunSpec(
                task, entry, make_result_template(task, entry, seed, self._scope, **fields)
            )

        if entry.error:
            return spec
        try:
            reason = self.get_unsupported_reason(task, entry)
        except MethodFailed as failure:
            return make_final_spec(status="failed", reason=str(failure))
        if reason is None:
            return spec
        key = compute_digest(task.fingerprint, reason, [source.hash for source in entry.sources])
        return make_final_spec(status="unsupported", reason=reason, key=key)

    def plan_stages(self, task: Task, entry: Entry, seed: int) -> list[PlannedStage]:
        """Plan the fit of each of the entry's methods that runs on `task`."""
        stages = []
        for method in _list_active_methods(task, entry):
            training_task = self._scope.get_training_task(task)
            if method is not entry.methods[0]:  # a reconstructor that follows a completer
                training_task = _make_clean_full_task(training_task)
            if method.cls.one_fit_for_all_parts and (parts := list_measured_parts(training_task)):
                # With the same mask, the fit has one key for all parts.
                training_task = training_task.replace_fields(mask=parts[-1].mask)
            fit = self._plan_fit(training_task, method, seed) if method.has_fit else None
            stages.append(PlannedStage(method, fit))
        return stages

    def get_unsupported_reason(self, task: Task, entry: Entry) -> str | None:
        """Return why `entry` cannot run on `task`, if it cannot. This generates the mesh."""
        self._prepare_task(task)
        self._prepare_task(self._scope.get_training_task(task))
        methods = _list_active_methods(task, entry)
        if not methods:
            return "this task hides nothing, so there is nothing to complete"
        if task.dataset.measured and methods[-1].cls.kind == "completer":
            return "this task scores images, so a completer needs a reconstructor behind it"
        reasons = []
        for method in methods:
            key = method.source.hash, task.dataset.setup
            if key not in self._unsupported_reasons:
                self._unsupported_reasons[key] = method.get_unsupported_reason(
                    build_setup(task.dataset.setup)
                )
            if reason := self._unsupported_reasons[key]:
                reasons.append(f"{method.name}: {reason}")
        return "; ".join(reasons) or None

    def _prepare_task(self, task: Task) -> None:
        """Load or generate the mesh, and try the task's functions, whose errors are bad input."""
        if task not in self._prepared_tasks:
            task.dataset.setup.build_domain(self._workspace)
            check_user_data(task)
            self._prepared_tasks.add(task)

    def _plan_unchecked_result(self, task: Task, entry: Entry, seed: int) -> RunSpec:
        template = make_result_template(
            task, entry, seed, self._scope, entry.error, status="failed"
        )
        if entry.error:
            return RunSpec(task, entry, template)
        stages = self.plan_stages(task, entry, seed)
        fits = [step for stage in stages for step in stage.fit_steps]
        inputs: Inputs = {"fit": fits, "predict": [], "score": []}
        split = self._scope.split
        scored_indices = task.dataset.get_scored_indices(split, self._scope.limit)
        shards = self._plan_shards(task.dataset, split, scored_indices, TEST_SHARD_SIZE)
        for indices, samples in shards.items():
            observed = self._plan_observe(task, samples, len(indices))
            answers: list[Step] = []
            for stage in stages:
                roles = {"observed": [observed], "fitted": stage.fit_steps, "completed": answers[:]}
                answers.append(self._plan_predict(task, stage.method, seed, roles, len(indices)))
            inputs["predict"] += answers
            inputs["score"].append(self._plan_score(task, samples, answers, len(indices)))
        identity = task.name, template.stem, [source.hash for source in entry.sources]
        key = f"result/{compute_digest(identity, _get_keys(inputs))}"
        goal = Step(key, f"{entry.name} on {task.name}", inputs)
        return RunSpec(task, entry, template.replace_fields(key=key), goal)

    def _plan_shards(
        self, dataset: Dataset, split: Split, indices: range, shard_size: int
    ) -> dict[range, Step]:
        if (key := (dataset, split, indices, shard_size)) not in self._shards:
            measured_part = self._measured_parts.get(dataset.measured)
            split_hash = dataset.hash_split(split)
            self._shards[key] = {
                shard: self._add_step(
                    step_types.Simulate(
                        dataset.restrict_user_phantoms(split, shard), split, shard, measured_part
                    ),
                    label=f"{dataset.name} {split}",
                    identity=(split_hash, shard.start, shard.stop),
                    inputs={},
                    estimate=self._estimator.estimate_simulate(dataset, len(shard)),
                    calls_user_function=_is_user_function(dataset.get_phantoms(split)),
                )
                for shard in split_into_shards(indices, shard_size)
            }
        return self._shards[key]

    def _plan_observe(self, task: Task, samples: Step, sample_count: int) -> Step:
        noise = float(task.noise_of(self._scope.split))
        return self._add_step(
            step_types.Observe(task.without_phantoms()),
            label=task.name,
            identity=(task.mask.dump_all_fields(), noise, task.dataset.test_seed),
            inputs={"samples": [samples]},
            estimate=self._estimator.estimate_observe(task.dataset, sample_count),
            calls_user_function=_is_user_function(task.mask),
        )

    def _plan_fit(self, task: Task, method: ConfiguredMethod, seed: int) -> Step:
        """Plan the fit with the preset's prediction settings, which variants and sweeps share.

        A user's `prediction_settings` may list a setting that `fit` reads. So where one differs
        from the preset's, a second fit follows, which runs only if the first read that setting.
        """
        dataset, seed = task.dataset, 0 if method.cls.deterministic else seed
        instrument = get_instrument(task)
        training_config = (
            task.mask.dump_all_fields(),
            float(task.fitting_noise),
            task.metric,
            dataset.symmetric,
            instrument and instrument.dump_all_fields(),
        )
        shards: Inputs = {
            split: list(
                self._plan_shards(
                    dataset, split, dataset.get_indices(split), TRAINING_SHARD_SIZE
                ).values()
            )
            for split in TRAINING_SPLITS
        }
        estimate = self._estimator.estimate_fit(task, method)

        def add_fit(method: ConfiguredMethod, inputs: Inputs, **fields: Any) -> Step:
            return self._add_step(
                step_types.Fit(dataset.setup, seed, task.without_phantoms()),
                label=f"{method.cls.name} on {task.name}",
                identity=(training_config, seed, method.settings),
                inputs=inputs,
                method=method,
                calls_user_function=_is_user_function(task.mask),
                **fields,
            )

        preset_fit = add_fit(method.reset_prediction_settings(), shards, estimate=estimate)
        if method.source.is_built_in or not method.changed_prediction_settings:
            return preset_fit
        return add_fit(
            method,
            shards | {"preset_fit": [preset_fit]},
            estimate=replace(estimate, seconds=0),
            changed_settings=frozenset(method.changed_prediction_settings),
        )

    def _plan_predict(
        self, task: Task, method: ConfiguredMethod, seed: int, inputs: Inputs, sample_count: int
    ) -> Step:
        seed = 0 if method.cls.deterministic else seed
        return self._add_step(
            step_types.Predict(task.dataset.setup, seed),
            label=f"{method.name} on {task.name}",
            identity=(seed, method.settings),
            inputs=inputs,
            estimate=self._estimator.estimate_predict(task, method, sample_count),
            method=method,
        )

    def _plan_score(
        self, task: Task, samples: Step, answers: list[Step], sample_count: int
    ) -> Step:
        return self._add_step(
            step_types.Score(task.without_phantoms()),
            label=task.name,
            identity=task.metric,
            inputs={"samples": [samples], "answers": answers},
            estimate=self._estimator.estimate_score(task.dataset, sample_count),
            calls_user_function=_is_user_function(task.mask),
        )

    def _add_step(
        self,
        work: step_types.Work,
        label: str,
        identity: object,
        inputs: Inputs,
        estimate: ResourceEstimate,
        method: ConfiguredMethod | None = None,
        calls_user_function: bool = False,
        changed_settings: frozenset[str] = frozenset(),
    ) -> Step:
        """Return the step that is defined by `identity`, `inputs` and the code, adding it once."""
        code = _get_code_identity(method), compute_package_hash()
        key = f"{work.kind}/{compute_digest(identity, _get_keys(inputs), code)}"
        if key not in self._steps:
            self._steps[key] = Step(
                key=key,
                label=label,
                inputs=inputs,
                work=work,
                method=method,
                estimate=estimate,
                gpu_share=_get_gpu_share(work, method),
                runs_user_code=calls_user_function
                or bool(method and not method.source.is_built_in),
                changed_settings=changed_settings,
            )
        return self._steps[key]


def make_planner(tasks: Iterable[Task], workspace: Path, scope: Scope | None = None) -> Planner:
    """Return a planner with the measured data that `tasks` and `scope.fit_on` need."""
    scope = scope or Scope()
    parts = {task.dataset.measured for task in [*tasks, scope.fit_on] if task}
    return Planner(workspace, scope, {part: load_measured_part(part, workspace) for part in parts})


def _list_active_methods(task: Task, entry: Entry) -> list[ConfiguredMethod]:
    """Return the entry's methods, without the completer if `task` hides no reading."""
    return [method for method in entry.methods if task.mask.hides or method.cls.kind != "completer"]


def _is_user_function(definition: Phantoms | Mask) -> bool:
    return bool(definition.own and definition.own.function)


def _get_code_identity(method: ConfiguredMethod | None) -> object:
    if method is None:
        return None
    source = method.source
    # User code is reused only on request, and then by its source alone.
    return source.hash, source.library_versions if source.is_built_in else None


def _get_keys(inputs: Inputs) -> dict[str, list[str]]:
    return {role: [step.key for step in steps] for role, steps in inputs.items()}


def _make_clean_full_task(task: Task) -> Task:
    return task.replace_fields(
        name=f"{task.dataset.name}-full", mask=Mask(), noise=0, train_noise=None
    )


def _get_gpu_share(work: step_types.Work, method: ConfiguredMethod | None) -> float:
    if isinstance(work, step_types.HarnessWork):
        return GPU_SHARE if work.solves_forward_problem else 0
    if method is None or not method.cls.uses_gpu:
        return 0
    return 1 if method.preset == "paper" else GPU_SHARE
