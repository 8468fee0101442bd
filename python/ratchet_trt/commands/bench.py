"""`ratchet-trt-bench`."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from ..bench import benchmark
from .common import (
    BackendOption,
    DeviceOption,
    JsonOption,
    PrecisionOption,
    ThreadsOption,
    new_app,
    reporting,
    say,
    say_table,
)

app = new_app()


@app.command()
def bench(
    model: Annotated[
        str,
        typer.Option(help="A .ratchet file, starter, or a published size: paper or wide."),
    ] = "paper",
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
    device: DeviceOption = 0,
    tokens: Annotated[int, typer.Option(min=1, help="The length of every report.")] = 128,
    runs: Annotated[int, typer.Option(min=1, help="Reports to time.")] = 30,
    peers: Annotated[bool, typer.Option("--peers", help="Compare with other runtimes.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Measure latency, throughput and memory, from pixels in memory to text with attention."""
    with reporting():
        figures = benchmark(
            model,
            backend=backend,
            precision=precision,
            threads=threads,
            device=device,
            tokens=tokens,
            runs=runs,
            peers=peers,
        )
        if as_json:
            say(json.dumps(figures, indent=2))
        else:
            say_table(_rows(figures))


def _rows(figures: dict[str, Any]) -> list[tuple[str, str]]:
    templates = [
        ("model", "{model}, {precision}, {tokens} tokens, {runs} runs"),
        ("machine", "{processor}; {backend}, {cpu_kernels} kernels, {threads} threads"),
        *([("gpu", "{gpu}")] if figures["gpu"] else []),
        ("median latency", "{median_ms:.1f} ms (the paper: {paper_s} s on a Titan X)"),
        ("99th percentile", "{p99_ms:.1f} ms"),
        *((f"  {stage}", f"{{stages_ms[{stage}]:.1f}} ms") for stage in figures["stages_ms"]),
        ("  per token", "{per_token_ms:.3f} ms"),
        ("reports per second", "{reports_per_second:.1f} one at a time"),
        ("", "{batched_reports_per_second:.1f} in batches of {batch_size}"),
        ("load time", "{load_ms:.0f} ms"),
        ("peak memory", "{peak_memory_mb:.0f} MB for the process, one report at a time"),
    ]
    peer_row = (
        "{median_ms:.1f} ms against {ours_ms:.1f} ms: ratchet_trt is {ratio:.2f} times as fast"
    )
    return [
        *((label, template.format_map(figures)) for label, template in templates),
        *((peer["name"], peer_row.format_map(peer)) for peer in figures["peers"]),
    ]


def main() -> None:
    app(prog_name="ratchet-trt-bench")


if __name__ == "__main__":
    main()
