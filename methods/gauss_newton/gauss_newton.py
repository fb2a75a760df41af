"""The default algorithm of `eitbench reconstruct`, as a method of the benchmark."""

from torch import Tensor

import eitbench


class GaussNewtonSettings(eitbench.Settings):
    linear: bool = False  # one linear step, as `reconstruct` takes for several frames


class GaussNewton(eitbench.Reconstructor):
    """Gauss–Newton with a Gaussian field prior, whose regularisation is estimated from the data."""

    name = "gauss-newton"
    settings = GaussNewtonSettings()
    variants = {"linear": {"linear": True}}
    deterministic = True

    @classmethod
    def unsupported(cls, setup: eitbench.Setup) -> str | None:
        return None if isinstance(setup, eitbench.ElectrodeSetup) else "it needs electrodes"

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        return eitbench.reconstruct_observations(observed, self.settings.linear)
