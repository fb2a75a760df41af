"""Conversion between images and their square patches, with the channels last.

torch's `pixel_unshuffle` and `pixel_shuffle` are equivalent, but copy one number at a time.
"""

import math

from torch import Tensor


def to_patches(images: Tensor, side: int) -> Tensor:
    """Fold each square patch of an image into the channels of one pixel.

    Args:
        images: (batch, channels, rows, columns).
        side: The side of a patch, in pixels.

    Returns:
        The patches, (batch, rows / side, columns / side, channels · side²).
    """
    patches = images.unfold(2, side, side).unfold(3, side, side)
    return patches.movedim(1, 3).contiguous().flatten(3)


def from_patches(patches: Tensor) -> Tensor:
    """Invert `to_patches` for an image with one channel.

    Args:
        patches: (batch, rows, columns, side²).

    Returns:
        The images, (batch, rows · side, columns · side).
    """
    batch_size, rows, columns, area = patches.shape
    side = math.isqrt(area)
    strips = patches.unflatten(3, (side, side)).transpose(2, 3)
    return strips.reshape(batch_size, rows * side, columns * side)
