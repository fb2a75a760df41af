"""Reader for delimited text: one labelled row per reading, or unlabelled values."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from eitbench.errors import UsageError
from eitbench.imaging.readers.options import ReadOptions
from eitbench.imaging.readers.unlabelled import label_values
from eitbench.imaging.recording import MAX_ELECTRODES, Patterns, Recording
from eitbench.io.delimited_text import DelimitedTable, Header, parse_number

ELECTRODE_COLUMNS = "source", "sink", "plus", "minus"
REQUIRED_COLUMNS = "source", "sink", "plus", "voltage"
COLUMN_ALIASES = {
    "source": ("source",),
    "sink": ("sink",),
    "plus": ("plus", "electrode"),
    "minus": ("minus",),
    "voltage": ("voltage", "real", "re", "vr", "voltage_real", "potential"),
    "imaginary": ("imaginary", "imag", "im", "vi", "voltage_imag"),
    "current": ("current", "i"),
    "frame": ("frame",),
}
SI_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9}
GROUND_NAMES = "gnd", "ground"
# The first two lines of a file from Manchester's LCT instrument start with these.
LCT_SIGNATURE, LCT_LENGTH_PREFIX = "#MEAS", "#Length,"

Columns = dict[str, np.ndarray]


def read_table(table: DelimitedTable, options: ReadOptions) -> Recording:
    """Read labelled readings or, under `options.protocol`, unlabelled values."""
    path, header = table.path, _find_header(table, options)
    if header and _match_columns(header).keys() >= set(REQUIRED_COLUMNS):
        return _read_labelled_rows(table, header, options.electrode_count)
    if table.find_header(ELECTRODE_COLUMNS) or options.protocol is None:
        raise UsageError(
            f"{path}: no header line names the columns source,sink,plus,minus,voltage. "
            "For values without electrode numbers, give --protocol"
        )
    unit = None
    if table.lines and table.lines[0].startswith(LCT_SIGNATURE):
        values, line_numbers = _read_lct(table)
    elif header and (options.array or header.width == table.width):
        columns, line_numbers = _read_columns(table, header)
        values, unit = _compute_values(columns)[:, None], _parse_unit(header)
    else:
        values, line_numbers = table.parse_matrix()
    recording = replace(label_values(str(path), values, options), unit=unit)
    has_line_per_reading = recording.values.shape == (1, len(line_numbers))
    return replace(recording, line_numbers=line_numbers) if has_line_per_reading else recording


def _find_header(table: DelimitedTable, options: ReadOptions) -> Header | None:
    """Find the line that names the voltages. A column that `options.array` selects holds them."""
    if options.array is None:
        labelled = table.find_header(*(COLUMN_ALIASES[column] for column in REQUIRED_COLUMNS))
        return labelled or table.find_header(COLUMN_ALIASES["voltage"])
    name = options.array.lower()
    if not (header := table.find_header([name])):
        raise UsageError(f"{options.array_flag} {options.array}: {table.path} has no such column")
    if name in header.duplicate_names:
        raise UsageError(f"{table.path} has two columns named {name}")
    # Other columns of values, such as imaginary parts, may belong to another array.
    value_names = {*COLUMN_ALIASES["voltage"], *COLUMN_ALIASES["imaginary"], name}
    columns = {key: column for key, column in header.columns.items() if key not in value_names}
    return replace(header, columns=columns | {"voltage": header.columns[name]})


def _read_lct(table: DelimitedTable) -> tuple[np.ndarray, np.ndarray]:
    """Read columns of real part, imaginary part and current, without the trailing padding rows."""
    rows, line_numbers = table.parse_matrix()
    if rows.shape[1] != 3:
        raise UsageError(f"{table.path}: expected the 3 columns Vr, Vi and I, got {rows.shape[1]}")
    real, imaginary, _current = rows.T
    stated_length = parse_number(table.lines[1].removeprefix(LCT_LENGTH_PREFIX))
    length = int(stated_length.real) if stated_length else None
    return (real + 1j * imaginary)[:length, None], line_numbers[:length]


def _read_labelled_rows(
    table: DelimitedTable, header: Header, electrode_count: int | None
) -> Recording:
    columns, line_numbers = _read_columns(table, header)
    max_electrode = electrode_count or MAX_ELECTRODES
    quadrupoles = _parse_quadrupoles(table.path, columns, line_numbers, max_electrode)
    frame_labels = np.nan_to_num(columns.get("frame", np.zeros(len(line_numbers))).real)
    _, frame_indices = np.unique(frame_labels, return_inverse=True)
    keys = np.ravel_multi_index(tuple(quadrupoles.T), (MAX_ELECTRODES + 1,) * 4)
    _, first_rows, reading_indices = np.unique(keys, return_index=True, return_inverse=True)
    _, unique_rows = np.unique(frame_indices * len(first_rows) + reading_indices, return_index=True)
    if len(duplicate_lines := np.delete(line_numbers, unique_rows)):
        raise UsageError(
            f"{table.path}, line {duplicate_lines[0]}: these electrodes appear twice; "
            "for several frames, number them in a column named frame"
        )
    row_values = _compute_values(columns)
    shape = frame_indices.max() + 1, len(first_rows)
    if np.prod(shape) > 2 * len(row_values):
        raise UsageError(
            f"{table.path}: {shape[0]} frames of {shape[1]} readings have only {len(row_values)} "
            "rows: check the column frame"
        )
    values = np.full(shape, np.nan, row_values.dtype)
    values[frame_indices, reading_indices] = row_values
    recording = Recording(
        str(table.path),
        Patterns.from_quadrupoles(quadrupoles[first_rows], electrode_count or quadrupoles.max()),
        values,
        line_numbers=line_numbers[first_rows] if len(values) == 1 else None,
        unit=_parse_unit(header),
    )
    return recording[np.argsort(first_rows)]


def _match_columns(header: Header) -> dict[str, str]:
    """Map each known column that `header` has to the alias under which it appears."""
    matches = {}
    for column, aliases in COLUMN_ALIASES.items():
        if alias := next((alias for alias in aliases if alias in header.columns), None):
            matches[column] = alias
    return matches


def _read_columns(table: DelimitedTable, header: Header) -> tuple[Columns, np.ndarray]:
    """Return the numbers of the known columns, and the line number of each row."""
    aliases = _match_columns(header)
    if duplicates := header.duplicate_names & set(aliases.values()):
        raise UsageError(f"{table.path} has two columns named {duplicates.pop()}")
    # For millions of rows, typed arrays take far less memory than lists.
    interleaved, line_numbers = array("d"), array("q")
    decimal_marks: set[str] = set()
    for line_number, cells in _iterate_data_rows(table, header):
        for column, text in cells.items():
            value = 0 if column == "minus" and text.lower() in GROUND_NAMES else parse_number(text)
            if value is None:
                raise UsageError(table.describe_invalid_cell(line_number, column, text))
            interleaved.extend((value.real, value.imag))
        decimal_marks.update(mark for mark in ".," if mark in cells["voltage"])
        line_numbers.append(line_number)
    if len(decimal_marks) > 1:
        raise UsageError(
            f"{table.path}: the voltages use both '.' and ',': use one, as the decimal mark"
        )
    if not line_numbers:
        raise UsageError(f"{table.path} holds no voltages")
    rows = np.frombuffer(interleaved, complex).reshape(len(line_numbers), -1)
    columns = (values if values.imag.any() else values.real for values in rows.T)
    return dict(zip(aliases, columns, strict=True)), np.array(line_numbers)


def _iterate_data_rows(
    table: DelimitedTable, header: Header
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the known cells of each data row. Text rows may precede or follow them."""
    indices = {name: header.columns[alias].index for name, alias in _match_columns(header).items()}
    key_columns = (
        ["sink", "plus"] if {"sink", "plus"} <= indices.keys() else ["voltage", "imaginary"]
    )
    key_columns = [name for name in key_columns if name in indices]
    has_data, pending_error = False, None
    for line_number, row in table.iterate_rows(header.line_number):
        cells = {name: row[index] if index < len(row) else "" for name, index in indices.items()}
        if not _is_data_row({name: parse_number(cells[name]) for name in key_columns}):
            if has_data and not pending_error:  # an error only if more data follow
                name = key_columns[0]
                pending_error = table.describe_invalid_cell(line_number, name, cells[name])
            continue
        if pending_error:
            raise UsageError(pending_error)
        if any(row[header.width :]):
            raise UsageError(
                f"{table.path}, line {line_number}: the row is longer than the header, "
                "as happens with unquoted decimal commas"
            )
        has_data = True
        yield line_number, cells


