"""The correspondence between a user's electrodes and those of the setup that a method is fitted on.

A disk is invariant under rotations and reflections, so one fit serves every position of electrode 1
and both directions. Any outline is invariant under a renumbering of its electrodes.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.ndimage import map_coordinates

from eitbench.errors import UsageError
from eitbench.imaging.model.forward_model import ForwardModel, locate_pixels
from eitbench.imaging.recording import Patterns
from eitbench.tasks.geometry import SetupSpec

CANONICAL_FIRST_ELECTRODE = 90.0  # degrees; the canonical numbering is clockwise
MAX_POSITION_ERROR = 0.1  # in electrode spacings
MAX_OUTLINE_MISMATCH = 0.01  # the fraction of the pixels that may lie in only one of two domains
MIN_COVERAGE = 0.5  # of the readings that a method expects


@dataclass(frozen=True)
class DiskIsometry:
    """The map from the user's polar angle θ to `rotation` + `orientation` · θ, in degrees."""

    rotation: float = 0
    orientation: int = 1

    def transform_angles(self, angles: list[float]) -> np.ndarray:
        """Map the user's angles to the method's."""
        return self.rotation + self.orientation * np.array(angles)

    def restore_image(self, image: np.ndarray, model: ForwardModel) -> np.ndarray:
        """Resample a method's image in the user's coordinates."""
        if self == DiskIsometry():
            return image
        x, y = np.moveaxis(model.domain.pixels, -1, 0)
        points = (x + 1j * self.orientation * y) * np.exp(1j * np.radians(self.rotation))
        indices = locate_pixels(points.real, points.imag, image.shape)
        restored = map_coordinates(model.extend_image(image), indices, order=1, mode="nearest")
        return np.where(model.domain.inside, restored, 0)


@dataclass(frozen=True, eq=False)
class SetupMapping:
    """How a recording's readings enter a method's matrix, and how its images return.

    Attributes:
        weights: Signed averaging weights, of shape (receivers · sources, readings).
        is_measured: Which entries of the (receivers, sources) matrix have a reading.
    """

    isometry: DiskIsometry
    weights: scipy.sparse.csr_array
    is_measured: np.ndarray

    def build_matrices(self, values: np.ndarray) -> np.ndarray:
        """Convert (frames, readings) values into (frames, receivers, sources) matrices."""
        return (self.weights @ values.T).T.reshape(len(values), *self.is_measured.shape)


def build_canonical_spec(geometry: SetupSpec, patterns: Patterns, noise_floor: float) -> SetupSpec:
    """Define the setup that measures exactly `patterns`, in a fixed orientation on a disk."""
    electrodes = geometry.electrodes
    assert electrodes is not None
    if _is_disk(geometry):
        canonical = {"first": CANONICAL_FIRST_ELECTRODE, "clockwise": True}
        isometry = _find_isometry(electrodes.centres, [CANONICAL_FIRST_ELECTRODE, 0])
        positions = (
            electrodes.positions
            and (isometry.transform_angles(electrodes.centres).round(6) % 360).tolist()
        )
        electrodes = electrodes.replace_fields(**canonical, positions=positions)
    drive_pairs, channel_pairs = np.hsplit(patterns.quadrupoles, 2)
    currents, columns = _find_unique_pairs(drive_pairs, patterns.electrode_count)
    voltages, rows = _find_unique_pairs(channel_pairs, patterns.electrode_count)
    is_unmeasured = (voltages[:, None, :, None] != currents[None, :, None, :]).all((2, 3))
    is_unmeasured[rows, columns] = False
    electrodes = electrodes.replace_fields(
        currents=currents.tolist(),
        voltages=voltages.tolist(),
        gaps=np.argwhere(is_unmeasured).tolist(),
        noise_floor=noise_floor,
    )
    return geometry.replace_fields(electrodes=electrodes)


