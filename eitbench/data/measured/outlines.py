"""Ground truth that is bundled as outlines of objects, and its rasterisation to class images."""

import tomllib
from typing import Literal

import numpy as np

from eitbench.data.phantoms.shapes import is_in_convex_polygon
from eitbench.domain.grids import CLASS_PIXELS
from eitbench.metrics.formulas import CONDUCTIVE, RESISTIVE, WATER
from eitbench.tasks.base import Spec
from eitbench.tasks.measured import DEFINITION_DIRECTORY

MATERIAL_CLASSES = {"plastic": RESISTIVE, "metal": CONDUCTIVE}


class Disk(Spec):
    """The cross-section of a cylinder, or of a ring with its interior."""

    material: Literal["plastic", "metal"]
    centre: tuple[float, float]
    radius: float

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return one boolean for each of the points x + iy."""
        return np.abs(points - complex(*self.centre)) <= self.radius


class Polygon(Spec):
    """The cross-section of a convex prism, with counter-clockwise vertices."""

    material: Literal["plastic", "metal"]
    vertices: tuple[tuple[float, float], ...]

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Return one boolean for each of the points x + iy."""
        return is_in_convex_polygon(np.array([complex(x, y) for x, y in self.vertices]), points)


Outlines = tuple[Disk | Polygon, ...]


class OutlineFile(Spec):
    """The content of an outline file: its format version, and the objects of each target."""

    format: Literal[1]
    targets: dict[str, Outlines]


def read_outlines(dataset_name: str) -> dict[str, Outlines]:
    """Return the outlines of each target of a measured dataset, in the order of its file."""
    path = DEFINITION_DIRECTORY / "outlines" / f"{dataset_name}.toml"
    return OutlineFile(**tomllib.loads(path.read_text(encoding="utf-8"))).targets


def rasterise_outlines(outlines: Outlines) -> np.ndarray:
    """Return the (256, 256) uint8 class labels of one target, evaluated at the pixels' centres."""
    points = (CLASS_PIXELS @ np.array([1, 1j])).ravel()
    classes = np.full(len(points), WATER, np.uint8)
    for outline in outlines:
        classes[outline.contains(points)] = MATERIAL_CLASSES[outline.material]
    return classes.reshape(CLASS_PIXELS.shape[:2])
