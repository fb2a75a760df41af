"""The baseline to which overall scores are relative."""

from torch import Tensor

import eitbench


class Mean(eitbench.Reconstructor):
    """A baseline that ignores the measurements: the mean training image."""

    name = "mean"
    deterministic = True

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        """Store the mean of the training images."""
        self.mean = train.images.mean(0)

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        """Return the mean image for each sample, shape (batch, 128, 128)."""
        return self.mean.expand(len(observed), -1, -1)
