"""What a head knows of each finding beside its weights."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

ABSENT, UNCERTAIN, PRESENT = STATES = range(3)  # as a decoder is told them


@dataclass(frozen=True)
class Finding:
    """Its probability is the sigmoid of `slope * logit + shift`."""

    name: str
    slope: float = 1.0
    shift: float = 0.0
    present: float = 0.5  # from this probability on
    absent: float = 0.0  # below this one

    def probability(self, logit: float) -> float:
        return (1 + math.tanh((self.slope * logit + self.shift) / 2)) / 2

    def state(self, logit: float, may_rule_out: bool = True) -> int:
        probability = self.probability(logit)
        if probability >= self.present:
            return PRESENT
        return ABSENT if may_rule_out and probability < self.absent else UNCERTAIN


def head_config(
    findings: Iterable[Finding], pooling: Literal["mean", "log_mean_exp"]
) -> dict[str, Any]:
    """The entry of a model file's config, or none without findings."""
    listed = list(map(dataclasses.asdict, findings))
    return {"head": {"pooling": pooling, "findings": listed}} if listed else {}


def findings_in(config: dict[str, Any]) -> tuple[Finding, ...]:
    return tuple(Finding(**each) for each in (config.get("head") or {}).get("findings", ()))
