"""IAE-Net as an inverse solver: on full matrices behind a completer, or on masked ones alone."""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

import eitbench

from .damage import damage_matrices
from .network import IaeNetwork

SIDE = 128
GAUSSIAN_SAMPLES = 4000  # augmented samples to which the Gaussian completion is fitted
SCALING_SAMPLES = 256  # from which the readings' standard deviation is estimated


class IaeSettings(eitbench.TrainingSettings):
    """The defaults are the published size."""

    cuda_graph: bool = True
    width: PositiveInt = 64
    modes: PositiveInt = 32
    blocks: PositiveInt = 4
    fourier_modes: PositiveInt = 12
    dropout: float = Field(0.1, ge=0, lt=1)
    patch: PositiveInt = 1
    log: bool = False  # take asinh(value / knee): a logarithm that is linear near and below zero
    knee: PositiveFloat = 2
    gaussian_rank: NonNegativeInt = 0  # of a completion that fills the gaps; 0 leaves them zero
    damage: float = Field(0, ge=0, le=1)  # the fraction of full matrices with dropout
    views: PositiveInt = 1  # rotated and reflected copies for test-time augmentation
    clean: bool = False  # train without the task's noise
    mask_channel: bool = False  # add the mask as an input channel, if it hides readings
    loss: Literal["mse", "metric"] = "mse"  # "metric" is the one that ranks the task
    by_family: dict[str, dict[str, float | int]] = {}  # other settings for a phantom family


PAPER = {
    "steps": 18_900,  # 300 epochs of 63 batches
    "checks": 300,
    "optimiser": "adam",
    "rate": 1e-3,  # at the 1e-2 that the paper gives for disks, this network overflows
    "weight_decay": 1e-4,
    "warmup": 100,
    "clip": 1,
    "schedule": "plateau",
    "patience": 40,
    "augment": False,
    "compile": True,
    "by_family": {"shepp-logan": {"blocks": 2}, "shepp-logan-small": {"blocks": 2}},
}
SMALL = {
    "patch": 8,
    "modes": 8,
    "fourier_modes": 4,
    "dropout": 0,
    "log": True,
    "gaussian_rank": 192,
    "damage": 0.25,
    "views": 8,
    "simulations": 6000,
    "mask_channel": True,
    "loss": "metric",
    "optimiser": "muon",
    "rate": 4e-3,
    "weight_decay": 0.05,
    "checks": 5,
}


class InverseSolver(nn.Module):
    """The network, with the scaling of its input and output."""

    def __init__(self, train: eitbench.TrainingSet, settings: IaeSettings) -> None:
        super().__init__()
        self.log, self.knee = settings.log, settings.knee
        self.gaussian = None
        if settings.gaussian_rank and train.mask.hides and not train.errors:
            self.gaussian = eitbench.GaussianModel(train, settings.gaussian_rank, GAUSSIAN_SAMPLES)
        self.has_mask_channel = settings.mask_channel and train.mask.hides
        self.input_scale = float(self.compress_values(train.normalised[:SCALING_SAMPLES]).std())
        self.output_scale = float(train.conductivity.std())
        highest_mode = SIDE // settings.patch // 2
        self.network = IaeNetwork(
            SIDE,
            channels=2 if self.has_mask_channel else 1,
            width=settings.width,
            modes=settings.modes,
            blocks=settings.blocks,
            fourier_modes=min(settings.fourier_modes, highest_mode),
            patch=settings.patch,
            dropout=settings.dropout,
        )

    def compress_values(self, normalised: Tensor) -> Tensor:
        return (normalised / self.knee).asinh() if self.log else normalised

    def forward(self, observed: eitbench.Observations) -> Tensor:
        mask = observed.mask.float()
        matrices = self.gaussian.filled(observed) if self.gaussian else observed.normalised
        values = self.compress_values(matrices) / self.input_scale
        x = torch.stack([values, mask], dim=1) if self.has_mask_channel else values[:, None]
        if x.shape[2:] != (SIDE, SIDE):  # the network keeps its input's grid, and images are 128²
            x = functional.interpolate(x, (SIDE, SIDE), mode="area")
        return 1 + self.output_scale * self.network(x).float()


class IaeNet(eitbench.Reconstructor):
    """The integral autoencoder network, trained to map the matrix to the image."""

    name = "iae-net"
    settings = IaeSettings()
    presets = {
        "quick": SMALL | {"width": 32, "blocks": 2, "steps": 2400, "batch": 16},
        "standard": SMALL | {"width": 48, "blocks": 3, "steps": 5000, "batch": 32},
        "paper": PAPER,
    }
    variants = {
        "clean": {"clean": True},
        "plain": {"gaussian_rank": 0, "views": 1},
        "short": {"steps": 882, "checks": 14},
    }
    caveats = {"short": "Cut short: 882 steps, where the paper preset takes up to 18,900."}
    prediction_settings = ("views",)
    one_fit_for_all_parts = True
    uses_gpu = True
    gpu_batch_size = 200

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        family_settings = self.settings.by_family.get(train.phantoms.family)
        settings = self.settings.model_copy(update=family_settings)
        train = eitbench.like_the_instrument(train, settings.simulations)
        if settings.clean:
            train = replace(train, noise=0, held_out=replace(train.validation, noise=0))
        self.views = eitbench.Views(train, settings.augment)
        inside = train.setup.inside.to(context.device)

        def compute_loss(solver: InverseSolver, batch: eitbench.Batch) -> Tensor:
            observed = batch.observed
            if settings.damage and solver.training and not train.mask.hides:
                observed = damage_matrices(observed, settings.damage)
            images = solver(observed)
            if settings.loss == "metric":
                return batch.source.error(images, batch.images)
            return functional.mse_loss(images * inside, batch.images)

        solver = InverseSolver(train, settings)
        self.solver = eitbench.train_network(solver, compute_loss, train, context, settings)

    @torch.no_grad()
    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        return self.views.mean_image(self.solver, observed, self.settings.views)
