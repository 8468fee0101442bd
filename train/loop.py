"""One optimisation loop, which resumes from its last checkpoint."""

from __future__ import annotations

import contextlib
import copy
import datetime
import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..base.atomic import replacing
from ..errors import ModelError
from .distributed import Workers

_log = logging.getLogger(__name__)
_SECONDS_PER_LINE = 10
_STEPS_PER_CHECKPOINT = 50
_JUDGEMENTS = 4  # evenly over the second half of a run, the last one at its end


@dataclass(frozen=True)
class Schedule:
    """AdamW. Unless the rate is constant, it warms up linearly and decays as a cosine."""

    steps: int
    learning_rate: float
    weight_decay: float = 0.01
    constant: bool = False

    def rate_at(self, step: int) -> float:
        progress = (step + 0.5) / self.steps
        share = min(progress / 0.04, (1 + math.cos(math.pi * progress)) / 2)
        return self.learning_rate * (1 if self.constant else share)


def optimise(
    module: nn.Module,
    loss_at: Callable[[int, random.Random], Tensor],
    schedule: Schedule,
    checkpoint: Path,
    workers: Workers = Workers(),  # noqa: B008 (it is frozen)
    judge: Callable[[], float] | None = None,
) -> None:
    """Trains `module`. Each step is seeded by its number, so a resumed run repeats a whole one.

    With a `judge`, the module ends with the weights that scored highest.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(
        parameters, betas=(0.9, 0.98), weight_decay=schedule.weight_decay, fused=True
    )
    state = _restore(checkpoint, module, optimiser) if checkpoint.exists() else {"steps": 0}
    judged = {schedule.steps - i * schedule.steps // (2 * _JUDGEMENTS) for i in range(_JUDGEMENTS)}
    progress = _Progress(checkpoint.stem, state["steps"], schedule.steps)

    for step in range(state["steps"], schedule.steps):
        seed = step * workers.size + workers.rank
        torch.manual_seed(seed)
        optimiser.param_groups[0]["lr"] = schedule.rate_at(step)
        optimiser.zero_grad()
        loss = loss_at(step, random.Random(seed))
        torch.autograd.backward(loss)
        workers.average([p.grad for p in parameters if p.grad is not None])
        if not nn.utils.clip_grad_norm_(parameters, 1.0).isfinite():
            raise ModelError(
                f"training diverged at step {step + 1}. Start again with a lower --learning-rate."
            )
        optimiser.step()

        done = step + 1
        if not workers.leads:
            continue
        progress.add(loss.item())
        if judge and done in judged and (score := judge()) >= state.get("score", -math.inf):
            state |= {"score": score, "best": copy.deepcopy(module.state_dict())}
        if done % _STEPS_PER_CHECKPOINT == 0 or done in judged:
            state |= {"module": module.state_dict(), "optimiser": optimiser.state_dict()}
            with replacing(checkpoint) as partial:
                torch.save(state | {"steps": done}, partial)

    # From the file, so that every process also has the leader's BatchNorm statistics.
    workers.wait()
    if best := _restore(checkpoint, module, optimiser).get("best"):
        module.load_state_dict(best)


@dataclass(frozen=True)
class Plan:
    """One stage of a run: how long it trains, on whom, and where it keeps its checkpoint."""

    schedule: Schedule
    batch_size: int
    checkpoint: Path
    workers: Workers
    keeps_statistics: bool = False  # a model file has lost them: they are folded into its weights

    @property
    def share(self) -> int:
        """This process's part of a batch."""
        return self.workers.share(self.batch_size)

    def run(
        self,
        module: nn.Module,
        loss_at: Callable[[int, random.Random], Tensor],
        judge: Callable[[], float] | None = None,
    ) -> None:
        """Trains `module`. It is in evaluation mode while it is judged, and afterwards."""

        def start_training() -> None:
            for part in module.train().modules():
                if self.keeps_statistics and isinstance(part, nn.BatchNorm2d):
                    part.eval()

        @torch.no_grad()
        def judged() -> float:
            module.eval()
            score = judge() if judge else 0.0
            start_training()
            return score

        module.to(self.workers.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        start_training()
        optimise(
            module, loss_at, self.schedule, self.checkpoint, self.workers, judged if judge else None
        )
        module.eval()


def restore_first_part(checkpoint: Path, part: nn.Module) -> None:
    """From a stage that trained a list of modules."""
    with _reading(checkpoint):
        saved = torch.load(checkpoint, "cpu", weights_only=True)["module"]
        part.load_state_dict({name: saved[f"0.{name}"] for name in part.state_dict()})


def _restore(checkpoint: Path, module: nn.Module, optimiser: Optimizer) -> dict[str, Any]:
    with _reading(checkpoint):
        state: dict[str, Any] = torch.load(checkpoint, "cpu", weights_only=True)
        own = module.state_dict()
        if all(own[name].shape == tensor.shape for name, tensor in state["module"].items()):
            optimiser.load_state_dict(state["optimiser"])
        # A head that only serves training may have had other outputs in an earlier release.
        for key in state.keys() & {"module", "best"}:
            state[key] = {
                n: t if own[n].shape == t.shape else own[n] for n, t in state[key].items()
            }
        module.load_state_dict(state["module"])
    return state


@contextlib.contextmanager
def _reading(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged zip or pickle can raise nearly anything
        raise ModelError(
            f"{checkpoint} cannot be read ({type(error).__name__}). Delete it to repeat its stage."
        ) from None


class _Progress:
    def __init__(self, stage: str, done: int, total: int) -> None:
        self._stage, self._first, self._done, self._total = stage, done, done, total
        self._losses: list[float] = []
        self._started = self._shown = time.monotonic()
        if done:
            _log.info("%s: resuming after step %d of %d", stage, done, total)

    def add(self, loss: float) -> None:
        self._done += 1
        self._losses.append(loss)
        now = time.monotonic()
        if now - self._shown < _SECONDS_PER_LINE and self._first + 1 < self._done < self._total:
            return
        spent = now - self._started
        left = spent * (self._total - self._done) / (self._done - self._first)
        times = (datetime.timedelta(seconds=round(seconds)) for seconds in (spent, left))
        mean = sum(self._losses) / len(self._losses)
        _log.info(
            "%s %d/%d: loss %.3f, %s spent, %s left",
            *(self._stage, self._done, self._total, mean, *times),
        )
        self._shown, self._losses = now, []
