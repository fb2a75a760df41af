"""Readouts, which turn a network's smooth output into a sharp-edged prediction and its loss.

The output is a *field* of four functions that can be interpolated at any point: a level-set
function and an amplitude for each of two layers. A layer is present where its level-set function
is positive. The sigmoid is applied after the interpolation, so an edge can lie between the nodes
of a coarse grid. Losses evaluate the field at the centroids of a mesh that is transformed with an
augmented sample, so the truth is never interpolated.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eitbench.domain.grids import CLASS_PIXELS
from eitbench.evaluation.answers import Classes, Posterior
from eitbench.interface.observations import Observations
from eitbench.interface.symmetry import Symmetry
from eitbench.interface.training_set import Batch, TrainingSet
from eitbench.metrics.formulas import CONDUCTIVE, RESISTIVE, WATER, crps
from eitbench.metrics.registry import METRICS

STEEPNESS = 6  # of the sigmoids
#: The weight of each draw's absolute error in the posterior loss. Without it, two draws have a
#: CRPS of zero wherever the truth lies between them, however far apart they are.
DRAW_ERROR_WEIGHT = 0.08
MAX_RESISTIVE_CONDUCTIVITY, MIN_CONDUCTIVE_CONDUCTIVITY = 0.5, 2  # relative to water
SMOOTHING_WINDOW = 11  # pixels over which class probabilities are averaged
MIN_OBJECT_FRACTION = 0.006  # of the image's area; smaller objects are removed as false positives
RESOLUTION_TEST_SAMPLES, RESOLUTION_TEST_TOLERANCE = 16, 1e-3

#: Interpolates a batch of fields at (batch, n, 2) points, to (batch, `Readout.FUNCTIONS`, n).
Interpolator = Callable[[Tensor, Tensor], Tensor]
#: A batch of fields, and the transformation that was applied to the network's input.
ViewedFields = tuple[Tensor, Symmetry | None]


class Readout(ABC):
    """Turns a network's fields into predictions and losses. Create one with `Readout.of`.

    A field has four functions of the point: the level-set functions φ₁ and φ₂ of two layers, and
    then their amplitudes a₁ and a₂. The conductivity is σ = 1 + s · Σ aₖ · sigmoid(6 φₖ), where s
    is the standard deviation of the training conductivities. On a task that scores classes, 6 φₖ
    are the logits of the resistive and the conductive class.

    Args:
        read: Interpolates a batch of fields at points (batch, n, 2), to (batch, 4, n).
    """

    #: The number of functions in a field.
    FUNCTIONS = 4

    def __init__(self, read: Interpolator) -> None:
        self._read = read

    @staticmethod
    def of(train: TrainingSet, read: Interpolator, posterior: bool = False) -> "Readout":
        """Create the readout for the kind of prediction that the task scores.

        Args:
            train: The training set.
            read: As in the constructor.
            posterior: Whether the network's outputs are draws from a posterior.

        Returns:
            A readout of posterior draws, of classes, or of the mean conductivity.
        """
        if posterior:
            return PosteriorReadout(train, read)
        if METRICS[train.metric].answer == Classes.name:
            return ClassReadout(train, read)
        return MeanReadout(train, read)

    @abstractmethod
    def loss(self, draws: list[Tensor], batch: Batch) -> Tensor:
        """Compute the training loss.

        Args:
            draws: The network's fields for the batch: one tensor, or several for a posterior.
            batch: The training batch.

        Returns:
            A tensor whose mean is to be minimised.
        """

    @abstractmethod
    def answer(
        self, seen: list[ViewedFields], observed: Observations
    ) -> Tensor | Posterior | Classes:
        """Combine the fields of several views or draws into a prediction.

        Args:
            seen: Pairs of fields and the `Symmetry`, or None, that transformed the network's input.
            observed: The batch before any transformation.

        Returns:
            The value for `reconstruct` to return.
        """

    @abstractmethod
    def belief(self, seen: ViewedFields, observed: Observations) -> tuple[Tensor, Tensor]:
        """Estimate the log-conductivity and its uncertainty, which is high at uncertain edges.

        Args:
            seen: One pair as in `answer`.
            observed: The batch before any transformation.

        Returns:
            The mean and the variance of log σ, each (batch, elements).
        """

    def _evaluate_layers(self, fields: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the layers' logits and amplitudes, each (batch, layers, n)."""
        level_sets, amplitudes = self._read(fields, points).chunk(2, dim=1)
        return STEEPNESS * level_sets, amplitudes


