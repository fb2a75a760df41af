"""Small setups of every kind, shared by the physics tests."""

import numpy as np
import pytest
import torch

from eitbench import DtNSetup, ElectrodeSetup
from eitbench.domain.circle import generate_sunflower_mesh

COARSE_MESH = generate_sunflower_mesh(32, 80)
RING_CENTRES = np.arange(16) * np.pi / 8
SETUPS = {
    "dtn": DtNSetup(COARSE_MESH),
    "strided dtn": DtNSetup(COARSE_MESH.refined(), stride=2),
    "adjacent": ElectrodeSetup(COARSE_MESH, RING_CENTRES, np.pi / 16, 0.01),
    "uneven": ElectrodeSetup(
        COARSE_MESH,
        centres=[0.1, 1.3, 2.0, 3.3, 5.9],
        widths=[0.3, 0.05, 0.7, 0.2, 0.4],
        impedances=[0.01, 0.1, 0.003, 1, 0.05],
        currents=np.array([[1, 1, -3, 0.5, 0.5], [0, 1, 0, 0, -1]]).T,
        measurable=np.full((5, 2), True),
    ),
}
parametrize_setups = pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)


def draw_conductivities(element_count, batch_size=2):
    return torch.randn(batch_size, element_count, dtype=torch.float64).exp()
