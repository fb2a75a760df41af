"""Conversion of the geometry options of `reconstruct` into a `SetupSpec`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from eitbench.errors import UsageError, make_validation_error
from eitbench.tasks.geometry import Electrodes, SetupSpec
from eitbench.tasks.geometry_files import load_geometry_files

ERROR_SUBJECT = "the geometry"
# The default 128 boundary nodes cannot resolve this many electrodes.
MIN_ELECTRODES_FOR_FINE_MESH, FINE_BOUNDARY_NODES = 43, 192


@dataclass(frozen=True)
class GeometryOptions:
    """The outline and the electrode layout as the user gives them. Angles are in degrees."""

    outline: str | Path | None
    electrode_positions: str | Path | None
    first_electrode: float | None
    clockwise: bool | None
    electrode_width: float | None

    def __post_init__(self) -> None:
        if self.electrode_positions is not None:
            return
        if self.first_electrode is None:
            raise UsageError(
                "the position of electrode 1 is missing, and the data do not determine it: "
                "give --first-electrode DEGREES or --electrode-positions FILE"
            )
        if self.clockwise is None:
            raise UsageError(
                "the direction of the electrode numbering is missing: "
                "give either --clockwise or --counter-clockwise"
            )

    def build_spec(self, electrode_count: int) -> SetupSpec:
        """Read the geometry files, and define a setup with `electrode_count` electrodes."""
        electrodes: dict[str, Any] = {"count": electrode_count, "width": self.electrode_width}
        if self.electrode_positions is not None:
            electrodes["positions"] = str(self.electrode_positions)
        outline = None if self.outline is None else str(self.outline)
        fields = load_geometry_files(
            {"outline": outline, "electrodes": electrodes}, Path(), ERROR_SUBJECT
        )
        electrodes = fields.pop("electrodes")
        if electrodes["count"] != electrode_count:
            raise UsageError(
                f"{self.electrode_positions} has {electrodes['count']} electrode positions, "
                f"but the data have {electrode_count} electrodes"
            )
        if electrode_count >= MIN_ELECTRODES_FOR_FINE_MESH:
            fields["boundary_nodes"] = FINE_BOUNDARY_NODES
        try:
            spec = SetupSpec(**fields)
            if self.electrode_positions is None:
                electrodes |= {"first": self._locate_first(spec), "clockwise": self.clockwise}
            return spec.replace_fields(electrodes=Electrodes(**electrodes))
        except ValidationError as error:
            raise make_validation_error(ERROR_SUBJECT, error) from None
        except ValueError as error:
            raise UsageError(f"{ERROR_SUBJECT}: {error}") from None

    def _locate_first(self, spec: SetupSpec) -> float:
        """Convert the polar angle of electrode 1 into its arc position along the outline."""
        assert self.first_electrode is not None
        if spec.outline is None:
            return self.first_electrode
        (arc_position,) = spec.build_outline().intersect_rays(np.radians([self.first_electrode]))
        return round(float(np.degrees(arc_position)), 6)
