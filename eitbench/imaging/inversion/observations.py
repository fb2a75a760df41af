"""The default algorithm of `reconstruct`, applied to the observations of a benchmark task."""

import numpy as np
import torch
from torch import Tensor

from eitbench.errors import UsageError
from eitbench.imaging.inversion.gauss_newton import DifferenceSolver
from eitbench.imaging.model.forward_model import ForwardModel
from eitbench.imaging.quality.screening import accept_recording, screen_recording
from eitbench.imaging.recording import Patterns, Recording, standardise_recording
from eitbench.interface.observations import Observations
from eitbench.physics.electrodes import ElectrodeSetup


def reconstruct_observations(observed: Observations, linear: bool = False) -> Tensor:
    """Apply the default algorithm of `reconstruct` to each sample, on the CPU.

    Each sample is one frame against `observed.reference`, with `observed.noise` as the lower bound
    of its noise. A sample that `reconstruct` would reject is imaged without fault detection.

    Args:
        observed: Observations of an `ElectrodeSetup`.
        linear: Whether to take one linear step in place of the Gauss–Newton iterations.

    Returns:
        The conductivity relative to the reference, of shape (batch, 128, 128). It is 1 for a sample
        without a reading away from the driven electrodes.

    Raises:
        UsageError: If the setup has no electrodes.
    """
    setup = observed.setup
    if not isinstance(setup, ElectrodeSetup):
        raise UsageError(f"expected observations of an ElectrodeSetup, got {type(setup).__name__}")
    patterns = Patterns.from_matrices(setup.currents, setup.voltages)
    # In `patterns` the channel varies fastest, so the (receivers, sources) matrices are transposed.
    reference = observed.reference.T.flatten().double().cpu().numpy()
    frames = observed.values.mT.flatten(1).double().cpu().numpy()
    masks = observed.mask.mT.flatten(1).cpu().numpy() & ~patterns.reads_driven_pair
    images = np.tile(setup.domain.inside.astype(np.float32), (len(observed), 1, 1))
    for index in np.flatnonzero(masks.any(1)):
        data, baseline = (
            standardise_recording(Recording(name, patterns, values[None])[masks[index]])
            for name, values in (("the sample", frames[index]), ("the reference", reference))
        )
        model = ForwardModel(
            setup.domain, setup.centres, setup.widths, setup.impedances, data.patterns
        )
        try:
            screened = screen_recording(model, data, baseline, dropped_electrodes=[])
        except UsageError:
            screened = accept_recording(model, data, baseline)
        solver = DifferenceSolver(screened, observed.noise)
        parameters = solver.solve_linear() if linear else solver.solve_nonlinear()
        (images[index],) = model.render_images(parameters)
        setup.record_solves(model.solve_count)  # the model has a setup of its own
    return torch.from_numpy(images)
