"""Encodes and decodes a result's previews: a few samples, stored as one greyscale PNG.

The PNG is a grid of square tiles, with a row per layer (such as "truth" or "image") and a column
per sample. The result's `Previews` record gives the sample indices and each layer's value range.
"""

from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image

from eitbench.domain.grids import IMAGE_PIXELS
from eitbench.errors import UsageError, get_first_line
from eitbench.io.files import read_file
from eitbench.metrics.registry import METRICS
from eitbench.results.schema import IMAGE_LAYERS, Previews, Result, select_ranking_metric
from eitbench.tasks.catalog import list_headline_tasks
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.specs import Task

TILE_SIZE = len(IMAGE_PIXELS)
FIXED_SAMPLE_COUNT = 4  # the first samples: on `disks`, one with each number of disks
WORST_SAMPLE_COUNT = 2
LOGARITHMIC_LAYERS = "clean", "completed"
MIN_READING = 0.05  # smaller normalised readings are clamped before the logarithm
MAX_FILE_BYTES = 1_000_000
MAX_GREY_LEVEL = 255
PUBLISHED_GREY_STEP = 5  # published previews use 52 grey levels, which compress better
#: Maps the class labels (water, resistive, conductive) to their order by conductivity.
CLASS_ORDER = np.array([1, 0, 2], np.float32)

#: The 2-D arrays of one sample, by layer name.
Layers = dict[str, np.ndarray]


def get_domain_mask(task: Task, size: int = TILE_SIZE) -> np.ndarray:
    """Return the (size, size) mask of the pixels that contain any full-size pixel of the domain."""
    return _compute_domain_mask(task.dataset.setup, size)


@lru_cache(maxsize=16)
def _compute_domain_mask(setup: SetupSpec, size: int) -> np.ndarray:
    return _sum_blocks(setup.build_outline().contains(IMAGE_PIXELS), size) > 0


def select_preview_samples(
    task: Task, samples: dict[str, list[float]], first_index: int = 0
) -> tuple[list[int], list[int]]:
    """Select the samples to preview.

    Args:
        task: The task that was scored.
        samples: The per-sample values of each metric, for consecutive samples.
        first_index: The index of the first of those samples within the split.

    Returns:
        The indices, within the split, of the fixed samples and of the worst-scoring samples.
    """
    metric = select_ranking_metric(task, samples)
    errors = METRICS[metric].sign * np.array(samples[metric])
    worst = first_index + np.argsort(-errors, kind="stable")[:WORST_SAMPLE_COUNT]
    fixed = range(first_index, min(FIXED_SAMPLE_COUNT, first_index + len(errors)))
    return list(fixed), worst.tolist()


def encode_previews(
    task: Task, samples: dict[int, Layers], fixed: list[int], worst: list[int]
) -> tuple[Previews, bytes]:
    """Return the layout and the PNG of the samples with the indices `fixed` and `worst`."""
    layers, domain_mask = {}, get_domain_mask(task)
    for name in samples[worst[0]]:
        tiles = np.stack([resize_to_tile(samples[index][name]) for index in fixed + worst])
        layers[name] = np.log(tiles.clip(min=MIN_READING)) if name in LOGARITHMIC_LAYERS else tiles
    grey_levels, ranges = [], {}
    for name, tiles in layers.items():
        values = tiles[:, domain_mask] if name in IMAGE_LAYERS else tiles
        if name in IMAGE_LAYERS and "truth" in layers:
            values = _clip_outliers(values, layers["truth"][:, domain_mask], name)
        low, high = ranges[name] = float(values.min()), float(values.max())
        grey_levels.append(MAX_GREY_LEVEL * (tiles.clip(low, high) - low) / (high - low or 1))
    layout = Previews.model_validate({"fixed": fixed, "worst": worst, "layers": ranges})
    return layout, _encode_png(np.stack(grey_levels))


def _clip_outliers(values: np.ndarray, truth: np.ndarray, layer: str) -> np.ndarray:
    """Clip well beyond every colour scale, so that a diverged pixel costs the rest no precision."""
    margin = 2 * (np.ptp(truth) or 1)
    if layer == "spread":
        return values.clip(max=margin)
    return values.clip(truth.min() - margin, truth.max() + margin)


