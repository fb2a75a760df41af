"""Selection of a method's hyperparameters on validation data."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from torch import Tensor

from eitbench.interface.context import Context
from eitbench.interface.observations import Observations
from eitbench.interface.training_set import TrainingSet
from eitbench.toolkit.learning.simulation import like_the_instrument

Trial = TypeVar("Trial")


class Tuner:
    """Keeps the candidate with the least mean error on some validation samples.

    A trial may offer many candidates, such as every iterate of one run. On a measured task the
    samples are simulated with the real instrument's errors.

    Args:
        train: The training set, with its validation split.
        context: The fit's context, which receives the progress and the curve `validation`.
        samples: The number of validation samples.

    Example:
        >>> import eitbench, torch
        >>> class BestConstant(eitbench.Reconstructor):
        ...     name = "best-constant"
        ...
        ...     def fit(self, train, context):
        ...         tuner = eitbench.Tuner(train, context, samples=2)
        ...         for value in tuner.trials([0.1, 2.0, 50.0]):
        ...             images = torch.full((2, 128, 128), value)
        ...             tuner.offer(value, tuner.errors(images))
        ...         self.value = tuner.best
        ...
        ...     def reconstruct(self, observed):
        ...         return torch.full((len(observed), 128, 128), self.value)
        >>> task = eitbench.load_task("disks-full").resized(train=2, validation=2)
        >>> eitbench.predict(task, BestConstant, limit=1, quiet=True).max()
        tensor(2.)
    """

    #: The mean error of the best candidate so far.
    error: float
    #: The least and the greatest conductivity of the training set, for clamping predictions.
    bounds: tuple[float, float]

    def __init__(self, train: TrainingSet, context: Context, samples: int) -> None:
        train = like_the_instrument(train, samples)
        self._train, self._context = train, context
        # Masks and noise come from the CPU's generator, so the choice is the same on any device.
        self._held_out = train.validation.to("cpu").batch(slice(samples))
        self._best: Any = None
        self._trials_done = 0
        self.error = math.inf
        self.bounds = float(train.conductivity.min()), float(train.conductivity.max())

    @cached_property
    def observed(self) -> Observations:
        """The validation samples' observations, which are drawn once and serve every trial."""
        return self._held_out.observed.to(self._train.images.device)

    @property
    def best(self) -> Any:
        """The candidate with the least mean error; in a tie, the one that was offered first."""
        if self.error == math.inf:
            raise ValueError("no choice has a finite error on the validation data")
        return self._best

    def errors(self, answers: Tensor) -> Tensor:
        """Score predictions of `observed` by the task's ranking metric.

        Args:
            answers: Conductivities, (samples, 128, 128) or (samples, elements).

        Returns:
            The error of each sample, (samples,).
        """
        images = self._train.setup.to_image(answers) if answers.ndim == 2 else answers
        return self._train.error(images.to(self._true_images.device), self._true_images)

    def offer(self, choice: Any, errors: Tensor) -> bool:
        """Keep a candidate if its mean error is the least so far. NaN is never the least.

        Args:
            choice: Any object that identifies the candidate.
            errors: Its errors, as `errors` returns them.

        Returns:
            Whether the candidate is now the best.
        """
        error = float(errors.double().mean())
        is_best = error < self.error
        if is_best:
            self._best, self.error = choice, error
        return is_best

    def trials(self, trials: Iterable[Trial]) -> Iterator[Trial]:
        """Iterate, and report the progress and the best error after each trial.

        Args:
            trials: Any finite iterable.

        Yields:
            Its items.
        """
        trials = list(trials)
        for completed_count, trial in enumerate(trials, 1):
            yield trial
            self._trials_done += 1
            if self.error < math.inf:
                self._context.log(self._trials_done, validation=self.error)
            self._context.progress(completed_count / len(trials))

    @cached_property
    def _true_images(self) -> Tensor:
        return self._held_out.images.to(self._train.images.device)
