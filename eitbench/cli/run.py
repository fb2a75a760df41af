"""The commands `run` and `cache`."""

import ctypes
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from eitbench.cli.options import (
    FitOnOption,
    JsonOption,
    LimitOption,
    OverridesOption,
    ScoredSplitOption,
    WorkspaceOption,
    expand_sweep,
)
from eitbench.cli.printing import print_json, print_results, print_table
from eitbench.errors import UsageError, make_unknown_name_error
from eitbench.io.files import resolve_workspace
from eitbench.tracking.tracker import Tracker

if TYPE_CHECKING:
    from eitbench.runner.resources import Resources
    from eitbench.runner.run import Run

STDOUT_DESCRIPTOR, STDERR_DESCRIPTOR = 1, 2

app = typer.Typer()


@app.command("run")
def run_entries(
    task: Annotated[list[str] | None, Option(help="Task names or TOML files.")] = None,
    suite: Annotated[
        str | None, Option(help="A suite or its TOML file, in place of tasks.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(help="Entries: NAME[:VARIANT], a path, or COMPLETER+RECONSTRUCTOR."),
    ] = None,
    preset: Annotated[
        str | None, Option(help="quick, standard or paper. Default: quick, or a suite file's own.")
    ] = None,
    seed: Annotated[list[int] | None, Option(help="Seeds. Default: 0.")] = None,
    overrides: OverridesOption = None,
    split: ScoredSplitOption = "test",
    fit_on: FitOnOption = None,
    limit: LimitOption = None,
    missing: Annotated[
        bool, Option("--missing", help="Skip the runs that have a published result.")
    ] = False,
    reuse: Annotated[
        bool,
        Option(
            "--reuse",
            help="Reuse fits and results of user code with equal source, settings and task.",
        ),
    ] = False,
    workspace: WorkspaceOption = None,
    address: Annotated[str | None, Option(help="A Ray cluster. Default: $RAY_ADDRESS.")] = None,
    serial: Annotated[bool, Option("--serial", help="Run in this process, without Ray.")] = False,
    cores: Annotated[int | None, Option(help="Use at most this many cores.")] = None,
    threads: Annotated[int | None, Option(help="Cores for each fit and prediction.")] = None,
    gpu_share: Annotated[float | None, Option(help="GPU share of a step; 0 for none.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a fit or prediction shard.")] = None,
    wait: Annotated[float, Option(help="Seconds to wait for a node that can hold a step.")] = 600,
    checkpoint_seconds: Annotated[float, Option(help="Seconds between checkpoints.")] = 60,
    tracking_uri: Annotated[str | None, Option(help="An MLflow server.")] = None,
    experiment: Annotated[
        str | None,
        Option(help="MLflow gets EXPERIMENT/TASK. Default: $EITBENCH_EXPERIMENT, or eitbench."),
    ] = None,
    no_tracking: Annotated[bool, Option("--no-tracking", help="Do not use MLflow.")] = False,
    site: Annotated[
        bool, Option(envvar="EITBENCH_SITE", help="Rebuild the workspace's leaderboard site.")
    ] = True,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list the planned results and their estimated cost.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Fit and score methods on tasks."""
    if no_tracking and tracking_uri:
        raise UsageError("--tracking-uri and --no-tracking exclude each other: give only one")
    request: dict[str, Any] = {
        "task": task or [],
        "method": method or [],
        "suite": suite,
        "preset": preset,
        "seed": seed or 0,
        "settings": expand_sweep(overrides),
        "split": split,
        "fit_on": fit_on,
        "limit": limit,
        "missing": missing,
        "reuse": reuse,
        "workspace": workspace,
    }
    resource_options: dict[str, Any] = {
        "serial": serial,
        "address": address,
        "cores": cores,
        "threads": threads,
        "gpu_share": gpu_share,
        "timeout": timeout,
        "wait": wait,
        "checkpoint_seconds": checkpoint_seconds,
    }
    with ExitStack() as stack:
        tracker = None
        if not (no_tracking or dry_run):
            tracker = Tracker(resolve_workspace(workspace), tracking_uri, experiment)
            stack.enter_context(tracker)
            tracker.preload_client()
        # Imported after the tracker has started, so that MLflow and torch load in parallel.
        from eitbench.runner.api import execute_run, validate_resources
        from eitbench.runner.request import plan_run

        resources = validate_resources(resource_options)
        with _redirect_stdout_to_stderr():
            planned_run = plan_run(**request, resources=resources, isolate=not serial)
        if dry_run:
            return _print_plan(planned_run, resources, json)
        with _redirect_stdout_to_stderr():
            results = execute_run(planned_run, resources, request["settings"], tracker)
        print_results(results, json)
        if site:
            _update_site(workspace, json)
    if any(result.status == "failed" for result in results):
        raise typer.Exit(1)


@contextmanager
def _redirect_stdout_to_stderr() -> Iterator[None]:
    """Reserve standard output for results, against methods, compiled code and subprocesses."""
    sys.stdout.flush()
    original_descriptor = os.dup(STDOUT_DESCRIPTOR)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        c_library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
        c_library.fflush(None)  # the buffered output of compiled code
        os.dup2(original_descriptor, STDOUT_DESCRIPTOR)
        os.close(original_descriptor)


def _update_site(workspace: Path | None, as_json: bool) -> None:
    from eitbench.leaderboard.site.build import build_site

    try:
        front_page = build_site(resolve_workspace(workspace) / "site", workspace)
    except UsageError as error:
        warnings.warn(f"the leaderboard was not updated: {error}", stacklevel=1)
    else:
        print(f"Leaderboard: {front_page}", file=sys.stderr if as_json else None)


def _print_plan(planned_run: "Run", resources: "Resources", as_json: bool) -> None:
    """Print the planned results, and the estimated time, memory and disk space."""
    from eitbench.runner.planning.forecast import format_bytes, format_rounded_duration
    from eitbench.runtime.machine import count_usable_cores

    rows = []
    for spec in planned_run.specs:
        row = planned_run.results.get(spec, spec.template).row()
        if spec.goal and spec not in planned_run.results:
            row["status"] = "planned"
        rows.append(row)
    if as_json:
        print_json(rows)
    else:
        header = ["task", "entry", "preset", "seed", "status", "cached"]
        notes = [", ".join(spec.template.departures) for spec in planned_run.specs]
        table = [[*map(row.get, header), note] for row, note in zip(rows, notes, strict=True)]
        print_table("", [*header, ""], table)

    step_counts = Counter(step.kind for step in planned_run.steps)
    summary = ", ".join(f"{count} {kind}" for kind, count in step_counts.items())
    lines = [f"Steps to run: {summary or 'none'}"]
    if planned_run.steps:
        forecast, cores = planned_run.forecast, resources.cores or count_usable_cores()
        time_line = f"Time: about {format_rounded_duration(forecast.core_seconds)} of one core"
        if resources.is_local and not resources.serial and cores > 1:
            wall_time = format_rounded_duration(forecast.estimate_wall_seconds(cores))
            time_line += f", or {wall_time} on {cores} cores"
        memory_line = f"Memory: about {format_bytes(forecast.memory)} for the largest step"
        lines += [time_line, memory_line, f"Disk: about {format_bytes(forecast.disk)}"]
    print(*lines, sep="\n", file=sys.stderr if as_json else None)


@app.command("cache")
def manage_cache(
    prune: Annotated[bool, Option("--prune", help="Delete cached steps, never results.")] = False,
    kind: Annotated[str | None, Option(help="Prune only this kind of step, such as fit.")] = None,
    older_than: Annotated[
        float, Option(metavar="DAYS", help="Prune only steps older than this.")
    ] = 0,
    workspace: WorkspaceOption = None,
    json: JsonOption = False,
) -> None:
    """Show the cache's disk usage by kind of step, or prune the cache."""
    from eitbench.runner.steps.cache import KINDS, Cache

    cache = Cache(resolve_workspace(workspace))
    if kind is not None and kind not in KINDS:
        raise make_unknown_name_error("kind", kind, KINDS)
    if prune:
        print(f"Freed {cache.prune(kind or '*', older_than) / 1e6:,.1f} MB", file=sys.stderr)
    usage = cache.measure_usage().most_common()
    if json:
        return print_json([{"kind": name, "bytes": size} for name, size in usage])
    print_table(
        str(cache.directory), ["kind", "MB"], [(name, f"{size / 1e6:,.1f}") for name, size in usage]
    )
