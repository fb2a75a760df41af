"""Test-time augmentation: averaging a network's predictions over rotations and reflections."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from eitbench.interface.observations import Observations
from eitbench.interface.symmetry import Symmetry
from eitbench.interface.training_set import TrainingSet

Network = Callable[[Observations], Tensor]


class Views:
    """Test-time augmentation. A view is a rotated or reflected copy of a sample.

    Only a network that was trained on augmented samples gets more than the identity.

    Args:
        train: The network's training set.
        augment: Whether the network was trained with augmentation.
    """

    def __init__(self, train: TrainingSet, augment: bool) -> None:
        self._available = train.symmetric and augment

    def of(self, observed: Observations, count: int) -> list[Symmetry | None]:
        """Choose rotations that are spread around the ring, each with and without a reflection.

        Args:
            observed: The batch to be transformed.
            count: The number of views.

        Returns:
            The views' transformations, or `[None]` for the identity alone.
        """
        if not self._available or count == 1:
            return [None]
        # One terminal more than an even division, so that no two rotations differ by whole patches.
        step = observed.setup.shape[0] // math.ceil(count / 2) + 1
        ones = torch.ones(len(observed), dtype=torch.long, device=observed.device)
        views = [(index * step, sign) for index in range(count) for sign in (1, -1)]
        return [
            Symmetry(observed.setup, turns * ones, sign * ones) for turns, sign in views[:count]
        ]

    def mean_image(self, network: Network, observed: Observations, count: int) -> Tensor:
        """Average a reconstruction network's images over views.

        Args:
            network: Maps observations to images (batch, 128, 128).
            observed: A batch of observations.
            count: The number of views.

        Returns:
            The mean images, (batch, 128, 128).
        """
        return self._average_predictions(network, observed, count, Symmetry.images)

    def mean_matrix(self, network: Network, observed: Observations, count: int) -> Tensor:
        """Average a completion network's matrices over views.

        Args:
            network: Maps observations to normalised matrices (batch, receivers, sources).
            observed: A batch of observations.
            count: The number of views.

        Returns:
            The mean matrices, (batch, receivers, sources).
        """
        return self._average_predictions(network, observed, count, Symmetry.matrices)

    def _average_predictions(
        self,
        network: Network,
        observed: Observations,
        count: int,
        transform: Callable[[Symmetry, Tensor], Tensor],
    ) -> Tensor:
        predictions = [
            transform(view.inverse(), network(view.observations(observed)))
            if view
            else network(observed)
            for view in self.of(observed, count)
        ]
        return torch.stack(predictions).mean(0)
