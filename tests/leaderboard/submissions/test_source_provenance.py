"""A submission records enough about its code for a maintainer to rerun it."""

import hashlib
import shutil
from pathlib import Path

import pytest

import eitbench
from eitbench import UsageError
from eitbench.leaderboard.ranking.board import load_board
from eitbench.results.validation import read_published_result
from tests.leaderboard.submissions.conftest import RESULTS, TASK
from tests.support.commands import invoke_cli, run_git, run_serial
from tests.support.files import write_method, write_text

SUBMIT = "submit", "mine", "--authors", "A"
CODE_OPTION, LICENCE_OPTION = ("--code", "https://example.org/mine"), ("--licence", "MIT")
CODE_OPTIONS = *CODE_OPTION, *LICENCE_OPTION
RESULT_PATH = RESULTS / TASK / "mine.json"


@pytest.fixture(autouse=True)
def _user_result(small_checkout):
    write_text("code/helper.py", "LEVEL = 1")
    run_serial(
        write_method("mine", "deterministic = True", "import helper", "code/mine.py"), task=TASK
    )


def test_submit_records_files_revision_and_command():
    run_git("init")
    run_git("add", "code/mine.py")
    run_git("commit", "-m", "Add the method")
    with pytest.warns(UserWarning, match="no revision is recorded"):
        invoke_cli(*SUBMIT, *CODE_OPTIONS)
    run_git("add", "code/helper.py")
    run_git("commit", "-m", "Add the helper")
    invoke_cli(*SUBMIT, *CODE_OPTIONS)
    result = read_published_result(RESULT_PATH)
    assert result.about.revision == run_git("rev-parse", "HEAD")
    assert result.command == f"eitbench run --task {TASK} --method mine.py"
    assert result.methods[0].files == {
        name: hashlib.sha256(Path("code", name).read_bytes()).hexdigest()
        for name in ("helper.py", "mine.py")
    }


def test_submit_requires_code_and_licence_or_marks_row_as_without_code():
    for options in (), CODE_OPTION, LICENCE_OPTION:
        with pytest.raises(UsageError, match="--code URL and --licence NAME, or pass --no-code"):
            invoke_cli(*SUBMIT, *options)
    assert not RESULT_PATH.exists()
    invoke_cli(*SUBMIT, "--no-code")
    (row,) = load_board(None, RESULTS).entries["mine"]
    assert "No code is available" in str(row.caveats)


def test_submit_rejects_class_in_memory_as_code():
    class Mine(eitbench.Reconstructor):
        name, deterministic = "mine", True

        def reconstruct(self, observed):
            return observed.randn(128, 128)

    run_serial(Mine, task=TASK)
    with pytest.raises(UsageError, match="class in memory"):
        invoke_cli(*SUBMIT, *CODE_OPTIONS)


def test_verify_names_files_to_fetch_and_executes_no_modified_file():
    def rerun_submission(*options, status):
        return invoke_cli(
            "verify", "--rerun", "--serial", *options, status=status, include_stderr=True
        )

    invoke_cli(*SUBMIT, *CODE_OPTIONS, "--revision", "v1")
    instructions = "fetch helper.py, mine.py from https://example.org/mine at revision v1"
    assert f"{instructions}, read it, and pass --method mine.py" in rerun_submission(status=2)
    shutil.copytree("code", "fetched")
    output = rerun_submission("--method", "fetched/mine.py", status=0)
    assert "as submitted: helper.py, mine.py" in output and output.endswith("verified\n")
    write_text("fetched/helper.py", "open('executed', 'w')")
    output = rerun_submission("--method", "fetched/mine.py", status=1)
    assert f"modified since the submission: helper.py; {instructions}" in output
    assert not Path("executed").exists()
    Path("fetched/helper.py").unlink()
    assert "missing: helper.py" in rerun_submission("--method", "fetched/mine.py", status=1)
