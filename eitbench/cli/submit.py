"""The commands `new`, `check`, `submit`, `verify` and `publish`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from eitbench.cli.options import WorkspaceOption
from eitbench.errors import UsageError
from eitbench.io.files import resolve_workspace

if TYPE_CHECKING:
    from eitbench.leaderboard.submissions.rerun import Verdict
    from eitbench.results.schema import Result

app = typer.Typer()
CheckoutOption = Annotated[Path, Option(help="The directory of your clone of eitbench.")]


@app.command("new")
def create_method(
    name: Annotated[str, Argument(help="The name of the method, such as my-method.")],
    completer: Annotated[
        bool, Option("--completer", help="Write a completer instead of a reconstructor.")
    ] = False,
) -> None:
    """Write a small working method to start from."""
    from eitbench.leaderboard.submissions.new import create_method_file

    path = create_method_file(name, completer)
    print(f"Wrote {path}. Next:\n  eitbench check {path}")
    print(f"  eitbench run --task disks-submatrix-1pct --method {path} --split validation")
    print("Once its settings are tuned, omit --split to score the test set.")


@app.command("check")
def run_method_checks(
    method: Annotated[str, Argument(help="The name, file or directory of a method.")],
    task: Annotated[str | None, Option(help="Check it on a small copy of this task.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Test a method in seconds for defects that would invalidate a long run."""
    from eitbench.leaderboard.submissions.check import check_method

    for outcome in check_method(method, task):
        print("FAILED" if outcome.error else "ok    ", outcome.description, flush=True)
        if outcome.error:
            print(f"\n{outcome.remedy}\n\n{outcome.error}")
            raise typer.Exit(1)


