"""Definitions of a domain and of its electrodes. Validating one never generates a mesh."""

from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import Discriminator, Field, Tag, model_validator

from eitbench.errors import UsageError
from eitbench.tasks import mesh_cache
from eitbench.tasks.base import Spec

if TYPE_CHECKING:
    from eitbench.domain.domain import Domain, Outline
    from eitbench.domain.mesh import Mesh

MIN_BOUNDARY_NODES, MAX_BOUNDARY_NODES = 16, 512
#: With this many boundary nodes, the meshes of the disk and of the named outlines are bundled.
DEFAULT_BOUNDARY_NODES = 128
MAX_CORNERS = 2000
MAX_TRIANGLES = 20_000  # limits the size of a result file, which holds a user's mesh
FULL_CIRCLE = 360  # degrees
OutlineName = Literal["thorax"]
OUTLINE_NAMES = get_args(OutlineName)

ElectrodePairs = Annotated[tuple[tuple[int, int], ...], Field(min_length=1, max_length=512)]
Coordinate = Annotated[float, Field(ge=-1, le=1)]
Points = tuple[tuple[Coordinate, Coordinate], ...]
Corners = Annotated[Points, Field(min_length=3, max_length=MAX_CORNERS)]


def _get_outline_tag(outline: Any) -> str:
    return "name" if isinstance(outline, str) else "corners"


# With a discriminator, an invalid value gets the errors of one alternative, not of both.
NameOrCorners = Annotated[
    Annotated[OutlineName, Tag("name")] | Annotated[Corners, Tag("corners")],
    Discriminator(_get_outline_tag),
]


class Electrodes(Spec):
    """A ring of equal electrodes, numbered from 1.

    Positions and widths are arc lengths along the outline, in degrees: the perimeter is 360.

    Attributes:
        count: The number of electrodes.
        first: The position of electrode 1.
        clockwise: Whether the numbers run clockwise.
        positions: The position of each electrode. It overrides `first` and `clockwise`.
        width: The width of an electrode. None means half of `spacing`.
        impedance: The contact impedance of each electrode.
        currents: The (source, sink) pair of each current pattern. None means adjacent pairs.
        voltages: The (plus, minus) pair of each voltage pattern. None means adjacent pairs.
        driven: Whether voltages are also measured at the electrodes that carry the current.
        gaps: The zero-based (receiver, source) indices of readings that are never measured.
        noise_floor: The part of the noise that is independent of the signal. Each reading's noise
            is proportional to |reference| + noise_floor · max|reference|.
        misplacement: The greatest distance between an electrode's nominal position and its
            position in simulations on the refined mesh.
    """

    count: int = Field(ge=4, le=128)
    first: float = 0
    clockwise: bool = False
    positions: tuple[float, ...] | None = None
    width: float | None = Field(None, gt=0)
    impedance: float = Field(0.01, gt=0)
    currents: ElectrodePairs | None = None
    voltages: ElectrodePairs | None = None
    driven: bool = False
    gaps: tuple[tuple[int, int], ...] = ()
    noise_floor: float = Field(0, ge=0)
    misplacement: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        if self.positions is not None and len(self.positions) != self.count:
            raise ValueError(f"{len(self.positions)} positions for {self.count} electrodes")
        if not self.spacing:
            raise ValueError("two electrodes have the same position")
        if self.effective_width >= self.spacing:
            raise ValueError(
                f"{self.count} electrodes {self.width:g}° wide would touch: "
                f"the width must be below {self.spacing:g}°"
            )
        max_misplacement = (self.spacing - self.effective_width) / 2
        if self.misplacement >= max_misplacement:
            raise ValueError(
                f"electrodes misplaced by {self.misplacement:g}° could touch: "
                f"`misplacement` must be below {max_misplacement:g}°"
            )
        return self

    @model_validator(mode="after")
    def _check_patterns(self) -> Self:
        for pair in (*self.receivers, *self.sources):
            if not 1 <= min(pair) < max(pair) <= self.count:
                raise ValueError(f"{pair} is not a pair of electrodes from 1 to {self.count}")
        row_count, column_count = len(self.receivers), len(self.sources)
        for row, column in self.gaps:
            if not (0 <= row < row_count and 0 <= column < column_count):
                raise ValueError(
                    f"the gap ({row}, {column}) lies outside the {row_count}×{column_count} matrix"
                )
        return self

    @property
    def spacing(self) -> float:
        """The least distance between the centres of two electrodes."""
        if not self.positions:
            return FULL_CIRCLE / self.count
        positions = sorted(position % FULL_CIRCLE for position in self.positions)
        return min(end - start for start, end in pairwise([*positions, positions[0] + FULL_CIRCLE]))

    @property
    def effective_width(self) -> float:
        """`width`, or its default."""
        return self.width or self.spacing / 2

    @property
    def centres(self) -> list[float]:
        """The nominal position of each electrode, which methods receive."""
        if self.positions:
            return list(self.positions)
        step = -self.spacing if self.clockwise else self.spacing
        return [self.first + step * index for index in range(self.count)]

    @property
    def true_centres(self) -> list[float]:
        """The positions with their `misplacement`, which is the same in all samples."""
        rng = Random(0)  # Python guarantees this sequence across versions
        return [centre + self.misplacement * rng.uniform(-1, 1) for centre in self.centres]

    @property
    def receivers(self) -> ElectrodePairs:
        """The electrode pair of each row of a measurement."""
        return self.voltages or self._adjacent_pairs

    @property
    def sources(self) -> ElectrodePairs:
        """The electrode pair of each column of a measurement."""
        return self.currents or self._adjacent_pairs

    @property
    def _adjacent_pairs(self) -> ElectrodePairs:
        return tuple((number, number % self.count + 1) for number in range(1, self.count + 1))


