"""The code paths that a GPU takes, tested without one."""

from contextlib import nullcontext
from itertools import product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import eitbench
from eitbench.toolkit.learning.muon import Muon
from tests.golden.cases import SETTINGS, TANK, compute_summary, list_moved_cases
from tests.golden.record import read_record
from tests.support.networks import SMALL_NETWORK_SETTINGS, create_method
from tests.support.tasks import get_training_set, make_small_task

META = torch.device("meta")
MASK_TASKS = {
    "full": make_small_task("disks-full-noise5"),
    "submatrix": make_small_task("disks-submatrix-15pct"),
    "random": make_small_task("thorax-random-50pct-noise1"),
    "hierarchical": make_small_task("disks-hierarchical-15pct-noise5"),
    "arc": make_small_task("disks-arc-25pct"),
    "even": make_small_task("disks-even-5pct"),
    "dropped": TANK,
}
#: No gradient reaches a mask, so the backward pass is tested once for each kind of input and loss.
BACKWARD_MASK_KINDS = "submatrix", "random", "dropped"


class ForbidHostTensors(TorchDispatchMode):
    """Fails on an operator that takes a CPU array, which a GPU step would have to copy."""

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if torch.is_tensor(leaf)]
        assert not any(tensor.is_cpu and tensor.ndim for tensor in tensors), operator
        assert operator is not torch.ops.aten.lift_fresh.default, "a tensor of Python numbers"
        return operator(*arguments, **(keywords or {}))


def run_step_on_meta_device(network, loss, train, settings, backpropagate=True):
    """Meta tensors have no values, so a synchronisation or a data-dependent shape raises."""
    network, train = network.to(META), train.to(META)
    with torch.no_grad():  # fills the caches of constants, as the steps before a capture do
        loss(network, train.draw(2, settings.augment))
    with ForbidHostTensors(), torch.set_grad_enabled(backpropagate):
        mean_loss = loss(network, train.draw(2, settings.augment)).mean()
        if backpropagate:
            mean_loss.backward()
    return mean_loss


@pytest.fixture
def meta_autocast(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **keywords: nullcontext())


@pytest.mark.parametrize(
    ("entry", "mask_kind"),
    [*product(SMALL_NETWORK_SETTINGS, MASK_TASKS), ("polar-net:posterior", "submatrix")],
)
def test_training_step_does_not_synchronise(entry, mask_kind, monkeypatch, meta_autocast):
    name, _, variant = entry.partition(":")
    task, method = MASK_TASKS[mask_kind], create_method(name, **SETTINGS[name])
    if reason := method.unsupported(task.setup):
        pytest.skip(reason)
    changes = method.variants.get(variant, {}) | ({"rounds": 1} if name == "polar-net" else {})
    method.settings = method.settings.model_copy(update=changes)
    assert method.settings.cuda_graph
    losses = []

    def train_network(network, loss, train, context, settings):
        backpropagate = mask_kind in BACKWARD_MASK_KINDS
        losses.append(run_step_on_meta_device(network, loss, train, settings, backpropagate))

    monkeypatch.setattr(eitbench, "train_network", train_network)
    method.fit(
        get_training_set(task, all_parts=method.one_fit_for_all_parts), eitbench.Context(META)
    )
    assert [loss.device for loss in losses] == [META]


@pytest.mark.parametrize(
    "synchronise",
    [torch.Tensor.item, torch.Tensor.nonzero, lambda loss: torch.ones(2).to(loss)],
    ids=["read", "dynamic shape", "host copy"],
)
def test_meta_device_detects_synchronisation(synchronise, meta_autocast):
    def compute_loss(network, batch):
        synchronise(network.bias)
        return network.bias

    train, settings = get_training_set(MASK_TASKS["full"]), eitbench.TrainingSettings()
    with pytest.raises((AssertionError, NotImplementedError, RuntimeError), match=r"[Mm]eta|aten"):
        run_step_on_meta_device(torch.nn.Linear(1, 1), compute_loss, train, settings)


def test_muon_step_does_not_synchronise():
    weight = torch.empty(16, 8, 3, 3, device=META)
    weight.grad = torch.empty_like(weight)
    optimiser = Muon([weight], torch.empty((), device=META), 0.1, torch.bfloat16)
    with ForbidHostTensors():
        optimiser.step()
    assert optimiser.state[weight]["momentum"].is_meta


@pytest.mark.parametrize("name", ["gaussian", "greit", "irgn", "noser", "polar-net", "tv", "unet"])
def test_batched_code_gives_golden_answers(name, monkeypatch, tmp_path):
    monkeypatch.setattr("eitbench.runtime.devices.HOST_DEVICE_TYPES", ())
    expected = read_record(name)["answers"]
    actual = {case: compute_summary(case, tmp_path) for case in expected if "+" not in case}
    assert list_moved_cases(actual, expected) == []
