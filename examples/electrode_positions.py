"""Optimise electrode positions by autograd, for the A-optimal design of a region of interest."""

import torch
from torch import Tensor

import eitbench

ELECTRODE_COUNT = 8
WIDTH = 0.15  # radians
NOISE_STD = 0.001  # of each voltage


def compute_centres(gap_logits: Tensor) -> Tensor:
    """Map unconstrained parameters to electrode centres that cannot overlap."""
    gaps = WIDTH + (2 * torch.pi - ELECTRODE_COUNT * WIDTH) * gap_logits.softmax(0)
    return gaps.cumsum(0)


def optimise_positions(step_count: int = 100) -> tuple[Tensor, list[float]]:
    """Return the optimised centres in radians, and the objective at each step."""
    domain = eitbench.load_task("disks-full").setup.domain
    centroids = torch.tensor(domain.mesh.centroids)
    is_in_region = (centroids - torch.tensor([0.0, 0.6])).norm(dim=1) < 0.25
    conductivity = torch.ones(1, len(centroids), dtype=torch.float64)

    gap_logits = torch.zeros(ELECTRODE_COUNT, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.Adam([gap_logits], lr=0.05)
    variances = []
    for _ in range(step_count):
        setup = eitbench.ElectrodeSetup(domain, compute_centres(gap_logits), WIDTH, 0.01)
        jacobian = setup.jacobian(conductivity)[0, :, is_in_region] / NOISE_STD
        # The mean posterior variance in the region, under a standard normal prior.
        precision = jacobian.T @ jacobian + torch.eye(jacobian.shape[1])
        variance = precision.inverse().diagonal().mean()
        optimiser.zero_grad()
        variance.backward()
        optimiser.step()
        variances.append(variance.item())
    return compute_centres(gap_logits).detach(), variances


if __name__ == "__main__":
    centres, variances = optimise_positions()
    print(f"posterior variance: {variances[0]:.3f} evenly spaced, {variances[-1]:.3f} optimised")
    print("centres in degrees:", centres.rad2deg().round().tolist())
