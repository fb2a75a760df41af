"""GREIT (Adler and others, 2009), tuned on validation data.

With small targets' data as the columns of Y, and their desired images as those of X, the linear map
that does best under noise is R = X Yᵀ (Y Yᵀ + α I)⁻¹. Here R y is evaluated from right to left,
so that each sample can have its own mask: first the targets' strengths, and then their blur.
"""

from dataclasses import dataclass
from itertools import product

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import eitbench

from .blur import blur_images


class GreitSettings(eitbench.Settings):
    """Each tuple lists the candidates from which tuning chooses on validation data."""

    logarithmic: tuple[bool, ...] = Field((False, True), min_length=1)
    weights: tuple[PositiveFloat, ...] = Field(
        (1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0), min_length=1
    )
    radii: tuple[PositiveFloat, ...] = Field((0.05, 0.1, 0.2), min_length=1)
    gains: tuple[PositiveFloat, ...] = Field((0.5, 0.7, 1.0, 1.2, 1.5, 2, 3, 4.5, 7), min_length=1)
    model_error: PositiveFloat = 0.01
    iterations: PositiveInt = 40  # Krylov steps, where readings are too many for an exact solution
    validation: PositiveInt = 24  # the number of validation samples for tuning


@dataclass(frozen=True)
class Choice:
    """The hyperparameters that tuning chooses."""

    logarithmic: bool  # whether the map is from the data's logarithm to log σ
    weight: float  # α over the mean of YᵀY's diagonal
    radius: float  # of a target's desired image
    gain: float  # from the map's output to the change of conductivity


class Greit(eitbench.Reconstructor):
    """The linear map that best takes small targets' noisy data to discs at their places."""

    name = "greit"
    settings = GreitSettings()
    deterministic = True
    uses_gpu = True
    gpu_batch_size = 400

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        settings, setup = self.settings, train.setup
        tuner = eitbench.Tuner(train, context, settings.validation)
        self.bounds, self.tuned_noise = tuner.bounds, train.noise
        for logarithmic in tuner.trials(settings.logarithmic):
            strengths = self._solve_strengths(tuner.observed, logarithmic, settings.weights)
            for (index, weight), radius in product(enumerate(settings.weights), settings.radii):
                change = blur_images(setup.to_image(strengths[:, index]), setup.inside, radius)
                for gain in settings.gains:
                    choice = Choice(logarithmic, weight, radius, gain)
                    tuner.offer(choice, tuner.errors(self._to_conductivity(change, choice)))
        self.choice: Choice = tuner.best

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        choice, setup = self.choice, observed.setup
        strengths = self._solve_strengths(observed, choice.logarithmic, (choice.weight,))[:, 0]
        change = blur_images(setup.to_image(strengths), setup.inside, choice.radius)
        return self._to_conductivity(change, choice)

    def _solve_strengths(
        self, observed: eitbench.Observations, logarithmic: bool, weights: tuple[float, ...]
    ) -> Tensor:
        """Return Yᵀ (Y Yᵀ + α I)⁻¹ y for each of the weights, as (batch, weights, elements)."""
        setup = observed.setup
        # Targets are uniformly distributed, so an element's mean has a variance of 1 / area.
        variances = observed.normalised.new_tensor(1 / setup.mesh.areas)
        misfit = eitbench.Misfit.of(observed, self.settings.model_error, logarithmic)
        strengths = variances.new_zeros(len(observed), len(weights), setup.elements)
        for samples, part in misfit.parts():
            jacobian = part.linearise(variances.new_zeros(len(part), setup.elements))
            units = (jacobian.sensitivity() * variances).mean(1) * part.excess(self.tuned_noise)
            alphas = units[:, None] * units.new_tensor(weights)
            strengths[samples] = jacobian.tikhonov(variances, alphas, self.settings.iterations)
        return strengths

    def _to_conductivity(self, change: Tensor, choice: Choice) -> Tensor:
        scaled = choice.gain * change
        return (scaled.exp() if choice.logarithmic else 1 + scaled).clamp(*self.bounds)
