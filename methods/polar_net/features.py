"""The input features of each sector of the disk."""

import torch
from torch import Tensor, nn

import eitbench

from .field import PolarGrid
from .settings import PolarSettings

MAX_SECTORS, MIN_SECTORS = 32, 8
FIT_CHUNK_SIZE = 100  # samples; it bounds the memory while the features are fitted


def count_ring_sectors(setup: eitbench.Setup) -> int | None:
    """Return the largest sector count that divides the terminals; None if they form no ring."""
    if setup.angles is None:
        return None
    counts = range(MIN_SECTORS, MAX_SECTORS + 1)
    return max((count for count in counts if len(setup.angles) % count == 0), default=None)


def create_features(
    train: eitbench.TrainingSet, settings: PolarSettings
) -> "RingFeatures | LinearFeatures":
    feature_type = RingFeatures if count_ring_sectors(train.setup) else LinearFeatures
    return feature_type(train, settings)


class RingFeatures(nn.Module):
    """The log matrix by (angle of the midpoint, distance between the terminals), in sectors.

    Rotating the phantom shifts the matrix along its diagonal, so it only shifts the sectors.
    """

    GAUSSIAN_SAMPLES = 8000  # augmented samples to which the completion is fitted
    WHITENING_SAMPLES = 1000
    MASK_SCALE = 4  # few readings are observed, and the other inputs have a variance of one

    matrix_indices: Tensor  # the row-major matrix index of each reading of each sector
    reading_indices: Tensor  # the inverse map, as a (receivers, sources) matrix
    mean: Tensor
    whitening: Tensor

    def __init__(self, train: eitbench.TrainingSet, settings: PolarSettings) -> None:
        super().__init__()
        sectors = count_ring_sectors(train.setup)
        assert sectors is not None
        self.sectors, self.masked = sectors, train.mask.hides
        self.gaussian = None
        if self.masked and settings.gaussian_rank:
            samples = self.GAUSSIAN_SAMPLES if settings.augment else 0
            self.gaussian = eitbench.GaussianModel(train, settings.gaussian_rank, samples)

        rows, columns = _order_terminal_pairs(train.setup.measurable)
        reading_indices = torch.zeros(train.setup.shape, dtype=torch.long)
        reading_indices[rows, columns] = reading_indices[columns, rows] = torch.arange(len(rows))
        self.register_buffer(
            "matrix_indices", (rows * len(reading_indices) + columns).to(train.images.device)
        )
        self.register_buffer("reading_indices", reading_indices)
        self.readings = len(rows) // sectors
        self.size = 2 * self.readings if self.masked else self.readings

        observed = train.batch(slice(self.WHITENING_SAMPLES), settings.augment).observed
        starts = range(0, len(observed), FIT_CHUNK_SIZE)
        chunks = [self.fill_logs(observed[start : start + FIT_CHUNK_SIZE])[0] for start in starts]
        logs = torch.cat(chunks).flatten(0, 1)
        self.register_buffer("mean", logs.mean(0))
        scaling = torch.eye(self.readings, device=logs.device) / logs.std()
        self.register_buffer("whitening", eitbench.whitening(logs) if settings.whiten else scaling)

    def forward(self, observed: eitbench.Observations) -> Tensor:
        return self.encode_logs(*self.fill_logs(observed))

    def fill_logs(self, observed: eitbench.Observations) -> tuple[Tensor, Tensor]:
        """Return the completed log readings and their 0/1 mask, each (batch, sectors, readings)."""
        values, counts = eitbench.symmetrised(observed, self.matrix_indices)
        is_observed, logs = counts.clamp(max=1), eitbench.clamped_log(values)
        if self.gaussian:
            logs = self.gaussian.complete(observed, self.matrix_indices).lerp_(logs, is_observed)
        else:
            logs = logs * is_observed
        shape = len(observed), self.sectors, self.readings
        return logs.view(shape), is_observed.view(shape)

    def encode_logs(self, logs: Tensor, is_observed: Tensor) -> Tensor:
        with torch.autocast(logs.device.type, enabled=False):  # bfloat16 loses small components
            whitened = (logs - self.mean) @ self.whitening
        return (
            torch.cat([whitened, self.MASK_SCALE * is_observed], dim=2) if self.masked else whitened
        )

    def split_into_sectors(self, matrices: Tensor) -> Tensor:
        return (
            matrices.flatten(1)
            .index_select(1, self.matrix_indices)
            .unflatten(1, (self.sectors, -1))
        )

    def to_matrices(self, sectors: Tensor) -> Tensor:
        return sectors.flatten(1)[:, self.reading_indices]


def _order_terminal_pairs(measurable: Tensor) -> tuple[Tensor, Tensor]:
    """Return each terminal pair's row and column, ordered by midpoint and then by distance."""
    terminals = len(measurable)
    midpoint = torch.arange(terminals)[:, None]
    distance = torch.arange(terminals // 2 + 1)
    rows = (midpoint - distance // 2) % terminals
    columns = (rows + distance) % terminals
    is_measurable = measurable[rows[0], columns[0]]  # the same for every midpoint
    return rows[:, is_measurable].flatten(), columns[:, is_measurable].flatten()


class LinearFeatures(nn.Module):
    """Linear reconstructions at each sector's points, for patterns that do not form a ring."""

    IMAGE_COUNT = 3
    ANGLE_COUNT, RADIUS_COUNT = 2, 16  # of each sector's points
    WHITENING_SAMPLES, WHITENING_FLOOR = 500, 1e-3
    whitening: Tensor

    def __init__(self, train: eitbench.TrainingSet, settings: PolarSettings) -> None:
        super().__init__()
        points = PolarGrid(train.setup).make_points(
            MAX_SECTORS * self.ANGLE_COUNT, self.RADIUS_COUNT
        )
        self.linear = eitbench.LinearImages(train, points, self.IMAGE_COUNT, settings.augment)
        self.sectors = MAX_SECTORS
        self.size = self.IMAGE_COUNT * self.ANGLE_COUNT * self.RADIUS_COUNT + self.linear.masks
        # Neighbouring points are highly correlated, so whitening amplifies their differences.
        images = self._reconstruct_sectors(train.observe(slice(self.WHITENING_SAMPLES))).flatten(
            0, 1
        )
        self.register_buffer("whitening", eitbench.whitening(images, self.WHITENING_FLOOR))

    def forward(self, observed: eitbench.Observations) -> Tensor:
        with torch.autocast(observed.device.type, enabled=False):
            whitened = self._reconstruct_sectors(observed) @ self.whitening
        which_mask = self.linear.which_mask(observed)[:, None].expand(-1, self.sectors, -1)
        return torch.cat([whitened, which_mask], dim=2)

    def _reconstruct_sectors(self, observed: eitbench.Observations) -> Tensor:
        return self.linear(observed).reshape(len(observed), self.sectors, -1)
