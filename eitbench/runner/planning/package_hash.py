"""The hash of eitbench itself, which is part of every cache key."""

from functools import cache

from eitbench.io.files import PACKAGE_DIRECTORY, compute_digest
from eitbench.runtime.libraries import get_numerical_versions

HASHED_SUFFIXES = ".py", ".npz", ".toml"


@cache
def compute_package_hash() -> str:
    """Hash the package's code and data files, and the versions of its numerical libraries."""
    files = {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): path.read_bytes()
        for path in PACKAGE_DIRECTORY.rglob("*")
        if path.suffix in HASHED_SUFFIXES and not path.is_relative_to(PACKAGE_DIRECTORY / "bundled")
    }
    return compute_digest(files, get_numerical_versions())
