"""The options and limits that all readers share."""

from dataclasses import dataclass
from pathlib import Path

MAX_FILE_BYTES = 500_000_000


@dataclass(frozen=True)
class ReadOptions:
    """What the user states about files that do not describe themselves."""

    electrode_count: int | None = None
    protocol: str | Path | None = None  # a protocol name, or a file of current patterns
    array: str | None = None  # the variable, sheet or column to read
    array_flag: str = "--array"  # the option that sets `array`, for messages
