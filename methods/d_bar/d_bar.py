"""The regularised D-bar method, with hyperparameters tuned on each task's validation split."""

from functools import cache
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import eitbench

from .boundary import Boundary
from .coordinate_descent import search_grid
from .dtn_estimation import DtnEstimator
from .equation import DbarEquation
from .scattering import ScatteringTransform, apply_cut_off

Radius = Annotated[float, Field(ge=1, le=10)]
Radii = Annotated[tuple[Radius, ...], Field(min_length=1)]
Candidates = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]


class DbarSettings(eitbench.Settings):
    """The discretisation, and the candidate values of each field of `Hyperparameters`."""

    integral_equation: bool = True  # if False, the scattering transform is t^exp
    modes: int = Field(16, ge=1, le=32)  # the highest Fourier order on the boundary
    step: float = Field(0.75, ge=0.25, le=1)  # the grid spacing in the k-plane
    radii: Radii = (2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8)
    cut_offs: Candidates = (2, 3, 5, 8, 13, 20, 30, 50, 80, 130, 200)
    model_errors: Candidates = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)
    spreads: Candidates = (0.01, 0.03, 0.1, 0.3, 1)  # of `prior_std`
    validation: PositiveInt = 24  # the number of validation samples for tuning


class Hyperparameters(NamedTuple):
    """The regularisation parameters that `fit` selects."""

    radius: float  # t(k) is truncated to |k| < radius
    cut_off: float  # in each direction, t(k) is truncated where |t(k)| first exceeds this
    model_error: float  # the standard deviation of a normalised reading, in addition to its noise
    prior_std: float  # the prior standard deviation of δΛ[0, 0]


class Dbar(eitbench.Reconstructor):
    """The D-bar method: a truncated scattering transform, and then the D-bar equation."""

    name = "d-bar"
    settings = DbarSettings()
    variants = {"exp": {"integral_equation": False}}
    deterministic = True

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        """Select the hyperparameters by coordinate descent on the validation error."""
        settings, mesh = self.settings, train.setup.mesh
        self.boundary = Boundary(mesh.nodes[mesh.boundary] @ [1, 1j], settings.modes)
        self.estimator = DtnEstimator(train.setup, self.boundary)
        tuner = eitbench.Tuner(train, context, settings.validation)
        self.bounds, self.image_size = tuner.bounds, train.images.shape[-1]

        @cache
        def estimate_changes(model_error: float, prior_std: float) -> list[np.ndarray]:
            return self.estimator.estimate_changes(tuner.observed, model_error, prior_std)

        def compute_errors(point: tuple[float, ...]) -> Tensor:
            radius, cut_off, model_error, prior_std = point
            dtn_changes = estimate_changes(model_error, prior_std)
            return tuner.errors(self._compute_images(dtn_changes, radius, cut_off))

        axes = settings.radii, settings.cut_offs, settings.model_errors, settings.spreads
        self.hyperparameters = Hyperparameters(*search_grid(tuner, axes, compute_errors))

    def reconstruct(self, observed: eitbench.Observations) -> Tensor:
        """Return conductivity images, shape (batch, 128, 128)."""
        radius, cut_off, model_error, prior_std = self.hyperparameters
        dtn_changes = self.estimator.estimate_changes(observed, model_error, prior_std)
        return self._compute_images(dtn_changes, radius, cut_off)

    def _compute_images(
        self, dtn_changes: list[np.ndarray], radius: float, cut_off: float
    ) -> Tensor:
        equation = DbarEquation(radius, self.settings.step, self.image_size)
        transform = ScatteringTransform(self.boundary, equation.k, self.settings.integral_equation)
        images = [
            equation.solve(apply_cut_off(transform(dtn_change), equation.k, cut_off))
            for dtn_change in dtn_changes
        ]
        return torch.from_numpy(np.stack(images)).float().clamp(*self.bounds)
