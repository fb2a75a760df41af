"""Properties of every built-in network."""

import pickle
from dataclasses import replace

import pytest
import torch

import eitbench
from tests.support.networks import SMALL_NETWORK_SETTINGS, create_method, get_network, predict_batch
from tests.support.tasks import get_training_set, make_small_task

SPARSE = make_small_task("disks-submatrix-15pct")


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", SMALL_NETWORK_SETTINGS)
def test_network_backpropagates_to_every_parameter(name, precision, monkeypatch):
    def backpropagate_once(network, loss, train, context, settings):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
            value = loss(network, train.draw(4)).mean()
        value.backward()
        return network

    monkeypatch.setattr(eitbench, "train_network", backpropagate_once)
    method = create_method(name, **SMALL_NETWORK_SETTINGS[name] | {"augment": False, "batch": 4})
    method.fit(get_training_set(SPARSE), eitbench.Context())
    for key, weight in get_network(method).named_parameters():
        assert 0 < weight.grad.norm() < torch.inf, key


@pytest.mark.parametrize(
    ("name", "task", "changes"),
    [
        ("diffusion", "disks-full", {"gaussian_rank": 0, "multipliers": (1, 2)}),
        ("iae-net", "disks-full", {"width": 24, "steps": 100}),
        ("deeponet", "disks-full", {}),
        ("unet", "disks-full", {}),
        ("polar-net", "disks-full", {"rounds": 1, "corrected": 1}),
        ("polar-completion", "disks-random-30pct", {"gaussian_rank": 0, "width": 32, "steps": 400}),
    ],
)
def test_network_overfits_few_samples(name, task, changes):
    train = get_training_set(make_small_task(task, train=3))
    short_fit = {"steps": 160, "batch": 4, "rate": 0.01, "warmup": 5, "augment": False, "checks": 1}
    method = create_method(name, **SMALL_NETWORK_SETTINGS[name] | short_fit | changes)
    method.fit(replace(train, held_out=train), eitbench.Context())
    actual = predict_batch(method, train.observe())
    if method.kind == "completer":
        truth, where = train.normalised, None
    else:
        truth, where = train.images, train.setup.inside
    if actual.ndim == 2:
        actual = train.setup.to_image(actual)
    baseline_error = eitbench.relative_error(truth.mean(0), truth, where).mean()
    assert eitbench.relative_error(actual, truth, where).mean() < 0.6 * baseline_error


@pytest.mark.parametrize(
    ("name", "task", "min_count", "max_count"),
    [
        ("iae-net", "disks-full", 29e6, 33e6),
        ("iae-net", "shepp-logan-full", 16e6, 20e6),
        ("diffusion", "disks-submatrix-15pct", 20e6, 26e6),
        ("deeponet", "anomalies-full-noise1", 3.7e6, 3.8e6),
    ],
)
def test_paper_preset_has_published_parameter_count(name, task, min_count, max_count, monkeypatch):
    monkeypatch.setattr(eitbench, "train_network", lambda network, *rest: network)
    method = create_method(name, "paper")
    method.fit(get_training_set(make_small_task(task)), eitbench.Context())
    assert (
        min_count < sum(weight.numel() for weight in get_network(method).parameters()) < max_count
    )


@pytest.mark.parametrize(
    ("name", "reduced_sizes"),
    [
        ("iae-net", {"width": 8, "modes": 4, "blocks": 1}),
        ("diffusion", {"width": 16, "rate": 1e-3}),
        ("deeponet", {"branch": (64, 64, 32)}),
    ],
)
def test_paper_preset_lowers_validation_loss(name, reduced_sizes):
    short_fit = {"steps": 4, "checks": 2, "batch": 2, "validation": 2, "warmup": 0}
    context = eitbench.Context()
    create_method(name, "paper", **reduced_sizes | short_fit).fit(get_training_set(SPARSE), context)
    (_, earlier), (_, later) = context.curves["validation"]
    assert later < earlier


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("iae-net", {"dropout": 0.1}),
        ("diffusion", {"ema": 0.9, "optimiser": "adamw"}),
        ("polar-net", {}),
    ],
)
def test_resumed_fit_equals_uninterrupted_fit(name, changes):
    def fit_weights(context):
        torch.manual_seed(0)
        method = create_method(
            name, **SMALL_NETWORK_SETTINGS[name] | changes, steps=12, batch=2, checks=3
        )
        method.fit(get_training_set(SPARSE), context)
        return get_network(method).state_dict()

    saved, progress = [], []

    def save_checkpoint(state):
        saved.append(pickle.dumps(state))

    whole = fit_weights(eitbench.Context(checkpoint_seconds=0, on_checkpoint=save_checkpoint))
    resumed = fit_weights(
        eitbench.Context(checkpoint=pickle.loads(saved[0]), on_progress=progress.append)
    )
    assert progress == [8 / 12, 1]
    assert all(torch.equal(whole[key], resumed[key]) for key in whole)
