"""The forward solver: batched multifrontal elimination of a mesh's nodes, on any device.

A front has the matrix [[A, B], [Bᵀ, C]], where A belongs to the k eliminated nodes and C to the m
kept nodes. With A = LLᵀ and W = L⁻¹B, it adds the Schur update −WᵀW to C. What remains after the
last front is the admittance matrix, which maps the terminals' potentials to their currents. If the
terminals are the boundary nodes, it is the Dirichlet-to-Neumann (DtN) matrix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from eitbench.domain.mesh import Mesh
from eitbench.physics.autodiff import is_tracked
from eitbench.physics.constants import Constant
from eitbench.physics.dissection import Partition, Stage, plan_elimination, symmetrise_slots

# Up to this many multiplications per matrix, OpenBLAS starts no threads that compete with torch's.
MAX_NUMPY_PRODUCT_SIZE = 1 << 18
CPU_CHUNK_BYTES = 4 << 20
GPU_CHUNK_BYTES = 1 << 30
MALLOC_WARMUP_BYTES = 31 << 20  # just below glibc's maximum mmap threshold of 32 MB


class Factor(NamedTuple):
    """The partial Cholesky factorisation of one stage."""

    lower: Tensor  # L: (batch, fronts, k, k)
    coupling: Tensor  # W: (batch, fronts, k, m)


class Elimination(NamedTuple):
    """The result of eliminating all nodes except the terminals."""

    admittance: Tensor  # (batch, terminals, terminals): the Schur complement of the system matrix
    factors: list[Factor]  # one for each stage


class Solver:
    """Solves ∇·(σ∇u) = 0 with P1 elements, for a batch of piecewise constant conductivities σ.

    Args:
        mesh: The mesh.
        partition: The result of `partition_mesh(mesh)`.
        contact_nodes: The nodes of the electrodes' contacts, of shape (contacts, 3). The terminals
            are the electrodes, or the boundary nodes if there are no contacts.
    """

    def __init__(self, mesh: Mesh, partition: Partition, contact_nodes: np.ndarray) -> None:
        # glibc returns large freed blocks to the system, and the resulting page faults would double
        # the time of a solve. Freeing one larger block raises its threshold for doing so.
        torch.empty(MALLOC_WARMUP_BYTES, dtype=torch.uint8)
        self._node_count = len(mesh.nodes)
        self._dimension = mesh.nodes.shape[1]
        self.boundary = Constant(mesh.boundary)
        terminals = np.unique(contact_nodes[:, -1]) if len(contact_nodes) else mesh.boundary
        self._terminals = Constant(terminals)
        self._plan = plan = plan_elimination(partition, mesh.triangles, contact_nodes, terminals)
        element_matrices = mesh.gradients.mT @ mesh.gradients
        if len(contact_nodes):
            # A conductance from one central node to ground makes the matrix positive definite. It
            # changes no voltage, since it carries no current if the electrodes' currents sum to 0.
            distances = np.linalg.norm(mesh.centroids - mesh.centroids.mean(0), axis=1)
            element_matrices[distances.argmin(), 0, 0] += 1
        # The element axis is last, so that the product with the conductivity vectorises.
        self._element_matrices = Constant(element_matrices.reshape(len(mesh.triangles), -1).T)
        self._element_slots = Constant(plan.element_slots.transpose(1, 2, 0).ravel())
        self._contact_slots = Constant(plan.contact_slots.ravel())
        self._dummy_pivot_slots = Constant(plan.dummy_pivot_slots)
        self._update_slots = [Constant(stage.update_slots.ravel()) for stage in plan.stages]
        self._eliminated_nodes = [Constant(stage.eliminated.ravel()) for stage in plan.stages]
        self._kept_nodes = [Constant(stage.kept.ravel()) for stage in plan.stages]

    def get_chunk_size(self, conductivity: Tensor, pattern_count: int = 0) -> int:
        """Return how many samples, with `pattern_count` fields each, fit a CPU cache or a GPU."""
        budget = CPU_CHUNK_BYTES if conductivity.is_cpu else GPU_CHUNK_BYTES
        field_size = pattern_count * self._dimension * conductivity.shape[1]
        sample_bytes = max(self._plan.buffer_size, field_size) * conductivity.element_size()
        return max(1, budget // sample_bytes)

    def eliminate_nodes(
        self, conductivity: Tensor, contact_matrices: Tensor | None = None
    ) -> Elimination:
        """Assemble the system matrices, and eliminate all nodes except the terminals.

        Args:
            conductivity: The element values, of shape (batch, elements).
            contact_matrices: The matrices of shape (contacts, 3, 3), if there are contacts.
        """
        batch_size = len(conductivity)
        tracked = is_tracked(conductivity) or (
            contact_matrices is not None and is_tracked(contact_matrices)
        )
        scatter_add = Tensor.scatter_add if tracked else Tensor.scatter_add_

        def add_entries(buffer: Tensor, slots: Constant, entries: Tensor) -> Tensor:
            indices = slots.like(buffer).expand(batch_size, -1)
            return scatter_add(buffer, 1, indices, entries.reshape(indices.shape))

        buffer = conductivity.new_zeros(batch_size, self._plan.buffer_size)
        buffer.index_fill_(1, self._dummy_pivot_slots.like(buffer), 1)
        element_entries = conductivity.contiguous()[:, None] * self._element_matrices.like(buffer)
        buffer = add_entries(buffer, self._element_slots, element_entries)
        if contact_matrices is not None:
            contact_entries = contact_matrices.expand(batch_size, -1, -1, -1)
            buffer = add_entries(buffer, self._contact_slots, contact_entries)
        factors = []
        for stage, slots in zip(self._plan.stages, self._update_slots, strict=True):
            pivot_block, coupling_block = _get_panel_blocks(buffer, stage)
            lower = torch.linalg.cholesky_ex(pivot_block).L
            coupling = torch.linalg.solve_triangular(lower, coupling_block, upper=False)
            factors.append(Factor(lower, coupling))
            if stage is not self._plan.stages[-1]:
                buffer = add_entries(buffer, slots, _compute_schur_update(coupling, tracked))
        # The root front keeps all terminals in matrix order, so its update needs no scatter.
        add_product = Tensor.baddbmm if tracked else Tensor.baddbmm_
        coupling = coupling.squeeze(1)
        admittance = add_product(self._get_terminal_block(buffer), coupling.mT, coupling, alpha=-1)
        return Elimination(admittance, factors)

    def extend_potentials(self, factors: Sequence[Factor], terminal_potentials: Tensor) -> Tensor:
        """Back-substitute (batch, terminals, patterns) potentials to (nodes, batch, patterns)."""
        batch_size, _, pattern_count = terminal_potentials.shape
        tracked = is_tracked(terminal_potentials) or is_tracked(factors[-1].coupling)
        index_copy = Tensor.index_copy if tracked else Tensor.index_copy_
        row_count = self._plan.dummy_node + 1
        potentials = terminal_potentials.new_zeros(row_count, batch_size, pattern_count)
        terminals = self._terminals.like(potentials)
        potentials = index_copy(potentials, 0, terminals, terminal_potentials.transpose(0, 1))
        stages = zip(self._eliminated_nodes, self._kept_nodes, factors, strict=True)
        for eliminated, kept, (lower, coupling) in reversed(list(stages)):
            _, front_count, k, m = coupling.shape
            known = potentials.index_select(0, kept.like(potentials))
            known = known.view(front_count, m, batch_size, pattern_count).permute(2, 0, 1, 3)
            # The rows of the solution are the patterns: it is −(L⁻ᵀW · known)ᵀ.
            right_side = _multiply_negated(coupling, known, tracked).mT
            solution = torch.linalg.solve_triangular(lower, right_side, upper=False, left=False)
            rows = solution.permute(1, 3, 0, 2).reshape(front_count * k, batch_size, pattern_count)
            potentials = index_copy(potentials, 0, eliminated.like(potentials), rows)
        return potentials[: self._node_count]

    def backpropagate(self, factors: Sequence[Factor], adjoint: Tensor) -> Tensor:
        """Map the adjoint ∂loss/∂admittance to ∂loss/∂σ by a sweep from the root to the leaves.

        The buffer holds the symmetric adjoint of every matrix entry. With Y = −(A⁻¹B)ᵀ and the
        adjoint U of a front's Schur update, the adjoint of Bᵀ is UY, and that of A is YᵀUY. The
        cost does not depend on the number of patterns. No argument may be tracked.

        Args:
            factors: The factors of `eliminate_nodes`.
            adjoint: The adjoint of the admittance matrix, of shape (batch, terminals, terminals).

        Returns:
            The gradient, of shape (batch, elements).
        """
        batch_size = len(adjoint)
        element_slots, update_slots = self._symmetric_slots
        # Zeroed because padding entries are read from the discard slots, and must be finite.
        buffer = adjoint.new_zeros(batch_size, self._plan.buffer_size)

        def read_entries(slots: Constant) -> Tensor:
            indices = slots.like(buffer)
            entries = buffer.gather(1, indices.flatten().expand(batch_size, -1))
            return entries.unflatten(1, indices.shape)

        # This is twice the symmetric part, so the result is halved.
        terminal_adjoint = adjoint + adjoint.mT
        self._get_terminal_block(buffer).copy_(terminal_adjoint)
        for index, stage in reversed(list(enumerate(self._plan.stages))):
            is_root = stage is self._plan.stages[-1]
            update_adjoint = (
                terminal_adjoint[:, None] if is_root else read_entries(update_slots[index])
            )
            lower, coupling = factors[index]
            extension = torch.linalg.solve_triangular(lower, coupling.mT, upper=False, left=False)
            extension.neg_()
            pivot_adjoint, coupling_adjoint = (
                block.mT for block in _get_panel_blocks(buffer, stage)
            )
            _multiply_into(coupling_adjoint, update_adjoint, extension)
            _multiply_into(pivot_adjoint, extension.mT, coupling_adjoint)
        return read_entries(element_slots).mul_(self._element_matrices.like(buffer)).sum(1).div_(2)

    @cached_property
    def _symmetric_slots(self) -> tuple[Constant, list[Constant]]:
        """The slots from which `backpropagate` reads the element and the update adjoints."""
        element_slots = symmetrise_slots(self._plan.element_slots)
        update_slots = [symmetrise_slots(stage.update_slots) for stage in self._plan.stages[:-1]]
        by_entry = element_slots.reshape(len(element_slots), -1).T
        return Constant(by_entry), list(map(Constant, update_slots))

    def _get_terminal_block(self, buffer: Tensor) -> Tensor:
        size = self._plan.stages[-1].kept.shape[1]
        return buffer.as_strided((len(buffer), size, size), (self._plan.buffer_size, size, 1))


def _get_panel_blocks(buffer: Tensor, stage: Stage) -> tuple[Tensor, Tensor]:
    """Return views of a stage's blocks A (batch, fronts, k, k) and B (batch, fronts, k, m)."""
    (front_count, k), m = stage.eliminated.shape, stage.kept.shape[1]
    batch_size, buffer_size = buffer.shape
    strides = buffer_size, k * (k + m), 1, k  # each panel is [A B] in column-major order
    return (
        buffer.as_strided((batch_size, front_count, k, k), strides, stage.offset),
        buffer.as_strided((batch_size, front_count, k, m), strides, stage.offset + k * k),
    )


