"""A reference solver: scikit-fem's integrals, CHOLMOD's factorisation and the adjoint method.

It needs `scikit-sparse<0.5`, and OpenBLAS as the system's BLAS: the reference BLAS is far slower.

The terminals (the boundary nodes, or one additional unknown for each electrode) are ordered last.
Their diagonal is increased by 1, because the system matrix is singular. The last block of the
Cholesky factor then belongs to the terminals' Schur complement plus the identity.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import scipy.sparse
import skfem
from sksparse import cholmod

import eitbench
from perf.timing import measure_best_seconds

ORDERINGS = "amd", "metis", "nesdis"
MODES = "supernodal", "simplicial"  # the second is faster where the factor has no large dense block


class CholmodSolver:
    """Analyses the sparsity pattern once, so that a solve only assembles and factorises.

    It supports a `DtNSetup` with a stride of 1, and a reciprocal `ElectrodeSetup` on the disk whose
    electrodes end on mesh nodes.
    """

    _currents: np.ndarray | None  # None for a DtN setup
    _terminal_potentials: np.ndarray  # of the last solve: (terminals, patterns)

    def __init__(self, setup: eitbench.Setup, ordering: str, mode: str) -> None:
        mesh, node_count = setup.mesh, len(setup.mesh.nodes)
        if isinstance(setup, eitbench.ElectrodeSetup):
            contact, self._currents = _assemble_contact_matrix(setup), setup.currents
            terminals = node_count + np.arange(len(setup.centres))
        else:
            contact, self._currents = scipy.sparse.coo_array((node_count, node_count)), None
            terminals = mesh.boundary
        size, self._terminal_count = contact.shape[0], len(terminals)
        stiffness = (mesh.gradients.mT @ mesh.gradients).ravel()
        rows = np.concatenate([mesh.triangles.repeat(3, 1).ravel(), contact.row])
        columns = np.concatenate([np.tile(mesh.triangles, 3).ravel(), contact.col])

        interior = np.setdiff1d(np.arange(size), terminals)
        pattern = scipy.sparse.csc_matrix((np.ones(len(rows)), (rows, columns)))
        order = cholmod.analyze(pattern[interior][:, interior], ordering_method=ordering).P()
        rank = np.argsort(np.concatenate([interior[order], terminals]))
        rows, columns = rank[rows], rank[columns]

        # One sparse product maps the conductivity to the stored entries of the lower triangle. An
        # additional last column holds the contact terms, which are independent of it.
        is_lower = rows >= columns
        keys, slots = np.unique((columns * size + rows)[is_lower], return_inverse=True)
        elements = np.arange(setup.elements).repeat(9)
        owners = np.concatenate([elements, np.full(contact.nnz, setup.elements)])[is_lower]
        entries = np.concatenate([stiffness, contact.data])[is_lower]
        assembly = scipy.sparse.csr_array(
            (entries, (slots, owners)), shape=(len(keys), setup.elements + 1)
        )
        columns, rows = np.divmod(keys, size)
        is_shifted = (rows == columns) & (rows >= len(interior))
        self._assembly = assembly[:, :-1]
        self._fixed_entries = assembly[:, [-1]].toarray().ravel() + is_shifted
        self._matrix = scipy.sparse.csc_matrix((np.ones(len(keys)), (rows, columns)))
        self._factor = cholmod.analyze(self._matrix, mode=mode, ordering_method="natural")
        assert np.array_equal(self._factor.P()[len(interior) :], np.arange(len(interior), size))
        self._is_upper = np.tri(len(terminals), dtype=bool).T

        factor_rows = np.argsort(self._factor.P())[rank]
        gradient_columns = factor_rows[np.tile(mesh.triangles.ravel(), 2)]
        row_starts = np.arange(0, len(gradient_columns) + 1, 3)
        self._gradient = scipy.sparse.csr_array(
            (mesh.gradients.transpose(1, 0, 2).ravel(), gradient_columns, row_starts),
            shape=(2 * setup.elements, size),
        )
        self._sign = 1 if self._currents is None else -1

    def factorise_matrix(self, conductivity: np.ndarray) -> None:
        self._matrix.data = self._assembly @ conductivity + self._fixed_entries
        self._factor.cholesky_inplace(self._matrix)

    def compute_values(self, conductivity: np.ndarray) -> np.ndarray:
        """Return the readings, and keep the factor for `_compute_potentials`."""
        self.factorise_matrix(conductivity)
        factor, identity = self._factor.L(), np.eye(self._terminal_count)
        self._last_block = np.zeros_like(identity)
        self._last_block[self._is_upper] = factor.data[factor.indptr[-len(identity) - 1] :]
        schur_complement = self._last_block.T @ self._last_block - identity
        if self._currents is None:
            self._terminal_potentials = identity
            return schur_complement
        self._terminal_potentials = np.linalg.solve(schur_complement + 1, self._currents)
        return self._currents.T @ self._terminal_potentials

    def compute_gradient(self, conductivity: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the weighted sum of the readings."""
        self.compute_values(conductivity)
        potentials = self._compute_potentials(slice(None))
        fields, adjoint_fields = (
            self._gradient @ potentials,
            self._gradient @ (potentials @ weights),
        )
        return self._sign * np.einsum("ep,ep->e", fields, adjoint_fields).reshape(2, -1).sum(0)

    def compute_jacobian(self, conductivity: np.ndarray, entries: np.ndarray) -> np.ndarray:
        """Return the Jacobian of the readings in the mask `entries`."""
        self.compute_values(conductivity)
        patterns, indices = np.unique(entries.nonzero(), return_inverse=True)
        rows, columns = indices.reshape(2, -1)
        fields = (self._gradient @ self._compute_potentials(patterns)).T.copy()
        fields = fields.reshape(len(patterns), 2, -1)
        receiver_fields, jacobian = self._sign * fields, np.empty((len(rows), fields.shape[2]))
        for output, row, column in zip(jacobian, rows, columns, strict=True):  # no temporaries
            np.einsum("de,de->e", receiver_fields[row], fields[column], out=output)
        return jacobian

    def _compute_potentials(self, patterns: np.ndarray | slice) -> np.ndarray:
        """Extend the terminals' potentials to all unknowns, by one triangular solve."""
        terminal_rows = self._last_block @ self._terminal_potentials[:, patterns]
        right_side = np.zeros((self._matrix.shape[0], terminal_rows.shape[1]), order="F")
        right_side[-self._terminal_count :] = terminal_rows
        potentials = self._factor.solve_Lt(right_side, use_LDLt_decomposition=False)
        return np.ascontiguousarray(potentials)


