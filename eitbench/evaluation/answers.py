"""The types of answer that a method can return, with their validation and conversions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from eitbench.data.samples import Samples, draw_frozen_masks
from eitbench.domain.grids import CLASS_IMAGE_SIZE, CLASS_PIXELS, IMAGE_SIZE
from eitbench.evaluation.segmentation import segment_images
from eitbench.metrics.formulas import CONDUCTIVE, RESISTIVE, WATER, Comparison
from eitbench.physics.setup import Setup
from eitbench.results.previews import CLASS_ORDER, Layers
from eitbench.results.schema import DRAW_LAYERS
from eitbench.tasks.specs import Task


class InvalidAnswer(ValueError):
    """An answer has a type, shape or values that cannot be scored."""


@dataclass(frozen=True)
class GroundTruth:
    """The samples against which a batch of answers is scored, with their task and setup."""

    task: Task
    samples: Samples
    setup: Setup


class Answer(ABC):
    """A method's predictions for a batch of samples.

    Attributes:
        name: The name of its array in an answer file, and of its type in the table of metrics.
        array: The predictions, with the sample as the first axis. Until the answer has been
            validated, this is whatever object the method returned.
    """

    name: ClassVar[str]

    def __init__(self, array: Any) -> None:
        self.array = array

    @abstractmethod
    def validate(self, count: int, setup: Setup) -> Self:
        """Validate the answer, and convert it to the form that is scored.

        Args:
            count: The expected number of samples.
            setup: The measurement setup, which defines the expected shape.

        Returns:
            An answer of the same type whose `array` is a CPU tensor.

        Raises:
            ValueError: If the type, the shape or a value is invalid.
        """

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice | Tensor) -> Self:
        return self._with_array(self.array[rows])

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Convert a validated answer to the arrays of an answer file.

        Returns:
            One NumPy array, under the key `name`.
        """
        return {self.name: self.array.numpy()}

    def _with_array(self, array: Any) -> Self:
        answer = copy(self)
        answer.array = array
        return answer


class PointAnswer(Answer):
    """An answer with one estimate for each sample."""

    def convert_for_task(self, task: Task, setup: Setup) -> "PointAnswer | None":
        """Convert a validated answer to the type that a task scores.

        Args:
            task: The task that is scored.
            setup: The measurement setup of the task.

        Returns:
            The converted answer, or None if the task has no ground truth for this type.

        Raises:
            ValueError: If the task cannot be scored with this type of answer.
        """
        return self

    @abstractmethod
    def pair_with_truth(self, ground_truth: GroundTruth) -> Comparison:
        """Build the input of the metrics.

        Args:
            ground_truth: The samples for which the answer was predicted.

        Returns:
            The predictions and the true values, as tensors of one shape.
        """

    @abstractmethod
    def get_preview_layers(self, comparison: Comparison) -> Layers:
        """Select the arrays that previews show.

        Args:
            comparison: The output of `pair_with_truth`.

        Returns:
            Arrays of shape (batch, rows, columns), by layer name.
        """


class Images(PointAnswer):
    """Conductivities, as (batch, 128, 128) or (batch, elements)."""

    name = "image"

    def validate(self, count: int, setup: Setup) -> Self:
        """Rasterise element values, and set the pixels outside the domain to zero."""
        tensor = _to_tensor(self.array, (count, IMAGE_SIZE, IMAGE_SIZE), (count, setup.elements))
        if tensor.ndim == 2:
            return self._with_array(_require_finite(setup.to_image(_require_finite(tensor))))
        return self._with_array(_require_finite(tensor.where(setup.inside, 0)))

    def convert_for_task(self, task: Task, setup: Setup) -> PointAnswer:
        """Segment the images if the task scores classes."""
        if task.scores == Classes.name:
            return Classes(segment_images(self.array, setup.domain))
        return self

    def pair_with_truth(self, ground_truth: GroundTruth) -> Comparison:
        """Pair the images with the true ones, in float64."""
        images = torch.from_numpy(ground_truth.samples.truth[self.name])
        return Comparison(self.array.double(), images.double(), ground_truth.setup.inside)

    def get_preview_layers(self, comparison: Comparison) -> Layers:
        """Return the true and the predicted images."""
        return {"truth": comparison.truth.float().numpy(), "image": self.array.numpy()}


