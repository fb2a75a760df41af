"""The polar grid of the networks' output fields, divided into sectors."""

import math

import torch
from torch import Tensor
from torch.nn import functional

import eitbench

ANGLE_COUNT, RADIUS_COUNT = 64, 24


def count_sector_outputs(sectors: int) -> int:
    return math.ceil(ANGLE_COUNT / sectors) * RADIUS_COUNT * eitbench.Readout.FUNCTIONS


class PolarGrid:
    """A grid around the origin that extends to the domain's furthest node."""

    def __init__(self, setup: eitbench.Setup) -> None:
        self.max_radius = float(torch.tensor(setup.mesh.nodes).norm(dim=1).max())

    def make_points(self, angles: int, radii: int) -> Tensor:
        """Return (angles · radii, 2) coordinates, ordered by angle and then by radius."""
        angle = torch.arange(angles) * 2 * torch.pi / angles
        radius = self.max_radius * (torch.arange(radii) + 0.5) / radii
        return torch.view_as_real(torch.polar(radius, angle[:, None])).view(-1, 2)

    def interpolate_fields(self, sectors: Tensor, points: Tensor) -> Tensor:
        """Evaluate (batch, sectors, outputs) at (batch, n, 2) points, as (batch, functions, n)."""
        grid = sectors.reshape(len(sectors), -1, RADIUS_COUNT, eitbench.Readout.FUNCTIONS).movedim(
            3, 1
        )
        grid = torch.cat([grid, grid[:, :, :1]], dim=2)  # the angle wraps around
        x, y = points.movedim(2, 0).contiguous()  # torch's vectorised atan2 needs that
        # Both coordinates run from −1 to 1 across the grid.
        radius, angle = 2 / self.max_radius * torch.hypot(x, y) - 1, torch.atan2(-y, -x) / torch.pi
        coordinates = torch.stack([radius, angle], dim=2)[:, None]
        values = functional.grid_sample(
            grid, coordinates, padding_mode="border", align_corners=True
        )
        return values.squeeze(2)
