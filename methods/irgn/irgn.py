"""Iteratively regularised Gauss–Newton, which tunes itself on each task's validation data."""

from dataclasses import dataclass, replace
from itertools import product

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import eitbench

from .newton import run_gauss_newton, take_single_steps
from .prior import Prior

DISCREPANCIES = 0.0, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 4.0  # the thresholds that are tried
# The result hardly depends on the early steps, so this fraction of them is skipped. Conjugate
# gradients build their preconditioner over the steps, and so need more than exact solutions do.
EXACT_SKIP_FRACTION = 0.6
ITERATIVE_SKIP_FRACTION = 0.5
EXTRA_STEP_COUNT = 3  # beyond the pilot run's best step, for trials that need a lower weight


class IrgnSettings(eitbench.Settings):
    linear: bool = False  # take a single step from the empty domain
    steps: PositiveInt = 12  # at most
    alpha: PositiveFloat = 0.1  # the first Tikhonov weight
    decay: float = Field(0.3, gt=0, le=1)  # its factor from one step to the next
    shortcut: bool = True  # skip the steps that a pilot run shows to be unnecessary
    modes: PositiveInt = 400  # of the prior
    lengths: tuple[PositiveFloat, ...] = Field((0.15, 0.3, 0.6), min_length=1)  # of the prior
    model_errors: tuple[PositiveFloat, ...] = Field((0.003, 0.03), min_length=1)
    validation: PositiveInt = 24  # the number of validation samples for tuning


@dataclass(frozen=True)
class Choice:
    """The hyperparameters that tuning chooses."""

    prior: Prior
    model_error: float
    steps: range  # step k has the weight alpha · decay^k
    tau: float = 0  # the discrepancy threshold


class Irgn(eitbench.Reconstructor):
    """Iteratively regularised Gauss–Newton with a Tikhonov penalty on log-conductivity."""

    name = "irgn"
    settings = IrgnSettings()
    variants = {"linear": {"linear": True}}
    deterministic = True
    uses_gpu = True
    batch_size = 100
    gpu_batch_size = 400

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        """Choose the prior's length, the model error and the stopping rule."""
        settings = self.settings
        tuner = eitbench.Tuner(train, context, settings.validation)
        self.bounds, self.tuned_noise = tuner.bounds, train.noise
        priors = [
            Prior(train.setup, length, settings.modes).to(context.device)
            for length in settings.lengths
        ]
        # Without noise the model error scales all weights alike, which changes nothing.
        model_errors = settings.model_errors if train.noise else settings.model_errors[:1]
        steps = range(settings.steps)
        if settings.shortcut and not settings.linear:
            pilot = Choice(priors[len(priors) // 2], model_errors[0], steps)
            steps = self._select_steps(tuner, pilot)
        for prior, model_error in tuner.trials(product(priors, model_errors)):
            if settings.linear:
                self._try_single_steps(tuner, Choice(prior, model_error, steps))
            else:
                self._try_stopping_rules(tuner, Choice(prior, model_error, steps))
        self.choice: Choice = tuner.best

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        conductivities, _ = self._run_iteration(observed, self.choice)
        return conductivities[:, -1]

    def _select_steps(self, tuner: eitbench.Tuner, pilot: Choice) -> range:
        """Locate the best step by a pilot run of every second one, and keep those near it."""
        coarse = pilot.steps[1::2] or pilot.steps
        errors, _ = self._score_steps(tuner, replace(pilot, steps=coarse))
        useful_steps = coarse[int(errors.mean(0).argmin())] + 1
        is_exact = eitbench.Misfit.of(tuner.observed, pilot.model_error).few
        first = int(useful_steps * (EXACT_SKIP_FRACTION if is_exact else ITERATIVE_SKIP_FRACTION))
        return pilot.steps[first : useful_steps + EXTRA_STEP_COUNT]

    def _try_single_steps(self, tuner: eitbench.Tuner, trial: Choice) -> None:
        errors, _ = self._score_steps(tuner, trial)
        for index in range(len(trial.steps)):
            tuner.offer(replace(trial, steps=trial.steps[index : index + 1]), errors[:, index])

    def _try_stopping_rules(self, tuner: eitbench.Tuner, trial: Choice) -> None:
        """Score every last step and discrepancy threshold from one run of all steps."""
        errors, discrepancies = self._score_steps(tuner, trial)
        taus = DISCREPANCIES if self.tuned_noise else (0.0,)
        for last, tau in product(range(len(trial.steps)), taus):
            steps_above_tau = (discrepancies >= tau).cumprod(dim=1).sum(1, keepdim=True)
            stops = steps_above_tau.clamp(max=last)
            choice = replace(trial, steps=trial.steps[: last + 1], tau=tau)
            tuner.offer(choice, errors.gather(1, stops))

    def _score_steps(self, tuner: eitbench.Tuner, trial: Choice) -> tuple[Tensor, Tensor]:
        """Return the validation samples' errors and discrepancies, both (samples, steps)."""
        conductivities, discrepancies = self._run_iteration(tuner.observed, trial)
        errors = [tuner.errors(iterate) for iterate in conductivities.unbind(1)]
        return torch.stack(errors, dim=1), discrepancies

    def _run_iteration(
        self, observed: eitbench.Observations, choice: Choice
    ) -> tuple[Tensor, Tensor]:
        """Return conductivities (batch, steps, elements) and discrepancies (batch, steps)."""
        settings = self.settings
        alphas = [settings.alpha * settings.decay**step for step in choice.steps]
        misfit = eitbench.Misfit.of(observed, choice.model_error, logarithmic=not settings.linear)
        log_sigma = observed.normalised.new_zeros(
            len(observed), len(alphas), observed.setup.elements
        )
        discrepancies = observed.normalised.new_zeros(len(observed), len(alphas))
        for samples, part in misfit.parts():
            units = part.precision(self.tuned_noise)[:, None]
            if settings.linear:
                log_sigma[samples] = take_single_steps(part, choice.prior, alphas, units)
            else:
                log_sigma[samples], discrepancies[samples] = run_gauss_newton(
                    part, choice.prior, alphas, units, choice.tau
                )
        return log_sigma.exp().clamp(*self.bounds), discrepancies
