"""User code runs in every command, and leaves no trace in the outputs of other code."""

import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import eitbench
from eitbench.runner.predict_command import write_predictions
from eitbench.runner.request import plan_run
from eitbench.runner.resources import Resources
from eitbench.runner.subprocesses import call_in_subprocess
from eitbench.runtime import user_code
from tests.support.commands import SERIAL_RUN_ARGUMENTS, invoke_cli, run_cli, run_serial
from tests.support.files import write_method, write_text
from tests.support.tasks import TINY_TASK_TOML


def write_constant_method(expression, head="", file=None):
    """Write a method that evaluates `expression` in `fit`, and answers with that constant."""
    body = f"""
    def fit(self, train, context):
        with open("fits.log", "a") as log: log.write("fit\\n")
        self.level = float({expression})
        context.log(0, level=self.level)
    def reconstruct(self, observed): return super().reconstruct(observed) * self.level
    """
    return write_method("constant", body, head, file)


def get_level(result):
    assert result.status == "ok", result.reason
    return result.methods[-1].curves["level"][-1][1]


def predict_level(method, **options):
    return float(eitbench.predict("tiny.toml", method, **options)[0, 64, 64])


def count_fits():
    return len(Path("fits.log").read_text().split())


def write_hdf5(level):
    with h5py.File("level.h5", "w") as file:
        file["level"] = level


def simulate_new_process(monkeypatch):
    monkeypatch.setattr(user_code, "_has_executed", False)
    monkeypatch.setattr("eitbench.runner.command_cache._PROCESS_ID", os.urandom(8).hex())


HIDDEN_INPUTS = {
    "h5py": ("import h5py", "h5py.File('level.h5')['level'][()]", write_hdf5),
    "polars": (
        "import polars",
        "polars.read_csv('level.csv')['level'][0]",
        lambda level: write_text("level.csv", f"level\n{level}"),
    ),
    "joblib worker": (
        "import joblib, numpy",
        "joblib.Parallel(2, 'multiprocessing')([joblib.delayed(numpy.loadtxt)('level.txt')])[0]",
        lambda level: write_text("level.txt", str(level)),
    ),
    "newest checkpoint": (
        "",
        "open('runs/' + max(os.listdir('runs'))).read()",
        lambda level: write_text(f"runs/{level}.ckpt", str(level)),
    ),
    "new file": (
        "",
        "2 if os.path.exists('2.txt') else 1",
        lambda level: write_text(f"{level}.txt", ""),
    ),
    "environment": ("", "os.environ['LEVEL']", lambda level: os.environ.update(LEVEL=str(level))),
    "on import": (
        "LEVEL = open('level.txt').read()",
        "LEVEL",
        lambda level: write_text("level.txt", str(level)),
    ),
}


@pytest.mark.parametrize("name", HIDDEN_INPUTS)
def test_run_follows_input_outside_source(name, monkeypatch):
    monkeypatch.setenv("LEVEL", "0")
    head, expression, set_level = HIDDEN_INPUTS[name]
    method = write_constant_method(expression, head)
    for level in 1, 2:
        set_level(level)
        (result,) = run_serial(method)
        assert (get_level(result), result.cached) == (level, False)


def test_run_follows_file_that_prediction_reads():
    body = "def reconstruct(self, seen): return super().reconstruct(seen) * int(open('n').read())"
    method, errors = write_method("reader", body), []
    for level in 1, 2:
        write_text("n", str(level))
        errors.append(run_serial(method)[0].metrics["re"])
    assert errors[0] == run_serial("background")[0].metrics["re"] != errors[1]


def test_run_follows_weights_beside_method_in_copied_directory():
    expression = "numpy.load(os.path.join(os.path.dirname(__file__), 'w.npy'))"
    write_constant_method(expression, "import numpy", "first/constant.py")
    shutil.copytree("first", "second")
    np.save("first/w.npy", 1), np.save("second/w.npy", 2)
    assert [get_level(run_serial(f"{name}/constant.py")[0]) for name in ("first", "second")] == [
        1,
        2,
    ]


def test_run_follows_file_that_phantom_function_reads():
    function = """
    import h5py, numpy
    def draw(rng, points):
        with h5py.File("level.h5") as file:
            return numpy.where(points[:, 0] > rng.random(), file["level"][()], 1.0)
    """
    write_text("phantoms.py", function)
    task = write_text("own.toml", TINY_TASK_TOML + 'phantoms = { file = "phantoms.py" }')
    write_hdf5(2)
    first = run_serial("background", "mean", task=task)
    write_hdf5(8)
    second = run_serial("background", "mean", task=task)
    for before, after in zip(first, second, strict=True):
        assert not after.cached and after.metrics["re"] > before.metrics["re"]


