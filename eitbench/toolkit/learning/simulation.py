"""Training sets for measured tasks, on which a method may simulate its own data."""

from dataclasses import replace

import numpy as np
import torch

from eitbench.data.phantoms import PHANTOM_SAMPLERS
from eitbench.data.samples import SUBDIVISION_COUNT
from eitbench.interface.observations import MAX_SEED
from eitbench.interface.training_set import TrainingSet
from eitbench.physics.electrodes import ElectrodeSetup

SIMULATION_CHUNK_SIZE = 250  # samples
CENTRAL_CHILD = 3  # the one of a refined element's children that has the parent's centroid


def like_the_instrument(train: TrainingSet, samples: int) -> TrainingSet:
    """Simulate new samples with a measured task's real contrasts and `DeviceErrors`.

    Args:
        train: The task's training set.
        samples: The number of training samples to simulate, on the refined mesh.

    Returns:
        A new training set with its validation split. On a simulated task, or if `samples` is
        zero, it is `train` itself.
    """
    if train.instrument is None or not samples:
        return train
    held_out = _simulate_split(train.validation, min(samples, len(train.validation)))
    return replace(_simulate_split(train, samples), held_out=held_out)


def _simulate_split(train: TrainingSet, sample_count: int) -> TrainingSet:
    setup, instrument = train.setup, train.instrument
    assert isinstance(setup, ElectrodeSetup) and instrument is not None
    simulator, draw_phantom = setup.refined(), PHANTOM_SAMPLERS[train.phantoms.family]
    rng = np.random.default_rng(int(torch.randint(MAX_SEED, ())))
    points = simulator.mesh.complex_centroids
    conductivity = train.conductivity.new_empty(sample_count, setup.elements)
    normalised = train.normalised.new_empty(sample_count, *setup.shape)
    images = train.images.new_empty(sample_count, *setup.inside.shape)
    for rows in torch.arange(sample_count).split(SIMULATION_CHUNK_SIZE):
        phantoms = np.stack([draw_phantom(train.phantoms, rng, int(row), points) for row in rows])
        fine = torch.from_numpy(phantoms).to(train.images.device) ** instrument.contrast
        change = simulator.forward(fine) - simulator.get_background(fine)
        normalised[rows] = setup.normalise(train.reference + change.float(), train.reference)
        conductivity[rows] = fine.view(len(rows), -1, SUBDIVISION_COUNT)[..., CENTRAL_CHILD].float()
        images[rows] = setup.to_image(conductivity[rows])
    simulated = replace(train, images=images, conductivity=conductivity, normalised=normalised)
    return simulated.with_errors(instrument.errors)
