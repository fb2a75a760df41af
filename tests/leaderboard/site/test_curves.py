"""The data behind the site's charts."""

from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import eitbench
from eitbench.leaderboard.ranking.board import load_board
from eitbench.leaderboard.site.curves import build_trend_charts, find_pareto_front
from eitbench.results.schema import About, summarise_scores
from eitbench.results.store import save_result
from tests.support.boards import make_method, make_result

PUBLISHED = Path("published")


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9))))
def test_find_pareto_front_returns_the_undominated_points(points):
    expected = {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    }
    assert find_pareto_front(points) == sorted(expected)


def test_trend_charts_plot_completers_apart_from_reconstructors():
    for rate in 15, 1, 5:
        task = eitbench.load_task(f"disks-random-{rate}pct")
        scores = summarise_scores({"hidden_re": [1 / rate] * 400})
        result = eitbench.Result.from_task(task, entry="filler", about=About(authors="A"), **scores)
        save_result(PUBLISHED, result)
    charts = build_trend_charts(load_board(None, PUBLISHED))
    (chart,) = charts["Matrices against sampling rate"]
    np.testing.assert_allclose(chart.series[0].points, [(1, 1), (5, 1 / 5), (15, 1 / 15)])
    assert chart.y_label == "Hidden RE ↓" and not charts["Images against sampling rate"]


def test_trend_charts_do_not_join_outdated_rows_to_current_ones():
    for rate, source_hash in (1, "old"), (5, "old"), (15, "old"), (30, "new"):
        methods = make_method("net", hash=source_hash)
        make_result(PUBLISHED, "net", 0.3, f"disks-random-{rate}pct", methods=methods)
    (chart,) = build_trend_charts(load_board(None, PUBLISHED))["Images against sampling rate"]
    (series,) = chart.series
    assert (series.name, series.dashed, len(series.points)) == ("net · older code", True, 3)
