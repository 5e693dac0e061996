"""The optimization loop, with weight averaging and checkpoints."""

import copy
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

_logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL = 100
_WARM_UP_STEPS = 100
_AVERAGED_FRACTION = 1 / 12  # of the steps: the horizon of the moving average of the weights


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    seed: int


def fit_network(
    network: nn.Module,
    compute_losses: Callable[[np.random.Generator], Tensor],
    schedule: Schedule,
    checkpoint_path: Path,
) -> None:
    """Train `network` in place, resuming from `checkpoint_path` if that exists.

    `compute_losses` draws a batch and returns a vector of losses, whose sum is minimized. The
    network ends in evaluation mode, with the moving average of its weights.
    """
    average = copy.deepcopy(network)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    parts: dict[str, nn.Module | torch.optim.Optimizer] = {
        "network": network,
        "average": average,
        "optimizer": optimizer,
    }
    completed_steps = 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location="cpu", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        completed_steps = checkpoint["step"]
        _logger.info("%s: resuming from step %d", checkpoint_path.stem, completed_steps)

    update_average = torch.optim.swa_utils.get_ema_multi_avg_fn
    history = []
    current_tensors, averaged_tensors = _list_float_tensors(network), _list_float_tensors(average)
    for step in range(completed_steps + 1, schedule.steps + 1):
        optimizer.param_groups[0]["lr"] = _compute_learning_rate(step, schedule)
        # One generator a step, so that a resumed run draws the batches of an uninterrupted one.
        losses = compute_losses(np.random.default_rng([schedule.seed, step]))
        optimizer.zero_grad()
        losses.sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 2.0, foreach=True)
        optimizer.step()
        horizon = max(1.0, min(schedule.steps * _AVERAGED_FRACTION, 1 + step / 8))
        update_average(1 - 1 / horizon)(averaged_tensors, current_tensors, None)
        history.append(losses.detach())
        if step % _CHECKPOINT_INTERVAL == 0 or step == schedule.steps:
            partial_path = checkpoint_path.with_suffix(".partial")
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"step": step} | states, partial_path)
            partial_path.replace(checkpoint_path)
            means = " + ".join(f"{loss:.3f}" for loss in torch.stack(history).mean(0).tolist())
            name = checkpoint_path.stem
            _logger.info("%s: step %d of %d, loss %s", name, step, schedule.steps, means)
            history.clear()
    network.load_state_dict(average.state_dict())
    network.eval()


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _compute_learning_rate(step: int, schedule: Schedule) -> float:
    cosine = (1 + math.cos(math.pi * step / schedule.steps)) / 2
    return schedule.learning_rate * min(1, step / _WARM_UP_STEPS) * (0.03 + 0.97 * cosine)
