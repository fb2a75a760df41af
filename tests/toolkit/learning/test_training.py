from copy import deepcopy

import pytest
import torch

import eitbench
from eitbench.toolkit.learning.training_step import TrainingStep
from tests.support.tasks import get_training_set, make_small_task

SPARSE = make_small_task("disks-submatrix-15pct")
CPU = torch.device("cpu")


def train_linear_layer(loss, **changes):
    settings, context = eitbench.TrainingSettings(**changes), eitbench.Context()
    network = eitbench.train_network(
        torch.nn.Linear(1, 1), loss, get_training_set(SPARSE), context, settings
    )
    return network, context.curves


def test_train_network_rejects_non_finite_loss():
    with pytest.raises(FloatingPointError, match="became nan at step 1: lower the `rate`"):
        train_linear_layer(lambda layer, batch: layer.bias * torch.nan)


def test_train_network_stops_early_with_best_weights():
    def compute_loss(layer, batch):  # validation gets worse with every step of training
        return (layer.bias + 0 * layer.weight) * (1 if layer.training else -1)

    layer, curves = train_linear_layer(compute_loss, steps=100, checks=20, patience=3)
    assert [step for step, _ in curves["validation"]] == [5, 10, 15, 20]
    assert -layer.bias.item() == pytest.approx(curves["validation"][0][1])


def test_train_network_moving_average_lags_weights():
    def compute_loss(layer, batch):  # Adam lowers the bias by the rate at every step
        return layer.bias + 0 * layer.weight

    constant_rate = {"steps": 200, "rate": 0.01, "warmup": 0, "schedule": "constant", "checks": 1}
    biases = []
    for ema in 0, 0.8:
        torch.manual_seed(0)
        biases.append(train_linear_layer(compute_loss, ema=ema, **constant_rate)[0].bias.item())
    lag_steps = 0.8 / (1 - 0.8)
    assert biases[1] - biases[0] == pytest.approx(0.01 * lag_steps, rel=1e-2)


class SpectralLayer(torch.nn.Module):
    """The textbook layer of a Fourier neural operator, with complex weights."""

    def __init__(self):
        super().__init__()
        self.lift = torch.nn.Linear(32, 32)
        self.weights = torch.nn.Parameter(torch.zeros(32, 17, dtype=torch.cfloat))

    def forward(self, x):
        return torch.fft.irfft2(torch.fft.rfft2(self.lift(x)) * self.weights)


@pytest.mark.parametrize("optimiser", ["adam", "adamw", "muon"])
def test_train_network_trains_complex_parameters(optimiser):
    def compute_loss(network, batch):
        return eitbench.relative_error(network(batch.normalised), batch.normalised)

    settings = eitbench.TrainingSettings(
        steps=60, batch=4, rate=0.03, warmup=0, ema=0.5, checks=2, optimiser=optimiser
    )
    context = eitbench.Context()
    network = eitbench.train_network(
        SpectralLayer(), compute_loss, get_training_set(SPARSE), context, settings
    )
    assert network.weights.imag.any()
    assert context.curves["validation"][-1][1] < 0.5  # the initial weights have 1


def test_train_network_leaves_frozen_and_unused_layers_unchanged():
    network = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(3))
    network[0].requires_grad_(False)
    before = deepcopy(network)
    settings = eitbench.TrainingSettings(steps=3, optimiser="muon")

    def compute_loss(network, batch):
        return network[1](network[0](batch.normalised)).square()

    eitbench.train_network(
        network, compute_loss, get_training_set(SPARSE), eitbench.Context(), settings
    )
    is_unchanged = [torch.equal(a.weight, b.weight) for a, b in zip(network, before, strict=True)]
    assert is_unchanged == [True, False, True]


def test_training_step_continues_eagerly_if_compilation_fails(monkeypatch):
    def fail_to_compile(*arguments):
        raise RuntimeError("no working compiler")

    monkeypatch.setattr(torch, "compile", lambda network, **options: fail_to_compile)
    layer, settings = torch.nn.Linear(32, 1), eitbench.TrainingSettings()
    step = TrainingStep(
        layer, lambda net, batch: net(batch.normalised), get_training_set(SPARSE), settings, CPU
    )
    step._should_compile = True  # as on a GPU
    bias = layer.bias.item()
    with pytest.warns(UserWarning, match=r"cannot be compiled \(no working compiler\)") as caught:
        for _ in range(2):
            step(learning_rate=0.01, ema_decay=0)
    assert len(caught) == 1
    assert layer.bias.item() == pytest.approx(bias - 2 * 0.01, abs=1e-3)
