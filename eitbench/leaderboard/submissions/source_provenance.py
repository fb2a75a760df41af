"""Identifies the code behind a result: its origin, its version, and its files' hashes."""

import hashlib
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from eitbench.errors import format_name_list
from eitbench.loading.discovery import list_built_in_methods
from eitbench.loading.source import Source
from eitbench.results.command import format_command
from eitbench.results.schema import MethodRecord, Result
from eitbench.results.versions import is_current


def list_user_methods(result: Result) -> list[MethodRecord]:
    """List the methods of `result` that are not built in."""
    built_in_names = {listing.name for listing in list_built_in_methods()}
    return [method for method in result.methods if method.name not in built_in_names]


def check_versions(result: Result) -> Iterator[str]:
    """Yield a message for each built-in method whose installed version did not make `result`."""
    installed = {listing.name: listing.version for listing in list_built_in_methods()}
    for method in result.methods:
        if not is_current(method, installed):
            stored = f"version {method.version}" if method.version else "an unreleased version"
            yield (
                f"the result has {stored} of {method.name}, but version "
                f"{installed[method.name]} is installed. Run: {format_command(result)}"
            )


def find_committed_revision(methods: list[MethodRecord]) -> str | None:
    """Return the working directory's HEAD commit if it has the methods' files as they were run."""
    with suppress(OSError, subprocess.CalledProcessError):
        paths = _run_git("ls-tree", "-rz", "--full-tree", "--name-only", "HEAD").split(b"\0")

        def is_committed(name: str, sha256: str) -> bool:
            candidates = [path for path in paths if (b"/" + path).endswith(f"/{name}".encode())]
            contents = (_run_git("show", b"HEAD:" + path) for path in candidates)
            return any(hashlib.sha256(content).hexdigest() == sha256 for content in contents)

        files = [item for method in methods for item in (method.files or {}).items()]
        if files and all(is_committed(name, sha256) for name, sha256 in files):
            return _run_git("rev-parse", "HEAD").decode().strip()
    return None


def format_fetch_instructions(claim: Result, method: MethodRecord) -> str:
    """Tell a maintainer where to get the code of `method`, and how to pass it to `verify`."""
    about = claim.about
    if about is None or not about.code:
        return f"the submission has no URL for the code of {method.name}"
    files = format_name_list(list(method.files or ())) or f"the code of {method.name}"
    revision = f" at revision {about.revision}" if about.revision else ""
    action = f"pass --method {method.path}" if method.path else "install it, or pass --method PATH"
    return f"fetch {files} from {about.code}{revision}, read it, and {action}"


def compare_source_files(claimed: MethodRecord, source: Source) -> Iterator[str]:
    """Yield how the files of `source` differ from those that `claimed` lists, if it lists any."""
    if claimed.files is None:
        return
    expected, actual = claimed.files, source.listed_files
    names_by_difference = {
        "modified since the submission": [
            name for name in actual if name in expected and actual[name] != expected[name]
        ],
        "missing": [name for name in expected if name not in actual],
        "not submitted": [name for name in actual if name not in expected],
    }
    for difference, names in names_by_difference.items():
        if names:
            yield f"{difference}: {format_name_list(names)}"


def _run_git(*arguments: str | bytes) -> bytes:
    return subprocess.check_output(["git", *arguments], stderr=subprocess.DEVNULL)
