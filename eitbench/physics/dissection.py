"""Nested dissection: the symbolic analysis for a multifrontal elimination.

The elimination removes all nodes except the *terminals*. These are either the boundary nodes of the
mesh, or one additional node for each electrode.

The elements are bisected recursively. From the leaves of that tree to its root, each subdomain
eliminates the nodes that belong to no other subdomain. That is one small dense problem, called a
*front*. The fronts of one level are independent, so they are padded to a common size and form a
`Stage`, which is factorised as one batch.

All matrix entries are stored in one flat buffer, whose indices are called *slots*. The buffer
starts with the terminal block, followed by one *panel* for each front: the columns of the nodes
that the front eliminates. Each contribution is added directly to the slot from which it will be
read, so nothing is copied from a child front to its parent.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from eitbench.domain.mesh import Mesh

MAX_MEAN_LEAF_ELEMENTS = 44
CUT_DIRECTION_COUNT = 16
SMOOTHING_ITERATIONS = 6
MIN_SMOOTHED_ELEMENTS = 200  # smoothing would unbalance the halves of a smaller subdomain
# Small fronts cost more overhead than arithmetic, so every second level below these is merged.
UNMERGED_LEVEL_COUNT = 3
# Entries that are never read go to these slots. A single slot would serialise the additions.
DISCARD_SLOT_COUNT = 64


class Partition(NamedTuple):
    """A recursive bisection. Subdomain i of one level has the halves 2i and 2i + 1 in the next."""

    depth: int  # the level of the leaves, where the whole mesh is level 0
    first_leaves: np.ndarray  # (nodes,) the lowest index of a leaf that contains the node
    last_leaves: np.ndarray  # (nodes,) the highest such index


class Fronts(NamedTuple):
    """The nodes that each front of a level eliminates, and their neighbours that remain."""

    eliminated: np.ndarray  # (fronts, k)
    kept: np.ndarray  # (fronts, m)


@dataclass(frozen=True)
class Stage:
    """Fronts padded to a common size with a dummy node, whose index follows all other nodes."""

    eliminated: np.ndarray  # (fronts, k) node indices
    kept: np.ndarray  # (fronts, m) node indices
    offset: int  # first slot of the (fronts, k + m, k) panels
    update_slots: np.ndarray  # (fronts, m, m) slots of the Schur updates


@dataclass(frozen=True)
class Dissection:
    """The stages from the leaves to the root, and the layout of the buffer."""

    stages: list[Stage]
    element_slots: np.ndarray  # (elements, 3, 3) slots of the element matrices
    contact_slots: np.ndarray  # (contacts, 3, 3) slots of the contact matrices
    dummy_pivot_slots: np.ndarray  # set to 1, which keeps padded fronts positive definite
    dummy_node: int
    buffer_size: int


def partition_mesh(mesh: Mesh) -> Partition:
    """Bisect the mesh recursively. This is the slow step, and is independent of the terminals."""
    degrees = _count_incident_elements(mesh, np.arange(len(mesh.triangles)))
    degrees[mesh.boundary] += 1  # so that the cost of a cut includes the boundary nodes
    depth, leaves = 0, [np.arange(len(mesh.triangles))]
    while len(mesh.triangles) / len(leaves) > MAX_MEAN_LEAF_ELEMENTS:
        leaves = [half for leaf in leaves for half in _bisect_subdomain(mesh, leaf, degrees)]
        depth += 1
    first_leaves, last_leaves = np.full_like(degrees, len(leaves)), np.zeros_like(degrees)
    for index, elements in enumerate(leaves):
        np.minimum.at(first_leaves, mesh.triangles[elements], index)
        np.maximum.at(last_leaves, mesh.triangles[elements], index)
    return Partition(depth, first_leaves, last_leaves)


def plan_elimination(
    partition: Partition, triangles: np.ndarray, contact_nodes: np.ndarray, terminals: np.ndarray
) -> Dissection:
    """Compute the elimination order and the slot of each matrix entry.

    Args:
        partition: The bisection of the mesh.
        triangles: The nodes of each element, of shape (elements, 3).
        contact_nodes: The two nodes of a boundary edge and the node of an electrode that covers
            it, of shape (contacts, 3). The electrodes are numbered after the mesh's nodes.
        terminals: The nodes that are not eliminated, in matrix order.
    """
    dummy_node = max(len(partition.first_leaves), terminals.max() + 1)
    levels = _find_fronts(partition, np.vstack([triangles, contact_nodes]), terminals, dummy_node)
    # The terminal block has the layout of a panel whose front keeps no nodes.
    layout = _Layout([Fronts(terminals[None], np.empty((1, 0), int)), *levels], dummy_node)
    stages = [
        Stage(eliminated, kept, offset, layout.find_slots(kept))
        for (eliminated, kept), offset in zip(levels, layout.offsets[1:], strict=True)
    ]
    return Dissection(
        stages,
        layout.find_slots(triangles),
        layout.find_slots(contact_nodes),
        np.concatenate(layout.dummy_pivot_slots),
        dummy_node,
        layout.size + DISCARD_SLOT_COUNT,
    )


def symmetrise_slots(slots: np.ndarray) -> np.ndarray:
    """Give the entries [i, j] and [j, i] of (n, r, r) slots one common slot, for reading.

    A panel stores only one of the two entries. The other one has a discard slot, and those are
    the last slots of the buffer.
    """
    return np.minimum(slots, slots.mT)


class _Layout:
    """The slots of consecutive row-major panels, each of shape (k + m, k)."""

    def __init__(self, levels: list[Fronts], dummy_node: int) -> None:
        self.size = 0
        self.offsets: list[int] = []
        self.dummy_pivot_slots: list[np.ndarray] = []
        # The panel and the column within it that belong to each node.
        self._panels, self._columns = np.zeros((2, dummy_node + 1), int)
        panel_count, row_entries = 0, []
        for eliminated, kept in levels:
            row_nodes = np.hstack([eliminated, kept])
            front_count, k = eliminated.shape
            panels = panel_count + np.arange(front_count)[:, None]
            self._panels[eliminated], self._columns[eliminated] = panels, np.arange(k)
            row_slots = self.size + k * np.arange(row_nodes.size).reshape(row_nodes.shape)
            # The slots are stored plus 1, so that 0 marks a node without a row in the panel.
            entries = np.stack(np.broadcast_arrays(row_slots + 1, panels, row_nodes))
            row_entries.append(entries[:, row_nodes != dummy_node])
            pivot_slots = row_slots[:, :k] + np.arange(k)
            self.dummy_pivot_slots.append(pivot_slots[eliminated == dummy_node])
            self.offsets.append(self.size)
            self.size += k * row_nodes.size
            panel_count += front_count
        self._panels[dummy_node] = panel_count  # an additional panel without rows
        slots, panels, nodes = np.hstack(row_entries)
        shape = panel_count + 1, dummy_node + 1
        self._row_slots = scipy.sparse.csr_array((slots, (panels, nodes)), shape=shape)

    def find_slots(self, nodes: np.ndarray) -> np.ndarray:
        """Map (n, r) node indices to the (n, r, r) slots of all their pairs."""
        rows, panels = np.broadcast_arrays(nodes[:, :, None], self._panels[nodes][:, None, :])
        if not rows.size:
            return rows
        row_slots = self._row_slots[panels.ravel(), rows.ravel()].reshape(rows.shape) - 1
        offsets = np.add.outer(np.arange(len(nodes)), np.arange(nodes.shape[1]))
        discard_slots = self.size + offsets[:, None, :] % DISCARD_SLOT_COUNT
        return np.where(row_slots < 0, discard_slots, row_slots + self._columns[nodes][:, None, :])


def _find_fronts(
    partition: Partition, elements: np.ndarray, terminals: np.ndarray, dummy_node: int
) -> list[Fronts]:
    """Return the fronts of each level. The root is last, and keeps the terminals in their order."""
    depth, first_leaves, last_leaves = partition
    merged_levels = range(depth, UNMERGED_LEVEL_COUNT, -2)
    top_levels = range(min(depth, UNMERGED_LEVEL_COUNT), 0, -1)
    pending = np.setdiff1d(np.arange(len(first_leaves)), terminals, assume_unique=True)
    is_remaining = np.arange(dummy_node + 1) != dummy_node
    cliques = [elements]  # each row lists nodes that are all coupled to each other
    levels = []
    for level in *merged_levels, *top_levels:
        subdomains = first_leaves[pending] >> (depth - level)
        is_interior = subdomains == last_leaves[pending] >> (depth - level)
        if not is_interior.any():
            continue
        eliminated, pending = pending[is_interior], pending[~is_interior]
        is_remaining[eliminated] = False
        node_fronts = np.full(dummy_node + 1, -1)
        node_fronts[eliminated] = np.unique(subdomains[is_interior], return_inverse=True)[1]
        # A clique touches at most one front of the level. That front absorbs the clique, and keeps
        # its remaining nodes.
        pairs = []
        for index, nodes in enumerate(cliques):
            fronts = node_fronts[nodes].max(1, initial=-1)
            rows, columns = np.nonzero((fronts >= 0)[:, None] & is_remaining[nodes])
            pairs.append((fronts[rows], nodes[rows, columns]))
            cliques[index] = nodes[fronts < 0]
        fronts, nodes = np.hstack(pairs)
        kept = _group_nodes(fronts, nodes, dummy_node)
        levels.append(Fronts(_group_nodes(node_fronts[eliminated], eliminated, dummy_node), kept))
        cliques.append(kept)
    return [*levels, Fronts(pending[None], terminals[None])]


def _group_nodes(fronts: np.ndarray, nodes: np.ndarray, dummy_node: int) -> np.ndarray:
    """Return one padded row for each front, with the distinct nodes of the (front, node) pairs."""
    fronts, nodes = np.divmod(np.unique(fronts * dummy_node + nodes), dummy_node)
    counts = np.bincount(fronts)
    rows = np.full((len(counts), counts.max()), dummy_node)
    rows[np.arange(counts.max()) < counts[:, None]] = nodes
    return rows


def _bisect_subdomain(mesh: Mesh, elements: np.ndarray, degrees: np.ndarray) -> list[np.ndarray]:
    """Try straight cuts in several directions, and return the halves with the cheapest fronts."""
    angles = np.linspace(0, np.pi, CUT_DIRECTION_COUNT, endpoint=False)
    centroids = mesh.centroids[elements]
    projections = [centroids @ [np.cos(angle), np.sin(angle)] for angle in angles]
    orders = np.argsort(projections, axis=1, kind="stable")
    nodes, corners = np.unique(mesh.triangles[elements], return_inverse=True)
    row_starts = np.arange(0, corners.size + 1, corners.shape[1])
    incidence = scipy.sparse.csr_array((np.ones(corners.size), corners.ravel(), row_starts))
    count_incident = incidence.T.tocsr().dot
    # All directions are costed at once, as columns of an (elements, directions) mask.
    ranks = orders.argsort(axis=1).T
    is_first = ranks < (len(elements) + 1) // 2
    is_smoothed = len(elements) >= MIN_SMOOTHED_ELEMENTS
    for _ in range(SMOOTHING_ITERATIONS if is_smoothed else 0):
        is_first = incidence @ (count_incident(is_first) == 0) > 0
    counts = np.stack([count_incident(is_first), count_incident(~is_first)])
    is_on_interface = (counts > 0) & (counts < degrees[nodes, None])
    best = (is_on_interface.sum(1) ** 3).sum(0).argmin()
    halves = np.array_split(elements[orders[best]], 2)
    return _smooth_cut(mesh, *halves) if is_smoothed else halves


def _smooth_cut(mesh: Mesh, first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Alternately move to each half the elements whose nodes all belong to that half already.

    This never adds a node to the separator, and removes the nodes at which the separator zigzags.
    """
    for _ in range(SMOOTHING_ITERATIONS):
        is_moved = _count_incident_elements(mesh, first)[mesh.triangles[second]].all(1)
        first, second = second[~is_moved], np.concatenate([first, second[is_moved]])
    return [first, second]


def _count_incident_elements(mesh: Mesh, elements: np.ndarray) -> np.ndarray:
    """Count, for each node of the mesh, how many of `elements` contain it."""
    return np.bincount(mesh.triangles[elements].ravel(), minlength=len(mesh.nodes))
