"""Independent implementations that the tests and perf/ compare with."""

import numpy as np
import skfem
from scipy.sparse.linalg import splu
from skfem.helpers import dot, grad


def make_scikit_fem_solver(mesh):
    """Return a function from conductivity to DtN matrix, which assembles and calls `splu`."""
    basis = skfem.Basis(
        skfem.MeshTri(mesh.nodes.T.copy(), mesh.triangles.T.copy()), skfem.ElementTriP1()
    )
    form = skfem.BilinearForm(lambda u, v, w: w.sigma * dot(grad(u), grad(v)))
    boundary, interior = mesh.boundary, np.setdiff1d(np.arange(len(mesh.nodes)), mesh.boundary)

    def compute_dtn(sigma):
        stiffness = form.assemble(basis, sigma=sigma[:, None])
        rows = stiffness[interior]
        coupling = rows[:, boundary]
        solved = splu(rows[:, interior].tocsc()).solve(coupling.toarray())
        return stiffness[boundary][:, boundary].toarray() - coupling.T @ solved

    return compute_dtn


def build_pyeit_model(mesh, electrode_nodes):
    """Return pyEIT's mesh and adjacent protocol, for point electrodes at `electrode_nodes`."""
    from pyeit.eit import protocol
    from pyeit.mesh.wrapper import PyEITMesh

    centre = int(np.linalg.norm(mesh.nodes, axis=1).argmin())
    model = PyEITMesh(
        mesh.nodes.copy(), mesh.triangles.copy(), el_pos=electrode_nodes, ref_node=centre
    )
    return model, protocol.create(len(electrode_nodes), dist_exc=1, step_meas=1, parser_meas="std")


def label_pyeit_readings(protocol, voltages):
    """Return rows of (source, sink, plus, minus, voltage), with 1-based electrode numbers."""
    quadrupoles = [
        (*drive, *channel)
        for drive, channels in zip(protocol.ex_mat, protocol.meas_mat, strict=True)
        for channel in channels
    ]
    return [
        (*(int(index) + 1 for index in quadrupole), float(voltage))
        for quadrupole, voltage in zip(quadrupoles, voltages, strict=True)
    ]
