"""Segments conductivity images into the three classes of KTC2023, by its organisers' rule."""

import numpy as np
import torch
from torch import Tensor

from eitbench.domain.domain import Domain
from eitbench.domain.grids import CLASS_IMAGE_SIZE, CLASS_PIXELS
from eitbench.metrics.formulas import CONDUCTIVE, RESISTIVE, WATER
from eitbench.physics.pixels import sample_images

MIN_CONDUCTIVITY = 1e-3  # keeps the logarithm finite
MIN_LOG_RANGE = 1e-3  # an image with a smaller range of log-conductivity is all water
OTSU_BIN_COUNT = 256
CLASS_COUNT = 3


def segment_images(images: Tensor, domain: Domain) -> Tensor:
    """Apply three-class Otsu thresholding to log-conductivity. The largest class is water.

    Args:
        images: Conductivities, (batch, 128, 128).
        domain: The domain, outside which every pixel is water.

    Returns:
        Class labels, (batch, 256, 256), as uint8.
    """
    inside = domain.outline.contains(CLASS_PIXELS)
    values = sample_images(images, torch.from_numpy(CLASS_PIXELS[inside]), domain=domain)
    log_conductivities = values.clamp(min=MIN_CONDUCTIVITY).log().numpy()
    labels = np.zeros((len(images), CLASS_IMAGE_SIZE, CLASS_IMAGE_SIZE), np.uint8)
    labels[:, inside] = [_classify_pixels(row) for row in log_conductivities]
    return torch.from_numpy(labels)


def _classify_pixels(log_conductivity: np.ndarray) -> np.ndarray:
    from skimage.filters import threshold_multiotsu

    if np.ptp(log_conductivity) < MIN_LOG_RANGE:
        return np.full(len(log_conductivity), WATER)
    histogram, _ = np.histogram(log_conductivity, OTSU_BIN_COUNT)
    if np.count_nonzero(histogram) >= CLASS_COUNT:
        thresholds = threshold_multiotsu(log_conductivity)
    else:
        thresholds = [log_conductivity.mean()]
    levels = np.digitize(log_conductivity, thresholds)
    water_level = np.bincount(levels).argmax()
    return np.select([levels < water_level, levels > water_level], [RESISTIVE, CONDUCTIVE], WATER)
