"""Selection and cleaning of the few readings from which a Gauss–Newton update is computed."""

from dataclasses import replace

import torch
from torch import Tensor

import eitbench

GOLDEN_FRACTION = 0.6180339887  # its multiples, modulo 1, are a low-discrepancy sequence
MAX_AVERAGED_FRACTION = 0.5  # if subsampling keeps more, a reading has no neighbours to average


def subsample_readings(observed: eitbench.Observations, count: int) -> eitbench.Observations:
    """Keep about `count` distinct readings of each sample, spread evenly over the matrix."""
    is_distinct = observed.mask
    if observed.setup.reciprocal:
        is_distinct = (is_distinct | is_distinct.mT).triu()
    priorities = _compute_priorities(observed.setup, observed.device)
    candidates = priorities.where(is_distinct, torch.inf).flatten(1)
    # The threshold is infinite for a sample with fewer readings, which thus keeps them all.
    smallest = candidates.topk(min(count, candidates.shape[1]), largest=False, sorted=False)
    mask = observed.mask & (priorities <= smallest.values.amax(1)[:, None, None])
    return replace(observed, normalised=observed.normalised.where(mask, 0), mask=mask)


class NeighbourAverage:
    """Replaces the misfit of each subsampled reading by the mean misfit of its observed neighbours.

    Near the true conductivity the misfit is smooth, so the average removes mostly noise.
    """

    def __init__(self, subsampled: eitbench.Observations, observed: eitbench.Observations) -> None:
        """Choose the window from a batch of examples, before and after subsampling."""
        kept_count = int(subsampled.mask.count_nonzero())
        self.kept_fraction = kept_count / int(observed.mask.count_nonzero())
        self.window_width = observed.setup.shape[0] / (kept_count / len(subsampled)) ** 0.5

    def __call__(
        self,
        subsampled: eitbench.Observations,
        observed: eitbench.Observations,
        conductivity: Tensor,
    ) -> eitbench.Observations:
        setup = observed.setup
        if not (observed.noise and setup.reciprocal and self.kept_fraction < MAX_AVERAGED_FRACTION):
            return subsampled
        terminals = torch.arange(setup.shape[0], device=observed.device)
        offsets = (terminals - terminals[:, None]) % len(terminals)
        window = (torch.minimum(offsets, offsets.T) <= self.window_width / 2).float()

        def sum_neighbours(matrices: Tensor) -> Tensor:
            return window @ (matrices + matrices.mT) @ window

        predicted = setup.normalise(setup.forward(conductivity))
        ratio = sum_neighbours(observed.normalised) / sum_neighbours(
            predicted.where(observed.mask, 0)
        )
        normalised = (predicted * ratio).where(subsampled.mask, 0)
        noise = observed.noise * self.kept_fraction**0.5
        return replace(subsampled, normalised=normalised, noise=noise)


def remove_drift(observed: eitbench.Observations, conductivity: Tensor) -> eitbench.Observations:
    """Divide each sample by its least-squares factor to the model, which is the water's drift."""
    setup, reference = observed.setup, observed.reference
    change = setup.forward(conductivity) - setup.get_background(conductivity)
    predicted = (reference + change).where(observed.mask, 0)
    drift = (observed.values * predicted).sum((1, 2)) / predicted.square().sum((1, 2))
    normalised = setup.normalise(observed.values / drift[:, None, None], reference)
    return replace(observed, normalised=normalised.where(observed.mask, 0))


def _compute_priorities(setup: eitbench.Setup, device: torch.device) -> Tensor:
    """Return a (receivers, sources) matrix whose smallest entries are the readings to keep.

    On a reciprocal setup they are taken terminal by terminal, since each terminal costs a solve.
    """
    receiver_count, source_count = setup.shape
    if setup.reciprocal:
        terminals = (torch.arange(source_count, device=device) * GOLDEN_FRACTION).frac()
        return torch.maximum(terminals, terminals[:, None])
    readings = torch.arange(receiver_count * source_count, device=device)
    return (readings * GOLDEN_FRACTION).frac().view(setup.shape)
