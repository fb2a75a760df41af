"""The project's own reconstructor, built on the symmetry of the disk."""

from functools import partial
from itertools import cycle, islice

import torch
from torch import Tensor

import eitbench

from .cascade import Cascade
from .loss import compute_cascade_loss
from .settings import PRESETS, CorrectedSettings

#: With at most this many readings, an observation is too sparse to identify a training phantom.
MAX_SPARSE_READINGS = 400


class PolarNet(eitbench.Reconstructor):
    """A network on the sectors of the disk, and a second that corrects it through the solver."""

    name = "polar-net"
    settings = CorrectedSettings()
    presets = PRESETS
    variants = {
        # Each sample is drawn twice, so its batches are smaller.
        "posterior": {"posterior": True, "batch": 16, "corrected": 4}
    }
    prediction_settings = "views", "draws"
    one_fit_for_all_parts = True
    uses_gpu = True
    gpu_batch_size = 200

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        train = eitbench.like_the_instrument(train, self.settings.simulations)
        settings = self.settings.model_copy(update={"steps": self._choose_step_count(train)})
        self.views = eitbench.Views(train, settings.augment)
        cascade, loss = Cascade(train, settings), partial(compute_cascade_loss, settings=settings)
        self.cascade = eitbench.train_network(cascade, loss, train, context, settings)

    def _choose_step_count(self, train: eitbench.TrainingSet) -> int:
        """Only augmented samples under sparse masks vary enough for a long fit not to overfit."""
        settings = self.settings
        is_varied = train.symmetric and train.observe(slice(1)).mask.sum() <= MAX_SPARSE_READINGS
        return settings.steps if is_varied else min(settings.steps, settings.short_steps)

    @torch.no_grad()
    def reconstruct(
        self, observed: eitbench.Observations
    ) -> Tensor | eitbench.Posterior | eitbench.Classes:
        settings = self.settings
        views = self.views.of(observed, settings.views)
        pass_count = settings.draws if settings.posterior else len(views)
        viewed_fields = [
            (self.cascade(observed, view, settings.rounds, observed.randn), view)
            for view in islice(cycle(views), pass_count)
        ]
        return self.cascade.readout.answer(viewed_fields, observed)
