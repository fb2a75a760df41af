"""Calibration of an instrument's readings against the forward model, using the reference.

Dividing a reading by its reference value cancels the channel gain, and most of the effect of a
wrong outline or an inhomogeneous reference. That ratio is unstable for readings near zero, which
therefore share one global gain.
"""

from dataclasses import dataclass

import numpy as np

from eitbench.imaging.model.forward_model import NEAR_ZERO_FRACTION, ForwardModel
from eitbench.imaging.robust_statistics import compute_misfit, fit_gain

MIN_SIGNAL_TO_NOISE = 3  # a reading below this multiple of the noise also counts as near zero
MIN_SCALE_FRACTION = 0.25  # of the envelope; adjacent-protocol readings lie just above it
MAX_CHANGE = 100  # clips overflow markers such as 9.9e37, which would dominate every sum
MIN_RELATIVE_GAIN = 0.1  # a reading with less than this fraction of its expected gain is near zero
GAIN_GROUP_COUNT = 6


@dataclass(frozen=True, eq=False)
class Calibration:
    """The gains that convert model readings into measured ones. Arrays have shape (readings,).

    Attributes:
        reference: The measured reference.
        bulk_reference: The reference without the voltage drops across the contact impedances.
        homogeneous: The model's readings for σ = 1.
        scales: The magnitudes, in model units, by which changes are normalised.
        thresholds: The magnitudes, in model units, below which readings count as near zero.
        ratio_weights: The weight, from 0 to 1, of a reading's own ratio in its gain.
        global_gain: The gain that fits all readings best.
        expected_gains: The gain of the readings whose drive and channel are similarly far apart.
        gains: The gain of each reading.
    """

    reference: np.ndarray
    bulk_reference: np.ndarray
    homogeneous: np.ndarray
    scales: np.ndarray
    thresholds: np.ndarray
    ratio_weights: np.ndarray
    global_gain: float
    expected_gains: np.ndarray
    gains: np.ndarray

    @property
    def is_significant(self) -> np.ndarray:
        """Whether the model puts each reading well away from zero."""
        return np.abs(self.homogeneous) >= 2 * self.thresholds

    @property
    def measured_scales(self) -> np.ndarray:
        """The `scales` in the instrument's units."""
        return np.abs(self.gains) * self.scales

    def compute_reference_misfit(self, is_used: np.ndarray) -> float:
        """Compare the selected readings of the reference with the homogeneous model."""
        return compute_misfit(self.bulk_reference[is_used], self.homogeneous[is_used])

    def compute_changes(self, values: np.ndarray) -> np.ndarray:
        """Return the normalised differences (values − reference) / (gains · scales)."""
        changes = (values - self.reference) / (self.gains * self.scales)
        return changes.clip(-MAX_CHANGE, MAX_CHANGE, out=changes)

    def compress_changes(
        self, changes: np.ndarray, is_used: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Transform changes by asinh(reading / threshold), which is closer to linear in log σ.

        The transform has slope 1 at the reference. If any used reading is near zero, the identity
        is applied instead, since asinh would amplify the errors of readings that change sign.

        Returns:
            The transformed changes, and their derivatives with respect to `changes`.
        """
        if not self.is_significant[is_used].all():
            return changes, np.ones_like(changes)
        homogeneous, thresholds = self.homogeneous[is_used], self.thresholds[is_used]
        scales = self.scales[is_used]
        readings = homogeneous + changes * scales
        normaliser = np.hypot(homogeneous, thresholds) / scales
        compressed = np.arcsinh(readings / thresholds) - np.arcsinh(homogeneous / thresholds)
        return normaliser * compressed, normaliser * scales / np.hypot(readings, thresholds)

    def expand_changes(self, compressed: np.ndarray, is_used: np.ndarray) -> np.ndarray:
        """Invert `compress_changes`."""
        if not self.is_significant[is_used].all():
            return compressed
        homogeneous, thresholds = self.homogeneous[is_used], self.thresholds[is_used]
        scales = self.scales[is_used]
        shifts = compressed * scales / np.hypot(homogeneous, thresholds)
        readings = thresholds * np.sinh(np.arcsinh(homogeneous / thresholds) + shifts)
        return (readings - homogeneous) / scales


def calibrate_gains(
    model: ForwardModel, reference: np.ndarray, is_used: np.ndarray, noise_floor: float
) -> Calibration:
    """Fit the gains to `reference`. `noise_floor` is the additive noise, in its units."""
    bulk, homogeneous, contacts = reference, model.homogeneous, model.contact_jacobian
    if contacts.size:
        regressors = np.column_stack([homogeneous, contacts])
        _, *impedances = np.linalg.lstsq(regressors[is_used], reference[is_used])[0]
        bulk = reference - contacts @ impedances
    gain = fit_gain(bulk[is_used], homogeneous[is_used]) or 1.0
    thresholds = np.maximum(
        NEAR_ZERO_FRACTION * model.envelope, MIN_SIGNAL_TO_NOISE * noise_floor / abs(gain)
    )
    weights = (np.abs(homogeneous) / thresholds - 1).clip(0, 1)
    weights[contacts.any(1)] = 0
    expected = _fit_group_gains(model, bulk, is_used & (weights == 1), gain)
    weights[np.abs(bulk) < MIN_RELATIVE_GAIN * np.abs(expected * homogeneous)] = 0
    ratios = np.divide(bulk, homogeneous, out=np.zeros_like(bulk), where=weights > 0)
    weights[(ratios * gain < 0) & (weights < 1)] = 0  # a blend of opposite signs could vanish
    gains = weights * ratios + (1 - weights) * expected
    scales = np.maximum(np.abs(homogeneous), MIN_SCALE_FRACTION * model.envelope)
    return Calibration(
        reference, bulk, homogeneous, scales, thresholds, weights, gain, expected, gains
    )


def _fit_group_gains(
    model: ForwardModel, reference: np.ndarray, is_reliable: np.ndarray, global_gain: float
) -> np.ndarray:
    """Fit one gain to each group of reliable readings with a similar envelope.

    The gain varies systematically with the distance between drive and channel: currents spread in
    three dimensions, and many instruments amplify the distant channels more.
    """
    gains = np.full(len(reference), global_gain)
    reliable = np.flatnonzero(is_reliable)
    by_envelope = reliable[np.argsort(model.envelope[reliable])]
    for group in np.array_split(by_envelope, GAIN_GROUP_COUNT):
        gain = fit_gain(reference[group], model.homogeneous[group])
        if gain * global_gain > 0:
            gains[group] = gain
    return gains
