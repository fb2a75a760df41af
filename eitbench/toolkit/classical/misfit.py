"""The noise-weighted least-squares misfit between a conductivity's readings and observed ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from eitbench.interface.observations import Observations
from eitbench.physics.setup import Setup
from eitbench.runtime.devices import is_on_host
from eitbench.toolkit.classical.jacobian import MAX_DIRECT_READINGS, WeightedJacobian
from eitbench.toolkit.learning.readings import symmetrised

ASINH_SCALE = 0.5  # the normalised value below which the compression is linear, not logarithmic
# The numbers in the potentials of one part: those that fit a CPU's cache, and that fill a GPU.
CPU_PART_SIZE, GPU_PART_SIZE = 1 << 21, 1 << 25
MAX_CPU_PART_SAMPLES = 25


@dataclass(frozen=True, eq=False)
class Misfit:
    """A batch of weighted least-squares problems, on the observations' device.

    Create one with `Misfit.of`. Its matrices are (batch, receivers, sources), restricted to the
    patterns that each sample observes. `misfit[samples]` selects samples.
    """

    #: The domain and the measurement model.
    setup: Setup
    #: Whether values are compared on the asinh scale.
    logarithmic: bool
    #: The standard deviation of the model's error on each compared value.
    model_error: float
    #: The observations' relative noise level.
    noise: float
    #: (batch, receivers): the index of the setup's pattern for each row.
    receivers: Tensor
    #: (batch, sources): the index of the setup's pattern for each column.
    sources: Tensor
    #: Boolean: the observed readings, with each reciprocal pair in the upper triangle only.
    used: Tensor
    #: The observed values, on the scale of the comparison.
    target: Tensor
    #: The variance of `target` at a noise level of 1.
    variance: Tensor
    #: The model's readings of the empty domain.
    background: Tensor
    #: The unit by which the model's change from `background` is normalised.
    scale: Tensor
    #: On a GPU, the bound that was passed to `Misfit.of`. Otherwise None.
    max_readings: int | None = None

    @classmethod
    def of(
        cls,
        observed: Observations,
        model_error: float,
        logarithmic: bool = True,
        max_readings: int | None = None,
    ) -> "Misfit":
        """Set up the problems, weighting each reading by 1 / √(its noise² + model_error²).

        Args:
            observed: A batch of observations.
            model_error: The standard deviation of the model's error on each compared value.
            logarithmic: Whether to compare asinh(value / 0.5). Normalised values grow about
                exponentially with log σ, and asinh is a logarithm that stays defined at zero.
            max_readings: An upper bound on each sample's distinct readings, such as
                `TrainingSet.max_readings`. With a bound of at most 400, `parts`, `linearise` and
                `tikhonov` have static shapes on a GPU, so that a CUDA graph can capture them.

        Returns:
            The batch's problems.
        """
        setup, reference = observed.setup, observed.reference
        max_readings = None if is_on_host(reference) else max_readings
        values, counts = symmetrised(observed)
        is_observed = counts > 0
        keeps_all_patterns = max_readings is not None
        receivers = _list_patterns(is_observed.any(2), keeps_all_patterns)
        sources = _list_patterns(is_observed.any(1), keeps_all_patterns)
        samples = torch.arange(len(observed), device=observed.device)

        def select_patterns(matrices: Tensor) -> Tensor:
            matrices = matrices.expand_as(is_observed)
            return matrices[samples[:, None, None], receivers[:, :, None], sources[:, None, :]]

        target, slope = _compress_values(select_patterns(values), logarithmic)
        profile = setup.noise_profile(reference)
        deviation = slope * (select_patterns(profile) if isinstance(profile, Tensor) else profile)
        return cls(
            setup=setup,
            logarithmic=logarithmic,
            model_error=model_error,
            noise=observed.noise,
            receivers=receivers,
            sources=sources,
            used=select_patterns(is_observed.triu() if setup.reciprocal else is_observed),
            target=target,
            variance=deviation.square() / select_patterns(counts).clamp(min=1),
            background=select_patterns(setup.get_background(values)),
            scale=select_patterns(setup.model_scale(reference)),
            max_readings=max_readings,
        )

    def __len__(self) -> int:
        return len(self.used)

    def __getitem__(self, samples: Tensor | slice) -> "Misfit":
        selected: dict[str, Any] = {
            name: value[samples] for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **selected)

    @property
    def counts(self) -> Tensor:
        """(batch,): the number of distinct readings of each sample."""
        return self.used.sum((1, 2))

    @property
    def few(self) -> bool:
        """Whether no sample has over 400 readings, so that forming the Jacobian is cheapest."""
        return (self.max_readings or int(self.counts.max())) <= MAX_DIRECT_READINGS

    def parts(self) -> Iterator[tuple[Tensor, "Misfit"]]:
        """Split the batch into parts whose size suits the device, and whose samples agree in `few`.

        Samples without any reading are left out, unless `max_readings` makes the shapes static.

        Yields:
            The indices of a part's samples, and their problems.
        """
        numbers_per_sample = max(self.used.shape[1:]) * len(self.setup.mesh.nodes)
        size = GPU_PART_SIZE // numbers_per_sample
        if is_on_host(self.used):
            size = min(CPU_PART_SIZE // numbers_per_sample, MAX_CPU_PART_SAMPLES)
        for group in self._group_samples():
            for samples in group.split(max(1, size)):
                yield samples, self[samples]

    def weights(self, noise: float) -> Tensor:
        """Compute the readings' weights at a noise level.

        Args:
            noise: The relative noise level.

        Returns:
            1 / √(noise² · variance + model_error²) where a reading is used, and zero elsewhere.
        """
        return (noise**2 * self.variance + self.model_error**2).rsqrt().where(self.used, 0)

    def precision(self, noise: float) -> Tensor:
        """Sum each sample's squared weights, as the unit of a regularisation parameter.

        In this unit a parameter has the same effect under any mask. If `noise` is the level at
        which the parameter was tuned, noisier data are regularised more.

        Args:
            noise: The relative noise level.

        Returns:
            The sums, (batch,).
        """
        return self.weights(noise).square().sum((1, 2))

    def excess(self, noise: float) -> Tensor:
        """Compare the readings' variance with their variance at another noise level.

        Args:
            noise: The other relative noise level.

        Returns:
            The ratio `precision(noise) / precision(self.noise)`, (batch,).
        """
        return self.precision(noise) / self.precision(self.noise)

    def linearise(self, log_sigma: Tensor) -> WeightedJacobian:
        """Solve the forward problem, and linearise the weighted residual.

        Args:
            log_sigma: The log-conductivity, (batch, elements).

        Returns:
            The residual and its derivative.
        """
        sigma = log_sigma.exp()
        # Identical index objects let the solver compute one set of potentials for both.
        sources = self.receivers if self.setup.reciprocal else self.sources
        linear = self.setup.linearise(sigma, self.receivers, sources)
        normalised = 1 + (linear.values - self.background) / self.scale
        predicted, slope = _compress_values(normalised, self.logarithmic)
        weights = self.weights(self.noise)
        gains, residual = weights * slope / self.scale, weights * (self.target - predicted)
        return WeightedJacobian(self.setup, linear, sigma, gains, residual, self.max_readings)

    def _group_samples(self) -> list[Tensor]:
        """Return the indices of the samples with few readings, and of those with many."""
        if self.max_readings is not None:
            return [torch.arange(len(self), device=self.used.device)]
        counts = self.counts
        groups = (counts > 0) & (counts <= MAX_DIRECT_READINGS), counts > MAX_DIRECT_READINGS
        return [is_member.nonzero()[:, 0] for is_member in groups if is_member.any()]


def _compress_values(normalised: Tensor, logarithmic: bool) -> tuple[Tensor, Tensor]:
    """Return the values on the scale of the comparison, and that map's derivative."""
    if logarithmic:
        return (normalised / ASINH_SCALE).asinh(), (normalised.square() + ASINH_SCALE**2).rsqrt()
    return normalised, torch.ones_like(normalised)


def _list_patterns(is_observed: Tensor, keeps_all: bool) -> Tensor:
    """Return each sample's observed patterns, padded with unobserved ones to a common count."""
    if keeps_all:
        return torch.arange(is_observed.shape[1], device=is_observed.device).expand_as(is_observed)
    count = max(1, int(is_observed.sum(1).max()))
    return is_observed.argsort(dim=1, descending=True, stable=True)[:, :count]
