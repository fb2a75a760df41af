"""Resolves the options of `eitbench table` to score tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eitbench.errors import UsageError, make_unknown_name_error
from eitbench.leaderboard.ranking.board import Board, TaskBoard
from eitbench.leaderboard.ranking.statistics import MIN_SAMPLE_COUNT
from eitbench.leaderboard.tables.columns import list_table_metrics
from eitbench.leaderboard.tables.comparisons import add_paired_differences, check_shared_phantoms
from eitbench.leaderboard.tables.layouts import (
    RowFilter,
    build_multi_task_table,
    build_suite_tables,
    build_task_tables,
)
from eitbench.leaderboard.tables.overall import build_overall_table
from eitbench.leaderboard.tables.score_table import ScoreTable
from eitbench.loading.discovery import find_method
from eitbench.metrics.registry import METRICS
from eitbench.results.entry_names import EntryPart, format_entry, parse_entry
from eitbench.tasks.catalog import load_suite, load_task
from eitbench.tasks.specs import Split
from eitbench.tasks.suites import Suite


def select_tables(
    board: Board,
    tasks: Sequence[str],
    suite: str | None,
    row_filter: RowFilter,
    against: str | None,
) -> list[ScoreTable]:
    """Build the tables of either `tasks` or `suite`, leaving out those without results.

    Args:
        board: The results.
        tasks: Task names or task files.
        suite: A suite name or a suite file.
        row_filter: Its entries may be given by method files, and with variants in any order.
        against: The baseline of paired differences: `ENTRY`, `TASK` or `ENTRY@TASK`.

    Raises:
        UsageError: If a name is unknown, a requested entry has no results, or the tasks cannot be
            paired with the baseline task.
    """
    if bool(tasks) == bool(suite):
        raise UsageError("pass either --task or --suite; `eitbench tasks` lists both")
    task_names = [_resolve_task_name(text, board) for text in tasks]
    baseline_entry, baseline_task = _parse_baseline(against, tasks, board)
    if baseline_task:
        _check_baseline_task(board, task_names, baseline_task, row_filter.split or "test")
        task_names.append(baseline_task)
    entries = [_resolve_entry_name(text, board) for text in row_filter.entries]
    if entries and baseline_entry:
        entries.append(baseline_entry)
    row_filter = replace(row_filter, entries=tuple(dict.fromkeys(entries)))

    if suite:
        tables = _select_suite_tables(board, suite, row_filter)
    else:
        tables = _select_task_tables(board, list(dict.fromkeys(task_names)), row_filter)
    tables = [table for table in tables if any(line.rows for line in table.lines)]
    subject = f"{row_filter.split} results on {suite or ', '.join(tasks)}"
    if row_filter.preset:
        subject += f" at the preset {row_filter.preset}"
    shown_entries = {line.entry for table in tables for line in table.lines if line.rows}
    for entry in filter(None, [*row_filter.entries, baseline_entry]):
        if entry not in shown_entries:
            raise UsageError(f"{entry} has no {subject}; create them with `eitbench run`")
    if not tables:
        raise UsageError(f"there are no {subject}; create them with `eitbench run`")

    if against:
        for table in tables:
            add_paired_differences(table, baseline_entry, baseline_task)
    if baseline_task and not any(table.has_differences for table in tables):
        raise UsageError(
            f"--against {against}: no scores can be paired. That needs {row_filter.split} results "
            f"of one metric on {baseline_task} and on another task, each over the whole split of "
            f"at least {MIN_SAMPLE_COUNT} samples; create them with `eitbench run`"
        )
    return tables


def _is_task_file(text: str) -> bool:
    return text.lower().endswith(".toml")


def _parse_baseline(
    against: str | None, tasks: Sequence[str], board: Board
) -> tuple[str | None, str | None]:
    """Return the entry and the task that `--against` names. An entry's name takes precedence."""
    if not against:
        return None, None
    if "@" in against and not Path(against).exists():
        entry, _, task = against.partition("@")
        return _resolve_entry_name(entry, board), _resolve_task_name(task, board)
    names_task = against in tasks or against in board.tasks or _is_task_file(against)
    if names_task and against not in board.entries:
        return None, _resolve_task_name(against, board)
    return _resolve_entry_name(against, board), None


