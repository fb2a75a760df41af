"""The site and `submit` reject the files that `verify` rejects, and process the others."""

import json
import shutil
from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.leaderboard.ranking.board import load_board
from eitbench.leaderboard.submissions.submit import submit_results
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY
from eitbench.results.validation import read_published_result
from tests.support.commands import run_serial

TASK = "disks-submatrix-1pct"


def update_fields(path, **updates):
    path.write_text(json.dumps(json.loads(path.read_text()) | updates))


def set_negative_error(path):
    update_fields(path, metrics={"re": -1}, samples={"re": [-1] * 400})


def set_other_entry(path):
    update_fields(path, entry="other")


def corrupt_preview(path):
    content = path.with_suffix(".png").read_bytes()
    half_length = len(content) // 2
    path.with_suffix(".png").write_bytes(content[:half_length].ljust(len(content), b"\0"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (set_negative_error, r"mean.json: re must be in \[0, inf\]"),
        (set_other_entry, "mean.json: .* belongs at"),
        (corrupt_preview, "mean.png: .*preview"),
    ],
)
def test_read_published_result_submit_and_board_reject_invalid_file(damage, message):
    workspace = Path("workspace")
    directory = workspace / "results" / TASK
    directory.mkdir(parents=True)
    Path("leaderboard").mkdir()
    for name in "mean.json", "mean.png", "gaussian.json", "gaussian.png":
        shutil.copy(PUBLISHED_RESULTS_DIRECTORY / TASK / name, directory)
    damage(directory / "mean.json")
    with pytest.raises(UsageError, match=message):
        read_published_result(directory / "mean.json")
    with pytest.raises(UsageError, match=message):
        submit_results(["mean"], {"authors": "A"}, Path(), workspace=workspace)
    for arguments in (None, directory.parent), (workspace, Path("none")):
        with pytest.warns(UserWarning, match=message):
            assert list(load_board(*arguments).entries) == ["gaussian"]


def test_run_regenerates_corrupt_preview():
    (result,) = run_serial("mean")
    png = result.path.with_suffix(".png").read_bytes()
    corrupt_preview(result.path)
    assert not run_serial("mean")[0].cached
    assert result.path.with_suffix(".png").read_bytes() == png
