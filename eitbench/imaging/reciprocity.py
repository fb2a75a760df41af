"""Reciprocity: for any conductivity, exchanging the drive and the channel preserves a reading."""

import numpy as np
import scipy.sparse

from eitbench.imaging.recording import Patterns, find_combinations

MIN_RELATIVE_MAGNITUDE = 0.05  # of the median; the logarithm of a smaller value is noise
MIN_VARIATION = 1e-6


class ReciprocalPairs:
    """The pairs of readings, or of their linear combinations, that reciprocity makes equal."""

    def __init__(self, patterns: Patterns) -> None:
        count = len(patterns.drives)
        blocks, is_measured = [], np.zeros((count, count), bool)
        for drive, readings in enumerate(patterns.readings_by_drive):
            weights, is_in_span = find_combinations(patterns.voltages[readings], patterns.drives)
            is_measured[drive] = is_in_span
            weights = np.where(is_in_span[:, None], weights.round(12), 0)
            blocks.append(scipy.sparse.csr_array(weights))
        # Row j · count + k computes the voltage under drive j, with drive k used as the channel.
        column_order = np.argsort(np.concatenate(patterns.readings_by_drive))
        transfer = scipy.sparse.block_diag(blocks, format="csr")[:, column_order]
        j, k = np.nonzero(np.triu(is_measured & is_measured.T, 1))
        self._direct, self._reciprocal = transfer[j * count + k], transfer[k * count + j]

    def __len__(self) -> int:
        return self._direct.shape[0]

    def split_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return both members of each pair, for values of shape (..., readings)."""
        return self._direct @ values.T, self._reciprocal @ values.T

    def compute_asymmetry(self, values: np.ndarray) -> float | None:
        """Compare the log magnitudes of both members, relative to their variation across pairs.

        The result is 0 for reciprocal values and about 1 for unrelated ones, even if an instrument
        has amplified all readings to a similar magnitude. It is None without pairs.
        """
        if not len(self):
            return None
        magnitudes = np.abs(self.split_values(values))
        floor = MIN_RELATIVE_MAGNITUDE * np.median(magnitudes) or 1
        direct, reciprocal = np.log(magnitudes.clip(min=floor))
        return float(np.std(direct - reciprocal) / max(np.std(direct + reciprocal), MIN_VARIATION))

    def compute_error(self, values: np.ndarray) -> float | None:
        """Return ‖V − Vᵀ‖ / ‖V + Vᵀ‖, which is about 1 for noise, or None without pairs."""
        if not len(self):
            return None
        direct, reciprocal = self.split_values(values)
        norm = np.linalg.norm(direct + reciprocal) or 1
        return float(np.linalg.norm(direct - reciprocal) / norm)
