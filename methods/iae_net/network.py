"""The integral autoencoder network. Tensors are (batch, rows, columns, channels) throughout."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import eitbench

from .fourier import Fourier

PROJECTION_WIDTH = 128  # of the MLP that gives the output


class Mlp(nn.Sequential):
    def __init__(self, inputs: int, hidden: int, outputs: int, dropout: float = 0) -> None:
        super().__init__(
            nn.Linear(inputs, hidden),
            nn.ReLU(inplace=True),
            nn.Dropout(dropout),
            nn.Linear(hidden, outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        # The input is flattened, since an in-place ReLU on a view makes autograd copy it.
        return super().forward(x.flatten(0, -2)).view(*x.shape[:-1], -1)


class Kernel(nn.Module):
    """An MLP of a point's features and its coordinate along one axis, with one output per mode."""

    coordinates: Tensor

    def __init__(self, width: int, points: int, modes: int) -> None:
        super().__init__()
        # The first layer is split, so that features shared along the axis are transformed once.
        self.features = nn.Linear(width, width)
        self.coordinate = nn.Linear(1, width, bias=False)
        self.out = nn.Linear(width, modes)
        self.register_buffer("coordinates", torch.linspace(-1, 1, points)[:, None])

    def forward(self, features: Tensor) -> Tensor:
        """Map (lines, points or 1, width) to (lines, modes, points)."""
        offsets = functional.linear(self.coordinates, self.coordinate.weight, self.features.bias)
        hidden = (functional.linear(features, self.features.weight) + offsets).relu_()
        lines, points, _ = hidden.shape
        # Transposed, as BLAS is slow at products with few columns.
        kernel = torch.addmm(self.out.bias[:, None], self.out.weight, hidden.flatten(0, 1).T)
        return kernel.view(-1, lines, points).transpose(0, 1)


