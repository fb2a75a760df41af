"""Every text layout of labelled readings gives the same values."""

import numpy as np
import pytest

from eitbench import UsageError
from tests.imaging.readers.support import POTENTIALS, assert_readings, read_source, save_matrix
from tests.support.tanks import HEADER, QUADRUPOLES, TARGET, write_lines, write_table

LINES = [HEADER, *(",".join(map(str, [*q, v])) for q, v in zip(QUADRUPOLES, TARGET, strict=True))]


def format_three_digit_exponent(value):
    return f"{value:.6e}".replace("e-", "e-0").replace("e+", "e+0")


def save_columns(*columns, header):
    return save_matrix(np.column_stack([QUADRUPOLES, *columns]), header=header)


WRITERS = {
    "semicolons": lambda: write_lines(line.replace(",", ";").replace(".", ",") for line in LINES),
    "byte order mark, upper case and tabs": lambda: write_table(
        "t.txt", QUADRUPOLES, TARGET, "\ufeff" + HEADER.upper().replace(",", "\t"), "\t"
    ),
    "title, empty rows and footer": lambda: write_lines(
        ["My tank, 3 May\r", "", *LINES[:9], ",,,,", *LINES[9:], "", "208 rows"]
    ),
    "reordered and extra columns": lambda: write_lines(
        ", ".join(["x", *line.split(",")[::-1]]) for line in LINES
    ),
    "quoted": lambda: write_table(
        "t.csv", QUADRUPOLES, TARGET, format_cell=lambda cell: f'"{cell:.9e}"'.replace(".", ",")
    ),
    "quoted line breaks": lambda: write_lines(
        [
            f"{HEADER},comment",
            f'{LINES[1]},"rod in,',
            "1,2,3,4,5",
            '# again"',
            f'{LINES[2]},2" rod',
            *LINES[3:],
        ]
    ),
    "three-digit exponents": lambda: write_table(
        "t.csv", QUADRUPOLES, map(format_three_digit_exponent, TARGET)
    ),
    "savetxt": lambda: save_columns(TARGET, header=HEADER),
    "padded": lambda: write_lines(
        "".join(f"{cell:>24}" for cell in line.split(",")) for line in LINES
    ),
    "units": lambda: write_table(
        "t.csv", QUADRUPOLES, 1000 * TARGET, "Source,Sink,Plus,Minus,Voltage (mV)"
    ),
    "reversed polarity": lambda: write_table(
        "t.csv", QUADRUPOLES[::-1, [0, 1, 3, 2]], -TARGET[::-1]
    ),
    "currents": lambda: save_columns(
        TARGET * QUADRUPOLES[:, 0], QUADRUPOLES[:, 0], header=HEADER + ",current"
    ),
    "potentials against a ground": lambda: write_table(
        "t.csv",
        [(j + 1, (j + 1) % 16 + 1, k + 1, 0) for k, j in np.ndindex(16, 16)],
        (POTENTIALS + np.arange(16)).ravel(),
    ),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_read_text_accepts_layout(layout):
    assert_readings(read_source(WRITERS[layout]()))


def test_read_text_keeps_complex_values():
    values = TARGET * np.exp(1j)
    assert_readings(read_source(write_table("t.csv", QUADRUPOLES, values)), [np.exp(1j)])
    path = save_columns(values.real, values.imag, header="source sink plus minus real imag")
    assert_readings(read_source(path), [np.exp(1j)])


def test_read_sources_concatenates_frame_column_and_files():
    frames = [np.column_stack([np.full(208, n), QUADRUPOLES, n * TARGET]) for n in (1, 2)]
    first = save_matrix(np.vstack(frames), header="frame," + HEADER)
    second = write_table("t.csv", QUADRUPOLES[::-1], 3 * TARGET[::-1])
    assert_readings(read_source([first, second]), (1, 2, 3))


INVALID_TABLES = {
    "line 2: source is 0, but electrodes count from": [HEADER, "0,1,2,3,0.1", *LINES[1:]],
    "line 7: voltage is 'high'": [*LINES[:6], "1,2,5,6,high"],
    "line 7: sink is 'b'": [*LINES[:6], "a,b,c,d,e", *LINES[6:]],
    "line 210: these electrodes appear twice": [*LINES, LINES[40]],
    "decimal commas": [line.replace(".", ",") for line in LINES],
    "line 2: a quote .* is not closed": [f"{HEADER},comment", f'{LINES[1]},"rod', *LINES[2:]],
    "holds no voltages": [HEADER],
    "no header line names the columns": LINES[1:],
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_read_text_rejects_invalid_table(message):
    with pytest.raises(UsageError, match=message):
        read_source(write_lines(INVALID_TABLES[message]))
