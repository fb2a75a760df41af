r"""Renders score tables as LaTeX floats for `\input`. User text is escaped.

A float has a caption, a label and a plain `tabular` with one value in each cell. An entry takes two
rows if it has intervals or a qualifier. The output needs no package, and uses booktabs if loaded.
A table that would overflow an `article` page is continued in further floats.
"""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from typing import NamedTuple

from pylatexenc.latexencode import RULE_DICT, UnicodeToLatexConversionRule, UnicodeToLatexEncoder

from eitbench.leaderboard.tables.annotations import (
    Annotation,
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

# Lengths are in points, for \footnotesize Computer Modern in an `article`.
TEXT_WIDTH = 345
ENTRY_SPACING = 2  # between entries that take two rows
MAX_COLUMN_WIDTH = 110  # longer text is wrapped
DEFAULT_CHARACTER_WIDTH = 4.3
CHARACTER_WIDTHS = {  # rounded up
    **dict.fromkeys(".,:[]fijl", 2.4),
    **dict.fromkeys(" ()-rstI", 3.1),
    **dict.fromkeys("bdhknpquEFLPS", 5.0),
    **dict.fromkeys("ABCDGHKNOQRTUVXYZ±−+=<Δ%mw_", 6.6),
    **dict.fromkeys("MW→…", 8.0),
}
BOLD_EXTRA_WIDTH = 3  # of a score
MAX_ROWS_PER_FLOAT = 40  # of text and footnotes, which leaves room for the caption
MAX_WORD_LENGTH = 14  # characters between two possible line breaks in a wrapped cell

_BOOKTABS_FALLBACK = "".join(
    rf"\providecommand{{\{rule}}}{{\hline}}" for rule in ("toprule", "midrule", "bottomrule")
)
_SYMBOLS = {
    "↓": r"$\downarrow$",
    "↑": r"$\uparrow$",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
    "−": "$-$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "–": "--",
    "%": r"\%",
    "&": r"\&",
    "_": r"\_",
}
_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(
            RULE_DICT,
            {ord(symbol): code for symbol, code in _SYMBOLS.items()},
            replacement_latex_protection="none",
        ),
        "defaults",
    ],
    unknown_char_policy="replace",
    unknown_char_warning=False,
)


class _Style(NamedTuple):
    font: str
    relative_width: float  # of text, compared with \footnotesize
    padding: int  # on each side of a column


#: The second style is used if the table then needs fewer floats.
STYLES = _Style(r"\footnotesize", 1, 3), _Style(r"\scriptsize", 0.94, 2)


@dataclass(frozen=True)
class _Content:
    """The unescaped text of one line in one column."""

    upper: str = ""
    lower: str = ""  # in the entry's second row
    bold: bool = False  # applies to the first word of `upper`

    @property
    def width(self) -> float:
        upper_width = _estimate_width(self.upper) + (BOLD_EXTRA_WIDTH if self.bold else 0)
        return max(upper_width, _estimate_width(self.lower))


@dataclass(frozen=True)
class _LatexColumn:
    heading: str
    contents: list[_Content]  # one per line
    alignment: str = "r"

    @cached_property
    def content_width(self) -> float:
        return max((content.width for content in self.contents), default=0)

    @property
    def is_wrapped(self) -> bool:
        return self.content_width > MAX_COLUMN_WIDTH

    @cached_property
    def heading_rows(self) -> list[str]:
        """The heading, broken at spaces and hyphens to about the width of the contents."""
        length = int(min(self.content_width, MAX_COLUMN_WIDTH) / DEFAULT_CHARACTER_WIDTH)
        # textwrap does not break at a no-break space, so an arrow stays with its metric.
        heading = re.sub(" (?=[↓↑→])", "\N{NO-BREAK SPACE}", self.heading)
        return textwrap.wrap(heading, max(length, 1), break_long_words=False)

    @cached_property
    def width(self) -> float:
        content_width = min(self.content_width, MAX_COLUMN_WIDTH)
        return max([content_width, *map(_estimate_width, self.heading_rows)])


def render_latex(tables: Iterable[ScoreTable]) -> str:
    """Return a `table` float for each table, with a distinct label `tab:…` made of its names."""
    floats: list[str] = []
    label_counts: Counter[str] = Counter()
    for table in tables:
        label = _build_label(table)
        label_counts[label] += 1
        suffix = f"-{label_counts[label]}" if label_counts[label] > 1 else ""
        floats += _render_floats(table, label + suffix)
    return "\n".join(floats)