class ResidualMlp(nn.Module):
    """LayerNorm, then a pointwise residual MLP."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, width, width, dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        return x + self.mlp(x)


class IntegralAutoencoder(nn.Module):
    """Integral transforms down to modes × modes and back, with dense layers in between."""

    def __init__(self, side: int, width: int, modes: int, dropout: float) -> None:
        super().__init__()
        self.side = side
        self.encoders = nn.ModuleList(Kernel(width, side, modes) for _ in range(2))
        self.decoders = nn.ModuleList(Kernel(width, side, modes) for _ in range(2))
        self.pooling_weights = nn.Parameter(torch.randn(2, modes, 1) / modes**0.5)
        self.encoder_mlp = ResidualMlp(width, dropout)
        self.decoder_mlp = ResidualMlp(width, dropout)
        size = modes**2
        self.dense = nn.Sequential(Mlp(size, size, size, dropout), nn.ReLU(), nn.Linear(size, size))

    def forward(self, x: Tensor) -> Tensor:
        batch_size = len(x)
        # Each pass transforms along the rows, and then swaps the axes.
        for kernel in self.encoders:
            lines = x.flatten(0, 1)
            x = _swap_axes((kernel(lines) / self.side).bmm(lines), batch_size)
        x = self.encoder_mlp(x)
        by_channel = x.flatten(1, 2).mT
        x = self.dense(by_channel).mT.contiguous().view_as(x)
        for kernel, pooling in zip(self.decoders, self.pooling_weights, strict=True):
            lines = x.flatten(0, 1)
            features = (pooling * lines).sum(1, keepdim=True)
            x = _swap_axes(kernel(features).mT.bmm(lines), batch_size)
        return self.decoder_mlp(x)


def _swap_axes(lines: Tensor, batch_size: int) -> Tensor:
    """Reorder (batch · rows, columns, channels) to (batch, columns, rows, channels)."""
    return lines.unflatten(0, (batch_size, -1)).transpose(1, 2).contiguous()


class Block(nn.Module):
    """Three branches, merged: pointwise, an autoencoder, and an autoencoder of the spectrum."""

    def __init__(self, side: int, width: int, modes: int, dropout: float) -> None:
        super().__init__()
        self.fourier = Fourier(side, torch.arange(side), torch.arange(side))
        self.pointwise = nn.Linear(width, width)
        self.spatial = IntegralAutoencoder(side, width, modes, dropout)
        self.spectral = IntegralAutoencoder(side, 2 * width, modes, dropout)
        self.concatenation_norm = nn.LayerNorm(3 * width)
        self.output_norm = nn.LayerNorm(width)
        self.linear = nn.Linear(3 * width, width)
        self.mlp = Mlp(3 * width, width, width, dropout)

    def forward(self, x: Tensor) -> Tensor:
        spectral = self.fourier.inverse(self.spectral(self.fourier(x)))
        x = self.concatenation_norm(
            torch.cat([self.pointwise(x), self.spatial(x), spectral], dim=3)
        )
        return self.output_norm(self.linear(x) + self.mlp(x)).relu_()


class FourierLayer(nn.Module):
    """Mixes the channels of each low frequency, beside a pointwise bypass."""

    multiplicity: Tensor

    def __init__(self, side: int, width: int, modes: int) -> None:
        super().__init__()
        rows, columns = torch.arange(-modes, modes), torch.arange(modes)
        self.fourier = Fourier(side, rows, columns)
        self.weights = nn.Parameter(torch.randn(len(rows) * modes, width, 2 * width) / width)
        self.bypass = nn.Linear(width, width)
        # Each column but the first also represents its conjugate at the negative frequency.
        self.register_buffer("multiplicity", torch.where(columns == 0, 1, 2)[:, None])

    def forward(self, x: Tensor) -> Tensor:
        spectrum = self.fourier(x)
        real, imaginary = spectrum.flatten(1, 2).transpose(0, 1).chunk(2, dim=2)
        # A complex product as a real one, which has fast kernels in every precision.
        real_products, imaginary_products = (
            torch.cat([real, imaginary], dim=1) @ self.weights
        ).chunk(2, dim=1)
        real_real, real_imaginary = real_products.chunk(2, dim=2)
        imaginary_real, imaginary_imaginary = imaginary_products.chunk(2, dim=2)
        parts = real_real - imaginary_imaginary, real_imaginary + imaginary_real
        mixed = torch.cat(parts, dim=2).transpose(0, 1).reshape(spectrum.shape)
        return self.bypass(x) + self.fourier.inverse(mixed * self.multiplicity)


class IaeNetwork(nn.Module):
    """Maps (batch, channels, side, side) to (batch, side, side), on patches of `patch`²."""

    coordinates: Tensor

    def __init__(
        self,
        side: int,
        channels: int,
        width: int,
        modes: int,
        blocks: int,
        fourier_modes: int,
        patch: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.patch, grid = patch, side // patch
        axis = torch.linspace(-1, 1, grid)
        self.register_buffer("coordinates", torch.cartesian_prod(axis, axis).view(grid, grid, 2))
        self.lift = nn.Linear(channels * patch**2 + 2, width)
        # Each block, and then the head, receives the lifted input and all earlier blocks' outputs.
        self.reducers = nn.ModuleList(nn.Linear(n * width, width) for n in range(1, blocks + 2))
        self.blocks = nn.ModuleList(Block(grid, width, modes, dropout) for _ in range(blocks))
        self.head = nn.Sequential(
            FourierLayer(grid, width, fourier_modes),
            nn.ReLU(inplace=True),
            FourierLayer(grid, width, fourier_modes),
            Mlp(width, PROJECTION_WIDTH, patch**2),
        )

    def forward(self, x: Tensor) -> Tensor:
        coordinates = self.coordinates.expand(len(x), -1, -1, -1)
        x = self.lift(torch.cat([eitbench.to_patches(x, self.patch), coordinates], dim=3))
        *block_reducers, head_reducer = self.reducers
        for reduce, block in zip(block_reducers, self.blocks, strict=True):
            x = torch.cat([x, block(reduce(x))], dim=3)
        return eitbench.from_patches(self.head(head_reducer(x)))
