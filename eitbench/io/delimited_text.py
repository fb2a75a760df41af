"""Parsing of numeric tables in delimited text, as instruments, spreadsheets and NumPy write it.

Line numbers count from 1.
"""

import cmath
import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import not_
from pathlib import Path

import numpy as np

from eitbench.errors import UsageError
from eitbench.io.files import read_file

DELIMITERS = ";", "\t", "|", ",", " "  # of two that yield as many numbers, the first is selected
MISSING_VALUE_MARKERS = {"", "na", "n/a", "#n/a", "null", "none", "-"}
COMMENT_PREFIXES = "#", "%"
SAMPLE_LINE_COUNT = 9  # the lines on which the delimiter is selected
MAX_PREAMBLE_LINES = 200
MAX_LINES_PER_RECORD = 50  # a longer quoted cell is taken for an unclosed quote
MIN_INDEX_LENGTH = 4  # consecutive integers that are taken for a row or column index
MIN_VALUES_AFTER_LABEL = 8  # a line with fewer, such as "current: 5", is metadata

_UNIT = re.compile(r"\s*[(\[]([^)\]]*)[)\]]|(?:[_/]|\s/\s|\sin\s)([mµμun]?[va])\b")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d{1,3},\d{4,}|\d,\d+(?=[eE]))([eE][+-]?\d+)?")
_LIST_LITERAL = re.compile(r"[\[{]([^\[\]{}]*)[\]}]")
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^)]*)\)")
# A label ends in ":", "=" or "->" before a number. The colons of a time of day do not end it.
_LABEL = re.compile(r"[^,;\t|]{0,80}(?:->|=|(?<!\d):|:(?!\d))\s*(?=[+-]?\.?\d)")

Number = float | complex


@dataclass(frozen=True)
class DelimitedColumn:
    """A column's index, and its unit in lower case: "mv" for `voltage (mV)`, or else empty."""

    index: int
    unit: str


@dataclass(frozen=True)
class Header:
    """A header line, with its columns by their lower-case names."""

    line_number: int
    columns: dict[str, DelimitedColumn]
    width: int
    duplicate_names: set[str]