def _build_label(table: ScoreTable) -> str:
    names = [table.title]
    if table.caption:  # the title of a table of the user's tasks does not name them
        names += dict.fromkeys(column.task for column in table.columns)
    if table.split != "test":
        names.append(table.split)
    return "tab:" + "-".join(re.findall("[a-z0-9]+", " ".join(names).lower()))


def _render_floats(table: ScoreTable, label: str) -> Iterator[str]:
    annotations = annotate_lines(table)
    key_columns, groups = _build_key_columns(table, annotations), _build_value_groups(table)
    layouts = {style: list(_split_columns(key_columns, groups, style)) for style in STYLES}
    style = min(layouts, key=lambda style: len(layouts[style]))
    pages = [
        (columns, indices)
        for columns in layouts[style]
        for indices in _split_lines(columns, annotations)
    ]
    title = (table.caption or table.title).removesuffix(".")
    for page_index, (columns, indices) in enumerate(pages):
        footnotes = number_footnotes(annotations[index] for index in indices)
        marks = {index: format_footnote_marks(annotations[index], footnotes) for index in indices}
        notes = [rf"$^{{{number}}}$\,{_escape_text(text)}" for text, number in footnotes.items()]
        if page_index == 0:
            caption = _escape_text(" ".join([f"{title}.", *table.legend]))
            head = [rf"\caption{{{caption}}}", rf"\label{{{label}}}"]
            notes = [_escape_text(" ".join(table.notes)), *notes] if table.notes else notes
        else:
            head = [r"\addtocounter{table}{-1}", rf"\caption{{{_escape_text(title)} (continued).}}"]
        yield "\n".join(
            [
                r"\begin{table}[htbp]",
                *head,
                _BOOKTABS_FALLBACK,
                rf"\medskip\centering{style.font}\setlength{{\tabcolsep}}{{{style.padding}pt}}",
                *_render_tabular(columns, marks),
                *([r"\par\smallskip\scriptsize\raggedright"] if notes else []),
                *(rf"{note}\par" for note in notes),
                r"\end{table}",
                "",
            ]
        )


