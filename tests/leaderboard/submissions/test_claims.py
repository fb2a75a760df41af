"""The comparison of a result file's claims with a rerun."""

import numpy as np
import pytest

from eitbench.leaderboard.submissions.claims import find_discrepancies
from eitbench.results.schema import summarise_scores
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY, read_result

COST = {"cpu_seconds": 100, "calibration_seconds": None, "forward_solves": 1000, "parameters": 50}
RERUN = read_result(PUBLISHED_RESULTS_DIRECTORY / "disks-submatrix-1pct" / "gaussian.json")
RERUN = RERUN.replace_fields(cost=RERUN.cost.replace_fields(**COST))


def replace_samples(**samples):
    return RERUN.replace_fields(**summarise_scores(RERUN.samples | samples))


def replace_method(**fields):
    return RERUN.replace_fields(methods=[RERUN.methods[0].replace_fields(**fields)])


def replace_cost(**fields):
    return RERUN.replace_fields(cost=RERUN.cost.replace_fields(**fields))


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (replace_samples(ssim=[0.99] * 400), "not the claimed 0.99"),
        (replace_samples(mae=np.multiply(RERUN.samples["mae"], 1.02)), "mae is"),
        (replace_samples(re=[RERUN.metrics["re"]] * 400), "per-sample values of re"),
        (replace_samples(hidden_re=[0.1] * 400), "has hidden_re"),
        (replace_method(version=2), "the version 1, not 2"),
        (replace_method(version=None), "the version 1, not None"),
        (replace_method(settings={"rank": 1}), "other settings"),
        (replace_method(caveats=["None."]), "caveat count 0, not 1"),
        (RERUN.replace_fields(methods=[]), "does not list"),
        (RERUN.replace_fields(preset="paper"), "is named gaussian"),
        (RERUN.replace_fields(command="eitbench run"), "the command is"),
        (RERUN.replace_fields(cost=None), "no cost"),
        (replace_cost(cpu_seconds=0.1), "100 core-seconds"),
        (replace_cost(parameters=5), "50 parameters"),
        (replace_cost(forward_solves=0), "1000 forward solves"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_find_discrepancies_flags_false_claim(claim, message):
    (flag,) = find_discrepancies(claim, RERUN)
    assert message in flag


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"hash": "0" * 20}, "source hash"),
        ({"summary": "Another."}, "summary"),
        ({"caveats": ["None."]}, "caveats"),
        ({"version": 2}, "version"),
    ],
)
def test_find_discrepancies_compares_user_code_by_hash_and_text(fields, message):
    rerun = replace_method(files={})
    (flag,) = find_discrepancies(replace_method(files={}, **fields), rerun)
    assert message in flag
    assert not list(find_discrepancies(replace_method(files={}, version=None), rerun))


def test_find_discrepancies_accepts_refactored_built_in_method_with_execution_settings():
    settings = RERUN.methods[0].settings | {"cuda_graph": True, "compile": False}
    refactored = replace_method(hash="0" * 20, summary="Reworded.", settings=settings)
    assert not list(find_discrepancies(RERUN, refactored))


def test_find_discrepancies_tolerates_rounding_and_speed_of_another_machine():
    claim = replace_samples(re=np.multiply(RERUN.samples["re"], 1.001))
    claim = claim.replace_fields(cost=RERUN.cost.replace_fields(cpu_seconds=30))
    assert not list(find_discrepancies(claim, RERUN))


def test_find_discrepancies_flags_false_calibration_but_not_slow_processor():
    rerun = replace_cost(calibration_seconds=0.0034)
    (flag,) = find_discrepancies(replace_cost(calibration_seconds=3.4), rerun)
    assert flag == "the rerun takes 100 core-seconds, not 0.1"
    slow_rerun = replace_cost(cpu_seconds=2000, calibration_seconds=0.068)
    assert not list(find_discrepancies(rerun, slow_rerun))
