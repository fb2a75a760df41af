"""The commands `table` and `plot`, which produce tables and figures for a paper."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from eitbench.cli.options import (
    PresetOption,
    ScoredSplitOption,
    TaskOption,
    WorkspaceOption,
    expand_sweep,
)
from eitbench.errors import UsageError
from eitbench.io.files import check_output_path, resolve_workspace, write_file

app = typer.Typer()


@app.command("table")
def write_tables(
    task: Annotated[list[str] | None, typer.Option(help="Task names or TOML files.")] = None,
    suite: Annotated[str | None, typer.Option(help="A suite, instead of tasks.")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Show only these entries.")] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="ENTRY|TASK|ENTRY@TASK",
            help="Add each score's paired difference from this baseline, with its interval and p.",
        ),
    ] = None,
    metric: Annotated[list[str] | None, typer.Option(help="Show only these metrics.")] = None,
    preset: Annotated[str | None, typer.Option(help="Show only this preset.")] = None,
    split: ScoredSplitOption = "test",
    format: Annotated[
        Literal["markdown", "latex", "csv", "json"], typer.Option(help="The output format.")
    ] = "markdown",
    out: Annotated[Path | None, typer.Option(help="A file, instead of standard output.")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Print published scores and your own, with intervals, paired tests and caveats."""
    from eitbench.cli.inputs import list_report_inputs
    from eitbench.leaderboard.ranking.board import load_board
    from eitbench.leaderboard.tables.latex import render_latex
    from eitbench.leaderboard.tables.layouts import RowFilter
    from eitbench.leaderboard.tables.markdown import render_markdown
    from eitbench.leaderboard.tables.records import render_csv, render_json
    from eitbench.leaderboard.tables.selection import select_tables

    tasks, entries, workspace = task or [], tuple(method or ()), resolve_workspace(workspace)
    if out:
        references = [*tasks, *entries, *([against] if against else [])]
        check_output_path(out, list_report_inputs(references, workspace, suite))
    row_filter = RowFilter(entries, preset, split, tuple(metric or ()))
    tables = select_tables(load_board(workspace), tasks, suite, row_filter, against)
    renderers = {
        "markdown": render_markdown,
        "latex": render_latex,
        "csv": render_csv,
        "json": render_json,
    }
    text = renderers[format](tables)
    if out:
        write_file(out, text.encode())
        print(out)
    else:
        print(text, end="")


@app.command("plot")
def write_figure(
    task: TaskOption,
    out: Annotated[Path, typer.Option(help="A .pdf, .png or .svg file.")],
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Entries, each optionally with @PRESET or @TASK. Without any, draw the data."
        ),
    ] = None,
    titles: Annotated[
        list[str] | None,
        typer.Option("--title", help="Column titles, one for each --method. Default: the entry."),
    ] = None,
    samples: Annotated[
        list[int] | None, typer.Option(metavar="N", help="Indices from 0. Default: the first four.")
    ] = None,
    split: ScoredSplitOption = "test",
    preset: PresetOption = "quick",
    seed: Annotated[int, typer.Option(help="The seed of the fits.")] = 0,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="METHOD.SETTING=VALUE", help="Override a setting."),
    ] = None,
    errors: Annotated[bool, typer.Option(help="Draw each prediction's error below it.")] = True,
    terminals: Annotated[
        bool, typer.Option(help="Mark the boundary nodes or electrodes that were observed.")
    ] = True,
    zoom: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(metavar="LEFT RIGHT BOTTOM TOP", help="Enlarge this region of each image."),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Draw entries' predictions beside the truth. An entry without a stored fit is fitted first."""
    from eitbench.cli.inputs import list_report_inputs

    settings, *other_settings = expand_sweep(overrides)
    if other_settings:
        raise UsageError(f"--set: a figure takes one value for each setting, got {overrides}")
    check_output_path(
        out, list_report_inputs([task, *(method or [])], resolve_workspace(workspace))
    )

    from eitbench.runner.plot import plot_entries

    plot_entries(
        task,
        method or [],
        out,
        titles=titles or (),
        samples=samples or (),
        split=split,
        preset=preset,
        seed=seed,
        settings=settings,
        show_errors=errors,
        mark_terminals=terminals,
        zoom=zoom,
        workspace=workspace,
    )
    print(out)
