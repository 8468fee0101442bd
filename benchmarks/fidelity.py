"""What each way of saving time changes in the reports of a split of IU X-ray.

python benchmarks/fidelity.py [--model FILE] [--split test] [--limit N]
"""

import dataclasses
import functools
import itertools
import operator
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from iu_xray import parser_of_studies, studies_of

import ratchet_trt
from ratchet_trt.api.loading import find_model
from ratchet_trt.convert import Checkpoint, read_checkpoint, write_model

PLAIN, DEFAULT, WHOLE_INT8 = "fp32 with no drafts", "fp32 with drafts", "int8, no shortlist"
COLUMNS = [  # a heading, two counts to divide, and a format
    ("identical reports", "identical", "reports", ".1%"),
    ("next-token agreement", "agreeing", "choices", ".2%"),
    ("mean error of `logprobs`", "error", "shared", ".4f"),
    ("tokens per pass", "tokens", "passes", ".1f"),
    ("decoding, ms", "ms", "reports", ".0f"),
]


def with_wide_heads(checkpoint):
    """The same function with heads as wide as the model, which is where folding applies."""
    arch, weights = checkpoint.architecture, dict(checkpoint.weights)
    noise = np.random.default_rng(0).standard_normal((arch.width, arch.head_width))
    spread = np.kron(np.eye(arch.heads), np.linalg.qr(noise)[0]).astype(np.float32)
    # Scores are divided by the root of a head's width.
    gains = {"query": (arch.width / arch.head_width) ** 0.5, "key": 1, "value": 1}
    for name, weight in checkpoint.weights.items():
        *owner, part, kind = name.split(".")
        if not owner[-1:] or not owner[-1].endswith("_attention"):
            continue
        if part in gains:
            weights[name] = spread @ weight * np.float32(gains[part])
        elif kind == "weight":
            weights[name] = weight @ spread.T
    wider = dataclasses.replace(arch, head_width=arch.width)
    return dataclasses.replace(checkpoint, architecture=wider, weights=weights)


def ways_of(path):
    """By name, a function that writes a report, and the name of the way that it should match."""

    def load(precision, file=path):
        return ratchet_trt.load(file, backend="cpu", precision=precision).generate

    fp32, int8 = load("fp32"), load("int8")
    ways = {
        PLAIN: (functools.partial(fp32, draft=False), PLAIN),
        DEFAULT: (fp32, PLAIN),
        "fp16": (load("fp16"), PLAIN),
        "int8": (int8, PLAIN),
        WHOLE_INT8: (functools.partial(int8, top_k=1), PLAIN),  # sampling uses the whole layer
        "the shortlist alone": (int8, WHOLE_INT8),
    }
    if isinstance(checkpoint := read_checkpoint(path), Checkpoint):
        with tempfile.TemporaryDirectory() as folder:
            wide = Path(folder) / "wide.ratchet"
            write_model(with_wide_heads(checkpoint), wide)
            ways |= {f"folded, {p}": (load(p, wide), PLAIN) for p in ("fp32", "int8")}
    return ways


def counts(report, expected):
    """Tokens are compared for as long as both reports have the same ones before them."""
    same = map(operator.eq, report.token_ids, expected.token_ids)
    shared = sum(itertools.takewhile(bool, same))
    is_identical = report.token_ids == expected.token_ids
    ends = is_identical and expected.stop_reason == "end"  # which is a choice too
    return {
        "reports": 1,
        "identical": is_identical,
        "agreeing": shared + ends,
        "choices": shared + ends + (not is_identical),
        "shared": shared,
        "error": np.abs(np.subtract(report.logprobs[:shared], expected.logprobs[:shared])).sum(),
        "tokens": len(report.token_ids),
        "passes": report.passes,
        "ms": report.timings["decode"],
    }


def main():
    arguments = (parser := parser_of_studies(__doc__)).parse_args()
    ways, totals, texts = ways_of(find_model(arguments.model)), defaultdict(Counter), set()
    for paths in studies_of(parser, arguments):
        views = list(map(ratchet_trt.read_image, paths))
        writers = dict.fromkeys(write for write, _ in ways.values())
        reports = {write: write(views) for write in writers}
        for name, (write, reference) in ways.items():
            totals[name].update(counts(reports[write], reports[ways[reference][0]]))
        texts.add(reports[ways[PLAIN][0]].text)

    plain = totals[PLAIN]
    print(f"{plain['reports']} studies, {plain['tokens']} tokens, {len(texts)} different reports\n")
    print("| | against |", " | ".join(column[0] for column in COLUMNS), "|")
    print("|---" * (len(COLUMNS) + 2) + "|")
    for name, total in totals.items():
        cells = (format(total[part] / max(total[whole], 1), f) for _, part, whole, f in COLUMNS)
        print(f"| {name} | {ways[name][1]} |", " | ".join(cells), "|")
    if totals[DEFAULT]["error"] or totals[DEFAULT]["identical"] < plain["reports"]:
        raise SystemExit("Drafts changed a report, which they never may.")


if __name__ == "__main__":
    main()
