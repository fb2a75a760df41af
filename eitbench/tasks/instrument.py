"""Definitions of the ways in which a real instrument deviates from the forward model."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from eitbench.tasks.base import Spec


class DeviceErrors(Spec):
    """A random model of an instrument's systematic errors and noise.

    `TrainingSet.with_errors` draws new errors from it for every training sample. Each value is the
    standard deviation of a normal distribution. Voltages are in units of max|reference|.

    Attributes:
        drift: The relative change of all readings since the reference was measured.
        gain: The relative gain error that is common to all differences from the reference.
        pattern_gains: The relative gain error of each current pattern and each voltage pattern.
        contacts: The change of the contact voltage that is common to all electrodes.
        single_contacts: The change of the contact voltage of each individual electrode.
        noise: The bounds of the noise on a reading. Each sample's standard deviation is drawn
            uniformly between them.
        noisy_electrodes: Additional noise on the potential of some electrodes, keyed by their
            numbers, which start at 1.
    """

    drift: NonNegativeFloat = 0
    gain: NonNegativeFloat = 0
    pattern_gains: NonNegativeFloat = 0
    contacts: NonNegativeFloat = 0
    single_contacts: NonNegativeFloat = 0
    noise: tuple[NonNegativeFloat, NonNegativeFloat] = (0, 0)
    noisy_electrodes: dict[Annotated[int, Field(ge=1)], NonNegativeFloat] = {}


class Instrument(Spec):
    """The calibration of a measured dataset, estimated without its test samples.

    Attributes:
        errors: The instrument's error model.
        contrast: The exponent p such that a real object has the conductivity σᵖ, where σ is the
            conductivity of the corresponding simulated phantom.
    """

    errors: DeviceErrors
    contrast: PositiveFloat = 1
