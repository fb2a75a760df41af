"""The noise model that test samples and training samples share."""

from torch import Tensor

from eitbench.physics.setup import Setup


def compute_noise_std(level: float, setup: Setup, reference: Tensor) -> Tensor | float:
    """Return the standard deviation of each normalised reading at the noise level `level`.

    The result is a scalar, or has the (receivers, sources) shape of `reference`.
    """
    return level * setup.noise_profile(reference)
