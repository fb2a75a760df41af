"""Interpolation from mesh elements to pixels, and from pixels to arbitrary points."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import Delaunay, KDTree
from torch import Tensor
from torch.nn.functional import grid_sample

from eitbench.domain.domain import Domain
from eitbench.domain.grids import IMAGE_PIXELS, IMAGE_SIZE, IMAGE_SPACING
from eitbench.domain.mesh import Mesh
from eitbench.physics.constants import Constant
from eitbench.physics.sparse import SparseMap
from eitbench.runtime.tensors import accept_numpy, disable_autocast, reject_complex

#: Up to this radius, all four pixels around a point lie inside the unit disk.
MAX_SAMPLING_RADIUS = 1 - 2**0.5 * IMAGE_SPACING
_NEAREST_INSIDE_CACHE: WeakKeyDictionary[Domain, Constant] = WeakKeyDictionary()


class Rasteriser:
    """Linear interpolation between element centroids, and nearest-neighbour outside their hull."""

    def __init__(self, mesh: Mesh, inside: np.ndarray) -> None:
        pixels = IMAGE_PIXELS.reshape(-1, 2)
        triangulation = Delaunay(mesh.centroids)
        simplex_indices = triangulation.find_simplex(pixels)
        affine = triangulation.transform[simplex_indices]
        barycentric = np.einsum("pij,pj->pi", affine[:, :2], pixels - affine[:, 2])
        weights = np.column_stack([barycentric, 1 - barycentric.sum(1)])
        elements = triangulation.simplices[simplex_indices].astype(int)

        is_outside_hull = simplex_indices < 0
        _, nearest_elements = KDTree(mesh.centroids).query(pixels[is_outside_hull])
        elements[is_outside_hull] = nearest_elements[:, None]
        weights[is_outside_hull] = 1, 0, 0
        weights[~inside.ravel()] = 0
        row_starts = np.arange(0, elements.size + 1, elements.shape[1])
        self._map = SparseMap(csr_array((weights.ravel(), elements.ravel(), row_starts)))

    def __call__(self, conductivity: Tensor) -> Tensor:
        """Map (batch, elements) to (batch, 128, 128)."""
        return self._map(conductivity.T).T.contiguous().view(-1, IMAGE_SIZE, IMAGE_SIZE)


@reject_complex
@accept_numpy
def sample_images(
    images: Tensor, points: Tensor, turn: Tensor | None = None, domain: Domain | None = None
) -> Tensor:
    """Sample images at points by bilinear interpolation.

    The zero pixels outside the domain never contribute: a point near the boundary takes the value
    of the nearest pixels inside.

    Args:
        images: Images of shape (batch, 128, 128) on [-1, 1]², with row 0 at the top.
        points: The (x, y) coordinates, of shape (n, 2) or (batch, n, 2).
        turn: Orthogonal matrices of shape (batch, 2, 2). If given, the images are sampled at
            `points @ turn`.
        domain: The domain of the images. The default is the unit disk.

    Returns:
        The sampled values, of shape (batch, n).

    Raises:
        ValueError: If an argument is complex.
    """
    if domain is None or domain.outline.is_circle:
        # The lower bound changes no value, and keeps the gradient finite at the origin.
        radii = points.norm(dim=-1, keepdim=True).clamp(min=IMAGE_SPACING)
        points = points * (MAX_SAMPLING_RADIUS / radii).clamp(max=1)
    else:
        images = images.flatten(1)[:, _get_nearest_inside(domain).like(images)]
    if turn is None:
        turn = torch.eye(2, dtype=points.dtype, device=points.device).repeat(len(images), 1, 1)
    with disable_autocast(images):
        to_grid = torch.stack([turn[..., 0], -turn[..., 1]], dim=-1)  # row indices run along −y
        grid = (to_grid.mT @ points.mT).mT  # transposed, as BLAS is slow with only two columns
    return grid_sample(images[:, None], grid[:, None], align_corners=True)[:, 0, 0]


def _get_nearest_inside(domain: Domain) -> Constant:
    if domain not in _NEAREST_INSIDE_CACHE:
        _NEAREST_INSIDE_CACHE[domain] = Constant(domain.nearest_inside)
    return _NEAREST_INSIDE_CACHE[domain]
