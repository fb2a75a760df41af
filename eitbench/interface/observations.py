"""The partial, noisy measurements that a method receives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from eitbench.data.noise import compute_noise_std
from eitbench.physics.setup import Setup
from eitbench.runtime.devices import is_on_host

#: The observed fraction up to which indexing the readings is faster than using whole matrices.
MAX_SPARSE_FRACTION = 0.05
MAX_SEED = 2**62


def few_readings(mask: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """Find the observed readings of a sparse mask, for code that has a faster sparse path.

    Args:
        mask: Boolean, (batch, receivers, sources).

    Returns:
        The sample, row and column index of each observed reading, each (readings,). None if more
        than 5% of the readings are observed, or if the mask is on a GPU.
    """
    if not is_on_host(mask) or np.count_nonzero(mask.numpy()) > MAX_SPARSE_FRACTION * mask.numel():
        return None
    samples, rows, columns = np.unravel_index(np.flatnonzero(mask.numpy()), mask.shape)
    return torch.from_numpy(samples), torch.from_numpy(rows), torch.from_numpy(columns)


@dataclass(frozen=True, eq=False)
class Observations:
    """A batch of partially observed measurements, in float32. Unobserved readings are zero.

    `len(observed)` is the batch size, and `observed[start:stop]` selects samples.
    """

    #: (batch, receivers, sources). A reading that equals the empty domain's is 1.
    normalised: Tensor
    #: (batch, receivers, sources), boolean: True where a reading is observed.
    mask: Tensor
    #: (receivers, sources): the measurement of the empty domain, in physical units.
    reference: Tensor
    #: The relative noise level, such as 0.05.
    noise: float
    #: The domain and the measurement model.
    setup: Setup
    #: The seed of each sample's generator. By default they are drawn from torch's global generator.
    seeds: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, rows: slice) -> "Observations":
        seeds = self.seeds and self.seeds[rows]
        return replace(self, normalised=self.normalised[rows], mask=self.mask[rows], seeds=seeds)

    @property
    def device(self) -> torch.device:
        """The device of the tensors."""
        return self.mask.device

    @cached_property
    def values(self) -> Tensor:
        """The observed readings in physical units, (batch, receivers, sources)."""
        return self.setup.denormalise(self.normalised, self.reference).where(self.mask, 0)

    @property
    def deviation(self) -> Tensor | float:
        """The normalised readings' noise deviation: a float, or (receivers, sources)."""
        return compute_noise_std(self.noise, self.setup, self.reference)

    @cached_property
    def generators(self) -> list[torch.Generator]:
        """One CPU generator for each sample, whose draws do not depend on the batch size."""
        seeds = self.seeds or torch.randint(MAX_SEED, (len(self),)).tolist()
        return [torch.Generator().manual_seed(seed) for seed in seeds]

    def randn(self, *shape: int) -> Tensor:
        """Draw standard normal numbers from each sample's own generator.

        Args:
            *shape: The shape of one sample's numbers.

        Returns:
            A tensor (batch, *shape) on `device`.
        """
        rows = [torch.randn(shape, generator=generator) for generator in self.generators]
        return torch.stack(rows).to(self.device)

    def to(self, device: torch.device | str) -> "Observations":
        """Move the tensors to a device.

        Args:
            device: The target device.

        Returns:
            The same observations on that device.
        """
        return replace(
            self,
            normalised=self.normalised.to(device),
            mask=self.mask.to(device),
            reference=self.reference.to(device),
        )
