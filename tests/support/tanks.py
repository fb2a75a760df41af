"""Simulated recordings in the layouts of instruments, and assertions on their images."""

from functools import cache
from pathlib import Path

import numpy as np
import torch

import eitbench
from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.tasks.geometry import SetupSpec

GEOMETRY = {"first_electrode": 90, "clockwise": True}
ADJACENT = GEOMETRY | {"protocol": "adjacent"}
INCLUSION = 0.4, 0.3, 0.2, 0.1  # x, y, radius and conductivity
INCLUSION_PEAK = 0.4, 0.3, -1  # x, y and the sign of log σ
HEADER = "source,sink,plus,minus,voltage"


@cache
def _build_setup(positions, outline):
    """Avoid the inverse crime: mesh, widths and contacts differ from those of `reconstruct`."""
    domain = SetupSpec(outline=outline, boundary_nodes=96).build_domain().refined()
    count = len(positions)
    centring = np.eye(count) - 1 / count
    return eitbench.ElectrodeSetup(
        domain, np.radians(positions), 2.5 / count, 0.03, centring, centring
    )


@cache
def simulate_potentials(*inclusions, count=16, positions=None, outline=None):
    """Return R, where R[k, j] is electrode k's potential for a unit current into electrode j."""
    setup = _build_setup(positions or tuple(90 - 360 * np.arange(count) / count), outline)
    sigma = np.ones(setup.elements)
    for *centre, radius, conductivity in inclusions:
        sigma[np.linalg.norm(setup.mesh.centroids - centre, axis=1) < radius] = conductivity
    return setup.forward(torch.from_numpy(sigma)[None])[0].numpy()


def make_quadrupoles(count=16, drive_step=1, channel_step=1, from_drive=True, driven=False):
    """Return rows of source, sink, plus and minus, counted from 1."""
    rows = [
        (j, (j + drive_step) % count, (k + channel_step) % count, k)
        for j in range(count)
        for k in np.roll(range(count), -j if from_drive else 0)
    ]
    return np.array([row for row in rows if driven or len(set(row)) == 4]) + 1


def simulate_readings(quadrupoles, *inclusions, **geometry):
    matrix = simulate_potentials(*inclusions, count=int(quadrupoles.max()), **geometry)
    source, sink, plus, minus = quadrupoles.T - 1
    return matrix[plus, source] - matrix[plus, sink] - matrix[minus, source] + matrix[minus, sink]


QUADRUPOLES = make_quadrupoles()
WATER, TARGET = simulate_readings(QUADRUPOLES), simulate_readings(QUADRUPOLES, INCLUSION)


def simulate_lungs(conductivity, outline=None):
    lungs = [(x, 0, 0.33, conductivity) for x in (-0.45, 0.45)]
    return simulate_readings(QUADRUPOLES, *lungs, outline=outline)


def make_ellipse(semi_minor_axis):
    angles = np.linspace(0, 2 * np.pi, 80, endpoint=False)
    return tuple(zip(np.cos(angles), semi_minor_axis * np.sin(angles), strict=True))


def add_noise(values, level, seed):
    return values * (1 + level * np.random.default_rng(seed).standard_normal(values.shape))


def simulate_noisy_tank(*protocol, **order):
    """Return the quadrupoles, the data of `INCLUSION` and the reference."""
    quadrupoles = make_quadrupoles(*protocol, **order)
    data, reference = simulate_readings(quadrupoles, INCLUSION), simulate_readings(quadrupoles)
    return quadrupoles, add_noise(data, 0.003, 1), add_noise(reference, 0.003, 2)


def write_lines(lines, name="t.csv"):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8", newline="")
    return Path(name)


def write_table(name, quadrupoles, values, header=HEADER, separator=",", format_cell=str):
    rows = zip(quadrupoles, values, strict=True)
    lines = [separator.join(map(format_cell, [*electrodes, value])) for electrodes, value in rows]
    return write_lines([header, *lines], name)


def write_draeger(name, frames, version=51, frame_bytes=5495):
    text = b"\r\n---Draeger EIT-Software V1.20---\r\nName: Patient\r\nFramerate [Hz]:    20\r\n"
    content = np.array([version, 8 + len(text)], "<u4").tobytes() + text + bytes(16)
    for readings in frames:
        values = np.random.default_rng(0).random(600)
        values[:208] = (readings + 0.00019607 * values[322:530]) / 0.00098242
        content += values.astype("<f8").tobytes().ljust(frame_bytes, b"\0")
    Path(name).write_bytes(content)
    return Path(name)


def reconstruct_rows(quadrupoles, data, reference, **options):
    data_path = write_table("data.csv", quadrupoles, data)
    reference_path = write_table("reference.csv", quadrupoles, reference)
    return eitbench.reconstruction(data_path, reference_path, **GEOMETRY | options)


def compute_log(image):
    """Return log σ, with zeros outside the domain."""
    return np.log(np.where(image > 0, image, 1))


def make_disk_mask(centre, radius):
    return np.linalg.norm(IMAGE_PIXELS - centre, axis=2) < radius


def assert_inclusions(image, *peaks, tolerance=0.1, min_amplitude=0.2, radius=0.45):
    """Assert that each (x, y, sign) is localised, and twice as strong as all beyond `radius`."""
    is_background = ~np.any([make_disk_mask(peak[:2], radius) for peak in peaks], axis=0)
    for *centre, sign in peaks:
        change = sign * compute_log(image)
        local = np.where(make_disk_mask(centre, 0.4), change, 0)
        assert local.max() > max(min_amplitude, 2 * change[is_background].max())
        centroid = IMAGE_PIXELS[local > local.max() / 2].mean(0)
        assert np.linalg.norm(centroid - centre) < tolerance, centroid
