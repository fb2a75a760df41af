"""The commands `export`, `predict` and `score`, which exchange data and answers as files."""

import warnings
from pathlib import Path
from typing import Annotated, Literal

import typer

from eitbench.cli.options import (
    FitOnOption,
    JsonOption,
    LimitOption,
    OverridesOption,
    PresetOption,
    ScoredSplitOption,
    TaskOption,
    WorkspaceOption,
    expand_sweep,
)
from eitbench.cli.printing import print_json, print_results
from eitbench.errors import UsageError
from eitbench.io.files import resolve_workspace

app = typer.Typer()
SplitOption = Annotated[Literal["train", "validation", "test"], typer.Option(help="The split.")]
OutputOption = Annotated[Path, typer.Option(help="The .npz or .mat file to write.")]


@app.command("export")
def export_split(
    task: TaskOption,
    split: SplitOption,
    out: OutputOption,
    limit: LimitOption = None,
    workspace: WorkspaceOption = None,
    device: Annotated[
        str, typer.Option(help="Where the forward problems are solved: cpu, cuda or cuda:INDEX.")
    ] = "cpu",
) -> None:
    """Write a split's mesh, phantoms and measurements."""
    from eitbench.evaluation.export_size import check_minimum_export_size
    from eitbench.tasks.catalog import load_task

    definition = load_task(task)
    check_minimum_export_size(definition, split, out, limit)  # before the slow import of torch
    from eitbench.evaluation.exchange import export

    export(definition, split, out, limit, workspace, device=device)
    print(out)


@app.command("predict")
def predict_split(
    task: TaskOption,
    method: Annotated[
        str, typer.Option(help="An entry, or the file of a saved model, whose code is executed.")
    ],
    out: OutputOption,
    split: SplitOption = "test",
    preset: PresetOption = "quick",
    seed: Annotated[int, typer.Option(help="The seed of the fit and the predictions.")] = 0,
    overrides: OverridesOption = None,
    fit_on: FitOnOption = None,
    limit: LimitOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write an entry's answers to a split, as the arrays that `score` reads."""
    settings, *other_combinations = expand_sweep(overrides)
    if other_combinations:
        raise UsageError(
            f"predict writes one file, but --set gives {1 + len(other_combinations)} combinations: "
            "pass each setting once"
        )
    from eitbench.runner.predict_command import write_predictions

    write_predictions(
        task,
        method,
        split=split,
        preset=preset,
        seed=seed,
        settings=settings,
        fit_on=fit_on,
        limit=limit,
        out=out,
        workspace=workspace,
    )
    print(out)


@app.command("score")
def score_file(
    task: TaskOption,
    file: Annotated[
        Path,
        typer.Argument(help="A .npz or .mat file with `image`, `draws`, `classes` or `completed`."),
    ],
    name: Annotated[
        str | None, typer.Option(help="Save the result under this method name.")
    ] = None,
    split: ScoredSplitOption = "test",
    limit: LimitOption = None,
    workspace: WorkspaceOption = None,
    json: JsonOption = False,
) -> None:
    """Score answers to a task's test or validation samples."""
    from eitbench.evaluation.answer_files import FINGERPRINT_ARRAY
    from eitbench.evaluation.exchange import score_answer_file
    from eitbench.loading.discovery import check_new_name
    from eitbench.results.store import save_result
    from eitbench.tasks.catalog import load_task

    if name is not None:
        check_new_name(name)
    workspace = resolve_workspace(workspace)
    result, has_fingerprint = score_answer_file(load_task(task), file, split, limit, workspace)
    if name is not None:
        result = result.replace_fields(entry=name)
        save_result(workspace / "results", result)
        if not has_fingerprint:
            warnings.warn(
                f"{file} has no `{FINGERPRINT_ARRAY}`, so it is assumed to answer "
                f"{result.task}: copy that array from the file of `export` to have this checked",
                stacklevel=1,
            )
    if json:
        print_json(result.row())
    else:
        print_results([result])