def _is_data_row(numbers: dict[str, complex | None]) -> bool:
    """Test for a number in a key column. Voltages may also all be missing, but electrodes not."""
    has_number = any(number is not None and not np.isnan(number) for number in numbers.values())
    return has_number or ("voltage" in numbers and None not in numbers.values())


def _compute_values(columns: Columns) -> np.ndarray:
    """Return the voltages per unit current. A row without a current becomes a missing value."""
    values = columns["voltage"]
    if "imaginary" in columns:
        values = values + 1j * columns["imaginary"]
    if "current" in columns:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = values / columns["current"]
    return values


def _parse_unit(header: Header) -> float | None:
    """Return the size of a value of 1 in volts or ohms, if the header states its units."""
    units = {name: header.columns[alias].unit for name, alias in _match_columns(header).items()}
    volts = {f"{prefix}v": size for prefix, size in SI_PREFIXES.items()}.get(units["voltage"])
    amperes = {f"{p}a": size for p, size in SI_PREFIXES.items()}.get(units.get("current", "a"))
    return volts / amperes if volts and amperes else None


def _parse_quadrupoles(
    path: Path, columns: Columns, line_numbers: np.ndarray, max_electrode: int
) -> np.ndarray:
    """Validate the electrode columns. A constant `minus` that is no electrode is the ground."""
    minus = np.nan_to_num(columns.get("minus", np.zeros(len(line_numbers))))
    quadrupoles = np.column_stack([columns["source"], columns["sink"], columns["plus"], minus]).real
    is_valid = np.isin(quadrupoles, np.arange(1, max_electrode + 1))
    if (minus == minus[0]).all() and minus[0] not in quadrupoles[:, :3]:
        quadrupoles[:, 3], is_valid[:, 3] = 0, True
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise UsageError(
            f"{path}, line {line_numbers[row]}: {ELECTRODE_COLUMNS[column]} is "
            f"{quadrupoles[row, column]:g}, but electrodes count from 1 to {max_electrode}"
        )
    source, sink, plus, minus = quadrupoles.T
    if len(invalid_lines := line_numbers[(source == sink) | (plus == minus)]):
        raise UsageError(f"{path}, line {invalid_lines[0]}: a pair needs two different electrodes")
    return quadrupoles.astype(int)
