"""Executes planned results, and writes their files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from eitbench.errors import UsageError, make_validation_error
from eitbench.io.files import create_writable_directory
from eitbench.results.schema import Result
from eitbench.results.store import (
    delete_superseded_failures,
    encode_result,
    get_score_path,
    save_result,
)
from eitbench.results.truncation import truncate_reason
from eitbench.results.validation import read_validated_result
from eitbench.runner.collect import collect_result, make_provenance
from eitbench.runner.command_cache import CommandCache
from eitbench.runner.executors.factory import open_executor
from eitbench.runner.executors.scheduler import Executor, Scheduler
from eitbench.runner.executors.serial import SerialExecutor
from eitbench.runner.planning.forecast import Forecast, check_memory
from eitbench.runner.planning.graph import Step
from eitbench.runner.planning.planner import RunSpec
from eitbench.runner.progress import ProgressBars
from eitbench.runner.resources import Resources
from eitbench.runner.result_fits import link_result_fits
from eitbench.runner.steps.cache import Cache, CacheMiss
from eitbench.runner.steps.events import Output

#: Ends the key of a built-in method's result that was computed in a process after user code.
TAINTED_KEY_SUFFIX = "/after-user-code"


class Run:
    """The execution of planned results. Creating it only reads the workspace.

    Attributes:
        specs: The planned results.
        results: Those that are finished, at first the stored ones that are still valid.
        steps: The steps that have yet to run.
        forecast: The estimated resources of those steps.
    """

    def __init__(
        self,
        specs: list[RunSpec],
        workspace: Path,
        results_directory: Path | None = None,
        *,
        reuse: bool = False,
        in_process: bool = False,
    ) -> None:
        """Look up the stored results and outputs.

        Args:
            specs: The planned results.
            workspace: The workspace, whose cache is used.
            results_directory: The directory for the result files, by default the workspace's.
            reuse: Whether earlier fits and results of user code are taken.
            in_process: Whether the steps will run in this process.
        """
        self.specs, self._workspace = specs, workspace
        self._results_directory = results_directory or workspace / "results"
        goals = [spec.goal for spec in specs if spec.goal]
        self._cache = CommandCache(workspace, goals, reuse, in_process)
        self.results = {
            spec: result
            for spec in specs
            if (result := find_stored_result(spec, self._results_directory, self._cache, reuse))
        }
        self._pending_specs = {
            spec.goal: spec for spec in specs if spec.goal and spec not in self.results
        }
        self._scheduler = Scheduler(self._cache, list(self._pending_specs))
        self.steps = self._scheduler.steps
        self.forecast = Forecast.from_steps(self.steps, list(self._pending_specs))

    def check_resources(self, resources: Resources) -> None:
        """Raise a UsageError if this machine lacks the memory or the disk space for the steps."""
        check_step_resources(self.steps, list(self._pending_specs), self._workspace, resources)

    def execute(
        self, resources: Resources, bars: ProgressBars, on_result: Callable[[Result], None]
    ) -> list[Result]:
        """Call `on_result` with each result as it finishes, and return all in the planned order."""

        def record_result(spec: RunSpec, result: Result, previews: bytes | None = None) -> None:
            save_result(self._results_directory, result, previews)
            self.results[spec] = result
            on_result(result)

        def finish_goal(goal: Step, failure_reason: str | None) -> None:
            spec = self._pending_specs[goal]
            record_result(spec, *self._make_result(spec, goal, failure_reason))

        with self._open_executor(resources, bars) as executor, self._cache.open_command():
            if self.steps and isinstance(executor, SerialExecutor):
                self._cache.in_process = True  # also where Ray could not start
            report_resumption(self._cache, self.steps, bars)
            for spec in self.specs:
                if result := self.results.get(spec):
                    delete_superseded_failures(self._results_directory, result)
                    on_result(result)
                elif spec.goal is None:
                    record_result(spec, spec.template)
            with bars.show_steps(self.steps, executor.cores):
                self._scheduler.run(executor, finish_goal, bars.show_event)
        return [self.results[spec] for spec in self.specs]

    @contextmanager
    def _open_executor(self, resources: Resources, bars: ProgressBars) -> Iterator[Executor]:
        if not self.steps:
            yield SerialExecutor(self._cache, Resources())
            return
        create_writable_directory(self._workspace)
        with open_executor(self._cache, resources, self.steps, bars.print_message) as executor:
            yield executor

    def _make_result(
        self, spec: RunSpec, goal: Step, failure_reason: str | None
    ) -> tuple[Result, bytes | None]:
        """Return the result of a finished goal, and its preview image unless it has failed."""
        if failure_reason is None:
            try:
                result, preview_image = collect_result(spec, self._cache)
                encode_result(result)
            except ValidationError as error:
                failure_reason = str(
                    make_validation_error("no result file can hold its scores", error)
                )
            except UsageError as error:
                failure_reason = str(error)
            else:
                return self._register_result(result, goal), preview_image
        reason = truncate_reason(failure_reason)
        return spec.template.replace_fields(reason=reason, provenance=make_provenance([])), None

    def _register_result(self, result: Result, goal: Step) -> Result:
        """Keep the result's fits, and restrict its reuse if user code may have influenced it."""
        link_result_fits(self._cache, result, goal.inputs["fit"])
        if self._cache.is_shared(goal.key):
            return result
        self._cache.write(goal.key, Output(b"", _make_result_marker(result)))
        if goal.depends_on_user_code:
            return result
        return result.replace_fields(key=goal.key + TAINTED_KEY_SUFFIX)


def find_stored_result(
    spec: RunSpec, directory: Path, cache: Cache, reuse: bool = False
) -> Result | None:
    """Return the result in `directory` that makes running `spec` unnecessary, if there is one.

    A result with the same key is valid unless it depends on user code and `reuse` is False. Any
    result is valid for the interrupted command that computed it, which left its marker in `cache`.
    """
    if not (key := spec.template.key):
        return None
    with suppress(UsageError, CacheMiss):
        result = read_validated_result(get_score_path(directory, spec.template))
        if result.key == key and (reuse or not spec.depends_on_user_code):
            return result
        if key in cache and cache.read_report(key) == _make_result_marker(result):
            return result
    return None


def check_step_resources(
    steps: list[Step], goals: list[Step], workspace: Path, resources: Resources
) -> None:
    """Raise a UsageError if this machine lacks the memory or the disk space for `steps`."""
    if resources.is_local:
        check_memory(steps)
    Forecast.from_steps(steps, goals).check_disk_space(workspace)


def report_resumption(cache: CommandCache, steps: list[Step], bars: ProgressBars) -> None:
    """Tell the user if the command continues from the outputs of an interrupted one."""
    if cache.is_resuming:  # the inputs of user code may have changed since the interruption
        bars.print_warning(
            "resuming an interrupted run of this command, with the outputs that it had finished; "
            "to start again instead, first run: eitbench cache --prune --kind private"
        )
    for step in steps:
        if step.kind == "fit" and step.checkpoint_key in cache:
            bars.print_message(f"resuming the interrupted fit of {step.label} from its checkpoint")


def _make_result_marker(result: Result) -> dict[str, str]:
    return {"created": result.provenance.created.isoformat()}
