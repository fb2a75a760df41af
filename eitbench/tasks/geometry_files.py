"""Reads outlines, meshes and electrode positions from a user's files.

The content replaces the file name in the `SetupSpec`. It therefore enters the fingerprint, and a
result file needs no other file to describe its task.
"""

from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from math import ceil
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from eitbench.domain.domain import Outline
from eitbench.errors import UsageError, get_first_line, make_validation_error
from eitbench.io.arrays import load_arrays
from eitbench.io.delimited_text import DelimitedTable
from eitbench.io.files import read_file
from eitbench.tasks.geometry import MAX_CORNERS, MAX_TRIANGLES, OUTLINE_NAMES, SetupSpec

MAX_POINT_FILE_BYTES = 2_000_000
MAX_MESH_FILE_BYTES = 20_000_000
#: Coordinates are rounded, so that a fingerprint does not depend on a machine's arithmetic.
COORDINATE_DECIMALS = 7
#: Points within [-1, 1]² are not rescaled if their bounding box has at least this half-width.
MIN_UNSCALED_HALF_WIDTH = 0.7
MAX_ELECTRODE_DISTANCE = 0.15  # from the outline, in normalised coordinates
NODE_ARRAY_NAMES = "nodes", "p"
TRIANGLE_ARRAY_NAMES = "triangles", "elems", "t"


@dataclass(frozen=True)
class CoordinateTransform:
    """The map x ↦ (x − centre) / scale, from a file's coordinates into [-1, 1]²."""

    centre: np.ndarray | float = 0
    scale: float = 1

    @classmethod
    def from_bounding_box(cls, points: np.ndarray) -> Self:
        """Fit the bounding box of (n, 2) points into [-1, 1]², unless it nearly fills that."""
        low, high = points.min(0), points.max(0)
        half_width = (high - low).max() / 2
        is_in_unit_square = np.abs(points).max().round(COORDINATE_DECIMALS) <= 1
        if not half_width or (is_in_unit_square and half_width >= MIN_UNSCALED_HALF_WIDTH):
            return cls()
        return cls((low + high) / 2, half_width)

    @classmethod
    def from_circle_fit(cls, points: np.ndarray) -> Self:
        """Map the least-squares circle through (n, 2) points to the unit circle."""
        # |p|² = 2 p·c + (r² − |c|²) is linear in the centre c and in the constant term.
        design_matrix = np.column_stack([2 * points, np.ones(len(points))])
        centre = np.linalg.lstsq(design_matrix, (points**2).sum(1))[0][:2]
        return cls(centre, np.linalg.norm(points - centre, axis=1).mean() or 1)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Map (n, 2) points, and round them."""
        return _round_coordinates((points - self.centre) / self.scale)


def load_geometry_files(setup: dict[str, Any], directory: Path, source: object) -> dict[str, Any]:
    """Return the fields of a `SetupSpec` with each file name replaced by the file's content.

    Args:
        setup: Fields in which `outline`, `mesh` and `electrodes.positions` may be file names.
        directory: The directory to which those names are relative.
        source: The task file or the options that error messages name.

    Raises:
        UsageError: A file is missing, or its content is invalid.
    """
    try:
        return _replace_file_names(setup, directory)
    except ValidationError as error:
        raise make_validation_error(source, error) from None
    except ValueError as error:
        raise UsageError(f"{source}: {error}") from None


def _replace_file_names(setup: dict[str, Any], directory: Path) -> dict[str, Any]:
    setup, transform = dict(setup), CoordinateTransform()
    outline, mesh, electrodes = (setup.get(key) for key in ("outline", "mesh", "electrodes"))
    if isinstance(mesh, str):
        nodes, triangles = _read_mesh(directory / mesh)
        transform = CoordinateTransform.from_bounding_box(nodes)
        setup["mesh"] = {"nodes": transform(nodes).tolist(), "triangles": triangles.tolist()}
    elif isinstance(outline, str) and outline not in OUTLINE_NAMES:
        corners = _read_corners(directory / outline)
        transform = CoordinateTransform.from_bounding_box(corners)
        setup["outline"] = transform(corners).tolist()
    if isinstance(electrodes, dict) and isinstance(electrodes.get("positions"), str):
        curve = SetupSpec(**setup | {"electrodes": None}).build_outline()
        positions = _read_electrode_positions(directory / electrodes["positions"], curve, transform)
        setup["electrodes"] = electrodes | {"positions": positions, "count": len(positions)}
    return setup


def _round_coordinates(values: np.ndarray) -> np.ndarray:
    return values.round(COORDINATE_DECIMALS) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _read_points(path: Path) -> np.ndarray:
    """Read a text file of points as (points, coordinates). A complex number means x + iy."""
    file = DelimitedTable(path, MAX_POINT_FILE_BYTES)
    points, line_numbers = file.parse_matrix()
    if np.iscomplexobj(points):
        points = np.column_stack([points.real, points.imag])
    if points.shape[1] > len(points):  # the file has one row for each coordinate
        points, line_numbers = points.T, np.full(points.shape[1], line_numbers[0])
    incomplete_lines = line_numbers[~np.isfinite(points).all(1)]
    if len(incomplete_lines):
        raise UsageError(f"{path}, line {incomplete_lines[0]}: a value is missing")
    points = _drop_constant_z(points)
    header = file.find_header({"x"}, {"y"})
    if header and header.columns["y"].index < header.columns["x"].index:
        return np.fliplr(points)
    return points


def _drop_constant_z(points: np.ndarray) -> np.ndarray:
    has_constant_z = points.shape[1] == 3 and np.ptp(points[:, 2]) == 0
    return points[:, :2] if has_constant_z else points


def _read_corners(path: Path) -> np.ndarray:
    """Read an outline's (n, 2) corners, subsampled to at most `MAX_CORNERS`."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file, nor a named outline ({', '.join(OUTLINE_NAMES)})")
    corners = _read_points(path)
    if corners.shape[1] != 2 or len(corners) < 3:
        raise UsageError(
            f"{path}: an outline needs three or more rows of x and y, "
            f"not an array of shape {corners.shape}"
        )
    stride = ceil(len(corners) / MAX_CORNERS)
    return corners[::stride]


