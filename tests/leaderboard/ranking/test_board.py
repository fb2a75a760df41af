"""Grouping results into rows, marking outdated ones, and ranking tasks and suites."""

from pathlib import Path

import pytest

import eitbench
from eitbench.leaderboard.ranking.board import load_board
from eitbench.leaderboard.tables.layouts import build_suite_tables
from eitbench.leaderboard.tables.overall import build_overall_table
from eitbench.leaderboard.tables.score_table import Column, TableCell
from eitbench.loading.discovery import find_method
from eitbench.results.schema import summarise_scores
from eitbench.results.store import save_result
from eitbench.results.verified import mark_verified
from tests.support.boards import make_method, make_result
from tests.support.commands import invoke_cli

WORKSPACE, PUBLISHED = Path(".eitbench"), Path("published")
LOCAL = WORKSPACE / "results"


def load_rows(task="disks-full"):
    return load_board(WORKSPACE, PUBLISHED).tasks[task].rows


def load_ranking(suite):
    return build_overall_table(eitbench.load_suite(suite), load_board(WORKSPACE, PUBLISHED)).lines


def test_ranks_are_shared_only_if_paired_test_is_not_significant():
    for entry, error in [("a", 0.3), ("b", 0.3002), ("c", 0.305), ("d", 0.4)]:
        make_result(PUBLISHED, entry, error)
    make_result(LOCAL, "tuned", 0.2, custom=True)
    rows = {row.entry: row for row in load_rows()}
    assert [(entry, str(row.rank)) for entry, row in rows.items()] == [
        ("tuned", "None"), ("a", "1–2"), ("b", "1–2"), ("c", "3"), ("d", "4"),
    ]  # fmt: skip
    # The unpaired intervals of a and c overlap.
    assert rows["a"].estimate_metric("re").interval[1] > rows["c"].estimate_metric("re").interval[0]


def test_load_board_merges_seeds_into_one_row_whose_interval_covers_them():
    for seed, error in enumerate([0.620, 0.625, 1.032]):
        make_result(PUBLISHED, "net", error, seed=seed, preset="quick")
    (row,) = load_rows()
    cell = TableCell.from_row(row, Column("re"))
    assert (cell.value, cell.seed_std) == pytest.approx((0.759, 0.236), abs=1e-3)
    assert 0 < cell.interval[0] < 0.620 and cell.interval[1] > 1.032
    assert row.command == "eitbench run --task disks-full --method net --preset quick --seed 0 1 2"


def test_ranks_of_single_seeds_use_the_entrys_seed_std_on_other_tasks():
    for seed, error in enumerate([0.30, 0.31, 0.32]):
        make_result(PUBLISHED, "net", error, "polygons-full", seed=seed)
    make_result(PUBLISHED, "net", 0.30, seed=0)
    make_result(LOCAL, "net", 0.32, seed=1)
    make_result(PUBLISHED, "exact", 0.40)
    assert [str(row.rank) for row in load_rows()] == ["1–2", "1–2", "3"]


def test_load_board_separates_and_marks_seeds_of_older_user_code():
    for seed, source_hash in enumerate(["old", "old", "new"]):
        methods = make_method("net", hash=source_hash, version=1, files={})
        make_result(PUBLISHED, "net", 0.3 + seed / 100, seed=seed, methods=methods)
    # A built-in name, without a version and with an unknown hash.
    make_result(PUBLISHED, "mean", 0.6)
    assert [(len(row.results), str(row.rank), list(row.marks)) for row in load_rows()] == [
        (2, "None", ["older code"]), (1, "1", []), (1, "2", ["older code"]),
    ]  # fmt: skip


def test_load_board_judges_built_in_methods_by_version_and_not_by_source_hash():
    version = find_method("unet").version
    seeds = [
        ("before", version, {}),
        ("after", version, {"cuda_graph": True}),
        ("x", version + 1, {}),
    ]
    for seed, (source_hash, seed_version, settings) in enumerate(seeds):
        methods = make_method("unet", hash=source_hash, version=seed_version, settings=settings)
        make_result(PUBLISHED, "unet", 0.3 + seed / 100, seed=seed, methods=methods)
    assert [(len(row.results), str(row.rank), list(row.marks)) for row in load_rows()] == [
        (2, "1", []), (1, "None", ["older code"]),
    ]  # fmt: skip


