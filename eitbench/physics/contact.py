"""The contact terms of the complete electrode model, with one additional node for each electrode.

A *contact* is the part of one boundary edge that one electrode covers. Its energy ∫ (u − U)² / z ds
is a quadratic form in the potentials u of the edge's two nodes and the potential U of the
electrode, so it is assembled like an element with three nodes.
"""

from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from eitbench.domain.domain import Domain
from eitbench.physics.autodiff import read_values

Array = TypeVar("Array", np.ndarray, Tensor)

# At the coordinate t of an edge, u − U = (1 − t) u₀ + t u₁ − U. These are the coefficients of 1, t
# and t² in the matrix of its square.
ENERGY_COEFFICIENTS = [
    [[1, 0, -1], [0, 0, 0], [-1, 0, 1]],
    [[-2, 1, 1], [1, 0, -1], [1, -1, 0]],
    [[1, -1, 0], [-1, 1, 0], [0, 0, 0]],
]


class Contacts(NamedTuple):
    """The contact elements of all electrodes."""

    nodes: np.ndarray  # (contacts, 3): electrode l is the node with the index len(mesh.nodes) + l
    matrices: Tensor  # (contacts, 3, 3)


def compute_contacts(
    domain: Domain, centres: Tensor, widths: Tensor, impedances: Tensor
) -> Contacts:
    """Integrate exactly over electrodes whose parameters are float64 vectors on the CPU."""
    mesh, positions = domain.mesh, domain.boundary_places
    edge_nodes = np.column_stack([mesh.boundary, np.roll(mesh.boundary, -1)])
    edge_spans = torch.tensor(wrap_angles(np.roll(positions, -1) - positions))
    edge_lengths = torch.tensor(mesh.nodes[edge_nodes]).diff(dim=1).norm(dim=(1, 2))

    # An electrode covers the interval [start, end] of an edge's coordinate t in [0, 1].
    offsets = wrap_angles(centres[:, None] - torch.tensor(positions))
    half_widths = widths[:, None] / 2 * edge_spans.sign()
    start, has_start = _clip_to_edges((offsets - half_widths) / edge_spans)
    end, has_end = _clip_to_edges((offsets + half_widths) / edge_spans)
    electrodes, edges = np.nonzero((read_values(end - start) > 0) | has_start | has_end)

    weights = edge_lengths / impedances[:, None]
    moments = torch.stack([weights * (end**n - start**n) / n for n in (1, 2, 3)], dim=2)
    coefficients = torch.tensor(ENERGY_COEFFICIENTS, dtype=torch.float64)
    return Contacts(
        np.column_stack([edge_nodes[edges], len(mesh.nodes) + electrodes]),
        torch.tensordot(moments[electrodes, edges], coefficients, dims=1),
    )


def wrap_angles(angles: Array) -> Array:
    """Map angles to [−π, π)."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def _clip_to_edges(coordinates: Tensor) -> tuple[Tensor, np.ndarray]:
    """Clip the (electrodes, edges) coordinates of one end of each electrode to [0, 1].

    An end that lies on a node is on the border of two edges, and the derivative of a plain clip
    would count it twice or not at all. So exactly one edge, the nearest, carries the derivative.

    Returns:
        The clipped coordinates, and the mask of the nearest edges.
    """
    values = read_values(coordinates)
    nearest_edges = np.abs(values - 0.5).argmin(1)
    is_nearest = np.arange(values.shape[1]) == nearest_edges[:, None]
    return coordinates.where(torch.tensor(is_nearest), torch.tensor(values.clip(0, 1))), is_nearest
