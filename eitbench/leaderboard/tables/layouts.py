"""Arranges leaderboard rows as tables: for one task, for several tasks, and for a suite."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from eitbench.leaderboard.ranking.board import Board, TaskBoard
from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.ranking.statistics import sum_estimates
from eitbench.leaderboard.tables.columns import has_posteriors, list_table_metrics
from eitbench.leaderboard.tables.score_table import Column, ScoreTable, TableCell, TableLine
from eitbench.tasks import suites
from eitbench.tasks.specs import ScoredSplit

NOT_RUN = "not run"
PAPER_COMPARISON_REMARK = (
    "At the presets quick and standard, our networks are smaller than the paper's, and their "
    "training is shorter. The paper's test samples differ from ours."
)


@dataclass(frozen=True)
class RowFilter:
    """Selects the rows and metrics of a table. An empty field selects all."""

    entries: tuple[str, ...] = ()
    preset: str | None = None  # a row without a preset matches any
    split: ScoredSplit | None = None
    metrics: tuple[str, ...] = ()

    def matches_entry(self, entry: str) -> bool:
        return not self.entries or entry in self.entries

    def matches_row(self, row: Row) -> bool:
        matches_preset = self.preset is None or row.preset in (None, self.preset)
        return self.matches_entry(row.entry) and matches_preset and self.split in (None, row.split)


NO_FILTER = RowFilter()


def build_task_tables(
    task_board: TaskBoard, row_filter: RowFilter = NO_FILTER
) -> dict[str, ScoreTable]:
    """Build a task's table "reconstructions", and "completers" if any completer ran alone."""
    tables = {"reconstructions": _build_task_table(task_board, row_filter, completers=False)}
    if any(row.first_result.completes_only for row in task_board.rows):
        tables["completers"] = _build_task_table(task_board, row_filter, completers=True)
    return tables


def _build_task_table(task_board: TaskBoard, row_filter: RowFilter, completers: bool) -> ScoreTable:
    """Build a table with a line per row and a column per metric."""
    task = task_board.task
    rows = [
        row
        for row in task_board.rows
        if row.first_result.completes_only == completers and row_filter.matches_row(row)
    ]
    rows.sort(key=lambda row: row.rank is None)
    available = list_table_metrics(task, completers, posteriors=True)
    columns = [Column(metric) for metric in row_filter.metrics if metric in available]
    if not columns:
        posteriors = has_posteriors(row.first_result for row in rows)
        ranking_metric, *others = list_table_metrics(task, completers, posteriors)
        present = [metric for metric in others if any(metric in row.metrics for row in rows)]
        columns = [Column(ranking_metric), *(Column(metric, detailed=False) for metric in present)]
    lines = [TableLine.from_row(row, columns) for row in rows]
    # Ranks refer to all entries and to the ranking metric, so a filtered table has none.
    if not (row_filter.entries or row_filter.preset or row_filter.metrics):
        for line, row in zip(lines, rows, strict=True):
            line.rank = row.rank
    lines += _build_reported_lines(task_board, columns, row_filter)
    if not completers and row_filter == NO_FILTER:
        missing_entries = task_board.missing_entries
        lines += [_build_missing_line(entry, columns, task.name) for entry in missing_entries]
    return ScoreTable(
        f"{task.name}: completed matrices" if completers else task.name,
        columns,
        lines,
        has_costs=True,
        split=row_filter.split or "test",
        remarks=[] if task.dataset.measured else _get_paper_remarks(lines),
        caption=_format_caption([task.name], row_filter, completers),
    )


def build_multi_task_table(
    board: Board, tasks: Sequence[str], row_filter: RowFilter, completers: bool
) -> ScoreTable:
    """Build a table with columns for each of `tasks`, and a line for each entry that ran on any."""
    columns = []
    for task in tasks:
        available = list_table_metrics(board.tasks[task].task, completers, posteriors=True)
        metrics = [metric for metric in row_filter.metrics if metric in available] or available[:1]
        columns += [Column(metric, task, task) for metric in metrics]
    lines = [
        _build_multi_task_line(rows, columns, factor=1)
        for rows in _merge_complementary_groups(group_rows_across_tasks(board, tasks, row_filter))
        if rows[0].first_result.completes_only == completers
    ]
    return ScoreTable(
        "Completed matrices" if completers else "Reconstructions",
        columns,
        lines,
        split=row_filter.split or "test",
        caption=_format_caption(tasks, row_filter, completers),
    )


