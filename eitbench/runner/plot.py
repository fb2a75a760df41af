"""Implements `eitbench plot`: obtains the predictions for each column, and saves the figure.

User code runs in a child process for each column, so that it cannot affect another column's fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from eitbench.data.samples import draw_frozen_masks
from eitbench.errors import UsageError
from eitbench.evaluation.answers import Answer, Classes, Images, Matrices, PointAnswer, Posterior
from eitbench.evaluation.scores import score_answers
from eitbench.io.files import create_writable_directory, resolve_workspace
from eitbench.loading.entries import (
    PRESETS,
    Entry,
    has_user_code,
    read_method_sources,
    resolve_entry,
)
from eitbench.plotting.figures import drawing
from eitbench.plotting.figures.predictions import EntryPredictions, build_prediction_grid
from eitbench.plotting.figures.samples import (
    build_sample_grid,
    find_observed_terminals,
    load_samples,
)
from eitbench.results.previews import CLASS_ORDER, FIXED_SAMPLE_COUNT
from eitbench.runner.predict import predict
from eitbench.runner.subprocesses import call_in_subprocess
from eitbench.tasks.catalog import load_task
from eitbench.tasks.specs import ScoredSplit, Task

MAX_PANEL_COUNT = 100  # samples times columns


@dataclass(frozen=True)
class _ColumnRequest:
    """What one column shows."""

    entry: str  # as given, without @PRESET and @TASK
    task: Task
    preset: str
    settings: dict[str, str]  # only those of the entry's methods


@dataclass(frozen=True)
class _FigureOptions:
    """What all columns share."""

    indices: list[int]
    split: ScoredSplit
    seed: int
    workspace: Path
    mark_terminals: bool
    has_several_tasks: bool


def plot_entries(
    task: str,
    methods: Sequence[str],
    out: Path,
    *,
    titles: Sequence[str] = (),
    samples: Sequence[int] = (),
    split: ScoredSplit = "test",
    preset: str = "quick",
    seed: int = 0,
    settings: Mapping[str, str] | None = None,
    show_errors: bool = True,
    mark_terminals: bool = True,
    zoom: drawing.Extent | None = None,
    workspace: Path | None = None,
) -> None:
    """Draw the predictions of `methods` beside the truth or, without methods, the task's data.

    Args:
        task: A task name or task file.
        methods: One entry per column. `@PRESET` and `@TASK` after it override those arguments.
        out: The output file, which ends in .pdf, .png or .svg.
        titles: A title for each of `methods`. By default a column is titled with its entry.
        samples: The indices of the samples. The default is the first four.
        split: The split that the samples are from.
        preset: The preset of the methods.
        seed: The seed of the fits.
        settings: Overrides, keyed `METHOD.SETTING`.
        show_errors: Whether to draw each prediction's error below it.
        mark_terminals: Whether to mark the boundary nodes or electrodes that the mask observes.
        zoom: A region of each image to enlarge, in the coordinates of the domain.
        workspace: The workspace with the stored fits.

    Raises:
        UsageError: If an argument is invalid.
        MethodFailed: If a method raises an exception.
    """
    main_task, workspace, settings = load_task(task), resolve_workspace(workspace), settings or {}
    indices = _get_sample_indices(main_task, split, samples)
    _check_layout(len(indices), methods, titles, zoom)
    drawing.check_figure_suffix(out)
    requests = [_parse_column(text, main_task, split, preset, settings) for text in methods]
    for key in settings.keys() - {key for request in requests for key in request.settings}:
        raise UsageError(f"--set {key}: the setting belongs to no method in this figure")
    create_writable_directory(out.parent)
    has_several_tasks = len({request.task.name for request in requests}) > 1
    options = _FigureOptions(indices, split, seed, workspace, mark_terminals, has_several_tasks)
    if requests:
        columns = [
            call_in_subprocess(_predict_column, request, options)
            if request.task.has_user_functions or has_user_code(request.entry)
            else _predict_column(request, options)
            for request in requests
        ]
        if titles:
            pairs = zip(columns, titles, strict=True)
            columns = [replace(column, title=title) for column, title in pairs]
        grid = build_prediction_grid(columns, indices, show_errors, zoom)
    elif main_task.has_user_functions:
        grid = call_in_subprocess(_build_data_grid, main_task, options)
    else:
        grid = _build_data_grid(main_task, options)
    drawing.save_figure(grid, out)


def _build_data_grid(task: Task, options: _FigureOptions) -> drawing.PanelGrid:
    samples = load_samples(task, options.split, options.indices, options.workspace)
    return build_sample_grid(task, samples, options.mark_terminals)


def _get_sample_indices(task: Task, split: ScoredSplit, samples: Sequence[int]) -> list[int]:
    available = task.dataset.get_indices(split)
    for index in samples:
        if index not in available:
            raise UsageError(
                f"--samples: there is no sample {index}: the {split} samples of {task.name} "
                f"are numbered 0 to {available[-1]}"
            )
    return list(samples or available[:FIXED_SAMPLE_COUNT])


def _check_layout(
    sample_count: int, methods: Sequence[str], titles: Sequence[str], zoom: drawing.Extent | None
) -> None:
    column_count = 1 + len(methods)
    if sample_count * column_count > MAX_PANEL_COUNT:
        raise UsageError(
            f"{sample_count} samples in {column_count} columns exceed the limit of "
            f"{MAX_PANEL_COUNT} panels: pass fewer --samples or --method values"
        )
    if titles and len(titles) != len(methods):
        raise UsageError(
            f"--title: expected one title for each --method ({len(methods)}), got {len(titles)}. "
            "Put a title with spaces in quotes"
        )
    if zoom:
        left, right, bottom, top = zoom
        if not (-1 <= left < right <= 1 and -1 <= bottom < top <= 1):
            raise UsageError(
                f"--zoom: expected -1 <= LEFT < RIGHT <= 1 and -1 <= BOTTOM < TOP <= 1, got {zoom}"
            )


def _parse_column(
    text: str, main_task: Task, split: ScoredSplit, preset: str, settings: Mapping[str, str]
) -> _ColumnRequest:
    """Parse and validate `ENTRY[@PRESET][@TASK]`."""
    entry, *suffixes = [text] if Path(text).exists() else text.split("@")
    task = main_task
    for suffix in suffixes:
        if suffix in PRESETS:
            preset = suffix
        else:
            task = load_task(suffix)
    has_same_samples = task.dataset.hash_split(split) == main_task.dataset.hash_split(split)
    if not has_same_samples or task.scores != main_task.scores:
        raise UsageError(
            f"--method {text}: {task.name} and {main_task.name} do not have the same samples. "
            "The tasks of one figure may differ only in their masks and noise"
        )
    names = [source.listing.name for source in read_method_sources(entry)]
    own_settings = {key: value for key, value in settings.items() if key.partition(".")[0] in names}
    request = _ColumnRequest(entry, task, preset, own_settings)
    if not has_user_code(entry):  # user code is imported, and checked, only in its child process
        _resolve_column(request)
    return request


def _resolve_column(request: _ColumnRequest) -> Entry:
    """Import the entry's methods, and check that their predictions can be drawn."""
    entry = resolve_entry(request.entry, request.preset, request.settings)
    if entry.error:
        raise UsageError(f"{request.entry} cannot be imported: {entry.error.splitlines()[-1]}")
    if request.task.dataset.measured and _predicts_matrices(entry):
        raise UsageError(
            f"--method {request.entry}: {request.task.name} is measured, so it has no true matrix "
            "to draw beside a completer's. Add a reconstructor, as COMPLETER+RECONSTRUCTOR"
        )
    return entry


