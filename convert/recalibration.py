"""Changes a model file's probabilities and thresholds, and none of its weights."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import safetensors.numpy

from .findings import Finding, findings_in, head_config
from .model_file import write_sealed
from .stored_model import read_header

_OF_THE_OLD_THRESHOLDS = ("scores", "ruled_out")  # entries of a card


def stored_findings(path: Path) -> tuple[Finding, ...]:
    return findings_in(json.loads(read_header(path)[0]["config"]))


def write_recalibrated(
    source: Path, findings: Sequence[Finding], record: str, output: Path
) -> None:
    """`record` says on what they were set."""
    metadata, _ = read_header(source)
    config, card = json.loads(metadata["config"]), json.loads(metadata["card"])
    config |= head_config(findings, config["head"]["pooling"])
    card = {key: text for key, text in card.items() if key not in _OF_THE_OLD_THRESHOLDS}
    card |= {"name": output.stem, "calibration": f"From '{card.get('name')}'. {record}"}
    metadata |= {"config": json.dumps(config, separators=(",", ":")), "card": json.dumps(card)}
    write_sealed(output, safetensors.numpy.load_file(source), metadata)
