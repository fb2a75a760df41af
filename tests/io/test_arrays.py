"""Reading of named arrays from .npz and MATLAB files."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from eitbench import UsageError
from eitbench.io import arrays
from eitbench.io.arrays import load_arrays

CUBE = np.arange(24.0).reshape(2, 3, 4)
SPARSE = scipy.sparse.csc_array([[0, 1.0, 0], [-1, 0, 2]])


def make_matlab_string(name):
    """Serialise a string variable as MATLAB does: as an opaque object without dimensions."""

    def pack_element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    text, uint32, matrix, opaque = 1, 6, 14, 17
    names = b"".join(pack_element(text, label) for label in (name, b"MCOS", b"string"))
    return pack_element(
        matrix,
        pack_element(uint32, struct.pack("<II", opaque, 0)) + names + pack_element(matrix, b""),
    )


def save_v73_file(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["image"] = CUBE.T
        file["note"] = np.frombuffer("hello".encode("utf-16-le"), np.uint16)
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
        file["phasor"] = np.array([[(1.0, 2.0)]], [("real", float), ("imag", float)])
        group = file.create_group("pattern")
        group.attrs["MATLAB_sparse"] = SPARSE.shape[0]
        group["data"] = SPARSE.data
        group["ir"], group["jc"] = SPARSE.indices.astype(np.uint64), SPARSE.indptr.astype(np.uint64)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def test_load_arrays_reads_mat_file_that_also_holds_strings():
    path = Path("answer.mat")
    scipy.io.savemat(path, {"image": CUBE, "pattern": SPARSE}, do_compression=True)
    content = path.read_bytes()
    path.write_bytes(
        content[:128] + make_matlab_string(b"note") + content[128:] + make_matlab_string(b"more")
    )
    with pytest.raises(TypeError):
        scipy.io.whosmat(path)
    np.testing.assert_equal(
        load_arrays(path, "image", "pattern"), {"image": CUBE, "pattern": SPARSE.toarray()}
    )


def test_load_arrays_reads_v73_file():
    save_v73_file(path := Path("answer.mat"))
    expected = {"image": CUBE, "pattern": SPARSE.toarray(), "phasor": [[1 + 2j]]}
    np.testing.assert_equal(load_arrays(path, *expected), expected)
    with pytest.raises(UsageError, match="`note` is not an array of numbers"):
        load_arrays(path, "note")


def test_load_arrays_reads_equal_values_from_matlab_v73_and_v7_files():
    directory = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    v73_path, v7_path = (directory / f"test{kind}_7.4_GLNX86.mat" for kind in ("hdf5", "double"))
    np.testing.assert_equal(load_arrays(v73_path, "testdouble"), load_arrays(v7_path, "testdouble"))


@pytest.mark.parametrize("version", ["4", "5", "7.3", "npz"])
def test_load_arrays_rejects_oversized_and_truncated_files(version, monkeypatch):
    path = Path("a.npz" if version == "npz" else "a.mat")
    if version == "7.3":
        save_v73_file(path)
    elif version == "npz":
        np.savez(path, image=CUBE)
    else:
        scipy.io.savemat(path, {"image": CUBE.reshape(6, 4)}, format=version)
    assert load_arrays(path, "image")["image"].sum() == CUBE.sum()
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="exceed the limit"):
        patch.setattr(arrays, "MAX_ARRAY_BYTES", 100)
        load_arrays(path, "image")
    for length in len(path.read_bytes()) // 2, 0:
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(UsageError, match=f"{path} cannot be read"):
            load_arrays(path, "image")
