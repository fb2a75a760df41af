"""Derive a tidal image and the usual lung indices from the output of `eitbench reconstruct`.

    eitbench reconstruct chest.eit --reference mean --outline thorax \
        --first-electrode 90 --clockwise --out frames.npz
    python examples/lung_indices.py frames.npz

The chest is assumed to be seen from the feet, with the front at the top. This is a demonstration
of the output arrays, and is not validated for clinical use.
"""

import sys
from collections.abc import Mapping

import numpy as np
from scipy.signal import find_peaks

MIN_BREATH_PROMINENCE = 0.3  # of the range of the global impedance, which excludes heartbeats
LUNG_THRESHOLD = 0.2  # of the maximum of the tidal image


def compute_tidal_image(images: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean rise of log resistivity per breath, and the end-inspiratory frames."""
    impedances = -np.log(images[:, mask])
    curve = impedances.mean(1)
    is_valid = np.isfinite(curve)  # lost frames are NaN
    impedances, curve = impedances[is_valid], curve[is_valid]
    peaks, properties = find_peaks(curve, prominence=MIN_BREATH_PROMINENCE * np.ptp(curve))
    if not len(peaks):
        raise SystemExit("the recording has no complete breath")
    # Each inspiration starts at the minimum since the previous one.
    starts = np.maximum(properties["left_bases"], [0, *peaks[:-1]])
    troughs = [
        start + curve[start:peak].argmin() for start, peak in zip(starts, peaks, strict=True)
    ]
    tidal_image = np.zeros(mask.shape)
    tidal_image[mask] = (impedances[peaks] - impedances[troughs]).mean(0)
    return tidal_image, np.flatnonzero(is_valid)[peaks]


def compute_lung_indices(arrays: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Compute the distribution of the ventilation, and the breathing rate if times are known."""
    mask = arrays["mask"].astype(bool)
    tidal_image, peaks = compute_tidal_image(arrays["image"], mask)
    ventilation, x, y = tidal_image[mask].clip(min=0), arrays["x"][mask], arrays["y"][mask]
    depths = (y.max() - y) / np.ptp(y)  # 0 is ventral, and 1 is dorsal
    lungs = ventilation[ventilation > LUNG_THRESHOLD * ventilation.max()]
    indices = {
        "right_lung_fraction": np.average(x < 0, weights=ventilation),
        "centre_of_ventilation": np.average(depths, weights=ventilation),
        "global_inhomogeneity": np.abs(lungs - np.median(lungs)).sum() / lungs.sum(),
    }
    if "times" in arrays and len(peaks) > 1:
        indices["breaths_per_minute"] = 60 / np.diff(arrays["times"][peaks]).mean()
    return indices


if __name__ == "__main__":
    for name, value in compute_lung_indices(np.load(sys.argv[1])).items():
        print(f"{name}: {value:.3g}")
