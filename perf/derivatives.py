"""Forward map, gradient and Jacobian against scikit-fem with CHOLMOD: python -m perf.derivatives.

All times are for one sample, in float64 on one core. The peer needs `scikit-sparse<0.5`.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import count

import numpy as np
import torch
from torch import Tensor

import eitbench
from perf.timing import measure_best_seconds, print_comparison, use_one_thread

ROUNDS_BY_BATCH_SIZE = {1: 30, 256: 3}
ELECTRODE_COUNT = 16
DTN_TERMINAL_STRIDE = 11  # the Jacobian of a DtN matrix is taken for 12 of its 128 terminals


def build_electrode_setup(mesh: eitbench.Mesh, rotation: float = 0) -> eitbench.ElectrodeSetup:
    centres = rotation + 2 * np.pi * np.arange(ELECTRODE_COUNT) / ELECTRODE_COUNT
    return eitbench.ElectrodeSetup(mesh, centres, np.pi / ELECTRODE_COUNT, 0.01)


def time_operations(name: str, setup: eitbench.Setup, entries: Tensor, batch_size: int) -> None:
    """Time each operation, after checking that the peer computes the same result."""
    conductivity = 1 + torch.rand(batch_size, setup.elements, dtype=torch.float64)
    weights = torch.randn(setup.shape, dtype=torch.float64)

    def compute_gradient() -> Tensor:
        leaf = conductivity.clone().requires_grad_()
        return torch.autograd.grad(setup.forward(leaf), leaf, weights.expand(batch_size, -1, -1))[0]

    operations: dict[str, Callable[[], Tensor]] = {
        "forward": lambda: setup.forward(conductivity),
        "forward and backward": compute_gradient,
        f"Jacobian of {entries.sum()} readings": lambda: setup.jacobian(conductivity, entries),
    }
    peer_operations = make_peer_operations(setup, conductivity, weights, entries)
    for operation, peer_operation in zip(operations.values(), peer_operations, strict=False):
        np.testing.assert_allclose(operation()[0], peer_operation()[0], rtol=0, atol=1e-9)
    times = measure_best_seconds(
        *operations.values(), *peer_operations, rounds=ROUNDS_BY_BATCH_SIZE[batch_size]
    )
    times = [seconds / batch_size for seconds in times]
    for index, operation_name in enumerate(operations):
        title = (
            f"{name}, batch {batch_size}, {operation_name} ({times[index] / times[0]:.1f} forwards)"
        )
        if peer_operations:
            print_comparison(title, times[index], times[len(operations) + index], "CHOLMOD")
        else:
            print(f"{title}: {1e3 * times[index]:.3g} ms")


def make_peer_operations(
    setup: eitbench.Setup, conductivity: Tensor, weights: Tensor, entries: Tensor
) -> list[Callable[[], list[np.ndarray]]]:
    """Return the peer's three operations, or none if scikit-sparse is not installed."""
    if not find_spec("sksparse"):
        return []
    from perf.cholmod import CholmodSolver, build_fastest_solver

    def make_batch_operation(
        operation: Callable[..., np.ndarray],
    ) -> Callable[[], list[np.ndarray]]:
        peer = build_fastest_solver(setup, operation)
        return lambda: [operation(peer, row) for row in conductivity.numpy()]

    return [
        make_batch_operation(CholmodSolver.compute_values),
        make_batch_operation(partial(CholmodSolver.compute_gradient, weights=weights.numpy())),
        make_batch_operation(partial(CholmodSolver.compute_jacobian, entries=entries.numpy())),
    ]


def main() -> None:
    use_one_thread()
    dtn = eitbench.load_task("disks-full").setup
    electrodes = build_electrode_setup(dtn.mesh)
    is_terminal = torch.arange(dtn.shape[0]) % DTN_TERMINAL_STRIDE == 0
    for batch_size in ROUNDS_BY_BATCH_SIZE:
        time_operations("DtN", dtn, (is_terminal[:, None] & is_terminal).triu(), batch_size)
        time_operations("electrodes", electrodes, electrodes.measurable.triu(), batch_size)
    rotations = count(1.0)  # electrodes on other edges each time, so that no cached plan fits
    (seconds,) = measure_best_seconds(
        lambda: build_electrode_setup(dtn.mesh, next(rotations)).prepare()
    )
    print(f"a new ElectrodeSetup on a known mesh: {1e3 * seconds:.3g} ms")


if __name__ == "__main__":
    main()
