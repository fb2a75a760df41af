"""The command line as a whole: start-up, help, output streams and packaging."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.cli import HELP_SECTIONS
from tests.support.commands import (
    SERIAL_RUN_ARGUMENTS,
    build_command,
    invoke_cli,
    run_cli,
    run_serial,
)
from tests.support.files import ROOT, write_method, write_text

HEAVY_MODULES = {"torch", "ray", "mlflow", "polars", "cvxpy", "matplotlib", "scipy"}


def list_imported_modules(*arguments):
    log = run_cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    return {
        line.split("|")[-1].strip() for line in log.splitlines() if line.startswith("import time")
    }


@pytest.mark.parametrize("arguments", [["--help"], ["tasks"], ["methods", "--json"], ["results"]])
def test_listing_commands_import_no_heavy_module(arguments):
    modules = list_imported_modules(*arguments)
    assert "typer" in modules
    assert not modules & HEAVY_MODULES


def test_help_lists_every_command_in_its_section():
    sections = {}
    for panel in invoke_cli("--help").split("╭─ ")[1:]:
        sections[panel.partition(" ─")[0]] = tuple(re.findall(r"^│ (\w+)", panel, re.MULTILINE))
    assert sections == {"Options": (), **HELP_SECTIONS}


@pytest.mark.parametrize("arguments", [[], ["run"], ["data"], ["data", "add"]], ids=str)
def test_help_shows_flags_without_value_type(arguments):
    text = invoke_cli(*arguments, "--help")
    assert "--help" in text and "bool" not in text


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PYTHONIOENCODING": "cp1252"}, b"\\u03c3.npz"),
        ({"PYTHONIOENCODING": ""}, "σ.npz".encode()),
    ],
    ids=["chosen by the user", "default of the platform"],
)
def test_main_prints_any_character_to_redirected_cp1252_output(variables, expected):
    script = """
import sys
from eitbench.cli import app, main
sys.stdout.reconfigure(encoding="cp1252", errors="strict")
app.command("echo")(lambda: print("\\u03c3.npz"))
main()
"""
    arguments = [sys.executable, "-c", script, "echo"]
    assert subprocess.check_output(arguments, env=os.environ | variables).strip() == expected


def test_run_is_cached_when_repeated_and_starts_no_ray():
    first = [result.row() for result in run_serial("mean", "gaussian")]
    options = "--method", "gaussian", "--method", "mean", "--json"
    second = json.loads(invoke_cli(*SERIAL_RUN_ARGUMENTS, *options))
    assert [row["cached"] for row in first + second] == [False, False, True, True]
    assert [row["metrics"] for row in first] == [row["metrics"] for row in second[::-1]]
    assert "ray" not in list_imported_modules("run", "--task", "tiny.toml", "--no-tracking")
    assert len(json.loads(invoke_cli("results", "--task", "tiny", "--json"))) == 2


@pytest.mark.parametrize(
    ("variable", "flags", "expected"),
    [("", [], True), ("", ["--no-site"], False), ("0", [], False), ("0", ["--site"], True)],
)
def test_run_rebuilds_site_unless_disabled(monkeypatch, variable, flags, expected):
    calls = []
    monkeypatch.setattr("eitbench.cli.run._update_site", lambda *arguments: calls.append(arguments))
    monkeypatch.setenv("EITBENCH_SITE", variable)
    invoke_cli(*SERIAL_RUN_ARGUMENTS, "--method", "background", *flags)
    assert bool(calls) == expected


def test_dry_run_prints_estimates_and_writes_nothing():
    process = run_cli("run", "--task", "disks-submatrix-1pct", "--dry-run")
    assert "diffusion+iae-net" in process.stdout and "13 data" in process.stdout
    assert re.search(
        r"Time: about \d+ min .*\nMemory: about 1\.\d GB .*\nDisk: about \d+ MB", process.stdout
    )
    assert not Path(".eitbench").exists()


def test_reconstruct_does_not_replace_data_file_in_helper_package_of_method():
    write_text("helper/__init__.py", "")
    weights = write_text("helper/weights.npz", "input")
    method = write_method("mine", "", "import helper")
    with pytest.raises(UsageError, match="would replace the input file"):
        invoke_cli("reconstruct", "tank.csv", "--method", method, "--out", weights)


def test_main_prints_usage_error_on_one_line():
    (line,) = run_cli("run", "--task", "disks-submatrx-1pct", status=2).stderr.splitlines()
    assert "disks-submatrx-1pct" in line and "disks-submatrix-1pct" in line


def test_wheel_bundles_data_and_runs_outside_checkout():
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path("dist").resolve()],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    shutil.unpack_archive(next(Path("dist").glob("*.whl")), "installed", "zip")
    assert sorted(path.name.split("-")[0] for path in Path("installed").iterdir()) == [
        "eitbench",
        "eitbench",
    ]
    env = os.environ | {"PYTHONPATH": str(Path("installed").resolve())}
    script = "from eitbench.io.files import BUNDLED_DIRECTORY; print(BUNDLED_DIRECTORY)"
    assert "installed" in subprocess.check_output(
        [sys.executable, "-c", script], env=env, text=True
    )
    rows = json.loads(run_cli(*SERIAL_RUN_ARGUMENTS, "--site", "--json", env=env).stdout)
    assert [row["status"] for row in rows] == ["ok", "ok"]
    assert Path(".eitbench/site/index.html").exists()


def test_run_json_excludes_output_of_method_subprocess():
    head = "os.system('echo on import')"
    noisy = write_method("noisy", "def fit(self, train, context): os.system('echo fit')", head)
    process = run_cli(*SERIAL_RUN_ARGUMENTS, "--json", "--method", noisy)
    assert [row["status"] for row in json.loads(process.stdout)] == ["ok"]
    assert "on import\nfit\n" in process.stderr


@pytest.mark.skipif(
    subprocess.run(["unshare", "-rm", "true"]).returncode != 0, reason="requires mount namespaces"
)
def test_run_in_read_only_workspace_returns_cached_result_and_reports_write_error():
    run_serial("mean")
    script = 'mount --bind -o ro .eitbench .eitbench && "$@" mean && "$@" gaussian'
    arguments = build_command("run", "--task", "tiny.toml", "--no-tracking", "--site", "--method")
    process = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", *arguments], capture_output=True, text=True
    )
    cached, warning, error = process.stderr.splitlines()
    assert cached.startswith("cached mean") and "leaderboard was not updated" in warning
    assert process.returncode == 2 and ".eitbench: Read-only file system" in error
