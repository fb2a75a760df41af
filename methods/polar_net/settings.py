"""The settings and presets of `polar-net` and `polar-completion`."""

from pydantic import NonNegativeInt, PositiveInt

import eitbench


class PolarSettings(eitbench.TrainingSettings):
    cuda_graph: bool = True
    width: PositiveInt = 128
    blocks: PositiveInt = 6
    gaussian_rank: NonNegativeInt = 192  # of the completion that fills the gaps; 0 for none
    whiten: bool = True
    views: PositiveInt = 8  # rotated and reflected copies for test-time augmentation


class CorrectedSettings(PolarSettings):
    short_steps: PositiveInt = 2500  # the limit on `steps` where the fit could overfit
    rounds: NonNegativeInt = 3  # corrections through the solver
    corrector_width: PositiveInt = 128
    corrector_blocks: PositiveInt = 4
    corrected: PositiveInt = 8  # the samples of each training batch that are corrected
    readings: NonNegativeInt = 160  # in a Gauss–Newton update; 0 disables the solver
    posterior: bool = False  # train with the CRPS, and predict draws
    draws: PositiveInt = 16


SHARED = {"optimiser": "muon", "rate": 4e-3, "weight_decay": 0.1, "checks": 4}
QUICK = {"steps": 1000, "batch": 32, "blocks": 4, "views": 4, "simulations": 6000}
STANDARD = {"steps": 7000, "batch": 48, "simulations": 24_000}
PRESETS = {"quick": SHARED | QUICK, "standard": SHARED | STANDARD}
COMPLETION_PRESETS = {
    "quick": SHARED | {"steps": 1700, "batch": 48},
    "standard": SHARED | {"steps": 6000, "batch": 64, "width": 192, "blocks": 8},
}
