"""From a request to its result files, without Ray."""

import pytest

import eitbench
from tests.support.commands import SERIAL_RUN_ARGUMENTS, run_cli_json, run_serial
from tests.support.files import write_method
from tests.support.networks import make_small_settings


def test_run_repeats_only_random_methods_for_each_seed():
    results = run_serial("mean", "deeponet", seed=[0, 1], settings=make_small_settings("deeponet"))
    assert [(result.entry, result.preset, result.seed) for result in results] == [
        ("mean", None, None),
        ("deeponet", "quick", 0),
        ("deeponet", "quick", 1),
    ]
    assert results[1].metrics != results[2].metrics
    assert results[1].methods[0].curves["validation"] and results[1].cost.parameters > 1000


def test_run_stores_overridden_and_partial_results_separately():
    default, same, changed = (
        run_serial("gaussian", settings=settings)[0]
        for settings in ({}, {"gaussian.rank": "256"}, {"gaussian.rank": 3})
    )
    assert (same.cached, same.custom, changed.custom) == (True, False, True)
    assert changed.metrics != default.metrics
    partial, complete = (
        run_serial("background", task="disks-full", limit=limit)[0] for limit in (3, 1000)
    )
    assert (partial.ranked, complete.ranked, partial.samples["re"]) == (
        False,
        True,
        complete.samples["re"][:3],
    )
    assert len(eitbench.load_results()) == 4
    assert complete.path.stat().st_size < 20_000


def test_run_reports_failing_methods_and_scores_others():
    answer = "def reconstruct(self, observed): "
    broken = {
        "ZeroDivisionError": write_method(
            "raises", "def fit(self, train, context): print('noise'); 1 / 0"
        ),
        "NaN": write_method(
            "nan", answer + "return torch.full((len(observed), 128, 128), torch.nan)"
        ),
        "(6, 64, 64)": write_method("shape", answer + "return torch.ones(len(observed), 64, 64)"),
        "SystemExit": write_method("exits", answer + "raise SystemExit(0)"),
        "KeyError": write_method("selective", "@classmethod\ndef unsupported(cls, setup): {}[0]"),
        "No module named 'absent_library'": write_method("needs", "", "import absent_library"),
    }
    *failed, succeeded = run_cli_json(
        *SERIAL_RUN_ARGUMENTS, "--method", *broken.values(), "mean", status=1
    )
    assert succeeded["status"] == "ok"
    for row, cause in zip(failed, broken, strict=True):
        assert (row["status"], row["metrics"]) == ("failed", {})
        assert "Traceback" in row["reason"] and cause in row["reason"]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("raise ValueError('the cause\\nsome detail')", "ValueError: the cause"),
        ("raise KeyError", "KeyError"),
        ("import helper", "ModuleNotFoundError: No module named 'helper'"),
        ("import eitbench.absent", "ModuleNotFoundError: No module named 'eitbench.absent'"),
    ],
)
def test_run_prints_exception_type_first_line_and_file(statement, expected, capsys):
    (result,) = run_serial(
        write_method("mine", f"def fit(self, train, context): {statement}"), quiet=False
    )
    failure_line, file_line = capsys.readouterr().err.splitlines()[-2:]
    assert failure_line.startswith(f"failed mine on tiny: {expected}")
    assert str(result.path) in file_line and "Traceback" in result.path.read_text()
    assert "pip install" not in result.reason


def test_run_keeps_earlier_score_beside_failure():
    run_serial(write_method("mine", ""))
    run_serial(write_method("mine", "def fit(self, train, context): 1 / 0"))
    assert sorted(result.status for result in eitbench.load_results()) == ["failed", "ok"]
    run_serial(write_method("mine", ""))
    assert [result.status for result in eitbench.load_results()] == ["ok"]


def test_run_gives_same_random_draws_for_any_batch_size():
    body = "batch_size = {}\ndef reconstruct(self, observed): return observed.randn(128, 128)"
    one, four = run_serial(*(write_method(f"by{size}", body.format(size)) for size in (1, 4)))
    assert one.samples == four.samples