def build_fastest_solver(
    setup: eitbench.Setup,
    operation: Callable[[CholmodSolver, np.ndarray], object] = CholmodSolver.compute_values,
) -> CholmodSolver:
    """Return the solver with the ordering and the mode that are fastest for `operation`."""
    solvers = [CholmodSolver(setup, *options) for options in product(ORDERINGS, MODES)]
    conductivity = np.ones(setup.elements)
    seconds = measure_best_seconds(
        *(partial(operation, solver, conductivity) for solver in solvers)
    )
    return solvers[np.argmin(seconds)]


def _assemble_contact_matrix(setup: eitbench.ElectrodeSetup) -> scipy.sparse.coo_array:
    """Return the matrix of Σ ∫ (u − U)² / z ds, for the nodes' u followed by the electrodes' U."""
    mesh = skfem.MeshTri(setup.mesh.nodes.T.copy(), setup.mesh.triangles.T.copy())
    facets = mesh.boundary_facets()
    x, y = mesh.p[:, mesh.facets[:, facets]].mean(1)
    mass_form = skfem.BilinearForm(lambda u, v, _: u * v)
    masses = []
    for centre, width, impedance in zip(setup.centres, setup.widths, setup.impedances, strict=True):
        is_covered = np.cos(np.arctan2(y, x) - centre) > np.cos(width / 2)
        basis = skfem.FacetBasis(mesh, skfem.ElementTriP1(), facets=facets[is_covered])
        masses.append(mass_form.assemble(basis) / impedance)
    coupling = np.hstack([np.asarray(mass.sum(1)) for mass in masses])
    blocks = [[sum(masses), -coupling], [-coupling.T, np.diag(coupling.sum(0))]]
    return scipy.sparse.block_array(blocks, format="coo")
