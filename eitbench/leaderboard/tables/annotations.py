"""The qualifiers and footnotes that follow an entry's name in Markdown and LaTeX tables."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from eitbench.leaderboard.tables.score_table import ScoreTable, TableLine

#: Marks that need no footnote, because the qualifiers or the task's name already state them.
IMPLIED_MARKS = "yours", "custom", "partial", "validation"


class Annotation(NamedTuple):
    """Plain text about one line."""

    qualifier: str  # such as "(quick, 3 seeds)", or empty
    footnotes: list[str]


def annotate_lines(table: ScoreTable) -> list[Annotation]:
    """Return the annotation of each line. "own run" is added only to tell equal names apart."""
    name_counts = Counter(_get_name_key(line) for line in table.lines if line.rows)
    annotations = []
    for line in table.lines:
        marks = line.marks
        qualifiers = ["reported" if line.reported else line.preset]
        if line.seed_count > 1:
            qualifiers.append(f"{line.seed_count} seeds")
        if "yours" in marks and name_counts[_get_name_key(line)] > 1:
            qualifiers.append("own run")
        if line.rows:
            qualifiers += [*line.sweep_labels, *line.rows[0].first_result.departures]
        qualifier = ", ".join(filter(None, qualifiers))
        footnotes = line.caveats + [
            f"{mark.capitalize()}: {reason}"
            for mark, reason in marks.items()
            if mark not in IMPLIED_MARKS
        ]
        annotations.append(Annotation(f"({qualifier})" if qualifier else "", footnotes))
    return annotations


def number_footnotes(annotations: Iterable[Annotation]) -> dict[str, int]:
    """Number the distinct footnotes from 1, in their order of appearance."""
    footnotes = dict.fromkeys(text for annotation in annotations for text in annotation.footnotes)
    return {text: number for number, text in enumerate(footnotes, 1)}


def format_footnote_marks(annotation: Annotation, footnote_numbers: dict[str, int]) -> str:
    """Return the text of a line's superscript, such as "1,3"."""
    return ",".join(map(str, sorted(footnote_numbers[text] for text in annotation.footnotes)))


def _get_name_key(line: TableLine) -> tuple:
    return line.entry, line.preset, line.task, *line.rows[0].first_result.departures
