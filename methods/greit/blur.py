"""GREIT's desired images: a point target is to appear as a disc with a soft edge."""

import torch
from torch import Tensor

EDGE_WIDTH = 0.15  # of the edge's sigmoid, as a fraction of the radius
PADDED_SIDE = 192  # pixels; the margin keeps the convolution from wrapping around


def blur_images(images: Tensor, inside: Tensor, radius: float) -> Tensor:
    """Average around each pixel, over the part of a disc that lies `inside` the domain.

    The images are (…, side, side), on [-1, 1]², and zero outside the domain.
    """
    side, inside = len(inside), inside.to(images.device)
    offsets = torch.fft.fftfreq(PADDED_SIDE, device=images.device) * PADDED_SIDE * 2 / (side - 1)
    distance = torch.hypot(offsets[:, None], offsets)
    disc = torch.fft.rfft2(torch.sigmoid((1 - distance / radius) / EDGE_WIDTH))

    def convolve_disc(planes: Tensor) -> Tensor:
        spectra = torch.fft.rfft2(planes, s=(PADDED_SIDE, PADDED_SIDE))
        return torch.fft.irfft2(spectra * disc)[..., :side, :side]

    return (convolve_disc(images) / convolve_disc(inside.float())).where(inside, 0)
