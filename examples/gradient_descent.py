"""Recover a conductivity from electrode voltages by gradient descent through the solver."""

import torch

import eitbench


def reconstruct_conductivity(step_count: int = 200) -> list[float]:
    """Fit log σ to simulated voltages, and return the relative error after each step."""
    setup = eitbench.load_task("anomalies-full").setup
    centroids = torch.tensor(setup.mesh.centroids)
    is_inclusion = (centroids - torch.tensor([0.4, 0.2])).norm(dim=1) < 0.3
    truth = torch.where(is_inclusion, 2.0, 1.0)[None]
    data = setup.normalise(setup.forward(truth))
    neighbours = torch.tensor(setup.mesh.neighbours)

    log_conductivity = torch.zeros(1, setup.elements, requires_grad=True)
    optimiser = torch.optim.Adam([log_conductivity], lr=0.02)
    errors = []
    for _ in range(step_count):
        residual = setup.normalise(setup.forward(log_conductivity.exp())) - data
        total_variation = log_conductivity[0, neighbours].diff().abs().mean()
        loss = residual[:, setup.measurable].square().mean() + 0.003 * total_variation
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        errors.append(eitbench.relative_error(log_conductivity.detach().exp(), truth).item())
    return errors


if __name__ == "__main__":
    errors = reconstruct_conductivity()
    print(f"relative error: {errors[0]:.3f} after the first step, {errors[-1]:.3f} after the last")
