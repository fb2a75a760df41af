"""Readers that convert the files of instruments and programs into a `Recording`."""

import codecs
import re
from collections.abc import Sequence
from numbers import Number
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from eitbench.errors import UsageError
from eitbench.imaging.readers import instruments
from eitbench.imaging.readers.matlab import read_arrays
from eitbench.imaging.readers.options import MAX_FILE_BYTES, ReadOptions
from eitbench.imaging.readers.text import read_table
from eitbench.imaging.readers.unlabelled import label_values
from eitbench.imaging.readers.workbook import read_workbook
from eitbench.imaging.recording import Recording, concatenate_recordings, standardise_recording
from eitbench.io.delimited_text import DelimitedTable
from eitbench.io.files import read_file

#: A file, an array or a recording, or a list of them.
Sources = str | Path | ArrayLike | Recording | Sequence[str | Path | Recording]

ARRAY_SUFFIXES = ".mat", ".npz", ".npy"
WORKBOOK_SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
BINARY_PROBE_BYTES, MAX_TEXT_CONTROL_FRACTION = 65_536, 0.002
UNSUPPORTED_FORMATS = {
    ".eit": "a Swisstom (Sentec) or Carefusion recording",
    ".bin": "Dräger's export of images, or the dump of another instrument",
    ".zri": "Swisstom's (Sentec's) export of images",
}


def read_recording(
    file: Sources,
    *,
    protocol: str | Path | None = None,
    electrodes: int | None = None,
    array: str | None = None,
) -> Recording:
    """Read measurements in any format that `reconstruct` accepts.

    Values are converted to differences between two electrodes, and divided by the current where
    the file states it. Readings at the electrodes of a bipolar drive are omitted. No calibration
    or fault detection is applied.

    Args:
        file: A path or an array, or a list of them whose frames are concatenated.
        protocol: For values without electrode numbers: `"adjacent"`, `"opposite"`, `"skip-N"` or a
            file of current patterns.
        electrodes: The number of electrodes. By default it is that of the data.
        array: The variable, sheet or column that holds the values, if the file has several.

    Returns:
        The `values`, of shape (frames, readings), with their `patterns` and `frame_rate`.
        `reconstruct` accepts the result in place of a file.

    Raises:
        UsageError: If a file is missing, malformed, ambiguous or in an unsupported format.

    Example:
        >>> import numpy as np
        >>> import eitbench
        >>> drive = [95, 41, 25, 18, 15, 13, 12, 13, 15, 18, 25, 41, 95]
        >>> recording = eitbench.read_recording(np.tile(drive, (5, 16)), protocol="adjacent")
        >>> recording.values.shape, recording.patterns.quadrupoles[0].tolist()
        ((5, 208), [1, 2, 4, 3])
    """
    return read_sources(file, ReadOptions(electrodes, protocol, array), "the recording")


def read_sources(sources: Sources, options: ReadOptions, name: str) -> Recording:
    """Read and standardise the frames of all `sources`. Messages refer to an array as `name`."""
    recordings = [_read_source(source, options, name) for source in list_sources(sources)]
    if not recordings:
        raise UsageError(f"{name}: expected at least one file or array")
    recording = concatenate_recordings(recordings)
    count = recording.patterns.electrode_count
    if options.electrode_count not in (None, count):
        raise UsageError(
            f"{recording.name} is for {count} electrodes, not {options.electrode_count}: "
            "check --electrodes"
        )
    return standardise_recording(recording)


def list_sources(sources: Sources) -> Sequence[Sources]:
    """Wrap a single file or array, which may be a list of numbers, in a list."""
    if isinstance(sources, list | tuple) and not any(isinstance(s, Number) for s in sources):
        return sources
    return [sources]


def _read_source(source: Sources, options: ReadOptions, name: str) -> Recording:
    if isinstance(source, str | Path):
        return _read_path(Path(source), options)
    _check_no_array_selected(name, options)
    return (
        source if isinstance(source, Recording) else label_values(name, np.asarray(source), options)
    )


def _read_path(path: Path, options: ReadOptions) -> Recording:
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    suffix = path.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        return read_arrays(path, options)
    if suffix in WORKBOOK_SUFFIXES:
        return read_workbook(path, options)
    content = read_file(path, MAX_FILE_BYTES)
    is_binary = _is_binary(content)
    if instruments.is_draeger(content):
        parse = instruments.parse_draeger
    elif suffix == ".get":
        parse = instruments.parse_goe_mf
    elif suffix == ".raw" and is_binary:
        parse = instruments.parse_sheffield
    elif is_binary:
        description = UNSUPPORTED_FORMATS.get(suffix, "the dump of an instrument")
        raise UsageError(
            f"{path} is in a binary format that eitbench does not read, probably {description}. "
            f"{instruments.EIDORS_HINT}"
        )
    elif suffix == ".eit":
        parse = instruments.parse_sciospec
    else:
        return read_table(DelimitedTable(path, MAX_FILE_BYTES), options)
    _check_no_array_selected(path, options)
    return parse(str(path), content)


def _is_binary(content: bytes) -> bool:
    """Test for many control characters. Text in UTF-16 has them too, but has its own message."""
    head = content[:BINARY_PROBE_BYTES]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    return len(re.findall(rb"[\0-\x08]", head)) > MAX_TEXT_CONTROL_FRACTION * len(head)


def _check_no_array_selected(name: object, options: ReadOptions) -> None:
    if options.array is not None:
        raise UsageError(f"{options.array_flag} {options.array}: {name} has no named arrays")
