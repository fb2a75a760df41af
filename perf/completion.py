"""Compare ADMM with cvxpy and SCS on the same blocks: python -m perf.completion."""

import torch

from eitbench import load_task
from eitbench.models.training_data import build_training_set
from methods.matrix_completion.matrix_completion import (
    LEVEL_COUNT,
    CompletionSettings,
    list_off_diagonal_blocks,
)
from methods.matrix_completion.nuclear_norm import solve_admm, solve_cvxpy
from perf.timing import measure_best_seconds, print_comparison, use_one_thread

SAMPLE_COUNT = 2


def compare_solvers(task: str, level: int) -> None:
    """Print both solvers' time per block of one level, and how far their objectives differ."""
    torch.manual_seed(0)
    observed = build_training_set(
        load_task(task).resized(train=SAMPLE_COUNT, validation=1)
    ).observe()
    settings, blocks = (
        CompletionSettings(),
        list_off_diagonal_blocks(observed.setup.shape[0], level),
    )
    values = torch.cat([observed.normalised[:, rows, columns] for rows, columns in blocks])
    mask = torch.cat([observed.mask[:, rows, columns] for rows, columns in blocks])
    solutions: list[torch.Tensor] = []
    admm_seconds, cvxpy_seconds = measure_best_seconds(
        lambda: solutions.append(solve_admm(values, mask, settings.tolerance, settings.steps)),
        lambda: solutions.append(solve_cvxpy(values, mask)),
        rounds=1,
    )
    admm_norms, cvxpy_norms = (
        torch.linalg.matrix_norm(solution.double(), "nuc") for solution in solutions
    )
    difference = (admm_norms / cvxpy_norms - 1).abs().max()
    title = f"{task}, side {values.shape[1]}, objective within {difference:.0e}"
    print_comparison(title, admm_seconds / len(values), cvxpy_seconds / len(values), "SCS")


if __name__ == "__main__":
    use_one_thread()
    solve_cvxpy(torch.ones(1, 2, 2), torch.eye(2).bool()[None])  # excludes the import time
    for name in "disks-hierarchical-15pct", "shepp-logan-random-30pct":
        for level in range(1, LEVEL_COUNT + 1):
            compare_solvers(name, level)
