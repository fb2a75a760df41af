"""Transformations of observed readings that several methods use as input features."""

import torch
from torch import Tensor

from eitbench.interface.observations import Observations

LOG_FLOOR = 0.05


def clamped_log(normalised: Tensor) -> Tensor:
    """Take the logarithm of readings, which noise and completers can make zero or negative.

    Args:
        normalised: Normalised readings, of any shape.

    Returns:
        log(max(normalised, 0.05)).
    """
    return normalised.clamp(min=LOG_FLOOR).log_()


def symmetrised(observed: Observations, places: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Average each reading [i, j] with [j, i], which measures the same on a reciprocal setup.

    Args:
        observed: A batch of observations.
        places: Row-major indices into the matrix, (n,) or (batch, n). The default is all entries.

    Returns:
        The mean of the observed normalised readings, which is zero if there are none, and their
        count. Both are (batch, receivers, sources), or (batch, n) with `places`.
    """
    totals = _add_transpose(observed.normalised, observed.setup.reciprocal, places)
    counts = count_readings(observed, places).float()
    return totals / counts.clamp(min=1), counts


def count_readings(observed: Observations, flat_indices: Tensor | None) -> Tensor:
    """Return the counts of `symmetrised` alone, as bytes."""
    return _add_transpose(observed.mask.view(torch.uint8), observed.setup.reciprocal, flat_indices)


def whitening(samples: Tensor, floor: float = 1e-5) -> Tensor:
    """Compute the matrix W for which centred `samples @ W` has about the identity as covariance.

    W = V (Λ + floor · λ_max)^(−1/2), for the eigendecomposition V Λ Vᵀ of the covariance.

    Args:
        samples: (n, features).
        floor: The regularisation of small variances, relative to the largest.

    Returns:
        W, (features, features), in float32.
    """
    variances, directions = torch.linalg.eigh(torch.atleast_2d(samples.double().T.cov()))
    return (directions * (variances.clamp(min=0) + floor * variances[-1]).rsqrt()).float()


def _add_transpose(matrices: Tensor, is_reciprocal: bool, flat_indices: Tensor | None) -> Tensor:
    """Return M + Mᵀ on a reciprocal setup and M otherwise, at `flat_indices` if they are given."""
    if flat_indices is None:
        return matrices + matrices.mT if is_reciprocal else matrices
    batch_size, side, _ = matrices.shape
    flat = matrices.flatten(1)
    values = flat.gather(1, flat_indices.expand(batch_size, -1))
    if not is_reciprocal:
        return values
    rows, columns = flat_indices // side, flat_indices % side
    return values.add_(flat.gather(1, (columns * side + rows).expand(batch_size, -1)))
