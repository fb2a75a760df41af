"""Total variation on a mesh: the sum over inner edges of their length times the jump across."""

import numpy as np
import torch
from torch import Tensor, nn

import eitbench


class Variation(nn.Module):
    """Values on edges are kept for each side of each element, as (…, 3, elements).

    An inner edge thus appears twice. A side on the boundary has no jump and no length.
    """

    lengths: Tensor
    _neighbour_indices: Tensor

    def __init__(self, mesh: eitbench.Mesh) -> None:
        super().__init__()
        elements = len(mesh.triangles)
        neighbour_indices, lengths = np.tile(np.arange(elements), (3, 1)), np.zeros((3, elements))
        for element, neighbour in mesh.neighbours.T, mesh.neighbours.T[::-1]:
            corners = mesh.triangles[element]
            shared = (corners[:, :, None] == mesh.triangles[neighbour][:, None]).any(2)
            start, end = corners[shared].reshape(-1, 2).T
            side = shared.argmin(1)  # numbered after the corner that it faces
            neighbour_indices[side, element] = neighbour
            lengths[side, element] = np.linalg.norm(mesh.nodes[start] - mesh.nodes[end], axis=1)
        self.register_buffer("_neighbour_indices", torch.from_numpy(neighbour_indices.ravel()))
        self.register_buffer("lengths", torch.from_numpy(lengths).float())

    def compute_jumps(self, values: Tensor) -> Tensor:
        """Subtract its three neighbours' values from each element's, given as (…, elements)."""
        neighbours = values.gather(-1, self._neighbour_indices.expand(*values.shape[:-1], -1))
        return values[..., None, :] - neighbours.unflatten(-1, (3, -1))

    def compute_total(self, values: Tensor) -> Tensor:
        """Return the total variation of (…, elements) values."""
        return (self.lengths * self.compute_jumps(values).abs()).sum((-2, -1)) / 2
