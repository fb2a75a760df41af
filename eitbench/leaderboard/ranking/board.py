"""Loads results, groups them into rows, and ranks the rows of each task."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import isclose
from pathlib import Path
from statistics import fmean, median

from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.ranking.statistics import compute_ranks
from eitbench.leaderboard.ranking.sweeps import get_sweep_labels
from eitbench.loading.discovery import list_built_in_methods
from eitbench.metrics.registry import METRICS
from eitbench.results.entry_names import format_entry, parse_entry
from eitbench.results.schema import ROUNDING_TOLERANCE, About, Result, disambiguate_task_names
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY, read_results
from eitbench.results.validation import read_published_result, read_validated_result
from eitbench.results.verified import is_verified, read_verified_record
from eitbench.results.versions import is_built_in, is_current
from eitbench.tasks.catalog import list_suites, list_tasks
from eitbench.tasks.specs import Task
from eitbench.tasks.suites import ReportedScores, Suite

#: Entries that ignore the measurements. The site calls them floors.
TRIVIAL_BASELINES = "background", "mean"


@dataclass
class TaskBoard:
    """The leaderboard of one task.

    Attributes:
        task: The task's definition.
        rows: Its rows, from the best score to the worst.
        reported: Scores from papers and challenges, as means over the samples.
        expected_entries: The entries that the task or a suite lists, possibly with repeats.
    """

    task: Task
    rows: list[Row] = field(default_factory=list)
    reported: list[ReportedScores] = field(default_factory=list)
    expected_entries: list[str] = field(default_factory=list)

    @property
    def scored_rows(self) -> list[Row]:
        return [row for row in self.rows if row.first_result.status == "ok"]

    @property
    def ranked_rows(self) -> list[Row]:
        """The ranked rows of entries that reconstruct images."""
        return [row for row in self.rows if row.rank and not row.first_result.completes_only]

    @property
    def ranked_completer_rows(self) -> list[Row]:
        return [row for row in self.rows if row.rank and row.first_result.completes_only]

    @property
    def missing_entries(self) -> list[str]:
        """The expected entries that have no row."""
        present = {row.entry for row in self.rows}
        return [entry for entry in dict.fromkeys(self.expected_entries) if entry not in present]


class Board:
    """The leaderboards of all tasks.

    Attributes:
        tasks: The leaderboard of each published task and of each task with a row, by task name.
        entries: The rows of each entry: the ranked ones first, and the failed ones last.
    """

    def __init__(self, rows: list[Row]) -> None:
        self.tasks = {
            task.name: TaskBoard(task, expected_entries=list(task.entries)) for task in list_tasks()
        }
        self.entries: dict[str, list[Row]] = defaultdict(list)
        for suite in list_suites():
            self.add_suite(suite)
        _mark_outdated_rows(rows)
        _impute_seed_std([row for row in rows if row.metrics])
        for row in sorted(rows, key=lambda row: (not row.metrics, not row.first_result.ranked)):
            if row.task_name not in self.tasks:
                self.tasks[row.task_name] = TaskBoard(row.first_result.load_task())
            self.tasks[row.task_name].rows.append(row)
            self.entries[row.entry].append(row)
        for task_board in self.tasks.values():
            task_board.rows.sort(key=lambda row: fmean(result.error for result in row.results))
            _assign_ranks(task_board.rows)

    def get_submission_info(self, entry: str) -> About | None:
        """Return what the authors of `entry` declared on submitting it, if it was submitted."""
        return next(filter(None, (row.first_result.about for row in self.entries[entry])), None)

    def add_suite(self, suite: Suite) -> None:
        """Add the expected entries and the reported scores of `suite` to its tasks."""
        for task_name, entry in suite.cells:
            self.tasks[task_name].expected_entries.append(entry)
        for reported in suite.reported:
            task_board = self.tasks[reported.task]
            # A challenge reports sums over the samples.
            divisor = task_board.task.dataset.test if suite.challenge else 1
            means = {name: value / divisor for name, value in reported.metrics.items()}
            task_board.reported.append(reported.replace_fields(metrics=means))


def load_board(workspace: Path | None, published: Path = PUBLISHED_RESULTS_DIRECTORY) -> Board:
    """Load the published results and those of `workspace`. Warn of each invalid file."""
    verified_record = read_verified_record(published)
    published_results = read_results(published, read=read_published_result)
    rows = []
    for seeds in _group_seeds(published_results):
        verified = all(seed.path and is_verified(seed.path, verified_record) for seed in seeds)
        rows.append(Row(seeds, "verified" if verified else "self-reported"))

    local_results = (
        read_results(workspace / "results", read=read_validated_result) if workspace else []
    )
    local_rows = [
        Row(seeds, "yours") for seeds in _group_seeds(disambiguate_task_names(local_results))
    ]
    sweep_labels = get_sweep_labels([row.first_result for row in local_rows])
    published_by_name = {(result.task, result.stem): result for result in published_results}
    for row, labels in zip(local_rows, sweep_labels, strict=True):
        row.sweep_labels = labels
        # A row that the user has submitted, or that reproduces a published one, is shown once.
        if not all(
            _has_same_scores(result, published_by_name.get((result.task, result.stem)))
            for result in row.results
        ):
            rows.append(row)
    return Board(rows)


def _has_same_scores(local: Result, published: Result | None) -> bool:
    if published is None or local.status != published.status:
        return False
    shared_metrics = local.metrics.keys() & published.metrics.keys()
    return local.answer == published.answer and all(
        isclose(local.metrics[name], published.metrics[name], rel_tol=ROUNDING_TOLERANCE)
        for name in shared_metrics
    )


def _group_seeds(results: list[Result]) -> Iterable[list[Result]]:
    """Group results that differ only in their seed: code, settings and declarations are equal."""
    groups = defaultdict(list)
    for result in sorted(results, key=lambda result: result.seed or 0):
        stem_without_seed = result.model_copy(update={"seed": None}).stem
        methods = [(method.code_identity, method.numerical_settings) for method in result.methods]
        declarations = result.about, result.status, sorted(result.metrics)
        groups[str((result.task, stem_without_seed, methods, declarations))].append(result)
    return groups.values()


def _mark_outdated_rows(rows: list[Row]) -> None:
    """Set `outdated` and `superseded`.

    A built-in method is current by its declared version. The current code of any other method is
    the code that ran last, among the local and among the published rows separately.
    """
    built_in_versions = {listing.name: listing.version for listing in list_built_in_methods()}
    oldest_first = sorted(
        rows, key=lambda row: max(result.provenance.created for result in row.results)
    )
    latest_hashes = {
        (method.name, row.is_local): method.hash
        for row in oldest_first
        for method in row.first_result.methods
        if not is_built_in(method, built_in_versions)
    }
    for row in rows:
        row.outdated = not all(
            is_current(method, built_in_versions, latest_hashes.get((method.name, row.is_local)))
            for method in row.first_result.methods
        )
    seen: set[tuple] = set()
    newest_first = reversed(oldest_first)
    # The sort is stable: current rows come first, and then outdated ones from the newest.
    for row in sorted(newest_first, key=lambda row: row.outdated):
        if row.metrics:
            row.superseded = row.outdated and (row.task_name, row.identity) in seen
            seen.add((row.task_name, row.identity))


def _impute_seed_std(rows: list[Row]) -> None:
    """Set `imputed_seed_std` to the median over the entry's multi-seed rows, or else over all."""
    multi_seed_rows = [
        row for row in rows if len(row.results) > 1 and row.first_result.ranked and row.score
    ]
    overall_median = _compute_median_seed_std(multi_seed_rows)
    entry_medians = {
        entry: _compute_median_seed_std([row for row in multi_seed_rows if row.entry == entry])
        for entry in {row.entry for row in multi_seed_rows}
    }
    for row in rows:
        if row.first_result.seed is not None:
            entry = row.entry
            if not row.first_result.load_task().mask.hides:  # a pipeline skips its completer
                entry = format_entry(parse_entry(entry)[-1:])
            row.imputed_seed_std = entry_medians.get(entry, overall_median)


def _compute_median_seed_std(rows: list[Row]) -> float:
    """Return the median standard deviation over seeds, relative to the score; 0 without rows."""
    return median([(row.compute_seed_std(row.metric) or 0) / abs(row.score) for row in rows] or [0])


def _assign_ranks(rows: list[Row]) -> None:
    """Rank the eligible rows of one task. Completers have another metric, and their own ranks."""
    eligible = [row for row in rows if row.first_result.ranked and not row.superseded]
    for metric in {row.metric for row in eligible}:
        group = [row for row in eligible if row.metric == metric]
        errors = [row.estimate_metric(metric).scale_by(METRICS[metric].sign) for row in group]
        for row, rank in zip(group, compute_ranks(errors), strict=True):
            row.rank = rank
