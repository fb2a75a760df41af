"""The figure of `eitbench reconstruct --plot`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, NullLocator

from eitbench.io.files import open_for_atomic_write
from eitbench.plotting.colour_scales import BLUE_RED, VIRIDIS, build_colormap

if TYPE_CHECKING:
    from eitbench.imaging.reconstruct import Reconstruction

# The colour scale is logarithmic, from 1 / limit to limit.
MIN_CONDUCTIVITY, MIN_SCALE_LIMIT = 0.01, 1.05
TICK_COUNT = 7
LABEL_OFFSET, AXIS_LIMIT = 0.09, 1.2  # in the domain's coordinates
FRAME_CHUNK_SIZE = 256
VECTOR_FORMATS = "pdf", "svg"


def save_reconstruction_plot(result: "Reconstruction", path: Path) -> None:
    """Write the figure as PDF or SVG if `path` has that suffix, and otherwise as PNG."""
    suffix = path.suffix.lower().removeprefix(".")
    file_format = suffix if suffix in VECTOR_FORMATS else "png"
    with open_for_atomic_write(path) as file:
        draw_reconstruction(result).savefig(file, format=file_format, dpi=130)


def draw_reconstruction(result: "Reconstruction") -> Figure:
    """Draw one frame's image, or a recording's mean change over time and its RMS map."""
    return _draw_image(result) if result.image.ndim == 2 else _draw_time_series(result)


def _draw_image(result: "Reconstruction") -> Figure:
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    axes, image = figure.subplots(), result.image.clip(min=MIN_CONDUCTIVITY)
    values = image[result.domain.inside]
    limit = max(float(values.max()), 1 / float(values.min()), MIN_SCALE_LIMIT)
    _draw_map(axes, result, image, build_colormap(BLUE_RED), LogNorm(1 / limit, limit))
    digits = 2 if limit > 1.5 else 3
    colour_bar = figure.colorbar(
        axes.images[0],
        ticks=[float(f"{tick:.{digits}g}") for tick in np.geomspace(1 / limit, limit, TICK_COUNT)],
        format=FormatStrFormatter("%g"),
        label="conductivity relative to the reference",
    )
    colour_bar.ax.yaxis.set_minor_locator(NullLocator())
    return figure


def _draw_time_series(result: "Reconstruction") -> Figure:
    mask, frame_count = result.domain.inside, len(result.image)
    means, square_sums = np.empty(frame_count), np.zeros(mask.sum())
    for start in range(0, frame_count, FRAME_CHUNK_SIZE):
        chunk = slice(start, start + FRAME_CHUNK_SIZE)
        percent_changes = 100 * (result.image[chunk, mask] - 1)
        means[chunk] = percent_changes.mean(1)
        square_sums += np.nansum(np.square(percent_changes), axis=0)
    rms = np.zeros(mask.shape)
    rms[mask] = np.sqrt(square_sums / np.isfinite(means).sum())

    figure = Figure(figsize=(11.5, 4.6), layout="constrained")
    series_axes, map_axes = figure.subplots(1, 2, width_ratios=(1.25, 1))
    if result.times is None:
        series_axes.plot(np.arange(1, frame_count + 1), means, linewidth=1)
        series_axes.set_xlabel("frame")
        series_axes.locator_params(axis="x", integer=True)
    else:
        series_axes.plot(result.times, means, linewidth=1)
        series_axes.set_xlabel("time (s)")
    series_axes.set_ylabel("mean change of conductivity (%)")
    series_axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    _draw_map(map_axes, result, rms, build_colormap(VIRIDIS), Normalize(0))
    label = "root mean square of the change (%)"
    figure.colorbar(map_axes.images[0], format=FormatStrFormatter("%g"), label=label)
    return figure


def _draw_map(
    axes: Axes, result: "Reconstruction", values: np.ndarray, colormap: Colormap, norm: Normalize
) -> None:
    """Draw `values` with numbered electrodes, which reveal a wrong orientation."""
    domain = result.domain
    boundary = domain.mesh.nodes[domain.mesh.boundary]
    (outline,) = axes.fill(*boundary.T, fill=False, edgecolor="0.3")
    extrapolated = values.ravel()[domain.nearest_inside]  # so that the colour reaches the outline
    axes.imshow(extrapolated, colormap, norm, extent=(-1, 1, -1, 1)).set_clip_path(outline)
    axes.plot(*result.electrodes.T, ".", color="0.3")
    directions = result.electrodes - boundary.mean(0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    for number, (x, y) in enumerate(result.electrodes + LABEL_OFFSET * directions, 1):
        colour = "red" if number in result.quality.dropped_electrodes else "black"
        axes.text(x, y, str(number), ha="center", va="center", color=colour)
    axes.set(xlim=(-AXIS_LIMIT, AXIS_LIMIT), ylim=(-AXIS_LIMIT, AXIS_LIMIT))
    axes.set_axis_off()
