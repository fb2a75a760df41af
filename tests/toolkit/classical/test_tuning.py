import math

import pytest
import torch

import eitbench
from tests.support.tasks import get_training_set, make_small_task


@pytest.fixture
def train():
    return get_training_set(make_small_task("disks-random-30pct-noise5"))


def test_tuner_keeps_choice_with_least_validation_error(train):
    progress = []
    context = eitbench.Context(on_progress=progress.append)
    tuner = eitbench.Tuner(train, context, samples=3)
    for gain in tuner.trials([math.nan, 3, 1, 0.5]):
        tuner.offer(gain, tuner.errors(gain * train.validation.images[:3]))
    assert (tuner.best, tuner.error) == (1, 0)
    assert context.curves["validation"] == [(2, pytest.approx(2)), (3, 0), (4, 0)]
    assert progress == [0.25, 0.5, 0.75, 1]


def test_tuner_uses_same_observations_in_every_trial(train):
    tuner = eitbench.Tuner(train, eitbench.Context(), samples=3)
    first, second = (tuner.observed.normalised for _ in tuner.trials("ab"))
    assert len(first) == 3
    assert torch.equal(first, second)


def test_tuner_raises_without_finite_error(train):
    tuner = eitbench.Tuner(train, eitbench.Context(), samples=1)
    tuner.offer("diverged", tuner.errors(torch.full((1, train.setup.elements), math.nan)))
    with pytest.raises(ValueError, match="no choice has a finite error"):
        _ = tuner.best
