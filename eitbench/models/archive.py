"""The model file: a zip archive of a description and of each stage's source and fitted state.

The members are `model.json`, and `<index>/state.pt` and `<index>/files/...` for each stage.
"""

import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import Field, JsonValue, ValidationError

from eitbench import __version__
from eitbench.errors import UsageError, get_first_line, make_validation_error
from eitbench.io.files import open_for_atomic_write
from eitbench.loading.discovery import Listing
from eitbench.loading.entries import ConfiguredMethod
from eitbench.loading.source import Source
from eitbench.tasks.base import Spec
from eitbench.tasks.geometry import SetupSpec

DESCRIPTION_FILE = "model.json"
SavedStage = tuple[ConfiguredMethod, bytes]  # a method and its serialised fitted state


class _StageDescription(Spec):
    name: str
    kind: str
    summary: str
    class_name: str
    file: str  # that defines the class
    module: str | None  # of an installed method
    meaning: str | None  # `Source.pickle_hash`
    files: tuple[str, ...]
    variants: tuple[str, ...]
    preset: str | None
    settings: dict[str, JsonValue]
    overridden: tuple[str, ...]
    custom: bool


class ModelDescription(Spec):
    """The content of `model.json`."""

    format: Literal[1, 2] = 2  # the pickles of format 1 name modules and attributes that moved
    version: str  # of eitbench, whose classes the fitted state may hold
    setup: SetupSpec | None
    stages: tuple[_StageDescription, ...] = Field(min_length=1, max_length=2)


def write_archive(path: Path, stages: Sequence[SavedStage], setup: SetupSpec | None) -> None:
    """Write a model file atomically."""
    descriptions = tuple(_describe_stage(method) for method, _ in stages)
    description = ModelDescription(version=__version__, setup=setup, stages=descriptions)
    with open_for_atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DESCRIPTION_FILE, description.model_dump_json(indent=1))
        for index, (method, state) in enumerate(stages):
            archive.writestr(f"{index}/state.pt", state)
            for name, content in method.source.files.items():
                archive.writestr(f"{index}/files/{name}", content)


def read_archive(path: Path) -> tuple[ModelDescription, list[SavedStage]]:
    """Read a model file without running any of its code."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            description = ModelDescription.model_validate_json(archive.read(DESCRIPTION_FILE))
            stages = [
                _read_stage(archive, index, stage) for index, stage in enumerate(description.stages)
            ]
    except ValidationError as error:
        raise make_validation_error(path, error) from None
    except Exception as error:  # the type depends on which byte is corrupt
        raise UsageError(f"{path} is not a valid model file ({get_first_line(error)})") from None
    return description, stages


def _describe_stage(method: ConfiguredMethod) -> _StageDescription:
    source, listing = method.source, method.source.listing
    return _StageDescription(
        name=listing.name,
        kind=listing.kind,
        summary=listing.summary,
        class_name=listing.class_name,
        file=listing.file.name,
        module=listing.module,
        meaning=source.pickle_hash,
        files=tuple(source.files),
        variants=method.variants,
        preset=method.preset,
        settings=method.settings,
        overridden=method.overridden,
        custom=method.custom,
    )


def _read_stage(archive: zipfile.ZipFile, index: int, stage: _StageDescription) -> SavedStage:
    for path in map(PurePosixPath, stage.files):
        if path.is_absolute() or ".." in path.parts:
            raise ValueError(f"{path} lies outside its method's directory")
    files = {name: archive.read(f"{index}/files/{name}") for name in stage.files}
    listing = Listing(
        name=stage.name,
        kind=stage.kind,
        summary=stage.summary,
        variants=stage.variants,
        class_name=stage.class_name,
        file=Path(stage.file),
        module=stage.module,
    )
    method = ConfiguredMethod(
        source=Source(listing, Path(), files, pickle_hash=stage.meaning),
        variants=stage.variants,
        preset=stage.preset,
        settings=stage.settings,
        overridden=stage.overridden,
        custom=stage.custom,
    )
    return method, archive.read(f"{index}/state.pt")
