"""The coordinates in which noise is added. The U-Net always works on matrices."""

import torch
from torch import Tensor, nn

import eitbench


class EntrySpace(nn.Module):
    """The paper's coordinates: vec(X), with one coordinate for each entry."""

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.shape, self.size = shape, shape[0] * shape[1]

    def to_coordinates(self, matrices: Tensor) -> Tensor:
        return matrices.flatten(1)

    def to_matrices(self, coordinates: Tensor) -> Tensor:
        return coordinates.unflatten(1, self.shape)

    def apply_gains(self, output: Tensor, noisy: Tensor, log_sigma: Tensor) -> Tensor:
        return output


class Subspace(nn.Module):
    """The leading principal components, near which all matrices lie.

    A small network cannot remove noise in 16,384 dimensions completely, and the remainder
    degrades the reconstructor that follows. This space has a few hundred dimensions.
    """

    GAIN_WIDTH = 64
    basis: Tensor  # (size, distinct readings): only the upper triangle is stored
    spread: Tensor  # for each row-major matrix index, that of its distinct reading

    def __init__(self, gaussian: eitbench.GaussianModel) -> None:
        super().__init__()
        self.shape, self.size = gaussian.shape, gaussian.basis.shape[1]
        orthonormal = torch.linalg.qr(gaussian.basis[gaussian.spread]).Q
        self.register_buffer("basis", orthonormal[gaussian.distinct].T.contiguous())
        self.register_buffer("spread", gaussian.spread)
        self.scale = (len(self.spread) / self.size) ** 0.5  # preserves the root mean square
        self.gains = nn.Sequential(
            nn.Linear(1, self.GAIN_WIDTH), nn.SiLU(), nn.Linear(self.GAIN_WIDTH, 2 * self.size)
        )

    def to_coordinates(self, matrices: Tensor) -> Tensor:
        flat = matrices.flatten(1)
        folded = flat.new_zeros(len(flat), self.basis.shape[1])
        folded.scatter_add_(1, self.spread.expand_as(flat), flat)
        return (folded @ self.basis.T).float() / self.scale

    def to_matrices(self, coordinates: Tensor) -> Tensor:
        distinct = (self.scale * coordinates @ self.basis).float()
        return distinct.index_select(1, self.spread).unflatten(1, self.shape)

    def apply_gains(self, output: Tensor, noisy: Tensor, log_sigma: Tensor) -> Tensor:
        """Weight the output and the input by learned gains for each component and noise level."""
        output_gain, input_gain = self.gains(log_sigma[:, None]).float().chunk(2, dim=1)
        return (1 + output_gain) * output + input_gain * noisy