def _check_baseline_task(
    board: Board, task_names: list[str], baseline_task: str, split: Split
) -> None:
    if not set(task_names) - {baseline_task}:
        raise UsageError(
            f"--against names the task {baseline_task}: pass the other tasks to compare with it "
            "as --task"
        )
    for name in task_names:
        check_shared_phantoms(board.tasks[name].task, board.tasks[baseline_task].task, split)


def _select_suite_tables(board: Board, name: str, row_filter: RowFilter) -> list[ScoreTable]:
    if row_filter.metrics:
        raise UsageError("--metric needs --task: a suite defines the metrics of its tables")
    suite = load_suite(name)
    if suite.custom:
        suite = _resolve_suite_names(suite, board)
        board.add_suite(suite)
    tables = build_suite_tables(suite, board, row_filter)
    overall = build_overall_table(suite, board, row_filter)
    if overall and any(line.cells[0].estimate for line in overall.lines):
        return [overall, *tables]
    return tables


def _resolve_suite_names(suite: Suite, board: Board) -> Suite:
    """Replace the task files and method files in a user's suite with their names on `board`."""

    def resolve_task(text: str) -> str:
        return _resolve_task_name(text, board)

    known_metrics = [name for name, metric in METRICS.items() if metric.formula]
    for name in {name for table in suite.tables for name in table.metrics} - set(known_metrics):
        raise make_unknown_name_error(f"metric in the suite {suite.name}:", name, known_metrics)
    tables = [
        table.replace_fields(
            tasks=tuple(map(resolve_task, table.tasks)),
            entries=tuple(map(_normalise_entry, table.entries)),
            pairs=tuple(
                (resolve_task(task), _normalise_entry(entry)) for task, entry in table.pairs
            ),
        )
        for table in suite.tables
    ]
    reported = [score.replace_fields(task=resolve_task(score.task)) for score in suite.reported]
    return suite.replace_fields(tables=tables, reported=reported)


def _select_task_tables(board: Board, names: list[str], row_filter: RowFilter) -> list[ScoreTable]:
    available_metrics = {
        metric
        for name in names
        for completers in (False, True)
        for metric in list_table_metrics(board.tasks[name].task, completers, posteriors=True)
    }
    for metric in set(row_filter.metrics) - available_metrics:
        raise make_unknown_name_error("metric of these tasks:", metric, available_metrics)
    if len(names) == 1:
        tables = list(build_task_tables(board.tasks[names[0]], row_filter).values())
    else:
        tables = [
            build_multi_task_table(board, names, row_filter, completers)
            for completers in (False, True)
        ]
    if not row_filter.metrics:
        return tables
    return [
        table
        for table in tables
        if any(column.metric in row_filter.metrics for column in table.columns)
    ]


def _resolve_task_name(text: str, board: Board) -> str:
    """Return the task's name on `board`, where each version of an edited task file has its own."""
    if text in board.tasks and not _is_task_file(text):
        return text
    task = load_task(text)
    for name, task_board in board.tasks.items():
        if name.startswith(task.name) and task_board.task.fingerprint == task.fingerprint:
            return name
    board.tasks[task.name] = TaskBoard(task)  # this version of the task has no results
    return task.name


def _resolve_entry_name(text: str, board: Board) -> str:
    entry = text if text in board.entries else _normalise_entry(text)
    if entry not in board.entries:
        raise make_unknown_name_error("entry among the results:", text, board.entries)
    return entry


def _normalise_entry(entry: str) -> str:
    """Spell `entry` as results do: with method names in place of paths, and sorted variants."""
    return format_entry(
        EntryPart(
            find_method(method).name if method and Path(method).exists() else method, variants
        )
        for method, variants in parse_entry(entry)
    )
