"""Completion by a conditional diffusion model. Algorithm numbers are the paper's."""

from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

import eitbench

from .samplers import SAMPLERS, compute_noise_levels
from .spaces import EntrySpace, Subspace
from .unet import BlockStyle, UNet

SIGMA_DATA = 0.5
GAUSSIAN_SAMPLES = 4000  # augmented samples to which the Gaussian completion is fitted
SCALING_SAMPLES = 256  # from which the means and standard deviations are estimated


class DiffusionSettings(eitbench.TrainingSettings):
    """The defaults are the published recipe."""

    cuda_graph: bool = True
    width: Annotated[int, Field(gt=0, multiple_of=8)] = 128
    multipliers: tuple[PositiveInt, ...] = Field((1, 2, 2, 2), min_length=1)  # of width, by level
    blocks: PositiveInt = 2
    patch: PositiveInt = 1
    positions: bool = False
    periodic: bool = False  # pad circularly, since both axes of the matrix are rings
    dropout: float = Field(0.1, ge=0, lt=1)
    log: bool = False  # diffuse the logarithm of the matrix
    gaussian_rank: int = Field(0, ge=0)  # above 0, diffuse the residual over a Gaussian completion
    subspace: bool = False  # add noise only along that Gaussian's principal components
    noise_mean: float = -1.2  # of log σ in training
    noise_spread: PositiveFloat = 1.2
    sampler: Literal["heun", "ddpm", "few-step"] = "heun"
    sampler_steps: PositiveInt = 18
    sigma_max: PositiveFloat = 80
    temperature: PositiveFloat = 1  # scales the sampler's noise, and so the samples' spread
    samples: PositiveInt = 1  # that are averaged
    posterior: bool = False  # return the samples, not their mean
    project: bool = False  # on symmetric matrices with zero row sums


PAPER = {
    "steps": 100_000,
    "checks": 50,
    "rate": 1e-4,
    "schedule": "constant",
    "ema": 0.999,
    "clip": 0,
    "augment": False,
    "compile": True,
}
SMALL = {
    "patch": 8,
    "multipliers": (1, 1, 2),
    "blocks": 1,
    "positions": True,
    "periodic": True,
    "dropout": 0,
    "log": True,
    "gaussian_rank": 256,
    "subspace": True,
    "noise_mean": 0.3,
    "noise_spread": 1.3,
    "optimiser": "muon",
    "rate": 3e-3,
    "sampler": "ddpm",
    "sampler_steps": 8,
    "project": True,
    "checks": 5,
}
POSTERIOR = {
    "samples": 8,
    "posterior": True,
    "sampler": "heun",
    "sampler_steps": 12,
    "temperature": 1.2,  # the reconstructor adds an error of its own, but no variance
}