def _render_tabular(columns: list[_LatexColumn], footnote_marks: dict[int, str]) -> list[str]:
    """Return the source lines of a `tabular` of the lines whose indices `footnote_marks` has."""
    entries = [_render_line(columns, index, marks) for index, marks in footnote_marks.items()]
    if any(len(rows) > 1 for rows in entries):
        for rows in entries[:-1]:
            rows[-1] += f"[{ENTRY_SPACING}pt]"
    return [
        rf"\begin{{tabular}}{{@{{}}{''.join(map(_get_column_type, columns))}@{{}}}}",
        r"\toprule",
        *_render_header(columns),
        r"\midrule",
        *(row for rows in entries for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]


def _build_key_columns(table: ScoreTable, annotations: list[Annotation]) -> list[_LatexColumn]:
    """Return the columns that identify a line, which every continued float repeats."""
    lines, columns = table.lines, []
    if table.has_ranks:
        columns.append(
            _LatexColumn("Rank", [_Content(str(line.rank or "")) for line in lines], "l")
        )
    pairs = zip(lines, annotations, strict=True)
    names = [_Content(line.entry, annotation.qualifier) for line, annotation in pairs]
    columns.append(_LatexColumn("Entry", names, "l"))
    if table.has_tasks:
        columns.append(_LatexColumn("Task", [_Content(line.task) for line in lines], "l"))
    return columns


def _build_value_groups(table: ScoreTable) -> list[list[_LatexColumn]]:
    """Return the other columns, in groups that stay in one float: a score with its Δ and p."""
    groups = []
    for index, heading in enumerate(table.headings):
        cells = [line.cells[index] for line in table.lines]
        group = [_LatexColumn(heading, [_get_score_content(cell) for cell in cells])]
        if any(cell.difference for cell in cells):
            differences, p_values = zip(*map(_get_difference_contents, cells), strict=True)
            group += [_LatexColumn("Δ", [*differences]), _LatexColumn("p", [*p_values])]
        groups.append(group)
    if table.has_costs:
        groups.append([_LatexColumn("Cost", [_Content(line.cost) for line in table.lines])])
    return groups


def _get_score_content(cell: TableCell) -> _Content:
    if cell.value is None:
        return _Content(cell.missing)
    score = f"{format_number(cell.value)} {format_seed_std(cell.seed_std)}".strip()
    return _build_numeric_content(score, format_interval(cell.interval), cell.best)


def _get_difference_contents(cell: TableCell) -> tuple[_Content, _Content]:
    if cell.difference is None:
        return _Content(), _Content()
    p_value = format_p_value(cell.difference.p_value).replace(" ", "")
    return _build_numeric_content(*format_difference(cell.difference)), _Content(p_value)


def _build_numeric_content(upper: str, lower: str, bold: bool = False) -> _Content:
    return _Content(upper.replace("-", "−"), lower.replace("-", "−"), bold)


@cache
def _estimate_width(text: str) -> float:
    return sum(CHARACTER_WIDTHS.get(character, DEFAULT_CHARACTER_WIDTH) for character in text)


def _split_columns(
    key_columns: list[_LatexColumn], groups: list[list[_LatexColumn]], style: _Style
) -> Iterator[list[_LatexColumn]]:
    """Yield the columns of each float: `key_columns` and as many groups as fit `TEXT_WIDTH`."""
    page: list[_LatexColumn] = []
    for group in groups:
        columns = key_columns + page + group
        # A wrapped column has a fixed width, whatever the font.
        width = sum(
            column.width * (1 if column.is_wrapped else style.relative_width) for column in columns
        )
        width += 2 * style.padding * (len(columns) - 1)
        if page and width > TEXT_WIDTH:
            yield key_columns + page
            page = []
        page += group
    yield key_columns + page


def _split_lines(columns: list[_LatexColumn], annotations: list[Annotation]) -> Iterator[list[int]]:
    """Yield the line indices of each float, within `MAX_ROWS_PER_FLOAT` rows and footnotes."""
    page: list[int] = []
    row_count = 0
    for index in range(len(annotations)):
        contents = [column.contents[index] for column in columns]
        line_rows = _count_rows(content.upper for content in contents)
        line_rows += _count_rows(content.lower for content in contents)
        footnotes = number_footnotes(annotations[i] for i in [*page, index])
        footnote_rows = sum(1 + int(_estimate_width(text) / TEXT_WIDTH) for text in footnotes)
        if page and row_count + line_rows + footnote_rows > MAX_ROWS_PER_FLOAT:
            yield page
            page, row_count = [], 0
        page.append(index)
        row_count += line_rows
    yield page


def _count_rows(texts: Iterable[str]) -> int:
    """Estimate the height of a table row with these cells, in rows of text."""
    width = max(map(_estimate_width, texts))
    row_count = math.ceil(width / MAX_COLUMN_WIDTH)
    return row_count + 1 if row_count > 1 else row_count  # wrapped rows are not full


def _get_column_type(column: _LatexColumn) -> str:
    return f"p{{{MAX_COLUMN_WIDTH}pt}}" if column.is_wrapped else column.alignment


def _render_header(columns: list[_LatexColumn]) -> list[str]:
    """Return the header's rows, with headings aligned at the bottom."""
    from_bottom = zip_longest(*(column.heading_rows[::-1] for column in columns), fillvalue="")
    return [_join_cells([*map(_escape_text, row)]) for row in reversed(list(from_bottom))]


def _render_line(columns: list[_LatexColumn], index: int, footnote_marks: str) -> list[str]:
    upper_cells, lower_cells = [], []
    for column in columns:
        content = column.contents[index]
        upper = _render_text(content.upper)
        if content.bold:
            upper = re.sub(r"^\S+", r"\\textbf{\g<0>}", upper)
        if footnote_marks and column.heading == "Entry":
            upper += f"$^{{{footnote_marks}}}$"
        upper_cells.append(upper)
        lower_cells.append(_render_text(content.lower))
    return [_join_cells(cells) for cells in (upper_cells, lower_cells) if any(cells)]


def _render_text(text: str) -> str:
    """Escape a cell's text, and allow line breaks in it if it is too wide for a column."""
    if _estimate_width(text) <= MAX_COLUMN_WIDTH:
        return _escape_text(text)
    words = re.findall(rf"[^+:_=-]{{1,{MAX_WORD_LENGTH}}}[+:_=-]?|.", text)
    return r"\raggedright " + r"\allowbreak{}".join(map(_escape_text, words))


def _join_cells(cells: list[str]) -> str:
    row = " & ".join(cells).lstrip() + r" \\"
    # The preceding \\ would take a leading [ or * as its argument.
    return "{}" + row if row.startswith(("[", "*")) else row


@cache
def _escape_text(text: str) -> str:
    return _ENCODER.unicode_to_latex(re.sub(r"\s+", " ", text))
