"""Converts a task's samples to observations that reveal neither their truth nor their indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from eitbench.data.samples import RandomStream, Samples, create_generator, observe_samples
from eitbench.interface.observations import Observations
from eitbench.io.files import compute_digest
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Task

SEED_HEX_DIGITS = 15  # so that a seed fits a signed 64-bit integer


def get_shuffle_permutation(task: Task, indices: Sequence[int]) -> Tensor:
    """Return the permutation in which a method gets the rows of a shard.

    The rows are shuffled because a sample's index determines its number of inclusions.
    """
    rng = create_generator(task.dataset, "test", indices[0], RandomStream.ORDER)
    return torch.from_numpy(rng.permutation(len(indices)))


@dataclass(frozen=True)
class BlindedBatch:
    """A shard's shuffled observations, without any reference to the task or the truth."""

    normalised: Tensor  # (n, receivers, sources), zero where unobserved
    mask: Tensor  # (n, receivers, sources)
    reference: Tensor  # (receivers, sources)
    noise: float
    setup: SetupSpec
    stream_ids: list[int]  # with the run's seed, each determines one sample's random stream

    @classmethod
    def from_samples(cls, task: Task, samples: Samples) -> "BlindedBatch":
        """Measure `samples` with the task's frozen masks and noise, and shuffle them."""
        dataset, permutation = task.dataset, get_shuffle_permutation(task, samples.indices)
        values, mask = observe_samples(task, samples.split, samples)
        reference = torch.from_numpy(samples.reference)
        normalised = build_setup(dataset.setup).normalise(values, reference).where(mask, 0)
        # On a held-out test set, not even the random streams can be traced back to the indices.
        salt = int(compute_digest(dataset.test_seed), 16) if dataset.test_seed is not None else 0
        return cls(
            normalised=normalised.float()[permutation],
            mask=mask[permutation],
            reference=reference.float(),
            noise=task.noise_of(samples.split),
            setup=dataset.setup,
            stream_ids=[samples.indices[row] + salt for row in permutation.tolist()],
        )

    def to_observations(self, seed: int) -> Observations:
        """Return the observations, with a new setup and per-sample seeds derived from `seed`."""
        seeds = [
            int(compute_digest(seed, stream)[:SEED_HEX_DIGITS], 16) for stream in self.stream_ids
        ]
        setup = build_setup(self.setup)
        return Observations(self.normalised, self.mask, self.reference, self.noise, setup, seeds)
