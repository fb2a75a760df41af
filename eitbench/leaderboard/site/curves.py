"""Builds the site's charts: scores against cost, sampling rate and noise, and training curves."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from eitbench.leaderboard.ranking.board import Board
from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.tables.formatting import format_metric_name
from eitbench.leaderboard.tables.overall import TRACK_PRESET
from eitbench.leaderboard.tables.score_table import ScoreTable
from eitbench.plotting.charts import Chart, Point, Series

MIN_SECONDS = 0.1  # shorter times are drawn at this value of the logarithmic axis
MIN_CURVE_POINTS = 3
IMAGES_BY_RATE = "Images against sampling rate"
MATRICES_BY_RATE = "Matrices against sampling rate"
IMAGES_BY_NOISE = "Images against noise"
#: For each section of the page, the label of its x-axis and whether that axis is logarithmic.
TREND_AXES = {
    IMAGES_BY_RATE: ("sampling rate, %", True),
    MATRICES_BY_RATE: ("sampling rate, %", True),
    IMAGES_BY_NOISE: ("noise, %", False),
}


class _TrendPoint(NamedTuple):
    section: str
    title: str  # of the chart
    metric: str
    name: str  # of the series
    entry: str
    x: float
    score: float


def find_pareto_front(points: list[Point]) -> list[Point]:
    """Return the (cost, error) points that no other point dominates, by increasing cost."""
    front: list[Point] = []
    for cost, error in sorted(points):
        if not front or error < front[-1][1]:
            front.append((cost, error))
    return front


def build_cost_chart(ranking: ScoreTable) -> Chart | None:
    """Plot score against cost for the ranked entries that have a comparable cost, if any do."""
    series = []
    for line in ranking.lines:
        cell = line.cells[0]
        if line.rank and line.seconds is not None and cell.value is not None:
            point = max(line.seconds, MIN_SECONDS), cell.value
            name = _get_series_name(*line.rows)
            series.append(Series(name, [point], line.entry, has_line=False, interval=cell.interval))
    if not series:
        return None
    front = find_pareto_front([single.points[0] for single in series])
    if len(front) > 1:
        series.append(Series("Pareto front", _to_steps(front), has_markers=False, dashed=True))
    x_label = "seconds for a task, on a standard core"
    return Chart("", x_label, "score ↓", series, log_x=True, log_y=True)


def _to_steps(front: list[Point]) -> list[Point]:
    """Return the vertices of the step function through `front`."""
    vertices = [front[0]]
    for (_, error), (next_cost, next_error) in pairwise(front):
        vertices += [(next_cost, error), (next_cost, next_error)]
    return vertices


def _get_series_name(*rows: Row) -> str:
    """Return the entry, qualified unless the rows are current, published and at `TRACK_PRESET`."""
    row = rows[0]
    preset = None if row.preset == TRACK_PRESET else row.preset
    origin = "yours" if row.is_local else None
    age = "older code" if any(other.outdated for other in rows) else None
    return " · ".join(filter(None, [row.entry, preset, origin, age]))


def build_trend_charts(board: Board) -> dict[str, list[Chart]]:
    """Plot error against sampling rate and against noise. The keys are section headings."""
    import polars as pl  # slow to import, and needed only here

    lines = (
        pl.DataFrame(list(_iter_trend_points(board)), _TrendPoint.__annotations__, orient="row")
        .group_by("section", "title", "metric", "name", "entry", maintain_order=True)
        .agg(points=pl.concat_list("x", "score").sort_by("x", "score"))
        .filter(pl.col("points").list.len() >= MIN_CURVE_POINTS)
    )
    charts: dict[str, list[Chart]] = {section: [] for section in TREND_AXES}
    for (section, title, metric), group in lines.group_by(
        "section", "title", "metric", maintain_order=True
    ):
        series = [
            Series(name, list(map(tuple, points)), entry, dashed=name != entry)
            for name, entry, points in group.select("name", "entry", "points").sort("name").rows()
        ]
        x_label, log_x = TREND_AXES[section]
        y_label = format_metric_name(metric)
        charts[section].append(Chart(title, x_label, y_label, series, log_x, log_y=True))
    return charts


def _iter_trend_points(board: Board) -> Iterator[_TrendPoint]:
    """Yield a point for each ranked row of a simulated task, in each chart that shows the task."""
    for task_board in board.tasks.values():
        task, rows = task_board.task, task_board.ranked_rows
        if task.dataset.measured:
            continue
        placements = [(IMAGES_BY_NOISE, task.name.split("-noise")[0], task.noise, rows)]
        # A task without a mask is the point at 100% of both of these kinds.
        for kind in [task.mask.kind] if task.mask.hides else ("submatrix", "random"):
            title = f"{task.dataset.name}, {kind} masks, {task.noise:.0%} noise"
            placements += [
                (IMAGES_BY_RATE, title, task.mask.rate, rows),
                (MATRICES_BY_RATE, title, task.mask.rate, task_board.ranked_completer_rows),
            ]
        for section, title, fraction, section_rows in placements:
            for row in section_rows:
                name, percent = _get_series_name(row), 100.0 * fraction
                yield _TrendPoint(section, title, row.metric, name, row.entry, percent, row.score)


def build_training_charts(row: Row) -> list[Chart]:
    """Plot the logged training curves of each method of `row`."""
    charts = []
    for method in row.first_result.methods:
        series = [
            Series(name, [*curve], has_markers=False)
            for name, curve in method.curves.items()
            if len(curve) > 1
        ]
        if series:
            charts.append(Chart(f"{method.name} on {row.task_name}", "step", "loss", series))
    return charts