def reduce_for_publishing(result: Result) -> tuple[Previews | None, bytes | None]:
    """Return the layout and the PNG of previews that are small enough for the repository.

    A pipeline loses its matrix layers. Outside the headline tasks, images lose the worst samples
    and half their resolution, and matrices keep only the first sample.
    """
    grey_levels, layout, task = read_grey_levels(result), result.previews, result.load_task()
    if grey_levels is None or layout is None:
        return None, None
    if layout.side < TILE_SIZE:  # already reduced
        return layout, _encode_png(grey_levels)
    has_images = "image" in layout.layers
    kept = [name for name in layout.layers if (name in IMAGE_LAYERS) == has_images]
    grey_levels = grey_levels[[list(layout.layers).index(name) for name in kept]]
    layout = layout.replace_fields(layers={name: layout.layers[name] for name in kept})
    if task.scores == "classes":  # three grey levels compress well enough
        return layout, _encode_png(grey_levels)
    if task.name not in list_headline_tasks():
        if has_images:
            layout = layout.replace_fields(worst=(), side=TILE_SIZE // 2)
            fixed_tiles = grey_levels[:, : len(layout.fixed)]
            grey_levels = _downsample_tiles(fixed_tiles, get_domain_mask(task), layout.side)
        else:  # downsampling would destroy a sparse mask
            layout = layout.replace_fields(fixed=(0,), worst=())
            grey_levels = grey_levels[:, :1]
    return layout, _encode_png(PUBLISHED_GREY_STEP * np.rint(grey_levels / PUBLISHED_GREY_STEP))


def _downsample_tiles(tiles: np.ndarray, domain_mask: np.ndarray, size: int) -> np.ndarray:
    """Average each block of pixels over its part in the domain."""
    pixel_counts = _sum_blocks(domain_mask, size).clip(min=1)
    return _sum_blocks(np.where(domain_mask, tiles, 0), size) / pixel_counts


def _sum_blocks(tiles: np.ndarray, size: int) -> np.ndarray:
    """Sum square blocks of (..., `TILE_SIZE`, `TILE_SIZE`) to get (..., size, size)."""
    block = TILE_SIZE // size
    return tiles.reshape(*tiles.shape[:-2], size, block, size, block).sum(axis=(-3, -1))


def _encode_png(grey_levels: np.ndarray) -> bytes:
    """Arrange (layers, samples, size, size) grey levels as a grid, and encode that."""
    grid = np.vstack([np.hstack(tiles) for tiles in np.rint(grey_levels).astype(np.uint8)])
    file = BytesIO()
    Image.fromarray(grid).save(file, "PNG")
    return file.getvalue()


def decode_previews(result: Result) -> dict[int, Layers]:
    """Return the layers of each previewed sample, by its index. Matrices are logarithms."""
    grey_levels, layout = read_grey_levels(result), result.previews
    if grey_levels is None or layout is None:
        return {}
    indices = layout.fixed + layout.worst
    samples: dict[int, Layers] = {index: {} for index in indices}
    for tiles, (name, (low, high)) in zip(grey_levels, layout.layers.items(), strict=True):
        lookup_table = np.linspace(low, high, MAX_GREY_LEVEL + 1)
        for index, tile in zip(indices, tiles, strict=True):
            samples[index][name] = lookup_table[tile]
    return samples


def read_grey_levels(result: Result) -> np.ndarray | None:
    """Read the PNG beside `result` as (layers, samples, size, size) grey levels, if it has one.

    Raises:
        UsageError: If the file is missing, too large, corrupt, or does not match the layout.
    """
    layout = result.previews
    if layout is None or result.path is None:
        return None
    path = result.path.with_suffix(".png")
    content = read_file(path, MAX_FILE_BYTES)
    sample_count = len(layout.fixed + layout.worst)
    try:
        return _decode_png(content, len(layout.layers), sample_count, layout.side)
    except Exception as error:  # Pillow's exception type depends on where the file is corrupt
        raise UsageError(
            f"{path}: invalid preview image ({get_first_line(error)}); run the result again"
        ) from None


@lru_cache(maxsize=1024)  # the site first validates all previews, and then renders them
def _decode_png(content: bytes, layer_count: int, sample_count: int, size: int) -> np.ndarray:
    Image.open(BytesIO(content), formats=["PNG"]).verify()  # the checksums
    image = Image.open(BytesIO(content), formats=["PNG"])
    expected_size = size * sample_count, size * layer_count
    if image.mode != "L" or image.size != expected_size:
        raise ValueError(
            f"expected mode L and size {expected_size}, got mode {image.mode} and size {image.size}"
        )
    return np.asarray(image).reshape(layer_count, size, sample_count, size).swapaxes(1, 2)


def resize_to_tile(array: np.ndarray) -> np.ndarray:
    """Resample a 2-D array to `TILE_SIZE` × `TILE_SIZE` by nearest neighbours."""
    rows, columns = (np.arange(TILE_SIZE) * length // TILE_SIZE for length in array.shape)
    return array[np.ix_(rows, columns)].astype(float)
