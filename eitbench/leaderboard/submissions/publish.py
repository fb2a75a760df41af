"""`eitbench publish`: verifies a maintainer's cached fits on a holdout set, and publishes them."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from eitbench.errors import UsageError
from eitbench.io.files import check_output_path, list_result_files
from eitbench.leaderboard.submissions.holdout import (
    check_holdout_gap,
    draw_holdout_seed,
    make_holdout_task,
)
from eitbench.leaderboard.submissions.rerun import Verdict
from eitbench.leaderboard.submissions.source_provenance import check_versions, list_user_methods
from eitbench.leaderboard.submissions.submit import (
    check_destination_owner,
    copy_result,
    prepare_for_publishing,
)
from eitbench.loading.entries import resolve_entry
from eitbench.results.command import format_command
from eitbench.results.schema import About, Result
from eitbench.results.store import encode_result, get_entry_name, get_score_path, read_result
from eitbench.results.validation import read_publishable_result
from eitbench.results.verified import is_verified, mark_verified, read_verified_record
from eitbench.runner.planning.planner import RunSpec, make_planner
from eitbench.runner.progress import ProgressBars
from eitbench.runner.resources import Resources
from eitbench.runner.run import Run, find_stored_result
from eitbench.runner.steps.cache import Cache
from eitbench.tasks.catalog import load_suite, load_task

MAINTAINERS = About(authors="The eitbench contributors", licence="MIT")


@dataclass(frozen=True)
class ResultFilter:
    """Selects results of a workspace. An empty field matches every result."""

    tasks: Sequence[str] = ()
    suite: str | None = None
    entries: Sequence[str] = ()
    preset: str | None = None

    def read_results(self, workspace: Path) -> Iterator[Result]:
        """Yield the selected results that are publishable, and warn of the other selected ones."""
        for path in self._list_paths(workspace):
            try:
                result = read_publishable_result(path)
            except UsageError as error:
                warnings.warn(f"skipped {error}", stacklevel=2)
                continue
            if self.preset is None or result.preset in (None, self.preset):
                yield result

    def _list_paths(self, workspace: Path) -> list[Path]:
        task_names = {load_task(name).name for name in self.tasks}
        paths = list_result_files(workspace)
        if self.suite and self.entries:  # as in `run`, the entries replace those of the suite
            task_names |= set(load_suite(self.suite).tasks)
        elif self.suite:
            cells = set(load_suite(self.suite).cells)
            paths = [path for path in paths if (path.parent.name, get_entry_name(path)) in cells]
        if task_names:
            paths = [path for path in paths if path.parent.name in task_names]
        return [path for path in paths if not self.entries or get_entry_name(path) in self.entries]


def select_unpublished(results: Sequence[Result], directory: Path) -> list[Result]:
    """Return the `results` of which `directory` has no identical, verified copy."""
    record = read_verified_record(directory)

    def is_published(result: Result) -> bool:
        path = get_score_path(directory, result)
        with suppress(UsageError):  # the file is missing or invalid
            expected, _ = prepare_for_publishing(result, MAINTAINERS)
            is_identical = encode_result(read_result(path)) == encode_result(expected)
            return is_identical and is_verified(path, record)
        return False

    return [result for result in results if not is_published(result)]


def publish_results(
    results: Sequence[Result],
    workspace: Path,
    directory: Path,
    holdout_sample_count: int,
    resources: Resources,
    on_verdict: Callable[[Result, Verdict], None],
) -> None:
    """Score the fits of `results` on a holdout set, and copy those that pass into `directory`.

    Each result is copied and recorded as verified once it has passed, so an interruption loses
    none. Nothing is fitted again.
    """

    def finish_result(result: Result, holdout: Result | None) -> None:
        flags = check_holdout_gap(result, holdout) if holdout else ()
        verdict = Verdict.from_results(result, flags, fresh=holdout)
        if not verdict.flags:
            mark_verified(copy_result(directory, result, MAINTAINERS))
        on_verdict(result, verdict)

    planner = _HoldoutPlanner(results, workspace, holdout_sample_count)
    specs, pending = [], {}
    for result in results:
        try:
            _check_publishable(result, directory)
            spec = planner.plan_holdout_run(result)
        except UsageError as error:
            on_verdict(result, Verdict.from_results(result, [str(error)]))
            continue
        if spec is None:
            finish_result(result, None)
        else:
            specs.append(spec)
            pending[spec.template.task, spec.template.stem] = result
    with TemporaryDirectory(prefix="eitbench-") as holdout_directory:
        run = Run(specs, workspace, results_directory=Path(holdout_directory))
        run.check_resources(resources)
        try:
            run.execute(
                resources,
                ProgressBars(quiet=True),
                lambda holdout: finish_result(pending[holdout.task, holdout.stem], holdout),
            )
        finally:
            for step in run.steps:  # the holdout seed is never used again
                if step.kind != "fit":
                    Cache(workspace).discard(step.key)


def _check_publishable(result: Result, directory: Path) -> None:
    if not result.methods or list_user_methods(result):
        raise UsageError(
            f"`publish` takes only built-in methods, not {result.entry}: "
            "use `submit` and `verify --rerun --record`"
        )
    if outdated := next(check_versions(result), None):
        raise UsageError(outdated)
    check_output_path(get_score_path(directory, result), [result.path] if result.path else [])
    check_destination_owner(directory, result, MAINTAINERS, "delete it to publish this result")


class _HoldoutPlanner:
    """Plans predictions of cached fits on holdout sets. With one seed, the sets share steps."""

    def __init__(self, results: Sequence[Result], workspace: Path, sample_count: int) -> None:
        self._planner = make_planner({result.load_task() for result in results}, workspace)
        self._workspace, self._sample_count = workspace, sample_count
        self._cache = Cache(workspace)
        self._holdout_seed = draw_holdout_seed()
        self._resolve_entry = cache(resolve_entry)

    def plan_holdout_run(self, result: Result) -> RunSpec | None:
        """Return the run, or None for a result without scores or on measured data."""
        task, seed = result.load_task(), result.seed or 0
        entry = self._resolve_entry(result.entry, result.preset or "quick")
        public = self._planner.plan_result(task, entry, seed)
        if find_stored_result(public, self._workspace / "results", self._cache) is None:
            raise UsageError(
                "the code or the library versions have changed since the result was made. "
                f"Run: {format_command(result)}"
            )
        if public.goal is None or task.dataset.measured:
            return None
        if not all(fit.key in self._cache for fit in public.goal.inputs["fit"]):
            raise UsageError(
                f"the fit is no longer in the cache. Delete {result.path}, "
                f"and run: {format_command(result)}"
            )
        holdout_task = make_holdout_task(task, self._holdout_seed, self._sample_count)
        return self._planner.plan_result(holdout_task, entry, seed)
