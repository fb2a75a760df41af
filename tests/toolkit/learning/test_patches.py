import pytest
import torch
from torch.nn import functional

import eitbench


@pytest.mark.parametrize("side", [1, 4])
def test_patches_equal_pixel_shuffle_with_channels_last(side):
    images = torch.randn(2, 3, 8, 12)
    expected = functional.pixel_unshuffle(images, side).movedim(1, 3)
    assert torch.equal(eitbench.to_patches(images, side), expected)
    assert torch.equal(eitbench.from_patches(expected[..., : side**2]), images[:, 0])