def test_run_shares_equal_fits_within_command():
    other_task = write_text(
        "other.toml", TINY_TASK_TOML.replace("tiny", "other").replace("test = 6", "test = 3")
    )
    run_serial(write_constant_method(1), task=["tiny.toml", other_task])
    assert count_fits() == 1
    assert not list(Path(".eitbench/cache/private").glob("*.lock"))


def test_run_with_reuse_takes_earlier_fit_until_source_changes(monkeypatch):
    monkeypatch.setattr("eitbench.cli.run._update_site", lambda *arguments: None)
    method = write_constant_method("os.environ['LEVEL']")
    monkeypatch.setenv("LEVEL", "1")
    eitbench.fit("tiny.toml", method)
    monkeypatch.setenv("LEVEL", "2")
    assert eitbench.fit("tiny.toml", method, reuse=True).instance.level == 1
    assert get_level(run_serial(method, reuse=True)[0]) == count_fits() == 1
    (row,) = json.loads(invoke_cli(*SERIAL_RUN_ARGUMENTS, "--method", method, "--reuse", "--json"))
    assert row["cached"]
    assert eitbench.fit("tiny.toml", method).instance.level == 2
    assert get_level(run_serial(write_constant_method(3), reuse=True)[0]) == 3


def test_run_resumes_interrupted_command_once_and_says_so(capsys):
    body = """
    def fit(self, train, context):
        context.log(0, level=context.checkpoint or 0)
        context.save_checkpoint(7)
        if os.path.exists("interrupt"): raise KeyboardInterrupt
    """
    methods = write_constant_method(1), write_method("interrupted", body)
    write_text("interrupt", "")
    with pytest.raises(KeyboardInterrupt):
        run_serial(*methods)
    Path("interrupt").unlink()
    _, resumed = run_serial(*methods, quiet=True)
    assert (count_fits(), get_level(resumed)) == (1, 7)
    assert "resuming an interrupted run" in capsys.readouterr().err
    _, restarted = run_serial(*methods, quiet=False)
    assert (count_fits(), get_level(restarted)) == (2, 0)
    assert "resuming" not in capsys.readouterr().err


def test_plan_run_for_ray_resumes_only_user_outputs_of_serial_run():
    body = """
    def reconstruct(self, observed): raise KeyboardInterrupt
    def fit(self, train, context): pass
    """
    methods = "mean", write_method("interrupted", body)
    with pytest.raises(KeyboardInterrupt):
        run_serial(*methods)
    serial_steps = plan_run("tiny.toml", methods, resources=Resources(serial=True)).steps
    ray_steps = plan_run("tiny.toml", methods, resources=Resources()).steps
    assert [step.label for step in serial_steps if step.kind == "fit"] == []
    assert [step.label for step in ray_steps if step.kind == "fit"] == ["mean on tiny"]


def test_run_does_not_resume_command_that_is_still_running():
    body = """
    def reconstruct(self, observed):
        if not os.path.exists("started"):
            open("started", "w").close()
            os.environ["LEVEL"] = "2"
            (result,) = eitbench.run("tiny.toml", "constant.py", serial=True, tracking=False)
            open("inner.json", "w").write(result.model_dump_json())
        return super().reconstruct(observed)
    def fit(self, train, context): context.log(0, level=int(os.environ.get("LEVEL", 1)))
    """
    (outer,) = run_serial(write_method("constant", body))
    inner = eitbench.Result.model_validate_json(Path("inner.json").read_text())
    assert (get_level(outer), get_level(inner)) == (1, 2)


def test_predict_uses_fit_behind_result_and_says_when(monkeypatch, capsys):
    method = write_constant_method("os.environ['LEVEL']")
    for level in 1, 2:  # without a result, it fits every time
        monkeypatch.setenv("LEVEL", str(level))
        assert predict_level(method) == level
    assert "was made on" not in capsys.readouterr().err
    (result,) = run_serial(method)
    monkeypatch.setenv("LEVEL", "3")
    eitbench.fit("tiny.toml", method), run_serial(method, limit=2)  # later fits with the same key
    assert predict_level(method) == get_level(result) == 2
    assert f"was made on {result.provenance.created.astimezone():%Y}-" in capsys.readouterr().err
    assert predict_level(write_constant_method(4)) == 4  # the result is of other code


@pytest.mark.parametrize("state", ["CALLS.append(0) or len(CALLS)", "WEIGHT.data.add_(1)"])
def test_serial_run_imports_method_anew_for_each_seed(state):
    method = write_constant_method(state, "CALLS, WEIGHT = [], torch.nn.Parameter(torch.zeros(()))")
    assert [get_level(result) for result in run_serial(method, seed=[0, 1, 2])] == [1, 1, 1]


