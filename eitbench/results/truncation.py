"""Truncates texts and training curves to the limits of a result file."""

import math
from itertools import islice

from eitbench.results.schema import MAX_SCORE, MAX_TEXT_LENGTH

MAX_REASON_LENGTH = 20_000  # characters
MAX_CURVE_COUNT = 200
MAX_CURVE_NAME_LENGTH = 200
MAX_CURVE_POINTS = 40
CURVE_DIGITS = 4  # significant
MAX_STEP = 2**63 - 1
Curve = list[tuple[int, float]]


def truncate_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Escape what UTF-8 cannot encode, and elide the middle of a text over `max_length`."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= max_length:
        return text
    half_length = (max_length - 1) // 2
    return f"{text[:half_length]}…{text[-half_length:]}"


def truncate_reason(reason: str) -> str:
    """Truncate a traceback. Its last line names the cause, and is truncated separately."""
    frames, line_break, last_line = reason.rstrip().rpartition("\n")
    return truncate_text(frames, MAX_REASON_LENGTH) + line_break + truncate_text(last_line)


def truncate_curves(curves: dict[str, Curve]) -> dict[str, Curve]:
    """Keep the first `MAX_CURVE_COUNT` curves, each subsampled to `MAX_CURVE_POINTS`."""
    return {
        truncate_text(name, MAX_CURVE_NAME_LENGTH): _subsample_curve(curve)
        for name, curve in islice(curves.items(), MAX_CURVE_COUNT)
    }


def _subsample_curve(curve: Curve) -> Curve:
    """Drop diverged values, and select evenly spaced points that include the last one."""
    points = [
        (step, float(f"{value:.{CURVE_DIGITS}g}"))
        for step, value in curve
        if abs(value) <= MAX_SCORE and abs(step) <= MAX_STEP
    ]
    stride = math.ceil(len(points) / MAX_CURVE_POINTS) or 1
    first_index = (len(points) - 1) % stride
    return points[first_index::stride]
