"""Exception types, and helpers that format error messages."""

import traceback
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

MAX_LISTED_NAMES = 30  # with more valid names than this, only the closest matches are listed
CLOSEST_MATCH_COUNT = 3
MAX_VALIDATION_ERRORS = 3  # in one message
DEFAULT_LIST_LENGTH = 10  # names in one message


class UsageError(Exception):
    """Invalid usage or input. The command line prints it as one line and exits with status 2."""


class WriteError(UsageError, OSError):
    """A disk is full or a directory is read-only. It ends the command, and fails no method."""


class MethodFailed(RuntimeError):
    """A method raised an exception. The message is its traceback."""


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for a `name` that is not in `known`, with the closest matches first."""
    names = sorted(known)
    if not names:
        return UsageError(f"unknown {kind} {name!r}: there are none")
    match_count = CLOSEST_MATCH_COUNT if len(names) > MAX_LISTED_NAMES else len(names)
    matches = get_close_matches(name.lower(), names, match_count, cutoff=0)
    return UsageError(f"unknown {kind} {name!r}; nearest first: {', '.join(matches)}")


def make_validation_error(subject: object, error: "ValidationError") -> UsageError:
    """Return a one-line error with the first messages of a pydantic validation of `subject`."""
    messages = []
    for details in error.errors()[:MAX_VALIDATION_ERRORS]:
        field = ".".join(map(str, details["loc"]))
        message = details["msg"].removeprefix("Value error, ")
        messages.append(f"{field}: {message}" if field else message)
    return UsageError(f"{subject}: {'; '.join(messages)}")


def format_name_list(names: Sequence[object], max_count: int = DEFAULT_LIST_LENGTH) -> str:
    """Join the first `max_count` names with commas, followed by the count of the others."""
    omitted_count = len(names) - max_count
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(map(str, names[:max_count])) + suffix


def get_first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type if it has no message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def summarise_error(error: BaseException) -> str:
    """Return an exception's type and the first line of its message, on one line."""
    type_name, first_line = type(error).__name__, get_first_line(error)
    summary = type_name if first_line == type_name else f"{type_name}: {first_line}"
    if isinstance(error, ModuleNotFoundError):
        # No install command is suggested: a package of that name on PyPI may be unrelated.
        summary += (
            " (neither a local module that eitbench found, nor installed in this environment)"
        )
    return summary


def format_traceback(error: BaseException) -> str:
    """Return an exception's traceback, with `summarise_error(error)` as the last line."""
    text, summary = "".join(traceback.format_exception(error)).rstrip(), summarise_error(error)
    return text if text.endswith(summary) else f"{text}\n\n{summary}"