@app.command("submit")
def submit_entries(
    entries: Annotated[list[str], Argument(help="Entry names, as `eitbench results` shows them.")],
    authors: Annotated[str, Option(help="The names of the method's authors.")],
    licence: Annotated[str, Option(help="The licence of the method's code.")] = "",
    code: Annotated[str, Option(help="The URL of the code.")] = "",
    revision: Annotated[
        str | None,
        Option(help="The code's commit or version. Default: HEAD, if it has the method's files."),
    ] = None,
    no_code: Annotated[bool, Option("--no-code", help="Declare the code unavailable.")] = False,
    paper: Annotated[str, Option(help="The URL of the paper.")] = "",
    description: Annotated[str, Option(help="A description for the method's page.")] = "",
    extra_data: Annotated[str, Option(help="Any training data besides the task's own.")] = "",
    checkout: CheckoutOption = Path(),
    task: Annotated[
        list[str] | None, Option(help="Submit only this task's results; repeatable.")
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Overwrite another submission.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Copy your results into a checkout, for a pull request."""
    from eitbench.leaderboard.submissions.submit import submit_results

    about_fields = {
        "authors": authors,
        "licence": licence,
        "code": code,
        "revision": revision,
        "no_code": no_code or None,
        "paper": paper,
        "description": description,
        "extra_data": extra_data,
    }
    paths = submit_results(entries, about_fields, checkout, task or (), workspace, replace)
    print(*paths, sep="\n")


@app.command("verify")
def verify_results(
    paths: Annotated[
        list[Path] | None, Argument(help="Files or directories. Default: all published results.")
    ] = None,
    rerun: Annotated[
        bool, Option("--rerun", help="Also run the code, on the public and a fresh test set.")
    ] = False,
    method: Annotated[
        list[str] | None, Option(help="The path of a submitted method's code; repeatable.")
    ] = None,
    record: Annotated[
        bool, Option("--record", help="Mark the results that pass the rerun as verified.")
    ] = False,
    serial: Annotated[bool, Option("--serial", help="Rerun without Ray.")] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Validate submitted result files, and optionally rerun them."""
    if (record or method) and not rerun:
        raise UsageError("--record and --method require --rerun")
    valid_results, invalid_count = _read_submitted_results(paths)
    print(f"{len(valid_results)} valid, {invalid_count} invalid")
    if not rerun:  # a rerun flags them
        _warn_of_outdated_results(valid_results)
    claims = [result for result in valid_results if rerun and result.status == "ok"]
    flagged_count = 0
    for claim in claims:
        try:
            if not _rerun_claim(claim, method or [], resolve_workspace(workspace), serial, record):
                flagged_count += 1
        except UsageError as error:
            print(f"error: {claim.path}: {error}", file=sys.stderr)
            invalid_count += 1
    if invalid_count or not valid_results:
        raise typer.Exit(2)
    if flagged_count:
        raise typer.Exit(1)


def _read_submitted_results(paths: list[Path] | None) -> "tuple[list[Result], int]":
    """Return the valid results and the number of invalid files, whose errors are printed."""
    from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY
    from eitbench.results.validation import find_submitted_files, read_published_result

    local_directory = Path("leaderboard", "results")
    default_path = local_directory if local_directory.is_dir() else PUBLISHED_RESULTS_DIRECTORY
    results, invalid_count = [], 0
    for file in find_submitted_files(paths or [default_path]):
        try:
            results.append(read_published_result(file))
        except UsageError as error:
            print(f"error: {error}", file=sys.stderr)
            invalid_count += 1
    return results, invalid_count


def _warn_of_outdated_results(results: "list[Result]") -> None:
    from eitbench.leaderboard.submissions.source_provenance import check_versions

    for result in results:
        for message in check_versions(result):
            warnings.warn(f"{result.path}: {message}", stacklevel=1)


def _rerun_claim(
    claim: "Result", method_paths: list[str], workspace: Path, serial: bool, record: bool
) -> bool:
    """Print the verdict on `claim`, and return whether it is verified."""
    from eitbench.leaderboard.submissions.rerun import verify_by_rerun
    from eitbench.results.verified import mark_verified

    verdict = verify_by_rerun(claim, method_paths, workspace, serial)
    _print_verdict(claim, verdict)
    if record and claim.path and not verdict.flags:
        mark_verified(claim.path)
    return not verdict.flags


@app.command("publish")
def publish_workspace(
    task: Annotated[list[str] | None, Option(help="Publish only these tasks' results.")] = None,
    suite: Annotated[str | None, Option(help="Publish only this suite's results.")] = None,
    method: Annotated[list[str] | None, Option(help="Publish only these entries' results.")] = None,
    preset: Annotated[str | None, Option(help="Skip the results of other presets.")] = None,
    checkout: CheckoutOption = Path(),
    fresh: Annotated[int, Option(min=25, help="The size of the fresh test set.")] = 100,
    serial: Annotated[bool, Option("--serial", help="Score without Ray.")] = False,
    cores: Annotated[int | None, Option(help="Use at most this many cores.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """For maintainers: verify cached fits of built-in methods, and publish their results."""
    from eitbench.leaderboard.submissions.publish import (
        ResultFilter,
        publish_results,
        select_unpublished,
    )
    from eitbench.leaderboard.submissions.submit import get_published_directory
    from eitbench.runner.api import validate_resources

    directory, workspace = get_published_directory(checkout), resolve_workspace(workspace)
    resources = validate_resources({"serial": serial, "cores": cores})
    selected = list(ResultFilter(task or (), suite, method or (), preset).read_results(workspace))
    if not selected:
        raise UsageError(
            f"{workspace} has no publishable results that match --task, --suite, --method and "
            "--preset: see `eitbench results`"
        )
    unpublished, flagged = select_unpublished(selected, directory), []

    def report_verdict(result: "Result", verdict: "Verdict") -> None:
        _print_verdict(result, verdict)
        if verdict.flags:
            flagged.append(result)

    publish_results(unpublished, workspace, directory, fresh, resources, report_verdict)
    published_count = len(unpublished) - len(flagged)
    unchanged_count = len(selected) - len(unpublished)
    print(f"{published_count} published, {unchanged_count} already there, {len(flagged)} flagged")
    if flagged:
        raise typer.Exit(1)


def _print_verdict(claim: "Result", verdict: "Verdict") -> None:
    scores = ", ".join(f"{label} {value:.4f}" for label, value in verdict.scores.items())
    summary = f"{claim.ranking_metric} {scores}" if scores else claim.status
    if verdict.matching_files:
        summary = f"as submitted: {verdict.matching_files}; {summary}"
    outcome = f"FLAGGED: {'; '.join(verdict.flags)}" if verdict.flags else "verified"
    print(f"{claim.path}: {summary}: {outcome}", flush=True)
