"""One optimisation loop, which resumes from its last checkpoint."""

from __future__ import annotations

import logging
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

_log = logging.getLogger(__name__)
_STEPS_PER_CHECKPOINT = 50


@dataclass(frozen=True)
class Schedule:
    """AdamW with a linear warm-up and a cosine decay."""

    steps: int
    learning_rate: float
    weight_decay: float = 0.01

    def rate_at(self, step: int) -> float:
        progress = (step + 0.5) / self.steps
        return self.learning_rate * min(progress / 0.04, (1 + math.cos(math.pi * progress)) / 2)


def optimise(
    module: nn.Module,
    loss_at: Callable[[int, random.Random], Tensor],
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    """Trains `module`. Each step is seeded by its number, so a resumed run repeats a whole one."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(
        parameters, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
    )
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        module.load_state_dict(saved["module"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["steps"]

    losses, started = [], time.monotonic()
    for step in range(done, schedule.steps):
        torch.manual_seed(step)
        optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        optimiser.zero_grad()
        loss = loss_at(step, random.Random(step))
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        losses.append(loss.item())

        done = step + 1
        if done % _STEPS_PER_CHECKPOINT == 0 or done == schedule.steps:
            state = {"module": module.state_dict(), "optimiser": optimiser.state_dict()}
            save_atomically({**state, "steps": done}, checkpoint)
            mean, seconds = sum(losses) / len(losses), time.monotonic() - started
            _log.info(
                "%s %d/%d: loss %.3f, %.0f s", checkpoint.stem, done, schedule.steps, mean, seconds
            )
            losses.clear()


def save_atomically(value: object, path: Path) -> None:
    partial = path.with_suffix(".partial")
    torch.save(value, partial)
    partial.replace(path)
