"""The training samples that a method's `fit` receives, and batches of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from eitbench.data.masks import draw_masks
from eitbench.data.noise import compute_noise_std
from eitbench.errors import UsageError
from eitbench.interface.device_errors import add_device_errors
from eitbench.interface.observations import Observations, few_readings
from eitbench.interface.symmetry import Symmetry
from eitbench.metrics.registry import METRICS
from eitbench.physics.electrodes import ElectrodeSetup
from eitbench.physics.pixels import sample_images
from eitbench.physics.setup import Setup
from eitbench.tasks.instrument import DeviceErrors, Instrument
from eitbench.tasks.specs import Mask, Phantoms

#: The kinds of mask that observe all pairs among a fixed number of terminals.
TERMINAL_MASK_KINDS = "submatrix", "arc", "even"


@dataclass(frozen=True, eq=False)
class TrainingSet(Dataset[dict[str, Tensor]]):
    """Phantoms with their clean measurements, in float32 on the fit's device.

    It is a torch `Dataset`, so `DataLoader(train)` works. An item is a dictionary with the keys of
    `eitbench.dataset` (`conductivity`, `image`, `clean`, `observed` and `mask`), and `normalised`,
    which is the item's row of `Observations.normalised`. Each access draws a new mask and noise.
    """

    #: The domain and the measurement model.
    setup: Setup
    #: The phantoms' family, such as "disks", and its parameter ranges.
    phantoms: Phantoms
    #: (n, 128, 128): the conductivity at the pixels, and zero outside the domain.
    images: Tensor
    #: (n, elements): the conductivity of each mesh element.
    conductivity: Tensor
    #: (n, receivers, sources): clean, complete matrices; 1 where a reading is not measurable.
    normalised: Tensor
    #: (receivers, sources): the measurement of the empty domain, in physical units.
    reference: Tensor
    #: The kind and the sampling rate of the task's masks.
    mask: Mask
    #: (receivers, sources), boolean: the readings that a mask can observe.
    entries: Tensor
    #: The relative noise level of training observations.
    noise: float
    #: Whether a rotated or reflected sample is as likely as the sample itself.
    symmetric: bool
    #: The name of the metric that ranks the task.
    metric: str = "re"
    #: The validation split, or None on that split itself.
    held_out: "TrainingSet | None" = field(default=None, repr=False)
    #: (parts, receivers, sources): fixed masks, of which each observed sample gets a random one.
    parts: Tensor | None = None
    #: On a measured task, the instrument's known errors and the objects' contrast.
    instrument: Instrument | None = None
    #: The device errors that are drawn in place of the task's noise.
    errors: DeviceErrors | None = None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Tensor]]:
        """Return several items at once. A `DataLoader` calls this for each batch."""
        # The range raises IndexError on the host, where a GPU would fail an assertion.
        rows = [range(len(self))[index] for index in indices]
        batch = self.batch(torch.tensor(rows, device=self.images.device))
        columns = {
            "conductivity": batch.conductivity,
            "image": batch.images,
            "clean": self.setup.denormalise(batch.normalised, self.reference),
            "observed": batch.observed.values,
            "mask": batch.observed.mask,
            "normalised": batch.observed.normalised,
        }
        return [{name: columns[name][row] for name in columns} for row in range(len(batch))]

    @property
    def validation(self) -> "TrainingSet":
        """Other phantoms of the same distribution, for choosing settings and checkpoints."""
        if self.held_out is None:
            raise AttributeError("the validation split has no validation split of its own")
        return self.held_out

    @property
    def clean(self) -> Tensor:
        """The clean measurements in physical units, (n, receivers, sources)."""
        return self.setup.denormalise(self.normalised, self.reference)

    @property
    def max_readings(self) -> int:
        """An upper bound on a training mask's readings, counting a reciprocal pair once."""
        setup = self.setup
        measurable = setup.measurable
        if self.mask.kind in TERMINAL_MASK_KINDS:
            terminal_count = self.mask.count_terminals(setup.shape[0])
            measurable = torch.ones(terminal_count, terminal_count, dtype=torch.bool)
        return int((measurable.triu() if setup.reciprocal else measurable).sum())

    def error(self, images: Tensor, truth: Tensor) -> Tensor:
        """Compute the differentiable loss of the task's ranking metric. Lower is better.

        Args:
            images: Predictions, (batch, 128, 128) or (batch, elements). The second form is
                cheaper, and weights all elements equally.
            truth: The true conductivities, of the same shape.

        Returns:
            The error of each sample, (batch,).
        """
        loss = METRICS[self.metric].loss
        assert loss is not None
        if images.ndim == 2:
            return loss(images[:, None], truth[:, None])
        return loss(images * self._inside, truth)

    def with_errors(self, errors: DeviceErrors) -> "TrainingSet":
        """Observe the same samples with a real instrument's errors in place of the task's noise.

        Args:
            errors: The standard deviations of the errors.

        Returns:
            A training set that shares its tensors with this one.

        Raises:
            UsageError: The setup has no electrodes, or lacks one that `errors` names.
        """
        if not isinstance(self.setup, ElectrodeSetup):
            kind = type(self.setup).__name__
            raise UsageError(f"device errors need a setup with electrodes, but this is a {kind}")
        electrode_count = len(self.setup.centres)
        if absent := [number for number in errors.noisy_electrodes if number > electrode_count]:
            raise UsageError(
                f"errors.noisy_electrodes: the setup has no electrode {absent[0]}; "
                f"expected a number from 1 to {electrode_count}"
            )
        held_out = self.held_out and self.held_out.with_errors(errors)
        return replace(self, errors=errors, held_out=held_out)

    def to(self, device: torch.device | str) -> "TrainingSet":
        """Move the samples of both splits to a device.

        Args:
            device: The target device.

        Returns:
            The same training set on that device.
        """
        moved: dict[str, Any] = {
            name: value.to(device)
            for name in self.__dataclass_fields__
            if isinstance(value := getattr(self, name), Tensor | TrainingSet)
        }
        return replace(self, **moved)

    def observe(self, rows: slice | Tensor = slice(None)) -> Observations:
        """Observe samples under newly drawn masks and noise.

        Args:
            rows: The samples' indices. The default is all samples.

        Returns:
            Their observations.
        """
        return self.batch(rows).observed

    def draw(self, size: int, augment: bool = False) -> "Batch":
        """Draw a random batch, with replacement.

        Args:
            size: The batch size.
            augment: As in `batch`.

        Returns:
            The batch.
        """
        return self.batch(torch.randint(len(self), (size,), device=self.images.device), augment)

    def batch(self, rows: slice | Tensor, augment: bool = False) -> "Batch":
        """Select a batch.

        Args:
            rows: The samples' indices.
            augment: Whether each sample gets a random rotation or reflection. It has no effect
                unless the training set is `symmetric`.

        Returns:
            The batch.
        """
        device = self.images.device
        rows = torch.arange(len(self), device=device)[rows]
        if augment and self.symmetric:
            return Batch(self, rows, Symmetry.random(self.setup, len(rows), device))
        return Batch(self, rows)

    # Constants of the setup, copied to the device once.

    @cached_property
    def _pixels(self) -> Tensor:
        return self.setup.pixels.to(self.images.device)

    @cached_property
    def _inside(self) -> Tensor:
        return self.setup.inside.to(self.images.device)

    @cached_property
    def _patterns(self) -> tuple[Tensor, Tensor]:
        setup, reference = self.setup, self.reference
        assert isinstance(setup, ElectrodeSetup)
        return reference.new_tensor(setup.voltages), reference.new_tensor(setup.currents)


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch of training samples. Each tensor is computed when it is first read."""

    #: The training set that holds the samples.
    source: TrainingSet
    #: (batch,): the samples' indices in `source`.
    rows: Tensor
    #: The rotation or reflection of each sample, or None without augmentation.
    symmetry: Symmetry | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def normalised(self) -> Tensor:
        """The clean, complete matrices, (batch, receivers, sources)."""
        matrices = self.source.normalised.index_select(0, self.rows)
        return self.symmetry.matrices(matrices) if self.symmetry else matrices

    @cached_property
    def observed(self) -> Observations:
        """The matrices under new masks and noise, drawn from the task's distributions."""
        source, mask = self.source, self._draw_masks()
        is_clean = not (source.noise or source.errors)
        if is_clean and (readings := few_readings(mask)):
            values = self._gather_readings(*readings)
        else:
            # Viewed as bytes, the mask converts to floats five times as fast.
            values = mask.view(torch.uint8).to(self.normalised.dtype).mul_(self._add_noise())
        return Observations(values, mask, source.reference, source.noise, source.setup)

    @cached_property
    def unturned_images(self) -> Tensor:
        """The exact images before augmentation, (batch, 128, 128)."""
        return self.source.images.index_select(0, self.rows)

    @cached_property
    def images(self) -> Tensor:
        """The true images, (batch, 128, 128). Those of augmented samples are interpolated."""
        if self.symmetry is None:
            return self.unturned_images
        pixels, inside = self.source._pixels, self.source._inside
        return self.at(pixels.view(-1, 2)).view(-1, *inside.shape) * inside

    @cached_property
    def conductivity(self) -> Tensor:
        """The exact conductivity at `centroids`, (batch, elements)."""
        return self.source.conductivity.index_select(0, self.rows)

    @cached_property
    def centroids(self) -> Tensor:
        """The elements' centroids, (batch, elements, 2), transformed with augmented samples."""
        centroids = self.source.setup.centroids.like(self.source.images)
        if self.symmetry is None:
            return centroids.expand(len(self), -1, -1)
        return self.symmetry.points(centroids)

    def at(self, points: Tensor) -> Tensor:
        """Interpolate the true images at points.

        Args:
            points: Coordinates (x, y), shared as (n, 2) or for each sample as (batch, n, 2).

        Returns:
            The conductivity, (batch, n).
        """
        transformation = self.symmetry.plane if self.symmetry else None
        return sample_images(self.unturned_images, points, transformation, self.source.setup.domain)

    def _draw_masks(self) -> Tensor:
        source, device = self.source, self.rows.device

        def draw_uniform(*shape: int) -> Tensor:
            return torch.rand(len(self), *shape, device=device)

        row_indices = torch.arange(len(source.entries), device=device)
        masks = draw_masks(source.mask, source.entries, row_indices, draw_uniform)
        if source.parts is None:
            return masks
        return source.parts[torch.randint(len(source.parts), (len(self),), device=device)]

    def _add_noise(self) -> Tensor:
        """Return `normalised` with the device errors or, without those, the task's noise."""
        source, setup, reference = self.source, self.source.setup, self.source.reference
        if source.errors:
            clean = setup.denormalise(self.normalised, reference)
            with torch.autocast(clean.device.type, enabled=False):
                noisy = add_device_errors(clean, reference, *source._patterns, source.errors)
            return setup.normalise(noisy, reference)
        if not source.noise:
            return self.normalised
        deviation = compute_noise_std(source.noise, setup, reference)
        return torch.randn_like(self.normalised).mul_(deviation).add_(self.normalised)

    def _gather_readings(self, samples: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """Return `normalised` at these indices and zero elsewhere, without computing all of it."""
        stored_rows, stored_columns = rows, columns
        if self.symmetry:
            origins = self.symmetry.origins
            stored_rows, stored_columns = origins[samples, rows], origins[samples, columns]
        stored = self.source.normalised
        values = stored.new_zeros(len(self), *stored.shape[1:])
        values[samples, rows, columns] = stored[self.rows[samples], stored_rows, stored_columns]
        return values
