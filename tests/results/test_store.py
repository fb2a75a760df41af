"""Every result file that a run writes is readable and describes its entry correctly."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import eitbench
from eitbench.results.schema import MethodRecord
from eitbench.results.store import read_result
from eitbench.results.truncation import MAX_CURVE_POINTS, truncate_curves
from tests.support.commands import run_serial
from tests.support.files import write_method, write_text

FIT = "def fit(self, train, context):\n    "


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (FIT + "context.log(0, loss=1e200); context.log(1, loss=0.5)", "ok"),
        (FIT + "context.log(10**30, **{'x' * 5000: 1, chr(0xD800): 2})", "ok"),
        (FIT + "[context.log(n, **{f'c{k}': n for k in range(5000)}) for n in range(50)]", "ok"),
        (FIT + "raise ValueError('why ' + chr(0xD800) + 'x' * 3_000_000)", "failed"),
    ],
    ids=["huge loss", "unusual names", "many curves", "long traceback"],
)
def test_read_result_reads_back_extreme_curves_and_tracebacks(body, status):
    (result,) = run_serial(write_method("verbose", body))
    assert read_result(result.path).model_dump() == result.model_dump()
    assert result.status == status
    assert status == "ok" or result.cause.startswith("ValueError: why")


def test_run_rejects_oversized_settings_before_any_step():
    head = "class Big(eitbench.Settings):\n    text: str = 'x' * 3_000_000"
    with pytest.raises(eitbench.UsageError, match="big on tiny: larger than the limit"):
        run_serial(write_method("big", "settings = Big()", head))
    assert not Path(".eitbench").exists()


@given(st.lists(st.tuples(st.integers(), st.floats()), max_size=200))
def test_truncate_curves_makes_any_curve_valid(points):
    curves = truncate_curves({"loss": [*points, (7, 0.25)]})
    (curve,) = MethodRecord(name="a", hash="", settings={}, curves=curves).curves.values()
    assert len(curve) <= MAX_CURVE_POINTS and curve[-1] == (7, 0.25)


def test_save_result_deletes_import_failure_once_entry_has_scores():
    def write_documented_method(head):
        text = Path(write_method("mine", "presets = {'quick': {}}", head)).read_text()
        return write_text("mine.py", text.replace('    name = "', '    """Mine."""\n    name = "'))

    (failed,) = run_serial(write_documented_method("import absent_library"))
    assert (failed.status, failed.methods[0].summary) == ("failed", "Mine.")
    (scored,) = run_serial(write_documented_method(""))
    assert [result.path for result in eitbench.load_results()] == [scored.path]


def test_save_result_keeps_failure_of_another_seed():
    method = write_method("mine", FIT + "1 / context.seed")
    run_serial(method, seed=[0, 1])
    assert [result.status for result in eitbench.load_results()] == ["failed", "ok"]


def test_cost_reports_peak_memory_of_each_step_separately():
    method = write_method("large", FIT + "buffer = torch.ones(75_000_000); time.sleep(0.3)")
    large, small = (result.cost.peak_memory_mb for result in run_serial(method, "mean"))
    assert 300 <= large < 400 and small < 50
