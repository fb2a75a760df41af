"""Distinguishes installed libraries from local modules, and reads their versions."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec
from pathlib import Path

from eitbench.io.files import PACKAGE_DIRECTORY

#: The distribution name of each library with which the harness computes, by import name.
NUMERICAL_LIBRARIES = {
    "numpy": "numpy",
    "scipy": "scipy",
    "skimage": "scikit-image",
    "torch": "torch",
}
_HARNESS_PACKAGES = {"eitbench", "pydantic", *NUMERICAL_LIBRARIES}


def get_numerical_versions() -> dict[str, str]:
    """Return the version of each library with which the harness computes."""
    return {name: metadata.version(name) for name in NUMERICAL_LIBRARIES.values()}


def get_library_versions(import_names: Iterable[str]) -> dict[str, str]:
    """Return the versions of the distributions of these names, and of their requirements.

    The harness's own libraries, which are in every cache key, are omitted.
    """
    versions: dict[str, str] = {}
    pending = sorted(set(import_names) - sys.stdlib_module_names)
    while pending:
        name = pending.pop()
        if name in versions or name in _HARNESS_PACKAGES:
            continue
        with suppress(metadata.PackageNotFoundError):  # a local module, or for another platform
            distribution = metadata.distribution(name)
            versions[name] = distribution.version
            requirements = [line for line in distribution.requires or [] if "extra ==" not in line]
            pending += [re.split(r"[^\w.-]", line)[0] for line in requirements]
    return versions


def find_imported_names(tree: ast.Module) -> set[str]:
    """Return the first component of each name that a module imports, relative imports included."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
        elif isinstance(node, ast.Import | ast.ImportFrom):  # `from . import helper` too
            names.update(alias.name for alias in node.names)
    return {name.partition(".")[0] for name in names} - {"*"}


def list_installed_directories() -> list[Path]:
    """Return the directories of the standard library, of eitbench and of installed libraries."""
    directories: list[str | None] = [
        str(PACKAGE_DIRECTORY),
        sysconfig.get_path("stdlib"),
        *filter(_has_distributions, sys.path),
    ]
    # Even from a source build outside those, these can be imported only once in a process.
    directories += [get_module_path(sys.modules.get(name)) for name in _HARNESS_PACKAGES]
    return [Path(directory).absolute() for directory in directories if directory]


def is_below(path: str, directories: Iterable[Path]) -> bool:
    """Return whether `path` is one of `directories` or lies below one."""
    return any(map(Path(path).absolute().is_relative_to, directories))


def get_module_path(module: object) -> str | None:
    """Return the file of an imported module or the directory of a package, if it has one."""
    spec = getattr(module, "__spec__", None)
    if not isinstance(spec, ModuleSpec):
        return None
    if spec.submodule_search_locations:
        return next(iter(spec.submodule_search_locations))
    return spec.origin if spec.has_location else None


@cache
def _has_distributions(directory: str) -> bool:
    return any(Path(directory).glob("*.dist-info"))
