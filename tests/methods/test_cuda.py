"""The built-in methods and the toolkit on a real GPU."""

import pickle
import warnings

import pytest
import torch

import eitbench
from eitbench.models.model import deserialise_state, serialise_state
from tests.golden.cases import SETTINGS, TANK, TASKS
from tests.support.commands import run_serial
from tests.support.networks import (
    SMALL_NETWORK_SETTINGS,
    create_method,
    get_network,
    make_small_settings,
    needs_cuda,
    predict_batch,
)
from tests.support.tasks import get_training_set, make_small_task

pytestmark = needs_cuda
CUDA = torch.device("cuda")
SPARSE = make_small_task("disks-submatrix-15pct")


@pytest.mark.parametrize("task", ["disks-full", "anomalies-full-noise1"])
def test_solver_agrees_with_cpu(task):
    setup = eitbench.load_task(task).setup
    sigma, entries = torch.randn(5, setup.elements).double().exp(), torch.rand(setup.shape) < 0.1
    outputs = []
    for device in "cpu", "cuda":
        leaf = sigma.to(device).clone().requires_grad_()
        values = setup.forward(leaf)
        assert values.device.type == device
        values.square().sum().backward()
        outputs.append(
            [values, leaf.grad, setup.jacobian(leaf.detach(), entries), setup.to_image(leaf)]
        )
    torch.testing.assert_close(*outputs, rtol=1e-9, atol=1e-10, check_device=False)


@pytest.mark.parametrize("task", ["disks-submatrix-15pct-noise5", "anomalies-random-50pct-noise1"])
def test_run_uses_gpu_for_learned_methods(task):
    entries = *SMALL_NETWORK_SETTINGS, "polar-net:posterior", "diffusion:mean8+iae-net"
    results = run_serial(
        *entries, task=make_small_task(task), settings=make_small_settings(*SMALL_NETWORK_SETTINGS)
    )
    assert [result.reason for result in results if result.status != "ok"] == []
    assert all(result.provenance.gpu for result in results)


@pytest.mark.parametrize("task_name", TASKS)
@pytest.mark.parametrize("name", ["irgn", "noser", "greit", "tv"])
def test_classical_method_agrees_with_cpu(name, task_name):
    observed, predictions = get_training_set(TASKS[task_name]).observe(slice(4)), []
    for device in torch.device("cpu"), CUDA:
        torch.manual_seed(0)
        method = create_method(name, **SETTINGS[name])
        method.fit(get_training_set(TASKS[task_name]).to(device), eitbench.Context(device))
        predictions.append(method.reconstruct(observed.to(device)))
    on_cpu, on_gpu = predictions
    assert on_gpu.is_cuda
    assert eitbench.relative_error(on_gpu.cpu(), on_cpu).max() < 5e-3


@pytest.mark.parametrize("task", [*TASKS.values(), TANK], ids=[*TASKS, "instrument"])
@pytest.mark.parametrize("name", SMALL_NETWORK_SETTINGS)
def test_cuda_graph_trains_as_eager_steps_do(name, task):
    curves, solve_counts = [], []
    for cuda_graph in False, True:
        method = create_method(name, **SETTINGS[name] | {"steps": 8, "cuda_graph": cuda_graph})
        if reason := method.unsupported(task.setup):
            pytest.skip(reason)
        train = get_training_set(task, all_parts=method.one_fit_for_all_parts).to(CUDA)
        context, solves_before = eitbench.Context(CUDA), train.setup.solves
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "cuda_graph")
            method.fit(train, context)
        curves.append([context.curves[curve][0][1] for curve in ("loss", "validation")])
        solve_counts.append(train.setup.solves - solves_before)
    assert curves[1] == pytest.approx(curves[0], rel=2e-2)
    assert solve_counts[1] == solve_counts[0]


@pytest.mark.parametrize(
    "synchronise",
    [
        lambda loss: loss.item(),
        lambda loss: loss.new_tensor([1.0]),
        lambda loss: loss.nonzero(),
        lambda loss: torch.cuda.synchronize(),
    ],
    ids=["read", "host copy", "dynamic shape", "invalidated capture"],
)
def test_train_network_continues_eagerly_if_capture_fails(synchronise):
    def compute_loss(network, batch):
        loss = (network.bias - batch.conductivity.mean()).square()
        synchronise(loss)
        return loss

    train, biases = get_training_set(SPARSE).to(CUDA), []
    for cuda_graph in False, True:
        settings = eitbench.TrainingSettings(steps=30, rate=0.1, cuda_graph=cuda_graph)
        torch.manual_seed(0)
        with warnings.catch_warnings(record=True, action="always") as caught:
            network = eitbench.train_network(
                torch.nn.Linear(1, 1), compute_loss, train, eitbench.Context(CUDA), settings
            )
        assert any("continues eagerly" in str(each.message) for each in caught) == cuda_graph
        biases.append(network.bias.item())
    assert biases[1] == pytest.approx(biases[0], rel=1e-4)


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")], ids=str)
def test_checkpoint_resumes_on_another_device(devices):
    def fit(device, **options):
        context = eitbench.Context(torch.device(device), **options)
        method = create_method(
            "diffusion", **SMALL_NETWORK_SETTINGS["diffusion"], steps=24, batch=2, checks=3, ema=0.9
        )
        method.fit(get_training_set(SPARSE).to(device), context)
        return method, context

    checkpoints = []
    fit(
        devices[0],
        checkpoint_seconds=0,
        on_checkpoint=lambda state: checkpoints.append(serialise_state(state)),
    )
    method, context = fit(
        devices[1], checkpoint=deserialise_state(checkpoints[0], torch.device(devices[1]))
    )
    assert [step for step, _ in context.curves["validation"]] == [16, 24]
    assert all(weight.isfinite().all() for weight in get_network(method).parameters())


@pytest.mark.parametrize("name", [*SMALL_NETWORK_SETTINGS, "irgn", "tv"])
def test_fitted_method_moves_from_gpu_to_cpu(name):
    method = create_method(name, **SETTINGS[name])
    method.fit(get_training_set(SPARSE, "cuda"), eitbench.Context(CUDA))
    observed = pickle.dumps(get_training_set(SPARSE).observe(slice(3)))
    predictions = []
    for fitted, device in (method, "cuda"), (deserialise_state(serialise_state(method)), "cpu"):
        torch.manual_seed(0)
        predictions.append(predict_batch(fitted, pickle.loads(observed).to(device)))
    torch.testing.assert_close(*predictions, atol=1e-2, rtol=1e-2, check_device=False)