class MeshSpec(Spec):
    """A user's mesh: the (x, y) of each node, and three zero-based node indices a triangle."""

    nodes: Points = Field(max_length=MAX_TRIANGLES)
    triangles: tuple[tuple[int, int, int], ...] = Field(min_length=1, max_length=MAX_TRIANGLES)


class SetupSpec(Spec):
    """A domain and its measurement model.

    Attributes:
        outline: The name or the corners of the outline. None means the unit circle.
        boundary_nodes: The number of boundary nodes of the mesh that is generated for `outline`.
        mesh: A user's mesh. It overrides `outline` and `boundary_nodes`.
        electrodes: The electrodes. None means that the Dirichlet-to-Neumann matrix is measured.
    """

    outline: NameOrCorners | None = None
    boundary_nodes: int = Field(
        DEFAULT_BOUNDARY_NODES, ge=MIN_BOUNDARY_NODES, le=MAX_BOUNDARY_NODES
    )
    mesh: MeshSpec | None = None
    electrodes: Electrodes | None = None

    @model_validator(mode="after")
    def _check_outline(self) -> Self:
        if self.mesh or isinstance(self.outline, tuple):
            self.build_outline()
        return self

    @property
    def boundary_node_count(self) -> int:
        """The number of boundary nodes of the mesh, whether it is generated or a user's."""
        if self.mesh:
            return len(_build_user_domain(self.mesh).mesh.boundary)
        return self.boundary_nodes

    @property
    def shape(self) -> tuple[int, int]:
        """The (receivers, sources) of a measurement."""
        if self.electrodes is None:
            return self.boundary_node_count, self.boundary_node_count
        return len(self.electrodes.receivers), len(self.electrodes.sources)

    def build_outline(self) -> "Outline":
        """Return the domain's outline, without generating a mesh."""
        return _build_user_domain(self.mesh).outline if self.mesh else _build_outline(self.outline)

    def build_domain(self, workspace: Path | None = None) -> "Domain":
        """Return the outline with its mesh. All callers share the result: copy it to modify it.

        Args:
            workspace: The workspace that caches a generated mesh. None means the default
                workspace if that exists, and otherwise no cache beyond this process.

        Raises:
            UsageError: The outline cannot be meshed with `boundary_nodes`.
        """
        if self.mesh:
            return _build_user_domain(self.mesh)
        if self._mesh_key:
            mesh_cache.ensure_mesh(self._mesh_key, self._generate_mesh, workspace)
        return _build_meshed_domain(self.outline, self.boundary_nodes, self._mesh_key)

    @property
    def _mesh_key(self) -> str | None:
        """The cache key of the mesh; None for a user's mesh and for a bundled one."""
        has_corners = isinstance(self.outline, tuple)
        if self.mesh or (self.boundary_nodes == DEFAULT_BOUNDARY_NODES and not has_corners):
            return None
        return mesh_cache.compute_key(self.outline, self.boundary_nodes)

    def _generate_mesh(self) -> "Mesh":
        try:
            return self.build_outline().generate_mesh(self.boundary_nodes)
        except ValueError as error:
            raise UsageError(f"cannot mesh the setup's `outline`: {error}") from None

    def __getstate__(self) -> dict[str, Any]:
        """Add the mesh, if this process has generated it, so that a worker does not mesh again."""
        serialised_mesh = self._mesh_key and mesh_cache.serialised_meshes.get(self._mesh_key)
        return super().__getstate__() | {"serialised_mesh": serialised_mesh}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("serialised_mesh") and self._mesh_key:
            mesh_cache.serialised_meshes.setdefault(self._mesh_key, state["serialised_mesh"])


def _build_outline(name_or_corners: str | Points | None) -> "Outline":
    if name_or_corners is None:
        from eitbench.domain.circle import Circle

        return Circle()
    if isinstance(name_or_corners, str):
        from eitbench.tasks.outlines import OUTLINES

        return OUTLINES[name_or_corners]()
    from eitbench.domain.polygon import Polygon

    return Polygon(name_or_corners)


@lru_cache(maxsize=16)
def _build_meshed_domain(
    name_or_corners: str | Points | None, boundary_nodes: int, mesh_key: str | None
) -> "Domain":
    from eitbench.domain.domain import Domain

    outline = _build_outline(name_or_corners)
    mesh = mesh_cache.get_mesh(mesh_key) if mesh_key else outline.generate_mesh(boundary_nodes)
    return Domain(outline, mesh)


@lru_cache(maxsize=16)  # every result file of a task holds the same mesh
def _build_user_domain(mesh: MeshSpec) -> "Domain":
    from eitbench.domain.domain import Domain

    domain = Domain.from_triangles(mesh.nodes, mesh.triangles)
    if not MIN_BOUNDARY_NODES <= len(domain.mesh.boundary) <= MAX_BOUNDARY_NODES:
        raise ValueError(
            f"the mesh has {len(domain.mesh.boundary)} boundary nodes, "
            f"not {MIN_BOUNDARY_NODES} to {MAX_BOUNDARY_NODES}"
        )
    return domain
