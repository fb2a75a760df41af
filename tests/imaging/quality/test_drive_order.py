"""Drives in another order are rejected with the right order, and noise is not."""

import numpy as np
import pytest

import eitbench
from eitbench import UsageError
from tests.support.tanks import (
    ADJACENT,
    QUADRUPOLES,
    WATER,
    add_noise,
    make_quadrupoles,
    simulate_lungs,
    simulate_readings,
)

ORDERS = {
    "stride of 3": np.arange(16) * 3 % 16,
    "even, then odd": np.r_[0:16:2, 1:16:2],
    "shuffled": np.r_[0, 1 + np.random.default_rng(0).permutation(15)],
}


@pytest.mark.parametrize("name", ORDERS)
def test_check_drive_order_names_true_order_of_chest(name):
    gains = np.random.default_rng(1).lognormal(0, 0.3, 208)
    reference, inspired = simulate_lungs(0.3), simulate_lungs(0.27)
    heart = simulate_readings(QUADRUPOLES, (0.2, 0.5, 0.2, 1.1)) / WATER
    data, reference = (
        (gains * add_noise(values, 0.0003, seed)).reshape(16, 13)[ORDERS[name]].ravel()
        for seed, values in enumerate([inspired * heart, reference])
    )
    expected = ", ".join(map(str, ORDERS[name].argsort() + 1))
    with pytest.raises(UsageError, match=f"as in the order {expected}: check the order"):
        eitbench.reconstruction(data, reference, method="linear", **ADJACENT)


@pytest.mark.parametrize("electrode_count", [8, 16])
def test_check_drive_order_accepts_pure_noise(electrode_count):
    water = simulate_readings(make_quadrupoles(electrode_count))
    options = ADJACENT | {"electrodes": electrode_count, "method": "linear"}
    for seed in range(3):
        result = eitbench.reconstruction(add_noise(water, 0.01, seed), water, **options)
        np.testing.assert_allclose(result.image[result.domain.inside], 1, atol=0.05)