class Classes(PointAnswer):
    """Class images, which a reconstructor may return on a task that scores classes.

    Without this wrapper, the conductivities that it returns are segmented by Otsu's method.

    Args:
        labels: The class of each pixel, (batch, 256, 256): 0 water, 1 resistive, 2 conductive.

    Example:
        >>> x, y = eitbench.Classes.points().unbind(-1)
        >>> conductive_disk = torch.where(x**2 + y**2 < 0.25, 2, 0)
        >>> eitbench.Classes(conductive_disk[None]).labels.shape
        torch.Size([1, 256, 256])
    """

    name = "classes"

    def __init__(self, labels: Tensor | np.ndarray) -> None:
        super().__init__(labels)

    @property
    def labels(self) -> Any:
        """The class of each pixel, (batch, 256, 256)."""
        return self.array

    @staticmethod
    def points() -> Tensor:
        """Return the coordinates of the pixel centres of a class image.

        Returns:
            The (x, y) of each pixel in [-1, 1]², of shape (256, 256, 2).
        """
        return torch.tensor(CLASS_PIXELS)

    def validate(self, count: int, setup: Setup) -> Self:
        """Validate the labels, and convert them to uint8."""
        labels = _to_tensor(self.array, (count, CLASS_IMAGE_SIZE, CLASS_IMAGE_SIZE))
        is_valid = torch.isin(labels, labels.new_tensor([WATER, RESISTIVE, CONDUCTIVE]))
        if not is_valid.all():
            raise InvalidAnswer(
                f"expected the classes 0, 1 and 2, but got {labels[~is_valid][0]:g}"
            )
        return self._with_array(labels.byte())

    def convert_for_task(self, task: Task, setup: Setup) -> PointAnswer:
        """Return the answer unchanged, or reject it if the task scores conductivities."""
        if task.scores != self.name:
            raise InvalidAnswer(
                f"expected conductivities, but got Classes: {task.name} does not score classes"
            )
        return self

    def pair_with_truth(self, ground_truth: GroundTruth) -> Comparison:
        """Pair the labels with the true ones, which are segmented for simulated samples."""
        truth, domain = ground_truth.samples.truth, ground_truth.setup.domain
        if self.name in truth:
            labels = torch.from_numpy(truth[self.name])
        else:
            labels = segment_images(torch.from_numpy(truth[Images.name]), domain)
        inside = torch.from_numpy(domain.outline.contains(CLASS_PIXELS))
        return Comparison(self.array, labels, inside)

    def get_preview_layers(self, comparison: Comparison) -> Layers:
        """Return the true and the predicted classes as grey levels."""
        return {
            "truth": CLASS_ORDER[comparison.truth.numpy()],
            "image": CLASS_ORDER[self.array.numpy()],
        }


class Matrices(PointAnswer):
    """A completer's normalised measurement matrices, (batch, receivers, sources)."""

    name = "completed"

    def validate(self, count: int, setup: Setup) -> Self:
        """Set the readings that the setup cannot measure to zero."""
        tensor = _to_tensor(self.array, (count, *setup.shape))
        return self._with_array(_require_finite(tensor.where(setup.measurable, 0)))

    def convert_for_task(self, task: Task, setup: Setup) -> PointAnswer | None:
        """Return None for measured data, whose noise-free matrices are unknown."""
        return None if task.dataset.measured else self

    def pair_with_truth(self, ground_truth: GroundTruth) -> Comparison:
        """Pair the matrices with the noise-free ones and the observation masks."""
        samples, setup = ground_truth.samples, ground_truth.setup
        values, reference = torch.from_numpy(samples.values), torch.from_numpy(samples.reference)
        clean = setup.normalise(values, reference).where(setup.measurable, 0)
        masks = draw_frozen_masks(ground_truth.task, samples.split, samples.indices)
        return Comparison(self.array.double(), clean, setup.measurable, masks)

    def get_preview_layers(self, comparison: Comparison) -> Layers:
        """Return the masks, the noise-free matrices and the completed ones."""
        assert comparison.observed_mask is not None
        return {
            "mask": comparison.observed_mask.numpy(),
            "clean": comparison.truth.float().numpy(),
            "completed": self.array.numpy(),
        }