def _read_electrode_positions(
    path: Path, outline: Outline, transform: CoordinateTransform
) -> list[float]:
    """Read polar angles or (x, y) points, and return degrees of arc length along `outline`."""
    points = _read_points(path)
    if points.shape[1] == 1:
        if np.ptp(points) <= 2 * np.pi:
            raise UsageError(
                f"{path}: the angles must be in degrees, but they span only {np.ptp(points):.3g}"
            )
        arc_positions = outline.intersect_rays(np.radians(points[:, 0]))
        return _round_coordinates(np.degrees(arc_positions)).tolist()
    if points.shape[1] != 2:
        raise UsageError(
            f"{path}: each electrode needs a row with its angle, or with x and y, "
            f"not with {points.shape[1]} values"
        )
    if outline.is_circle:
        transform = CoordinateTransform.from_circle_fit(points)
    points = transform(points)
    arc_positions = outline.get_arc_positions(points)
    distances = np.linalg.norm(points - outline.get_points(arc_positions), axis=1)
    if distances.max() > MAX_ELECTRODE_DISTANCE:
        remedy = "give their outline too" if outline.is_circle else "use its units and its origin"
        raise UsageError(f"{path}: electrode {distances.argmax() + 1} is off the outline; {remedy}")
    return _round_coordinates(np.degrees(arc_positions)).tolist()


def _read_mesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 2) nodes and zero-based (elements, 3) triangles, without unused nodes."""
    read_file(path, MAX_MESH_FILE_BYTES)  # refuses a missing or oversized file
    if path.suffix.lower() in (".npz", ".mat"):
        nodes = _read_mesh_array(path, NODE_ARRAY_NAMES)
        triangles = _read_mesh_array(path, TRIANGLE_ARRAY_NAMES)
        if _is_one_based(triangles, len(nodes), path):
            triangles = triangles - 1
    else:
        nodes, triangles = _read_with_meshio(path)
    nodes = _drop_constant_z(nodes)
    if nodes.shape[1] != 2 or triangles.shape[1] != 3 or not np.isfinite(nodes).all():
        raise UsageError(
            f"{path}: a mesh needs finite nodes in a plane, (n, 2), and triangles, (elements, 3), "
            f"but the shapes are {nodes.shape} and {triangles.shape}"
        )
    if not 0 < len(triangles) <= MAX_TRIANGLES:
        raise UsageError(f"{path} has {len(triangles)} triangles; the limit is {MAX_TRIANGLES}")
    used_nodes, renumbered_triangles = np.unique(triangles, return_inverse=True)
    if not np.isin(used_nodes, np.arange(len(nodes))).all():
        raise UsageError(f"{path}: a triangle has an index outside the mesh's {len(nodes)} nodes")
    return nodes[used_nodes.astype(int)].astype(float), renumbered_triangles


def _is_one_based(triangles: np.ndarray, node_count: int, path: Path) -> bool:
    if not triangles.size or triangles.min() < 1:
        return False
    return path.suffix.lower() == ".mat" or triangles.max() == node_count


def _read_mesh_array(path: Path, names: tuple[str, ...]) -> np.ndarray:
    """Read the first of `names` that the file holds, with one row for each node or triangle."""
    name, array = next(iter(load_arrays(path, *names).items()))
    if array.ndim != 2 or np.iscomplexobj(array):
        raise UsageError(
            f"{path}: `{name}` must be a real matrix, not {array.dtype} of shape {array.shape}"
        )
    # MATLAB's PDE Toolbox stores one column for each, with the subdomain in a fourth row.
    return array[:3].T if array.shape[1] > len(array) else array


def _read_with_meshio(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import meshio

    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            mesh = meshio.read(path)
    except SystemExit:  # meshio exits when none of its readers accepts the file
        raise UsageError(f"{path} cannot be read as a {path.suffix} mesh") from None
    except Exception as error:
        raise UsageError(f"{path} cannot be read as a mesh: {get_first_line(error)}") from None
    return mesh.points, mesh.get_cells_type("triangle")
