"""Hierarchical matrix completion: each off-diagonal block is completed as a low-rank matrix."""

from typing import Literal

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import eitbench

from .nuclear_norm import solve_admm, solve_cvxpy

LEVEL_COUNT = 3


class CompletionSettings(eitbench.Settings):
    """The solver of the nuclear-norm problem, and its stopping rule."""

    solver: Literal["admm", "cvxpy"] = "admm"
    tolerance: PositiveFloat = 2e-4  # ADMM's relative primal residual
    steps: PositiveInt = 1000  # the limit on ADMM's iterations
    reciprocal: bool = False  # use [j, i] as a reading of [i, j], and clamp to the observed minimum


def list_off_diagonal_blocks(size: int, level: int) -> list[tuple[slice, slice]]:
    """Return the rows and columns of the 2^level blocks of a level (the paper's figure 4)."""
    block_size = size // 2**level
    blocks = []
    for start in range(0, size, 2 * block_size):
        middle = start + block_size
        first, second = slice(start, middle), slice(middle, middle + block_size)
        blocks += [(first, second), (second, first)]
    return blocks


class MatrixCompletion(eitbench.Completer):
    """Nuclear-norm minimisation on the 14 off-diagonal blocks of a three-level partition."""

    name = "matrix-completion"
    settings = CompletionSettings()
    variants = {"reciprocal": {"reciprocal": True}}
    deterministic = True
    batch_size = 100

    @classmethod
    def unsupported(cls, setup: eitbench.Setup) -> str | None:
        """Return the reason if the setup's matrix has no hierarchical partition."""
        if not isinstance(setup, eitbench.DtNSetup) or setup.shape[0] % 2**LEVEL_COUNT:
            return f"it needs a DtN matrix whose side is a multiple of {2**LEVEL_COUNT}"
        return None

    def complete(self, observed: eitbench.Observations) -> Tensor:
        """Return normalised matrices, with 1 at the unobserved entries of the diagonal blocks."""
        settings = self.settings
        values, mask = observed.normalised, observed.mask
        if settings.reciprocal:
            values, counts = eitbench.symmetrised(observed)
            mask = counts > 0
        completed = values.where(mask, 1)
        for level in range(1, LEVEL_COUNT + 1):
            blocks = list_off_diagonal_blocks(observed.setup.shape[0], level)
            block_values = torch.cat([values[:, rows, columns] for rows, columns in blocks])
            block_masks = torch.cat([mask[:, rows, columns] for rows, columns in blocks])
            if settings.solver == "cvxpy":
                solved = solve_cvxpy(block_values, block_masks)
            else:
                solved = solve_admm(block_values, block_masks, settings.tolerance, settings.steps)
            for (rows, columns), block in zip(blocks, solved.split(len(observed)), strict=True):
                completed[:, rows, columns] = block
        if settings.reciprocal:
            observed_minimum = values.where(mask, 1).amin((1, 2), keepdim=True)
            return completed.maximum(observed_minimum)
        return completed
