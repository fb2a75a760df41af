"""The U-Net (Ronneberger, Fischer and Brox, 2015), with residual blocks."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

INITIAL_RESIDUAL_SCALE = 0.1  # scales the initial weights, so that a block is near the identity


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, 3)).movedim(3, 1)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = ChannelNorm(width)
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= INITIAL_RESIDUAL_SCALE

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(functional.silu(self.first(self.norm(x))))


class UNet(nn.Module):
    """Maps (batch, inputs, side, side) to (batch, outputs, side, side).

    It has one level for each of `widths`. The first level works on patches of `patch`² pixels.
    """

    def __init__(
        self, side: int, patch: int, inputs: int, outputs: int, widths: tuple[int, ...], blocks: int
    ) -> None:
        super().__init__()

        def make_level(width: int) -> nn.Sequential:
            return nn.Sequential(*(Block(width) for _ in range(blocks)))

        self.patch = patch
        self.stem = nn.Conv2d(inputs * patch**2, widths[0], 1)
        # The blur of a linear image depends on the position, which convolutions cannot encode.
        self.positions = nn.Parameter(torch.zeros(side // patch, side // patch, widths[0]))
        self.encoders = nn.ModuleList(make_level(width) for width in widths)
        self.decoders = nn.ModuleList(make_level(width) for width in widths[:-1])
        self.downs = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(nn.Conv2d(b, 4 * a, 1) for a, b in pairwise(widths))
        self.head = nn.Sequential(
            ChannelNorm(widths[0]), nn.Conv2d(widths[0], outputs * patch**2, 1)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        patches = functional.pixel_unshuffle(x, self.patch)
        x = self.stem(patches.contiguous(memory_format=torch.channels_last))
        x = self.encoders[0](x + self.positions.movedim(2, 0).to(x.dtype))
        skips = []
        for down, encoder in zip(self.downs, self.encoders[1:], strict=True):
            skips.append(x)
            x = encoder(down(x))
        for up, decoder in zip(reversed(self.ups), reversed(self.decoders), strict=True):
            x = decoder(skips.pop() + functional.pixel_shuffle(up(x), 2))
        return functional.pixel_shuffle(self.head(x), self.patch).float()
