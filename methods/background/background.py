"""The baseline that answers with the homogeneous background."""

from torch import Tensor

import eitbench


class Background(eitbench.Reconstructor):
    """A baseline that ignores the measurements: conductivity 1 everywhere."""

    name = "background"
    deterministic = True

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        """Return 1 inside the domain and 0 outside, shape (batch, 128, 128)."""
        return observed.setup.inside.expand(len(observed), -1, -1)
