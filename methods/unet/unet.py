"""A U-Net that post-processes linear reconstructions, after Denker and others (2024)."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import eitbench

from .network import UNet

SIDE = 64  # of the linear images and of the output, whose edges may lie between its pixels


class UnetSettings(eitbench.TrainingSettings):
    cuda_graph: bool = True
    images: PositiveInt = 5  # linear reconstructions, from smooth to sharp
    patch: PositiveInt = 4
    widths: tuple[PositiveInt, ...] = Field((48, 96, 128), min_length=1)
    blocks: PositiveInt = 1
    views: PositiveInt = 8  # rotated and reflected copies for test-time augmentation


SHARED = {"optimiser": "muon", "rate": 4e-3, "weight_decay": 0.1, "checks": 4}


class PostProcessor(nn.Module):
    def __init__(self, train: eitbench.TrainingSet, settings: UnetSettings) -> None:
        super().__init__()
        axis = torch.linspace(-1, 1, SIDE)
        points = torch.cartesian_prod(axis, axis).flip(1)  # rows along y, and columns along x
        self.linear = eitbench.LinearImages(train, points, settings.images, settings.augment)
        inputs, outputs = settings.images + self.linear.masks, eitbench.Readout.FUNCTIONS
        self.unet = UNet(SIDE, settings.patch, inputs, outputs, settings.widths, settings.blocks)

    def forward(self, observed: eitbench.Observations) -> Tensor:
        """Return the field of a `Readout`, (batch, functions, side, side)."""
        images = self.linear(observed).mT
        which_mask = self.linear.which_mask(observed)[..., None].expand(-1, -1, SIDE**2)
        return self.unet(torch.cat([images, which_mask], dim=1).unflatten(2, (SIDE, SIDE)))


def interpolate_fields(fields: Tensor, points: Tensor) -> Tensor:
    return functional.grid_sample(fields, points[:, None], align_corners=True).squeeze(2)


class Unet(eitbench.Reconstructor):
    """A U-Net on five linear reconstructions, as in the winning entry of KTC2023."""

    name = "unet"
    settings = UnetSettings()
    presets = {
        "quick": SHARED | {"steps": 1700, "batch": 24, "simulations": 6000},
        "standard": SHARED
        | {"steps": 6000, "batch": 32, "widths": (64, 128, 192), "simulations": 16_000},
    }
    prediction_settings = ("views",)
    one_fit_for_all_parts = True
    uses_gpu = True
    gpu_batch_size = 200

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        settings = self.settings
        train = eitbench.like_the_instrument(train, settings.simulations)
        self.views = eitbench.Views(train, settings.augment)
        self.readout = readout = eitbench.Readout.of(train, interpolate_fields)

        def compute_loss(network: PostProcessor, batch: eitbench.Batch) -> Tensor:
            return readout.loss([network(batch.observed)], batch)

        network = PostProcessor(train, settings)
        self.network = eitbench.train_network(network, compute_loss, train, context, settings)

    @torch.no_grad()
    def reconstruct(
        self, observed: eitbench.Observations
    ) -> Tensor | eitbench.Posterior | eitbench.Classes:
        viewed_fields = [
            (self.network(view.observations(observed) if view else observed), view)
            for view in self.views.of(observed, self.settings.views)
        ]
        return self.readout.answer(viewed_fields, observed)
