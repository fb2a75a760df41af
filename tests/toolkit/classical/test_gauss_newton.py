import torch

import eitbench


class LinearProblem:
    """Minimises ‖x − target‖², so an undamped step reaches the target."""

    def __init__(self, targets):
        self.targets = targets

    def to_field(self, parameters):
        return 2 * parameters

    def compute_step(self, parameters, step_index):
        residuals = self.targets - parameters
        return residuals, residuals.square().mean(1)

    def keep(self, samples):
        self.targets = self.targets[samples]


def test_run_gauss_newton_limits_change_of_field():
    problem = LinearProblem(torch.tensor([[2.0, -1.0], [0.5, 0.0]]))
    iterates, discrepancies = eitbench.run_gauss_newton(problem, torch.zeros(2, 2), 4)
    torch.testing.assert_close(iterates[0, :, 0], torch.tensor([0.75, 1.5, 2, 2]))
    torch.testing.assert_close(iterates[0, :, 1], -iterates[0, :, 0] / 2)
    torch.testing.assert_close(iterates[1], torch.tensor([[0.5, 0.0]] * 4))
    torch.testing.assert_close(discrepancies[1], torch.tensor([0.125, 0, 0, 0]))


def test_run_gauss_newton_stops_each_sample_by_discrepancy_principle():
    problem = LinearProblem(torch.tensor([[1.0], [3.0]]))
    iterates, discrepancies = eitbench.run_gauss_newton(problem, torch.zeros(2, 1), 5, 2.5)
    expected = torch.tensor([[0.75] * 5, [0.75, 1.5, 2.25, 2.25, 2.25]])
    torch.testing.assert_close(iterates[..., 0], expected)
    torch.testing.assert_close(discrepancies[:, -1], torch.tensor([1, 2.25]))