def map_setups(
    geometry: SetupSpec, patterns: Patterns, fitted: SetupSpec, measurable: np.ndarray, name: str
) -> SetupMapping:
    """Relate a recording to the `fitted` setup of the method `name`, with its `measurable` entries.

    Raises:
        UsageError: If the outlines, the electrodes or most of the readings differ.
    """
    own, other = geometry.electrodes, fitted.electrodes
    assert own is not None
    if other is None or other.count != own.count:
        description = f"{other.count} electrodes" if other else "a DtN matrix"
        raise UsageError(
            f"{name} was fitted for {description}, but the data have {own.count} electrodes"
        )
    if (
        geometry.build_domain().inside != fitted.build_domain().inside
    ).mean() > MAX_OUTLINE_MISMATCH:
        raise UsageError(f"{name} was fitted on another outline: check --outline")
    isometry = DiskIsometry()
    if _is_disk(geometry) and _is_disk(fitted):
        isometry = _find_isometry(own.centres, other.centres)
    distances = np.abs(
        _wrap_angles(isometry.transform_angles(own.centres)[:, None] - other.centres)
    )
    if (error := distances.min(0).max()) > MAX_POSITION_ERROR * other.spacing:
        raise UsageError(
            f"{name} was fitted for other electrode positions, which are up to {error:.1f}° from "
            "these: check --first-electrode and --electrode-positions"
        )
    indicators = np.eye(own.count)[distances.argmin(0)]  # row k marks the method's electrode k
    receivers, sources = (
        indicators[np.array(pairs)[:, 0] - 1] - indicators[np.array(pairs)[:, 1] - 1]
        for pairs in (other.receivers, other.sources)
    )
    direct = _match_readings(receivers, sources, patterns.voltages, patterns.currents)
    reciprocal = _match_readings(receivers, sources, patterns.currents, patterns.voltages)
    lacks_direct = scipy.sparse.diags_array((abs(direct).sum(1) == 0).astype(float))
    signs = direct + lacks_direct @ reciprocal
    counts = abs(signs).sum(1)
    is_measured = measurable & (counts > 0).reshape(measurable.shape)
    if is_measured.sum() < MIN_COVERAGE * measurable.sum():
        raise UsageError(
            f"{name} expects {measurable.sum()} readings, of which the data have only "
            f"{is_measured.sum()}: it was fitted for another protocol"
        )
    weights = scipy.sparse.diags_array(1 / counts.clip(min=1)) @ signs
    return SetupMapping(isometry, weights.tocsr(), is_measured)


def _match_readings(
    receivers: np.ndarray, sources: np.ndarray, voltages: np.ndarray, currents: np.ndarray
) -> scipy.sparse.csr_array:
    """Return ±1 where a reading has the pairs of a matrix entry, as (entries, readings)."""
    # The inner product of two pairs is ±2 only if they have the same electrodes.
    receiver_signs = np.trunc((receivers @ voltages.T).round(6) / 2)
    source_signs = np.trunc((sources @ currents.T).round(6) / 2)
    rows, columns = np.abs(receiver_signs).argmax(0), np.abs(source_signs).argmax(0)
    readings = np.arange(len(voltages))
    signs = receiver_signs[rows, readings] * source_signs[columns, readings]
    shape = len(receivers) * len(sources), len(readings)
    return scipy.sparse.csr_array((signs, (rows * len(sources) + columns, readings)), shape)


def _is_disk(spec: SetupSpec) -> bool:
    return spec.outline is None and spec.mesh is None


def _find_isometry(angles: list[float], targets: list[float]) -> DiskIsometry:
    """Map the first angle onto the first target, and the direction to the second onto theirs."""
    is_same_direction = (
        _wrap_angles(angles[1] - angles[0]) * _wrap_angles(targets[1] - targets[0]) > 0
    )
    orientation = 1 if is_same_direction else -1
    return DiskIsometry((targets[0] - orientation * angles[0]) % 360, orientation)


def _wrap_angles(degrees: np.ndarray | float) -> np.ndarray:
    return (np.asarray(degrees) + 180) % 360 - 180


def _find_unique_pairs(pairs: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Orient each pair along its shorter arc, and return the unique ones and each pair's index."""
    first, second = pairs.T
    forward, backward = (second - first) % count, (first - second) % count
    is_forward = (forward < backward) | ((forward == backward) & (first < second))
    oriented = np.where(is_forward[:, None], pairs, pairs[:, ::-1])
    return np.unique(oriented, axis=0, return_inverse=True)
