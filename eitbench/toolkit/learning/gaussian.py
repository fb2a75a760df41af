"""A low-rank Gaussian model of log-normalised matrices, and its conditioning on observations."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from eitbench.interface.observations import Observations
from eitbench.interface.training_set import TrainingSet
from eitbench.runtime.devices import is_on_host
from eitbench.toolkit.learning.products import solve_ridge
from eitbench.toolkit.learning.readings import LOG_FLOOR, clamped_log, count_readings, symmetrised

FIT_CHUNK_SIZE = 500  # samples
SVD_OVERSAMPLING = 32  # extra components, since a randomised SVD's last ones are inaccurate
DEFAULT_JITTER = 1e-4
DEFAULT_POOLS_PER_COMPONENT = 2  # the cost of conditioning grows with the pool count
MIN_COMPONENT_VARIANCE = 1e-8


class GaussianModel(nn.Module):
    """The model log(normalised) = mean + basis @ code + independent residuals, code ~ N(0, I).

    It models the distinct readings: on a reciprocal setup, those of the upper triangle.

    Args:
        train: The training set to which the principal components are fitted.
        rank: The number of principal components. It is limited by the sample count.
        samples: If positive, the fit uses randomly rotated and reflected samples: this many, or
            the size of the training set if that is larger.
    """

    #: (distinct,): the mean of each distinct log reading.
    mean: Tensor
    #: (distinct, rank): the principal components, scaled by their standard deviations.
    basis: Tensor
    #: (distinct,): the variance that the basis does not explain.
    residual: Tensor
    #: (distinct,): the row-major matrix index of each distinct reading.
    distinct: Tensor
    #: (receivers · sources,): for each row-major matrix index, the index of its distinct reading.
    spread: Tensor

    def __init__(self, train: TrainingSet, rank: int, samples: int = 0) -> None:
        super().__init__()
        setup, device = train.setup, train.images.device
        self.shape = setup.shape
        is_distinct = setup.measurable.triu() if setup.reciprocal else setup.measurable
        rows, columns = _sort_in_z_order(is_distinct)
        spread = torch.zeros(self.shape, dtype=torch.long)
        spread[rows, columns] = torch.arange(len(rows))
        if setup.reciprocal:
            spread = torch.maximum(spread, spread.T)
        self.register_buffer("distinct", (rows * self.shape[1] + columns).to(device))
        self.register_buffer("spread", spread.flatten().to(device))

        logs = self._collect_training_logs(train, samples)
        self.register_buffer("mean", logs.mean(0))
        logs.sub_(self.mean).div_(len(logs) ** 0.5)
        rank = min(rank, len(logs) - 1, len(self.distinct))
        svd_rank = min(rank + SVD_OVERSAMPLING, *logs.shape)
        _, scales, directions = torch.svd_lowrank(logs, svd_rank, niter=2)
        self.register_buffer("basis", (directions * scales)[:, :rank].contiguous())
        variance = logs.square_().sum(0)  # in place: `logs` can take hundreds of megabytes
        self.register_buffer("residual", (variance - self.basis.square().sum(1)).clamp(min=0))

    def condition(
        self, observed: Observations, jitter: float = DEFAULT_JITTER, most: int | None = None
    ) -> Tensor:
        """Compute the posterior mean of the code.

        It minimises Σ (log reading − mean − basis @ code)² / variance + ‖code‖² over the observed
        readings, where the variance is the sum of the noise's, `residual` and `jitter`.

        Args:
            observed: A batch of observations.
            jitter: A variance that is added to that of each log reading.
            most: The maximum number of equations, by default twice the rank. If a sample has more
                readings, neighbouring ones are averaged into that many pools.

        Returns:
            The codes, (batch, rank).
        """
        with torch.autocast(observed.device.type, enabled=False):
            design, targets = self._build_equations(observed, jitter, most)
            return _solve_unit_ridge(design, targets[..., None])[..., 0]

    def draw(self, observed: Observations, draws: int, jitter: float, most: int) -> Tensor:
        """Sample codes from the posterior, by conditioning prior samples on perturbed data.

        Args:
            observed: A batch of observations, whose generators are used.
            draws: The number of codes for each sample.
            jitter: As in `condition`.
            most: As in `condition`.

        Returns:
            The codes, (batch, draws, rank).
        """
        design, targets = self._build_equations(observed, jitter, most)
        _, pool_count, rank = design.shape
        prior, noise = observed.randn(rank, draws), observed.randn(most, draws)[:, :pool_count]
        return (prior + _solve_unit_ridge(design, targets[..., None] + noise - design @ prior)).mT

    def complete(self, observed: Observations, places: Tensor | None = None) -> Tensor:
        """Compute the posterior mean of the log matrix, cheaply enough for every training batch.

        Args:
            observed: A batch of observations.
            places: As in `decode`.

        Returns:
            As `decode`.
        """
        return self.decode(self.condition(observed), places)

    def filled(self, observed: Observations, code: Tensor | None = None) -> Tensor:
        """Complete the matrices, keeping the readings that were observed.

        Args:
            observed: A batch of observations.
            code: (batch, rank), by default `condition(observed)`.

        Returns:
            Normalised matrices, (batch, receivers, sources).
        """
        values, counts = symmetrised(observed)
        code = self.condition(observed) if code is None else code
        return values.where(counts > 0, self.decode(code).exp_())

    def encode(self, normalised: Tensor) -> Tensor:
        """Project clean, complete matrices onto the principal components.

        Args:
            normalised: (batch, receivers, sources).

        Returns:
            The codes, (batch, rank).
        """
        centred = self._select_distinct_logs(normalised) - self.mean
        return centred @ self.basis / self.basis.square().sum(0).clamp(min=MIN_COMPONENT_VARIANCE)

    def decode(self, code: Tensor, places: Tensor | None = None) -> Tensor:
        """Compute mean + basis @ code.

        Args:
            code: (batch, rank).
            places: Row-major indices into the matrix, (n,). The default is the whole matrix.

        Returns:
            Log-normalised readings: (batch, receivers, sources), or (batch, n) with `places`.
        """
        with torch.autocast(code.device.type, enabled=False):
            logs = torch.addmm(self.mean, code, self.basis.T)
        if places is not None:
            return logs.index_select(1, self.spread[places])
        return logs.index_select(1, self.spread).view(-1, *self.shape)

    def _select_distinct_logs(self, normalised: Tensor) -> Tensor:
        return clamped_log(normalised.flatten(1).index_select(1, self.distinct))

    def _collect_training_logs(self, train: TrainingSet, augmented_count: int) -> Tensor:
        sample_count = max(len(train), augmented_count) if train.symmetric else len(train)
        rows = torch.arange(sample_count, device=self.distinct.device) % len(train)
        logs = train.normalised.new_empty(sample_count, len(self.distinct))
        for start in range(0, sample_count, FIT_CHUNK_SIZE):
            chunk = slice(start, start + FIT_CHUNK_SIZE)
            batch = train.batch(rows[chunk], augment=augmented_count > 0)
            logs[chunk] = self._select_distinct_logs(batch.normalised)
        return logs

    def _build_equations(
        self, observed: Observations, jitter: float, max_pools: int | None
    ) -> tuple[Tensor, Tensor]:
        """Return A (batch, pools, rank) and b (batch, pools), where b = A · code + white noise.

        Each sample's observed readings, in Z-order, are divided into pools of equal size. A pool's
        equation is the precision-weighted mean of its readings'. Unused pools are zero.
        """
        reading_count, rank = self.basis.shape
        max_pools = min(max_pools or DEFAULT_POOLS_PER_COMPONENT * rank, reading_count)
        is_observed = count_readings(observed, self.distinct)
        pool_readings = self._pool_sparsely if is_on_host(is_observed) else self._pool_densely
        design, targets = pool_readings(observed, is_observed, jitter, max_pools)
        return design.view(len(observed), -1, rank), targets.view(len(observed), -1)

    def _pool_sparsely(
        self, observed: Observations, is_observed: Tensor, jitter: float, max_pools: int
    ) -> tuple[Tensor, Tensor]:
        """Visit only the observed readings, which is fastest on the CPU."""
        samples, readings = is_observed.nonzero(as_tuple=True)
        targets, precisions = self._weigh_readings(observed, samples, readings, jitter)
        totals = torch.bincount(samples, minlength=len(observed))
        pool_count = min(max_pools, max(1, int(totals.max())))
        ordinals = torch.arange(len(samples)) - (totals.cumsum(0) - totals)[samples]
        pools = samples * pool_count + _assign_pools(ordinals, totals[samples], pool_count)
        all_pools = torch.arange(len(observed) * pool_count)

        def sum_pools(values: Tensor) -> Tensor:
            return values.new_zeros(len(all_pools)).index_add_(0, pools, values)

        weights = precisions / sum_pools(precisions).sqrt()[pools]
        offsets = torch.searchsorted(pools, all_pools)
        design = embedding_bag(
            readings, self.basis, offsets, mode="sum", per_sample_weights=weights
        )
        return design, sum_pools(weights * targets)

    def _pool_densely(
        self, observed: Observations, is_observed: Tensor, jitter: float, pool_count: int
    ) -> tuple[Tensor, Tensor]:
        """Give each pool a fixed number of slots, so that no shape depends on the masks."""
        batch_size, reading_count = is_observed.shape
        slot_count = math.ceil(reading_count / pool_count)
        is_observed = is_observed.bool()
        counts = is_observed.cumsum(1)
        ordinals, totals = counts - 1, counts[:, -1:]
        # A pool holds at most `slot_count` consecutive ordinals, so their remainders differ.
        slots = _assign_pools(ordinals, totals, pool_count) * slot_count + ordinals % slot_count
        discard_slot = pool_count * slot_count
        all_readings = torch.arange(reading_count, device=observed.device).expand_as(slots)
        readings = slots.new_full((batch_size, discard_slot + 1), -1)
        readings.scatter_(1, slots.where(is_observed, discard_slot), all_readings)
        readings = readings[:, :discard_slot].unflatten(1, (pool_count, slot_count))
        is_filled, readings = readings >= 0, readings.clamp(min=0)

        samples = torch.arange(batch_size, device=observed.device)[:, None, None]
        targets, precisions = self._weigh_readings(observed, samples, readings, jitter)
        precisions = precisions.where(is_filled, 0)
        weights = (precisions / precisions.sum(2, keepdim=True).sqrt()).where(is_filled, 0)
        design = embedding_bag(
            readings.flatten(0, 1), self.basis, mode="sum", per_sample_weights=weights.flatten(0, 1)
        )
        return design, (weights * targets).where(is_filled, 0).sum(2)

    def _weigh_readings(
        self, observed: Observations, samples: Tensor, readings: Tensor, jitter: float
    ) -> tuple[Tensor, Tensor]:
        """Return the centred logarithm and the precision of these samples' distinct readings."""
        indices = transposed = self.distinct[readings]
        if observed.setup.reciprocal:
            side = self.shape[1]
            transposed = indices % side * side + indices // side
        normalised, mask = observed.normalised.flatten(1), observed.mask.flatten(1)
        counts = mask[samples, indices].float() + mask[samples, transposed]
        values = (normalised[samples, indices] + normalised[samples, transposed]) / counts
        deviation = observed.deviation
        if isinstance(deviation, Tensor):
            deviation = deviation.flatten()[indices]
        # d log y = dy / y, so a value near zero has a large variance.
        variance = (deviation / values.clamp(min=LOG_FLOOR)).square()
        variance = torch.where(transposed == indices, variance, variance / counts)
        precisions = 1 / (variance + self.residual[readings] + jitter)
        return clamped_log(values) - self.mean[readings], precisions


def _assign_pools(ordinals: Tensor, totals: Tensor, pool_count: int) -> Tensor:
    """Return the pool of the k-th of a sample's `totals` readings. Few readings get one each."""
    return ordinals * pool_count // totals.clamp(min=pool_count)


def _sort_in_z_order(mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows and columns of a mask's entries in Z-order, which keeps neighbours close."""
    rows, columns = mask.nonzero(as_tuple=True)
    morton_codes = torch.zeros_like(rows)
    for bit in range(max(mask.shape).bit_length()):
        quadrant = 2 * (rows >> bit & 1) + (columns >> bit & 1)
        morton_codes += quadrant * 4**bit
    order = morton_codes.argsort()
    return rows[order], columns[order]


def _solve_unit_ridge(design: Tensor, targets: Tensor) -> Tensor:
    """Minimise ‖design · x − target‖² + ‖x‖², giving (batch, columns, targets)."""
    return solve_ridge(design, targets, design.new_ones(1))[:, :, 0]
