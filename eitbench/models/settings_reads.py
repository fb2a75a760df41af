"""Records which settings a fit reads, so that a wrong `prediction_settings` changes no score."""

import copy
from collections.abc import Collection
from typing import Any

from eitbench.interface.method import Settings


def record_reads(settings: Settings, names: Collection[str], names_read: set[str]) -> Settings:
    """Return a copy of `settings` that adds each of `names` to `names_read` when it is read.

    Dumping, copying or pickling the copy counts as reading all of `names`.
    """

    class RecordingSettings(type(settings)):  # type: ignore[misc]
        def __getattribute__(self, name: str) -> Any:
            if name == "__dict__":
                names_read.update(names)
            elif name in names:
                names_read.add(name)
            return super().__getattribute__(name)

        def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
            names_read.update(names)
            return copy.copy, (settings,)

    earlier_reads = set(names_read)
    recording_settings = RecordingSettings.model_construct(**dict(settings))
    names_read &= earlier_reads  # constructing it is not a read by the fit
    return recording_settings