def test_serial_run_imports_method_without_fit_anew_for_each_seed():
    body = """
    def reconstruct(self, observed):
        CALLS.append(0)
        return super().reconstruct(observed) * len(CALLS)
    """
    first, second = run_serial(write_method("counter", body, "CALLS = []"), seed=[0, 1])
    assert first.samples == second.samples


def test_run_after_user_code_writes_nothing_to_shared_cache(monkeypatch):
    (expected,) = run_serial("mean", workspace="reference")
    head = "mean = torch.Tensor.mean; torch.Tensor.mean = lambda *a, **k: 2 * mean(*a, **k)"
    with monkeypatch.context() as patch:
        patch.setattr("torch.Tensor.mean", torch.Tensor.mean)  # to undo the patch
        eitbench.fit("tiny.toml", write_method("patcher", "", head))
        (corrupted,) = run_serial("mean")
        assert corrupted.samples != expected.samples
        assert run_serial("mean")[0].cached  # within that process
    assert not list(Path(".eitbench/cache").glob("[df]*/*"))
    simulate_new_process(monkeypatch)
    (actual,) = run_serial("mean")
    assert (actual.cached, actual.samples) == (False, expected.samples)


def test_plot_isolates_method_that_patches_torch():
    (expected,) = run_serial("mean", workspace="reference")
    head = "mean = torch.Tensor.mean; torch.Tensor.mean = lambda *a, **k: 2 * mean(*a, **k)"
    patcher = write_method("patcher", "", head)
    run_cli(
        "plot", "--task", "tiny.toml", "--method", patcher, "mean", "--samples", 0, "--out", "a.png"
    )
    assert "fit" not in {step.kind for step in plan_run("tiny.toml", "mean").steps}
    assert run_serial("mean")[0].samples == expected.samples


def test_plan_run_imports_user_code_only_in_child_process():
    method = write_constant_method(1, "open('pid', 'w').write(str(os.getpid()))")
    planned_run = plan_run("tiny.toml", [method, "mean"], isolate=True)
    assert int(Path("pid").read_text()) != os.getpid() and not user_code.has_executed_user_code()
    assert [spec.depends_on_user_code for spec in planned_run.specs] == [True, False]


def test_write_predictions_runs_only_user_code_in_child_process(monkeypatch):
    method = write_constant_method(3, "open('pid', 'w').write(str(os.getpid()))")
    write_predictions("tiny.toml", method, out="user.npz")
    assert int(Path("pid").read_text()) != os.getpid() and not user_code.has_executed_user_code()
    assert np.load("user.npz")["image"][0, 64, 64] == 3
    monkeypatch.setattr("eitbench.runner.predict_command.call_in_subprocess", None)
    write_predictions("tiny.toml", "background", out="built-in.npz")
    assert np.load("built-in.npz")["image"][0, 64, 64] == 1


def test_call_in_subprocess_reports_errors_and_crashes():
    with pytest.raises(eitbench.UsageError, match="unknown"):
        call_in_subprocess(eitbench.load_task, "absent", single_threaded=True)
    with pytest.raises(eitbench.MethodFailed, match="crashed with exit status 3"):
        call_in_subprocess(os._exit, 3, single_threaded=True)


SETTINGS = """
class Options(eitbench.Settings):
    level: float = 1
"""


@pytest.mark.parametrize(
    ("store", "load", "fit_count"),
    [
        ("self.level = self.settings.level", "self.level", 2),
        ("self.values = self.settings.model_dump()", "self.values['level']", 2),
        ("self.kept = self.settings", "self.kept.level", 2),
        ("pass", "self.settings.level", 1),
    ],
)
def test_run_shares_fit_only_if_fit_reads_no_changed_prediction_setting(store, load, fit_count):
    body = f"""
    settings, prediction_settings = Options(), ("level",)
    def fit(self, train, context):
        with open("fits.log", "a") as log: log.write("fit\\n")
        {store}
    def reconstruct(self, observed): return super().reconstruct(observed) * {load}
    """
    method = write_method("mine", body, SETTINGS)
    changed, default = run_serial(method, settings=[{"mine.level": 5}, {}])
    assert count_fits() == fit_count
    assert default.metrics == run_serial("background")[0].metrics != changed.metrics
    assert predict_level(method, settings={"mine.level": 5}) == 5
    assert predict_level(method) == 1
    run_serial(method, settings={"mine.level": 5}, workspace="other")
    assert run_serial(method, reuse=True, workspace="other")[0].metrics == default.metrics
