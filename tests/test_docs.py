import doctest
import inspect
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
import torch

import eitbench
from docs import api
from docs.tables import list_pages, load_published_board, regenerate_tables
from eitbench.leaderboard.tables.layouts import build_suite_tables
from eitbench.results.validation import read_published_result
from eitbench.runner import plot, predict_command
from eitbench.tasks.catalog import get_published_tasks, list_suites
from tests.support.commands import invoke_cli, run_git, run_serial
from tests.support.files import ROOT, write_text
from tests.support.tasks import make_small_task


def read_code_blocks(page, language):
    return re.findall(
        f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )


@pytest.mark.parametrize("page", list_pages(), ids=lambda page: f"{page.parent.name}/{page.name}")
def test_page_has_current_tables_and_valid_links(page):
    text = page.read_text("utf-8")
    assert regenerate_tables(text) == text, "run: python -m docs.tables"
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_methods_page_examples_run():
    *methods, script, fitting = read_code_blocks("methods.md", "python")
    results = run_serial(
        *(write_text(f"example{index}.py", text) for index, text in enumerate(methods))
    )
    assert [result.reason for result in results] == [None, None, None]
    exec(script, scope := {})
    assert (
        scope["result"].metrics == run_serial("background", task="disks-full", limit=10)[0].metrics
    )
    exec(fitting, scope)
    assert scope["image"][64, 89] > 3 * scope["image"][64, 38]  # at x = 0.4 and at x = −0.4


def test_tasks_page_examples_load():
    write_text("mine.py", *read_code_blocks("tasks.md", "python"))
    *texts, suite = read_code_blocks("tasks.md", "toml")
    tasks = [eitbench.load_task(write_text("my-task.toml", text)) for text in texts]
    assert [task.setup.shape for task in tasks] == [(128, 128), (32, 32), (128, 128), (128, 128)]
    assert eitbench.dataset(tasks[-1])[0]["mask"].sum() == 128
    assert len(eitbench.load_suite(write_text("suite.toml", suite)).cells) == 6


def test_render_docstring_converts_google_sections():
    docstring = """Scale x by 2*k.

    Args:
        x: The input, of
            shape (n,).

    Returns:
        The product.

    Raises:
        ValueError: If `x` is empty.

    Example:
        >>> scale(1)
        2
    """
    assert list(api.render_docstring(docstring)) == [
        r"Scale x by 2\*k.",
        "**Args**",
        "- `x`: The input, of shape (n,).",
        "**Returns:** The product.",
        "**Raises**",
        "- `ValueError`: If `x` is empty.",
        "**Example**",
        "```pycon\n>>> scale(1)\n2\n```",
    ]


def find_doctests(name):
    public_object = getattr(eitbench, name)
    imports = {"eitbench": eitbench, "np": np, "torch": torch}
    module = inspect.getmodule(public_object)
    tests = doctest.DocTestFinder().find(public_object, name, module, globs=imports)
    return [test for test in tests if test.examples]


@pytest.mark.parametrize(
    "example",
    [test for name in eitbench.__all__ for test in find_doctests(name)],
    ids=lambda test: test.name,
)
def test_docstring_example_runs(example):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    assert not runner.run(example, out=report.append).failed, "".join(report)


def test_main_entry_points_have_examples():
    names = "run", "fit", "load_task", "load_model", "observe", "reconstruction", "score"
    assert [name for name in names if not find_doctests(name)] == []


def test_api_page_is_current_and_every_name_has_docstring():
    assert api.PAGE_PATH.read_text("utf-8") == api.render_page(), "run: python -m docs.api"
    for name in eitbench.__all__:
        text = getattr(eitbench, name).__doc__
        assert text and not text.startswith(f"{name}("), name  # as a dataclass without one does


@pytest.mark.filterwarnings("ignore:refused", "ignore:This DataLoader", "ignore:skipped")
def test_paper_page_walkthrough_ends_in_verified_submission(monkeypatch):
    """Runs docs/paper.md on small copies of its tasks, without Ray, MLflow or the site."""
    for name in "disks-submatrix-1pct", "polygons-submatrix-1pct":
        task = make_small_task(name).resized(test=30).replace_fields(name=name, custom=False)
        monkeypatch.setitem(get_published_tasks(), name, task)
    monkeypatch.setattr("eitbench.leaderboard.submissions.rerun.draw_holdout_seed", lambda: 987)
    for module in plot, predict_command:  # a child process would load the full-size tasks
        monkeypatch.setattr(module, "call_in_subprocess", lambda function, *args: function(*args))
    monkeypatch.setattr(eitbench, "run", partial(eitbench.run, serial=True, tracking=False))
    method, script = read_code_blocks("paper.md", "python")
    Path("eitbench/leaderboard").mkdir(parents=True)
    monkeypatch.chdir(write_text("paper/random_features.py", method).parent)
    run_git("init")

    outputs = []
    for line in "".join(read_code_blocks("paper.md", "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line)
        if program == "eitbench":
            extra_flags = {"run": ["--serial", "--no-tracking"], "verify": ["--serial"]}
            outputs.append(invoke_cli(*arguments, *extra_flags.get(arguments[0], [])))
        elif program == "git":
            run_git(*arguments)
        else:
            subprocess.run([program, *arguments], check=True)
    assert "random-features.ridge=1000" in outputs[1] and outputs[-1].endswith("verified\n")
    submitted = [read_published_result(Path(line)) for line in outputs[-2].splitlines()]
    assert [result.about.revision for result in submitted] == [run_git("rev-parse", "HEAD")] * 3
    mean_error = fmean(result.metrics["re"] for result in submitted)
    assert f"{mean_error:.3f}" in Path("table.tex").read_text()
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    scored = eitbench.score("disks-submatrix-1pct", "answers.npz")
    assert scored.metrics == pytest.approx(submitted[0].metrics, rel=1e-5)

    monkeypatch.syspath_prepend(Path.cwd())
    exec(script, scope := {})
    del sys.modules["random_features"]
    assert scope["images"].shape == (32, 128, 128)


@pytest.mark.parametrize("suite", list_suites(), ids=lambda suite: suite.name)
def test_suite_tables_have_no_empty_cell(suite):
    for table in build_suite_tables(suite, load_published_board()):
        cells = [cell for line in table.lines if not line.reported for cell in line.cells]
        assert all(cell.value is not None or cell.missing == "unsupported" for cell in cells)


@pytest.mark.parametrize("suite", list_suites(), ids=lambda suite: suite.name)
def test_suite_is_published_in_full_by_documented_command(suite):
    command = f"`eitbench run --suite {suite.name} --preset {suite.preset}`"
    assert command in (ROOT / "docs" / "results.md").read_text("utf-8")
    rows = [row for task_board in load_published_board().tasks.values() for row in task_board.rows]
    complete = (
        row.first_result for row in rows if row.rank or row.first_result.status == "unsupported"
    )
    at_preset = (result for result in complete if result.preset in (None, suite.preset))
    assert set(suite.cells) <= {(result.task, result.entry) for result in at_preset}
