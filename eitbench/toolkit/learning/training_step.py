"""One optimisation step of `train_network`, with all the state that it updates."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from eitbench.errors import get_first_line
from eitbench.interface.training_set import Batch, TrainingSet
from eitbench.toolkit.learning.cuda_graph import GraphedStep
from eitbench.toolkit.learning.optimisers import (
    bind_learning_rate,
    create_optimisers,
    has_complex_parameters,
    load_optimiser_state,
)
from eitbench.toolkit.learning.precision import autocast, get_fast_dtype
from eitbench.toolkit.learning.training_settings import TrainingSettings


class TrainingStep:
    """Draws a batch, backpropagates its loss, and updates the weights and their moving average.

    Attributes:
        network: The network that is trained.
        average: The exponential moving average of `network`; without one, `network` itself.
        uses_bfloat16: Whether losses are computed under autocast.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[[Any, Batch], Tensor],
        train: TrainingSet,
        settings: TrainingSettings,
        device: torch.device,
    ) -> None:
        self.network = network
        self.average = deepcopy(network).requires_grad_(False) if settings.ema else network
        # There is no complex bfloat16, and FFTs on a GPU refuse real bfloat16 too.
        self.uses_bfloat16 = settings.bfloat16 and not has_complex_parameters(network)
        self._loss, self._train, self._settings, self._device = loss, train, settings, device
        self._weights = list[Tensor](network.parameters())
        muon_dtype = get_fast_dtype(device) if self.uses_bfloat16 else torch.float32
        self._optimisers = create_optimisers(
            network, settings.optimiser, settings.weight_decay, muon_dtype
        )
        self._learning_rate = torch.zeros((), device=device)
        self._ema_weight = torch.zeros((), device=device)
        bind_learning_rate(self._optimisers, self._learning_rate)

        is_on_gpu = device.type == "cuda"
        self._should_compile = settings.compile and is_on_gpu
        self._callable_network: Any = network
        self._graphed_step = None
        if settings.cuda_graph and is_on_gpu:
            self._graphed_step = GraphedStep(self._update_weights, train.setup)

    def __call__(self, learning_rate: float, ema_decay: float) -> Tensor:
        """Take one step, and return its mean loss without waiting for the device."""
        self._learning_rate.fill_(learning_rate)
        self._ema_weight.fill_(1 - ema_decay)
        return self._graphed_step() if self._graphed_step else self._update_weights()

    def close(self) -> None:
        """Free the gradients and the CUDA graph's memory pool."""
        self._graphed_step = None
        self.network.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        """Return the weights, their average and the optimisers' state."""
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimisers": [optimiser.state_dict()["state"] for optimiser in self._optimisers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a state, which may come from another kind of device."""
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        for optimiser, optimiser_state in zip(self._optimisers, state["optimisers"], strict=True):
            load_optimiser_state(optimiser, optimiser_state)
        bind_learning_rate(self._optimisers, self._learning_rate)

    def _update_weights(self) -> Tensor:
        loss = self._compile_and_backpropagate() if self._should_compile else self._backpropagate()
        if self._settings.clip:
            nn.utils.clip_grad_norm_(self._weights, self._settings.clip, foreach=True)
        with warnings.catch_warnings():
            # Adam is capturable on every GPU, and would warn about each fit's eager steps.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            for optimiser in self._optimisers:
                optimiser.step()
        if self._settings.ema:
            self._update_average()
        return loss

    def _backpropagate(self) -> Tensor:
        for weight in self._weights:
            weight.grad = None
        with autocast(self._device, self.uses_bfloat16):
            batch = self._train.draw(self._settings.batch, self._settings.augment)
            loss = self._loss(self._callable_network, batch).mean()
        loss.backward()
        return loss.detach()

    def _compile_and_backpropagate(self) -> Tensor:
        """The first step of a compiled network: torch compiles each pass when it first runs."""
        self._should_compile = False
        try:
            self._callable_network = torch.compile(self.network, dynamic=False)
            return self._backpropagate()
        except Exception as error:
            cause = get_first_line(error)
        self._callable_network = self.network
        loss = self._backpropagate()  # if the loss itself is at fault, this raises its error
        warnings.warn(
            f"compile: the network cannot be compiled ({cause}), so training continues eagerly",
            stacklevel=1,
        )
        return loss

    @torch.no_grad()
    def _update_average(self) -> None:
        averages = list[Tensor](self.average.parameters())
        differences = torch._foreach_sub(self._weights, averages)
        torch._foreach_mul_(differences, self._ema_weight)
        torch._foreach_add_(averages, differences)
