"""Array files with pattern matrices or EIDORS structures."""

from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from eitbench.imaging.recording import Patterns
from eitbench.physics.patterns import build_adjacent_patterns
from tests.imaging.readers.support import POTENTIALS, assert_readings, read_source
from tests.support.tanks import INCLUSION, make_quadrupoles, simulate_readings


def make_eidors_data():
    """Follow `mk_stim_patterns`, in which the current enters at a pair's second electrode."""
    quadrupoles = make_quadrupoles(from_drive=False)
    patterns = Patterns.from_quadrupoles(quadrupoles, 16)
    stimulation = [
        {"stim_pattern": -0.01 * drive[:, None], "meas_pattern": -patterns.voltages[readings]}
        for drive, readings in zip(patterns.drives, patterns.readings_by_drive, strict=True)
    ]
    return stimulation, 0.01 * np.outer(simulate_readings(quadrupoles, INCLUSION), [1, 2])


def test_read_arrays_accepts_sparse_pattern_matrices():
    patterns = scipy.sparse.csc_array(build_adjacent_patterns(16))
    voltages = 2 * patterns.T @ POTENTIALS
    scipy.io.savemat("t.mat", {"Uel": voltages, "Inj": 2 * patterns, "Mpat": patterns})
    assert_readings(read_source("t.mat"))


def test_read_arrays_accepts_eidors_structures():
    stimulation, frames = make_eidors_data()
    fields = [(name, object) for name in ("stimulation", "stim_pattern", "meas_pattern")]
    records = [("Amp", *map(scipy.sparse.csc_array, drive.values())) for drive in stimulation]
    array = np.array(records, fields)
    scipy.io.savemat("t.mat", {"stimulation": array, "data": {"type": "data", "meas": frames}})
    assert_readings(read_source("t.mat"), (1, 2))
    all_quadrupoles = make_quadrupoles(from_drive=False, driven=True)
    selection = np.array([len(set(row)) == 4 for row in all_quadrupoles])
    padded = np.zeros((256, 2))
    padded[selection] = frames
    model = {"stimulation": array, "meas_select": selection}
    scipy.io.savemat("t.mat", {"fmdl": model, "vv": padded})
    assert_readings(read_source("t.mat"), (1, 2))


def test_read_arrays_accepts_eidors_structures_in_version_7_3():
    stimulation, frames = make_eidors_data()
    with h5py.File("t.mat", "w", userblock_size=512) as file:
        file["vv"] = frames.T
        group = file.create_group("stim")
        group.attrs["MATLAB_class"] = np.bytes_("struct")
        for name in "stim_pattern", "meas_pattern":
            references = [
                file.create_dataset(f"#refs#/{name}{index}", data=drive[name].T).ref
                for index, drive in enumerate(stimulation)
            ]
            group.create_dataset(name, data=np.array(references)[:, None], dtype=h5py.ref_dtype)
    with Path("t.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_readings(read_source("t.mat"), (1, 2))
