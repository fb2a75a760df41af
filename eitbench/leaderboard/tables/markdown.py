"""Renders score tables as Markdown, with caveats as numbered footnotes. User text is escaped."""

import re
from collections.abc import Iterable

from eitbench.leaderboard.tables.annotations import (
    annotate_lines,
    format_footnote_marks,
    number_footnotes,
)
from eitbench.leaderboard.tables.formatting import (
    format_difference,
    format_interval,
    format_number,
    format_p_value,
    format_seed_std,
)
from eitbench.leaderboard.tables.score_table import ScoreTable, TableCell

# Brackets alone, a < before a space and an underscore within a word are not markup.
_MARKUP = re.compile(r"[\\`*|&~$]|<(?! )|(?<=\])[(:\[]|\b_|_\b")


def render_markdown(tables: Iterable[ScoreTable]) -> str:
    """Return each table with its title, notes and footnotes."""
    return "\n".join(map(_render_table, tables))


def _render_table(table: ScoreTable) -> str:
    has_ranks, has_tasks = table.has_ranks, table.has_tasks
    key_headings = ["Rank", "Entry"] if has_ranks else ["Entry"]
    if has_tasks:
        key_headings.append("Task")
    value_headings = [*map(_escape_text, table.headings), *(["Cost"] if table.has_costs else [])]
    alignments = ["---"] * len(key_headings) + ["---:"] * len(value_headings)
    rows = [key_headings + value_headings, alignments]

    annotations = annotate_lines(table)
    footnotes = number_footnotes(annotations)
    for line, annotation in zip(table.lines, annotations, strict=True):
        name = _escape_text(f"{line.entry} {annotation.qualifier}")
        if marks := format_footnote_marks(annotation, footnotes):
            name += f"<sup>{marks}</sup>"
        row = [str(line.rank or ""), name] if has_ranks else [name]
        if has_tasks:
            row.append(_escape_text(line.task))
        row += map(_render_cell, line.cells)
        if table.has_costs:
            row.append(line.cost)
        rows.append(row)
    paragraphs = [
        f"**{_escape_text(table.title)}**",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        _escape_text(" ".join(table.legend + table.notes)),
        "\n".join(f"{number}. {_escape_text(text)}" for text, number in footnotes.items()),
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _render_cell(cell: TableCell) -> str:
    if cell.value is None:
        return cell.missing
    score = format_number(cell.value)
    parts = [f"**{score}**" if cell.best else score]
    parts += [format_seed_std(cell.seed_std), format_interval(cell.interval)]
    if cell.difference:
        value, interval = format_difference(cell.difference)
        p_value = format_p_value(cell.difference.p_value)
        relation = "" if p_value.startswith("<") else "= "
        parts.append(f"Δ = {value} {interval}, p {relation}{p_value}")
    return " ".join(filter(None, parts))


def _escape_text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
