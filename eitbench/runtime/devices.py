"""Selection of the torch device on which a computation runs."""

from functools import cache

import torch

from eitbench.errors import UsageError

HOST_DEVICE_TYPES: tuple[str, ...] = ("cpu",)


@cache
def is_gpu_usable() -> bool:
    """Return whether a kernel runs on the default GPU.

    `torch.cuda.is_available()` only counts devices. It is also true for a GPU whose architecture
    the installed torch build does not support, on which the first kernel fails.

    Raises:
        RuntimeError: The GPU has no free memory, which says nothing about its architecture.
    """
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        if "out of memory" in str(error):
            raise
        return False
    return True


def resolve_device(name: str | torch.device) -> torch.device:
    """Return the device that a user named, such as "cpu", "cuda" or "cuda:1".

    Raises:
        UsageError: The name is not that of the CPU or of a usable GPU.
    """
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise UsageError(f'device must be "cpu", "cuda" or "cuda:INDEX", not {name!r}')
    if device.type == "cuda" and not is_gpu_usable():
        raise UsageError(
            f"device {str(device)!r} is not usable: torch {torch.__version__} finds no GPU that it "
            'supports. Install a torch build for this GPU, or use the device "cpu"'
        )
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"device {str(device)!r} does not exist: the GPU count is {torch.cuda.device_count()}"
        )
    return device


def is_on_host(tensor: torch.Tensor) -> bool:
    """Return whether reading the tensor's values is free, so that shapes may depend on them.

    On a GPU, reading a value waits for all queued kernels and prevents CUDA graph capture, so
    code there works on padded batches of a static shape.
    """
    return tensor.device.type in HOST_DEVICE_TYPES
