"""Ranks entries by one aggregate score over all tasks of a suite."""

import math
from statistics import geometric_mean

from eitbench.leaderboard.ranking.board import Board
from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.ranking.statistics import MIN_POSITIVE, compute_ranks, sum_estimates
from eitbench.leaderboard.tables.layouts import (
    NO_FILTER,
    NOT_RUN,
    RowFilter,
    build_multi_task_reported_lines,
    group_rows_across_tasks,
    sum_cells,
)
from eitbench.leaderboard.tables.score_table import Column, ScoreTable, TableCell, TableLine
from eitbench.metrics.registry import METRICS
from eitbench.tasks.suites import Suite

TRACKS = "core", "robustness", "electrodes", "ktc2023"  # the suites that the front page ranks
TRACK_PRESET = "quick"
BASELINE_ENTRY = "mean"  # each task's error is divided by the error of this entry


def build_overall_table(
    suite: Suite, board: Board, row_filter: RowFilter = NO_FILTER
) -> ScoreTable | None:
    """Build the ranking of `suite`, or return None if its tables have no common metric.

    The score of a challenge is the sum over all samples. Any other suite's is the geometric mean
    over its tasks of the error relative to `BASELINE_ENTRY`.
    """
    components = _list_score_components(suite, board)
    if not components:
        return None
    metric = METRICS[components[0].metric]
    baseline_rows = _get_baseline_rows(board, components)
    lines = _build_entry_lines(suite, board, row_filter, components, baseline_rows)
    lines.sort(key=lambda line: _get_signed_score(line, metric.sign))
    if not row_filter.entries:
        _assign_ranks([line for line in lines if line.cells[0].estimate], metric.sign)
    if row_filter == NO_FILTER:
        present = {line.entry for line in lines}
        missing = [entry for entry in _list_entries(suite) if entry not in present]
        lines += [TableLine(entry, [TableCell(missing=NOT_RUN)]) for entry in missing]
    if suite.challenge:
        sample_count = board.tasks[components[0].task].task.dataset.test
        for line in build_multi_task_reported_lines(board, components, sample_count):
            lines.append(TableLine(line.entry, [sum_cells(line.cells)], reported=True))
        definition = f"the sum of the {metric.label} over all targets"
    else:
        task_count = len(components)
        definition = (
            f"the geometric mean, over the {task_count} tasks, of an entry's {metric.label}"
        )
        if baseline_rows:  # the division changes no rank
            definition += f" divided by that of the entry {BASELINE_ENTRY}"
    for line in lines:
        line.task = "sum" if suite.challenge else "overall"
    return ScoreTable(
        suite.title,
        [Column(metric.name, label=f"Score {'↑' if metric.higher_is_better else '↓'}")],
        lines,
        has_costs=True,
        split=row_filter.split or "test",
        remarks=[f"The score is {definition}. Only an entry that has run every task has one."],
    )


def _build_entry_lines(
    suite: Suite,
    board: Board,
    row_filter: RowFilter,
    components: list[Column],
    baseline_rows: list[Row],
) -> list[TableLine]:
    presets = None, TRACK_PRESET, suite.preset, row_filter.preset
    lines = []
    for rows in group_rows_across_tasks(board, suite.tasks, row_filter):
        entry = rows[0].entry
        if rows[0].preset not in presets or rows[0].first_result.completes_only:
            continue
        if task_rows := _select_task_rows(rows, components):
            if suite.challenge:
                cell = _compute_challenge_sum(task_rows, components)
            else:
                cell = _compute_geometric_mean(task_rows, components[0].metric, baseline_rows)
            lines.append(TableLine(entry, [cell], task_rows))
        elif _is_shown_without_score(rows[0], suite):
            cell = TableCell(missing=_explain_missing_score(rows, components))
            lines.append(TableLine(entry, [cell], rows))
    return lines


