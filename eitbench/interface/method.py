"""The classes that a method extends."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
import pydantic
from torch import Tensor

from eitbench.evaluation.answers import Answer
from eitbench.interface.context import Context
from eitbench.interface.observations import Observations
from eitbench.interface.training_set import TrainingSet
from eitbench.physics.setup import Setup


class Settings(pydantic.BaseModel):
    """The base class of a method's settings. Extend it with typed fields and their defaults.

    Instances are immutable, and reject unknown fields and non-finite numbers.
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Method(ABC):
    """The common base class of completers and reconstructors. Only `name` must be set."""

    #: A string literal of lower-case letters and digits, joined by "-" or "_".
    name: ClassVar[str]
    #: "completer" or "reconstructor". The base class sets it.
    kind: ClassVar[Literal["completer", "reconstructor"]]
    #: Raise it whenever a change moves the method's answers. Results record it, and a published
    #: row of a built-in method is current while its version is the installed one.
    version: ClassVar[int] = 1
    #: On the class, the default settings. On an instance, the settings of the run.
    settings: Any = Settings()
    #: For "quick", "standard" and "paper", the settings that differ from the defaults.
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    #: Named groups of settings, which are run and ranked as `name:variant`.
    variants: ClassVar[dict[str, dict[str, Any]]] = {}
    #: For each variant that needs one, the caveat that the leaderboard shows beside its score.
    caveats: ClassVar[dict[str, str]] = {}
    #: The settings that `fit` ignores. Entries that differ only in these share one fit.
    prediction_settings: ClassVar[tuple[str, ...]] = ()
    #: True if the answers do not depend on the seed, so that all seeds share one result.
    deterministic: ClassVar[bool] = False
    #: True if one fit can serve all parts of a measured dataset, such as the levels of KTC2023.
    #: Each training sample is then observed under the mask of a random part.
    one_fit_for_all_parts: ClassVar[bool] = False
    #: True if the method runs faster on a GPU. It is then given one, if one is available.
    uses_gpu: ClassVar[bool] = False
    #: The number of test samples in each call of `reconstruct` or `complete`.
    batch_size: ClassVar[int] = 25
    #: The same number on a GPU, if it differs from `batch_size`.
    gpu_batch_size: ClassVar[int | None] = None

    @classmethod
    def unsupported(cls, setup: Setup) -> str | None:
        """Check whether the method can run on a setup.

        Args:
            setup: The domain and the measurement model of a task.

        Returns:
            The reason why the method cannot run, which the result records, or None if it can.
        """
        return None

    def fit(self, train: TrainingSet, context: Context) -> None:  # noqa: B027 (it is optional)
        """Learn from the training set. All attributes set on `self` are saved and restored.

        Args:
            train: The training samples, with their validation split.
            context: The fit's device and seed, and its log and checkpoint callbacks.
        """


class Reconstructor(Method):
    """The base class of methods that estimate the conductivity from observations.

    Example:
        >>> import eitbench
        >>> class TrainingMean(eitbench.Reconstructor):
        ...     name = "training-mean"
        ...
        ...     def fit(self, train, context):
        ...         self.mean = train.images.mean(0)
        ...
        ...     def reconstruct(self, observed):
        ...         return self.mean.expand(len(observed), -1, -1)
        >>> TrainingMean.kind, TrainingMean.version
        ('reconstructor', 1)
    """

    kind = "reconstructor"

    @abstractmethod
    def reconstruct(self, observed: Observations) -> Tensor | np.ndarray | Answer:
        """Estimate the conductivity of each sample.

        Args:
            observed: A batch of partial, noisy measurements.

        Returns:
            Conductivities, relative to a background of 1, as images (batch, 128, 128) or element
            values (batch, elements); a `Posterior` of either; or `Classes`.
        """


class Completer(Method):
    """The base class of methods that estimate the readings which were not observed."""

    kind = "completer"

    @abstractmethod
    def complete(self, observed: Observations) -> Tensor | np.ndarray | Answer:
        """Estimate the full measurement matrix of each sample.

        Args:
            observed: A batch of partial, noisy measurements.

        Returns:
            Normalised matrices (batch, receivers, sources), or a `Posterior` of them.
        """
