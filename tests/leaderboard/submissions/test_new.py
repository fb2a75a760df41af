"""`eitbench new`, and the tutorial that starts with it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.leaderboard.submissions.new import create_method_file
from eitbench.results.validation import find_submitted_files, read_published_result
from tests.leaderboard.submissions.conftest import RESULTS
from tests.support.commands import run_serial
from tests.support.files import ROOT, write_text


def test_new_starts_tutorial_that_ends_with_row_on_site(checkout):
    manual = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    script = re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "my-method</a>" in Path("site/tasks/disks-submatrix-1pct.html").read_text()
    (result,) = map(read_published_result, find_submitted_files([RESULTS]))
    assert result.metrics["re"] < 0.6 and result.previews


@pytest.mark.parametrize("name", ["../up", "Mine", "mean", "taken", "link"])
def test_create_method_file_rejects_invalid_name_and_existing_file(name):
    write_text("taken.py", "mine")
    Path("link.py").symlink_to("target.py")
    with pytest.raises(UsageError):
        create_method_file(name)
    assert Path("taken.py").read_text() == "mine" and not Path("target.py").exists()


def test_run_suggests_file_when_given_name_of_new_method():
    create_method_file("my-method")
    with pytest.raises(UsageError, match=r"my_method\.py"):
        run_serial("my-method")
