"""Rotations and reflections of samples, on setups whose terminals form an evenly spaced ring."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from eitbench.interface.observations import Observations
from eitbench.physics.pixels import sample_images
from eitbench.physics.setup import Setup


@dataclass(frozen=True, eq=False)
class Symmetry:
    """One rotation or reflection of the disk for each sample of a batch.

    Terminal i of the transformed sample is terminal (sign · i + turns) mod n of the original.
    """

    #: A setup whose `angles` is not None.
    setup: Setup
    #: (batch,), integers: the rotation, in terminals.
    turns: Tensor
    #: (batch,): 1 for a rotation, and −1 for a reflection.
    signs: Tensor

    @classmethod
    def random(cls, setup: Setup, count: int, device: torch.device) -> "Symmetry":
        """Draw uniformly from the ring's rotations and reflections.

        Args:
            setup: A setup whose `angles` is not None.
            count: The batch size.
            device: The device whose generator is used.

        Returns:
            `count` independent transformations.
        """
        turns = torch.randint(setup.shape[0], (count,), device=device)
        return cls(setup, turns, 1 - 2 * torch.randint(2, (count,), device=device))

    def __getitem__(self, rows: slice) -> "Symmetry":
        return Symmetry(self.setup, self.turns[rows], self.signs[rows])

    @property
    def origins(self) -> Tensor:
        """(batch, terminals): the original index of each terminal of the transformed sample."""
        terminal_count = self.setup.shape[0]
        terminals = torch.arange(terminal_count, device=self.turns.device)
        return (self.signs[:, None] * terminals + self.turns[:, None]) % terminal_count

    @property
    def plane(self) -> Tensor:
        """(batch, 2, 2): the transformed sample's value at p is the original's at p @ plane."""
        angles = self.setup.angles
        assert angles is not None
        angle = (1 - self.signs) * float(angles[0]) + self.turns * (2 * torch.pi / len(angles))
        cos, sin = angle.cos(), angle.sin()
        return torch.stack([cos, sin, -self.signs * sin, self.signs * cos], dim=1).view(-1, 2, 2)

    def inverse(self) -> "Symmetry":
        """Return the transformations that undo these."""
        return Symmetry(self.setup, -self.signs * self.turns, self.signs)

    def matrices(self, matrices: Tensor) -> Tensor:
        """Transform measurement matrices, exactly, by permuting their rows and columns.

        Args:
            matrices: (batch, terminals, terminals).

        Returns:
            The matrices of the transformed samples, of the same shape.
        """
        terminal_count, origins = matrices.shape[1], self.origins
        row_offsets = terminal_count * torch.arange(len(origins), device=origins.device)[:, None]
        # Copying whole rows first is faster than one two-dimensional gather.
        rows = matrices.flatten(0, 1).index_select(0, (row_offsets + origins).flatten())
        return rows.view(matrices.shape).gather(2, origins[:, None, :].expand_as(matrices))

    def observations(self, observed: Observations) -> Observations:
        """Transform the readings and the masks of a batch.

        Args:
            observed: As many samples as there are transformations.

        Returns:
            The observations of the transformed samples.
        """
        normalised, mask = self.matrices(observed.normalised), self.matrices(observed.mask)
        return replace(observed, normalised=normalised, mask=mask)

    def images(self, images: Tensor) -> Tensor:
        """Transform images by bilinear interpolation.

        Args:
            images: (batch, 128, 128).

        Returns:
            The transformed images, of the same shape.
        """
        pixels = self.setup.pixels.to(images.device).view(-1, 2)
        return sample_images(images, pixels, self.plane).view_as(images)

    def points(self, points: Tensor) -> Tensor:
        """Map points of the original sample to their positions in each transformed sample.

        Args:
            points: (n, 2) coordinates (x, y).

        Returns:
            The coordinates (batch, n, 2).
        """
        with torch.autocast(points.device.type, enabled=False):
            return (self.plane @ points.mT).mT  # BLAS is slow at products with two columns
