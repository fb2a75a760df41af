"""`leaderboard/verified.json`: the published result files that the maintainers have reproduced.

The record is separate from the results, so that a submission cannot mark itself as verified. Each
file has one line with a hash of its content. `format` is the last key, so that every other line
ends in a comma and git can merge two records by taking the union of their lines.
"""

import json
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.io.files import compute_digest, write_file

RECORD_FORMAT = 1
#: Pairs of a relative path and a content hash. After a merge, one path may have two hashes.
VerifiedRecord = set[tuple[str, str]]


def read_verified_record(results_directory: Path) -> VerifiedRecord:
    """Read the record beside `results_directory`. A missing record is empty."""
    path = _get_record_path(results_directory)
    if not path.exists():
        return set()
    try:
        pairs = json.loads(path.read_bytes(), object_pairs_hook=set)
    except (ValueError, TypeError, RecursionError):
        pairs = None
    # Another program's file of this name is rejected, since recording would overwrite it.
    if not isinstance(pairs, set) or not all(_is_record_line(*pair) for pair in pairs):
        raise UsageError(
            f"{path} is not a JSON table of result files and their hashes: restore or move it"
        )
    for key, value in pairs:
        if key == "format" and value != RECORD_FORMAT:
            raise UsageError(
                f"{path} has format {value}, but this version reads records of format "
                f"{RECORD_FORMAT}: upgrade eitbench"
            )
    return pairs - {("format", RECORD_FORMAT)}


def is_verified(file: Path, record: VerifiedRecord) -> bool:
    """Return whether `record` has the result `file` with its present content."""
    return _make_record_line(file) in record


def mark_verified(file: Path) -> None:
    """Add a result `file` to the record, and drop its earlier hashes and all deleted files."""
    results_directory = file.resolve().parent.parent
    new_name, new_hash = _make_record_line(file)
    lines = [
        (name, content_hash)
        for name, content_hash in read_verified_record(results_directory)
        if name != new_name and (results_directory / name).exists()
    ]
    pairs = [*sorted([*lines, (new_name, new_hash)]), ("format", RECORD_FORMAT)]
    text = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in pairs)
    write_file(_get_record_path(results_directory), f"{{\n{text}\n}}\n".encode())


def _is_record_line(key: str, value: object) -> bool:
    return key == "format" or (key.endswith(".json") and "/" in key and isinstance(value, str))


def _get_record_path(results_directory: Path) -> Path:
    return results_directory.with_name("verified.json")


def _make_record_line(file: Path) -> tuple[str, str]:
    return "/".join(file.resolve().parts[-2:]), compute_digest(file.read_bytes())
