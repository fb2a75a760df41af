"""Simulation of a real instrument's measurement errors."""

import torch
from torch import Tensor

from eitbench.tasks.instrument import DeviceErrors


def add_device_errors(
    values: Tensor, reference: Tensor, voltages: Tensor, currents: Tensor, errors: DeviceErrors
) -> Tensor:
    """Return the readings with an independent draw of the instrument's errors for each sample.

    Args:
        values: Clean readings in physical units, (batch, receivers, sources).
        reference: The measurement of the empty domain, (receivers, sources).
        voltages: The voltage patterns, (electrodes, receivers).
        currents: The current patterns, (electrodes, sources).
        errors: The standard deviations of the errors.
    """
    batch_size, receiver_count, source_count = values.shape
    voltage_unit = reference.abs().max()

    def draw_normal(deviation: float | Tensor, rows: int = 1, columns: int = 1) -> Tensor:
        return deviation * torch.randn(batch_size, rows, columns, device=values.device)

    # The reference was measured with the same gains, so they scale only the change from it.
    gains = 1 + draw_normal(errors.gain)
    gains = gains + draw_normal(errors.pattern_gains, rows=receiver_count)
    gains = gains + draw_normal(errors.pattern_gains, columns=source_count)
    drifted = (reference + gains * (values - reference)) * (1 + draw_normal(errors.drift))

    contacts = draw_normal(errors.contacts) + draw_normal(errors.single_contacts, len(currents))
    potentials = contacts * currents
    for electrode, deviation in errors.noisy_electrodes.items():  # numbered from 1
        potentials[:, electrode - 1] += draw_normal(deviation, columns=source_count)[:, 0]
    noise_level = torch.empty(batch_size, 1, 1, device=values.device).uniform_(*errors.noise)
    noise = draw_normal(noise_level, receiver_count, source_count)
    return drifted + voltage_unit * (voltages.T @ potentials + noise)
