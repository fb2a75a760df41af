import torch

from methods.iae_net.fourier import Fourier
from methods.iae_net.network import FourierLayer


def test_fourier_matches_fft():
    x, changed = torch.randn(3, 8, 8, 5), torch.randn(3, 8, 8, 5, dtype=torch.complex64)
    fourier = Fourier(8, torch.arange(8), torch.arange(8))
    spectrum = torch.fft.fft2(x, dim=(1, 2), norm="ortho")
    torch.testing.assert_close(fourier(x), torch.cat([spectrum.real, spectrum.imag], dim=3))
    torch.testing.assert_close(
        fourier.inverse(torch.cat([changed.real, changed.imag], dim=3)),
        torch.fft.ifft2(changed, dim=(1, 2), norm="ortho").real,
    )


def test_fourier_layer_multiplies_low_frequencies():
    x, layer = torch.randn(2, 8, 8, 4), FourierLayer(side=8, width=4, modes=3)
    weights = torch.complex(*layer.weights.chunk(2, dim=2)).unflatten(0, (6, 3))
    spectrum, rows = torch.fft.rfft2(x, dim=(1, 2)), torch.arange(-3, 3)
    mixed = torch.zeros_like(spectrum)
    mixed[:, rows, :3] = torch.einsum("brci,rcio->brco", spectrum[:, rows, :3], weights)
    torch.testing.assert_close(layer(x), layer.bypass(x) + torch.fft.irfft2(mixed, dim=(1, 2)))
