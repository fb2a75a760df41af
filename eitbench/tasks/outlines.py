"""The outlines that a task file can name."""

from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline

from eitbench.domain.mesh import Mesh
from eitbench.domain.polygon import Polygon

#: `Polygon.generate_mesh(Thorax(), 128)`, stored so that it is identical on all machines.
THORAX_MESH_PATH = Path(__file__).with_name("thorax-128.npz")
THORAX_BOUNDARY_NODES = 128
THORAX_CORNER_COUNT = 512

BACK_KNOT, FRONT_KNOT = (0, -0.69), (0, 0.72)
#: The spline's knots from the back to the front, for x > 0. The other half is their mirror image.
SIDE_KNOTS = [
    (0.16, -0.712),
    (0.42, -0.72),
    (0.72, -0.58),
    (0.93, -0.29),
    (0.98, 0.02),
    (0.89, 0.34),
    (0.66, 0.59),
    (0.34, 0.71),
]


class Thorax(Polygon):
    """A chest seen from the feet: anterior is at the top, and the patient's left on the right."""

    def __init__(self) -> None:
        mirrored_knots = [(-x, y) for x, y in reversed(SIDE_KNOTS)]
        knots = np.array([BACK_KNOT, *SIDE_KNOTS, FRONT_KNOT, *mirrored_knots, BACK_KNOT])
        chord_lengths = np.linalg.norm(np.diff(knots, axis=0), axis=1)
        parameters = np.concatenate([[0], chord_lengths.cumsum()])
        spline = CubicSpline(parameters, knots, bc_type="periodic")
        corners = spline(np.linspace(0, parameters[-1], THORAX_CORNER_COUNT, endpoint=False))
        super().__init__(corners)

    def generate_mesh(self, boundary_nodes: int) -> Mesh:
        """Return the stored mesh for 128 boundary nodes, and generate any other."""
        if boundary_nodes == THORAX_BOUNDARY_NODES:
            return Mesh.load(THORAX_MESH_PATH)
        return super().generate_mesh(boundary_nodes)


OUTLINES = {"thorax": Thorax}
