"""NOSER (Cheney, Isaacson, Newell, Simske and Goble, 1990), tuned on validation data."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import eitbench

Unknown = Literal["resistivity", "conductivity", "logarithm"]
Start = Literal["constant", "reference"]
CONSTANT_STEPS = 2  # Newton steps; the log readings are nearly linear in the constant's logarithm
MAX_ABS_LOG_SIGMA = 6  # keeps the solver's matrices well conditioned
MIN_RESISTIVITY = 1e-3  # relative to the start's: a step can overshoot zero


class NoserSettings(eitbench.Settings):
    """Each tuple lists the candidates from which tuning chooses on validation data."""

    starts: tuple[Start, ...] = Field(("constant", "reference"), min_length=1)
    unknowns: tuple[Unknown, ...] = Field(("resistivity", "logarithm"), min_length=1)
    exponents: tuple[NonNegativeFloat, ...] = Field((0.5, 0.25, 1.0), min_length=1)
    weights: tuple[PositiveFloat, ...] = Field(
        (1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0), min_length=1
    )
    model_error: PositiveFloat = 0.01
    iterations: PositiveInt = 30  # Krylov steps, where readings are too many for an exact solution
    validation: PositiveInt = 24  # the number of validation samples for tuning


@dataclass(frozen=True)
class Choice:
    """The hyperparameters that tuning chooses."""

    start: Start
    unknown: Unknown
    exponent: float  # p of the penalty diag(JᵀJ)^p
    weight: float = 1  # the penalty's trace over that of JᵀJ


class Noser(eitbench.Reconstructor):
    """One Gauss–Newton step from a constant conductivity, with the penalty diag(JᵀJ)^p."""

    name = "noser"
    settings = NoserSettings()
    deterministic = True
    uses_gpu = True
    gpu_batch_size = 400

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        """Choose the start and the unknown, and then the exponent; each with its best weight."""
        settings = self.settings
        tuner = eitbench.Tuner(train, context, settings.validation)
        self.bounds, self.tuned_noise = tuner.bounds, train.noise

        def try_weights(trial: Choice) -> None:
            candidates = self._solve(tuner.observed, trial, settings.weights)
            for weight, conductivity in zip(settings.weights, candidates.unbind(1), strict=True):
                tuner.offer(replace(trial, weight=weight), tuner.errors(conductivity))

        first_exponent, *other_exponents = settings.exponents
        for start, unknown in tuner.trials(product(settings.starts, settings.unknowns)):
            try_weights(Choice(start, unknown, first_exponent))
        for exponent in tuner.trials(other_exponents):
            try_weights(replace(tuner.best, exponent=exponent))
        self.choice: Choice = tuner.best

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        return self._solve(observed, self.choice, (self.choice.weight,))[:, 0]

    def _solve(
        self, observed: eitbench.Observations, choice: Choice, weights: tuple[float, ...]
    ) -> Tensor:
        """Return a conductivity for each of the weights, as (batch, weights, elements)."""
        settings, logarithmic = self.settings, choice.unknown == "logarithm"
        misfit = eitbench.Misfit.of(observed, settings.model_error, logarithmic)
        start = observed.normalised.new_zeros(len(observed), observed.setup.elements)
        if choice.start == "constant":
            start += fit_constant(eitbench.Misfit.of(observed, settings.model_error))
        change = observed.normalised.new_zeros(len(observed), len(weights), observed.setup.elements)
        for samples, part in misfit.parts():
            jacobian = part.linearise(start[samples])
            sensitivity = jacobian.sensitivity()
            penalty = sensitivity**choice.exponent
            units = sensitivity.sum(1) / penalty.sum(1) * part.excess(self.tuned_noise)
            alphas = units[:, None] * units.new_tensor(weights)
            change[samples] = jacobian.tikhonov(1 / penalty, alphas, settings.iterations)
        return (start.exp()[:, None] * _convert_to_factor(change, choice.unknown)).clamp(
            *self.bounds
        )


def fit_constant(misfit: eitbench.Misfit) -> Tensor:
    """Return the log of the constant conductivity that fits each sample best, as (batch, 1)."""
    constants = misfit.target.new_zeros(len(misfit), 1)
    for samples, part in misfit.parts():
        ones = constants.new_ones(len(part), part.setup.elements)
        for _ in range(CONSTANT_STEPS):
            jacobian = part.linearise(constants[samples] * ones)
            slope = jacobian.push(ones)
            step = (slope * jacobian.residual).sum((1, 2)) / slope.square().sum((1, 2))
            constants[samples] = (constants[samples] + step[:, None]).clamp(
                -MAX_ABS_LOG_SIGMA, MAX_ABS_LOG_SIGMA
            )
    return constants


def _convert_to_factor(change: Tensor, unknown: Unknown) -> Tensor:
    """Return the factor on σ. At a constant σ, one Jacobian serves all three unknowns."""
    if unknown == "resistivity":
        return 1 / (1 - change).clamp(min=MIN_RESISTIVITY)
    if unknown == "conductivity":
        return 1 + change
    return change.exp()
