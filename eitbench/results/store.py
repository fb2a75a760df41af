"""Reads and writes result files: `<task>/<stem>.json`, with previews in `<stem>.png`."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from eitbench.errors import (
    UsageError,
    get_first_line,
    make_unknown_name_error,
    make_validation_error,
)
from eitbench.io.files import BUNDLED_DIRECTORY, read_file, resolve_workspace, write_file
from eitbench.results.schema import Result
from eitbench.results.versions import add_missing_versions
from eitbench.tasks.catalog import get_published_tasks

PUBLISHED_RESULTS_DIRECTORY = BUNDLED_DIRECTORY / "leaderboard" / "results"
MAX_RESULT_BYTES = 2_000_000


def get_score_path(directory: Path, result: Result) -> Path:
    """Return the path that `result` has below `directory` unless it failed."""
    return directory / result.task / f"{result.stem}.json"


def get_result_path(directory: Path, result: Result) -> Path:
    """Return the path of `result`. A failure has its own suffix, so it never replaces scores."""
    path = get_score_path(directory, result)
    return path.with_suffix(".failed.json") if result.status == "failed" else path


def get_entry_name(path: Path) -> str:
    """Return the entry of a result file, from its name alone."""
    return path.name.partition(".")[0].replace("@", ":")


def encode_result(result: Result) -> bytes:
    """Serialise `result`, or raise a `UsageError` if its file could not be read back."""
    subject = f"the result of {result.entry} on {result.task}"
    try:
        content = result.model_dump_json(exclude_none=True).encode() + b"\n"
    except ValueError as error:
        raise UsageError(f"{subject}: {get_first_line(error)}") from None
    if len(content) > MAX_RESULT_BYTES:
        raise UsageError(
            f"{subject}: larger than the limit of {MAX_RESULT_BYTES / 1e6:g} MB "
            f"({len(content):,} bytes): keep large values out of the method's settings"
        )
    _decode_result(content, subject)
    return content


def save_result(directory: Path, result: Result, previews: bytes | None = None) -> None:
    """Write `result` and its `previews` PNG below `directory`, and delete obsolete failures."""
    path, content = get_result_path(directory, result), encode_result(result)
    if previews:
        write_file(path.with_suffix(".png"), previews)
    write_file(path, content)
    result._path = path
    delete_superseded_failures(directory, result)


def delete_superseded_failures(directory: Path, result: Result) -> None:
    """Delete the files of the entry's failures that `result` supersedes."""
    entry = result.stem.partition(".")[0]
    for path in (directory / result.task).glob(f"{entry}.*failed.json"):
        with suppress(UsageError, OSError):
            if path != result.path and _is_superseded(read_result(path), result):
                path.unlink()


def _is_superseded(failure: Result, result: Result) -> bool:
    if failure.fingerprint != result.fingerprint:
        return False
    # A failure on import has no key, and its file name has no preset, seed or settings.
    failed_on_import = not failure.key
    failed_hashes = [method.hash for method in failure.methods]
    code_has_changed = failed_hashes != [method.hash for method in result.methods]
    return failed_on_import or code_has_changed or failure.stem == result.stem


def read_result(path: Path) -> Result:
    """Read a result file, or raise a `UsageError` if it is malformed or mismatches its task."""
    result = _decode_result(read_file(path, MAX_RESULT_BYTES), path)
    result._path, result._cached = path, True
    return result


def _decode_result(content: bytes, subject: object) -> Result:
    try:
        result = add_missing_versions(Result.model_validate_json(content, strict=True))
    except ValidationError as error:
        raise make_validation_error(subject, error) from None
    task = result.definition or get_published_tasks().get(result.task)
    if task is None:
        raise UsageError(
            f"{subject}: {make_unknown_name_error('task', result.task, get_published_tasks())}"
        )
    if result.fingerprint != task.fingerprint:
        raise UsageError(
            f"{subject}: its fingerprint is {result.fingerprint}, but that of {task.name} "
            f"is {task.fingerprint}: it was scored on other data"
        )
    if result.metrics and result.ranking_metric not in result.metrics:
        raise UsageError(f"{subject}: it lacks {result.ranking_metric}, its ranking metric")
    expected_count = result.limit or len(task.dataset.get_indices(result.split))
    for name, values in result.samples.items():
        if len(values) != expected_count:
            raise UsageError(f"{subject}: {name} has {len(values)} samples, not {expected_count}")
    return result


def read_results(
    directory: Path, task: str | None = None, read: Callable[[Path], Result] = read_result
) -> list[Result]:
    """Read the results below `directory` with `read`. An invalid file is skipped with a warning."""
    results = []
    for path in sorted(directory.glob(f"{task or '*'}/*.json")):
        try:
            results.append(read(path))
        except UsageError as error:
            warnings.warn(f"refused {error}", stacklevel=2)
    return results


def load_results(
    workspace: str | Path | None = None, published: bool = False, task: str | None = None
) -> list[Result]:
    """Load the results of a workspace, or the published ones.

    Args:
        workspace: The workspace directory. The default is `$EITBENCH_WORKSPACE`, or `.eitbench`.
        published: Whether to load the leaderboard's results instead of the workspace's.
        task: The name of the only task whose results are loaded. None loads all tasks.

    Returns:
        The results, sorted by task and file name. An invalid file is skipped with a warning.

    Raises:
        UsageError: If `task` is neither published nor among the results.

    Example:
        >>> results = eitbench.load_results(published=True, task="disks-full")
        >>> errors = {result.entry: result.metrics["re"] for result in results if result.ranked}
        >>> errors["mean"] < errors["background"]
        True
    """
    directory = (
        PUBLISHED_RESULTS_DIRECTORY if published else resolve_workspace(workspace) / "results"
    )
    task_names = {*get_published_tasks(), *(path.name for path in directory.glob("*"))}
    if task is not None and task not in task_names:
        raise make_unknown_name_error("task", task, task_names)
    return read_results(directory, task)
