"""Lists the data files that a method reads from outside its own directory, for `eitbench check`."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from eitbench.io.files import BUNDLED_DIRECTORY, PACKAGE_DIRECTORY
from eitbench.loading.source import CHECKSUMS_PATH

SYSTEM_DIRECTORIES = "/dev", "/etc", "/proc", "/run", "/sys", "/usr/lib", "/usr/share"


@contextmanager
def record_external_reads(method_directory: Path) -> Iterator[list[Path]]:
    """Yield a list that, after the block, has the external data files which Python opened in it.

    A file is external unless it was written in the block, or belongs to `method_directory`, the
    operating system or a library. Use this only in a short-lived process: an audit hook cannot be
    removed.
    """
    read_paths: set[Path] = set()
    written_paths: set[Path] = set()

    def record_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            file, _, flags = arguments
            paths = written_paths if flags & (os.O_WRONLY | os.O_CREAT) else read_paths
            paths.add(Path(os.fsdecode(file)).absolute())

    sys.addaudithook(record_open)
    external_paths: list[Path] = []
    yield external_paths
    external_paths += sorted(
        path for path in read_paths - written_paths if _is_external(path, method_directory)
    )


def _is_external(path: Path, method_directory: Path) -> bool:
    provided_paths: list[str | Path] = [
        *(method_directory, PACKAGE_DIRECTORY, BUNDLED_DIRECTORY / "tasks", CHECKSUMS_PATH),
        *(sys.prefix, sys.base_prefix, site.getusersitepackages(), *site.getsitepackages()),
        *SYSTEM_DIRECTORIES,
    ]
    is_provided = any(
        candidate.is_relative_to(provided_path)
        for candidate in (path, path.resolve())
        for provided_path in provided_paths
    )
    is_code = path.suffix in (".py", ".pyc")
    return path.is_file() and not (is_provided or is_code or _is_in_library_cache(path))


def _is_in_library_cache(path: Path) -> bool:
    """Libraries keep their configuration and downloads in hidden directories of the home."""
    home = Path.home()
    return path.is_relative_to(home) and any(
        part.startswith(".") for part in path.relative_to(home).parts
    )
