"""Computes the geometry of line and scatter charts, which the site renders as inline SVG.

Lengths are in SVG user units, with y pointing down.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

WIDTH, HEIGHT = 560, 380
LEFT, RIGHT, TOP, BOTTOM = 56, 548, 14, 334  # the edges of the plot area
MAX_TICK_COUNT = 9
AXIS_MARGIN = 0.06  # at each end, as a fraction of the data range
# A logarithmic y-axis excludes outliers beyond these multiples of the median.
MAX_RATIO_ABOVE_MEDIAN, MAX_RATIO_BELOW_MEDIAN = 20, 100
MARKER_RADIUS, TEXT_HEIGHT, CHARACTER_WIDTH = 4, 13, 6.4
LABEL_OFFSET = MARKER_RADIUS + 3
MAX_LABEL_SHIFT = 12  # text lines by which a label may move up or down from its marker

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    """A line, or a single labelled point.

    Attributes:
        name: The text of the legend or of the label.
        points: In data coordinates.
        entry: The entry whose colour the series has.
        has_line: If False, the series is a single point with its name beside it.
        has_markers: Whether each point has a marker and a label.
        dashed: Whether the line is dashed.
        interval: The error bar of a single point.
    """

    name: str
    points: list[Point]
    entry: str = ""
    has_line: bool = True
    has_markers: bool = True
    dashed: bool = False
    interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Axis:
    """Maps the data range from `low` to `high` to the SVG coordinates from `start` to `end`."""

    low: float
    high: float
    is_logarithmic: bool
    start: float
    end: float

    @classmethod
    def from_values(
        cls, values: list[float], is_logarithmic: bool, start: float, end: float
    ) -> "Axis":
        """Build an axis that contains `values`, with a margin."""
        low, high = min(values), max(values)
        if is_logarithmic:
            factor = (high / low) ** AXIS_MARGIN if high > low else 2
            return cls(low / factor, high * factor, is_logarithmic, start, end)
        margin = AXIS_MARGIN * (high - low or 1)
        return cls(low - margin, high + margin, is_logarithmic, start, end)

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def to_svg(self, value: float) -> float:
        """Return the SVG coordinate of `value`, clamped to the axis."""
        transform = math.log if self.is_logarithmic else float
        low, high = transform(self.low), transform(self.high)
        fraction = (transform(min(max(value, self.low), self.high)) - low) / (high - low)
        return round(self.start + fraction * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[float]:
        """The finest set of round values that has at most `MAX_TICK_COUNT` on the axis."""
        candidates = self._iter_log_ticks() if self.is_logarithmic else self._iter_linear_ticks()
        visible = ([tick for tick in ticks if tick in self] for ticks in candidates)
        return next((ticks for ticks in visible if len(ticks) <= MAX_TICK_COUNT), [])

    def _iter_log_ticks(self) -> Iterator[list[float]]:
        exponents = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for mantissas in (1, 1.5, 2, 3, 4, 5, 7), (1, 2, 5), (1, 3), (1,):
            yield [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]

    def _iter_linear_ticks(self) -> Iterator[list[float]]:
        decade = 10 ** math.floor(math.log10((self.high - self.low) / MAX_TICK_COUNT))
        for step in (decade * mantissa for mantissa in (1, 2, 5, 10, 20)):
            first, last = math.floor(self.low / step), math.ceil(self.high / step)
            yield [step * multiple for multiple in range(first, last + 1)]


class BoundingBox(NamedTuple):
    """A rectangle in SVG coordinates."""

    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "BoundingBox") -> bool:
        overlaps_in_x = self.left < other.right and other.left < self.right
        return overlaps_in_x and self.top < other.bottom and other.top < self.bottom


class PointLabel(NamedTuple):
    """The text of one marker, with the positions of both in SVG coordinates."""

    series: Series
    text: str
    box: BoundingBox
    marker: Point


@dataclass(frozen=True)
class Chart:
    """Series on common axes. With `log_y`, outliers are excluded from the range of the y-axis."""

    title: str
    x_label: str
    y_label: str
    series: list[Series]
    log_x: bool = False
    log_y: bool = False

    @cached_property
    def x_axis(self) -> Axis:
        values = [x for series in self.series for x, _ in series.points]
        return Axis.from_values(values, self.log_x, LEFT, RIGHT)

    @cached_property
    def y_axis(self) -> Axis:
        values = [y for series in self.series for _, y in series.points]
        positive = [value for value in values if value > 0]
        if not (self.log_y and positive):
            return Axis.from_values([0, *values], False, BOTTOM, TOP)
        median = median_low(positive)
        low, high = median / MAX_RATIO_BELOW_MEDIAN, median * MAX_RATIO_ABOVE_MEDIAN
        inliers = [value for value in values if low <= value <= high]
        return Axis.from_values(inliers, True, BOTTOM, TOP)

    @property
    def has_clipped_points(self) -> bool:
        return any(y not in self.y_axis for series in self.series for _, y in series.points)

    @cached_property
    def labels(self) -> list[PointLabel]:
        """Names of single points and values of lines' points, placed greedily without overlap."""
        markers = [
            (series, y, (self.x_axis.to_svg(x), self.y_axis.to_svg(y)))
            for series in self.series
            if series.has_markers
            for x, y in series.points
        ]
        occupied = [
            BoundingBox(x - MARKER_RADIUS, y - MARKER_RADIUS, x + MARKER_RADIUS, y + MARKER_RADIUS)
            for _, _, (x, y) in markers
        ]
        labels = []
        for series, value, marker in markers:
            text = f"{value:.3g}" if series.has_line else series.name
            for box in _iter_label_boxes(text, marker, 0 if series.has_line else MAX_LABEL_SHIFT):
                if not any(map(box.overlaps, occupied)):
                    occupied.append(box)
                    labels.append(PointLabel(series, text, box, marker))
                    break
        return labels


def _iter_label_boxes(text: str, marker: Point, max_shift: int) -> Iterator[BoundingBox]:
    """Yield the candidate positions of a label within the chart, in order of preference."""
    x, y = marker
    width = CHARACTER_WIDTH * len(text)
    # Each candidate is its upper left corner.
    beside = [(left, y - TEXT_HEIGHT / 2) for left in (x + LABEL_OFFSET, x - LABEL_OFFSET - width)]
    centred = [(x - width / 2, top) for top in (y - MARKER_RADIUS - TEXT_HEIGHT, y + MARKER_RADIUS)]
    shifted = [
        (left, top + direction * shift * TEXT_HEIGHT)
        for shift in range(1, max_shift + 1)
        for direction in (-1, 1)
        for left, top in beside
    ]
    for left, top in [*beside, *centred, *shifted] if max_shift else [*centred, *beside]:
        right, bottom = left + width, top + TEXT_HEIGHT
        if left >= LEFT and right <= WIDTH and top >= 0 and bottom <= BOTTOM:
            yield BoundingBox(*(round(edge, 1) for edge in (left, top, right, bottom)))