def _list_score_components(suite: Suite, board: Board) -> list[Column]:
    """Return each task with its metric; nothing unless all tables score images by one metric."""
    # In reverse, so that the first table with a task decides its metric.
    components = {
        task: Column(table.metrics[0] if table.metrics else board.tasks[task].task.metric, task)
        for table in reversed(suite.tables)
        for task in table.tasks
    }
    outputs = {METRICS[table.metrics[0]].answer for table in suite.tables if table.metrics}
    metrics = {component.metric for component in components.values()}
    if any(table.pairs for table in suite.tables) or "completed" in outputs or len(metrics) != 1:
        return []
    return [components[task] for task in suite.tasks]


def _list_entries(suite: Suite) -> list[str]:
    return list(dict.fromkeys(entry for _, entry in suite.cells))


def _is_shown_without_score(row: Row, suite: Suite) -> bool:
    """Return whether `row` is a published run of a listed entry, or a default run of a new one."""
    is_listed = row.entry in _list_entries(suite)
    return not (is_listed or row.first_result.departures) if row.is_local else is_listed


def _select_task_rows(rows: list[Row], components: list[Column]) -> list[Row]:
    """Return a row for each component, or nothing unless every task has a ranked row."""
    metric = components[0].metric
    rows_by_task = {row.task_name: row for row in reversed(rows) if metric in row.metrics}
    if len(rows_by_task) < len(components) or not all(row.rank for row in rows_by_task.values()):
        return []
    return [rows_by_task[component.task] for component in components]


def _explain_missing_score(rows: list[Row], components: list[Column]) -> str:
    if all(row.first_result.status == "unsupported" for row in rows):
        return "unsupported"
    scored_tasks = {row.task_name for row in rows if components[0].metric in row.metrics}
    if len(scored_tasks) < len(components):
        return f"{len(scored_tasks)} of {len(components)} tasks"
    return "not ranked"


def _get_baseline_rows(board: Board, components: list[Column]) -> list[Row]:
    """Return the rows of `BASELINE_ENTRY`, preferably published; nothing if a task lacks one."""
    tasks = [component.task for component in components]
    groups = group_rows_across_tasks(board, tasks, RowFilter((BASELINE_ENTRY,)))
    groups.sort(key=lambda rows: rows[0].is_local)
    return next(filter(None, (_select_task_rows(rows, components) for rows in groups)), [])


def _compute_challenge_sum(rows: list[Row], components: list[Column]) -> TableCell:
    sample_count = rows[0].first_result.load_task().dataset.test
    pairs = zip(rows, components, strict=True)
    return sum_cells([TableCell.from_row(row, column, sample_count) for row, column in pairs])


def _compute_geometric_mean(rows: list[Row], metric: str, baseline_rows: list[Row]) -> TableCell:
    """Return the geometric mean of `metric` over `rows`, divided by that over `baseline_rows`."""

    def compute_mean(rows: list[Row]) -> float:
        return geometric_mean(max(row.metrics[metric], MIN_POSITIVE) for row in rows)

    logarithms = [row.estimate_metric(metric).to_logarithm() for row in rows]
    logarithms += [row.estimate_metric(metric).to_logarithm().scale_by(-1) for row in baseline_rows]
    estimate = sum_estimates(logarithms).scale_by(1 / len(rows))
    value = compute_mean(rows) / (compute_mean(baseline_rows) if baseline_rows else 1)
    bounds = estimate.interval
    interval = (math.exp(bounds[0]), math.exp(bounds[1])) if bounds else None
    return TableCell(value, interval, estimate=estimate)


def _get_signed_score(line: TableLine, sign: int) -> float:
    value = line.cells[0].value
    return math.inf if value is None else sign * value


def _assign_ranks(lines: list[TableLine], sign: int) -> None:
    errors = [estimate.scale_by(sign) for line in lines if (estimate := line.cells[0].estimate)]
    for line, rank in zip(lines, compute_ranks(errors), strict=True):
        line.rank = rank
