"""Reconstruction by a benchmark method: a fitted model, or one fitted for the user's geometry."""

from pathlib import Path

import numpy as np
import torch

from eitbench.errors import MethodFailed, UsageError, format_traceback
from eitbench.evaluation.answers import Images, get_point_estimate
from eitbench.imaging.inversion.setup_mapping import build_canonical_spec, map_setups
from eitbench.imaging.model.forward_model import ForwardModel
from eitbench.imaging.model.linear_problem import LinearProblem
from eitbench.interface.observations import Observations
from eitbench.loading.entries import resolve_entry
from eitbench.models.loader import load_model
from eitbench.models.model import Model, Pipeline
from eitbench.runner.api import fit
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Dataset, Mask, Phantoms, Task

DEFAULT_NOISE = 0.005
NOISE_FLOOR = 0.25  # fitted to the instrument of KTC2023
COMPLETER_TRAINING_RATE = 0.75  # the fraction of readings that one lost electrode of 16 leaves
FRAME_CHUNK_SIZE = 100
MODEL_SUFFIX = ".model"


class BenchmarkMethod:
    """The reconstructor or pipeline that the user selects with `--method`.

    Attributes:
        name: The entry's name.
    """

    def __init__(
        self, method: str | Path | Model | Pipeline, preset: str, workspace: str | Path | None
    ) -> None:
        if isinstance(method, str | Path) and Path(method).suffix == MODEL_SUFFIX:
            method = load_model(method)
        self._method, self._preset, self._workspace = method, preset, workspace
        if isinstance(method, Model | Pipeline):
            stages = [stage.method for stage in method.stages]
        else:
            entry = resolve_entry(method, preset)
            stages, self._is_network = list(entry.methods), entry.preset is not None
        self.name = "+".join(stage.name for stage in stages)
        self._is_pipeline = len(stages) > 1
        if stages[-1].cls.kind == "completer":
            raise UsageError(
                f"--method {self.name} is a completer, which returns no images: "
                f"add a reconstructor, as in {self.name}+irgn"
            )

    def reconstruct_images(
        self, geometry: SetupSpec, problem: LinearProblem, changes: np.ndarray, noise: float | None
    ) -> np.ndarray:
        """Apply the method to the (frames, readings) changes of all readings, in model units.

        A reconstructor receives the excluded readings as they are imputed in `changes`, whereas a
        pipeline completes them itself.
        """
        model = problem.model
        if not model.patterns.is_bipolar.all():
            raise UsageError(
                f"{self.name} needs currents between pairs of electrodes: omit --method"
            )
        noise = DEFAULT_NOISE if noise is None else noise
        fitted = self._obtain_fit(geometry, model, noise)
        spec = fitted.stages[-1].setup
        assert spec is not None
        setup = build_setup(spec)
        patterns = model.patterns
        if self._is_pipeline:
            patterns, changes = problem.patterns, changes[:, problem.is_used]
        mapping = map_setups(geometry, patterns, spec, setup.measurable.numpy(), self.name)
        reference = build_setup(spec, fine=True).background

        images = np.empty((len(changes), *setup.inside.shape), np.float32)
        for start in range(0, len(changes), FRAME_CHUNK_SIZE):
            matrices = mapping.build_matrices(changes[start : start + FRAME_CHUNK_SIZE])
            values = reference + torch.from_numpy(matrices).contiguous()
            mask = torch.from_numpy(mapping.is_measured).expand_as(values)
            normalised = setup.normalise(values, reference).where(mask, 0).float()
            seeds = range(start, start + len(values))
            observed = Observations(normalised, mask, reference.float(), noise, setup, seeds)
            for frame, image in enumerate(self._predict_images(fitted, observed), start):
                images[frame] = mapping.isometry.restore_image(image, model)
        return images

    def _obtain_fit(
        self, geometry: SetupSpec, model: ForwardModel, noise: float
    ) -> Model | Pipeline:
        if isinstance(self._method, Model | Pipeline):
            return self._method
        spec = build_canonical_spec(geometry, model.patterns, NOISE_FLOOR)
        # A network assumes its training noise. Other methods read the level from the observations.
        task = _make_training_task(
            spec, noise if self._is_network else DEFAULT_NOISE, self._is_network
        )
        if self._is_pipeline:
            task = task.replace_fields(mask=Mask(kind="random", rate=COMPLETER_TRAINING_RATE))
        return fit(task, self._method, preset=self._preset, workspace=self._workspace)

    def _predict_images(self, fitted: Model | Pipeline, observed: Observations) -> np.ndarray:
        first, *later_stages = fitted.stages
        try:
            prediction = first.answer(observed)
            for stage in later_stages:
                prediction = stage.answer_behind(prediction, observed)
            prediction = get_point_estimate(prediction)
        except Exception as error:
            raise MethodFailed(format_traceback(error)) from None
        if not isinstance(prediction, Images):
            raise UsageError(f"--method {self.name} returns {prediction.name}, expected images")
        return prediction.array.numpy()


def _make_training_task(setup: SetupSpec, noise: float, is_network: bool) -> Task:
    """Simulate plastic and metal inclusions in water. Only networks need many samples."""
    dataset = Dataset(
        name="tank",
        seed=0,
        setup=setup,
        fine=True,
        phantoms=Phantoms(family="tank"),
        symmetric=True,
        train=8000 if is_network else 1000,
        validation=200 if is_network else 50,
        test=1,
    )
    return Task(name="your-tank", dataset=dataset, noise=noise, metric="contrast")
