"""Kills a driver at random times and checks recovery. The tests kill twice, perf/ twenty times."""

import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from eitbench.results.store import read_result
from tests.support.commands import build_command, run_cli_json
from tests.support.networks import make_small_flags
from tests.support.stores import list_mlflow_runs


def check_recovery_from_kills(kill_count, rng):
    """Kill a running driver `kill_count` times, and check every run that finishes in between."""
    methods = "--method", "mean", "gaussian", "deeponet", *make_small_flags("deeponet", steps=300)
    arguments = "run", "--task", "tiny.toml", *methods, "--threads", 1, "--checkpoint-seconds", 0.5
    start_time = time.monotonic()
    expected_rows = run_cli_json(*arguments, "--workspace", "uninterrupted")
    run_seconds = time.monotonic() - start_time
    while kill_count:
        workspace = Path(tempfile.mkdtemp(dir="."))
        while kill_count and _run_and_kill(
            build_command(*arguments, "--workspace", workspace), rng.uniform(0.1, 0.9) * run_seconds
        ):
            kill_count -= 1
            for path in workspace.glob("results/*/*.json"):
                read_result(path)
        rows = run_cli_json(*arguments, "--workspace", workspace)
        assert [row["metrics"] for row in rows] == [row["metrics"] for row in expected_rows]
        logged = [
            (run.data.params["entry"], run.info.status) for run in list_mlflow_runs(workspace)
        ]
        assert sorted(logged) == sorted((row["entry"], "FINISHED") for row in rows)


def has_exited(process):
    """Return whether a `psutil.Process` is gone or a zombie."""
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def _run_and_kill(arguments, delay_seconds):
    """Return whether the command was still running after the delay, and so was killed."""
    no_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen(arguments, **no_output) as driver:
        with suppress(psutil.TimeoutExpired):
            driver.wait(delay_seconds)
            return False
        # Kill its descendants too, as a power failure or a batch system would.
        for process in [driver, *driver.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    return True
