"""`ratchet-trt info`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from .. import __version__, _engine
from ..api.loading import find_model
from ..base.program import reporting
from ..base.terminal import say, say_table
from .options import Hardware, JsonOption, with_hardware
from .verify import describe_cuda, describe_tensorrt


@with_hardware
def info(
    hardware: Hardware,
    model: Annotated[
        str | None, typer.Argument(help="A .ratchet file.", show_default="the starter")
    ] = None,
    model_option: Annotated[str, typer.Option("--model", help="The same as MODEL.")] = "starter",
    as_json: JsonOption = False,
) -> None:
    """Check a model file, and describe it, this machine, and the back end that it runs on."""
    from ..convert.stored_model import read_header

    with reporting():
        path = find_model(model or model_option)
        metadata, lowered = read_header(path)
        config = json.loads(metadata["config"])
        loaded = hardware.load(path)
        facts: dict[str, Any] = {
            "version": __version__,
            "cpu_kernels": _engine.selected_kernels(),
            "tensorrt": describe_tensorrt(hardware.device),
            "cuda": describe_cuda(hardware.device),
            "backend": loaded.backend,
            "backend_precision": loaded.precision,
            "execution": loaded.execution,
            "fallback": loaded.fallback,
            "model": str(path),
            "bytes": path.stat().st_size,
            "format_version": int(metadata["format_version"]),
            "precision": lowered.precision.name,
            "preprocessing": json.loads(metadata["preprocessing"]),
            "views": lowered.views,
            "encoder_steps": len(lowered.networks[0].steps),
            "decoder": config.get("decoder"),
            "observations": (config.get("head") or {}).get("findings", []),
            "hierarchy": _hierarchy(config) if config["kind"] == "hierarchical" else None,
            "card": json.loads(metadata["card"]),
        }
        if as_json:
            say(json.dumps(facts, indent=2))
        else:
            say_table(_rows(facts))


def _hierarchy(config: dict[str, Any]) -> dict[str, Any]:
    return {
        "lung_finder_steps": len(config["lungs"]["steps"]),
        "patch_encoder_steps": len(config["patches"]["steps"]),
        "abnormality_threshold": config["abnormality"]["threshold"],
        "top_tags": config["tagger"]["top"],
        "tags": config["tagger"]["tags"],
    }


def _hierarchy_rows(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if parts := facts["hierarchy"]:
        layers = facts["decoder"]["impression_layers"]
        yield "impression", f"its own decoder, {layers} deep" if layers else "by the same decoder"
        yield "lung finder", f"{parts['lung_finder_steps']} fused steps"
        yield "patches", f"16 of each view, {parts['patch_encoder_steps']} fused steps"
        yield "abnormal", f"from a probability of {parts['abnormality_threshold']:g}"
        yield "tags", f"the likeliest {parts['top_tags']} of {len(parts['tags'])}"


def _thresholds(finding: dict[str, Any]) -> tuple[str, str]:
    absent = f"absent below {finding['absent']:.2%}" if finding["absent"] else "never absent"
    return finding["name"], f"present from {finding['present']:.1%}, {absent}"


def _rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    shape = "{rows} rows x {columns} columns" if facts["hierarchy"] else "{size} x {size}"
    decoder = (
        "{layers} layers of width {width}, {heads} heads of {head_width}, "
        "feed-forward {ffn_width}, {vocabulary_size} tokens"
    )
    return [
        ("ratchet-trt", facts["version"]),
        ("cpu", f"{facts['cpu_kernels']} kernels"),
        ("tensorrt", facts["tensorrt"]),
        ("cuda", facts["cuda"]),
        ("runs on", "{backend}, {backend_precision}, {execution}".format_map(facts)),
        *([("fallback", facts["fallback"])] if facts["fallback"] else []),
        ("", ""),
        ("model", facts["model"]),
        (
            "file",
            "{0:.1f} MB, {precision}, format {format_version}".format(
                facts["bytes"] / 1e6, **facts
            ),
        ),
        ("input", (shape + ", {resize} resize").format_map(facts["preprocessing"])),
        ("views", f"at most {facts['views']} of a study"),
        ("encoder", f"{facts['encoder_steps']} fused steps"),
        ("decoder", decoder.format_map(facts["decoder"]) if facts["decoder"] else "none"),
        *map(_thresholds, facts["observations"]),
        *_hierarchy_rows(facts),
        *((key.replace("_", " "), str(value)) for key, value in facts["card"].items()),
    ]
