"""Finds methods by parsing their source, so that listing them imports none of them."""

import ast
import os
import re
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import TypeGuard

from eitbench.errors import UsageError, make_unknown_name_error
from eitbench.io.files import BUNDLED_DIRECTORY, read_file

MAX_NAME_LENGTH = 40
MAX_PYTHON_FILE_BYTES = 5_000_000
_NAME_PATTERN = re.compile(r"[a-z0-9]+([_-][a-z0-9]+)*")
_NON_METHOD_BASES = "Module", "Settings", "Enum"  # their subclasses may have a `name` too


@dataclass(frozen=True)
class Listing:
    """What is known of a method without importing it.

    Attributes:
        name: The method's name.
        kind: "reconstructor" or "completer".
        summary: The first line of the class's docstring.
        variants: The names of its variants.
        class_name: The name of its class.
        file: The file that defines the class.
        directory: The directory whose files all belong to the method, if it is not a single file.
        module: The import name of an installed method.
        version: The `version` that the class declares as a literal, by default 1.
    """

    name: str
    kind: str
    summary: str
    variants: tuple[str, ...]
    class_name: str
    file: Path
    directory: Path | None = None
    module: str | None = None
    version: int = 1


def list_methods() -> list[Listing]:
    """List the built-in methods, and those that installed packages add, without importing any.

    Returns:
        One listing for each method, sorted by name. It has the method's `name`, `kind`,
        `summary`, `variants` and `version`.

    Example:
        >>> import eitbench
        >>> {listing.name: listing.kind for listing in eitbench.list_methods()}["irgn"]
        'reconstructor'
    """
    listings = {
        listing.name: listing for listing in [*_list_installed_methods(), *list_built_in_methods()]
    }
    return sorted(listings.values(), key=lambda listing: listing.name)


@cache
def list_built_in_methods() -> list[Listing]:
    """List the methods in `methods/`."""
    directories = sorted(
        path for path in (BUNDLED_DIRECTORY / "methods").iterdir() if path.is_dir()
    )
    return [listing for directory in directories for listing in _scan_directory(directory)]


def find_method(reference: str) -> Listing:
    """Find a method by its name, or by the path of its file or directory."""
    listings = {listing.name: listing for listing in list_built_in_methods()}
    if reference not in listings:  # reading the entry points takes longer
        listings = {listing.name: listing for listing in list_methods()}
    if reference in listings:
        return listings[reference]
    path = Path(reference).expanduser()
    if reference and path.exists():
        return _find_method_at(path, reference)
    if path.suffix == ".py" or os.sep in reference:
        raise UsageError(f"method {reference!r}: no such file or directory")
    if (file := get_method_path(reference)).is_file():
        raise UsageError(f"unknown method {reference!r}: name your own by its file, {file}")
    raise make_unknown_name_error("method", reference, listings)


def get_method_path(name: str) -> Path:
    """Return the path at which `eitbench new` writes the method `name`."""
    return Path(name.replace("-", "_") + ".py")


def check_new_name(name: str) -> None:
    """Raise a UsageError unless `name` is a valid method name that no listed method has."""
    check_name(name)
    if name in {listing.name for listing in list_methods()}:
        raise UsageError(f"there is already a method named {name}: choose another name")


def check_name(name: str) -> None:
    """Raise a UsageError unless `name` is a valid method name."""
    if not _NAME_PATTERN.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"{name!r} cannot name a method: "
            f"use up to {MAX_NAME_LENGTH} lower-case letters and digits, joined by - or _"
        )


def parse_source(file: Path) -> ast.Module:
    """Parse a Python file, raising a UsageError if it is too large or invalid."""
    try:
        return ast.parse(read_file(file, MAX_PYTHON_FILE_BYTES), filename=str(file))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid Python: {error}") from None


def _find_method_at(path: Path, reference: str) -> Listing:
    listings = _scan_directory(path.resolve()) if path.is_dir() else _scan_file(path.resolve())
    if len(listings) > 1:  # prefer the method that is named after the file or directory
        expected_name = path.stem.replace("_", "-")
        listings = [listing for listing in listings if listing.name == expected_name] or listings
    if len(listings) != 1:
        names = ", ".join(listing.name for listing in listings) or "none"
        raise UsageError(
            f"{reference} must define one Reconstructor or Completer with a literal "
            f'`name = "..."`, but has {names}'
        )
    return listings[0]


def _scan_directory(directory: Path) -> list[Listing]:
    files = sorted(directory.glob("*.py"))
    return [replace(listing, directory=directory) for file in files for listing in _scan_file(file)]


def _scan_file(file: Path) -> list[Listing]:
    classes = [node for node in parse_source(file).body if isinstance(node, ast.ClassDef)]
    return [listing for node in classes if (listing := _parse_class(node, file))]


def _parse_class(node: ast.ClassDef, file: Path) -> Listing | None:
    """Return the listing of a class, or None if it is not a method with a literal name."""
    if not node.bases or ast.unparse(node.bases[0]).endswith(_NON_METHOD_BASES):
        return None
    attributes = _get_class_attributes(node)
    name, version = _get_constant(attributes.get("name")), _get_constant(attributes.get("version"))
    if not isinstance(name, str):
        return None
    check_name(name)
    function_names = [line.name for line in node.body if isinstance(line, ast.FunctionDef)]
    variants = attributes.get("variants")
    variant_keys = variants.keys if isinstance(variants, ast.Dict) else []
    return Listing(
        name=name,
        kind="completer" if "complete" in function_names else "reconstructor",
        summary=(ast.get_docstring(node) or "").partition("\n")[0],
        variants=tuple(str(key.value) for key in variant_keys if isinstance(key, ast.Constant)),
        class_name=node.name,
        file=file,
        version=version if is_valid_version(version) else 1,
    )


def is_valid_version(version: object) -> TypeGuard[int]:
    """Return whether `version` is a positive integer.

    A method that was written before `Method.version` existed may use that name for anything.
    """
    return type(version) is int and version >= 1


def _get_class_attributes(node: ast.ClassDef) -> dict[str, ast.expr | None]:
    attributes: dict[str, ast.expr | None] = {}
    for line in node.body:
        if isinstance(line, ast.Assign):
            attributes[ast.unparse(line.targets[0])] = line.value
        elif isinstance(line, ast.AnnAssign):
            attributes[ast.unparse(line.target)] = line.value
    return attributes


def _get_constant(node: ast.expr | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def _list_installed_methods() -> list[Listing]:
    points = entry_points(group="eitbench.methods")
    return [listing for point in points if (listing := _resolve_entry_point(point))]


def _resolve_entry_point(point: EntryPoint) -> Listing | None:
    # Only the top-level package is looked up: finding a submodule would import its parents.
    package, *submodules = point.module.split(".")
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return None
    directory, files = None, [Path(spec.origin)]
    if spec.submodule_search_locations:
        directory = Path(spec.origin).parent
        target = directory.joinpath(*submodules)
        target_file = target / "__init__.py" if target.is_dir() else target.with_suffix(".py")
        files = [target_file, *sorted(directory.rglob("*.py"))]  # it may only re-export the class
    for file in filter(Path.is_file, files):
        for listing in _scan_file(file):
            if point.attr in (None, listing.class_name):
                return replace(listing, directory=directory, module=point.module)
    return None
