"""Calibration of an instrument's units against the forward model."""

import numpy as np

from eitbench.runtime.tensors import reject_complex


@reject_complex
def fit_least_squares_gain(model: np.ndarray, measured: np.ndarray) -> float:
    """Return the scalar g that minimises ‖g · model − measured‖²."""
    return float((model * measured).sum() / (model * model).sum())
