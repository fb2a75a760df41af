"""`eitbench plot`."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import rc_context
from PIL import Image

import eitbench
from eitbench.plotting.figures import drawing
from eitbench.plotting.figures.samples import find_observed_terminals
from tests.support.boards import make_result
from tests.support.commands import invoke_cli, run_cli, run_serial
from tests.support.files import write_method, write_text
from tests.support.tasks import INSIDE_DISK, TINY_TASK_TOML, make_small_task

PLOT = "plot", "--task", "tiny.toml"
SAMPLER = """
variants = {"wide": {}}
caveats = {"wide": "It costs $5, or $6."}
def reconstruct(self, observed):
    draws = torch.tensor([1.0, 3.0])[:, None, None].expand(len(observed), 2, 128, 128)
    return eitbench.Posterior(draws)
"""
MASK_FUNCTION = """
import os, pathlib, numpy as np
def mask(rng, shape):
    pathlib.Path("pid").write_text(str(os.getpid()))
    observed = np.zeros(shape, bool)
    observed[2, 5] = True
    return observed
"""


@pytest.fixture
def grids(monkeypatch):
    """Record the `PanelGrid` of each figure that is saved."""
    recorded, save_figure = [], drawing.save_figure

    def record_and_save(grid, path):
        recorded.append(grid)
        save_figure(grid, path)

    monkeypatch.setattr(drawing, "save_figure", record_and_save)
    return recorded


def count_red_pixels(path):
    return (np.asarray(Image.open(path).convert("RGB")) == (255, 0, 0)).all(axis=-1).sum()


def test_plot_shows_the_selected_samples_with_the_scores_of_run(grids):
    methods = "gaussian", f"{write_method('sampler', SAMPLER)}:wide", "gaussian-completion"
    invoke_cli(*PLOT, "--method", *methods, "--samples", 3, 1, "--out", "f.pdf")
    (grid,), (images, matrices) = grids, run_serial("gaussian", "gaussian-completion")
    assert grid.titles == ["truth", "gaussian", "sampler:wide [1]", "true matrix", methods[2]]
    assert grid.notes == ["[1] It costs $5, or $6."]
    assert [label for label, _ in grid.rows][::3] == ["sample 3", "sample 1"]
    (_, predictions), (_, errors), (_, spreads), *_ = grid.rows
    assert predictions[1].caption == f"RE {images.samples['re'][3]:.3f}"
    assert predictions[4].caption == f"Hidden RE {matrices.samples['hidden_re'][3]:.3f}"
    np.testing.assert_allclose(
        errors[2].values[INSIDE_DISK], 2 - predictions[0].values[INSIDE_DISK]
    )
    np.testing.assert_allclose(spreads[2].values[INSIDE_DISK], 1)
    mask = errors[3].values.astype(bool)
    assert mask.sum() == 10 * 10
    np.testing.assert_array_equal(predictions[1].terminals.observed, mask.diagonal())
    assert b"/FontFile2" in Path("f.pdf").read_bytes()  # text is embedded as a font, not as paths


def test_plot_takes_columns_from_tasks_with_the_same_samples_and_zooms(grids):
    write_text("arc.toml", TINY_TASK_TOML.replace('"tiny"', '"arc"').replace("submatrix", "arc"))
    options = "--samples", 0, "--zoom", -0.5, 0, 0, 0.5, "--no-errors", "--out", "f.png"
    invoke_cli(*PLOT, "--method", "background", "background@arc.toml", *options)
    (grid,) = grids
    assert grid.titles == ["truth", "background\ntiny", "background\narc"]
    (_, full_size), (_, enlarged) = grid.rows
    assert full_size[2].highlight == enlarged[2].extent == (-0.5, 0, 0, 0.5)
    assert Image.open("f.png").width > 3 * drawing.DPI
    # Each column marks the terminals of its own task: scattered ones, or one contiguous arc.
    scattered, arc = (panel.terminals.observed for panel in full_size[1:])
    assert (arc & ~np.roll(arc, 1)).sum() == 1 < (scattered & ~np.roll(scattered, 1)).sum()


def test_plot_marks_terminals_unless_disabled():
    options = "--method", "background", "--samples", 0, "--no-errors"
    invoke_cli(*PLOT, *options, "--out", "marked.png")
    invoke_cli(*PLOT, *options, "--no-terminals", "--out", "plain.png")
    assert count_red_pixels("marked.png") > 0 == count_red_pixels("plain.png")


def test_find_observed_terminals_marks_all_four_electrodes_of_a_reading():
    setup = make_small_task("thorax-full-noise1", nodes=64).setup
    mask = np.zeros(setup.measurable.shape, bool)
    mask[5, 0] = True  # the voltage between electrodes 5 and 6, for a current between 0 and 1
    terminals = find_observed_terminals(setup, mask)
    assert np.flatnonzero(terminals.observed).tolist() == [0, 1, 5, 6]
    assert terminals.positions.shape == (len(mask), 2)


def test_plot_writes_titles_as_literal_text(grids):
    titles = r"$\frac{a$ <b>", "A + B"
    options = "--title", *titles, "--samples", 0, "--out", "f.svg"
    with rc_context({"svg.fonttype": "none"}):
        invoke_cli(*PLOT, "--method", "background", "mean", *options)
    assert grids[0].titles == ["truth", *titles]
    assert set(titles) <= set(ElementTree.parse("f.svg").getroot().itertext())


def test_plot_without_methods_draws_the_data(grids):
    invoke_cli(*PLOT, "--samples", 2, "--out", "f.png")
    (_, background), (_, sample) = grids[0].rows
    on_mesh, in_pixels, _, _, mask = sample
    np.testing.assert_allclose(background[3].values, 0, atol=1e-9)  # the logarithm of all ones
    assert len(on_mesh.values) == eitbench.load_task("tiny.toml").setup.elements
    assert on_mesh.values.max() == pytest.approx(np.nanmax(in_pixels.values))
    np.testing.assert_array_equal(on_mesh.terminals.observed, mask.values.diagonal())


def test_plot_runs_a_users_mask_function_in_a_child_process(grids):
    write_text("masks.py", MASK_FUNCTION)
    write_text("own.toml", re.sub("mask = .*", 'mask = { file = "masks.py" }', TINY_TASK_TOML))
    invoke_cli("plot", "--task", "own.toml", "--samples", 0, "--out", "f.png")
    _, (_, (on_mesh, *_)) = grids[0].rows
    assert np.flatnonzero(on_mesh.terminals.observed).tolist() == [2, 5]
    assert int(Path("pid").read_text()) != os.getpid()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method mean --samples 400", "no sample 400: the test samples of tiny are numbered 0"),
        ("--method mean --samples -1", "no sample -1"),
        ("--method mean --out f.gif", "must end in .pdf"),
        ("--method maen", "unknown method"),
        ("--method mean@disks-full", "do not have the same samples"),
        ("--method mean --zoom 1 0 0 1", "LEFT < RIGHT"),
        ("--method mean gaussian --title Mean", r"for each --method \(2\), got 1"),
        ("--method mean --set gaussian.rank=3", "belongs to no method in this figure"),
        ("--method mean gaussian --set gaussian.rnak=3", "unknown setting"),
        ("--method gaussian --set gaussian.rank=3 gaussian.rank=4", "one value for each"),
    ],
)
def test_plot_rejects_invalid_options_before_fitting(arguments, message):
    with pytest.raises(eitbench.UsageError, match=message):
        invoke_cli(*PLOT, "--out", "f.pdf", *arguments.split())
    assert not Path(".eitbench").exists()


def test_plot_does_not_replace_a_preview_or_a_file_of_a_method():
    layers = dict.fromkeys(["truth", "image"], np.ones((128, 128)))
    result = make_result(Path(".eitbench/results"), "a", 0.3, layers=layers)
    preview = result.path.with_suffix(".png")
    write_method("mine", "", file="mine/method.py")
    write_text("mine/prior.png", "an input of the method")
    for method, output in ("mean", preview), ("mine", Path("mine/prior.png")):
        content = output.read_bytes()
        with pytest.raises(eitbench.UsageError, match="would replace the input"):
            invoke_cli(*PLOT, "--method", method, "--out", output)
        assert output.read_bytes() == content


def test_plot_reports_the_exception_of_a_failing_method():
    broken = write_method(
        "broken", "def reconstruct(self, observed): raise OSError('device error')"
    )
    stderr = run_cli(*PLOT, "--method", broken, "--out", "f.png", status=1).stderr
    assert "OSError: device error" in stderr