class ConductivityReadout(Readout):
    """σ = 1 + Σ amplitude · sigmoid(logit)."""

    def __init__(self, train: TrainingSet, read: Interpolator) -> None:
        super().__init__(read)
        self._amplitude_unit = float(train.conductivity.std())
        self._min_conductivity = float(train.conductivity.min())
        self._answers_in_pixels = _is_truth_finer_than_mesh(train)

    def belief(self, seen: ViewedFields, observed: Observations) -> tuple[Tensor, Tensor]:
        """Treat each layer's presence as a Bernoulli variable."""
        fields, view = seen
        logits, amplitudes = self._evaluate_layers(fields, _transform_centroids(view, observed))
        probabilities = logits.sigmoid()
        sigma = self._sum_layers(logits, amplitudes).clamp(min=self._min_conductivity)
        jumps = self._amplitude_unit * amplitudes
        variance = (probabilities * (1 - probabilities) * jumps.square()).sum(1)
        return sigma.log(), variance / sigma.square()

    def _sum_layers(self, logits: Tensor, amplitudes: Tensor) -> Tensor:
        return 1 + self._amplitude_unit * (logits.sigmoid() * amplitudes).sum(1)

    def _evaluate_conductivity(self, fields: Tensor, points: Tensor) -> Tensor:
        return self._sum_layers(*self._evaluate_layers(fields, points))

    def _evaluate_draws(self, draws: list[Tensor], batch: Batch) -> Tensor:
        """Return the conductivity (batch, draws, elements) at the batch's centroids."""
        return torch.stack([self._evaluate_conductivity(f, batch.centroids) for f in draws], dim=1)

    def _evaluate_views(self, seen: list[ViewedFields], observed: Observations) -> Tensor:
        """Return the conductivity as (batch, views, 128, 128) or (batch, views, elements)."""
        setup = observed.setup
        grid = setup.centroids.like(observed.normalised)
        if self._answers_in_pixels:
            grid = setup.pixels.to(grid)
        points = grid.view(-1, 2)
        conductivities = [
            self._evaluate_conductivity(fields, _transform_points(view, points, len(observed)))
            for fields, view in seen
        ]
        stacked = torch.stack(conductivities, dim=1).clamp(min=self._min_conductivity)
        return stacked.unflatten(2, grid.shape[:-1])


class MeanReadout(ConductivityReadout):
    """Predicts one conductivity for each sample."""

    def loss(self, draws: list[Tensor], batch: Batch) -> Tensor:
        """Return the loss of the task's ranking metric."""
        return batch.source.error(self._evaluate_draws(draws, batch).mean(1), batch.conductivity)

    def answer(self, seen: list[ViewedFields], observed: Observations) -> Tensor:
        """Return the mean over the views."""
        return self._evaluate_views(seen, observed).mean(1)


class PosteriorReadout(ConductivityReadout):
    """Predicts draws from a posterior."""

    def __init__(self, train: TrainingSet, read: Interpolator) -> None:
        super().__init__(train, read)
        self._max_conductivity = float(train.conductivity.max())

    def loss(self, draws: list[Tensor], batch: Batch) -> Tensor:
        """Return the draws' CRPS, plus a small multiple of their mean absolute error."""
        sigma, truth = self._evaluate_draws(draws, batch), batch.conductivity
        draw_error = (sigma - truth[:, None]).abs().mean((1, 2))
        return crps(sigma, truth).mean(1) + DRAW_ERROR_WEIGHT * draw_error

    def answer(self, seen: list[ViewedFields], observed: Observations) -> Posterior:
        """Return each view as one draw."""
        return Posterior(self._evaluate_views(seen, observed).clamp(max=self._max_conductivity))


