"""Detection of automatic differentiation, which selects between two sets of kernels.

Untracked tensors use in-place operations, NumPy's BLAS and `embedding_bag`. Tracked tensors run
the same algorithms with out-of-place operations, which torch differentiates to any order.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd import forward_ad


def is_transformed(tensor: Tensor) -> bool:
    """Return whether operations on `tensor` run under `torch.func`, vmap or forward-mode AD."""
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(tensor)  # autograd's own vectorisation
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_tracked(tensor: Tensor) -> bool:
    """Return whether autograd or a function transform tracks operations on `tensor`."""
    return (tensor.requires_grad and torch.is_grad_enabled()) or is_transformed(tensor)


def carries_derivative(value: object) -> bool:
    """Return whether `value` is itself a tracked tensor, and not a constant inside a transform."""
    if not isinstance(value, Tensor):
        return False
    return (
        torch.func.debug_unwrap(value) is not value
        or (value.requires_grad and torch.is_grad_enabled())
        or forward_ad.unpack_dual(value).tangent is not None
    )


@contextmanager
def suspend_transforms() -> Iterator[None]:
    """Create ordinary tensors, which can be cached beyond inference mode or a transform."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        yield


def read_values(value: ArrayLike | Tensor) -> np.ndarray:
    """Return a float64 copy of the values of an array or tensor, without any derivative.

    Raises:
        ValueError: If `value` is batched by `vmap`, and so has no single value.
    """
    if not isinstance(value, Tensor):
        return np.array(value, float)
    with suspend_transforms():
        unwrapped = torch.func.debug_unwrap(value)
        if unwrapped.shape != value.shape:
            raise ValueError("cannot vmap over the parameters of a setup: use a loop instead")
        return unwrapped.detach().to("cpu", torch.float64).numpy().copy()