class Posterior(Answer):
    """Draws from a posterior distribution, which a method may return instead of one estimate.

    The metrics `crps` and `spread_ratio` score the draws, and all other metrics score their mean.

    Args:
        draws: Images (batch, draws, 128, 128), element values (batch, draws, elements) or, from a
            completer, normalised matrices (batch, draws, receivers, sources).
        of: The answer type of one draw. The harness sets it from the kind of the method.

    Example:
        >>> posterior = eitbench.Posterior(1 + 0.1 * torch.randn(2, 8, 128, 128))
        >>> posterior.layers()["spread"].shape
        (2, 128, 128)
    """

    name = "draws"

    def __init__(self, draws: Tensor | np.ndarray, of: type[PointAnswer] = Images) -> None:
        super().__init__(draws)
        self.of = of

    def validate(self, count: int, setup: Setup) -> Self:
        """Validate each draw as an answer of the type `of`."""
        draws = _to_tensor(self.array)
        if draws.ndim < 3 or len(draws) != count or not draws.shape[1]:
            raise InvalidAnswer(
                f"expected the shape ({count}, draws, …), but got {tuple(draws.shape)}"
            )
        validated = [self.of(draw).validate(count, setup).array for draw in draws.unbind(1)]
        return self._with_array(torch.stack(validated, dim=1))

    def split_draws(self) -> list[PointAnswer]:
        """Split a validated posterior along its second axis.

        Returns:
            One answer for each draw.
        """
        return [self.of(draw) for draw in self.array.unbind(1)]

    def mean(self) -> PointAnswer:
        """Average the draws of a validated posterior.

        Returns:
            The posterior mean of each sample.
        """
        return self.of(self.array.mean(1))

    def layers(self) -> Layers:
        """Select the arrays that previews show beside the mean of image draws.

        Returns:
            The standard deviation of each pixel as `spread`, and up to three draws as `draw1` to
            `draw3`. Each has the shape (batch, 128, 128).
        """
        draws = dict(zip(DRAW_LAYERS, self.array.numpy().swapaxes(0, 1), strict=False))
        return {"spread": self.array.numpy().std(1), **draws}


#: The types of point answer, by the name of their array in an answer file.
POINT_ANSWERS: dict[str, type[PointAnswer]] = {
    answer_type.name: answer_type for answer_type in (Classes, Images, Matrices)
}


def wrap_answer(returned: object, default_type: type[PointAnswer]) -> Answer:
    """Wrap the value that a method returned. A bare array gets the type `default_type`."""
    if isinstance(returned, Posterior):
        return Posterior(returned.array, default_type)
    if isinstance(returned, Answer) and default_type is not Matrices:
        return returned
    return default_type(returned)


def get_point_estimate(answer: Answer) -> PointAnswer:
    """Return the mean of a posterior, or a point answer unchanged."""
    point = answer.mean() if isinstance(answer, Posterior) else answer
    assert isinstance(point, PointAnswer)
    return point


def concatenate_answers(batches: Sequence[Answer]) -> Answer:
    """Concatenate validated batches of one type along the sample axis."""
    kinds = sorted({f"{batch.name} {tuple(batch.array.shape[1:])}" for batch in batches})
    if len(kinds) > 1:
        raise InvalidAnswer(
            f"expected the same kind of answer for every batch, but got {' and '.join(kinds)}"
        )
    return batches[0]._with_array(torch.cat([batch.array for batch in batches]))


def _to_tensor(array: object, *allowed_shapes: tuple[int, ...]) -> Tensor:
    """Convert to float32 on the CPU, and require one of `allowed_shapes` if any is given."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
        array = torch.from_numpy(np.array(array, np.float32, order="C"))
    if not isinstance(array, Tensor) or array.is_complex():
        actual = getattr(array, "dtype", type(array).__name__)
        raise InvalidAnswer(f"expected a real tensor or NumPy array, but got {actual}")
    if allowed_shapes and array.shape not in allowed_shapes:
        expected = " or ".join(map(str, allowed_shapes))
        raise InvalidAnswer(f"expected the shape {expected}, but got {tuple(array.shape)}")
    return array.detach().to("cpu", torch.float32)


def _require_finite(tensor: Tensor) -> Tensor:
    if not tensor.isfinite().all():
        raise InvalidAnswer("expected finite values, but got NaN or infinity")
    return tensor
