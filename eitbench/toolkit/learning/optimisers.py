"""The optimisers of `train_network`, whose learning rate is a tensor on the network's device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from eitbench.toolkit.learning.muon import Muon

MIN_MUON_WIDTH = 8  # inputs and outputs of a layer that Muon updates; Adam updates all others
ADAM_BETAS_WITH_MUON = 0.9, 0.99


def create_optimisers(
    network: nn.Module, name: str, weight_decay: float, muon_dtype: torch.dtype
) -> list[Optimizer]:
    """Return optimisers that together cover all trainable parameters.

    `name` is "adam", "adamw" or "muon". Set the learning rate with `bind_learning_rate`.
    """
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    options: dict[str, Any] = {
        "fused": not has_complex_parameters(network),  # the fused kernel is for real numbers
        "capturable": all(weight.is_cuda for weight in weights),
    }
    if name != "muon":
        adam = torch.optim.Adam if name == "adam" else torch.optim.AdamW
        return [adam(weights, weight_decay=weight_decay, **options)]

    wide_weights = {
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
        and min(layer.weight.shape[:2]) >= MIN_MUON_WIDTH
        and not layer.weight.is_complex()
    }
    optimisers: list[Optimizer] = []
    if matrices := [weight for weight in weights if weight in wide_weights]:
        optimisers.append(Muon(matrices, lr=0, weight_decay=weight_decay, dtype=muon_dtype))
    if others := [weight for weight in weights if weight not in wide_weights]:
        optimisers.append(torch.optim.Adam(others, betas=ADAM_BETAS_WITH_MUON, **options))
    return optimisers


def has_complex_parameters(network: nn.Module) -> bool:
    """Return whether any parameter has a complex dtype."""
    return any(weight.is_complex() for weight in network.parameters())


def bind_learning_rate(optimisers: Sequence[Optimizer], learning_rate: Tensor) -> None:
    """Make the optimisers read this scalar tensor, which a captured step can do as it changes."""
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = learning_rate


def load_optimiser_state(optimiser: Optimizer, state: dict[int, Any]) -> None:
    """Restore the per-parameter state, but keep the options, which depend on the device."""
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
