"""Training for a real instrument."""

from dataclasses import replace

import pytest
import torch

import eitbench
from eitbench.models import training_data
from tests.support.tasks import get_training_set, make_small_task

RING = make_small_task("anomalies-full-noise1")


def draw_errors(train, count=2000, **deviations):
    """In units of the largest reading, for one phantom: (count, receivers, sources)."""
    batch = train.with_errors(eitbench.DeviceErrors(**deviations)).batch(
        torch.zeros(count, dtype=int)
    )
    errors = batch.observed.values - train.clean[0] * batch.observed.mask
    return errors / train.reference.abs().max()


@pytest.fixture(scope="module")
def tank():
    task = eitbench.load_task("ktc2023-level7").resized(train=2, validation=2)
    return training_data.build_training_set(task, all_parts=True)


def test_device_errors_of_zero_add_nothing():
    assert draw_errors(get_training_set(RING), count=2).abs().max() < 1e-6


def test_device_errors_drift_scales_all_readings_equally():
    train = get_training_set(RING)
    unit, measurable = train.reference.abs().max(), train.setup.measurable
    factors = (draw_errors(train, drift=0.05) * unit / train.clean[0])[:, measurable]
    assert factors.std(1).max() < 1e-3
    assert float(factors.std()) == pytest.approx(0.05, rel=0.06)


def test_device_errors_gains_leave_empty_tank_unchanged():
    train = get_training_set(RING)
    empty = replace(train, normalised=torch.ones_like(train.normalised))
    assert draw_errors(empty, count=2, gain=0.1, pattern_gains=0.1).abs().max() < 1e-6
    assert draw_errors(train, count=2, gain=0.1, pattern_gains=0.1).abs().max() > 1e-4


def test_device_errors_noisy_electrode_affects_its_two_channels():
    train = get_training_set(RING)
    deviations = draw_errors(train, noisy_electrodes={5: 0.01}).std(0)
    assert (deviations > 1e-6).any(1).nonzero().flatten().tolist() == [3, 4]
    assert float(deviations[deviations > 1e-6].mean()) == pytest.approx(0.01, rel=0.03)


def test_device_errors_contacts_affect_only_driven_electrodes(tank):
    all_readings = replace(tank, parts=None, entries=tank.setup.measurable)
    disturbed = draw_errors(all_readings, count=20, single_contacts=0.01).std(0) > 1e-6
    driven = abs(tank.setup.voltages.T) @ abs(tank.setup.currents) > 0
    assert torch.equal(disturbed, torch.from_numpy(driven))


def test_with_errors_rejects_incompatible_setup():
    with pytest.raises(eitbench.UsageError, match="no electrode 17"):
        get_training_set(RING).with_errors(eitbench.DeviceErrors(noisy_electrodes={17: 0.1}))
    with pytest.raises(eitbench.UsageError, match="electrodes"):
        get_training_set(make_small_task("disks-full")).with_errors(eitbench.DeviceErrors())


def test_like_the_instrument_simulates_only_measured_tasks(tank):
    assert eitbench.like_the_instrument(get_training_set(RING), 10) is get_training_set(RING)
    simulated = eitbench.like_the_instrument(tank, 12)
    assert (len(simulated), len(simulated.validation)) == (12, 2)
    assert simulated.errors == simulated.validation.errors == tank.instrument.errors
    assert simulated.conductivity.min() < 0.02 and simulated.conductivity.max() > 20
    change = simulated.setup.forward(simulated.conductivity) - simulated.setup.background.float()
    assert eitbench.relative_error(change, simulated.clean - simulated.reference).median() < 0.2


def test_training_set_draws_masks_of_all_parts(tank):
    masks = tank.draw(200).observed.mask
    assert masks.sum((1, 2)).unique().tolist() == [513, 630, 1012, 1200, 1404, 1624, 2356]
