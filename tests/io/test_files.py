"""The guard against replacing a command's input."""

import os
from pathlib import Path

import pytest

from eitbench import UsageError
from eitbench.io.files import check_output_path
from tests.support.files import write_text


@pytest.fixture(autouse=True)
def _input_file_with_links():
    write_text("data/input.npz", "content")
    Path("symlink.npz").symlink_to("data/input.npz")
    Path("linked-directory").symlink_to("data")
    os.link("data/input.npz", "hard-link.npz")


@pytest.mark.parametrize("input_path", ["data/input.npz", "symlink.npz", "data"])
@pytest.mark.parametrize(
    "output_path",
    [
        "data/input.npz",
        "./data/../data/input.npz",
        "missing/../data/input.npz",
        "symlink.npz",
        "hard-link.npz",
        "linked-directory/input.npz",
    ],
)
def test_check_output_path_rejects_every_spelling_of_input(output_path, input_path):
    with pytest.raises(UsageError, match="would replace the input file"):
        check_output_path(output_path, ["missing.npz", Path(input_path).absolute()])


@pytest.mark.parametrize("output_path", ["data/new.npz", "copy/input.npz"])
def test_check_output_path_accepts_new_file_and_earlier_output(output_path):
    write_text("copy/input.npz", "content")
    assert check_output_path(output_path, ["data", "symlink.npz", "missing.npz"]) is None
