"""Reader for Excel and OpenDocument workbooks, whose sheets have the layouts of text tables."""

import csv
from dataclasses import replace
from io import BytesIO, StringIO
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from eitbench.errors import UsageError, get_first_line
from eitbench.imaging.readers.options import ReadOptions
from eitbench.imaging.readers.text import read_table
from eitbench.imaging.recording import Recording
from eitbench.io.delimited_text import MAX_PREAMBLE_LINES, DelimitedTable, parse_number
from eitbench.io.files import read_file

MAX_WORKBOOK_BYTES = 100_000_000  # compressed
MIN_NUMBER_COUNT = 8  # a sheet with fewer, such as a date or a version, holds notes


def read_workbook(path: Path, options: ReadOptions) -> Recording:
    """Read the sheet that `options.array` names, or else the only sheet with numbers."""
    try:
        workbook = CalamineWorkbook.from_filelike(BytesIO(read_file(path, MAX_WORKBOOK_BYTES)))
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in workbook.sheet_names
        }
    except CalamineError as error:
        raise UsageError(f"{path} cannot be read as a workbook: {get_first_line(error)}") from None
    if options.array in sheets:
        names, options = [options.array], replace(options, array=None)
    else:
        names = [name for name, sheet in sheets.items() if _has_numbers(sheet)]
    if len(names) != 1:
        raise UsageError(
            f"{path}: expected one sheet with numbers, but found {', '.join(names) or 'none'}. "
            f"Select one with {options.array_flag}"
        )
    sheet, text = sheets[names[0]], StringIO()
    # Restoring the empty rows above the table makes line numbers equal the sheet's row numbers.
    first_row, _ = sheet.start or (0, 0)
    csv.writer(text, delimiter="\t").writerows([[]] * first_row + sheet.to_python())
    return read_table(DelimitedTable(path, MAX_WORKBOOK_BYTES, text.getvalue()), options)


def _has_numbers(sheet: CalamineSheet) -> bool:
    rows = sheet.to_python(nrows=MAX_PREAMBLE_LINES + MIN_NUMBER_COUNT)
    numbers = (parse_number(str(cell)) for row in rows for cell in row if cell != "")
    return sum(number is not None for number in numbers) >= MIN_NUMBER_COUNT
