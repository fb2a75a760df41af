"""DeepONet: σ(x) is the inner product of a branch on the measurement and a trunk on the point."""

import math

import torch
from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor

import eitbench

from .network import GaussianInputs, Inputs, Operator

Widths = tuple[PositiveInt, ...]
MIN_ANOMALY = 0.01  # the difference from 1 beyond which weighted L2 counts a pixel as anomalous
MIN_SAMPLING_WEIGHT = 1e-12  # lets a sample that lacks one of the regions draw from the other


class DeepOnetSettings(eitbench.TrainingSettings):
    """The defaults are the published size."""

    cuda_graph: bool = True
    branch: Widths = Field((1024, 1024, 1024, 512, 512, 512, 512), min_length=1)
    trunk: Widths = (256,)  # its hidden layers; it ends as wide as the branch
    frequencies: NonNegativeInt = 0  # random Fourier features of the point
    points: PositiveInt = 1024  # for each sample of a step
    candidates: NonNegativeInt = 0  # pixels that a step picks its points from; 0 for all
    follow_metric: bool = False  # sample points evenly, unless weighted L2 ranks the task
    largest_side: NonNegativeInt = 0  # larger matrices are averaged down to this; 0 for never
    log: bool = False  # take the logarithm of the matrix
    whiten: bool = False  # decorrelate the entries, where none are hidden
    gaussian_rank: NonNegativeInt = 0  # of a completion whose code is the branch's input
    views: PositiveInt = 1  # rotated and reflected copies for test-time augmentation


PAPER = {
    "steps": 102_400,  # 200 epochs of 512 batches
    "checks": 200,
    "optimiser": "adam",
    "rate": 1e-4,
    "schedule": "constant",
    "warmup": 0,
    "clip": 0,
    "augment": False,
    "compile": True,
}
SMALL = {
    "trunk": (256, 256),
    "frequencies": 32,
    "points": 512,
    "candidates": 1024,
    "follow_metric": True,
    "largest_side": 32,
    "log": True,
    "whiten": True,
    "gaussian_rank": 64,
    "views": 8,
    "simulations": 6000,
    "optimiser": "muon",
    "rate": 2e-3,
    "weight_decay": 0.05,
    "batch": 128,
}


def draw_balanced_points(truth: Tensor, count: int) -> Tensor:
    """Draw `count` point indices for each sample: half in anomalies, half in the background."""
    anomalous = (truth - 1).abs() > MIN_ANOMALY
    half = math.ceil(count / 2)
    regions = [torch.where(region, 1, MIN_SAMPLING_WEIGHT) for region in (anomalous, ~anomalous)]
    return torch.cat([weights.multinomial(half, replacement=True) for weights in regions], dim=1)


class DeepOnet(eitbench.Reconstructor):
    """A branch and a trunk network, whose inner product is the conductivity at any point."""

    name = "deeponet"
    settings = DeepOnetSettings()
    presets = {
        "quick": SMALL | {"branch": (256,) * 5, "steps": 3000},
        "standard": SMALL | {"branch": (512,) * 6, "steps": 12_000, "batch": 256},
        "paper": PAPER,
    }
    prediction_settings = ("views",)
    one_fit_for_all_parts = True
    uses_gpu = True
    gpu_batch_size = 200

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        settings, setup = self.settings, train.setup
        train = eitbench.like_the_instrument(train, settings.simulations)
        self.views = eitbench.Views(train, settings.augment)
        pixels = setup.pixels[setup.inside].to(context.device)
        candidates = settings.candidates or len(pixels)
        is_balanced = train.metric == "weighted_l2" or not settings.follow_metric

        def compute_loss(operator: Operator, batch: eitbench.Batch) -> Tensor:
            # The batch shares its candidates, so the trunk is evaluated once on each.
            shuffled = torch.randperm(len(pixels), device=pixels.device)
            points = pixels[shuffled[:candidates]]
            prediction, truth = operator(batch.observed, points), batch.at(points)
            if not is_balanced:
                return eitbench.relative_error(prediction, truth)
            # The plain mean over such points is the weighted L2 loss of section 5.1.2.
            return (
                (prediction - truth)
                .gather(1, draw_balanced_points(truth, settings.points))
                .square()
            )

        inputs: Inputs | GaussianInputs
        if settings.gaussian_rank and train.mask.hides and not train.errors:
            inputs = GaussianInputs(train, settings.gaussian_rank)
        else:
            inputs = Inputs(
                train, settings.largest_side, settings.log, settings.whiten, settings.augment
            )
        output_scale = float(train.conductivity.std())
        operator = Operator(
            inputs, settings.branch, settings.trunk, settings.frequencies, output_scale
        )
        self.operator = eitbench.train_network(operator, compute_loss, train, context, settings)

    @torch.no_grad()
    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        pixels = observed.setup.pixels.to(observed.device)

        def predict_image(view: eitbench.Observations) -> Tensor:
            return self.operator(view, pixels.view(-1, 2)).view(-1, *pixels.shape[:2])

        return self.views.mean_image(predict_image, observed, self.settings.views)
