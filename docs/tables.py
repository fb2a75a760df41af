"""Regenerates the score tables in the documentation: `python -m docs.tables`.

A table stands between `<!-- scores: NAME -->` and `<!-- end -->`. NAME is `metrics`, `headline`,
`tracks`, `seeds; TASK`, `SUITE NUMBER`, or `METRIC; TASK ...; ENTRY[@PRESET] ...`.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from eitbench.leaderboard.ranking.board import Board, load_board
from eitbench.leaderboard.tables.layouts import (
    NO_FILTER,
    RowFilter,
    build_suite_tables,
    build_task_tables,
)
from eitbench.leaderboard.tables.overall import TRACKS, build_overall_table
from eitbench.leaderboard.tables.score_table import TableCell, TableLine
from eitbench.metrics.registry import METRICS
from eitbench.tasks.catalog import load_suite

ROOT = Path(__file__).parent.parent
HEADLINE_ENTRIES = {
    "polar-net": "ours",
    "diffusion+iae-net": "our version of the diffusion paper's",
    "irgn": "Gauss–Newton",
}
TWO_DECIMAL_METRICS = "weighted_l2", "ktc_score"  # all others have three

#: The header and then each row of a table, as the texts of their cells.
TableRows = Iterator[list[str]]


@cache
def load_published_board() -> Board:
    """Load the leaderboard of the published results."""
    return load_board(None)


def format_score(cell: TableCell, metric: str) -> str:
    decimals = 2 if metric in TWO_DECIMAL_METRICS else 3
    return cell.missing if cell.value is None else f"{cell.value:.{decimals}f}"


def build_suite_table(suite: str, number: str) -> TableRows:
    """Yield the table of `suite` with this `number`, which counts from 1."""
    table = build_suite_tables(load_suite(suite), load_published_board())[int(number) - 1]
    metrics = [column.metric for column in table.columns]
    headings = table.headings if table.columns[0].label else metrics
    yield ["entry", *(["task"] if table.has_tasks else []), "preset", *headings]
    for line in table.lines:
        if line.rows or line.reported:
            names = [line.entry, line.task] if table.has_tasks else [line.entry]
            preset = "*reported*" if line.reported else line.preset or ""
            yield [*names, preset, *map(format_score, line.cells, metrics)]


def build_metric_table(metric: str, tasks: str, entries: str) -> TableRows:
    """Yield `metric` for space-separated `tasks` and `entries`, which may end in `@PRESET`."""
    yield ["entry", "preset", *tasks.split()]
    for entry, _, preset in (text.partition("@") for text in entries.split()):
        rows = {
            row.task_name: row
            for row in load_published_board().entries[entry]
            if row.rank and (row.preset or "") == preset
        }
        scores = [
            f"{rows[task].metrics[metric]:.3f}" if task in rows else "" for task in tasks.split()
        ]
        yield [entry, preset, *scores]


def get_ranking(suite: str, row_filter: RowFilter = NO_FILTER) -> list[TableLine]:
    table = build_overall_table(load_suite(suite), load_published_board(), row_filter)
    assert table is not None
    return table.lines


def build_tracks_table() -> TableRows:
    """Yield each entry's score and rank on the suites of the front page."""

    def format_line(line: TableLine) -> str:
        (cell,) = line.cells
        return f"{cell.value:#.3g} ({line.rank})" if line.rank else cell.missing

    rankings = [
        {line.entry: line for line in get_ranking(suite) if not line.reported} for suite in TRACKS
    ]
    yield ["entry", *TRACKS]
    for entry in rankings[0]:
        yield [entry, *(format_line(ranking[entry]) for ranking in rankings)]


def build_headline_table() -> TableRows:
    """Yield the README's scores at the preset `standard`, beside the reported ones."""

    def format_scores(lines: list[TableLine], metric: str, reported: bool) -> dict[str, str]:
        selected = (line for line in lines if line.reported == reported)
        return {line.entry: format_score(line.cells[0], metric) for line in selected}

    standard = RowFilter(preset="standard")
    disk_tables = build_task_tables(load_published_board().tasks["disks-submatrix-1pct"], standard)
    disk_lines, ktc_lines = disk_tables["reconstructions"].lines, get_ranking("ktc2023", standard)
    disk_scores = format_scores(disk_lines, "re", reported=False)
    ktc_scores = format_scores(ktc_lines, "ktc_score", reported=False)
    paper_score = format_scores(disk_lines, "re", reported=True)["diffusion+iae-net"]
    winner_score = format_scores(ktc_lines, "ktc_score", reported=True)["Bremen/UCL (the winner)"]
    yield ["", "disks from 1% of the readings: relative error ↓", "KTC2023's real tank: score ↑"]
    for entry, description in HEADLINE_ENTRIES.items():
        yield [f"`{entry}`, {description}", disk_scores[entry], ktc_scores.get(entry, "")]
    yield ["*reported by the diffusion paper*", paper_score, ""]
    yield ["*reported by KTC2023's winner*", "", winner_score]


def build_seeds_table(task: str) -> TableRows:
    """Yield the score of each seed, for the entries with several on `task`."""
    rows = [row for row in load_published_board().tasks[task].scored_rows if len(row.results) > 1]
    seeds = sorted({result.seed or 0 for row in rows for result in row.results})
    yield ["entry", *(f"seed {seed}" for seed in seeds)]
    for row in rows:
        scores = {result.seed: f"{result.metrics[row.metric]:.3f}" for result in row.results}
        yield [row.entry, *(scores.get(seed, "") for seed in seeds)]


def build_definitions_table() -> TableRows:
    """Yield the definition of each metric."""
    yield ["metric", "meaning", "better"]
    for metric in METRICS.values():
        if metric.formula:
            better = "higher" if metric.higher_is_better else "lower"
            better = better if metric.ideal is None else f"nearer to {metric.ideal}"
            yield [f"`{metric.name}`", metric.description, better]


def build_named_table(name: str) -> TableRows:
    """Yield the table that a `<!-- scores: NAME -->` comment names."""
    match name.split("; "):
        case ["metrics"]:
            return build_definitions_table()
        case ["headline"]:
            return build_headline_table()
        case ["tracks"]:
            return build_tracks_table()
        case ["seeds", task]:
            return build_seeds_table(task)
        case [metric, tasks, entries]:
            return build_metric_table(metric, tasks, entries)
    return build_suite_table(*name.split())


def render_markdown_table(table: Iterable[list[str]]) -> str:
    """Render a header and rows as a Markdown table, without escaping."""
    header, *rows = table
    lines = header, ["---"] * len(header), *rows
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def regenerate_tables(text: str) -> str:
    """Return the Markdown `text` with each generated table regenerated."""

    def render_match(match: re.Match[str]) -> str:
        name = match[1]
        table = render_markdown_table(build_named_table(name))
        return f"<!-- scores: {name} -->\n{table}\n<!-- end -->"

    return re.sub(r"<!-- scores: (.*?) -->.*?<!-- end -->", render_match, text, flags=re.DOTALL)


def list_pages() -> list[Path]:
    """List the Markdown files that may contain generated tables."""
    return [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("methods/*/README.md")]


if __name__ == "__main__":
    for page in list_pages():
        page.write_text(regenerate_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
