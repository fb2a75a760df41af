"""Detects phantoms that one dataset trains on and another is scored on, by their content."""

from collections.abc import Iterator

import numpy as np

from eitbench.data.samples import SimulatedSamples
from eitbench.data.shards import CPU_SHARD_SIZE, split_into_shards
from eitbench.tasks.specs import Dataset, Split
from eitbench.tasks.user_files import hash_phantom, list_file_rows

FITTING_SPLITS: tuple[Split, ...] = "train", "validation"


def count_shared_phantoms(training: Dataset, scored: Dataset, split: Split) -> int:
    """Count the phantoms of a split of `scored` that a fit on `training` receives.

    Rows of phantom files are compared with each other, and with the conductivities of generated
    phantoms, since `export` can have written a file from those. Two generated splits are not
    compared, because each split has its own random streams.

    Args:
        training: The dataset whose training and validation splits the fit receives.
        scored: The dataset that is scored.
        split: The split that is scored. A validation split is compared only with the training
            split, since a fit is meant to see validation data.
    """
    shared_indices: set[int] = set()
    for fitting_split in FITTING_SPLITS:
        uses_file = _has_file(training, fitting_split) or _has_file(scored, split)
        if fitting_split == split or not uses_file:
            continue
        training_hashes = set(map(hash_phantom, _iterate_phantoms(training, fitting_split)))
        for index, phantom in enumerate(_iterate_phantoms(scored, split)):
            if hash_phantom(phantom) in training_hashes:
                shared_indices.add(index)
    return len(shared_indices)


def _has_file(dataset: Dataset, split: Split) -> bool:
    user_data = dataset.get_phantoms(split).own
    return bool(user_data and user_data.count)


def _iterate_phantoms(dataset: Dataset, split: Split) -> Iterator[np.ndarray]:
    if _has_file(dataset, split):
        yield from list_file_rows(dataset, split)
    elif not (dataset.measured and split == "test"):
        for indices in split_into_shards(dataset.get_indices(split), CPU_SHARD_SIZE):
            yield from SimulatedSamples(dataset, split, indices).conductivity
