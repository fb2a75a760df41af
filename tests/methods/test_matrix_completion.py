from dataclasses import replace

import pytest
import torch

import eitbench
from methods.matrix_completion.matrix_completion import list_off_diagonal_blocks
from methods.matrix_completion.nuclear_norm import solve_admm, solve_cvxpy
from methods.matrix_completion.shrinkage import Shrinkage
from tests.support.commands import run_serial
from tests.support.tasks import get_training_set, make_small_task


def test_off_diagonal_blocks_cover_all_but_diagonal_blocks():
    covered = torch.zeros(128, 128)
    blocks = [block for level in (1, 2, 3) for block in list_off_diagonal_blocks(128, level)]
    for block in blocks:
        covered[block] += 1
    assert len(blocks) == 14
    assert torch.equal(covered, 1 - torch.block_diag(*[torch.ones(16, 16)] * 8))


def test_shrinkage_and_its_derivative_match_svd():
    def shrink_by_svd(matrices):
        left, values, right = torch.linalg.svd(matrices.double())
        return (left * (values[:, None] - 2).clamp(min=0) @ right).float()

    torch.manual_seed(0)
    matrices, direction = torch.randn(2, 3, 8, 8)
    shrinkage = Shrinkage(matrices, torch.full((3, 1), 2.0))
    finite_difference = (
        shrink_by_svd(matrices + 1e-3 * direction) - shrink_by_svd(matrices - 1e-3 * direction)
    ) / 2e-3
    torch.testing.assert_close(shrinkage.value, shrink_by_svd(matrices))
    torch.testing.assert_close(
        shrinkage.apply_derivative(direction), finite_difference, rtol=0, atol=2e-3
    )


@pytest.mark.parametrize("kind", ["random-30pct", "random-2pct", "submatrix-15pct"])
def test_solve_admm_reaches_cvxpy_objective(kind):
    clean = get_training_set(make_small_task("disks-random-30pct", train=3, nodes=128))
    torch.manual_seed(0)
    observed = replace(clean, mask=eitbench.load_task(f"disks-{kind}").mask).observe()
    values, mask = observed.normalised[:, :32, 32:64], observed.mask[:, :32, 32:64]
    actual, expected = solve_admm(values, mask, 1e-4, 1000), solve_cvxpy(values, mask)
    torch.testing.assert_close(actual[mask], values[mask])
    norms = [torch.linalg.matrix_norm(solution, "nuc") for solution in (actual, expected)]
    torch.testing.assert_close(*norms, rtol=1e-3, atol=0)
    torch.testing.assert_close(
        solve_admm(values[:1], mask[:1], 1e-4, 1000), actual[:1], rtol=1e-3, atol=1e-3
    )


def test_matrix_completion_needs_scattered_entries():
    tasks = [
        make_small_task(f"disks-{mask}", nodes=128) for mask in ("submatrix-1pct", "random-30pct")
    ]
    results = run_serial("matrix-completion", task=tasks, limit=3)
    submatrix_error, random_error = (result.metrics["block_re"] for result in results)
    assert submatrix_error > 0.98
    assert random_error < 0.06
