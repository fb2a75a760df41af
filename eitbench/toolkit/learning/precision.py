"""Mixed precision with bfloat16, on hardware that supports it natively."""

import torch


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device has instructions for it, and float32 otherwise."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if is_native else torch.float32


def autocast(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Run matrix products in bfloat16, unless the device would have to emulate it.

    Args:
        device: The device of the computation.
        enabled: If false, autocast is turned off within the context.

    Returns:
        A context manager.
    """
    enabled = enabled and get_fast_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
