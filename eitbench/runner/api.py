"""The Python entry points `eitbench.run` and `eitbench.fit`."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from eitbench.errors import make_validation_error
from eitbench.io.files import resolve_workspace
from eitbench.loading.entries import EntryLike, Overrides, resolve_entry
from eitbench.models.model import Model, Pipeline
from eitbench.results.schema import Result
from eitbench.runner.fitting import fit_entry
from eitbench.runner.planning.result_templates import Scope
from eitbench.runner.progress import ProgressBars
from eitbench.runner.request import check_seeds, convert_to_list, plan_run
from eitbench.runner.resources import Resources
from eitbench.runner.run import Run
from eitbench.tasks.catalog import TaskLike, load_task
from eitbench.tasks.specs import ScoredSplit
from eitbench.tracking.tracker import Tracker


def run(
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
    tracking: bool | str = True,
    experiment: str | None = None,
    quiet: bool = False,
    **resources: Any,
) -> list[Result]:
    """Fit and score entries on tasks, as `eitbench run` does.

    The outputs of built-in code are cached. User code (a method, phantom function or mask function
    other than an unmodified built-in) runs again in every call.

    Args:
        task: A task, its name or its TOML file; or a list of those.
        method: An entry as `fit` takes it, or a list of entries. A (completer, reconstructor) pair
            must be inside a list. By default, each task's or the suite's own entries.
        suite: A suite's name or TOML file, in place of `task`.
        preset: "quick", "standard" or "paper". By default "quick", or a suite file's own.
        seed: The seed of the fits and predictions, or a list of seeds.
        settings: Overrides, keyed "method.setting". A list of such dictionaries is a sweep.
        split: The split to score: "test" or "validation".
        fit_on: A task with the same setup, on which the entries are fitted instead.
        limit: Score only this many samples, from the first on.
        missing: Skip the results that are already published.
        reuse: Take earlier fits and results of user code whose source, settings and task are
            equal. Changes to anything else that the code reads are then ignored.
        workspace: The directory of results and cache. By default $EITBENCH_WORKSPACE, or .eitbench.
        tracking: False for no MLflow, True for the default store, or the URI of a server.
        experiment: MLflow gets the results of a task as `<experiment>/<task>`.
        quiet: Print no progress and no scores.
        **resources: `serial`, `address`, `cores`, `threads`, `gpu_share`, `timeout`, `wait` and
            `checkpoint_seconds`, as the command's flags of those names.

    Returns:
        One result for each task, entry, seed and combination of settings. An entry that raises an
        exception gives a result whose `status` is "failed".

    Raises:
        UsageError: If an argument is invalid, or the machine lacks the memory or the disk space.

    Example:
        >>> import eitbench
        >>> (result,) = eitbench.run(
        ...     "disks-full", "background", limit=2, serial=True, tracking=False, quiet=True
        ... )
        >>> result.status, len(result.samples["re"])
        ('ok', 2)
    """
    options = validate_resources(resources)
    planned_run = plan_run(
        task,
        method,
        suite=suite,
        preset=preset,
        seed=seed,
        settings=settings,
        split=split,
        fit_on=fit_on,
        limit=limit,
        missing=missing,
        reuse=reuse,
        workspace=workspace,
        resources=options,
    )
    with ExitStack() as stack:
        tracker = None
        if tracking:
            uri = tracking if isinstance(tracking, str) else None
            tracker = stack.enter_context(Tracker(resolve_workspace(workspace), uri, experiment))
        return execute_run(planned_run, options, settings, tracker, quiet)


def fit(
    task: TaskLike,
    method: EntryLike,
    *,
    preset: str = "quick",
    seed: int = 0,
    settings: Overrides | None = None,
    reuse: bool = False,
    workspace: str | Path | None = None,
    quiet: bool = False,
) -> Model | Pipeline:
    """Fit an entry in this process.

    The fit of a built-in method comes from the cache that `run` uses, if it is there. User code is
    imported and fitted again in every call.

    Args:
        task: A task, its name or its TOML file.
        method: An entry's name, a method's path, class or instance; or a pair of those, which is
            a completer and a reconstructor.
        preset: "quick", "standard" or "paper".
        seed: The seed of the fit.
        settings: Overrides, keyed "method.setting".
        reuse: Take an earlier fit of user code whose source, settings and task are equal.
        workspace: The directory of the cache. By default $EITBENCH_WORKSPACE, or .eitbench.
        quiet: Print no progress.

    Returns:
        The fitted model, or a pipeline if both a completer and a reconstructor run on the task.

    Raises:
        UsageError: If an argument is invalid, or the entry does not support the task.
        MethodFailed: If the method raises an exception.

    Example:
        >>> import eitbench, torch
        >>> task = eitbench.load_task("disks-full").resized(train=10, validation=2)
        >>> model = eitbench.fit(task, "mean", quiet=True)
        >>> model.predict(eitbench.observe(task, torch.ones(1, task.setup.elements))).shape
        torch.Size([1, 128, 128])
    """
    check_seeds([seed])
    task, entry = load_task(task), resolve_entry(method, preset, settings)
    return fit_entry(
        task, entry, seed, Scope(), resolve_workspace(workspace), quiet=quiet, reuse=reuse
    )


def execute_run(
    planned_run: Run,
    resources: Resources,
    settings: Overrides | Sequence[Overrides] | None,
    tracker: Tracker | None,
    quiet: bool = False,
) -> list[Result]:
    """Execute a run that was planned with `settings`, printing and tracking each result."""
    bars = ProgressBars(quiet)
    requested_settings = frozenset(
        key for changes in convert_to_list(settings or {}) for key in changes
    )
    if tracker and planned_run.steps:
        # MLflow takes seconds to start, which overlaps with the start of Ray.
        tracker.request_synchronisation()

    def report_result(result: Result) -> None:
        result._requested_settings = requested_settings
        bars.print_result(result)
        if tracker and not result.cached:
            tracker.request_synchronisation()

    return planned_run.execute(resources, bars, report_result)


def validate_resources(options: Mapping[str, Any]) -> Resources:
    """Return `options` as resources, or raise a UsageError that names the invalid ones."""
    try:
        return Resources(**options)
    except ValidationError as error:
        raise make_validation_error("options", error) from None
