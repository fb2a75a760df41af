"""Structured dropout on full matrices, which makes the network robust to poor completions."""

from dataclasses import replace

import torch

import eitbench

SEGMENT_COUNT = 8  # of each row and column, which are attenuated independently
MAX_DROPOUT_PROBABILITY = 0.3  # of a segment; each damaged matrix draws a probability up to this


def damage_matrices(observed: eitbench.Observations, fraction: float) -> eitbench.Observations:
    """Scale random segments of rows and columns towards zero, in that fraction of the matrices."""
    batch_size, rows, columns = observed.normalised.shape

    def draw_uniform(*shape: int) -> torch.Tensor:
        return torch.rand(batch_size, *shape, device=observed.device)

    probability = (MAX_DROPOUT_PROBABILITY * draw_uniform(1, 1)).where(
        draw_uniform(1, 1) < fraction, 0
    )

    def draw_factors(line_count: int, length: int) -> torch.Tensor:
        factors = draw_uniform(line_count, SEGMENT_COUNT).where(
            draw_uniform(line_count, SEGMENT_COUNT) < probability, 1
        )
        return factors[:, :, torch.arange(length, device=observed.device) * SEGMENT_COUNT // length]

    attenuated = observed.normalised * draw_factors(rows, columns) * draw_factors(columns, rows).mT
    return replace(observed, normalised=attenuated)
