"""Builds the `Setup` that a `SetupSpec` describes."""

from copy import deepcopy
from functools import lru_cache

import numpy as np

from eitbench.physics.dtn import DtNSetup
from eitbench.physics.electrodes import ElectrodeSetup
from eitbench.physics.patterns import build_pair_patterns
from eitbench.physics.setup import Setup
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.readings import get_measurable_mask


def build_setup(spec: SetupSpec, fine: bool = False) -> Setup:
    """Return a new copy of the setup, which the caller may modify.

    With `fine`, the setup takes the same measurement on the refined mesh, and its electrodes are
    at their `true_centres`.
    """
    return deepcopy(_build_prototype(spec, fine))


@lru_cache(maxsize=8)
def get_shared_setup(spec: SetupSpec) -> Setup:
    """Return the copy behind `Task.setup`. Users can modify it, so no score depends on it."""
    return build_setup(spec)


@lru_cache(maxsize=8)
def get_private_setup(spec: SetupSpec, fine: bool = False) -> Setup:
    """Return the copy that simulates samples. It must never be passed to user code."""
    return build_setup(spec, fine)


@lru_cache(maxsize=8)
def _build_prototype(spec: SetupSpec, fine: bool) -> Setup:
    domain = spec.build_domain().refined() if fine else spec.build_domain()
    electrodes = spec.electrodes
    if electrodes is None:
        return DtNSetup(domain, stride=2 if fine else 1)
    return ElectrodeSetup(
        domain,
        centres=np.radians(electrodes.true_centres if fine else electrodes.centres),
        widths=np.radians(electrodes.effective_width),
        impedances=electrodes.impedance,
        currents=build_pair_patterns(electrodes.sources, electrodes.count),
        voltages=build_pair_patterns(electrodes.receivers, electrodes.count),
        measurable=get_measurable_mask(spec),
        noise_floor=electrodes.noise_floor,
    )
