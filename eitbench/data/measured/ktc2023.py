"""Reader of the Kuopio Tomography Challenge 2023, whose parts are its seven difficulty levels.

The module implements `MeasuredDataset`.
"""

from pathlib import Path

import numpy as np

from eitbench.data.measured.downloads import index_matlab_arrays, select_arrays
from eitbench.data.measured.storage import NamedArrays
from eitbench.tasks.catalog import read_measured_definition

_DEFINITION = read_measured_definition("ktc2023")
CREDIT: str = _DEFINITION["credit"]
CHECKSUMS: dict[str, str] = _DEFINITION["checksums"]
TARGET_NUMBERS = 1, 2, 3  # in each level
MATLAB_VARIABLES = "Uel", "Uelref", "Injref", "truth"


def extract_arrays(download_path: Path) -> NamedArrays:
    """Find the arrays of `CHECKSUMS` in a download, whatever the names of its files."""
    arrays_by_checksum = index_matlab_arrays(download_path, MATLAB_VARIABLES)
    remedy = CREDIT
    if _DEFINITION["older_truth"] in arrays_by_checksum:
        remedy = f"It holds the older ground truth of December 2023. {CREDIT}"
    return select_arrays(arrays_by_checksum, CHECKSUMS, download_path, "KTC2023", remedy)


def get_reference(arrays: NamedArrays) -> np.ndarray:
    """Return the readings of the tank with water only."""
    return _convert_to_readings(arrays["reference"], arrays["currents"])


def get_test_samples(arrays: NamedArrays, part: int) -> tuple[np.ndarray, NamedArrays]:
    """Return the readings and the class images of the three targets of a level."""
    targets = [f"level{part}-{number}" for number in TARGET_NUMBERS]
    currents = arrays["currents"]
    values = [_convert_to_readings(arrays[f"data-{target}"], currents) for target in targets]
    classes = [arrays[f"truth-{target}"] for target in targets]
    return np.stack(values), {"classes": np.stack(classes)}


def _convert_to_readings(voltages: np.ndarray, currents: np.ndarray) -> np.ndarray:
    """Convert a vector, ordered by injection, to (channels, injections) for unit currents."""
    injection_count = currents.shape[1]
    return voltages.reshape(injection_count, -1).T / currents.max(0)
