"""Renders the site's images: example masks, and previews with one colour scale per test set."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from eitbench.data.masks import draw_masks
from eitbench.data.measured.storage import is_dataset_installed, load_measured_part
from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.errors import UsageError
from eitbench.leaderboard.ranking.board import TRIVIAL_BASELINES, Board, TaskBoard
from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.site.directory import SiteDirectory
from eitbench.plotting.charts import Chart, Point, Series
from eitbench.plotting.colour_scales import MASK_SCALE
from eitbench.plotting.preview_images import (
    LayerScales,
    fit_layer_scales,
    render_array,
    render_strip,
)
from eitbench.results.previews import (
    CLASS_ORDER,
    Layers,
    decode_previews,
    get_domain_mask,
    resize_to_tile,
)
from eitbench.results.schema import DRAW_LAYERS
from eitbench.tasks.readings import get_observable_mask
from eitbench.tasks.specs import Task

MAX_PROFILE_ROWS = 4
PROFILE_SAMPLE_INDEX = 1
SCALE_TOLERANCE = 0.05  # an image may exceed its colour scale by this fraction without a note
SHARED_LAYERS = "truth", "clean"  # equal for all entries, masks and noise levels
ENTRY_LAYERS = "image", "error", "spread", *DRAW_LAYERS, "mask", "completed"


@dataclass(frozen=True)
class Strip:
    """An image of one layer of several samples, side by side."""

    url: str
    sample_count: int


Strips = dict[str, Strip]  # by layer


@dataclass
class RowImages:
    """The images of one leaderboard row.

    Attributes:
        fixed: The first samples of the test set.
        worst: The samples with the worst scores.
        block: For a completer, the upper right quadrant of the first sample's matrix.
        exceeded_range: The range of the fixed images, if it exceeds their colour scale.
    """

    fixed: Strips = field(default_factory=dict)
    worst: Strips = field(default_factory=dict)
    block: Strips = field(default_factory=dict)
    exceeded_range: tuple[float, float] | None = None


@dataclass
class Gallery:
    """The images of all tasks that share a test set.

    Attributes:
        task: Any one of the tasks.
        scales: The colour scale of each layer.
        shared: The `SHARED_LAYERS` of the fixed samples.
        rows: The images of each row that has previews.
    """

    task: Task
    scales: LayerScales = field(default_factory=dict)
    shared: Strips = field(default_factory=dict)
    rows: dict[Row, RowImages] = field(default_factory=dict)

    @property
    def has_classes(self) -> bool:
        """Whether the images are segmentations instead of conductivities."""
        return self.task.scores == "classes"


class GalleryRenderer:
    """Renders images into a `SiteDirectory`. Measured ground truth is read from `workspace`."""

    def __init__(self, directory: SiteDirectory, workspace: Path) -> None:
        self._directory, self._workspace = directory, workspace

    def render_galleries(self, board: Board) -> dict[str, Gallery]:
        """Return the gallery of each task, by task name."""
        groups, galleries = defaultdict(list), dict[str, Gallery]()
        for task_board in board.tasks.values():
            task = task_board.task
            groups[task.dataset.hash_split("test"), task.scores].append(task_board)
        for task_boards in groups.values():
            rows = [row for task_board in task_boards for row in task_board.scored_rows]
            previewed_rows = [row for row in rows if row.first_result.previews]
            gallery = self._render_gallery(task_boards[0].task, previewed_rows)
            galleries |= {task_board.task.name: gallery for task_board in task_boards}
        return galleries

    def render_mask(self, task: Task) -> str | None:
        """Return the URL of an example mask of `task`.

        Returns None if the mask is the whole matrix, or a user's own, which results do not store.
        """
        if task.mask.own or not (task.mask.hides or task.dataset.setup.electrodes):
            return None
        available = get_observable_mask(task)
        rng = np.random.default_rng(0)

        def draw_uniform(*shape: int) -> np.ndarray:
            return rng.random((1, *shape))

        (mask,) = draw_masks(task.mask, available, np.arange(len(available)), draw_uniform)
        return self._directory.add_image(render_array(mask.astype(float), MASK_SCALE))

    def _render_gallery(self, task: Task, rows: list[Row]) -> Gallery:
        gallery = Gallery(task)
        measured_truth = self._load_measured_truth(task) if rows else []
        # The first row with a layer sets its scale and supplies the truth, so the best comes first.
        for row in sorted(rows, key=_get_preview_quality, reverse=True):
            samples, layout = decode_previews(row.first_result), row.first_result.previews
            assert layout is not None
            fixed = [samples[index] for index in layout.fixed]
            worst = [samples[index] for index in layout.worst]
            if layout.layers.keys() - gallery.scales.keys():
                gallery.scales = fit_layer_scales(samples, task) | gallery.scales
            images = gallery.rows[row] = RowImages()
            if row.split == "test":  # validation rows have other samples
                for index in samples.keys() & range(len(measured_truth)):
                    samples[index]["truth"] = measured_truth[index]
                missing_layers = [layer for layer in SHARED_LAYERS if layer not in gallery.shared]
                gallery.shared |= self._render_strips(fixed, missing_layers, gallery)
                images.fixed = self._render_strips(fixed, ENTRY_LAYERS, gallery)
                images.exceeded_range = _find_exceeded_range(fixed, gallery)
            if worst:
                layers = ("truth", "image") if "image" in worst[0] else ("clean", "completed")
                images.worst = self._render_strips(worst, layers, gallery)
            if row.first_result.completes_only:
                block = {layer: _crop_upper_right(tile) for layer, tile in fixed[0].items()}
                images.block = self._render_strips([block], block, gallery)
        return gallery

    def _load_measured_truth(self, task: Task) -> list[np.ndarray]:
        """Return the ground truth of a measured dataset if it is installed. Results omit it."""
        measured = task.dataset.measured
        if measured is None or not is_dataset_installed(measured.name, self._workspace):
            return []
        try:
            measured_part = load_measured_part(measured, self._workspace)
        except UsageError as error:
            warnings.warn(str(error), stacklevel=1)
            return []
        assert measured_part is not None
        truth = measured_part.truth[task.scores]
        if task.scores == "classes":
            truth = CLASS_ORDER[truth]
        return [resize_to_tile(image) for image in truth]

    def _render_strips(
        self, samples: list[Layers], layers: Iterable[str], gallery: Gallery
    ) -> Strips:
        """Render those of `layers` that `samples` have."""
        available = {*samples[0], "error"} if "truth" in samples[0] else samples[0]
        strips = {}
        for layer in layers:
            if layer in available and layer in gallery.scales:
                image = render_strip(samples, layer, gallery.scales, gallery.task)
                strips[layer] = Strip(self._directory.add_image(image), len(samples))
        return strips


def _get_preview_quality(row: Row) -> tuple[bool, int, int]:
    layout = row.first_result.previews
    assert layout is not None
    return row.split == "test", len(layout.fixed), layout.side


def _find_exceeded_range(samples: list[Layers], gallery: Gallery) -> tuple[float, float] | None:
    if "image" not in samples[0] or gallery.has_classes:
        return None
    images, scale = np.stack([layers["image"] for layers in samples]), gallery.scales["image"]
    values = images[:, get_domain_mask(gallery.task, images.shape[-1])]
    low, high = float(values.min()), float(values.max())
    tolerance = SCALE_TOLERANCE * scale.span
    return (low, high) if low < scale.low - tolerance or high > scale.high + tolerance else None


def _crop_upper_right(tile: np.ndarray) -> np.ndarray:
    half = len(tile) // 2
    return resize_to_tile(tile[:half, half:])


def build_profile_chart(task_board: TaskBoard) -> Chart | None:
    """Plot the best entries' conductivity along the pixel row with the most anomaly contrast.

    Only tasks that are ranked by `weighted_l2` have this chart.
    """
    if task_board.task.metric != "weighted_l2":
        return None
    rows = [
        row
        for row in task_board.ranked_rows
        if row.first_result.previews and row.entry not in TRIVIAL_BASELINES
    ][:MAX_PROFILE_ROWS]
    decoded = {row: decode_previews(row.first_result).get(PROFILE_SAMPLE_INDEX, {}) for row in rows}
    samples = {row: layers for row, layers in decoded.items() if "truth" in layers}
    if not samples:
        return None
    domain_mask = get_domain_mask(task_board.task)
    truth = resize_to_tile(next(iter(samples.values()))["truth"])
    pixel_row = int(np.abs(truth - 1).sum(axis=1, where=domain_mask).argmax())
    pixels = pixel_row, domain_mask[pixel_row]
    x, y = IMAGE_PIXELS[pixels].T

    def get_profile(image: np.ndarray) -> list[Point]:
        return list(zip(x, resize_to_tile(image)[pixels], strict=True))

    series = [Series("truth", get_profile(truth), has_markers=False)]
    series += [
        Series(row.label, get_profile(layers["image"]), row.entry, has_markers=False)
        for row, layers in samples.items()
    ]
    title = f"Sample {PROFILE_SAMPLE_INDEX}, profile at y = {y[0]:.2f}"
    return Chart(title, "x", "conductivity", series)
