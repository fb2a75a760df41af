"""Reads the files of a user's download, in any arrangement of directories and zip archives."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import scipy.io

from eitbench.data.measured.storage import NamedArrays, compute_checksum
from eitbench.errors import UsageError, get_first_line

MAX_FILE_BYTES = 1_000_000  # the required files are far smaller, so larger files are skipped


def index_matlab_arrays(download_path: Path, variable_names: Sequence[str]) -> NamedArrays:
    """Return the real arrays with these names in all of a download's .mat files, by checksum."""
    return {
        compute_checksum(array): array
        for content in _read_small_files(download_path, MAX_FILE_BYTES)
        for array in _read_matlab_arrays(content, variable_names)
    }


def select_arrays(
    arrays_by_checksum: NamedArrays,
    checksums: dict[str, str],
    download_path: Path,
    dataset_title: str,
    remedy: str,
) -> NamedArrays:
    """Return the array of each name in `checksums`.

    Raises:
        UsageError: An array is missing. The message ends with `remedy`.
    """
    missing_names = [
        name for name, checksum in checksums.items() if checksum not in arrays_by_checksum
    ]
    if missing_names:
        raise UsageError(
            f"{download_path} lacks {len(missing_names)} of the {len(checksums)} arrays of "
            f"{dataset_title}, such as {', '.join(missing_names[:3])}. {remedy}"
        )
    return {name: arrays_by_checksum[checksum] for name, checksum in checksums.items()}


def _read_matlab_arrays(content: bytes, variable_names: Sequence[str]) -> Iterator[np.ndarray]:
    try:
        variables = scipy.io.loadmat(BytesIO(content), variable_names=variable_names)
    except Exception:  # the download also holds files of other formats
        return
    for value in map(variables.get, variable_names):
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiu":
            yield value


def _read_small_files(download_path: Path, max_bytes: int) -> Iterator[bytes]:
    """Yield the content of each file below `max_bytes`, in a zip archive or a directory tree.

    Zip archives within a directory tree are read too.

    Raises:
        UsageError: `download_path` is a file that cannot be read as a zip archive.
    """
    if not download_path.is_dir():
        yield from _read_zip_members(download_path, max_bytes)
        return
    for path in sorted(download_path.rglob("*")):
        if path.suffix.lower() == ".zip" and path.is_file():
            try:
                yield from _read_zip_members(path, max_bytes)
            except UsageError as error:  # the required files may be elsewhere in the directory
                warnings.warn(f"skipped {error}", stacklevel=2)
        elif path.is_file() and path.stat().st_size < max_bytes:
            yield path.read_bytes()


def _read_zip_members(path: Path, max_bytes: int) -> Iterator[bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.file_size < max_bytes:
                    yield archive.read(member)
    except NotImplementedError:
        raise UsageError(
            f"{path}: Python cannot read its compression method, such as Deflate64: "
            "unpack it, and pass the directory"
        ) from None
    except Exception as error:  # the exception's type depends on which byte is damaged
        raise UsageError(f"{path}: not a valid zip file ({get_first_line(error)})") from None
