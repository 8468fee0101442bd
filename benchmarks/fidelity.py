"""What fp16 and int8 change against fp32 over a split of IU X-ray, and what drafts save.

python benchmarks/fidelity.py [--split test] [--limit N]
"""

import argparse
import itertools
import operator
import os
from collections import Counter
from pathlib import Path

import numpy as np

import ratchet_trt
from ratchet_trt.convert.architecture import END_TOKEN, START_TOKEN
from ratchet_trt.train.data import read_collection

PRECISIONS = ("fp32", "fp16", "int8")
ROWS = [  # a label, two counts to divide, and a format
    ("identical reports", "identical", "reports", ".1%"),
    ("next-token agreement", "agreeing", "targets", ".2%"),
    ("mean error of `logprobs`, forced to fp32's tokens", "forced error", "forced tokens", ".4f"),
    ("the same as reported, until the reports part", "shared error", "shared tokens", ".4f"),
    ("tokens per pass with drafts", "drafted tokens", "passes", ".2f"),
    ("decoding, times as fast with drafts", "plain ms", "drafted ms", ".2f"),
]


def forced(model, views, targets):
    """After each of the targets' beginnings: the likeliest token, and the next target's logprob."""
    logits = model.logits(views, [START_TOKEN, *targets[:-1]]).astype(np.float64)
    logprobs = logits[np.arange(len(targets)), targets] - np.logaddexp.reduce(logits, axis=1)
    return logits.argmax(axis=1), logprobs


def common_length(first, second):
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def count_study(models, views):
    """Each precision's counts for one study."""
    reference = models["fp32"].generate(views, draft=False)
    # Ending is a choice too.
    targets = reference.token_ids + [END_TOKEN] * (reference.stop_reason == "end")
    expected = np.array(reference.logprobs)
    for name, model in models.items():
        report, drafted = (model.generate(views, draft=draft) for draft in (False, True))
        likeliest, forced_logprobs = forced(model, views, targets)
        shared = common_length(report.token_ids, reference.token_ids)
        counts = {
            "reports": 1,
            "identical": report.token_ids == reference.token_ids,
            "targets": len(targets),
            "agreeing": np.sum(likeliest == targets),
            "forced tokens": len(expected),
            "forced error": np.abs(forced_logprobs[: len(expected)] - expected).sum(),
            "shared tokens": shared,
            "shared error": np.abs(report.logprobs[:shared] - expected[:shared]).sum(),
            "drafted tokens": len(drafted.token_ids),
            "passes": drafted.passes,
            "plain ms": report.timings["decode"],
            "drafted ms": drafted.timings["decode"],
            "changed by drafts": drafted.token_ids != report.token_ids,
        }
        yield name, counts


def print_table(totals):
    print("| against fp32 |", " | ".join(totals), "|")
    print("|---" * (len(totals) + 1) + "|")
    for label, part, whole, style in ROWS:
        cells = (format(total[part] / max(total[whole], 1), style) for total in totals.values())
        print(f"| {label} |", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--split", choices=("train", "val", "test"), default="test")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N studies")
    parser.add_argument("--model", default="starter")
    arguments = parser.parse_args()
    if arguments.limit is not None and arguments.limit < 1:
        parser.error(f"--limit must be 1 or more, but got {arguments.limit}.")
    data = Path(os.environ.get("RATCHET_DATA", Path(__file__).resolve().parents[2] / "shared"))
    folder = data / "data" / "iu-xray"
    if not (folder / "studies.jsonl").is_file():
        parser.error(f"IU X-ray is not at {folder}. Set RATCHET_DATA to the folder above data/.")

    studies = read_collection(folder).split(arguments.split)[: arguments.limit]
    models = {p: ratchet_trt.load(arguments.model, backend="cpu", precision=p) for p in PRECISIONS}
    totals = {name: Counter() for name in models}
    for study in studies:
        views = [ratchet_trt.read_image(image.path) for image in study.images]
        for name, counts in count_study(models, views):
            totals[name].update(counts)

    tokens = totals["fp32"]["forced tokens"]
    print(f"{len(studies)} studies of the {arguments.split} split, {tokens} tokens\n")
    print_table(totals)
    if changed := sum(total["changed by drafts"] for total in totals.values()):
        raise SystemExit(f"Drafts changed {changed} reports, which they never may.")
    print("\nDrafts changed no report.")


if __name__ == "__main__":
    main()
