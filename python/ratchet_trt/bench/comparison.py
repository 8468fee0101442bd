"""The engine against its peers."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..api.loading import load
from ..api.model import Model
from ..images.arrays import Pixels
from ..report import Report
from .cpu_peer import CpuPeer
from .peers import Peer, cpu_peers, gpu_peers
from .timing import Times, interleaved, timed, timed_from_rest

Figures = dict[str, Any]
Options = dict[str, Any]
_log = logging.getLogger(__name__)


def exactly(tokens: int, draft: bool = False) -> Options:
    """The options for a report of this length. Without drafts, each token takes a pass."""
    return {"min_tokens": tokens, "max_tokens": tokens, "draft": draft, "strict": False}


def report_times(write: Callable[[], Report]) -> Times:
    elapsed, report = timed_from_rest(write)
    stages = report.timings
    return {"median_ms": elapsed, "encoder_ms": stages["encode"], "decoder_ms": stages["decode"]}


def compare_on_gpu(
    model: Model, path: Path, device: int, study: list[Pixels], options: Options, rounds: int
) -> Figures:
    """One peer at a time, since a small GPU cannot hold them all."""
    ours, tokens = functools.partial(model.generate, study, **options), options["max_tokens"]

    def compare(peer: Peer) -> Figures:
        theirs = functools.partial(peer.generate, model.preprocess(study), tokens)
        same_tokens = theirs() == ours().token_ids
        both = interleaved(
            {"both": lambda: {"theirs": timed(theirs)[0], "ours": timed(ours)[0]}}, rounds
        )["both"]
        return {**_versus(peer.name, both["theirs"], both["ours"]), "same_tokens": same_tokens}

    return {"peers": list(map(compare, gpu_peers(model, path, device)))}


def compare_on_cpu(
    model: Model, path: Path, study: list[Pixels], options: Options, rounds: int
) -> Figures:
    peers = list(cpu_peers(path, model.threads, len(study)))
    if not peers:
        return {}
    tokens = options["max_tokens"]
    inputs = {peer: peer.prepare(model, study) for peer in peers}
    with load(path, backend="cpu", precision="fp32", threads=model.threads) as unrounded:
        report = unrounded.generate(study, **exactly(tokens))
    expected = report.token_ids
    for peer in peers:
        peer.may_rule_out = all(warning.code != "nothing_ruled_out" for warning in report.warnings)
    same_tokens = {peer: peer.generate(inputs[peer], tokens) == expected for peer in peers}
    for peer in peers:
        if peer.precision == "fp32" and not same_tokens[peer]:
            _log.warning("%s wrote other tokens than ratchet_trt does in fp32.", peer.name)

    write = functools.partial(model.generate, study, **options)
    turns = {p.name: functools.partial(_peer_times, p, inputs[p], tokens) for p in peers}
    times = interleaved({**turns, "ours": functools.partial(report_times, write)}, rounds)
    ours = times.pop("ours")

    fastest_encoder_ms = min(each["encoder_ms"] for each in times.values() if "encoder_ms" in each)
    rows = []
    for peer in peers:
        stages = {"encoder_ms": fastest_encoder_ms} | times[peer.name]
        rows.append(
            _versus(peer.name, sum(stages.values()), ours["median_ms"])
            | stages
            | {"precision": peer.precision, "has_encoder": peer.has_encoder}
            | {"encoder_precision": peer.encoder_precision}
            | {"same_tokens": same_tokens[peer]}
        )
    return {"peers": rows, "ours": ours, "best_of_peers": dict(_best(rows, ours, model.precision))}


def _peer_times(peer: CpuPeer, preprocessed: Pixels, tokens: int) -> Times:
    times = {}
    if peer.has_encoder:
        times["encoder_ms"], _ = timed_from_rest(lambda: peer.encode(preprocessed))
    times["decoder_ms"], _ = timed_from_rest(lambda: peer.decode(tokens))
    return times


def _best(rows: list[Figures], ours: Times, precision: str) -> Iterator[tuple[str, Figures]]:
    encoder = min((row for row in rows if row["has_encoder"]), key=lambda row: row["encoder_ms"])
    decoder = min(rows, key=lambda row: row["decoder_ms"])
    runtime = f"{encoder['name'].rpartition(',')[0]}, {encoder['encoder_precision']}"
    stack_ms = encoder["encoder_ms"] + decoder["decoder_ms"]
    yield "stack", _versus(f"{runtime} + {decoder['name']}", stack_ms, ours["median_ms"])
    if precision == "fp32":
        best = min(
            (row for row in rows if row["precision"] == "fp32"), key=lambda r: r["median_ms"]
        )
        yield "fp32", _versus(best["name"], best["median_ms"], ours["median_ms"])
    yield "encoder", _versus(runtime, encoder["encoder_ms"], ours["encoder_ms"])


def _versus(name: str, peer_ms: float, ours_ms: float) -> Figures:
    return {"name": name, "median_ms": peer_ms, "ours_ms": ours_ms, "ratio": peer_ms / ours_ms}
