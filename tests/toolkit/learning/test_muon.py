import pytest
import torch

from eitbench.toolkit.learning.muon import Muon, orthogonalise_matrices
from eitbench.toolkit.learning.products import compute_gram

SHAPES = [(24, 24), (24, 40), (24, 200), (200, 24), (80, 80), (80, 400)]


def make_matrices(values, rows, columns):
    left, _, right = torch.linalg.svd(torch.randn(3, rows, columns), full_matrices=False)
    return left * values @ right


@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_orthogonalise_matrices_applies_polynomial_to_singular_values(rows, columns):
    matrices = make_matrices(torch.logspace(0, -4, min(rows, columns)), rows, columns)
    left, s, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    s = s / s.norm(dim=1, keepdim=True)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    expected = left * s[:, None] @ right
    assert torch.linalg.matrix_norm(orthogonalise_matrices(matrices) - expected, ord=2).max() < 0.02


@pytest.mark.parametrize(("rows", "columns"), SHAPES[:4])
def test_orthogonalise_matrices_converges_in_bfloat16(rows, columns):
    matrices = make_matrices(torch.logspace(0, -2, min(rows, columns)), rows, columns)
    values = torch.linalg.svdvals(orthogonalise_matrices(matrices.bfloat16()).float())
    assert 0.6 < values.min() < values.max() < 1.3


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_updates_kernel_as_torch_updates_matrix(layout):
    start = torch.randn(16, 8, 3, 3)
    kernel, matrix = start.clone(memory_format=layout), start.flatten(1).clone()
    muon = Muon([kernel], lr=0.1, weight_decay=0.1, dtype=torch.float32)
    torch_muon = torch.optim.Muon(
        [matrix], lr=0.1, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    for gradient in torch.randn(3, *start.shape):
        kernel.grad, matrix.grad = gradient.clone(memory_format=layout), gradient.flatten(1).clone()
        muon.step()
        torch_muon.step()
    step_norm = (matrix - start.flatten(1)).norm()
    assert (kernel.flatten(1) - matrix).norm() < 0.05 * step_norm  # torch's works in bfloat16


def test_compute_gram_is_differentiable():
    rows = torch.randn(2, 80, 5, requires_grad=True)
    compute_gram(rows).diagonal(dim1=1, dim2=2).sum().backward()
    torch.testing.assert_close(rows.grad, 2 * rows)
