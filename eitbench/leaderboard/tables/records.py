"""Renders score tables as CSV and JSON, with one record per line and task."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from eitbench.leaderboard.tables.score_table import Column, ScoreTable, TableCell, TableLine

Record = dict[str, Any]


def render_json(tables: Iterable[ScoreTable]) -> str:
    """Return a JSON array with one record on each line."""
    return "[\n" + ",\n".join(map(json.dumps, _iter_records(tables))) + "\n]\n"


def render_csv(tables: Iterable[ScoreTable]) -> str:
    """Return CSV. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    import polars as pl  # slow to import, and needed only for this format

    records = pl.DataFrame(list(_iter_records(tables)), infer_schema_length=None)
    # Empty text becomes null, which is written without quotes.
    texts = pl.col(pl.String).str.replace(r"^\s*[=+\-@]", "'$0").replace("", None)
    return records.with_columns(texts).write_csv()


def _iter_records(tables: Iterable[ScoreTable]) -> Iterator[Record]:
    for table in tables:
        has_differences = table.has_differences
        for line in table.lines:
            cells_by_task = defaultdict(list)
            for column, cell in zip(table.columns, line.cells, strict=True):
                cells_by_task[column.task or line.task].append((column, cell))
            for task, cells in cells_by_task.items():
                yield _build_record(line, task, cells, has_differences)


def _build_record(
    line: TableLine, task: str, cells: list[tuple[Column, TableCell]], has_differences: bool
) -> Record:
    (first_column, first_cell), *other_cells = cells
    if first_cell.row:  # restrict the seeds, cost and marks to this task
        line = TableLine(line.entry, [first_cell], [first_cell.row], rank=line.rank)
    results = [row.first_result for row in line.rows]
    record = {
        "task": task,
        "rank": line.rank and line.rank.best,
        "entry": line.entry,
        "preset": line.preset,
        "seeds": line.seed_count or None,
        "worst_rank": line.rank and line.rank.worst,
        "metric": first_column.metric,
        first_column.metric: first_cell.value,
        **_get_statistics(first_cell, has_differences),
    }
    for column, cell in other_cells:
        record[column.metric] = cell.value
        if column.detailed:
            statistics = _get_statistics(cell, has_differences)
            record |= {f"{column.metric}_{name}": value for name, value in statistics.items()}
    hardware = {name for result in results for name in result.provenance.hardware}
    return record | {
        "missing": first_cell.missing,
        "seconds": line.seconds,
        "hardware": ", ".join(sorted(hardware)),
        "source": line.origin,
        "authors": next((result.about.authors for result in results if result.about), ""),
        "marks": " ".join(f"{mark}: {reason}" for mark, reason in line.marks.items()),
        "caveats": " ".join(line.caveats),
        "settings": ", ".join([*line.sweep_labels, *(results[0].changes if results else [])]),
    }


def _get_statistics(cell: TableCell, has_differences: bool) -> Record:
    low, high = cell.interval or (None, None)
    statistics = {"low": low, "high": high, "spread": cell.seed_std, "p": None}
    if has_differences:
        statistics |= dict.fromkeys(["difference", "difference_low", "difference_high"])
    if cell.difference:
        statistics["difference"], interval, statistics["p"] = cell.difference
        statistics["difference_low"], statistics["difference_high"] = interval
    return statistics
