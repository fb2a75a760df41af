"""Draws a grid of panels with a colour bar per scale. All but the pixels is vector graphics."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from eitbench.domain.mesh import Mesh
from eitbench.errors import UsageError
from eitbench.io.files import open_for_atomic_write
from eitbench.plotting.colour_scales import (
    CLASS_COLOURS,
    CLASS_SCALE,
    LEVEL_COUNT,
    MASK_SCALE,
    ColourScale,
    build_colormap,
)

FILE_SUFFIXES = ".pdf", ".png", ".svg"
DPI = 300

# Lengths in inches.
PANEL_SIZE = 1.0
GAP = 0.05
CAPTION_HEIGHT = 0.16
ROW_LABEL_WIDTH = 0.18
TEXT_LINE_HEIGHT = 0.12
COLOUR_BAR_THICKNESS = 0.07
COLOUR_BAR_AREA_HEIGHT = 0.48
MIN_COLOUR_BAR_AREA_WIDTH = 1.1
MAX_COLOUR_BAR_LENGTH = 1.6

MAX_TITLE_LINE_LENGTH = 20  # characters
NOTE_CHARACTERS_PER_INCH = 19
#: Fonts are embedded as TrueType, and user text is never parsed as mathematics or TeX.
STYLE: Any = {
    "font.size": 7,
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.linewidth": 0.4,
}
HIGHLIGHT_COLOUR = "red"
MAX_SPARSE_TERMINALS = 48
TERMINALS_NOTE = "Red dots mark the observed terminals."

#: Left, right, bottom and top, in the coordinates of the domain.
Extent = tuple[float, float, float, float]
FULL_EXTENT: Extent = -1, 1, -1, 1


@dataclass(frozen=True)
class ColourBar:
    """A labelled colour scale, which is drawn once for all panels that use it."""

    label: str
    scale: ColourScale


@dataclass(frozen=True)
class Terminals:
    """The boundary nodes or electrodes of a setup, for one sample.

    Attributes:
        positions: (terminals, 2) coordinates.
        observed: (terminals,) booleans: whether any observed reading involves the terminal.
    """

    positions: np.ndarray
    observed: np.ndarray


@dataclass(frozen=True)
class Panel:
    """One cell of a figure.

    Attributes:
        values: An image with NaN outside the domain, a matrix, or a value per element of `mesh`.
        colour_bar: The scale of `values`.
        caption: Text below the panel.
        is_matrix: Whether `values` is a matrix of readings, which gets a frame.
        mesh: The mesh to draw `values` on.
        terminals: The observed ones are marked; on a mesh, the others too, in grey.
        extent: The region shown, if the panel is an enlargement.
        highlight: A region to outline.
    """

    values: np.ndarray
    colour_bar: ColourBar
    caption: str = ""
    is_matrix: bool = False
    mesh: Mesh | None = None
    terminals: Terminals | None = None
    extent: Extent | None = None
    highlight: Extent | None = None


@dataclass(frozen=True)
class PanelGrid:
    """The content of a figure: column titles, labelled rows of panels, and footnotes."""

    titles: list[str]
    rows: list[tuple[str, list[Panel | None]]]
    notes: list[str]


def check_figure_suffix(path: Path) -> None:
    """Raise `UsageError` unless the suffix of `path` is one of `FILE_SUFFIXES`."""
    if path.suffix.lower() not in FILE_SUFFIXES:
        raise UsageError(f"{path}: the name of a figure must end in {', '.join(FILE_SUFFIXES)}")


def save_figure(grid: PanelGrid, path: Path) -> None:
    """Draw `grid` and write it atomically, in the format that the suffix of `path` names."""
    with rc_context(STYLE), open_for_atomic_write(path) as file:
        _draw_grid(grid).savefig(file, format=path.suffix.lower().removeprefix("."), dpi=DPI)


def _draw_grid(grid: PanelGrid) -> Figure:
    panels = [panel for _, row in grid.rows for panel in row if panel]
    colour_bars = list(dict.fromkeys(panel.colour_bar for panel in panels))
    colour_bars = [bar for bar in colour_bars if bar.scale != MASK_SCALE]
    pitch = PANEL_SIZE + GAP
    grid_width = max(len(grid.titles) * pitch, len(colour_bars) * MIN_COLOUR_BAR_AREA_WIDTH)
    titles = ["\n".join(map(_wrap_title, title.splitlines())) for title in grid.titles]
    notes = (
        [TERMINALS_NOTE, *grid.notes] if any(panel.terminals for panel in panels) else grid.notes
    )
    footer = "\n".join(fill(note, int(grid_width * NOTE_CHARACTERS_PER_INCH)) for note in notes)
    header_height = 2 * GAP + TEXT_LINE_HEIGHT * max(len(title.splitlines()) for title in titles)
    row_heights = [
        PANEL_SIZE + (CAPTION_HEIGHT if any(panel and panel.caption for panel in row) else GAP)
        for _, row in grid.rows
    ]
    footer_height = COLOUR_BAR_AREA_HEIGHT + TEXT_LINE_HEIGHT * len(footer.splitlines())
    width, height = ROW_LABEL_WIDTH + grid_width, header_height + sum(row_heights) + footer_height
    figure = Figure(figsize=(width, height))

    # Positions are in inches from the upper left corner.
    def add_text(left: float, top: float, text: str, **style: Any) -> None:
        figure.text(left / width, 1 - top / height, text, **style)

    def add_axes(left: float, top: float, axes_width: float, axes_height: float) -> Axes:
        bottom = 1 - (top + axes_height) / height
        return figure.add_axes((left / width, bottom, axes_width / width, axes_height / height))

    lefts = [ROW_LABEL_WIDTH + index * pitch for index in range(len(titles))]
    for left, title in zip(lefts, titles, strict=True):
        add_text(left + PANEL_SIZE / 2, header_height - GAP, title, ha="center", va="bottom")
    top = header_height
    for (label, row), row_height in zip(grid.rows, row_heights, strict=True):
        middle = top + PANEL_SIZE / 2
        add_text(ROW_LABEL_WIDTH / 2, middle, label, rotation=90, ha="center", va="center")
        for left, panel in zip(lefts, row, strict=True):
            if panel:
                _draw_panel(panel, add_axes(left, top, PANEL_SIZE, PANEL_SIZE))
        top += row_height
    area_width = grid_width / len(colour_bars)
    length = min(MAX_COLOUR_BAR_LENGTH, area_width - 4 * GAP)
    for index, bar in enumerate(colour_bars):
        left = ROW_LABEL_WIDTH + index * area_width + (area_width - length) / 2
        axes = add_axes(left, top + GAP, length, COLOUR_BAR_THICKNESS)
        _draw_colour_bar(bar, [panel for panel in panels if panel.colour_bar == bar], axes)
    add_text(ROW_LABEL_WIDTH, top + COLOUR_BAR_AREA_HEIGHT, footer, va="top", size="small")
    return figure


def _wrap_title(title: str) -> str:
    """Wrap a title to the width of a column, at spaces and after hyphens and plus signs."""
    return fill(title.replace("+", "+ "), MAX_TITLE_LINE_LENGTH).replace("+ ", "+")


def _get_colour_options(scale: ColourScale) -> dict[str, Any]:
    return {"cmap": build_colormap(scale.colours), "norm": Normalize(scale.low, scale.high)}


def _draw_panel(panel: Panel, axes: Axes) -> None:
    colours = _get_colour_options(panel.colour_bar.scale)
    if panel.mesh:
        x, y = panel.mesh.nodes.T
        edges: dict[str, Any] = {"edgecolors": "#ffffff80", "linewidth": 0.05}
        axes.tripcolor(x, y, panel.mesh.triangles, facecolors=panel.values, **edges, **colours)
    else:
        axes.imshow(panel.values, extent=FULL_EXTENT, interpolation="none", **colours)
    if panel.terminals:
        _draw_terminals(panel.terminals, axes, include_unobserved=panel.mesh is not None)
    if panel.highlight:
        left, right, bottom, top = panel.highlight
        size = right - left, top - bottom
        axes.add_patch(Rectangle((left, bottom), *size, fill=False, edgecolor=HIGHLIGHT_COLOUR))
    left, right, bottom, top = panel.extent or FULL_EXTENT
    axes.set(xlim=(left, right), ylim=(bottom, top), xticks=[], yticks=[], aspect="equal")
    axes.set_frame_on(panel.is_matrix or panel.extent is not None)
    axes.set_xlabel(panel.caption, labelpad=1.5, size="small")


def _draw_terminals(terminals: Terminals, axes: Axes, include_unobserved: bool) -> None:
    style: dict[str, Any] = {"markeredgewidth": 0, "clip_on": False}
    if include_unobserved:
        unobserved = terminals.positions[~terminals.observed]
        axes.plot(*unobserved.T, "o", color="grey", markersize=1, **style)
    observed = terminals.positions[terminals.observed]
    # Smaller dots keep the terminals of a densely observed boundary apart.
    size = 2.5 if len(observed) <= MAX_SPARSE_TERMINALS else 1.2
    axes.plot(*observed.T, "o", color=HIGHLIGHT_COLOUR, markersize=size, **style)


def _draw_colour_bar(bar: ColourBar, panels: list[Panel], axes: Axes) -> None:
    """Draw a legend for classes, or else a bar with a pointed end wherever values exceed it."""
    if bar.scale == CLASS_SCALE:
        patches = [Patch(color=f"#{colour}", label=name) for name, colour in CLASS_COLOURS.items()]
        axes.legend(handles=patches, loc="upper center", frameon=False, fontsize="small")
        axes.set_axis_off()
        return
    tolerance = bar.scale.span / LEVEL_COUNT
    has_lower = any((panel.values < bar.scale.low - tolerance).any() for panel in panels)
    has_higher = any((panel.values > bar.scale.high + tolerance).any() for panel in panels)
    extensions = {(False, False): "neither", (True, False): "min", (False, True): "max"}
    axes.figure.colorbar(
        ScalarMappable(**_get_colour_options(bar.scale)),
        cax=axes,
        orientation="horizontal",
        ticks=MaxNLocator(4),
        extend=extensions.get((has_lower, has_higher), "both"),
    )
    axes.set_xlabel(bar.label, labelpad=1)
    axes.tick_params(length=2, width=0.4, pad=1, labelsize="small")
