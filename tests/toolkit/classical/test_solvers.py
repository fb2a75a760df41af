import torch

import eitbench
from eitbench.toolkit.classical.ridge import solve_krylov_ridge


def test_ridge_solves_the_normal_equations_for_each_penalty():
    torch.manual_seed(0)
    rows, target, penalties = torch.randn(5, 9), torch.randn(5), torch.tensor([0.1, 3])
    for x, penalty in zip(eitbench.ridge(rows, target, penalties), penalties, strict=True):
        torch.testing.assert_close(rows.T @ (target - rows @ x), penalty * x)


def test_krylov_ridge_is_exact_once_its_directions_span_the_rows():
    torch.manual_seed(0)
    rows, target, penalties = torch.randn(5, 9), torch.randn(5), torch.tensor([0.1, 3])
    solved = solve_krylov_ridge(
        lambda x: x @ rows.T @ rows, (target @ rows)[None], penalties[None], 12
    )
    torch.testing.assert_close(
        solved[0], eitbench.ridge(rows, target, penalties), atol=1e-4, rtol=0
    )


def solve_diagonal(solver, spectra, right):
    """Solve (diag(spectra) + I) x = right, with no preconditioner but the solver's memory."""
    return solver.solve(lambda x: spectra * x, lambda x: x, right, torch.ones_like(right))


def test_conjugate_gradients_stop_each_system_independently():
    torch.manual_seed(0)
    spectra = torch.stack([torch.linspace(0, top, 30) for top in (1, 500, 500)])
    right = torch.randn(3, 30)
    right[2] = 0
    batched, single = (eitbench.ConjugateGradients(100, 100, tolerance=1e-2) for _ in range(2))
    for _ in range(2):
        x = solve_diagonal(batched, spectra, right)
        torch.testing.assert_close(solve_diagonal(single, spectra[:1], right[:1]), x[:1])
    assert (((spectra + 1) * x - right).norm(dim=1) <= 3e-2 * right.norm(dim=1)).all()


def test_conjugate_gradients_converge_across_restarts_with_memory():
    torch.manual_seed(0)
    spectra, right = torch.logspace(0, 3, 12)[None], torch.randn(1, 12)
    relative_residuals = {}
    for memory in 0, 20:
        solver, residual = eitbench.ConjugateGradients(4, memory), right
        for _ in range(5):
            residual = residual - (spectra + 1) * solve_diagonal(solver, spectra, residual)
        relative_residuals[memory] = residual.norm() / right.norm()
    assert relative_residuals[20] < 0.01 < 0.1 < relative_residuals[0]


def test_ridge_solves_each_problem_of_a_batch_and_ignores_zero_rows():
    rows, targets, penalties = torch.randn(3, 5, 9), torch.randn(3, 5), torch.rand(3, 2) + 0.1
    padded = torch.cat([rows, torch.zeros(3, 2, 9)], 1), torch.cat([targets, torch.zeros(3, 2)], 1)
    expected = torch.stack(list(map(eitbench.ridge, rows, targets, penalties)))
    torch.testing.assert_close(eitbench.ridge(*padded, penalties), expected)
