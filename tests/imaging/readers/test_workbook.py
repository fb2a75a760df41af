"""Workbooks are read as the text tables with the same cells."""

from pathlib import Path

import openpyxl
import pytest

from eitbench import UsageError
from tests.imaging.readers.support import assert_readings, read_source
from tests.support.tanks import HEADER, QUADRUPOLES, TARGET

ROWS = [
    [*electrodes, value] for electrodes, value in zip(QUADRUPOLES.tolist(), TARGET, strict=True)
]
LABELLED = [["My tank"], [], [*HEADER.split(","), "comment"], [*ROWS[0], 'a "b"\nc'], *ROWS[1:]]


def write_workbook(**sheets):
    workbook = openpyxl.Workbook()  # its default sheet stays empty
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save("t.xlsx")
    return "t.xlsx"


def test_read_workbook_reads_only_sheet_with_its_row_numbers():
    recording = read_source(write_workbook(tank=LABELLED))
    assert_readings(recording)
    assert recording.line_numbers[0] == 4


def test_read_workbook_selects_sheet_or_column():
    path = write_workbook(tank=LABELLED, doubled=[[2 * value] for value in TARGET])
    assert_readings(read_source(path, "adjacent", array="doubled"), [2])
    with pytest.raises(UsageError, match=r"found tank, doubled\. Select one with --array"):
        read_source(path)
    path = write_workbook(tank=[["Water", "Rod"], *([value, 3 * value] for value in TARGET)])
    assert_readings(read_source(path, "adjacent", array="Rod"), [3])


def test_read_workbook_skips_sheet_of_notes():
    path = write_workbook(notes=[["Version", 2], ["Saline, 20 °C"]], tank=LABELLED)
    assert_readings(read_source(path))


@pytest.mark.parametrize("shape", [(16, 13), (1, 208), (208, 1)])
@pytest.mark.parametrize("title", [[], ["My tank"]])
def test_read_workbook_ignores_empty_columns_left_of_table(shape, title):
    rows = [[None, None, *row] for row in TARGET.reshape(shape)]
    assert_readings(read_source(write_workbook(tank=[title, [], *rows]), "adjacent"))


def test_read_workbook_rejects_damaged_file():
    path = Path(write_workbook(tank=LABELLED))
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UsageError, match="cannot be read as a workbook"):
        read_source(path)
