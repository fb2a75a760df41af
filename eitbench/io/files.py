"""Locations of bundled files, and size-limited reading, atomic writing and hashing."""

import errno
import hashlib
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

from eitbench.errors import UsageError, WriteError

PACKAGE_DIRECTORY = next(parent for parent in Path(__file__).parents if parent.name == "eitbench")
#: The directory with tasks/, methods/ and leaderboard/: inside the wheel, or the checkout itself.
BUNDLED_DIRECTORY = (
    PACKAGE_DIRECTORY / "bundled"
    if (PACKAGE_DIRECTORY / "bundled").is_dir()
    else PACKAGE_DIRECTORY.parent
)
DEFAULT_WORKSPACE = ".eitbench"
DIGEST_LENGTH = 20  # hexadecimal digits


def list_package_files() -> list[Path]:
    """List the package's Python files, without the built-in methods that a wheel bundles."""
    paths = sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    return [path for path in paths if not path.is_relative_to(PACKAGE_DIRECTORY / "bundled")]


def resolve_workspace(workspace: str | Path | None = None) -> Path:
    """Return the absolute path of `workspace`, by default `$EITBENCH_WORKSPACE` or `.eitbench`."""
    path = Path(workspace or os.environ.get("EITBENCH_WORKSPACE") or DEFAULT_WORKSPACE).expanduser()
    if path.is_file():
        raise UsageError(
            f"the workspace {path} is a file, not a directory: choose another --workspace"
        )
    return path.resolve()


def list_result_files(workspace: Path) -> list[Path]:
    """Return the workspace's result files. Each is in a directory named after its task."""
    return sorted(workspace.glob("results/*/*.json"))


def check_output_path(output_path: str | Path, input_paths: Iterable[str | Path]) -> None:
    """Refuse to write a file that is an input of the same command. Call it before any work.

    Files are compared by device and inode, so links, relative paths and, on a case-insensitive
    file system, other capitalisations of one file are all detected.

    Args:
        output_path: The file to be written. It need not exist.
        input_paths: The files that the command reads. A directory stands for every existing file
            below it. Paths that do not exist are ignored.

    Raises:
        UsageError: If writing `output_path` would replace an input.
    """
    # Writing creates missing parents, so `missing/../input.npz` is resolved before the test.
    target = Path(os.path.realpath(output_path))
    if not target.exists():
        return
    for input_path in map(Path, input_paths):
        input_files = input_path.rglob("*") if input_path.is_dir() else [input_path]
        for input_file in input_files:
            if input_file.exists() and input_file.samefile(target):
                raise UsageError(
                    f"cannot write {output_path}: it would replace the input file {input_file}. "
                    "Choose another output path"
                )


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` raised while writing `path` to a one-line `WriteError`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "free some space, as `eitbench cache --prune` does, and repeat the command"
        else:
            remedy = "choose a writable path"
        raise WriteError(f"cannot write {path}: {error.strerror or error}; {remedy}") from None


@contextmanager
def open_for_atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` if the block succeeds."""
    partial_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial_path.open("wb") as file:
                yield file
            partial_path.replace(path)
    finally:
        with suppress(OSError):
            partial_path.unlink()


def create_writable_directory(directory: Path) -> None:
    """Create `directory` and test that it is writable, so that a command can fail early."""
    with translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()


def get_temporary_directory() -> Path:
    """Return this process's temporary directory, which is deleted when the process exits."""
    return Path(_create_temporary_directory().name)


@cache
def _create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="eitbench-")


def write_file(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, creating its parent directories."""
    with open_for_atomic_write(path) as file:
        file.write(content)


def read_file(path: Path, max_bytes: int) -> bytes:
    """Read an untrusted file, or raise a `UsageError` if it is missing or over `max_bytes`."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    if (size := path.stat().st_size) > max_bytes:
        raise UsageError(
            f"{path}: larger than the limit of {max_bytes / 1e6:g} MB ({size:,} bytes)"
        )
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None


def compute_digest(*parts: object) -> str:
    """Return a truncated SHA-256 of JSON values and bytes that is the same on every platform."""
    text = json.dumps(parts, sort_keys=True, default=lambda raw: hashlib.sha256(raw).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]
