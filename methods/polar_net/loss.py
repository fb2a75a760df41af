"""The joint training loss of the first network and the corrector."""

import torch
from torch import Tensor

import eitbench

from .cascade import Cascade, NoiseSource
from .settings import CorrectedSettings

TRAINING_DRAWS = 2  # of a posterior: the minimum for which the CRPS rewards a spread


def compute_cascade_loss(
    cascade: Cascade, batch: eitbench.Batch, settings: CorrectedSettings
) -> Tensor:
    """Sum both networks' losses in training. In validation, return the last round's loss."""
    draws = range(TRAINING_DRAWS if settings.posterior else 1)
    if not cascade.training:
        fields = [
            cascade(batch.observed, None, settings.rounds, _make_noise_source(batch)) for _ in draws
        ]
        return cascade.readout.loss(fields, batch)
    features = cascade.features(batch.observed)
    initial_states = [
        cascade.predict_initial_field(features, _make_noise_source(batch)) for _ in draws
    ]
    loss = cascade.readout.loss([field for field, _ in initial_states], batch).mean()

    # A solve costs more than both networks, so only a subset of the batch is corrected. It is new
    # at every step, since a corrector that is trained twice on an observation fits its noise.
    rows = slice(settings.corrected)
    view = batch.symmetry[rows] if batch.symmetry else None
    subset, observed = eitbench.Batch(batch.source, batch.rows[rows], view), batch.observed[rows]
    original = view.inverse().observations(observed) if view else observed
    correction_sequences = [
        cascade.correct_field(
            field[rows], hidden[rows], original, view, settings.rounds, _make_noise_source(subset)
        )
        for field, hidden in initial_states
    ]
    for corrected in zip(*correction_sequences, strict=True):
        loss = loss + cascade.readout.loss(list(corrected), subset).mean() / settings.rounds
    return loss


def _make_noise_source(batch: eitbench.Batch) -> NoiseSource:
    return lambda *shape: torch.randn(len(batch), *shape, device=batch.rows.device)
