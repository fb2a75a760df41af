"""The phantom function of `docs.one_image`."""

import numpy as np

CENTRE = 0.4, 0.3
RADIUS, CONDUCTIVITY = 0.2, 5  # the midpoints of the training distribution's ranges


def draw_circle(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Return the conductivity of one fixed circular inclusion at `points`, shape (n, 2)."""
    return np.where(np.linalg.norm(points - CENTRE, axis=1) < RADIUS, CONDUCTIVITY, 1)
