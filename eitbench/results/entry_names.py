"""The syntax of an entry: `METHOD[:VARIANT...]`, or two of those joined by `+`."""

import os
from collections.abc import Iterable
from typing import NamedTuple


class EntryPart(NamedTuple):
    """One method of an entry."""

    reference: str  # a method's name, or the path of its file or directory
    variants: tuple[str, ...] = ()


def parse_entry(text: str) -> list[EntryPart]:
    """Split an entry into its methods, each with its distinct variants in sorted order.

    An existing path is never split, since it may contain either separator.
    """
    parts = []
    for part in _split_unless_path(text, "+"):
        drive, rest = os.path.splitdrive(part)  # the colon of `C:` starts no variant
        reference, *variants = [rest] if os.path.exists(part) else rest.split(":")  # noqa: PTH110
        parts.append(EntryPart(drive + reference, tuple(sorted(set(variants)))))
    return parts


def format_entry(parts: Iterable[EntryPart]) -> str:
    """Join methods and their variants into an entry. This is the inverse of `parse_entry`."""
    return "+".join(":".join([part.reference, *part.variants]) for part in parts)


def _split_unless_path(text: str, separator: str) -> list[str]:
    # Unlike `Path.exists`, this does not raise for a text that is too long to be a path.
    return [text] if os.path.exists(text) else text.split(separator)  # noqa: PTH110
