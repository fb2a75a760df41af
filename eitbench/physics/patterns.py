"""Current and voltage patterns, stored as the columns of (electrodes, patterns) matrices."""

from collections.abc import Sequence

import numpy as np


def build_adjacent_patterns(electrode_count: int) -> np.ndarray:
    """Return the adjacent patterns: column k is +1 at electrode k and −1 at electrode k + 1."""
    identity = np.eye(electrode_count)
    return identity - np.roll(identity, 1, axis=0)


def build_pair_patterns(pairs: Sequence[tuple[int, int]], electrode_count: int) -> np.ndarray:
    """Return one column for each (positive, negative) pair of 1-based electrode numbers."""
    positive, negative = np.array(pairs).T - 1
    identity = np.eye(electrode_count)
    return identity[:, positive] - identity[:, negative]


def find_undriven_readings(currents: np.ndarray, voltages: np.ndarray) -> np.ndarray:
    """Return the (receivers, sources) mask of readings that use no current-carrying electrode."""
    return np.abs(voltages.T) @ np.abs(currents) == 0
