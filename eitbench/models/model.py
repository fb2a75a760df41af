"""Fits a configured method, and makes predictions with the fitted model."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor

from eitbench.errors import UsageError
from eitbench.evaluation.answers import (
    Answer,
    Images,
    InvalidAnswer,
    Matrices,
    Posterior,
    concatenate_answers,
    wrap_answer,
)
from eitbench.interface.context import Context
from eitbench.interface.method import Completer, Method, Reconstructor
from eitbench.interface.observations import Observations
from eitbench.interface.training_set import TrainingSet
from eitbench.io.files import check_output_path
from eitbench.loading.entries import ConfiguredMethod
from eitbench.loading.global_state import reset_global_state
from eitbench.models.archive import write_archive
from eitbench.models.settings_reads import record_reads
from eitbench.physics.setup import Setup
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.setups import get_private_setup

CPU: torch.device = torch.device("cpu")
MAX_GENERATED_SEED = 2**62
NUMPY_SEED_COUNT = 2**32


def fit_method(
    method: ConfiguredMethod,
    train: TrainingSet | None,
    context: Context | None = None,
    settings_read: set[str] | None = None,
) -> "Model":
    """Instantiate a method and fit it in this process, with all global generators seeded.

    Args:
        method: The method and its settings.
        train: The training set, or None for a method without `fit`.
        context: The device, the seed and the callbacks. By default the CPU and seed 0.
        settings_read: If given, it receives the names in `prediction_settings` that the fit reads.

    Returns:
        The fitted model.
    """
    context = context or Context()
    with method.code.activate(), _seed_generators(context.seed):
        instance = _apply_settings(method.cls(), method)
        if train is not None:
            settings = instance.settings
            if settings_read is not None:
                instance.settings = record_reads(
                    settings, instance.prediction_settings, settings_read
                )
            instance.fit(train, context)
            instance.settings = settings
    return Model(method, instance, context.device)


@dataclass(frozen=True)
class Model:
    """A fitted method, as `fit` and `load_model` return it.

    Attributes:
        method: The method's source and the values of its settings.
        instance: The instance of the method's class, with all that `fit` stored on it.
        device: The device to which observations are moved for prediction.
        setup: The definition of the measurement setup on which the model was fitted.
    """

    method: ConfiguredMethod
    instance: Method
    device: torch.device = CPU
    setup: SetupSpec | None = None

    def predict(self, observed: Observations) -> Tensor:
        """Return the method's predictions for a batch of observations.

        Args:
            observed: n observations, as `eitbench.observe` returns them.

        Returns:
            Conductivity images (n, 128, 128), class labels (n, 256, 256) or, from a completer,
            normalised matrices (n, receivers, sources). A posterior has its draws on axis 1.

        Raises:
            UsageError: If `observed` is of another setup than the model was fitted on.
        """
        self.check_setup(observed)
        return self.answer(observed).array

    def save(self, path: str | Path) -> None:
        """Write the model and the method's source files as one file for `load_model`.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            UsageError: If `path` is one of the method's source files, or cannot be written.
        """
        _save_stages(self.stages, path)

    @property
    def stages(self) -> list["Model"]:
        """This model alone, so that a model can be used like a `Pipeline`."""
        return [self]

    @property
    def parameters(self) -> int:
        """The number of parameters in the torch modules that are attributes of `instance`."""
        attributes = vars(self.instance).values()
        networks = [value for value in attributes if isinstance(value, torch.nn.Module)]
        return sum(weights.numel() for network in networks for weights in network.parameters())

    def check_setup(self, observed: Observations) -> None:
        """Check that observations are of the setup on which the model was fitted.

        Args:
            observed: The observations to check. Their masks and noise level may differ.

        Raises:
            UsageError: If the mesh, the electrodes or the patterns differ.
        """
        if not isinstance(observed, Observations):
            type_name = type(observed).__name__
            raise UsageError(f"expected what `eitbench.observe` returns, but got a {type_name}")
        if self.setup is None:
            return
        if difference := _describe_difference(get_private_setup(self.setup), observed.setup):
            raise UsageError(f"this {self.method.name} was made for another setup: {difference}")

    def answer(
        self, observed: Observations, progress: Callable[[float], None] | None = None
    ) -> Answer:
        """Predict batch by batch, and validate the shape and values of each prediction.

        The method gets copies of the observations and the setup, so it cannot modify `observed`.

        Args:
            observed: The observations.
            progress: Called after each batch with the fraction of samples that are done.

        Returns:
            The predictions with their kind: images, classes, matrices or a posterior.

        Raises:
            InvalidAnswer: If a prediction has the wrong shape or is not finite.
        """
        batch_size = self.instance.batch_size
        if self.device.type != "cpu":
            batch_size = self.instance.gpu_batch_size or batch_size
        setup, answers = deepcopy(observed.setup), []
        seed = min(observed.seeds) if observed.seeds else int(torch.randint(MAX_GENERATED_SEED, ()))
        with reset_global_state(), _seed_generators(seed):
            for start in range(0, len(observed), batch_size):
                batch = observed[start : start + batch_size]
                copies = {
                    name: getattr(batch, name).to(self.device, copy=True)
                    for name in ("normalised", "mask", "reference")
                }
                answer = self._call_method(replace(batch, setup=setup, **copies))
                answers.append(answer.validate(len(batch), observed.setup))
                if progress:
                    progress((start + len(batch)) / len(observed))
        return concatenate_answers(answers)

    def answer_behind(
        self,
        completed: Answer,
        observed: Observations,
        progress: Callable[[float], None] | None = None,
    ) -> Answer:
        """Reconstruct from a completer's matrices. Posterior draws are reconstructed one by one.

        Args:
            completed: The completer's normalised matrices, or a posterior of them.
            observed: The observations that the completer was given.
            progress: Called after each batch with the fraction of samples that are done.

        Returns:
            The predictions, which are a posterior of images if `completed` is a posterior.

        Raises:
            InvalidAnswer: If a prediction is invalid, or that for a draw is not one image.
        """

        def reconstruct_matrices(matrices: Answer) -> Answer:
            mask = observed.setup.measurable.expand_as(matrices.array)
            return self.answer(replace(observed, normalised=matrices.array, mask=mask), progress)

        if not isinstance(completed, Posterior):
            return reconstruct_matrices(completed)
        draws = [reconstruct_matrices(draw) for draw in completed.split_draws()]
        if not all(isinstance(draw, Images) for draw in draws):
            raise InvalidAnswer("expected one image for each of the completer's draws")
        return Posterior(torch.stack([draw.array for draw in draws], dim=1))

    def to_bytes(self) -> bytes:
        """Serialise the fitted state.

        Returns:
            The pickle of `instance`, for `from_bytes`.
        """
        with self.method.code.activate():
            return serialise_state(self.instance)

    @classmethod
    def from_bytes(
        cls,
        method: ConfiguredMethod,
        content: bytes,
        device: torch.device = CPU,
        setup: SetupSpec | None = None,
        pickle_module: ModuleType = pickle,
    ) -> "Model":
        """Restore a model from its fitted state. Unpickling can run arbitrary code.

        Args:
            method: The method. Its `prediction_settings` may differ from those of the fit.
            content: What `to_bytes` returned.
            device: The device onto which tensors are loaded.
            setup: The definition of the setup on which the model was fitted.
            pickle_module: The module that unpickles `content`.

        Returns:
            The model, with the settings of `method`.
        """
        with method.code.activate():
            instance = deserialise_state(content, device, pickle_module)
            return cls(method, _apply_settings(instance, method), device, setup)

    def _call_method(self, batch: Observations) -> Answer:
        with self.method.code.activate():
            if isinstance(self.instance, Completer):
                return wrap_answer(self.instance.complete(batch), Matrices)
            assert isinstance(self.instance, Reconstructor)
            return wrap_answer(self.instance.reconstruct(batch), Images)


@dataclass(frozen=True)
class Pipeline:
    """A fitted completer, followed by a fitted reconstructor.

    Attributes:
        completer: The model that fills in the unobserved readings.
        reconstructor: The model that reconstructs from the completed matrices.
    """

    completer: Model
    reconstructor: Model

    @property
    def stages(self) -> list[Model]:
        """The completer and the reconstructor, in that order."""
        return [self.completer, self.reconstructor]

    def save(self, path: str | Path) -> None:
        """Write both models and their methods' source files as one file for `load_model`.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            UsageError: If `path` is one of the methods' source files, or cannot be written.
        """
        _save_stages(self.stages, path)

    def predict(self, observed: Observations) -> Tensor:
        """Complete the observed matrices, and reconstruct from them.

        Args:
            observed: n observations, as `eitbench.observe` returns them.

        Returns:
            The reconstructor's predictions, with the shapes of `Model.predict`.

        Raises:
            UsageError: If `observed` is of another setup than the models were fitted on.
        """
        self.completer.check_setup(observed)
        completed = self.completer.answer(observed)
        return self.reconstructor.answer_behind(completed, observed).array


def serialise_state(state: object) -> bytes:
    """Serialise with cloudpickle, which handles lambdas, inside torch, which remaps devices."""
    buffer = BytesIO()
    torch.save(state, buffer, pickle_module=cloudpickle, pickle_protocol=5)
    return buffer.getvalue()


def deserialise_state(
    content: bytes, device: torch.device = CPU, pickle_module: ModuleType = pickle
) -> Any:
    """Restore a serialised state, with its tensors on `device`."""
    return torch.load(BytesIO(content), device, pickle_module, weights_only=False)


def _save_stages(stages: list[Model], path: str | Path) -> None:
    path = Path(path).expanduser()
    check_output_path(path, [file for stage in stages for file in stage.method.source.paths])
    write_archive(path, [(stage.method, stage.to_bytes()) for stage in stages], stages[0].setup)


def _describe_difference(expected: Setup, actual: Setup) -> str | None:
    if (expected.shape, expected.elements) != (actual.shape, actual.elements):
        return (
            f"{expected.shape} readings and {expected.elements} elements, "
            f"where these have {actual.shape} and {actual.elements}"
        )
    is_equal = (
        np.allclose(expected.mesh.centroids, actual.mesh.centroids)
        and torch.equal(expected.measurable, actual.measurable)
        and torch.allclose(expected.background, actual.background)
    )
    return None if is_equal else "one with another mesh, or other electrodes or patterns"


def _apply_settings(instance: Method, method: ConfiguredMethod) -> Method:
    instance.settings = type(method.cls.settings)(**method.settings)
    return instance


@contextmanager
def _seed_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore their states on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            random.seed(seed)
            np.random.seed(seed % NUMPY_SEED_COUNT)
            torch.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