def _is_small_product(left: Tensor, column_count: int) -> bool:
    """Return whether NumPy's BLAS, which has kernels for small matrices, is faster than torch's."""
    return left.is_cpu and left.shape[-2] * left.shape[-1] * column_count <= MAX_NUMPY_PRODUCT_SIZE


def _compute_schur_update(coupling: Tensor, tracked: bool) -> Tensor:
    """Return −WᵀW."""
    if not tracked and _is_small_product(coupling, coupling.shape[-1]):
        array = coupling.numpy()
        return torch.from_numpy(array.mT @ -array)
    coupling = coupling.flatten(0, 1)
    return torch.baddbmm(coupling.new_zeros(()), coupling.mT, coupling, beta=0, alpha=-1)


def _multiply_negated(left: Tensor, right: Tensor, tracked: bool) -> Tensor:
    """Return −left · right."""
    if not tracked and _is_small_product(left, right.shape[-1]):
        product = left.numpy() @ right.numpy()
        return torch.from_numpy(np.negative(product, out=product))
    return -(left @ right)


def _multiply_into(output: Tensor, left: Tensor, right: Tensor) -> None:
    if _is_small_product(left, right.shape[-1]):
        np.matmul(left.numpy(), right.numpy(), out=output.numpy())
    else:
        output.copy_(left @ right)
