"""The colour scales that the site, MLflow previews and all figures share.

Matplotlib is imported only by `build_colormap`, so that the site is built without it.
"""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

#: Evenly spaced colour stops, as hexadecimal RGB.
Colours = tuple[str, ...]

VIRIDIS = "440154", "472d7b", "3b528b", "2c728e", "21918c", "28ae80", "5ec962", "addc30", "fde725"
MAGMA = "000004", "1d1147", "51127c", "832681", "b73779", "e75263", "fc8961", "fec488", "fcfdbf"
#: ColorBrewer's diverging RdBu, reversed so that red is high.
BLUE_RED = "053061", "2a71b2", "6bacd1", "c2ddec", "f7f6f6", "fbccb4", "e48066", "ba2832", "67001f"
#: In the order of increasing conductivity.
CLASS_COLOURS = {"resistive": "1f5fbf", "water": "d5dbe3", "conductive": "e8710a"}

LEVEL_COUNT = 255  # which leaves one index of an 8-bit palette for transparency
READING_OUTLIER_PERCENT = 0.1  # of the readings, at each end, that lie beyond their scale
MIN_SPAN = 0.1


@dataclass(frozen=True)
class ColourScale:
    """A linear map from the values between `low` and `high` to colours. It clamps other values."""

    low: float
    high: float
    colours: Colours

    @property
    def span(self) -> float:
        return self.high - self.low


MASK_SCALE = ColourScale(0, 1, ("ffffff", "1b1e25"))
CLASS_SCALE = ColourScale(0, len(CLASS_COLOURS) - 1, tuple(CLASS_COLOURS.values()))


def fit_conductivity_scale(truth: np.ndarray) -> ColourScale:
    """Return a scale over the range of the true conductivities, rounded to one decimal."""
    low = round(float(truth.min()), 1)
    span = max(round(float(truth.max()), 1) - low, MIN_SPAN)
    return ColourScale(low, low + span, VIRIDIS)


def get_error_scale(conductivity_scale: ColourScale) -> ColourScale:
    """Return a scale that covers the error of any prediction within `conductivity_scale`."""
    return ColourScale(-conductivity_scale.span, conductivity_scale.span, BLUE_RED)


def get_spread_scale(conductivity_scale: ColourScale) -> ColourScale:
    """Return a scale that covers the standard deviation of draws within `conductivity_scale`."""
    return ColourScale(0, conductivity_scale.span / 2, MAGMA)


def fit_reading_scale(log_readings: np.ndarray) -> ColourScale:
    """Return a scale over the logarithms of the true normalised readings, without outliers."""
    percentiles = READING_OUTLIER_PERCENT, 100 - READING_OUTLIER_PERCENT
    low, high = np.percentile(log_readings, percentiles).tolist()
    return ColourScale(low, max(high, low + MIN_SPAN), MAGMA)


@cache
def interpolate_colours(colours: Colours) -> np.ndarray:
    """Return the (`LEVEL_COUNT`, 3) RGB values, from 0 to 255, of a ramp through `colours`."""
    stops = np.frombuffer(bytes.fromhex("".join(colours)), np.uint8).reshape(-1, 3)
    positions = np.linspace(0, LEVEL_COUNT - 1, len(stops))
    channels = [np.interp(np.arange(LEVEL_COUNT), positions, channel) for channel in stops.T]
    return np.column_stack(channels)


def build_colormap(colours: Colours) -> "Colormap":
    """Return a Matplotlib colormap through `colours` that draws NaN in white."""
    from matplotlib.colors import ListedColormap

    # Transparent pixels would get a dark fringe in some PDF viewers.
    return ListedColormap(interpolate_colours(colours) / 255).with_extremes(bad="white")
