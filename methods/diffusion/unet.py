"""The U-Net F of the EDM denoiser (section 5.2.1 of the paper)."""

import math
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

import eitbench

MAX_GROUP_COUNT, MIN_GROUP_SIZE = 32, 8  # of the channels that are normalised together
HEAD_CHANNELS = 64
INITIAL_RESIDUAL_SCALE = 0.1  # scales the initial weights, so that a block is near the identity


class BlockStyle(NamedTuple):
    dropout: float
    padding: Literal["zeros", "circular"]

    def make_convolution(self, inputs: int, outputs: int) -> nn.Conv2d:
        return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode=self.padding)


class GroupNorm(nn.GroupNorm):
    def __init__(self, channels: int) -> None:
        super().__init__(max(1, min(MAX_GROUP_COUNT, channels // MIN_GROUP_SIZE)), channels)

    def forward(self, x: Tensor) -> Tensor:
        # The CPU kernel for bfloat16 takes four times as long as this, conversions included.
        # A GPU's autocast also normalises in float32, and `torch.compile` fuses the conversions.
        return super().forward(x.float()).to(x.dtype)


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions, with the noise level injected by affine modulation."""

    def __init__(self, inputs: int, outputs: int, embedding: int, style: BlockStyle) -> None:
        super().__init__()
        self.first = nn.Sequential(
            GroupNorm(inputs), nn.SiLU(), style.make_convolution(inputs, outputs)
        )
        self.norm = GroupNorm(outputs)
        self.modulation = nn.Linear(embedding, 2 * outputs)
        self.dropout = nn.Dropout(style.dropout)
        self.second = style.make_convolution(outputs, outputs)
        self.skip = nn.Linear(inputs, outputs) if inputs != outputs else nn.Identity()
        self.second.weight.data *= INITIAL_RESIDUAL_SCALE

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        scale, shift = self.modulation(noise)[:, :, None, None].chunk(2, dim=1)
        hidden = torch.addcmul(shift, self.norm(self.first(x)), 1 + scale)
        skipped = self.skip(x.movedim(1, 3)).movedim(3, 1)
        return skipped + self.second(self.dropout(functional.silu(hidden)))


class Level(nn.ModuleList):
    """Residual blocks at one resolution."""

    def __init__(
        self, inputs: int, width: int, blocks: int, embedding: int, style: BlockStyle
    ) -> None:
        super().__init__([ResidualBlock(inputs, width, embedding, style)])
        self.extend(ResidualBlock(width, width, embedding, style) for _ in range(blocks - 1))

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        for block in self:
            x = block(x, noise)
        return x


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(1, channels // HEAD_CHANNELS)
        self.norm = GroupNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels, bias=False)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).mT
        q, k, v = self.qkv(tokens).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.out(mixed).mT.unflatten(2, x.shape[2:])


class UNet(nn.Module):
    """One level for each of `widths`, with attention in the bottleneck only.

    A `patch` above 1 folds that many rows and columns into channels. With a `grid`, the shape
    of the input, each position gets a learned embedding.
    """

    frequencies: Tensor

    def __init__(
        self,
        channels: int,
        widths: list[int],
        blocks: int,
        patch: int,
        grid: tuple[int, int] | None,
        style: BlockStyle,
    ) -> None:
        super().__init__()
        self.patch = patch
        self.multiple = patch * 2 ** (len(widths) - 1)  # the input's sides are padded to this
        base, embedding = widths[0], 4 * widths[0]
        self.register_buffer("frequencies", 2 * torch.pi * torch.randn(base))
        self.embed = nn.Sequential(
            nn.Linear(2 * base, embedding), nn.SiLU(), nn.Linear(embedding, embedding), nn.SiLU()
        )
        self.stem = nn.Conv2d(channels * patch**2, base, 3 if patch == 1 else 1, padding="same")
        self.positions = None
        if grid:
            sides = [self._round_up_side(side) // patch for side in grid]
            self.positions = nn.Parameter(torch.zeros(*sides, base))

        self.down = nn.ModuleList()
        inputs = base
        for width in widths:
            self.down.append(Level(inputs, width, blocks, embedding, style))
            inputs = width
        self.attention = Attention(inputs)
        self.middle = ResidualBlock(inputs, inputs, embedding, style)
        self.up = nn.ModuleList()
        for width in reversed(widths):  # each also receives the skip connection of its resolution
            self.up.append(Level(inputs + width, width, blocks, embedding, style))
            inputs = width
        self.head = nn.Sequential(
            GroupNorm(base), nn.SiLU(), style.make_convolution(base, patch**2)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor, c_noise: Tensor) -> Tensor:
        """Map (batch, channels, rows, columns) to (batch, rows, columns)."""
        rows, columns = x.shape[2:]
        phases = c_noise[:, None] * self.frequencies
        noise = self.embed(torch.cat([phases.cos(), phases.sin()], dim=1))
        row_padding, column_padding = (
            self._round_up_side(rows) - rows,
            self._round_up_side(columns) - columns,
        )
        if row_padding or column_padding:
            x = functional.pad(x, (0, column_padding, 0, row_padding))
        x = self.stem(eitbench.to_patches(x, self.patch).movedim(3, 1))
        if self.positions is not None:
            x = x + self.positions.movedim(2, 0).to(x.dtype)

        skips: list[Tensor] = []
        for level in self.down:
            if skips:
                x = functional.avg_pool2d(x, 2)
            x = level(x, noise)
            skips.append(x)
        x = self.middle(self.attention(x), noise)
        for level, skip in zip(self.up, reversed(skips), strict=True):
            with torch.autocast(x.device.type, enabled=False):  # or it would widen to float32
                x = torch.cat([functional.interpolate(x, skip.shape[2:]), skip], dim=1)
            x = level(x, noise)
        return eitbench.from_patches(self.head(x).movedim(1, 3))[:, :rows, :columns]

    def _round_up_side(self, side: int) -> int:
        return math.ceil(side / self.multiple) * self.multiple