class DelimitedTable:
    """A table whose rows may be surrounded by titles, comments, empty rows and a footer.

    Rows may also be list literals, such as `[1, 2]`, or follow a label, as in `frame 1: 1, 2`.

    Attributes:
        path: The file, for messages.
        lines: The text of each record.
        delimiter: The delimiter of the cells.
        width: The number of cells in a row of numbers.
    """

    def __init__(self, path: Path, max_bytes: int, text: str | None = None) -> None:
        """Parse the file at `path`, or the `text` that was extracted from it."""
        self.path = path
        if text is None:
            text = read_file(path, max_bytes).decode("utf-8-sig", errors="replace")
        if "\0" in text:
            raise UsageError(f"{path} is not text in UTF-8: save it as 'CSV UTF-8'")
        self._line_numbers, self.lines = _split_records(text)
        self.delimiter = _select_delimiter(self._sample_lines())
        if '"' in text and self.delimiter != " ":
            self._join_multiline_records()
        rows = (_split_cells(line, self.delimiter) for line in self._sample_lines())
        self._typical_row = max(rows, key=_count_numbers, default=[])
        self.width = len(self._typical_row)

    def find_header(self, *alias_sets: Collection[str]) -> Header | None:
        """Find the first line that has, for each set of aliases, a column with one of them."""
        for line_number, text in zip(
            self._line_numbers, self.lines[:MAX_PREAMBLE_LINES], strict=False
        ):
            # NumPy writes a header verbatim, whichever delimiter separates the numbers.
            for delimiter in self.delimiter, *DELIMITERS:
                header = _parse_header(line_number, text, delimiter)
                if all(header.columns.keys() & set(aliases) for aliases in alias_sets):
                    return header
        return None

    def iterate_rows(self, after_line: int = 0) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each row that is neither empty nor a comment."""
        for line_number, text in zip(self._line_numbers, self.lines, strict=True):
            if line_number > after_line and _has_content(text):
                yield line_number, _split_cells(text, self.delimiter)

    def parse_matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers, with NaN for missing values, and the line number of each row.

        Text columns are omitted, as is an index of the rows or of the columns.
        """
        line_numbers, rows = [], []
        for line_number, numbers in self._iterate_numeric_rows():
            line_numbers.append(line_number)
            rows.append(np.array(numbers))
        if not rows:
            raise UsageError(f"{self.path} has no rows of numbers")
        if len(rows) > 1 and (_is_index(rows[0]) or _is_index(rows[0][1:])):
            line_numbers, rows = line_numbers[1:], rows[1:]
        values = np.stack(rows)
        if values.shape[1] > 1 and np.isnan(values[:, -1]).all():  # lines end in a delimiter
            values = values[:, :-1]
        if values.shape[1] > 1 and _is_index(values[:, 0]):
            values = values[:, 1:]
        return values, np.array(line_numbers)

    def describe_invalid_cell(self, line_number: int, name: str, cell: str) -> str:
        """Format the error message for a `cell` that should be a number."""
        return f"{self.path}, line {line_number}: {name} is {cell[:40]!r}, which is not a number"

    def _sample_lines(self) -> list[str]:
        lines = [line for line in self.lines if _has_content(line)]
        return lines[:: len(lines) // SAMPLE_LINE_COUNT + 1]

    def _join_multiline_records(self) -> None:
        """Move each record with a quoted line break onto its first line, and blank the others."""
        for start, line in enumerate(self.lines):
            if line.count('"') % 2 == 0 or not _has_content(line):
                continue
            # The extra line is consumed only if the quote is not closed.
            window = [*self.lines[start : start + MAX_LINES_PER_RECORD], ""]
            reader = csv.reader(window, delimiter=self.delimiter, skipinitialspace=True)
            try:
                next(reader)
            except csv.Error:  # an oversized cell, which `_split_cells` treats as text
                continue
            if (count := reader.line_num) == len(window):
                raise UsageError(
                    f'{self.path}, line {self._line_numbers[start]}: a quote (") is not closed'
                )
            self.lines[start : start + count] = [" ".join(window[:count]), *[""] * (count - 1)]

    def _count_leading_empty_columns(self) -> int:
        """Count the columns left of the table, as a spreadsheet exports them."""
        rows = (_split_cells(line, self.delimiter) for line in self._sample_lines())
        numeric_rows = (row for row in rows if _count_numbers(row))
        return min((len(list(takewhile(not_, row))) for row in numeric_rows), default=0)

    def _iterate_numeric_rows(self) -> Iterator[tuple[int, list[Number | None]]]:
        """Yield the rows of numbers. Text may precede and follow them.

        Between them, only the line before the first row may recur, as the label of each block.
        """
        columns = range(self._count_leading_empty_columns(), self.width)
        indices = [i for i in columns if parse_number(self._typical_row[i]) is not None]
        has_data, pending_error, block_label = False, None, None
        for line_number, cells in self.iterate_rows():
            numbers = [parse_number(cells[index]) for index in indices if index < len(cells)]
            is_complete = len(numbers) == len(indices) and not any(cells[self.width :])
            has_text = None in numbers
            has_numbers = any(map(_is_present, numbers))
            if is_complete and not has_text and (has_numbers or has_data or self.width == 1):
                if pending_error:
                    raise UsageError(pending_error)
                has_data = True
                yield line_number, numbers
                continue
            if has_text:
                cell = cells[indices[numbers.index(None)]]
                error = self.describe_invalid_cell(line_number, "a value", cell)
            else:
                error = f"{self.path}, line {line_number}: {len(cells)} values, not {self.width}"
            if has_numbers and (is_complete or None not in map(parse_number, cells)):
                raise UsageError(error)  # a damaged row cannot be a title or a footer
            label = re.sub(r"\d+", "", " ".join(cells))
            if not has_data:
                block_label = label
            elif label != block_label:
                pending_error = pending_error or error


def parse_number(cell: str) -> Number | None:
    """Parse a real or complex number with a decimal point or comma.

    Returns:
        The number, NaN for a missing value, or None for other text.
    """
    try:
        return float(cell)
    except ValueError:
        if cell.lower() in MISSING_VALUE_MARKERS:
            return cmath.nan
    normalised = cell.replace(",", ".").replace("−", "-")
    try:
        if normalised.rstrip(")").endswith(("i", "j")) and any(map(str.isdigit, normalised)):
            return complex(normalised.replace("i", "j").replace(" ", ""))
        return float(normalised)
    except ValueError:
        return None


def _split_records(text: str) -> tuple[Sequence[int], list[str]]:
    """Return the line number and the text of each record, without brackets and labels."""
    literals = list(_LIST_LITERAL.finditer(text)) if "[" in text or "{" in text else []
    if 2 * sum(len(literal[0]) for literal in literals) <= len(text):
        lines = text.splitlines()
        if any(terminator in text for terminator in ":=>"):
            lines = [_remove_label(line) for line in lines]
        return range(1, len(lines) + 1), lines
    line_numbers, records, line_number, offset = [], [], 1, 0
    for literal in literals:
        line_number += text.count("\n", offset, literal.start())
        offset = literal.start()
        for row in _NUMPY_SCALAR.sub(r"\1", literal[1]).split(";"):  # MATLAB ends a row with ";"
            line_numbers.append(line_number)
            records.append(" ".join(row.split()))
    return line_numbers, records


def _remove_label(line: str) -> str:
    if _has_content(line) and (label := _LABEL.match(line)):
        values = line[label.end() :]
        if _count_numbers(re.split(r"[\s,;|]+", values)) >= MIN_VALUES_AFTER_LABEL:
            return values
    return line


def _select_delimiter(lines: list[str]) -> str:
    def count_numbers(delimiter: str) -> int:
        return sum(_count_numbers(_split_cells(line, delimiter)) for line in lines)

    delimiter = max(DELIMITERS, key=count_numbers)
    decimal_comma_lines = [
        line for line in lines if ";" in line or _DECIMAL_COMMA.fullmatch(line.strip())
    ]
    return ";" if delimiter == "," and 2 * len(decimal_comma_lines) > len(lines) else delimiter


def _parse_header(line_number: int, text: str, delimiter: str) -> Header:
    # Rewriting "voltage (mV)" as "voltage@mv" keeps a unit in its cell under any delimiter.
    marked = _UNIT.sub(lambda unit: f"@{unit[1] or unit[2] or ''}", text.lower())
    cells = _split_cells(marked.lstrip("".join(COMMENT_PREFIXES) + " "), delimiter)
    columns: dict[str, DelimitedColumn] = {}
    duplicate_names = set()
    for index, cell in enumerate(cells):
        name, _, unit = cell.strip("'").partition("@")
        if name in columns:
            duplicate_names.add(name)
        columns[name] = DelimitedColumn(index, unit)
    return Header(line_number, columns, len(cells), duplicate_names)


def _split_cells(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [cell.strip('"') for cell in text.split()]
    try:
        (cells,) = csv.reader([text], delimiter=delimiter, skipinitialspace=True)
    except csv.Error:  # a cell exceeds the module's size limit, so it is no number or name
        return [text]
    return [cell.strip() for cell in cells]


def _count_numbers(cells: list[str]) -> int:
    return sum(_is_present(parse_number(cell)) for cell in cells)


def _is_present(number: Number | None) -> bool:
    return number is not None and not cmath.isnan(number)


def _has_content(line: str) -> bool:
    content = line.strip("".join(DELIMITERS) + '"\xa0')
    is_comment = content.startswith(COMMENT_PREFIXES) and not _SPREADSHEET_ERROR.match(content)
    return bool(content) and not is_comment


def _is_index(values: np.ndarray) -> bool:
    """Test for consecutive integers that start at 0 or 1."""
    is_consecutive = bool((np.diff(values) == 1).all())
    return len(values) >= MIN_INDEX_LENGTH and values[0] in (0, 1) and is_consecutive
