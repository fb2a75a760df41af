"""Properties of every method that is built on `Misfit` and `Tuner`."""

from dataclasses import replace
from functools import cache

import pytest
import torch

import eitbench
from methods.greit.greit import Greit
from methods.irgn.irgn import Irgn
from methods.noser.noser import Noser
from methods.tv.tv import TotalVariation
from tests.support.tasks import get_training_set, make_small_task


def change_electrodes(task, **changes):
    setup = task.dataset.setup
    changed = setup.replace_fields(electrodes=setup.electrodes.replace_fields(**changes))
    return task.replace_fields(dataset=task.dataset.replace_fields(setup=changed))


TASKS = {
    "many readings": make_small_task("disks-random-90pct-noise5"),
    "irregular ring": change_electrodes(
        make_small_task("anomalies-full-noise1"), count=11, first=17
    ),
    "thorax": make_small_task("thorax-full-noise1", nodes=64),
}
for_each_method = pytest.mark.parametrize("cls", [Irgn, Noser, Greit, TotalVariation])


@cache
def fit_method(cls, name):
    torch.manual_seed(0)
    train, method = get_training_set(TASKS[name]), cls()
    method.settings = type(cls.settings)(validation=3)
    method.fit(train, eitbench.Context())
    return method, train.batch(slice(4))


def predict_images(method, observed):
    answers = method.reconstruct(observed)
    return (
        observed.setup.to_image(answers) if answers.ndim == 2 else answers * observed.setup.inside
    )


@for_each_method
@pytest.mark.parametrize("name", TASKS)
def test_classical_method_beats_background(cls, name):
    method, held_out = fit_method(cls, name)
    background = held_out.observed.setup.inside.expand_as(held_out.images).float()
    error, background_error = (
        eitbench.relative_error(each, held_out.images).mean()
        for each in (predict_images(method, held_out.observed), background)
    )
    assert error < 0.8 * background_error


@for_each_method
def test_classical_method_is_independent_of_batching(cls):
    method, held_out = fit_method(cls, "many readings")
    mask = held_out.observed.mask.clone()
    mask[0, 5:], mask[1] = False, False  # few readings, and none
    observed = replace(held_out.observed, mask=mask, normalised=held_out.observed.normalised * mask)
    batched = predict_images(method, observed)
    single = torch.cat([predict_images(method, observed[row : row + 1]) for row in range(4)])
    assert eitbench.relative_error(single, batched).max() < 0.02  # float32, at weights of 1e-7
    torch.testing.assert_close(batched[1], observed.setup.inside.float())
