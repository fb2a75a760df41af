"""The 2D Fourier transform as two matrix products.

On grids this small that is several times faster than an FFT, which has no bfloat16 kernels and
needs the channels first.
"""

import torch
from torch import Tensor, nn


class Fourier(nn.Module):
    """The orthonormal transform of (batch, side, side, channels), at selected frequencies.

    The frequencies are `rows` × `columns`.
    A spectrum has twice the channels: the real parts, then the imaginary ones.
    """

    row_transform: Tensor
    column_transform: Tensor

    def __init__(self, side: int, rows: Tensor, columns: Tensor) -> None:
        super().__init__()
        dft_matrix = torch.fft.fft(torch.eye(side), norm="ortho")

        def split_real_imaginary(matrix: Tensor) -> Tensor:
            return torch.view_as_real(matrix).transpose(1, 2).flatten(0, 1)

        self.register_buffer("row_transform", split_real_imaginary(dft_matrix[rows]))
        self.register_buffer(
            "column_transform",
            split_real_imaginary(torch.cat([dft_matrix, 1j * dft_matrix], dim=1)[columns]),
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, side, _, channels = x.shape
        x = _multiply_batch(self.row_transform, x.flatten(2))
        x = _multiply_batch(self.column_transform, x.view(-1, 2 * side, channels))
        return x.view(batch, len(self.row_transform) // 2, -1, 2 * channels)

    def inverse(self, spectrum: Tensor) -> Tensor:
        """Return the real part of the inverse transform, with all other frequencies at zero."""
        batch, rows, columns, _ = spectrum.shape
        x = _multiply_batch(
            self.column_transform.T, spectrum.reshape(batch * rows, 2 * columns, -1)
        )
        x = _multiply_batch(self.row_transform.T, x.view(batch, 2 * rows, -1))
        return x.unflatten(2, (x.shape[1], -1))


def _multiply_batch(matrix: Tensor, batch: Tensor) -> Tensor:
    # `matrix @ batch` would transpose and copy the whole batch.
    return torch.bmm(matrix.expand(len(batch), -1, -1), batch)
