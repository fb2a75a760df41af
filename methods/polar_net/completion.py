"""The project's own completer, which uses the first network of `polar-net`."""

import torch
from torch import Tensor, nn

import eitbench

from .features import RingFeatures, count_ring_sectors
from .network import SectorNetwork
from .settings import COMPLETION_PRESETS, PolarSettings

CORRECTION_SCALE = 0.2  # the change of a log reading for a network output of one


class Completion(nn.Module):
    """A network that corrects the Gaussian completion of the log matrix."""

    def __init__(self, train: eitbench.TrainingSet, settings: PolarSettings) -> None:
        super().__init__()
        self.features = features = RingFeatures(train, settings)
        self.sector_network = SectorNetwork(
            features.sectors,
            features.size,
            features.readings,
            settings.width,
            settings.blocks,
            oriented=not train.symmetric,
        )

    def forward(self, observed: eitbench.Observations) -> Tensor:
        """Return the normalised readings, (batch, sectors, readings)."""
        logs, is_observed = self.features.fill_logs(observed)
        correction = self.sector_network(self.features.encode_logs(logs, is_observed))
        return (logs + CORRECTION_SCALE * correction).exp()

    def predict_matrices(self, observed: eitbench.Observations) -> Tensor:
        return self.features.to_matrices(self(observed))

    def compute_loss(self, batch: eitbench.Batch) -> Tensor:
        truth = self.features.split_into_sectors(batch.normalised)
        return eitbench.relative_error(self(batch.observed), truth)


class PolarCompletion(eitbench.Completer):
    """The polar network, trained to correct a Gaussian completion of the matrix."""

    name = "polar-completion"
    settings = PolarSettings()
    presets = COMPLETION_PRESETS
    prediction_settings = ("views",)
    uses_gpu = True
    gpu_batch_size = 200

    @classmethod
    def unsupported(cls, setup: eitbench.Setup) -> str | None:
        return None if count_ring_sectors(setup) else "it needs terminals that form an even ring"

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        self.views = eitbench.Views(train, self.settings.augment)
        self.network = eitbench.train_network(
            Completion(train, self.settings), Completion.compute_loss, train, context, self.settings
        )

    @torch.no_grad()
    def complete(self, observed: eitbench.Observations) -> Tensor:
        estimate = self.views.mean_matrix(
            self.network.predict_matrices, observed, self.settings.views
        )
        if observed.noise:
            return estimate
        values, counts = eitbench.symmetrised(observed)
        return values.where(counts > 0, estimate)
