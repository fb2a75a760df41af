"""Closed-form baselines: fit a joint Gaussian, then condition on the observed readings."""

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

import eitbench

JITTERS = 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6
ENCODING_CHUNK_SIZE = 500
UNEXPLAINED_RANK = 256  # of the part of log σ that is independent of the matrices


class GaussianSettings(eitbench.Settings):
    rank: PositiveInt = 256  # principal components of the log matrices
    entries: PositiveInt = 2048  # more observed readings than this are averaged into as many pools
    validation: PositiveInt = 50  # the number of samples on which the jitter is chosen


class ImageSettings(GaussianSettings):
    draws: NonNegativeInt = 0  # from the posterior; 0 for its mean


class Gaussian(eitbench.Reconstructor):
    """The conditional mean of log-conductivity under a Gaussian fitted to the training set."""

    name = "gaussian"
    settings = ImageSettings()
    variants = {"posterior": {"draws": 16}}
    deterministic = True

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        self.model = model = eitbench.GaussianModel(train, self.settings.rank)
        logs = train.conductivity.log()
        self.mean = logs.mean(0)
        self.bounds = float(logs.min()), float(logs.max())
        # The codes have unit covariance, so their covariance with log σ is the regression matrix.
        codes = torch.cat(
            [model.encode(chunk) for chunk in train.normalised.split(ENCODING_CHUNK_SIZE)]
        )
        self.loadings = codes.T @ (logs - self.mean) / len(train)
        if self.settings.draws:
            unexplained = (logs - self.mean - codes @ self.loadings) / len(train) ** 0.5
            _, scales, directions = torch.svd_lowrank(
                unexplained, min(UNEXPLAINED_RANK, len(train))
            )
            self.unexplained = (directions * scales).T
        held_out = train.validation.batch(slice(self.settings.validation))

        def compute_error(jitter: float) -> float:
            images = train.setup.to_image(self._estimate_mean(held_out.observed, jitter))
            return float(train.error(images, held_out.images).mean())

        self.jitter = min(JITTERS, key=compute_error)

    def reconstruct(self, observed: eitbench.Observations) -> Tensor | eitbench.Posterior:
        if draws := self.settings.draws:
            codes = self.model.draw(observed, draws, self.jitter, self.settings.entries)
            unexplained = observed.randn(draws, len(self.unexplained)) @ self.unexplained
            return eitbench.Posterior(self._to_conductivity(codes @ self.loadings + unexplained))
        return self._estimate_mean(observed, self.jitter)

    def _estimate_mean(self, observed: eitbench.Observations, jitter: float) -> Tensor:
        code = self.model.condition(observed, jitter, self.settings.entries)
        return self._to_conductivity(code @ self.loadings)

    def _to_conductivity(self, change: Tensor) -> Tensor:
        return (self.mean + change).clamp(*self.bounds).exp()


class GaussianCompletion(eitbench.Completer):
    """The conditional mean of the log matrix under a Gaussian fitted to the training set."""

    name = "gaussian-completion"
    settings = GaussianSettings()
    deterministic = True

    def fit(self, train: eitbench.TrainingSet, context: eitbench.Context) -> None:
        self.model = eitbench.GaussianModel(train, self.settings.rank)
        held_out = train.validation.batch(slice(self.settings.validation))

        def compute_error(jitter: float) -> float:
            matrices = self._estimate_mean(held_out.observed, jitter).where(
                train.setup.measurable, 1
            )
            return float(eitbench.relative_error(matrices, held_out.normalised).mean())

        self.jitter = min(JITTERS, key=compute_error)

    def complete(self, observed: eitbench.Observations) -> Tensor:
        return self._estimate_mean(observed, self.jitter)

    def _estimate_mean(self, observed: eitbench.Observations, jitter: float) -> Tensor:
        code = self.model.condition(observed, jitter, self.settings.entries)
        return (
            self.model.decode(code).exp() if observed.noise else self.model.filled(observed, code)
        )
