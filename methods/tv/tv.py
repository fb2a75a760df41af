"""Total variation inside Gauss–Newton, which tunes itself on each task's validation data."""

from dataclasses import dataclass, replace

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import eitbench

from .primal_dual import minimise
from .variation import Variation

INITIAL_BETA = 0.25  # in log σ; it halves with each step, down to the setting
WEIGHT_DECAY = 3  # the weight falls by this factor at each step, in the first half of the steps
CG_MEMORY = 48
# A conjugate-gradient step takes time in proportion to the observed patterns, and this many more.
CG_OVERHEAD = 48


class TvSettings(eitbench.Settings):
    steps: PositiveInt = 7  # of Gauss–Newton
    effort: PositiveInt = 1000  # each step takes effort / (patterns + 48) CG iterations
    beta: PositiveFloat = 0.02  # jumps of log σ below it are penalised quadratically
    dual_limit: float = Field(0.4, ge=0, le=1)  # nearer 1, steps overshoot and amplify rounding
    weights: tuple[PositiveFloat, ...] = Field(
        (1e-7, 3e-7, 1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3), min_length=1
    )
    model_errors: tuple[PositiveFloat, ...] = Field((0.003, 0.03), min_length=1)
    validation: PositiveInt = 24  # the number of validation samples for tuning


@dataclass(frozen=True)
class Choice:
    """The hyperparameters that tuning chooses."""

    weight: float
    model_error: float


class TotalVariation(eitbench.Reconstructor):
    """Gauss–Newton with a total variation penalty on log-conductivity, by a primal–dual method."""

    name = "tv"
    settings = TvSettings()
    deterministic = True
    uses_gpu = True
    gpu_batch_size = 400

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        """Search from the middle weight in both directions, and then try the other model errors."""
        settings = self.settings
        tuner = eitbench.Tuner(train, context, settings.validation)
        self.bounds, self.tuned_noise = tuner.bounds, train.noise
        self.variation = Variation(train.setup.mesh).to(context.device)
        first_error, *other_errors = settings.model_errors
        _, receivers, sources = eitbench.Misfit.of(tuner.observed, first_error).used.shape
        self.cg_steps = max(1, settings.effort // ((receivers + sources) // 2 + CG_OVERHEAD))

        def try_choice(choice: Choice) -> bool:
            errors = tuner.errors(self._solve(tuner.observed, choice))
            return tuner.offer(choice, errors)

        weights = sorted(settings.weights)
        middle = len(weights) // 2
        for candidates in weights[middle:], reversed(weights[:middle]):
            for weight in tuner.trials(candidates):
                if not try_choice(Choice(weight, first_error)):
                    break
        # Without noise the model error scales all weights alike, which changes nothing.
        for model_error in tuner.trials(other_errors if train.noise else []):
            try_choice(replace(tuner.best, model_error=model_error))
        self.choice: Choice = tuner.best

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        return self._solve(observed, self.choice)

    def _solve(self, observed: eitbench.Observations, choice: Choice) -> Tensor:
        schedule = []
        for step in range(self.settings.steps):
            remaining_decays = max(0, self.settings.steps // 2 - step)
            beta = max(INITIAL_BETA / 2**step, self.settings.beta)
            schedule.append((choice.weight * WEIGHT_DECAY**remaining_decays, beta))
        log_sigma = observed.normalised.new_zeros(len(observed), observed.setup.elements)
        for samples, part in eitbench.Misfit.of(observed, choice.model_error).parts():
            units = part.precision(self.tuned_noise)
            solver = eitbench.ConjugateGradients(self.cg_steps, CG_MEMORY)
            log_sigma[samples] = minimise(
                part.linearise, self.variation, units, schedule, solver, self.settings.dual_limit
            )
        return log_sigma.exp().clamp(*self.bounds)
