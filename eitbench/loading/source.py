"""A method's files as a value, which is hashed for the cache and sent to other machines."""

import ast
import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.io.files import BUNDLED_DIRECTORY, compute_digest, write_file
from eitbench.loading.discovery import Listing, list_built_in_methods, parse_source
from eitbench.results.truncation import truncate_text
from eitbench.runtime.libraries import find_imported_names, get_library_versions

MAX_SOURCE_BYTES = 500_000_000
MAX_LISTED_FILES = 500  # in a result; the source hash covers all files
#: The source hash of each unmodified built-in method, by name.
CHECKSUMS_PATH = BUNDLED_DIRECTORY / "methods" / "checksums.json"


@dataclass(frozen=True, eq=False)
class Source:
    """The content of a method's files, as it was when they were read."""

    listing: Listing
    root: Path
    files: dict[str, bytes]  # by POSIX path relative to `root`
    scratch_directory: Path | None = None  # that holds `root`, if the files are a copy
    pickle_hash: str | None = None  # of a class that was defined in memory

    @classmethod
    def read(cls, listing: Listing) -> "Source":
        """Read a method's directory, or its file and the modules beside it that it imports."""
        root = listing.directory or listing.file.parent
        paths = _list_files(root) if listing.directory else _list_file_and_helpers(listing.file)
        if (size := sum(path.stat().st_size for path in paths)) > MAX_SOURCE_BYTES:
            raise UsageError(
                f"{root}: the method's files take {size / 1e6:.0f} MB, "
                f"but are limited to {MAX_SOURCE_BYTES / 1e6:.0f} MB"
            )
        files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        return cls(listing, root, files)

    @cached_property
    def hash(self) -> str:
        """The hash of the files and the class name, which is the same on every machine."""
        return self.pickle_hash or compute_digest(self.files, self.listing.class_name)

    @cached_property
    def is_built_in(self) -> bool:
        """Whether these are the files of an unmodified built-in method. All else is user code."""
        return self.hash == _get_built_in_hash(self.listing.name)

    @property
    def has_built_in_name(self) -> bool:
        """Whether a built-in method has the same name."""
        return any(listing.name == self.listing.name for listing in list_built_in_methods())

    @property
    def paths(self) -> list[Path]:
        """The absolute path of each file."""
        return [self.root / name for name in self.files]

    @cached_property
    def listed_files(self) -> dict[str, str]:
        """The SHA-256 of each file that a result lists, Python files first."""
        names = sorted(self.files, key=lambda name: (not name.endswith(".py"), name))
        return {
            truncate_text(name): hashlib.sha256(self.files[name]).hexdigest()
            for name in names[:MAX_LISTED_FILES]
        }

    @cached_property
    def imported_names(self) -> set[str]:
        """The top-level names that the files import."""
        names: set[str] = set()
        for name, content in self.files.items():
            if name.endswith(".py"):
                with suppress(SyntaxError, ValueError, RecursionError):  # reported on import
                    names |= find_imported_names(ast.parse(content))
        return names

    @cached_property
    def library_versions(self) -> dict[str, str]:
        """The versions of the installed libraries that the files import."""
        local_names = {Path(name).parts[0].removesuffix(".py") for name in self.files}
        return get_library_versions(self.imported_names - local_names)

    @property
    def package(self) -> str:
        """The name of the package as which the files are imported."""
        if self.listing.module:
            return self.listing.module.partition(".")[0]
        return f"eitbench_method_{self.hash}"

    def materialise(self, scratch_directory: Path) -> "Source":
        """Return this source with a root on this machine.

        That is the installed package of an installed method, and otherwise a copy of the files
        below `scratch_directory`.
        """
        if self.listing.module:
            spec = find_spec(self.package)
            if spec is None or spec.origin is None:
                raise ModuleNotFoundError(f"No module named {self.package!r}", name=self.package)
            return replace(self, root=Path(spec.origin).parent)
        root = scratch_directory / self.hash
        for name, content in self.files.items():
            if not (root / name).exists():
                write_file(root / name, content)
        return replace(self, root=root, scratch_directory=scratch_directory)


def _get_built_in_hash(name: str) -> str | None:
    """Return the recorded hash of a built-in method or, without a record, that of its files."""
    if CHECKSUMS_PATH.exists():
        return json.loads(CHECKSUMS_PATH.read_bytes()).get(name)
    return next(
        (Source.read(listing).hash for listing in list_built_in_methods() if listing.name == name),
        None,
    )


def _list_files(directory: Path) -> list[Path]:
    """Return all files below `directory`, except Markdown, bytecode and hidden files."""

    def is_included(path: Path) -> bool:
        parts = path.relative_to(directory).parts
        is_hidden = any(part.startswith(".") or part == "__pycache__" for part in parts)
        return path.is_file() and not is_hidden and path.suffix != ".md"

    return sorted(filter(is_included, directory.rglob("*")))


def _list_file_and_helpers(file: Path) -> list[Path]:
    """Return `file`, and the modules and packages beside it that it imports, directly or not."""
    paths = [file]
    for path in paths:  # a breadth-first search: the loop extends the list
        if path.suffix == ".py":
            for name in sorted(find_imported_names(parse_source(path)) - {"eitbench"}):
                paths += [helper for helper in _find_sibling(file, name) if helper not in paths]
    return paths


def _find_sibling(file: Path, name: str) -> list[Path]:
    """Return the files of the module or package `name` in the directory of `file`."""
    module, package = file.with_name(f"{name}.py"), file.with_name(name)
    if module.is_file():
        return [module]
    return _list_files(package) if any(package.glob("*.py")) else []
