"""Base classes of the immutable, validated definitions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

Name = Annotated[str, Field(pattern=r"^[a-z0-9]+([._-][a-z0-9]+)*$", max_length=80)]


class Spec(BaseModel):
    """An immutable definition that rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def replace_fields(self, **changes: Any) -> Self:
        """Return a copy with the given field values. Unlike `model_copy`, it validates them."""
        return type(self)(**dict(self) | changes)

    def dump_all_fields(self) -> dict[str, Any]:
        """Return every field as a JSON value. Cache keys hash this dictionary."""
        return self.model_dump(mode="json")

    def dump_non_default_fields(self, *excluded_fields: str) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON values.

        Fingerprints hash this dictionary, so a new field with a default changes no fingerprint.
        For the same reason a default must never change, which a test enforces.
        """
        return self.model_dump(mode="json", exclude_defaults=True, exclude=set(excluded_fields))


@dataclass(frozen=True)
class _InputFiles:
    """Paths that take no part in comparisons: pydantic also compares private attributes."""

    paths: tuple[Path, ...] = field(default=(), compare=False)


class LoadableSpec(Spec):
    """A definition that may come from a user's files, and records their paths."""

    _input_files: _InputFiles = PrivateAttr(_InputFiles())

    @property
    def input_files(self) -> tuple[Path, ...]:
        """The absolute paths of its TOML file and of the files that this names; empty if built in.

        They affect neither equality nor the fingerprint.
        """
        return self._input_files.paths

    def replace_fields(self, **changes: Any) -> Self:
        """Return a validated copy with the given field values and the same `input_files`."""
        return attach_input_files(super().replace_fields(**changes), self.input_files)


LoadableSpecT = TypeVar("LoadableSpecT", bound=LoadableSpec)


def attach_input_files(spec: LoadableSpecT, paths: Iterable[Path]) -> LoadableSpecT:
    """Return a copy of `spec` whose `input_files` are `paths`."""
    copy = spec.model_copy()
    copy._input_files = _InputFiles(tuple(dict.fromkeys(path.absolute() for path in paths)))
    return copy