def _merge_complementary_groups(groups: list[list[Row]]) -> list[list[Row]]:
    """Join an entry's local rows with its published rows if they cover different tasks.

    Both must come from the same code and configuration. A user who runs a built-in method on a task
    of their own then sees it in one line with its published scores.
    """
    merged: dict[tuple, list[Row]] = {}
    for rows in groups:
        code = frozenset(
            method.code_identity for row in rows for method in row.first_result.methods
        )
        key: tuple = rows[0].configuration, code
        covered_tasks = {row.task_name for row in merged.get(key, [])}
        # Results of `eitbench score` record no code, so they cannot be matched.
        if not code or any(row.task_name in covered_tasks for row in rows):
            key = rows[0].identity
        merged.setdefault(key, []).extend(rows)
    return [sorted(rows, key=lambda row: not row.metrics) for rows in merged.values()]


def build_suite_tables(
    suite: suites.Suite, board: Board, row_filter: RowFilter = NO_FILTER
) -> list[ScoreTable]:
    """Build the tables of `suite`, adding local rows and other entries that fill a whole line."""
    return [
        _build_suite_pair_table(definition, board, row_filter)
        if definition.pairs
        else _build_suite_grid_table(definition, board, row_filter, suite)
        for definition in suite.tables
    ]


def _build_suite_pair_table(
    definition: suites.SuiteTable, board: Board, row_filter: RowFilter
) -> ScoreTable:
    """Build a table with a line per (task, entry) pair, as in the tables of a paper."""
    tasks = list(dict.fromkeys(task for task, _ in definition.pairs))
    metrics = definition.metrics or [board.tasks[tasks[0]].task.metric]
    columns = [Column(metric) for metric in metrics]
    pairs = [(task, entry) for task, entry in definition.pairs if row_filter.matches_entry(entry)]
    pairs += [
        (task, row.entry)
        for task in tasks
        for row in board.tasks[task].rows
        if row_filter.entries or row.is_local
        if _has_matching_output(row, columns) and row_filter.matches_row(row)
    ]
    lines = []
    for task, entry in dict.fromkeys(pairs):
        task_board = board.tasks[task]
        includes_published = (task, entry) in definition.pairs or bool(row_filter.entries)
        entry_lines = [
            TableLine.from_row(row, columns)
            for row in task_board.rows
            if row.entry == entry and row_filter.matches_row(row) and not row.superseded
            if includes_published or row.is_local
        ]
        lines += entry_lines or [_build_missing_line(entry, columns, task)]
        entry_filter = RowFilter((entry,), split=row_filter.split)
        lines += _build_reported_lines(task_board, columns, entry_filter)
    split, remarks = row_filter.split or "test", _get_paper_remarks(lines)
    return ScoreTable(definition.title, columns, lines, split=split, remarks=remarks)


def _build_suite_grid_table(
    definition: suites.SuiteTable, board: Board, row_filter: RowFilter, suite: suites.Suite
) -> ScoreTable:
    """Build a table with a line per entry and a column per task."""
    tasks = definition.tasks
    prefix = _find_common_prefix(tasks)
    columns = [
        Column(metric, task, task.removeprefix(prefix))
        for task in tasks
        for metric in definition.metrics or [board.tasks[task].task.metric]
    ]
    factor = board.tasks[tasks[0]].task.dataset.test if suite.challenge else 1
    lines_by_entry: dict[str, list[TableLine]] = {
        entry: [] for entry in row_filter.entries or definition.entries
    }
    for rows in group_rows_across_tasks(board, tasks, row_filter):
        entry, preset = rows[0].entry, rows[0].preset
        is_listed = entry in definition.entries
        if not (is_listed or _has_matching_output(rows[0], columns)):
            continue
        is_expected = is_listed and preset in (None, suite.preset)
        is_complete = {row.task_name for row in rows if _fills_columns(row, columns)} == set(tasks)
        is_requested = rows[0].is_local or row_filter.entries or row_filter.preset
        if is_expected or is_complete or is_requested:
            line = _build_multi_task_line(rows, columns, factor)
            lines_by_entry.setdefault(entry, []).append(line)
    lines = [
        line
        for entry, entry_lines in lines_by_entry.items()
        for line in entry_lines or [_build_missing_line(entry, columns)]
    ]
    if row_filter.split != "validation":
        reported = build_multi_task_reported_lines(board, columns, factor)
        lines += [line for line in reported if suite.challenge or line.entry in lines_by_entry]
    title, split = definition.title, row_filter.split or "test"
    if suite.challenge:
        columns.append(Column(columns[0].metric, "sum", "sum"))
        for line in lines:
            line.cells.append(sum_cells(line.cells))
        return ScoreTable(title, columns, lines, split=split)
    if prefix.replace("-", "").lower() not in re.sub(r"\W", "", title).lower():
        title += f" ({prefix}…)"
    return ScoreTable(title, columns, lines, split=split, remarks=_get_paper_remarks(lines))


