"""Distributions of the built-in phantom families."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eitbench.data.phantoms.disks import draw_disjoint_disks
from eitbench.data.phantoms.polygons import draw_convex_vertices


@pytest.mark.parametrize(("count", "mean_radius"), [(2, 0.281), (3, 0.272), (4, 0.262), (5, 0.252)])
def test_draw_disjoint_disks_has_distribution_of_rejection_sampling(count, mean_radius):
    rng = np.random.default_rng(0)
    draws = [draw_disjoint_disks(rng, count, 0.2, 0.4) for _ in range(1500)]
    centres, radii = map(np.array, zip(*draws, strict=True))
    assert radii.mean(0) == pytest.approx([mean_radius] * count, abs=0.005)
    assert (np.abs(centres) + radii <= 1).all()
    gaps = np.abs(centres[:, :, None] - centres[:, None]) - radii[:, :, None] - radii[:, None]
    assert (gaps[:, ~np.eye(count, dtype=bool)] > 0).all()


@given(st.integers(0, 10**6), st.integers(3, 6))
def test_draw_convex_vertices_respects_length_and_angle_bounds(seed, vertex_count):
    vertices = draw_convex_vertices(np.random.default_rng(seed), vertex_count)
    to_previous, to_next = np.roll(vertices, 1) - vertices, np.roll(vertices, -1) - vertices
    cosines = (to_previous * to_next.conj()).real / np.abs(to_previous * to_next)
    angles = np.degrees(np.arccos(cosines))
    assert np.abs(vertices).max() <= 0.9
    assert np.abs(to_next).min() >= 0.1
    assert angles.min() >= 20 and angles.max() <= 160
    assert angles.sum() == pytest.approx(180 * (vertex_count - 2))