class Denoiser(nn.Module):
    """D(x, σ | Z), on matrices that are shifted and scaled to EDM's standard deviation."""

    def __init__(self, train: eitbench.TrainingSet, settings: DiffusionSettings) -> None:
        super().__init__()
        self.settings = settings
        self.gaussian = None
        if settings.gaussian_rank:
            samples = GAUSSIAN_SAMPLES if settings.augment else 0
            self.gaussian = eitbench.GaussianModel(train, settings.gaussian_rank, samples)
        sample = train.batch(slice(SCALING_SAMPLES))
        values = self.transform_values(sample.normalised)
        self.mean, self.std = float(values.mean()), float(values.std())

        self.space: EntrySpace | Subspace = EntrySpace(train.setup.shape)
        if self.gaussian and settings.subspace:
            self.space = Subspace(self.gaussian)
        centre, condition = self.build_condition(sample.observed)
        self.scale = float(self.space.to_coordinates(values - centre).std()) / SIGMA_DATA

        channels = 1 + condition.shape[1]  # the noisy matrix, and Z
        widths = [settings.width * multiplier for multiplier in settings.multipliers]
        grid = train.setup.shape if settings.positions else None
        style = BlockStyle(settings.dropout, "circular" if settings.periodic else "zeros")
        self.unet = UNet(channels, widths, settings.blocks, settings.patch, grid, style)

    def transform_values(self, normalised: Tensor) -> Tensor:
        return eitbench.clamped_log(normalised) if self.settings.log else normalised

    def build_condition(self, observed: eitbench.Observations) -> tuple[Tensor | float, Tensor]:
        """Return the centre around which matrices are diffused, and the channels of Z."""
        mask = observed.mask.float()
        channels = [
            (self.transform_values(observed.normalised) - self.mean) / self.std * mask,
            mask,
        ]
        if self.gaussian is None:
            return self.mean, torch.stack(channels, dim=1)
        centre = self.gaussian.complete(observed)
        centre = centre if self.settings.log else centre.exp()
        return centre, torch.stack([*channels, (centre - self.mean) / self.std], dim=1)

    def forward(self, x: Tensor, sigma: Tensor, condition: Tensor) -> Tensor:
        """Denoise x, (batch, coordinates), with EDM's preconditioning (its table 1)."""
        s = sigma[:, None]
        c_in = (s**2 + SIGMA_DATA**2).rsqrt()
        c_skip = (SIGMA_DATA * c_in) ** 2
        c_out = s * SIGMA_DATA * c_in
        c_noise = sigma.log() / 4
        inputs = torch.cat([self.space.to_matrices(c_in * x)[:, None], condition], dim=1)
        f = self.space.to_coordinates(self.unet(inputs, c_noise).float())
        return c_skip * x + c_out * self.space.apply_gains(f, c_in * x, sigma.log())

    def compute_loss(self, batch: eitbench.Batch) -> Tensor:
        """Return the loss of algorithm 1, with EDM's noise levels and weights."""
        centre, condition = self.build_condition(batch.observed)
        clean = (
            self.space.to_coordinates(self.transform_values(batch.normalised) - centre) / self.scale
        )
        normal = torch.randn(len(batch), device=clean.device)
        sigma = (self.settings.noise_mean + self.settings.noise_spread * normal).exp()
        denoised = self(clean + sigma[:, None] * torch.randn_like(clean), sigma, condition)
        weight = 1 / sigma**2 + 1 / SIGMA_DATA**2
        return weight * (denoised - clean).square().mean(1)


class Diffusion(eitbench.Completer):
    """Draws the full matrix from a diffusion model that is conditioned on the observed entries."""

    name = "diffusion"
    settings = DiffusionSettings()
    presets = {
        "quick": SMALL | {"width": 48, "steps": 1700, "batch": 16},
        "standard": SMALL | {"width": 80, "steps": 4600, "batch": 32},
        "paper": PAPER,
    }
    variants = {
        "mean8": {"samples": 8},
        "posterior": POSTERIOR,
        "short": {"steps": 1200, "checks": 3},
    }
    caveats = {"short": "Cut short: 1,200 steps, where the paper preset takes 100,000."}
    prediction_settings = (*POSTERIOR, "sigma_max", "project")
    uses_gpu = True
    gpu_batch_size = 200

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        denoiser = Denoiser(train, self.settings)
        self.denoiser = eitbench.train_network(
            denoiser, Denoiser.compute_loss, train, context, self.settings
        )

    @torch.no_grad()
    def complete(self, observed: eitbench.Observations) -> Tensor | eitbench.Posterior:
        settings, space = self.settings, self.denoiser.space
        sampler = SAMPLERS[settings.sampler]
        sigmas = compute_noise_levels(settings.sampler_steps, settings.sigma_max)
        centre, condition = self.denoiser.build_condition(observed)

        def denoise(x: Tensor, sigma: float) -> Tensor:
            with eitbench.autocast(x.device, settings.bfloat16):
                return self.denoiser(x, x.new_full((len(x),), sigma), condition)

        def draw_noise() -> Tensor:
            return settings.temperature * observed.randn(space.size)

        def draw_matrices() -> Tensor:
            x = sampler(denoise, draw_noise, sigmas)
            values = centre + space.to_matrices(self.denoiser.scale * x)
            matrices = values.exp() if settings.log else values
            return project_matrices(matrices, observed) if settings.project else matrices

        draws = torch.stack([draw_matrices() for _ in range(settings.samples)], dim=1)
        return eitbench.Posterior(draws) if settings.posterior else draws.mean(1)


def project_matrices(normalised: Tensor, observed: eitbench.Observations) -> Tensor:
    """Impose the structure of section 6: symmetry and zero row sums, in physical units."""
    setup = observed.setup
    if not setup.reciprocal:
        return normalised
    physical = setup.denormalise(normalised.double(), observed.reference)
    physical = (physical + physical.mT) / 2
    if isinstance(setup, eitbench.DtNSetup):
        physical = physical - torch.diag_embed(physical.sum(2))
    return setup.normalise(physical, observed.reference).float()
