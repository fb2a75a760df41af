"""Renders decoded previews as colour images, for the site, MLflow and the README."""

from functools import cache

import numpy as np
from PIL import Image

from eitbench.plotting.colour_scales import (
    CLASS_SCALE,
    LEVEL_COUNT,
    MASK_SCALE,
    Colours,
    ColourScale,
    fit_conductivity_scale,
    fit_reading_scale,
    get_error_scale,
    get_spread_scale,
    interpolate_colours,
)
from eitbench.results.previews import FIXED_SAMPLE_COUNT, TILE_SIZE, Layers, get_domain_mask
from eitbench.results.schema import DRAW_LAYERS, MATRIX_LAYERS
from eitbench.tasks.specs import Task

TILE_MARGIN = 4  # transparent pixels left and right of a full-size tile
TRANSPARENT_INDEX = LEVEL_COUNT  # in a palette

LayerScales = dict[str, ColourScale]


def fit_layer_scales(samples: dict[int, Layers], task: Task) -> LayerScales:
    """Return each layer's scale. They depend on the fixed samples' truth, so entries share them."""
    fixed = [layers for index, layers in samples.items() if index < FIXED_SAMPLE_COUNT]
    scales = LayerScales()
    if "image" in fixed[0] and task.scores == "classes":
        scales |= {"truth": CLASS_SCALE, "image": CLASS_SCALE}
    elif "image" in fixed[0]:
        images = np.stack([layers.get("truth", layers["image"]) for layers in fixed])
        scale = fit_conductivity_scale(images[:, get_domain_mask(task, images.shape[-1])])
        scales |= dict.fromkeys(["truth", "image", *DRAW_LAYERS], scale)
        scales |= {"error": get_error_scale(scale), "spread": get_spread_scale(scale)}
    if "clean" in fixed[0]:
        scale = fit_reading_scale(np.stack([layers["clean"] for layers in fixed]))
        scales |= {"mask": MASK_SCALE, "clean": scale, "completed": scale}
    return scales


def render_array(values: np.ndarray, scale: ColourScale) -> Image.Image:
    """Return a palette image of the 2-D array `values`."""
    return _build_palette_image(_quantise_values(values, scale), scale)


def render_strip(samples: list[Layers], layer: str, scales: LayerScales, task: Task) -> Image.Image:
    """Return one layer of `samples` side by side. The layer "error" is image minus truth."""
    if layer == "error":
        tiles = np.stack([layers["image"] - layers["truth"] for layers in samples])
    else:
        tiles = np.stack([layers[layer] for layers in samples])
    indices, size = _quantise_values(tiles, scales[layer]), tiles.shape[-1]
    if layer not in MATRIX_LAYERS:
        indices[:, ~get_domain_mask(task, size)] = TRANSPARENT_INDEX
    margin = TILE_MARGIN * size // TILE_SIZE
    padded = np.pad(indices, [(0, 0), (0, 0), (margin, margin)], constant_values=TRANSPARENT_INDEX)
    return _build_palette_image(np.hstack(list(padded)), scales[layer])


def render_montage(samples: dict[int, Layers], task: Task) -> Image.Image:
    """Return an RGBA image with a column per sample and a row per layer."""
    scales, columns = fit_layer_scales(samples, task), list(samples.values())
    strips = [render_strip(columns, layer, scales, task).convert("RGBA") for layer in columns[0]]
    return Image.fromarray(np.vstack([np.asarray(strip) for strip in strips]))


def _quantise_values(values: np.ndarray, scale: ColourScale) -> np.ndarray:
    """Return the palette index of each value."""
    if scale is CLASS_SCALE:  # 8-bit storage does not preserve the middle class exactly
        values = np.rint(values)
    fractions = ((values - scale.low) / scale.span).clip(0, 1)
    return np.rint((LEVEL_COUNT - 1) * fractions).astype(np.uint8)


def _build_palette_image(indices: np.ndarray, scale: ColourScale) -> Image.Image:
    image = Image.fromarray(indices)
    image.putpalette(_build_palette(scale.colours), "RGBA")
    return image


@cache
def _build_palette(colours: Colours) -> bytes:
    alpha, transparent = np.full(LEVEL_COUNT, 255), bytes(4)
    opaque = np.column_stack([interpolate_colours(colours), alpha])
    return opaque.astype(np.uint8).tobytes() + transparent
