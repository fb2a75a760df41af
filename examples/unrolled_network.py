"""Train an unrolled Gauss–Newton network end to end, through the solver and its Jacobian."""

import torch
from torch import Tensor, nn

import eitbench


class UnrolledGaussNewton(nn.Module):
    """Gauss–Newton steps, each with a learned regularisation parameter and correction."""

    def __init__(self, setup: eitbench.Setup, iteration_count: int = 2) -> None:
        super().__init__()
        self.setup = setup
        self.entries = setup.measurable.triu()  # the lower triangle repeats these readings
        self.log_penalties = nn.Parameter(torch.zeros(iteration_count))
        self.corrections = nn.ModuleList(
            nn.Sequential(nn.Linear(2, 16), nn.GELU(), nn.Linear(16, 1))
            for _ in range(iteration_count)
        )

    def forward(self, data: Tensor) -> Tensor:
        """Map voltages (batch, receivers, sources) to log σ (batch, elements)."""
        scale = self.setup.scale(self.setup.get_background(data))[self.entries]
        estimate = data.new_zeros(len(data), self.setup.elements)
        for log_penalty, correction in zip(self.log_penalties, self.corrections, strict=True):
            conductivity = estimate.exp()
            residual = (data - self.setup.forward(conductivity))[:, self.entries] / scale
            jacobian = self.setup.jacobian(conductivity, self.entries)
            jacobian = jacobian * conductivity[:, None] / scale[:, None]
            system = jacobian @ jacobian.mT + log_penalty.exp() * torch.eye(len(scale))
            step = (jacobian.mT @ torch.linalg.solve(system, residual[..., None]))[..., 0]
            features = torch.stack([estimate, step], dim=-1)
            estimate = estimate + step + 0.1 * correction(features)[..., 0]
        return estimate


def draw_log_conductivities(setup: eitbench.Setup, batch_size: int) -> Tensor:
    """Draw phantoms with one circular inclusion each."""
    centres = torch.rand(batch_size, 2) - 0.5
    return (torch.cdist(centres, setup.centroids.like(centres)) < 0.3).float()


def train_unrolled_network(step_count: int = 50, batch_size: int = 4) -> tuple[float, float]:
    """Return the mean squared error on held-out phantoms before and after training."""
    torch.manual_seed(0)
    setup = eitbench.load_task("anomalies-full").setup
    network = UnrolledGaussNewton(setup)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.1)

    def compute_loss(truth: Tensor) -> Tensor:
        return (network(setup.forward(truth.exp())) - truth).square().mean()

    held_out = draw_log_conductivities(setup, batch_size)
    initial_loss = compute_loss(held_out).item()
    for _ in range(step_count):
        optimiser.zero_grad()
        compute_loss(draw_log_conductivities(setup, batch_size)).backward()
        optimiser.step()
    return initial_loss, compute_loss(held_out).item()


if __name__ == "__main__":
    initial_loss, final_loss = train_unrolled_network()
    print(f"held-out loss: {initial_loss:.4f} before training, {final_loss:.4f} after")
