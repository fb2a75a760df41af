"""The commands for measured data: `data add` and `reconstruct`."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from eitbench.cli.options import JsonOption, PresetOption, WorkspaceOption
from eitbench.errors import UsageError
from eitbench.io.files import check_output_path, resolve_workspace
from eitbench.tasks.measured import list_measured_datasets

app = typer.Typer()
data_app = typer.Typer(help="Install measured datasets.", no_args_is_help=True)
app.add_typer(data_app, name="data")


@data_app.command("add")
def add_dataset(
    name: Annotated[str, Argument(help=f"One of: {', '.join(list_measured_datasets())}.")],
    path: Annotated[Path, Argument(help="The download: a directory or a zip file.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Find a dataset's files by their checksums, and copy them into the workspace."""
    from eitbench.data.measured.storage import install_dataset

    print(install_dataset(name, path, resolve_workspace(workspace)))


@app.command("reconstruct")
def reconstruct_images(
    out: Annotated[Path, Option(help="The .npz or .mat file to write.")],
    files: Annotated[
        list[Path] | None,
        Argument(metavar="FILE...", help="Tables, workbooks, array files or instrument files."),
    ] = None,
    reference: Annotated[
        list[str] | None,
        Option(metavar="FILE...", help="Files, `mean` of the data, or a homogeneous `model`."),
    ] = None,
    array: Annotated[
        str | None, Option(metavar="NAME", help="The variable, sheet or column of the data.")
    ] = None,
    reference_array: Annotated[
        str | None,
        Option(metavar="NAME", help="The array of the reference, by default in the same file."),
    ] = None,
    reference_frames: Annotated[
        str | None, Option(metavar="A:B", help="Average frames A to B − 1, counted from 0.")
    ] = None,
    electrodes: Annotated[
        int | None, Option(metavar="N", help="The electrode count. Default: that of the data.")
    ] = None,
    first_electrode: Annotated[
        float | None,
        Option(metavar="DEGREES", help="The angle of electrode 1: 0 is right, 90 is up."),
    ] = None,
    clockwise: Annotated[
        bool, Option("--clockwise", help="The electrodes are numbered clockwise.")
    ] = False,
    counter_clockwise: Annotated[
        bool, Option("--counter-clockwise", help="The electrodes are numbered counter-clockwise.")
    ] = False,
    electrode_positions: Annotated[
        Path | None, Option(metavar="FILE", help="For each electrode, its angle or its x and y.")
    ] = None,
    electrode_width: Annotated[
        float | None, Option(metavar="DEGREES", help="Default: half the spacing.")
    ] = None,
    outline: Annotated[
        str | None, Option(metavar="FILE|thorax", help="Rows of x and y. Default: a circle.")
    ] = None,
    protocol: Annotated[
        str | None,
        Option(help="For unlabelled values: adjacent, opposite, skip-N or a file of currents."),
    ] = None,
    drop_electrode: Annotated[
        list[int] | None, Option(metavar="N...", help="Exclude the readings of these electrodes.")
    ] = None,
    method: Annotated[
        str | None,
        Option(help="nonlinear, linear, a reconstructor, a pipeline, or a .model file."),
    ] = None,
    preset: PresetOption = "quick",
    noise: Annotated[
        float | None, Option(help="Assume at least this relative noise, for a smoother image.")
    ] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg file.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Reconstruct images from your own measurements."""
    from eitbench.cli.inputs import list_entry_inputs
    from eitbench.imaging.reconstruct import reconstruction
    from eitbench.io.arrays import save_arrays, validate_array_path

    # In `--reference water.csv tank.csv`, the parser takes the data for a second reference.
    references = reference or []
    if not files and len(references) < 2:
        raise UsageError("expected a file of measurements, in addition to the reference")
    sources = files or [Path(references.pop())]
    arguments: list[str | Path | None] = [*sources, *references]
    arguments += electrode_positions, outline, protocol
    inputs = [Path(argument) for argument in arguments if argument and Path(argument).is_file()]
    inputs += list_entry_inputs(method) if method else []
    check_output_path(validate_array_path(out), inputs)
    if plot:
        check_output_path(plot, inputs)
        if plot.resolve() == out.resolve():
            raise UsageError(f"--plot and --out are both {out}: choose two files")
    result = reconstruction(
        sources,
        references or None,
        array=array,
        reference_array=reference_array,
        reference_frames=reference_frames,
        electrodes=electrodes,
        first_electrode=first_electrode,
        clockwise=None if clockwise == counter_clockwise else clockwise,
        electrode_width=electrode_width,
        electrode_positions=electrode_positions,
        outline=outline,
        protocol=protocol,
        drop_electrode=drop_electrode or (),
        method=method,
        preset=preset,
        noise=noise,
        workspace=workspace,
    )
    save_arrays(out, result.to_arrays())
    if plot:
        # By default, Matplotlib would write its font cache to the home directory.
        os.environ.setdefault("MPLCONFIGDIR", str(resolve_workspace(workspace) / "matplotlib"))
        from eitbench.plotting.reconstruction import save_reconstruction_plot

        save_reconstruction_plot(result, plot)
    print(result.report(), file=sys.stderr)
    if as_json:
        frame_count = len(result.image) if result.image.ndim == 3 else 1
        summary = {"out": str(out), "frames": frame_count, "method": result.method}
        print(json.dumps(summary | asdict(result.quality)))
    else:
        print(out)
