"""Data generation in float64 against scikit-fem and CHOLMOD: python -m perf.generation."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from numpy.random import default_rng

import eitbench
from eitbench.data.phantoms import PHANTOM_SAMPLERS
from eitbench.data.samples import SimulatedSamples
from eitbench.tasks.geometry import SetupSpec
from eitbench.tasks.setups import build_setup
from perf.timing import measure_best_seconds, print_comparison, use_one_thread
from tests.support.peers import make_scikit_fem_solver

PEER = "scikit-fem"
PEER_SAMPLE_COUNT = 8


def time_solver(node_count: int, batch_size: int, device: str = "cpu") -> None:
    setup = build_setup(SetupSpec(boundary_nodes=node_count))
    peer = make_scikit_fem_solver(setup.mesh)
    sigma = 1 + torch.rand(batch_size, setup.elements).double()
    peer_inputs, device_inputs = sigma[:PEER_SAMPLE_COUNT].numpy(), sigma.to(device)
    seconds, peer_seconds = measure_best_seconds(
        lambda: setup.forward(device_inputs), lambda: [*map(peer, peer_inputs)], rounds=9
    )
    print_comparison(
        f"solve, {node_count} nodes, batch {batch_size}, {device}",
        seconds / batch_size,
        peer_seconds / len(peer_inputs),
        PEER,
    )


def time_cholmod(node_count: int, batch_size: int) -> None:
    """Compare with CHOLMOD, and with its factorisation alone as a lower bound on its time."""
    from perf.cholmod import build_fastest_solver

    setup = build_setup(SetupSpec(boundary_nodes=node_count))
    sigma = 1 + torch.rand(batch_size, setup.elements).double()
    rows = sigma.numpy()
    peer = build_fastest_solver(setup)
    difference = abs(setup.forward(sigma[:1])[0].numpy() - peer.compute_values(rows[0])).max()
    assert difference < 1e-10, difference

    def solve_sequentially(solve: Callable[[Any], object], inputs: Iterable[Any]) -> None:
        for conductivity in inputs:
            solve(conductivity)

    batch_seconds, single_seconds, peer_seconds, factorisation_seconds = measure_best_seconds(
        lambda: setup.forward(sigma),
        lambda: solve_sequentially(setup.forward, sigma[:, None]),
        lambda: solve_sequentially(peer.compute_values, rows),
        lambda: solve_sequentially(peer.factorise_matrix, rows),
        rounds=9,
    )
    for label, seconds in (f"batch {batch_size}", batch_seconds), ("batch 1", single_seconds):
        title = f"solve, {node_count} nodes, {label}"
        print_comparison(title, seconds / batch_size, peer_seconds / batch_size, "CHOLMOD")
        print_comparison(
            title,
            seconds / batch_size,
            factorisation_seconds / batch_size,
            "CHOLMOD's factorisation alone",
        )


def time_sample_generation(name: str) -> None:
    """Compare the time of a phantom, its solve and its image with the peer's solve alone."""
    task = eitbench.load_task(f"{name}-full")
    spec, points = task.dataset.phantoms, task.setup.mesh.centroids @ [1, 1j]
    peer = make_scikit_fem_solver(task.setup.mesh)
    sigma = SimulatedSamples(task.dataset, "test", range(PEER_SAMPLE_COUNT)).conductivity
    assert sigma is not None
    rng = default_rng(0)
    seconds, phantom_seconds, peer_seconds = measure_best_seconds(
        lambda: attrgetter("values", "images")(SimulatedSamples(task.dataset, "train", range(100))),
        lambda: [PHANTOM_SAMPLERS[spec.family](spec, rng, index, points) for index in range(100)],
        lambda: [*map(peer, sigma)],
        rounds=9,
    )
    title = f"whole sample of {name} ({phantom_seconds / seconds:.0%} phantom)"
    print_comparison(title, seconds / 100, peer_seconds / PEER_SAMPLE_COUNT, PEER)


def measure_peak_memory(sample_count: int) -> None:
    """Print the peak memory of a new process that generates, scores and caches test samples."""
    script = (
        "import eitbench, resource;"
        "eitbench.run('t.toml', 'background', serial=True, tracking=False, quiet=True);"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)"
    )
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "t.toml").write_text(
            f"dataset = {{ base = 'disks', test = {sample_count} }}"
        )
        peak = subprocess.check_output([sys.executable, "-c", script], cwd=directory, text=True)
    print(f"peak memory for {sample_count} samples: {peak.strip()} MB")


if __name__ == "__main__":
    use_one_thread()
    if torch.cuda.is_available():
        time_solver(128, 2000, "cuda")
    else:
        for case in (128, 100), (128, 1), (64, 100), (256, 20):
            time_solver(*case)
        if find_spec("sksparse"):
            for case in (128, 30), (64, 100), (256, 5):
                time_cholmod(*case)
        for dataset in "disks", "shepp-logan", "polygons":
            time_sample_generation(dataset)
        measure_peak_memory(400)
        measure_peak_memory(4000)
