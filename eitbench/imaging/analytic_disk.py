"""Closed-form readings of a homogeneous disk with point electrodes.

Every simply connected outline maps conformally onto the disk, so for suitable electrode angles
these readings also hold for any homogeneous 2-D domain.
"""

import numpy as np

from eitbench.imaging.recording import Patterns

# Regularises the potential at a driven electrode. In electrode spacings: a quarter of its width.
MIN_DISTANCE = 0.1


def compute_disk_readings(patterns: Patterns, angles: np.ndarray | None = None) -> np.ndarray:
    """Evaluate the readings from the Neumann function U_k = −Σ_j I_j log|z_k − z_j| / π.

    `angles` are the electrodes' positions in radians, of shape (..., electrodes), and default to
    even spacing. The result has shape (..., readings).
    """
    spacing = 2 * np.pi / patterns.electrode_count
    if angles is None:
        angles = spacing * np.arange(patterns.electrode_count)
    distances = np.abs(2 * np.sin((angles[..., :, None] - angles[..., None, :]) / 2))
    potentials = -np.log(distances.clip(min=MIN_DISTANCE * spacing)) / np.pi
    matrix = patterns.channels @ potentials @ patterns.drives.T
    return matrix[..., patterns.channel_indices, patterns.drive_indices]
