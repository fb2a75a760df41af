"""Linear reconstructions, learned from the training set, for use as a network's input."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from eitbench.interface.observations import Observations
from eitbench.interface.training_set import TrainingSet
from eitbench.physics.dtn import DtNSetup
from eitbench.runtime.devices import is_on_host
from eitbench.toolkit.learning.gaussian import GaussianModel
from eitbench.toolkit.learning.readings import whitening

MAX_RANK = 192  # principal components of the data
MIN_COMPONENT_FRACTION = 1 / 16  # of those components, which the smoothest image keeps
MAX_FIT_SAMPLES = 6000
MAX_REPEATS = 4  # of each training sample, under different masks, noise and augmentation
FIT_CHUNK_SIZE = 250  # samples
MIN_SAMPLES_PER_COMPONENT = 8  # with fewer, the last components fit the samples' noise
MIN_RELATIVE_VARIANCE = 1e-10  # of a component to the first; smaller ones are rounding error
WHITENING_FLOOR = 1e-3


class LinearImages(nn.Module):
    """Ridge regressions of the contrast (σ − 1) / (σ + 1) on the data, from smooth to sharp.

    If the task's masks are fixed, each mask has its own regressions on the changes in the
    readings. Under random masks, and on DtN matrices, the regressors are a `GaussianModel`'s code.

    Args:
        train: The training set.
        points: The coordinates (n, 2) at which the images are evaluated.
        images: The number of regularisation strengths.
        augment: Whether the fit uses rotated and reflected samples.
    """

    #: (masks, readings): the fixed masks; under random masks, one mask of all readings.
    known_masks: Tensor
    #: (masks, features): the regressors' means.
    means: Tensor
    #: (masks, features, rank): the regressors' principal directions, scaled to whiten them.
    directions: Tensor
    #: (masks, images, rank): the weight of each component in each image.
    tapers: Tensor
    #: (masks, rank, points): each component's regression coefficients.
    loadings: Tensor

    def __init__(self, train: TrainingSet, points: Tensor, images: int, augment: bool) -> None:
        super().__init__()
        self.gaussian = None
        if train.mask.rate < 1 or isinstance(train.setup, DtNSetup):
            self.gaussian = GaussianModel(train, MAX_RANK, MAX_FIT_SAMPLES if augment else 0)
        masks = train.entries[None] if train.parts is None else train.parts
        points = points.to(masks.device)
        regressions = [
            self._fit_regressions(replace(train, entries=mask, parts=None), points, images, augment)
            for mask in masks
        ]
        self.register_buffer("known_masks", masks.flatten(1).float())
        names = "means", "directions", "tapers", "loadings"
        for name, tensors in zip(names, zip(*regressions, strict=True), strict=True):
            self.register_buffer(name, torch.stack(tensors))

    @property
    def masks(self) -> int:
        """The number of known masks."""
        return len(self.known_masks)

    def which_mask(self, observed: Observations) -> Tensor:
        """Identify the known mask that is nearest to each sample's, by Hamming distance.

        Args:
            observed: A batch of observations.

        Returns:
            A one-hot encoding, (batch, masks), in float32.
        """
        if self.masks == 1:
            return torch.ones(len(observed), 1, device=observed.device)
        distances = torch.cdist(observed.mask.flatten(1).float(), self.known_masks, p=1)
        return torch.eye(self.masks, device=observed.device)[distances.argmin(1)]

    def forward(self, observed: Observations) -> Tensor:
        """Reconstruct, and mix the images so that they are uncorrelated and of unit variance.

        Args:
            observed: A batch of observations.

        Returns:
            The images' values, (batch, points, images).
        """
        with torch.autocast(observed.device.type, enabled=False):
            features = self._extract_features(observed)
            if self.masks == 1:
                return self._apply_regressions(features, 0).mT
            images = features.new_zeros(len(observed), self.tapers.shape[1], self.loadings.shape[2])
            for index, is_selected in enumerate(self.which_mask(observed).bool().T):
                if is_on_host(features):
                    images[is_selected] = self._apply_regressions(features[is_selected], index)
                else:
                    candidates = self._apply_regressions(features, index)
                    images = candidates.where(is_selected[:, None, None], images)
        return images.mT

    def _apply_regressions(self, features: Tensor, mask_index: int) -> Tensor:
        codes = (features - self.means[mask_index]) @ self.directions[mask_index]
        return codes[:, None] * self.tapers[mask_index] @ self.loadings[mask_index]

    def _extract_features(self, observed: Observations) -> Tensor:
        if self.gaussian:
            return self.gaussian.condition(observed) * self.gaussian.basis.norm(dim=0)
        profile = observed.setup.noise_profile(observed.reference)
        return ((observed.normalised - 1) * observed.mask / profile).flatten(1)

    def _fit_regressions(
        self, train: TrainingSet, points: Tensor, image_count: int, augment: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return one mask's row of `means`, `directions`, `tapers` and `loadings`."""
        features, contrasts = self._collect_examples(train, points, augment)
        mean = features.mean(0)
        sample_count, feature_count = features.shape
        rank = min(MAX_RANK, feature_count, math.ceil(sample_count / MIN_SAMPLES_PER_COMPONENT))
        codes, scales, directions = torch.svd_lowrank(features.sub_(mean), rank, niter=3)
        # The codes are orthonormal, so their products with the targets are the coefficients.
        loadings = codes.T @ contrasts
        variances = scales.square().clamp(min=MIN_RELATIVE_VARIANCE * float(scales[0]) ** 2)
        # Each image's ridge parameter is the variance of one component, which it thus halves.
        cutoffs = (rank - 1) * MIN_COMPONENT_FRACTION ** torch.linspace(1, 0, image_count)
        tapers = variances / (variances + variances[cutoffs.long(), None])

        examples = codes[:FIT_CHUNK_SIZE, None] * tapers @ loadings
        mixing = whitening(examples.mT.flatten(0, 1), WHITENING_FLOOR)
        return mean, directions / variances.sqrt(), mixing.T @ tapers, loadings

    def _collect_examples(
        self, train: TrainingSet, points: Tensor, augment: bool
    ) -> tuple[Tensor, Tensor]:
        sample_count = min(MAX_FIT_SAMPLES, MAX_REPEATS * len(train))
        features, contrasts = [], []
        for rows in (torch.arange(sample_count) % len(train)).split(FIT_CHUNK_SIZE):
            batch = train.batch(rows, augment)
            conductivity = batch.at(points)
            features.append(self._extract_features(batch.observed))
            contrasts.append((conductivity - 1) / (conductivity + 1))
        return torch.cat(features), torch.cat(contrasts)
