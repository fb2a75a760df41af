"""The electrode model and IRGN against pyEIT: python -m perf.electrodes."""

import time
from itertools import product
from typing import Any

import numpy as np
import torch
from pyeit.eit.fem import EITForward
from pyeit.eit.jac import JAC

import eitbench
from eitbench.models.training_data import build_training_set
from methods.irgn.irgn import Irgn
from perf.timing import measure_best_seconds, print_comparison, use_one_thread
from tests.support.peers import build_pyeit_model, label_pyeit_readings

SAMPLE_COUNT = 8


def time_solves(electrode_count: int) -> None:
    mesh = eitbench.load_task("disks-full").setup.mesh
    setup = eitbench.ElectrodeSetup(
        mesh, mesh.boundary_angles[:: 128 // electrode_count], np.pi / electrode_count, 0.01
    )
    peer = EITForward(*build_pyeit_model(mesh, mesh.boundary[:: 128 // electrode_count]))
    sigma = 1 + torch.rand(32, setup.elements).double()
    single_seconds, batch_seconds, peer_seconds = measure_best_seconds(
        lambda: setup.forward(sigma[:1]),
        lambda: setup.forward(sigma),
        lambda: peer.solve_eit(sigma[0].numpy()),
        rounds=9,
    )
    print_comparison(
        f"{electrode_count} electrodes, one solve", single_seconds, peer_seconds, "pyEIT"
    )
    print_comparison(
        f"{electrode_count} electrodes, a solve in a batch",
        batch_seconds / 32,
        peer_seconds,
        "pyEIT",
    )
    seconds, peer_seconds = measure_best_seconds(
        lambda: setup.jacobian(sigma[:1]), lambda: peer.compute_jac(sigma[0].numpy())
    )
    print_comparison(f"{electrode_count} electrodes, one Jacobian", seconds, peer_seconds, "pyEIT")


def time_reconstructions() -> None:
    """Tune both on validation samples. pyEIT uses its best iterate and irgn's bounds."""
    torch.manual_seed(0)
    task = eitbench.load_task("anomalies-full-noise1")
    train = build_training_set(task.resized(train=SAMPLE_COUNT, validation=SAMPLE_COUNT))
    setup, test_batch = train.setup, train.batch(slice(SAMPLE_COUNT))
    validation_batch = train.validation.batch(slice(2))
    irgn = Irgn()
    irgn.fit(train, eitbench.Context())
    model, protocol = build_pyeit_model(setup.mesh, setup.mesh.boundary[::8])
    peer = JAC(model, protocol)
    peer.setup(p=0.5, lamb=1, method="kotre")
    reference = peer.fwd.solve_eit(np.ones(setup.elements))
    sources, _, _, channels, _ = np.array(label_pyeit_readings(protocol, reference), int).T - 1

    def compute_pyeit_errors(
        batch: eitbench.Batch, steps: int, **options: Any
    ) -> list[torch.Tensor]:
        """Return pyEIT's mean error after each step, given the same normalised readings."""
        trajectories = [
            list(
                peer.gn(
                    reference * ratios[channels, sources],
                    maxiter=steps,
                    gtol=0,
                    generator=True,
                    **options,
                )
            )
            for ratios in batch.observed.normalised.numpy()
        ]
        iterates = (
            torch.tensor(np.array(trajectories)).float().nan_to_num(1).clamp(*irgn.bounds).unbind(1)
        )
        return [train.error(setup.to_image(iterate), batch.images).mean() for iterate in iterates]

    grid = [
        {"p": p, "lamb": lamb, "lamb_decay": 0.5}
        for p, lamb in product((0.25, 0.5), (1e-2, 1e-3, 1e-4))
    ]
    trials = [
        (float(error), step, options)
        for options in grid
        for step, error in enumerate(compute_pyeit_errors(validation_batch, 6, **options), 1)
    ]
    _, steps, options = min(trials, key=lambda trial: trial[0])
    start = time.perf_counter()
    peer_error = compute_pyeit_errors(test_batch, steps, **options)[-1]
    peer_seconds = time.perf_counter() - start
    (seconds,) = measure_best_seconds(lambda: irgn.reconstruct(test_batch.observed), rounds=1)
    error = train.error(
        setup.to_image(irgn.reconstruct(test_batch.observed)), test_batch.images
    ).mean()
    print_comparison(
        "one reconstruction",
        seconds / SAMPLE_COUNT,
        peer_seconds / SAMPLE_COUNT,
        f"pyEIT ({steps} steps, {options})",
    )
    print(f"weighted L2: {error:.2f}, pyEIT {peer_error:.2f}")


if __name__ == "__main__":
    use_one_thread()
    time_solves(16)
    time_solves(32)
    time_reconstructions()