def group_rows_across_tasks(
    board: Board, tasks: Sequence[str], row_filter: RowFilter = NO_FILTER
) -> list[list[Row]]:
    """Group the rows of `tasks` by `Row.identity`. In each group, rows with scores come first."""
    groups = defaultdict(list)
    for task in tasks:
        for row in board.tasks[task].rows:
            if row_filter.matches_row(row) and not row.superseded:
                groups[row.identity].append(row)
    return [sorted(rows, key=lambda row: not row.metrics) for rows in groups.values()]


def build_multi_task_reported_lines(
    board: Board, columns: list[Column], factor: int
) -> list[TableLine]:
    """Build a line per entry with reported scores in `columns`, each multiplied by `factor`."""
    lines: dict[str, TableLine] = {}
    for index, column in enumerate(columns):
        for reported in board.tasks[column.task].reported:
            if column.metric in reported.metrics:
                empty = TableLine(reported.entry, [TableCell() for _ in columns], reported=True)
                line = lines.setdefault(reported.entry, empty)
                line.cells[index].value = factor * reported.metrics[column.metric]
    return list(lines.values())


def sum_cells(cells: list[TableCell]) -> TableCell:
    """Add the scores of several tasks. The sum may have an interval where no single task has."""
    values = [cell.value for cell in cells if cell.value is not None]
    if len(values) < len(cells):
        return TableCell(missing=next(cell.missing for cell in cells if cell.value is None))
    estimates = [cell.estimate for cell in cells if cell.estimate]
    if not estimates:
        return TableCell(sum(values))
    estimate = sum_estimates(estimates)
    return TableCell(sum(values), estimate.interval, estimate=estimate)


def _has_matching_output(row: Row, columns: list[Column]) -> bool:
    """Return whether `row` predicts what the columns score: matrices or images."""
    return row.first_result.completes_only == columns[0].scores_matrices


def _fills_columns(row: Row, columns: list[Column]) -> bool:
    """Return whether each cell of `row` would show a score, or the reason for having none."""
    metrics = {column.metric for column in columns if column.task == row.task_name}
    return not row.metrics or metrics <= row.metrics.keys()


def _build_multi_task_line(rows: list[Row], columns: list[Column], factor: int) -> TableLine:
    # Rows with scores come first in `rows`, and take precedence over a failure on the same task.
    rows_by_task = {row.task_name: row for row in reversed(rows)}
    cells = [
        TableCell.from_row(rows_by_task[column.task], column, factor)
        if column.task in rows_by_task
        else TableCell(missing=NOT_RUN)
        for column in columns
    ]
    return TableLine(rows[0].entry, cells, rows)


def _build_missing_line(entry: str, columns: list[Column], task: str = "") -> TableLine:
    cells = [TableCell(missing=NOT_RUN), *(TableCell() for _ in columns[1:])]
    return TableLine(entry, cells, task=task)


def _build_reported_lines(
    task_board: TaskBoard, columns: list[Column], row_filter: RowFilter
) -> list[TableLine]:
    if row_filter.split == "validation":
        return []
    lines = []
    for reported in task_board.reported:
        values = [reported.metrics.get(column.metric) for column in columns]
        if any(values) and row_filter.matches_entry(reported.entry):
            cells = [TableCell(value) for value in values]
            lines.append(TableLine(reported.entry, cells, task=task_board.task.name, reported=True))
    return lines


def _get_paper_remarks(lines: list[TableLine]) -> list[str]:
    return [PAPER_COMPARISON_REMARK] if any(line.reported for line in lines) else []


def _format_caption(tasks: Sequence[str], row_filter: RowFilter, completers: bool) -> str:
    subject = "Matrix completion" if completers else "Reconstruction"
    return f"{subject} scores on the {row_filter.split or 'test'} split of {', '.join(tasks)}"


def _find_common_prefix(names: Sequence[str]) -> str:
    """Return the hyphenated words with which all `names` start, excluding a name's last word."""
    if len(names) < 2:
        return ""
    words_by_position = zip(*(name.split("-")[:-1] for name in names), strict=False)
    common = takewhile(lambda words: len(set(words)) == 1, words_by_position)
    return "".join(f"{words[0]}-" for words in common)
