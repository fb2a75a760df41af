"""Locates the definitions of the measured datasets. Their readers are in `data.measured`."""

from pathlib import Path

from eitbench.io.files import BUNDLED_DIRECTORY

DEFINITION_DIRECTORY = BUNDLED_DIRECTORY / "tasks" / "measured"


def list_measured_datasets() -> list[str]:
    """Return the names of the measured datasets, in alphabetical order."""
    return sorted(path.stem for path in DEFINITION_DIRECTORY.glob("*.toml"))


def get_definition_path(dataset_name: str) -> Path:
    """Return the TOML file with a measured dataset's tasks, instrument and checksums."""
    return DEFINITION_DIRECTORY / f"{dataset_name}.toml"
