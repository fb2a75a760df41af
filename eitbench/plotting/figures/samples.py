"""Lays out a figure of a task's samples: phantoms on the mesh and in pixels, readings and masks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from eitbench.data.measured.storage import load_measured_part
from eitbench.data.samples import Samples, SimulatedSamples, draw_frozen_masks, make_samples
from eitbench.domain.grids import CLASS_PIXELS, IMAGE_PIXELS
from eitbench.physics.electrodes import ElectrodeSetup
from eitbench.physics.setup import Setup
from eitbench.plotting.colour_scales import (
    CLASS_SCALE,
    MAGMA,
    MASK_SCALE,
    ColourScale,
    fit_conductivity_scale,
    fit_reading_scale,
)
from eitbench.plotting.figures.drawing import ColourBar, Panel, PanelGrid, Terminals
from eitbench.results.previews import CLASS_ORDER, MIN_READING
from eitbench.tasks.specs import Split, Task

MASK_BAR = ColourBar("", MASK_SCALE)
CLASS_BAR = ColourBar("", CLASS_SCALE)
MIN_RELATIVE_MAGNITUDE = 1e-6  # smaller raw readings, relative to the largest, are clamped


def load_samples(task: Task, split: Split, indices: Sequence[int], workspace: Path) -> Samples:
    """Simulate the samples with `indices`, or read them from the workspace's measured data."""
    measured_part = load_measured_part(task.dataset.measured, workspace)
    return make_samples(task.dataset, split, list(indices), measured_part)


def mask_outside_domain(images: np.ndarray, task: Task) -> np.ndarray:
    """Return `images` with NaN in the pixels outside the domain of `task`."""
    pixels = CLASS_PIXELS if images.shape[-1] == len(CLASS_PIXELS) else IMAGE_PIXELS
    return np.where(task.setup.domain.outline.contains(pixels), images, np.nan)


def compute_log_readings(normalised: np.ndarray, task: Task) -> np.ndarray:
    """Return the logarithms of normalised readings, with NaN where the setup measures nothing."""
    logarithms = np.log(normalised.clip(min=MIN_READING))
    return np.where(task.setup.measurable.numpy(), logarithms, np.nan)


def fit_conductivity_bar(truth: np.ndarray) -> ColourBar:
    return ColourBar("conductivity", fit_conductivity_scale(truth[~np.isnan(truth)]))


def fit_reading_bar(log_readings: np.ndarray) -> ColourBar:
    scale = fit_reading_scale(log_readings[~np.isnan(log_readings)])
    return ColourBar("log normalised reading", scale)


def find_observed_terminals(setup: Setup, mask: np.ndarray) -> Terminals:
    """Return the terminals of `setup`, marking those that a (receivers, sources) mask involves.

    A reading of the DtN matrix involves two boundary nodes. A reading on electrodes involves every
    electrode of its current pattern and of its voltage pattern.
    """
    receivers, sources = np.any(mask, axis=1), np.any(mask, axis=0)
    if not isinstance(setup, ElectrodeSetup):
        return Terminals(setup.mesh.nodes[setup.mesh.boundary], receivers | sources)
    patterns = np.hstack([setup.voltages[:, receivers], setup.currents[:, sources]])
    return Terminals(setup.domain.outline.get_points(setup.centres), np.any(patterns, axis=1))


def build_sample_grid(task: Task, samples: Samples, mark_terminals: bool = True) -> PanelGrid:
    """Lay out a row per sample, below one for the background that normalises their readings."""
    setup = task.setup
    readings = np.concatenate([samples.reference[None], samples.values])
    normalised = setup.normalise(torch.from_numpy(readings), torch.from_numpy(samples.reference))
    log_readings = compute_log_readings(normalised.numpy(), task)
    reading_bar = fit_reading_bar(log_readings)
    magnitudes = np.where(setup.measurable.numpy(), np.abs(readings), np.nan)
    log_magnitudes = np.log10(magnitudes.clip(min=MIN_RELATIVE_MAGNITUDE * np.nanmax(magnitudes)))
    magnitude_scale = ColourScale(np.nanmin(log_magnitudes), np.nanmax(log_magnitudes), MAGMA)
    magnitude_bar = ColourBar("log₁₀ |reading|", magnitude_scale)
    masks = draw_frozen_masks(task, samples.split, samples.indices).numpy()
    terminals = [find_observed_terminals(setup, mask) if mark_terminals else None for mask in masks]
    columns = _build_phantom_columns(task, samples, terminals) | {
        "readings": [Panel(matrix, magnitude_bar, is_matrix=True) for matrix in log_magnitudes],
        "normalised": [Panel(matrix, reading_bar, is_matrix=True) for matrix in log_readings],
        "observed (dark)": [None, *(Panel(mask, MASK_BAR, is_matrix=True) for mask in masks)],
    }
    labels = ["background", *(f"sample {index}" for index in samples.indices)]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return PanelGrid(list(columns), list(zip(labels, rows, strict=True)), [])


def _build_phantom_columns(
    task: Task, samples: Samples, terminals: list[Terminals | None]
) -> dict[str, list[Panel | None]]:
    if not isinstance(samples, SimulatedSamples):
        classes = mask_outside_domain(CLASS_ORDER[samples.truth["classes"]], task)
        pairs = zip(classes, terminals, strict=True)
        return {"classes": [None, *(Panel(x, CLASS_BAR, terminals=marks) for x, marks in pairs)]}
    setup = task.setup
    conductivities = np.concatenate([np.ones((1, setup.elements)), samples.conductivity])
    images = np.concatenate([np.ones_like(samples.images[:1]), samples.images])
    images = mask_outside_domain(images, task)
    bar = fit_conductivity_bar(images)
    return {
        "on the mesh": [
            Panel(conductivity, bar, mesh=setup.mesh, terminals=marks)
            for conductivity, marks in zip(conductivities, [None, *terminals], strict=True)
        ],
        "in pixels": [Panel(image, bar) for image in images],
    }
