"""Helpers that call eitbench through its command line and its Python API."""

import json
import subprocess
import sys
import time

from typer.testing import CliRunner

import eitbench
from eitbench.cli import app
from eitbench.cli.options import expand_list_flags

SERIAL_RUN_ARGUMENTS = "run", "--task", "tiny.toml", "--serial", "--no-tracking"


def build_command(*arguments):
    """Return the argument list that runs the command line in a new process."""
    return [sys.executable, "-m", "eitbench", *map(str, arguments)]


def run_cli(*arguments, status=0, **options):
    """Run the command line in a new process, and assert its exit `status`."""
    completed = subprocess.run(
        build_command(*arguments), capture_output=True, text=True, timeout=300, **options
    )
    assert completed.returncode == status, completed.stdout + completed.stderr
    return completed


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def run_serial(*methods, task="tiny.toml", **options):
    """Call `eitbench.run` without Ray, MLflow or progress bars."""
    return eitbench.run(
        task, methods, **{"serial": True, "tracking": False, "quiet": True} | options
    )


def wait_until(condition, timeout_seconds=200):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, (
            f"the condition is still false after {timeout_seconds} s"
        )
        time.sleep(0.1)


def invoke_cli(*arguments, status=0, include_stderr=False):
    """Run the command line in this process, assert its exit `status`, and return its output."""
    completed = CliRunner().invoke(
        app, expand_list_flags(list(map(str, arguments))), catch_exceptions=False
    )
    assert completed.exit_code == status, completed.output
    return completed.output if include_stderr else completed.stdout


def run_git(*arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()