def _predict_column(request: _ColumnRequest, options: _FigureOptions) -> EntryPredictions:
    task, entry, indices = request.task, _resolve_column(request), options.indices
    predictions = predict(
        task,
        request.entry,
        options.split,
        preset=request.preset,
        seed=options.seed,
        settings=request.settings,
        limit=max(indices) + 1,
        workspace=options.workspace,
    )
    samples = load_samples(task, options.split, indices, options.workspace)
    scored = score_answers(task, samples, [_wrap_predictions(predictions[indices], entry)])
    if "truth" not in scored.layers and task.scores in samples.truth and task.dataset.measured:
        scored.layers["truth"] = CLASS_ORDER[samples.truth[task.scores]]
    title_lines = [
        entry.name,
        entry.preset,
        *(f"{key}={value}" for key, value in request.settings.items()),
        task.name if options.has_several_tasks else None,
    ]
    caveats = [
        method.cls.caveats[variant]
        for method in entry.methods
        for variant in method.variants
        if variant in method.cls.caveats
    ]
    terminals = [
        find_observed_terminals(task.setup, mask) if options.mark_terminals else None
        for mask in draw_frozen_masks(task, options.split, indices).numpy()
    ]
    return EntryPredictions("\n".join(filter(None, title_lines)), task, scored, caveats, terminals)


def _predicts_matrices(entry: Entry) -> bool:
    return entry.methods[-1].cls.kind == "completer"


def _wrap_predictions(predictions: torch.Tensor, entry: Entry) -> Answer:
    """Restore the type of the tensor that `predict` returns. Draws have a fourth dimension."""
    if not predictions.is_floating_point():
        return Classes(predictions)
    kind: type[PointAnswer] = Matrices if _predicts_matrices(entry) else Images
    return Posterior(predictions, kind) if predictions.ndim == 4 else kind(predictions)
