"""Validates the arguments of a run, and plans its results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eitbench.errors import UsageError
from eitbench.io.files import resolve_workspace
from eitbench.loading.entries import EntryLike, Overrides, has_user_code, resolve_entries
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY, get_score_path
from eitbench.runner.planning.graph import list_upstream_steps
from eitbench.runner.planning.planner import RunSpec, make_planner
from eitbench.runner.planning.result_templates import Scope
from eitbench.runner.resources import Resources
from eitbench.runner.run import Run, check_step_resources
from eitbench.runner.subprocesses import call_in_subprocess
from eitbench.tasks.catalog import TaskLike, load_suite, load_task
from eitbench.tasks.specs import ScoredSplit, Task
from eitbench.tasks.suites import Suite

MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class _Request:
    pairs: list[tuple[Task, EntryLike]]
    preset: str
    seeds: list[int]
    sweep: list[Overrides]
    scope: Scope
    missing: bool
    workspace: Path
    reuse: bool
    resources: Resources | None

    @property
    def entries(self) -> list[EntryLike]:
        return list(dict.fromkeys(entry for _, entry in self.pairs))

    @property
    def has_user_code(self) -> bool:
        tasks = {self.scope.fit_on, *(task for task, _ in self.pairs)}
        has_user_functions = any(task.has_user_functions for task in tasks if task)
        return has_user_functions or any(map(has_user_code, self.entries))

    def make_run(self, specs: list[RunSpec]) -> Run:
        in_process = bool(self.resources and self.resources.serial)
        return Run(specs, self.workspace, reuse=self.reuse, in_process=in_process)


def plan_run(
    task: TaskLike | Sequence[TaskLike] = (),
    method: EntryLike | Sequence[EntryLike] = (),
    *,
    suite: str | Path | None = None,
    preset: str | None = None,
    seed: int | Sequence[int] = 0,
    settings: Overrides | Sequence[Overrides] | None = None,
    split: ScoredSplit = "test",
    fit_on: TaskLike | None = None,
    limit: int | None = None,
    missing: bool = False,
    reuse: bool = False,
    workspace: str | Path | None = None,
    resources: Resources | None = None,
    isolate: bool = False,
) -> Run:
    """Validate and plan a request of `eitbench.run`, which documents the arguments. No step runs.

    With `resources`, a request that this machine cannot hold is rejected before any mesh is
    generated. With `isolate`, user code is imported in a child process, and never in this one.
    """
    seeds = convert_to_list(seed)
    check_seeds(seeds)
    loaded_suite = None if suite is None else load_suite(suite)
    pairs = _pair_tasks_with_entries(convert_to_list(task), convert_to_list(method), loaded_suite)
    for paired_task, _ in pairs:
        paired_task.dataset.get_scored_indices(split, limit)  # rejects an invalid split or limit
    # A built-in suite's preset is that of its published rows, which may take days.
    default_preset = loaded_suite.preset if loaded_suite and loaded_suite.custom else "quick"
    request = _Request(
        pairs=pairs,
        preset=preset or default_preset,
        seeds=seeds,
        sweep=convert_to_list(settings or {}),
        scope=Scope(split, limit, load_task(fit_on) if fit_on else None),
        missing=missing,
        workspace=resolve_workspace(workspace),
        reuse=reuse,
        resources=resources,
    )
    if isolate and request.has_user_code:
        return request.make_run(call_in_subprocess(_plan_results, request, single_threaded=True))
    return request.make_run(_plan_results(request))


def check_seeds(seeds: list[int]) -> None:
    """Raise a UsageError unless there are seeds, and all are in the valid range."""
    if not seeds or not all(0 <= seed <= MAX_SEED for seed in seeds):
        raise UsageError(f"seeds must be from 0 to {MAX_SEED}, not {seeds}")


def convert_to_list(value: Any) -> list[Any]:
    """Return the values of an argument that takes either one value or a sequence of them."""
    is_single = isinstance(value, str | Task | Mapping) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)


def _plan_results(request: _Request) -> list[RunSpec]:
    """Import the methods and plan the results. This is all of planning that runs user code."""
    sweep = [resolve_entries(request.entries, request.preset, changes) for changes in request.sweep]
    planner = make_planner((task for task, _ in request.pairs), request.workspace, request.scope)
    pairs = [(task, entries[entry]) for task, entry in request.pairs for entries in sweep]
    specs = planner.plan_results(pairs, request.seeds)
    if request.missing:
        specs = [
            spec
            for spec in specs
            if not get_score_path(PUBLISHED_RESULTS_DIRECTORY, spec.template).exists()
        ]
    if request.resources:
        goals = [spec.goal for spec in specs if spec.goal]
        try:
            all_steps = list_upstream_steps(goals)
            check_step_resources(all_steps, goals, request.workspace, request.resources)
        except UsageError:  # only now is it worth finding out which steps are cached
            request.make_run(specs).check_resources(request.resources)
    return [planner.check_support(spec) for spec in specs]


def _pair_tasks_with_entries(
    tasks: list[TaskLike], entries: list[EntryLike], suite: Suite | None
) -> list[tuple[Task, EntryLike]]:
    if bool(tasks) == bool(suite):
        raise UsageError("name either tasks or a suite; `eitbench tasks` lists them")
    loaded_tasks = {name: load_task(name) for name in (suite.tasks if suite else tasks)}
    if suite and not entries:
        return [(loaded_tasks[name], entry) for name, entry in suite.cells]
    return [(task, entry) for task in loaded_tasks.values() for entry in entries or task.entries]
