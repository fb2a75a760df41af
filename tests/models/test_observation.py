"""`eitbench.observe`: its masks, its seeds and the validation of its arguments."""

import numpy as np
import pytest
import torch

from eitbench import UsageError, observe
from tests.support.tasks import make_small_task

TASK = make_small_task("disks-random-30pct-noise5")
CONDUCTIVITY = np.random.default_rng(0).uniform(1, 2, (3, 196))
MASKS = np.random.default_rng(1).random((3, 32, 32)) < 0.5


@pytest.mark.parametrize("mask", [MASKS, MASKS[0], torch.tensor(MASKS).float()], ids=range(3))
def test_observe_applies_given_mask_and_keeps_noise(mask):
    full = observe(make_small_task("disks-full-noise5"), CONDUCTIVITY)
    observed = observe(TASK, CONDUCTIVITY, mask=mask)
    expected_mask = torch.as_tensor(mask).bool().expand(3, -1, -1)
    assert torch.equal(observed.mask, expected_mask)
    assert torch.equal(observed.normalised, full.normalised * expected_mask)


def test_observe_restricts_given_mask_to_measurable_readings():
    task = make_small_task("anomalies-random-50pct-noise1")
    observed = observe(task, CONDUCTIVITY, mask=np.ones((16, 16), bool))
    assert torch.equal(observed.mask[0], task.setup.measurable)


def test_observe_draws_reproducible_masks_and_noise_for_each_seed():
    seeds = [None, 0, TASK.dataset.seed, 3, np.int64(3)]
    masks = torch.stack([observe(TASK, CONDUCTIVITY, seed=seed).mask for seed in seeds])
    values = torch.stack(
        [observe(TASK, CONDUCTIVITY, mask=MASKS, seed=seed).normalised for seed in seeds]
    )
    for arrays in masks, values:
        assert torch.equal(arrays[3], arrays[4]) and len(arrays.unique(dim=0)) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"conductivity": CONDUCTIVITY + 1j}, "conductivity must be real, not torch.complex128"),
        ({"conductivity": torch.tensor(CONDUCTIVITY + 0j)}, "conductivity must be real"),
        ({"conductivity": (CONDUCTIVITY + 1j).tolist()}, "conductivity must be real"),
        ({"conductivity": np.zeros((1, 196))}, "finite and positive everywhere, not 0"),
        ({"mask": MASKS + 0j}, "mask must be boolean or real, not complex128"),
        ({"mask": MASKS[:2]}, "one for each of the 3 conductivities, not 2"),
        ({"mask": MASKS[:, :16]}, r"shape \(32, 32\), not \(3, 16, 32\)"),
        ({"mask": np.zeros((32, 32))}, "observes nothing"),
        ({"mask": "random"}, "mask must be an array of numbers, not str"),
        ({"seed": -1}, "seed must be a non-negative integer or None, not -1"),
        ({"seed": 0.5}, "seed must be a non-negative integer or None, not 0.5"),
    ],
    ids=range(11),
)
def test_observe_rejects_invalid_argument(arguments, message):
    with pytest.raises(UsageError, match=message):
        observe(TASK, **{"conductivity": CONDUCTIVITY} | arguments)
