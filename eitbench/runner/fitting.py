"""Fits an entry in the calling process, for `eitbench.fit` and `eitbench.predict`."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from eitbench.errors import MethodFailed, UsageError
from eitbench.interface.context import Context
from eitbench.io.files import compute_digest
from eitbench.loading.entries import Entry
from eitbench.models.model import Model, Pipeline, fit_method
from eitbench.runner.command_cache import CommandCache
from eitbench.runner.executors.scheduler import Scheduler
from eitbench.runner.executors.serial import SerialExecutor, select_device
from eitbench.runner.planning.forecast import check_memory
from eitbench.runner.planning.graph import Step
from eitbench.runner.planning.planner import PlannedStage, make_planner
from eitbench.runner.planning.result_templates import Scope, make_result_template
from eitbench.runner.progress import ProgressBars
from eitbench.runner.resources import Resources
from eitbench.runner.result_fits import find_result_fits
from eitbench.runner.run import report_resumption
from eitbench.runner.steps.cache import Cache, CacheMiss
from eitbench.tasks.specs import Task

IN_PROCESS = Resources(serial=True)


def fit_entry(
    task: Task,
    entry: Entry,
    seed: int,
    scope: Scope,
    workspace: Path,
    *,
    quiet: bool,
    reuse: bool = False,
    from_result: bool = False,
) -> Model | Pipeline:
    """Fit each method of `entry`, or load its fit from the cache.

    Args:
        task: The task for which the model is made.
        entry: The methods and their settings.
        seed: The seed of the fits.
        scope: Has the task to fit on instead, if any, and the split that will be scored.
        workspace: The workspace, whose cache is used.
        quiet: Whether progress and the dates of fits are suppressed.
        reuse: Whether earlier fits of user code are taken.
        from_result: Whether the fits behind the workspace's result are taken, where it has one.
            The date of each earlier fit is then reported.
    """
    if entry.error:
        raise MethodFailed(entry.error)
    planner, bars = make_planner([task], workspace, scope), ProgressBars(quiet)
    stages = planner.plan_stages(task, entry, seed)
    fits = [step for stage in stages for step in stage.fit_steps]
    saved_fits: dict[Step, tuple[bytes, datetime]] = {}
    if from_result:
        template = make_result_template(task, entry, seed, scope, status="failed")
        for step, key in find_result_fits(workspace, template, fits).items():
            with suppress(CacheMiss):
                saved_fits[step] = _read_fit(Cache(workspace), key)

    missing_fits = [step for step in fits if step not in saved_fits]
    goal_key = f"model/{compute_digest([step.key for step in missing_fits])}"
    goal = Step(goal_key, entry.name, {"fit": missing_fits})
    cache = CommandCache(workspace, [goal], reuse, in_process=True)
    scheduler = Scheduler(cache, [goal])
    pending_steps = scheduler.steps
    check_memory(pending_steps)
    if reason := planner.get_unsupported_reason(task, entry):
        raise UsageError(f"{entry.name} cannot be fitted on {task.name}: {reason}")

    def read_fits(goal: Step, failure_reason: str | None) -> None:
        if failure_reason is None:
            saved_fits.update({step: _read_fit(cache, step.key) for step in missing_fits})
        else:
            failure_reasons.append(failure_reason)

    failure_reasons: list[str] = []
    with cache.open_command(), bars.show_steps(pending_steps, SerialExecutor.cores):
        report_resumption(cache, pending_steps, bars)
        scheduler.run(SerialExecutor(cache, IN_PROCESS), read_fits, bars.show_event)
    if failure_reasons:  # raised outside the block, since a failed command is not resumed
        raise MethodFailed(failure_reasons[0])

    for step, (_, created) in saved_fits.items():
        if from_result and step not in pending_steps:
            bars.print_message(
                f"using the fit of {step.label} that was made on {created:%Y-%m-%d %H:%M %Z}"
            )
    states = {step: state for step, (state, _) in saved_fits.items()}
    models = [
        replace(_load_stage(stage, states, seed), setup=task.dataset.setup) for stage in stages
    ]
    return Pipeline(*models) if len(models) > 1 else models[0]


def _read_fit(cache: Cache, key: str) -> tuple[bytes, datetime]:
    """Return a fit's state, and the local time at which it was made."""
    created = datetime.fromisoformat(cache.read_report(key)["created"])
    return cache.read_payload(key), created.astimezone()


def _load_stage(stage: PlannedStage, states: dict[Step, bytes], seed: int) -> Model:
    method = stage.method.reimport()
    device = select_device(method.cls.uses_gpu, IN_PROCESS)
    if stage.fit is None:
        return fit_method(method, None, Context(device, seed))
    return Model.from_bytes(method, states[stage.fit], device)
