"""`eitbench submit`: copies a workspace's results into a checkout, for a pull request."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from eitbench.errors import UsageError, make_unknown_name_error, make_validation_error
from eitbench.io.files import check_output_path, list_result_files, resolve_workspace
from eitbench.leaderboard.submissions.source_provenance import (
    check_versions,
    find_committed_revision,
    list_user_methods,
)
from eitbench.loading.discovery import list_built_in_methods
from eitbench.results import previews
from eitbench.results.command import format_command
from eitbench.results.schema import About, Result
from eitbench.results.store import get_entry_name, get_score_path, read_result, save_result
from eitbench.results.validation import read_publishable_result


def submit_results(
    entries: Sequence[str],
    about_fields: Mapping[str, object],
    checkout: Path,
    tasks: Sequence[str] = (),
    workspace: Path | None = None,
    replace: bool = False,
) -> list[Path]:
    """Copy the publishable results of `entries` into `checkout`, or none if one is rejected.

    Args:
        entries: The names of the entries.
        about_fields: The fields of `About`: the authors, the code's URL and so on.
        checkout: The root directory of a clone of eitbench.
        tasks: The tasks whose results are submitted. Empty selects all.
        workspace: The workspace that has the results.
        replace: Whether results submitted by other authors may be overwritten.

    Returns:
        The paths of the result files written.

    Raises:
        UsageError: If the description is invalid, an entry has no publishable result or only
            built-in methods, or a result cannot be rerun or would replace other authors' file.
    """
    directory = get_published_directory(checkout)
    about = _parse_about(about_fields)
    paths = list_result_files(resolve_workspace(workspace))
    paths = [path for path in paths if not tasks or path.parent.name in tasks]
    results = [result for entry in entries for result in _read_entry_results(entry, paths)]
    for result in results:
        _check_authorship(result)
        _check_reproducibility(result, about)
        if not replace:
            check_destination_owner(
                directory, result, about, "rename the method, or pass --replace"
            )
        check_output_path(get_score_path(directory, result), paths)
    return [
        copy_result(
            directory,
            result.model_copy(update={"command": format_command(result)}),
            _complete_about(about, result),
        )
        for result in results
    ]


def get_published_directory(checkout: Path) -> Path:
    """Return the directory of the published results in a clone of eitbench."""
    if not (checkout / "leaderboard").is_dir():
        raise UsageError(
            f"{checkout.resolve()} is not a checkout of eitbench: "
            "clone the repository, and pass its directory as --checkout"
        )
    return checkout / "leaderboard" / "results"


def check_destination_owner(directory: Path, result: Result, about: About, remedy: str) -> None:
    """Raise a `UsageError` if copying `result` would replace a file of other authors."""
    destination = get_score_path(directory, result)
    if not destination.exists():
        return
    existing = read_result(destination).about
    if existing is None or existing.authors != about.authors:
        authors = existing.authors if existing else "unknown authors"
        raise UsageError(f"{destination} belongs to another submission, by {authors}: {remedy}")


def prepare_for_publishing(result: Result, about: About) -> tuple[Result, bytes | None]:
    """Return `result` as it is published, and its reduced preview PNG if it has one."""
    layout, png = previews.reduce_for_publishing(result)
    return result.replace_fields(about=about, previews=layout), png


def copy_result(directory: Path, result: Result, about: About) -> Path:
    """Write the published form of `result` below `directory`, and return the path of its file."""
    published, png = prepare_for_publishing(result, about)
    save_result(directory, published, png)
    path = get_score_path(directory, result)
    if png is None:
        path.with_suffix(".png").unlink(missing_ok=True)  # the preview of the replaced result
    return path


def _parse_about(fields: Mapping[str, object]) -> About:
    try:
        about = About.model_validate(fields)
    except ValidationError as error:
        raise make_validation_error("the description", error) from None
    if about.no_code and (about.code or about.revision):
        raise UsageError("--no-code contradicts --code and --revision: omit one or the other")
    return about


def _read_entry_results(entry: str, paths: list[Path]) -> list[Result]:
    """Read the files of `entry` that `verify` accepts, and warn of the others."""
    results, errors = [], {}
    for path in paths:
        if get_entry_name(path) == entry:
            try:
                results.append(read_publishable_result(path))
            except UsageError as error:
                errors[path] = error
    if errors and not results:
        raise next(iter(errors.values()))
    if not results:
        raise make_unknown_name_error(
            "entry among your results:", entry, {get_entry_name(path) for path in paths}
        )
    for path, rejection in errors.items():
        if ".validation" not in path.suffixes:  # validation results are skipped silently
            warnings.warn(f"skipped {rejection}", stacklevel=3)
    return results


def _check_authorship(result: Result) -> None:
    names = {method.name for method in result.methods} or {result.entry}
    if names <= {listing.name for listing in list_built_in_methods()}:
        raise UsageError(
            f"{result.entry} has only built-in methods, so it cannot be submitted as your own: "
            "submit an entry with a method of yours. Maintainers use `eitbench publish`"
        )


def _check_reproducibility(result: Result, about: About) -> None:
    if outdated := next(check_versions(result), None):
        raise UsageError(f"{result.entry} on {result.task}: {outdated}")
    if about.no_code or not (methods := list_user_methods(result)):
        return
    if not (about.code and about.licence):
        raise UsageError(
            f"the code of {result.entry} is needed to verify it: pass --code URL and "
            "--licence NAME, or pass --no-code, which its rows will then show"
        )
    for method in methods:
        if method.files == {}:
            raise UsageError(
                f"{method.name} was run as a class in memory, so it has no source files: "
                "run it from a file, or pass --no-code"
            )


def _complete_about(about: About, result: Result) -> About:
    """Fill in `no_code` for a result scored from an answer file, or the `revision` from git."""
    if not result.methods and not (about.code or about.no_code):
        warnings.warn(
            f"{result.entry} will be shown as having no code: pass --code and --licence, "
            "or --no-code to confirm it",
            stacklevel=1,
        )
        return about.replace_fields(no_code=True)
    if about.no_code or about.revision or not (methods := list_user_methods(result)):
        return about
    if revision := find_committed_revision(methods):
        return about.replace_fields(revision=revision)
    warnings.warn(
        f"no revision is recorded for {result.entry}, since the HEAD commit here lacks "
        "its files as they were run: commit them and submit again, or pass --revision",
        stacklevel=1,
    )
    return about
