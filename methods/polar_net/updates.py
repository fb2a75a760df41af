"""Gauss–Newton updates of a prediction, which tell the corrector how it disagrees with the data."""

import torch
from torch import Tensor, nn

import eitbench

from .readings import NeighbourAverage, remove_drift, subsample_readings

PENALTIES = 5000.0, 100.0, 2.0  # from a smooth, stable update to a sharp one
MIN_MODEL_ERROR = 2e-4  # of a log reading; it bounds the weights of noiseless data
CALIBRATION_SAMPLE_COUNT = 32
# The terms of an update's prior variance: everywhere, within inclusions, and at uncertain edges.
BASE_VARIANCE, INCLUSION_VARIANCE, EDGE_VARIANCE = 0.01, 0.2, 1
KRYLOV_STEPS = 12  # used only if `readings` is so high that the Jacobian is not formed


class UpdateRule(nn.Module):
    """The constants of the updates, with a model of the data's errors from the training set."""

    areas: Tensor  # (elements,)
    penalties: Tensor

    def __init__(self, train: eitbench.TrainingSet, reading_count: int) -> None:
        super().__init__()
        self.reading_count = reading_count
        # Subsampling keeps all readings of its last terminal: at most one more for each source.
        self.max_training_readings = min(train.max_readings, reading_count + train.setup.shape[1])
        self.model_error = max(MIN_MODEL_ERROR, _estimate_model_error(train))
        self.has_drift = bool(train.errors and train.errors.drift)
        examples = train.observe(slice(CALIBRATION_SAMPLE_COUNT))
        self.denoise = NeighbourAverage(subsample_readings(examples, reading_count), examples)
        areas = train.conductivity.new_tensor(train.setup.mesh.areas)
        self.register_buffer("areas", areas, persistent=False)
        self.register_buffer("penalties", areas.new_tensor(PENALTIES), persistent=False)

    def build_misfit(self, subsampled: eitbench.Observations) -> eitbench.Misfit:
        """In training the shapes are static, for CUDA graphs. A prediction may have any mask."""
        max_readings = self.max_training_readings if self.training else None
        return eitbench.Misfit.of(subsampled, self.model_error, max_readings=max_readings)


class UpdateProblem:
    """A batch of observations, for which each correction round solves new updates."""

    def __init__(self, observed: eitbench.Observations, rule: UpdateRule) -> None:
        self.observed, self.rule = observed, rule
        self.subsampled = subsample_readings(observed, rule.reading_count)
        self.misfit = rule.build_misfit(self.subsampled)

    @torch.no_grad()
    def solve_updates(self, log_sigma: Tensor, variance: Tensor) -> Tensor:
        """Return changes of log σ, (batch, penalties, elements), that reduce the misfit.

        `log_sigma` and its `variance` are the network's estimates, both (batch, elements).
        """
        rule = self.rule
        corrected = rule.denoise(self.subsampled, self.observed, log_sigma.exp())
        if rule.has_drift:
            corrected = remove_drift(corrected, log_sigma.exp())
        misfit = self.misfit if corrected is self.subsampled else rule.build_misfit(corrected)
        inclusions, edges = log_sigma.abs().clamp(max=1), variance.clamp(max=1)
        prior = (
            BASE_VARIANCE + INCLUSION_VARIANCE * inclusions + EDGE_VARIANCE * edges
        ) / rule.areas
        updates = log_sigma.new_zeros(len(log_sigma), len(PENALTIES), len(rule.areas))
        for samples, part in misfit.parts():
            jacobian = part.linearise(log_sigma[samples])
            penalties = rule.penalties.expand(len(part), -1)
            updates[samples] = jacobian.tikhonov(prior[samples], penalties, KRYLOV_STEPS)
        return updates


def _estimate_model_error(train: eitbench.TrainingSet) -> float:
    """Return the solver's median error on a clean normalised reading, at the true conductivity."""
    batch, setup = train.batch(slice(CALIBRATION_SAMPLE_COUNT)), train.setup
    change = setup.forward(batch.conductivity) - setup.get_background(batch.conductivity)
    modelled = 1 + change / setup.model_scale(train.reference)
    errors = (modelled - batch.normalised) / batch.normalised.abs().clamp(min=1)
    return float(errors.square().mean(0).sqrt()[train.entries].median())
