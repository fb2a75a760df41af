"""Arrays that are fixed for a setup, converted on demand to a tensor's device and dtype."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from eitbench.physics.autodiff import read_values, suspend_transforms


class Constant:
    """An array with one cached tensor for each device and dtype, so that it is copied once."""

    def __init__(self, array: np.ndarray | Tensor) -> None:
        self._array = np.ascontiguousarray(array)
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def like(self, other: Tensor) -> Tensor:
        """Return the array on the device of `other`, and in its dtype if the array holds floats."""
        key = other.device, other.dtype
        if key not in self._copies:
            dtype = other.dtype if self._array.dtype.kind == "f" else None
            with suspend_transforms():
                self._copies[key] = torch.tensor(self._array, dtype=dtype, device=other.device)
        return self._copies[key]

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Constant, (self._array,)  # the cached copies belong to this process's devices


class TrackedTensor:
    """A tensor with an autograd history, behind the interface of `Constant`.

    A deep copy keeps the history. A pickle keeps the values only, as that of any tensor does.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def like(self, other: Tensor) -> Tensor:
        """Return the tensor on the device and in the dtype of `other`."""
        return self.tensor.to(other.device, other.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        return Constant, (read_values(self.tensor),)
