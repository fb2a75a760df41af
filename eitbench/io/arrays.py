"""Reads and writes named arrays in .npz, .npy and MATLAB files, with a limit on their size."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabOpaque, matfile_version, varmats_from_mat

from eitbench.errors import UsageError, get_first_line
from eitbench.io.files import open_for_atomic_write

MAX_ARRAY_BYTES = 4_000_000_000  # bytes of all arrays that are read from one file, uncompressed
MAX_MATLAB_ARRAY_BYTES = 2**31  # in the MAT-file version that SciPy writes
FLOAT64_BYTES = 8
MATLAB_V4, MATLAB_V7_3 = 0, 2  # as SciPy's `matfile_version` numbers them
#: The name under which the single array of a .npy file is returned.
NPY_ARRAY_NAME = "array"


@dataclass(frozen=True)
class _LazyVariable:
    """A variable in an open file, whose size can be checked before it is read."""

    count_bytes: Callable[[], int]
    read: Callable[[], Any]


def validate_array_path(path: str | Path) -> Path:
    """Return `path` as a `Path`. Raises a `UsageError` unless it ends in .npz or .mat."""
    if Path(path).suffix.lower() not in (".npz", ".mat"):
        raise UsageError(f"{path}: the file name must end in .npz or .mat")
    return Path(path)


def is_matlab_path(path: Path) -> bool:
    """Return whether `path` ends in .mat."""
    return path.suffix.lower() == ".mat"


def save_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """Write `arrays` atomically, as a MATLAB file if `path` ends in .mat, and otherwise as .npz.

    Raises:
        UsageError: An array is too large for a .mat file, or the file cannot be written.
    """
    if is_matlab_path(path):
        for name, array in arrays.items():
            if (byte_count := np.asarray(array).nbytes) > MAX_MATLAB_ARRAY_BYTES:
                raise UsageError(
                    f"{path}: `{name}` takes {byte_count / 1e9:.1f} GB, but a .mat file holds no "
                    "array of over 2 GB; write a .npz file"
                )
    with open_for_atomic_write(path) as file:
        if is_matlab_path(path):
            scipy.io.savemat(file, arrays)
        else:
            np.savez(file, **arrays)


def load_arrays(path: Path, *names: str) -> dict[str, np.ndarray]:
    """Load those of the named arrays that a file holds, in the order of `names`, as dense arrays.

    Raises:
        UsageError: The file is unreadable or too large, it holds none of `names`, or one of them
            is not numeric.
    """
    with _open_variables(path) as variables:
        selected_variables = {name: variables[name] for name in names if name in variables}
        if not selected_variables:
            raise UsageError(
                f"{path}: expected an array {' or '.join(names)}, "
                f"but found {', '.join(variables) or 'nothing'}"
            )
        arrays = _read_variables(path, selected_variables)
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise UsageError(f"{path}: `{name}` is not an array of numbers")
    return arrays


def load_variables(path: Path) -> dict[str, Any]:
    """Load all variables of a file, except those that MATLAB uses internally.

    Returns:
        Dense arrays, structures as dictionaries, and lists of both. Any other value, such as
        text, is None.

    Raises:
        UsageError: The file is unreadable or too large.
    """
    with _open_variables(path) as variables:
        user_variables = {name: value for name, value in variables.items() if name[:1].isalpha()}
        return _read_variables(path, user_variables)


@contextmanager
def _open_variables(path: Path) -> Iterator[dict[str, _LazyVariable]]:
    open_file = {".mat": _open_mat, ".npy": _open_npy}.get(path.suffix.lower(), _open_npz)
    try:
        with open_file(path) as variables:
            yield variables
    except UsageError:
        raise
    except Exception as error:  # the exception's type depends on which byte is damaged
        cause = get_first_line(error)
        raise UsageError(f"{path} cannot be read as a {path.suffix} file: {cause}") from None


def _read_variables(path: Path, variables: dict[str, _LazyVariable]) -> dict[str, Any]:
    byte_count = sum(variable.count_bytes() for variable in variables.values())
    if byte_count > MAX_ARRAY_BYTES:
        raise UsageError(
            f"{path}: its arrays, of {byte_count / 1e9:.1f} GB, exceed the limit of "
            f"{MAX_ARRAY_BYTES / 1e9:g} GB"
        )
    return {name: _convert_value(variable.read()) for name, variable in variables.items()}


def _convert_value(value: Any) -> Any:
    """Convert a reader's output to dense numeric arrays, dictionaries, lists and None."""
    if scipy.sparse.issparse(value):
        # The size of a matrix within a structure, where EIDORS keeps large ones, is unchecked.
        return value.toarray() if _count_dense_bytes(value.shape) <= MAX_ARRAY_BYTES else None
    if isinstance(value, dict):
        return {name: _convert_value(field) for name, field in value.items()}
    if isinstance(value, list):
        items = [_convert_value(item) for item in value]
        is_single_structure = len(items) == 1 and isinstance(items[0], dict)
        return items[0] if is_single_structure else items
    if not isinstance(value, np.ndarray) or isinstance(value, MatlabOpaque):
        return None
    if field_names := value.dtype.names:
        return _convert_value([{name: item[name] for name in field_names} for item in value.flat])
    if value.dtype.kind == "O":
        return _convert_value(list(value.flat))
    return value if value.dtype.kind in "biufc" else None


