"""Reader of the Kuopio open 2-D EIT archive, which was measured with the KIT4 system.

The module implements `MeasuredDataset`. All parts have the same targets, and differ in their masks.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eitbench.data.measured.downloads import index_matlab_arrays, select_arrays
from eitbench.data.measured.outlines import rasterise_outlines, read_outlines
from eitbench.data.measured.storage import NamedArrays
from eitbench.tasks.catalog import read_measured_definition

_DEFINITION = read_measured_definition("kit4")
CREDIT: str = _DEFINITION["credit"]
CHECKSUMS: dict[str, str] = _DEFINITION["checksums"]
OUTLINES = read_outlines("kit4")
TUNING_TARGETS: list[str] = _DEFINITION["tuning_targets"]
TEST_TARGETS = [target for target in OUTLINES if target not in TUNING_TARGETS]
MATLAB_VARIABLES = "Uel", "CurrentPattern"


def extract_arrays(download_path: Path) -> NamedArrays:
    """Find the arrays of `CHECKSUMS` in a download, whatever the names of its files."""
    arrays_by_checksum = index_matlab_arrays(download_path, MATLAB_VARIABLES)
    return select_arrays(arrays_by_checksum, CHECKSUMS, download_path, "KIT4", CREDIT)


def get_reference(arrays: NamedArrays) -> np.ndarray:
    """Return the readings of the tank with water only."""
    return _get_readings(arrays, "reference")


def get_test_samples(arrays: NamedArrays, part: int) -> tuple[np.ndarray, NamedArrays]:
    """Return the readings and the class images of `TEST_TARGETS`."""
    return get_samples(arrays, TEST_TARGETS)


def get_samples(arrays: NamedArrays, targets: Sequence[str]) -> tuple[np.ndarray, NamedArrays]:
    """Return the readings and the class images of the targets with names such as "2_1"."""
    values = [_get_readings(arrays, f"data-{target}") for target in targets]
    classes = [rasterise_outlines(OUTLINES[target]) for target in targets]
    return np.stack(values), {"classes": np.stack(classes)}


def _get_readings(arrays: NamedArrays, name: str) -> np.ndarray:
    """Return the (channels, injections) voltages of the array `name` for unit currents."""
    return arrays[name] / arrays["currents"].max(0)
