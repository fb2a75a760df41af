"""The branch network with its input features, and the trunk network."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

import eitbench

SCALING_SAMPLES = 2000  # from which the inputs' means and standard deviations are estimated
FIT_CHUNK_SIZE = 250  # of those samples; it bounds the memory
GAUSSIAN_SAMPLES = 4000  # augmented samples to which the Gaussian completion is fitted
FREQUENCY_STD = 5  # of the Fourier features, in radians for each unit of length


class Inputs(nn.Module):
    """The mean reading of each square block of the matrix and, under a mask, whether it has any."""

    measurable_blocks: Tensor  # the indices of the blocks that have a measurable reading
    mean: Tensor
    scaling: Tensor

    def __init__(
        self, train: eitbench.TrainingSet, largest_side: int, log: bool, whiten: bool, augment: bool
    ) -> None:
        super().__init__()
        self.log, self.masked = log, train.mask.hides
        self.whitened = whiten and not self.masked
        self.block_side = math.ceil(max(train.setup.shape) / largest_side) if largest_side else 1
        measurable = train.setup.measurable.to(train.images)[None]
        self.register_buffer("measurable_blocks", self._sum_blocks(measurable)[0].nonzero()[:, 0])
        chunks = torch.arange(min(len(train), SCALING_SAMPLES)).split(FIT_CHUNK_SIZE)
        inputs = torch.cat(
            [self._average_blocks(train.batch(rows, augment).observed) for rows in chunks]
        )
        self.size = inputs.shape[1]
        self.register_buffer("mean", inputs.mean(0))
        scaling = eitbench.whitening(inputs) if self.whitened else 1 / inputs.std()
        self.register_buffer("scaling", scaling)

    def forward(self, observed: eitbench.Observations) -> Tensor:
        with torch.autocast(observed.device.type, enabled=False):
            centred = self._average_blocks(observed) - self.mean
            return centred @ self.scaling if self.whitened else centred * self.scaling

    def _average_blocks(self, observed: eitbench.Observations) -> Tensor:
        mask = observed.mask.view(torch.uint8).float()  # bytes convert faster than booleans
        counts = self._sum_blocks(mask).index_select(1, self.measurable_blocks)
        totals = self._sum_blocks(self._transform_values(observed.normalised).mul_(mask))
        means = totals.index_select(1, self.measurable_blocks) / counts.clamp(min=1)
        return torch.cat([means, counts.sign()], dim=1) if self.masked else means

    def _transform_values(self, normalised: Tensor) -> Tensor:
        return eitbench.clamped_log(normalised) if self.log else normalised - 1

    def _sum_blocks(self, matrices: Tensor) -> Tensor:
        """Sum each block. Adding whole rows first is far faster than 2-D pooling."""
        batch, rows, columns = matrices.shape
        if padding := -rows % self.block_side:
            matrices = functional.pad(matrices, (0, 0, 0, padding))
        strips = matrices.reshape(batch, -1, self.block_side, columns).sum(2)
        sums = functional.avg_pool2d(
            strips, (1, self.block_side), ceil_mode=True, divisor_override=1
        )
        return sums.flatten(1)


class GaussianInputs(nn.Module):
    """The principal components of a Gaussian completion, where readings are hidden."""

    def __init__(self, train: eitbench.TrainingSet, rank: int) -> None:
        super().__init__()
        self.gaussian = eitbench.GaussianModel(train, rank, GAUSSIAN_SAMPLES)
        self.size = self.gaussian.basis.shape[1]

    def forward(self, observed: eitbench.Observations) -> Tensor:
        return self.gaussian.condition(observed)


class Branch(nn.Module):
    """Dense layers, with a residual connection wherever the width stays the same."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        first, *others = self.layers
        x = first(x)
        for layer in others:
            change = layer(functional.relu(x))
            x = x + change if change.shape == x.shape else change
        return x


class Operator(nn.Module):
    """The inner product of the branch and of the trunk, an MLP of the point's Fourier features."""

    frequencies: Tensor

    def __init__(
        self,
        inputs: Inputs | GaussianInputs,
        branch: tuple[int, ...],
        trunk: tuple[int, ...],
        frequencies: int,
        output_scale: float,
    ) -> None:
        super().__init__()
        self.inputs, self.output_scale = inputs, output_scale
        self.register_buffer("frequencies", FREQUENCY_STD * torch.randn(2, frequencies))
        self.branch = Branch((inputs.size, *branch))
        self.trunk = nn.Sequential()
        width = 2 + 2 * frequencies  # x and y, and a cosine and a sine for each frequency
        for hidden in trunk:
            self.trunk.extend([nn.Linear(width, hidden), nn.ReLU(inplace=True)])
            width = hidden
        self.trunk.append(nn.Linear(width, branch[-1]))

    def forward(self, observed: eitbench.Observations, points: Tensor) -> Tensor:
        """Return the conductivity (batch, n) at any (n, 2) points."""
        with torch.autocast(points.device.type, enabled=False):
            phases = points @ self.frequencies
        basis = self.trunk(torch.cat([points, phases.cos(), phases.sin()], dim=1))
        coefficients = self.branch(self.inputs(observed))
        product = (coefficients @ basis.T).float()
        return 1 + self.output_scale / basis.shape[1] ** 0.5 * product