def test_load_board_keeps_edited_built_in_method_current_after_original_has_run():
    version = find_method("mean").version
    edited = make_method("mean", hash="edited", version=version, files={})
    make_result(LOCAL, "mean", 0.5, custom=True, methods=edited)
    make_result(LOCAL, "mean", 0.6, methods=make_method("mean", hash="original", version=version))
    assert [row.outdated for row in load_rows()] == [False, False]


def test_load_board_hides_a_reproduced_seed_unless_its_row_has_new_ones():
    make_result(PUBLISHED, "net", 0.3, seed=0)
    make_result(LOCAL, "net", 0.3, seed=0)
    assert [row.origin for row in load_rows()] == ["self-reported"]
    make_result(LOCAL, "net", 0.4, seed=1)
    assert [len(row.results) for row in load_rows()] == [1, 2]


def test_load_board_skips_a_result_with_another_fingerprint():
    path = make_result(LOCAL, "stale", 0.3).path
    fingerprint = eitbench.load_task("disks-full").fingerprint
    path.write_text(path.read_text().replace(fingerprint, "0" * 20))
    with pytest.warns(UserWarning, match=r"stale\.json: .*fingerprint.* 0{20}"):
        assert not load_board(WORKSPACE, PUBLISHED).entries


def test_overall_table_needs_every_task_and_is_verified_only_if_every_row_is():
    baselines = []
    for index, task in enumerate(eitbench.load_suite("core").tasks):
        baselines.append(make_result(PUBLISHED, "mean", 0.8, task))
        make_result(PUBLISHED, "complete", 0.2 if index % 2 else 0.8, task)
        if index > 0:
            make_result(PUBLISHED, "irgn", 0.2, task)
            mark_verified(baselines[-1].path)
    complete, mean, incomplete, *_ = load_ranking("core")
    assert (complete.entry, str(complete.rank), str(mean.rank)) == ("complete", "1", "2")
    assert complete.cells[0].value == pytest.approx(0.5)
    assert complete.cells[0].interval[0] < 0.5 < complete.cells[0].interval[1] < 0.53
    assert (incomplete.rank, incomplete.cells[0].missing) == (None, "11 of 12 tasks")
    assert mean.origin == "self-reported"
    mark_verified(baselines[0].path)
    assert load_ranking("core")[1].origin == "verified"


def test_overall_table_of_a_challenge_tests_the_sum_over_all_levels():
    for task in eitbench.load_suite("ktc2023").tasks:
        for entry, error in ("best", 0.3), ("close", 0.301), ("background", 0.7):
            make_result(PUBLISHED, entry, error, task, jitter=0.05)
    best, close, background, *_ = load_ranking("ktc2023")
    assert [str(line.rank) for line in (best, close, background)] == ["1–2", "1–2", "3"]
    low, high = best.cells[0].interval
    assert low < best.cells[0].value == pytest.approx(21 * 0.7) and high > 21 * 0.7
    # One level has too few samples for a test.
    assert [str(row.rank) for row in load_rows("ktc2023-level1")] == ["1", "2", "3"]


def test_results_command_sorts_a_custom_task_by_its_own_metric():
    task = eitbench.load_task("anomalies-random-50pct")
    for entry, re, weighted_l2 in ("loser", 0.1, 0.9), ("winner", 0.9, 0.1):
        scores = summarise_scores({"re": [re] * 400, "weighted_l2": [weighted_l2] * 400})
        save_result(LOCAL, eitbench.Result.from_task(task, entry=entry, **scores))
    table = invoke_cli("results")
    assert table.index("winner") < table.index("loser")


def test_suite_tables_show_another_preset_only_if_it_covers_every_task():
    core = eitbench.load_suite("core")
    for task in core.tables[0].tasks:
        make_result(PUBLISHED, "polar-net", 0.1, task, preset="standard")
    for preset in "quick", "standard":
        make_result(PUBLISHED, "iae-net", 0.2, preset=preset)
    lines = build_suite_tables(core, load_board(None, PUBLISHED))[0].lines
    actual = {(line.entry, line.preset) for line in lines if line.rows}
    assert actual == {("polar-net", "standard"), ("iae-net", "quick")}
