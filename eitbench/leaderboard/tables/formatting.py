"""Formats scores, intervals, p-values and durations as plain text."""

import math

from eitbench.leaderboard.ranking.statistics import Interval, PairedDifference
from eitbench.metrics.registry import METRICS

DEFAULT_DECIMALS = 3
MAX_DECIMALS = 6
RESOLUTION = 10**-DEFAULT_DECIMALS
MIN_SCIENTIFIC_VALUE = 1000  # from this magnitude on, a number is written with an exponent
MAX_DURATION_IN_SECONDS = 100  # longer durations are written in minutes


def format_metric_name(name: str) -> str:
    """Return a metric's label with an arrow towards better scores, such as "RE ↓"."""
    metric = METRICS[name]
    if metric.ideal is not None:
        return f"{metric.label} →{metric.ideal:g}"
    return f"{metric.label} {'↑' if metric.higher_is_better else '↓'}"


def format_number(value: float, decimals: int = DEFAULT_DECIMALS) -> str:
    return f"{value:.{decimals}f}" if abs(value) < MIN_SCIENTIFIC_VALUE else f"{value:.2e}"


def format_interval(interval: Interval | None, decimals: int = DEFAULT_DECIMALS) -> str:
    if interval is None:
        return ""
    low, high = (format_number(bound, decimals) for bound in interval)
    return f"[{low}, {high}]"


def format_seed_std(seed_std: float | None) -> str:
    """Return "± std". A small value keeps one significant digit, so that it does not print as 0."""
    if seed_std is None:
        return ""
    return f"± {format_number(seed_std)}" if seed_std >= RESOLUTION else f"± {seed_std:.1g}"


def format_difference(difference: PairedDifference) -> tuple[str, str]:
    """Return the signed difference and its interval, with enough decimals to resolve the latter."""
    low, high = difference.interval
    resolution = (high - low) / 2 or abs(difference.value) or RESOLUTION
    decimals = min(max(DEFAULT_DECIMALS, -math.floor(math.log10(resolution))), MAX_DECIMALS)
    value = format_number(difference.value, decimals)
    sign = "+" if difference.value > 0 else ""
    return sign + value, format_interval(difference.interval, decimals)


def format_p_value(p_value: float) -> str:
    return f"< {RESOLUTION}" if p_value < RESOLUTION else format_number(p_value)


def format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < MAX_DURATION_IN_SECONDS else f"{seconds / 60:.1f} min"
