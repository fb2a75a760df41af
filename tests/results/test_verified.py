"""The record of verified result files."""

import shutil
from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.results.validation import find_submitted_files
from eitbench.results.verified import is_verified, mark_verified, read_verified_record
from tests.support.boards import make_result
from tests.support.commands import run_git
from tests.support.files import ROOT, write_text

RESULTS, RECORD_PATH = Path("leaderboard/results"), Path("leaderboard/verified.json")


def test_mark_verified_merges_across_branches_and_drops_deleted_files():
    def commit_result(entry, error):
        mark_verified(make_result(RESULTS, entry, error).path)
        run_git("add", ".")
        run_git("commit", "-m", entry)

    shutil.copy(ROOT / ".gitattributes", ".")
    run_git("init", "-b", "one")
    commit_result("a", 0.3)
    commit_result("b", 0.3)
    run_git("branch", "other")
    commit_result("a", 0.4)
    commit_result("y", 0.3)
    run_git("switch", "other")
    commit_result("b", 0.4)
    commit_result("z", 0.3)
    run_git("merge", "one")
    files, record = find_submitted_files([RESULTS]), read_verified_record(RESULTS)
    assert {file.stem for file in files if is_verified(file, record)} == {"a", "b", "y", "z"}
    (RESULTS / "disks-full" / "y.json").unlink()
    commit_result("z", 0.5)
    assert "y.json" not in RECORD_PATH.read_text()


@pytest.mark.parametrize("content", ['{"reviewed": true}', "[]", '{"format": 2}'])
def test_mark_verified_does_not_replace_unrelated_file(content):
    write_text(RECORD_PATH, content)
    with pytest.raises(UsageError, match=r"verified\.json"):
        mark_verified(make_result(RESULTS, "mine", 0.3).path)
    assert RECORD_PATH.read_text() == content
