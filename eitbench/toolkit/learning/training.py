"""The training loop that all learned methods share."""

import math
from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from eitbench.interface.context import Context
from eitbench.interface.training_set import Batch, TrainingSet
from eitbench.toolkit.learning.memory import retain_freed_memory
from eitbench.toolkit.learning.precision import autocast
from eitbench.toolkit.learning.training_settings import TrainingSettings
from eitbench.toolkit.learning.training_step import TrainingStep

Network = TypeVar("Network", bound=nn.Module)
REPORT_INTERVAL = 20  # steps between reads of the loss, each of which synchronises with a GPU
#: The EMA decay is at most step / (step + this), so that the random initial weights fade quickly.
EMA_WARMUP_STEPS = 9


@dataclass
class _Progress:
    step: int = 0
    loss_sum: float = 0  # since the last validation
    loss_count: int = 0
    best_score: float = math.inf
    best_weights: dict[str, Tensor] | None = None
    checks_since_best: int = 0
    rate_factor: float = 1


@retain_freed_memory()
def train_network(
    network: Network,
    loss: Callable[[Network, Batch], Tensor],
    train: TrainingSet,
    context: Context,
    settings: TrainingSettings,
) -> Network:
    """Train a network on random batches, and keep the weights with the least validation loss.

    The curves `loss` and `validation` are logged to the context. An interrupted fit resumes from
    the context's checkpoint, also on another kind of device. If `settings.cuda_graph` or
    `settings.compile` fails, a warning gives the cause and training continues eagerly.

    Args:
        network: Any module, with real or complex parameters. It is moved to `context.device`.
        loss: Maps the network and a batch to a tensor whose mean is minimised. In validation the
            network is in evaluation mode.
        train: The training set, with its validation split.
        context: The fit's context.
        settings: The optimiser, the schedule and the step count.

    Returns:
        `network` itself, with the best weights and in evaluation mode.

    Raises:
        FloatingPointError: A training loss, or every validation loss, is not finite.

    Example:
        >>> import eitbench, torch
        >>> class Constant(eitbench.Reconstructor):
        ...     name = "constant"
        ...     settings = eitbench.TrainingSettings(steps=20, rate=0.1)
        ...
        ...     def fit(self, train, context):
        ...         def loss(network, batch):
        ...             return (network.bias - batch.conductivity).square()
        ...
        ...         network = torch.nn.Linear(1, train.setup.elements)
        ...         self.network = eitbench.train_network(
        ...             network, loss, train, context, self.settings
        ...         )
        ...
        ...     def reconstruct(self, observed):
        ...         return self.network.bias.expand(len(observed), -1)
        >>> task = eitbench.load_task("disks-full").resized(train=4, validation=2)
        >>> eitbench.predict(task, Constant, limit=1, quiet=True).shape
        torch.Size([1, 128, 128])
    """
    device = context.device
    network.to(device).train()
    validation_interval = math.ceil(settings.steps / settings.checks)
    pending_losses: list[Tensor] = []

    with closing(TrainingStep(network, loss, train, settings, device)) as take_step:
        progress = _Progress()
        if context.checkpoint:
            progress = _load_checkpoint(context.checkpoint, take_step, device)
        while progress.step < settings.steps:
            learning_rate = _compute_learning_rate(settings, progress)
            progress.step = step = progress.step + 1
            ema_decay = min(settings.ema, step / (step + EMA_WARMUP_STEPS))
            pending_losses.append(take_step(learning_rate, ema_decay))

            is_validation_due = step % validation_interval == 0 or step == settings.steps
            if not (is_validation_due or step % REPORT_INTERVAL == 0):
                continue
            _accumulate_losses(pending_losses, progress)
            if is_validation_due:
                average = _copy_buffers(network, take_step.average)
                with autocast(device, take_step.uses_bfloat16):
                    score = _compute_validation_loss(average, loss, train.validation, settings)
                context.log(step, loss=progress.loss_sum / progress.loss_count, validation=score)
                _record_validation(progress, score, average, settings)
                if settings.patience and progress.checks_since_best >= settings.patience:
                    break
            context.progress(step / settings.steps)
            if context.checkpoint_due:
                context.save_checkpoint(_make_checkpoint(progress, take_step, device))

    if progress.best_weights is None:
        raise FloatingPointError(
            "the validation loss was never finite: look for a division by zero in the loss"
        )
    network.load_state_dict(progress.best_weights)
    return network.eval()


def _compute_learning_rate(settings: TrainingSettings, progress: _Progress) -> float:
    warmup = min(1, (progress.step + 1) / (settings.warmup + 1))
    decay = 1 - progress.step / settings.steps if settings.schedule == "linear" else 1
    return settings.rate * warmup * decay * progress.rate_factor


def _accumulate_losses(pending_losses: list[Tensor], progress: _Progress) -> None:
    """Read the losses back from the device, check them, and empty the list."""
    losses = torch.stack(pending_losses).tolist()
    first_step = progress.step - len(losses) + 1
    for step, loss in enumerate(losses, first_step):
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"the training loss became {loss} at step {step}: "
                "lower the `rate` setting, or look for a division by zero in the loss"
            )
    progress.loss_sum += sum(losses)
    progress.loss_count += len(losses)
    pending_losses.clear()


def _copy_buffers(source: nn.Module, target: nn.Module) -> nn.Module:
    """Update and return `target`. Buffers, such as batch statistics, are not averaged."""
    for source_buffer, target_buffer in zip(source.buffers(), target.buffers(), strict=True):
        target_buffer.copy_(source_buffer)
    return target


@torch.no_grad()
def _compute_validation_loss(
    network: nn.Module,
    loss: Callable[[Any, Batch], Tensor],
    validation: TrainingSet,
    settings: TrainingSettings,
) -> float:
    """Every validation draws the same masks and noise, so that only the weights differ."""
    device = validation.images.device
    rows = torch.arange(min(len(validation), settings.validation), device=device)
    network.eval()
    total = 0.0
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        for batch_rows in rows.split(settings.batch):
            total += len(batch_rows) * float(loss(network, validation.batch(batch_rows)).mean())
    network.train()
    return total / len(rows)


def _record_validation(
    progress: _Progress, score: float, network: nn.Module, settings: TrainingSettings
) -> None:
    progress.loss_sum = progress.loss_count = 0
    if score < progress.best_score:
        progress.best_score, progress.checks_since_best = score, 0
        progress.best_weights = deepcopy(network.state_dict())
        return
    progress.checks_since_best += 1
    if settings.schedule == "plateau" and progress.checks_since_best % settings.plateau == 0:
        progress.rate_factor /= 2


def _make_checkpoint(
    progress: _Progress, step: TrainingStep, device: torch.device
) -> dict[str, Any]:
    return {
        "progress": asdict(progress),
        "step": step.state_dict(),
        "cpu_generator": torch.get_rng_state(),
        "cuda_generator": torch.cuda.get_rng_state() if device.type == "cuda" else None,
    }


def _load_checkpoint(
    checkpoint: dict[str, Any], step: TrainingStep, device: torch.device
) -> _Progress:
    step.load_state_dict(checkpoint["step"])
    torch.set_rng_state(checkpoint["cpu_generator"].cpu())
    if device.type == "cuda" and checkpoint["cuda_generator"] is not None:
        torch.cuda.set_rng_state(checkpoint["cuda_generator"].cpu())
    return _Progress(**checkpoint["progress"])