class ClassReadout(Readout):
    """Predicts each pixel's class. The two layers are the resistive and the conductive class."""

    def __init__(self, train: TrainingSet, read: Interpolator) -> None:
        super().__init__(read)
        logs, labels = train.conductivity.log(), _classify_conductivity(train.conductivity)
        medians = [logs[labels == label].median() for label in (WATER, RESISTIVE, CONDUCTIVE)]
        self._log_materials = torch.stack(medians).nan_to_num(0).tolist()

    def loss(self, draws: list[Tensor], batch: Batch) -> Tensor:
        """Return the cross entropy."""
        (fields,) = draws
        logits = self._evaluate_logits(fields, batch.centroids)
        return functional.cross_entropy(logits, _classify_conductivity(batch.conductivity))

    def answer(self, seen: list[ViewedFields], observed: Observations) -> Classes:
        """Return the most probable class, after smoothing and the removal of small objects."""
        pixels = Classes.points().to(observed.device)
        points = pixels.view(-1, 2)
        total = sum(
            self._evaluate_logits(fields, _transform_points(view, points, len(observed))).softmax(1)
            for fields, view in seen
        )
        scores = torch.as_tensor(total).unflatten(2, pixels.shape[:2])
        scores = functional.avg_pool2d(
            scores, SMOOTHING_WINDOW, stride=1, padding=SMOOTHING_WINDOW // 2
        )
        inside = observed.setup.domain.outline.contains(CLASS_PIXELS)
        labels = np.where(inside, scores.argmax(1).cpu().numpy(), WATER)
        return Classes(np.stack([_remove_small_objects(image) for image in labels]))

    def belief(self, seen: ViewedFields, observed: Observations) -> tuple[Tensor, Tensor]:
        """Give each class its median log-conductivity in the training set."""
        fields, view = seen
        logits = self._evaluate_logits(fields, _transform_centroids(view, observed))
        # `new_full` is a kernel, where `new_tensor` would be a copy from the host.
        materials = torch.stack([logits.new_full((), value) for value in self._log_materials])
        probabilities = logits.softmax(1)
        mean = materials @ probabilities
        return mean, (materials.square() @ probabilities - mean.square()).clamp(min=0)

    def _evaluate_logits(self, fields: Tensor, points: Tensor) -> Tensor:
        logits, _ = self._evaluate_layers(fields, points)
        water_logit = torch.zeros_like(logits[:, :1])
        return torch.cat([water_logit, logits], dim=1)


def _is_truth_finer_than_mesh(train: TrainingSet) -> bool:
    """Return whether the true images have edges that element values cannot represent."""
    batch = train.batch(slice(RESOLUTION_TEST_SAMPLES))
    rasterised = train.setup.to_image(batch.conductivity)
    return not torch.allclose(rasterised, batch.images, rtol=RESOLUTION_TEST_TOLERANCE)


def _classify_conductivity(conductivity: Tensor) -> Tensor:
    labels = torch.where(conductivity < MAX_RESISTIVE_CONDUCTIVITY, RESISTIVE, WATER)
    return torch.where(conductivity > MIN_CONDUCTIVE_CONDUCTIVITY, CONDUCTIVE, labels)


def _remove_small_objects(labels: np.ndarray) -> np.ndarray:
    from skimage.measure import label

    components = label(labels)
    areas = np.bincount(components.ravel())
    return np.where(areas[components] < MIN_OBJECT_FRACTION * labels.size, WATER, labels)


def _transform_points(view: Symmetry | None, points: Tensor, batch_size: int) -> Tensor:
    """Return the positions (batch, n, 2) of (n, 2) points in the view."""
    return view.points(points) if view else points.expand(batch_size, -1, -1)


def _transform_centroids(view: Symmetry | None, observed: Observations) -> Tensor:
    centroids = observed.setup.centroids.like(observed.normalised)
    return _transform_points(view, centroids, len(observed))
