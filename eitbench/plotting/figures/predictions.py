"""Lays out a figure of predictions beside the truth: a column per entry, and rows per sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eitbench.evaluation.scores import BatchScores
from eitbench.metrics.registry import METRICS
from eitbench.plotting.colour_scales import (
    BLUE_RED,
    ColourScale,
    get_error_scale,
    get_spread_scale,
)
from eitbench.plotting.figures.drawing import ColourBar, Extent, Panel, PanelGrid, Terminals
from eitbench.plotting.figures.samples import (
    CLASS_BAR,
    MASK_BAR,
    compute_log_readings,
    fit_conductivity_bar,
    fit_reading_bar,
    mask_outside_domain,
)
from eitbench.results.schema import select_ranking_metric
from eitbench.tasks.specs import Task

#: The rows that a sample can have, from top to bottom.
ROW_KINDS = "prediction", "zoom", "error", "spread", "observed"
#: For each of `ROW_KINDS` that a column has, one panel per sample.
PanelColumn = dict[str, list[Panel]]


@dataclass(frozen=True)
class EntryPredictions:
    """The predictions of one entry for the samples of a figure.

    Attributes:
        title: The title of the column. It may have several lines.
        task: The task that was predicted.
        scored: The per-sample scores, and layers that include the truth.
        caveats: The footnotes of the column.
        terminals: For each sample, the terminals to mark, if any.
    """

    title: str
    task: Task
    scored: BatchScores
    caveats: list[str]
    terminals: Sequence[Terminals | None]

    @property
    def captions(self) -> list[str]:
        """The ranking score of each sample."""
        metric = select_ranking_metric(self.task, self.scored.metrics)
        return [f"{METRICS[metric].label} {value:.3f}" for value in self.scored.metrics[metric]]


def build_prediction_grid(
    entries: list[EntryPredictions], indices: list[int], show_errors: bool, zoom: Extent | None
) -> PanelGrid:
    """Lay out the reconstructors beside the true image, and then the completers beside theirs."""
    caveats = list(dict.fromkeys(caveat for entry in entries for caveat in entry.caveats))

    def format_title(entry: EntryPredictions) -> str:
        first_line, newline, other_lines = entry.title.partition("\n")
        marks = "".join(f" [{caveats.index(caveat) + 1}]" for caveat in entry.caveats)
        return first_line + marks + newline + other_lines

    titles, columns = [], []
    if reconstructors := [entry for entry in entries if "image" in entry.scored.layers]:
        titles += ["truth", *map(format_title, reconstructors)]
        columns += _build_image_columns(reconstructors, zoom)
    if completers := [entry for entry in entries if "image" not in entry.scored.layers]:
        titles += ["true matrix", *map(format_title, completers)]
        columns += _build_matrix_columns(completers)
    kinds = [kind for kind in ROW_KINDS if any(kind in column for column in columns)]
    rows = [
        (
            f"sample {index}" if kind == "prediction" else kind,
            [column[kind][position] if kind in column else None for column in columns],
        )
        for position, index in enumerate(indices)
        for kind in kinds
        if show_errors or kind != "error"
    ]
    notes = [f"[{number}] {caveat}" for number, caveat in enumerate(caveats, 1)]
    return PanelGrid(titles, rows, notes)


def _build_image_columns(entries: list[EntryPredictions], zoom: Extent | None) -> list[PanelColumn]:
    task = entries[0].task
    truth = mask_outside_domain(entries[0].scored.layers["truth"], task)
    bar = CLASS_BAR if task.scores == "classes" else fit_conductivity_bar(truth)
    error_bar = ColourBar("prediction − truth", get_error_scale(bar.scale))
    spread_bar = ColourBar("spread of the draws", get_spread_scale(bar.scale))
    columns = [{"prediction": [Panel(image, bar) for image in truth]}]
    for entry in entries:
        images = mask_outside_domain(entry.scored.layers["image"], task)
        samples = zip(images, entry.captions, entry.terminals, strict=True)
        panels = [Panel(image, bar, caption, terminals=marks) for image, caption, marks in samples]
        column = {"prediction": panels}
        if task.scores != "classes":
            column["error"] = [Panel(error, error_bar) for error in images - truth]
        if "spread" in entry.scored.layers:
            spreads = mask_outside_domain(entry.scored.layers["spread"], task)
            column["spread"] = [Panel(spread, spread_bar) for spread in spreads]
        columns.append(column)
    if zoom:
        for column in columns:
            panels = column["prediction"]
            column["zoom"] = [Panel(panel.values, bar, extent=zoom) for panel in panels]
            column["prediction"] = [replace(panel, highlight=zoom) for panel in panels]
    return columns


def _build_matrix_columns(entries: list[EntryPredictions]) -> list[PanelColumn]:
    task = entries[0].task
    truth = compute_log_readings(entries[0].scored.layers["clean"], task)
    bar = fit_reading_bar(truth)
    max_error = bar.scale.span / 2
    error_bar = ColourBar("log (prediction / truth)", ColourScale(-max_error, max_error, BLUE_RED))

    def build_panels(matrices: np.ndarray, bar: ColourBar) -> list[Panel]:
        return [Panel(matrix, bar, is_matrix=True) for matrix in matrices]

    columns = [{"prediction": build_panels(truth, bar)}]
    for entry in entries:
        completed = compute_log_readings(entry.scored.layers["completed"], task)
        pairs = zip(build_panels(completed, bar), entry.captions, strict=True)
        columns.append(
            {
                "prediction": [replace(panel, caption=caption) for panel, caption in pairs],
                "error": build_panels(completed - truth, error_bar),
                "observed": build_panels(entry.scored.layers["mask"], MASK_BAR),
            }
        )
    if len({entry.task.name for entry in entries}) == 1:
        # All entries share the mask, so it is drawn once, in the free cell below the true matrix.
        masks, *_ = [column.pop("observed") for column in columns[1:]]
        columns[0]["error"] = [replace(panel, caption="observed (dark)") for panel in masks]
    return columns
