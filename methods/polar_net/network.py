"""The sector network, which is equivariant to rotations of the disk by whole sectors."""

import torch
from torch import Tensor, nn
from torch.nn import functional

HEAD_COUNT = 8
MAX_DECAY_LENGTH = 16  # of the initial kernels, in sectors: half the ring


class RingBlock(nn.Module):
    """A gated MLP whose gate is a circular convolution over the sectors."""

    offsets: Tensor

    def __init__(self, width: int, sectors: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(2 * width, width)
        index = torch.arange(sectors)
        self.register_buffer("offsets", (index - index[:, None]) % sectors)
        # The heads' initial kernels range from local ones to ones that span the ring.
        decay_lengths = MAX_DECAY_LENGTH ** torch.linspace(0, 1, HEAD_COUNT)[:, None]
        envelope = (-torch.minimum(index, sectors - index) / decay_lengths).exp()
        self.kernels = nn.Parameter(
            functional.normalize(envelope * torch.randn(HEAD_COUNT, sectors))
        )

    def forward(self, x: Tensor) -> Tensor:
        """Transform x, which is (batch · sectors, width).

        The hidden values are transposed to (channels, batch · sectors). Each head's values are then
        contiguous, and its circular convolution is one matrix product without a copy.
        """
        normed = self.norm(x).T
        halves = zip(self.expand.weight.chunk(2), self.expand.bias.chunk(2), strict=True)
        values, gates = [torch.addmm(bias[:, None], weight, normed) for weight, bias in halves]
        rings = gates.view(HEAD_COUNT, -1, len(self.offsets))
        mixed = rings.bmm(self.kernels[:, self.offsets]).view_as(values)
        return x + self.contract((functional.silu(values) * mixed).T)


class SectorNetwork(nn.Module):
    """Maps (batch, sectors, inputs) to (batch, sectors, outputs).

    If `oriented`, each sector has a learned position embedding, which breaks the equivariance.
    """

    def __init__(
        self, sectors: int, inputs: int, outputs: int, width: int, blocks: int, oriented: bool
    ) -> None:
        super().__init__()
        self.lift = nn.Linear(inputs, width)
        self.positions = nn.Parameter(torch.zeros(sectors if oriented else 1, width))
        self.blocks = nn.Sequential(*(RingBlock(width, sectors) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.decode_sectors(self.encode_sectors(features))

    def encode_sectors(self, features: Tensor) -> Tensor:
        x = self.lift(features) + self.positions
        return self.norm(self.blocks(x.flatten(0, 1)).view_as(x))

    def decode_sectors(self, hidden: Tensor) -> Tensor:
        return self.head(hidden).float()
