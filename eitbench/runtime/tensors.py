"""Argument conversion and validation for array functions. Importing this does not load torch."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Parameters = ParamSpec("Parameters")
ReturnType = TypeVar("ReturnType")


def accept_numpy(function: Callable[Parameters, ReturnType]) -> Callable[Parameters, ReturnType]:
    """Decorate `function` so that NumPy array arguments are converted to tensors."""

    @wraps(function)
    def call_with_tensors(*args: Any, **kwargs: Any) -> ReturnType:
        converted = {name: _convert_array(value) for name, value in kwargs.items()}
        return function(*map(_convert_array, args), **converted)

    return call_with_tensors


def reject_complex(function: Callable[Parameters, ReturnType]) -> Callable[Parameters, ReturnType]:
    """Decorate `function` so that a complex argument raises a `ValueError` that names it."""

    @wraps(function)
    def call_with_real_arguments(*args: Any, **kwargs: Any) -> ReturnType:
        if _is_complex((*args, *kwargs.values())):
            check_real(**inspect.signature(function).bind(*args, **kwargs).arguments)
        return function(*args, **kwargs)

    return call_with_real_arguments


def check_real(**arguments: Any) -> None:
    """Raise a `ValueError` for the first argument that is or contains a complex number."""
    for name, value in arguments.items():
        if _is_complex(value):
            raise ValueError(
                f"{name} is complex, but must be real: eitbench does not model complex "
                "admittivities. Pass the real part or the magnitude explicitly"
            )


def disable_autocast(tensor: "Tensor") -> AbstractContextManager:
    """Return a context in which operations on the device of `tensor` keep their input dtype."""
    import torch

    device_type = tensor.device.type
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return torch.autocast(device_type, enabled=False)
    return nullcontext()


def _is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_complex, value))
    dtype = getattr(value, "dtype", None)
    if dtype is None:
        return isinstance(value, complex)
    return getattr(dtype, "is_complex", False) or getattr(dtype, "kind", None) == "c"


def _convert_array(value: Any) -> Any:
    if not hasattr(value, "__array_interface__"):
        return value
    import torch

    # torch needs a writable array without negative strides, which the copy guarantees.
    return torch.as_tensor(value.copy())