def _count_dense_bytes(shape: tuple[int, ...]) -> int:
    return FLOAT64_BYTES * math.prod(shape)


@contextmanager
def _open_npy(path: Path) -> Iterator[dict[str, _LazyVariable]]:
    yield {NPY_ARRAY_NAME: _LazyVariable(lambda: path.stat().st_size, lambda: np.load(path))}


@contextmanager
def _open_npz(path: Path) -> Iterator[dict[str, _LazyVariable]]:
    with zipfile.ZipFile(path) as archive:

        def wrap_member(member: zipfile.ZipInfo) -> _LazyVariable:
            return _LazyVariable(
                lambda: member.file_size, lambda: np.lib.format.read_array(archive.open(member))
            )

        members = archive.infolist()
        yield {member.filename.removesuffix(".npy"): wrap_member(member) for member in members}


@contextmanager
def _open_mat(path: Path) -> Iterator[dict[str, _LazyVariable]]:
    with path.open("rb") as file:
        version, _ = matfile_version(file)
        if version == MATLAB_V7_3:
            import h5py

            with h5py.File(file) as root:
                yield {name: _wrap_hdf5_node(node) for name, node in root.items()}
        elif version == MATLAB_V4:
            yield {name: _wrap_mat_variable(file, name) for name, _, _ in scipy.io.whosmat(file)}
        else:
            # Split the file by variable, since `whosmat` fails on a MATLAB string or object.
            yield {name: _wrap_mat_variable(part, name) for name, part in varmats_from_mat(file)}


def _wrap_mat_variable(file: BinaryIO, name: str) -> _LazyVariable:
    def count_bytes() -> int:
        try:
            shapes = {variable_name: shape for variable_name, shape, _ in scipy.io.whosmat(file)}
        except TypeError:  # a string or an object, which has no shape
            return 0
        return _count_dense_bytes(shapes[name])

    return _LazyVariable(
        count_bytes, lambda: scipy.io.loadmat(file, variable_names=[name]).get(name)
    )


def _wrap_hdf5_node(node: Any) -> _LazyVariable:
    """Wrap a variable of a v7.3 file, which stores axes reversed and sparse matrices as CSC."""
    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        return _LazyVariable(
            partial(_count_dense_bytes, shape), partial(_read_hdf5_sparse, node, shape)
        )
    if node.attrs.get("MATLAB_class") == b"struct":
        return _wrap_hdf5_structures(node)
    is_text_or_cell = node.attrs.get("MATLAB_class") in (b"char", b"string", b"cell")
    if is_text_or_cell or not hasattr(node, "dtype"):
        return _LazyVariable(lambda: 0, lambda: None)
    return _LazyVariable(lambda: node.nbytes, lambda: _read_hdf5_numbers(node).T)


def _wrap_hdf5_structures(group: Any) -> _LazyVariable:
    """Wrap a structure, or an array of structures, whose fields are then arrays of references."""

    def list_field_values(field: Any) -> list[Any]:
        has_object_dtype = getattr(field, "dtype", None) == np.dtype("O")
        if has_object_dtype and "MATLAB_class" not in field.attrs:
            return [group.file[reference] for reference in field[()].flat]
        return [field]

    fields = dict(group) if hasattr(group, "keys") else {}  # an empty structure is not a group
    structures = [
        dict(zip(fields, map(_wrap_hdf5_node, nodes), strict=True))
        for nodes in zip(*map(list_field_values, fields.values()), strict=True)
    ]

    def count_bytes() -> int:
        return sum(field.count_bytes() for structure in structures for field in structure.values())

    def read_structures() -> list[dict[str, Any]]:
        return [
            {name: field.read() for name, field in structure.items()} for structure in structures
        ]

    return _LazyVariable(count_bytes, read_structures)


def _read_hdf5_sparse(group: Any, shape: tuple[int, int]) -> scipy.sparse.csc_array:
    values, row_indices, column_starts = group["data"], group["ir"][()], group["jc"][()]
    matrix = scipy.sparse.csc_array((_read_hdf5_numbers(values), row_indices, column_starts), shape)
    matrix.check_format()  # a damaged index would make `toarray` write out of bounds
    return matrix


def _read_hdf5_numbers(dataset: Any) -> np.ndarray:
    array = dataset[()]
    return array["real"] + 1j * array["imag"] if array.dtype.names else array
