"""Installs measured datasets in a workspace, and loads their parts."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from eitbench.errors import UsageError, make_unknown_name_error
from eitbench.io.arrays import load_arrays, save_arrays
from eitbench.io.files import compute_digest
from eitbench.tasks.measured import list_measured_datasets
from eitbench.tasks.specs import Measured

NamedArrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class MeasuredPart:
    """One part of a measured dataset. Readings are for unit currents, and NaN where absent.

    Attributes:
        reference: The readings of the homogeneous domain, (receivers, sources).
        values: The readings of the test samples, (n, receivers, sources).
        truth: Their ground truth, as the `image` or the `classes` that `score` reads.
    """

    reference: np.ndarray
    values: np.ndarray
    truth: NamedArrays


class MeasuredDataset(Protocol):
    """The interface of the module that reads a measured dataset.

    Attributes:
        CREDIT: Where to download the data, and whom to credit.
        CHECKSUMS: The name of each required array, with the result of `compute_checksum` for it.
    """

    CREDIT: str
    CHECKSUMS: dict[str, str]

    def extract_arrays(self, download_path: Path) -> NamedArrays:
        """Find the arrays of `CHECKSUMS` in a user's download."""

    def get_reference(self, arrays: NamedArrays) -> np.ndarray:
        """Return the readings of the homogeneous domain."""

    def get_test_samples(self, arrays: NamedArrays, part: int) -> tuple[np.ndarray, NamedArrays]:
        """Return the readings and the ground truth of one part."""


def install_dataset(name: str, download_path: Path, workspace: Path) -> Path:
    """Copy a measured dataset's arrays from a download into a workspace, and return the new file.

    Raises:
        UsageError: The dataset is unknown, or the download is missing or incomplete.
    """
    reader, path = _import_reader(name), _get_installed_path(name, workspace)
    if not download_path.exists():
        raise UsageError(f"{download_path}: no such file or directory")
    save_arrays(path, reader.extract_arrays(download_path))
    return path


def is_dataset_installed(name: str, workspace: Path) -> bool:
    """Return whether `workspace` has a file for the measured dataset `name`."""
    return _get_installed_path(name, workspace).exists()


def load_measured_part(measured: Measured | None, workspace: Path) -> MeasuredPart | None:
    """Load one part of a measured dataset. Return None for a dataset without measurements.

    Raises:
        UsageError: The dataset is not installed in `workspace`, or its file is damaged.
    """
    if measured is None:
        return None
    reader, path = _import_reader(measured.name), _get_installed_path(measured.name, workspace)
    remedy = f"add them with `eitbench data add {measured.name} PATH`. {reader.CREDIT}"
    if not path.exists():
        raise UsageError(f"the {measured.name} data are not in {workspace}: {remedy}")
    try:
        arrays = load_arrays(path, *reader.CHECKSUMS)
    except UsageError as error:
        raise UsageError(f"{error}. To replace these data, {remedy}") from None
    if {name: compute_checksum(array) for name, array in arrays.items()} != reader.CHECKSUMS:
        raise UsageError(f"{path} does not hold the data of {measured.name}: {remedy}")
    return MeasuredPart(
        reader.get_reference(arrays), *reader.get_test_samples(arrays, measured.part)
    )


def compute_checksum(array: np.ndarray) -> str:
    """Hash an array's values only: mirrors rename files, and a .mat header holds a timestamp."""
    return compute_digest(np.nan_to_num(array.astype("<f8")).tobytes())


def _import_reader(name: str) -> MeasuredDataset:
    if name not in list_measured_datasets():
        raise make_unknown_name_error("measured dataset", name, list_measured_datasets())
    return cast(MeasuredDataset, import_module(f"{__package__}.{name}"))


def _get_installed_path(name: str, workspace: Path) -> Path:
    return workspace / "data" / f"{name}.npz"
