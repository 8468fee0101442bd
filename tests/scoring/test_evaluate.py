import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import ratchet_trt
from ratchet_trt.convert import random_checkpoint, write_model
from ratchet_trt.data import Collection, Study
from ratchet_trt.scoring import captions
from ratchet_trt.scoring.abnormality import auroc, true_abnormality
from ratchet_trt.scoring.evaluation import FixedReport, choose_fixed_report, evaluate
from ratchet_trt.scoring.table import observation_table, score_table
from ratchet_trt.scoring.words import r2gen_clean
from ratchet_trt.train.scores import quick_scores
from support import unavailable
from support.commands import run_in
from support.hierarchical import SMALL
from support.images import encoded, phantom
from support.models import scripted

SEARCH_PATH = os.environ["PATH"]
NORMAL = "The heart is normal in size. The lungs are clear."
REPORTS = [
    NORMAL,
    "The heart is enlarged. The lungs are clear.",
    "There is an opacity at the left base. The heart is normal in size.",
    "Mild atelectasis. No pneumothorax.",
    "There is a small right pleural effusion. The lungs are otherwise clear.",
]
FIXED = FixedReport("fixed", "val", NORMAL, "")
FAKE_SPICE = """
import json, sys
out = sys.argv.index("-out")
scores = [
    {"image_id": item["image_id"], "scores": {"All": {"f": item["test"] in item["refs"] or None}}}
    for item in json.load(open(sys.argv[out - 1]))
]
json.dump(scores[::-1], open(sys.argv[out + 1], "w"))
"""


@pytest.fixture(autouse=True)
def no_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def studies_of(texts, split="test", patient=None):
    return [
        Study(f"{split}{n}", patient or f"{split}{n}", split, (), text, "")
        for n, text in enumerate(texts)
    ]


def scored(studies, texts):
    return evaluate(studies, [(text, "") for text in texts], FIXED, with_impression=False)


def keyed(texts):
    return {index: [r2gen_clean(text)] for index, text in enumerate(texts)}


def test_r2gens_cleaning():
    report = "1. No acute (new) disease..  2. Well-healed rib/spine, 1.5 cm."
    assert r2gen_clean(report) == "no acute new disease . well-healed ribspine 15 cm ."
    assert r2gen_clean(" ") == ""


@pytest.mark.parametrize("extra", ["", " The lungs are clear. The lungs are clear. No effusion."])
def test_text_scores_are_pycocoevalcaps(extra):
    written = [text + extra for text in [NORMAL, "", "Heart.", *REPORTS[3:]]]
    scores = scored(studies_of(REPORTS), written).scores
    for column, texts in ("model", written), ("fixed", [NORMAL] * 5):
        given = keyed(REPORTS), keyed(texts)
        bleu = Bleu().compute_score(*given, verbose=0)[0]
        expected = [*bleu, Rouge().compute_score(*given)[0], Cider().compute_score(*given)[0]]
        names = ["BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L", "CIDEr"]
        assert [getattr(scores[name], column).value for name in names] == pytest.approx(expected)
    quick = quick_scores(studies_of(REPORTS), [(text, "") for text in written])
    assert quick.bleu4 == pytest.approx(scores["BLEU-4"].model.value)
    assert quick.finding_f1 == scores["finding F1"].model.value == 0.5


def test_meteor_is_pycocoevalcaps(monkeypatch):
    monkeypatch.setenv("PATH", SEARCH_PATH)
    if not shutil.which("java"):
        unavailable("METEOR needs Java. Install default-jre-headless.")
    tally = captions.meteor_tally(
        [
            ("the heart is enlarged .", "the heart is enlarged ."),
            (
                "lungs clear . no effusions .",
                "the lungs are clear . there is no effusion or pneumothorax .",
            ),
            ("", "no acute disease ."),
            ("the heart is big .", "heart size is large ."),
        ]
    )
    # From pycocoevalcap 1.2's Meteor().compute_score, which would start Java a second time.
    assert captions.meteor(tally.sum(axis=0)) == pytest.approx(0.300501802543078)


def test_a_broken_java_costs_only_its_scores(tmp_path):
    (tmp_path / "java").write_text("#!/bin/sh\necho java.lang.OutOfMemoryError >&2; exit 1")
    (tmp_path / "java").chmod(0o755)
    result = scored(studies_of(REPORTS), REPORTS)
    assert result.scores_left_out["METEOR"] == "Java failed (OutOfMemoryError)"
    assert result.scores["ROUGE-L"].model.value == pytest.approx(1)


def test_spice_runs_only_where_its_models_are_installed(tmp_path, monkeypatch):
    """Java is a stand-in here, which scores 1 for a perfect report and null for any other."""
    (tmp_path / "java").write_text(f"#!{sys.executable}\n{FAKE_SPICE}")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setattr("pycocoevalcap.__path__", [str(tmp_path)])
    pairs = [("a", "a"), ("b", "c"), ("d", "e")]
    with pytest.raises(captions.UnavailableError, match="models are not installed"):
        captions.spice_tally(pairs)
    (tmp_path / "spice/lib").mkdir(parents=True)
    (tmp_path / "spice/lib/stanford-corenlp-3.6.0-models.jar").touch()
    assert captions.mean(captions.spice_tally(pairs)).tolist() == [1, 0, 0]


def test_only_a_model_that_sees_leads_its_shuffled_control():
    true = REPORTS * 12
    seeing, blind = scored(studies_of(true), true), scored(studies_of(true), [REPORTS[1]] * 60)
    guessing = scored(studies_of(true), np.random.default_rng(0).permutation(true))
    assert (seeing.distinct_reports, blind.distinct_reports) == (5, 1)
    assert seeing.scores["finding F1"].model.value == 1
    assert seeing.scores["finding F1"].shuffled.value == pytest.approx(11 / 59, abs=0.02)
    for name in "BLEU-4", "ROUGE-L", "finding F1":
        assert seeing.scores[name].lead.low > 0.3
        assert blind.scores[name].lead.value == pytest.approx(0)
        assert guessing.scores[name].lead.low < 0 < guessing.scores[name].lead.high
    heart = blind.observations["Cardiomegaly"]
    assert (heart.positives, heart.precision.model.value, heart.recall.model.value) == (12, 0.2, 1)
    # Precision is here the share of 60 studies, whose interval is 0.2 +- 1.96 * sqrt(0.16 / 60).
    interval = heart.precision.model.low, heart.precision.model.high
    assert interval == pytest.approx((0.1, 0.3), abs=0.02)


def test_no_study_keeps_its_report_in_a_shuffle_and_the_result_repeats():
    result = scored(studies_of(REPORTS), REPORTS)
    assert result.scores["finding F1"].shuffled.value == 0
    assert result == scored(studies_of(REPORTS), REPORTS)


def test_the_studies_of_a_patient_are_resampled_together():
    twins = studies_of(REPORTS, patient="one") + studies_of(REPORTS, patient="other")
    bleu = scored(twins, [NORMAL] * 10).scores["BLEU-4"].model
    assert (bleu.low, bleu.high) == pytest.approx((bleu.value, bleu.value))


def test_one_patient_gives_no_interval():
    studies = studies_of(REPORTS, patient="one")
    result = evaluate(studies, [(text, "") for text in REPORTS], FIXED, False, [0, 1, 1, 1, 1])
    assert dataclasses.astuple(result.scores["abnormality AUROC"].model) == (1, None, None)
    assert "one patient" in result.scores_left_out["every interval"]
    assert "[" not in score_table(result) + observation_table(result)


def test_the_fixed_report_is_the_best_outside_the_scored_split():
    splits = {
        "train": studies_of(["Opacity."] * 3, "train"),
        "val": studies_of(REPORTS[::-1], "val"),
        "test": studies_of(["No acute disease is seen."] * 9),
    }
    collection = Collection(sum(map(tuple, splits.values()), ()), (), (), True)

    def against_the_rest(text):
        rest = [other for other in REPORTS if other != text]
        return Bleu().compute_score(keyed(rest), keyed([text] * 4), verbose=0)[0][3]

    fixed = choose_fixed_report(collection, splits["test"], with_impression=False)
    assert (fixed.chosen_on, fixed.findings) == ("val", max(REPORTS, key=against_the_rest))
    assert choose_fixed_report(collection, splits["val"], False).chosen_on == "train"
    assert "flatters" in choose_fixed_report(collection, collection.studies, False).chosen_on


def test_auroc_counts_pairs():
    random = np.random.default_rng(0)
    scores, truth, weights = random.integers((6, 2, 4), size=(40, 3)).T
    repeated, is_positive = np.repeat(scores, weights), np.repeat(truth, weights) == 1
    signs = np.sign(repeated[is_positive, None] - repeated[~is_positive])
    assert auroc(scores, truth, weights) == pytest.approx((signs.mean() + 1) / 2)
    assert auroc([0.1, 0.4, 0.35, 0.8], [0, 0, 1, 1]) == 0.75
    assert np.isnan(auroc([0.1, 0.4], [1, 1]))


@pytest.mark.parametrize(
    ("field", "values", "truth", "rule"),
    [
        ("mti", [("scar",), (), ()], [True, False, False], "an MTI tag"),
        ("tags", [("Scoliosis",), ("normal",), ("Opacity",)], [True, False, True], "other than"),
        ("tags", [("normal",), (), ("Opacity",)], [False, True, True], "other than"),
        ("tags", [("ward 4",)] * 3, [False, True, True], "a finding in its report"),
        ("tags", [None] * 3, [False, True, True], "a finding in its report"),
    ],
)
def test_what_makes_a_study_abnormal(field, values, truth, rule):
    pairs = zip(studies_of(REPORTS[:3]), values, strict=True)
    found, said = true_abnormality([dataclasses.replace(s, **{field: v}) for s, v in pairs])
    assert found.tolist() == truth
    assert rule in said


def judged(truth, probabilities):
    studies = studies_of([REPORTS[1] if is_abnormal else NORMAL for is_abnormal in truth])
    return evaluate(studies, [(NORMAL, "")] * len(truth), FIXED, False, probabilities)


def test_the_abnormality_beside_its_controls():
    truth = [True] * 20 + [False] * 30
    result = judged(truth, [0.5] * 15 + [0.2] * 5 + [0.3] * 25 + [0.9] * 5)
    assert (result.abnormality.abnormal_studies, result.abnormality.fixed_answer) == (20, "normal")
    area, accuracy = result.scores["abnormality AUROC"], result.scores["abnormality accuracy"]
    assert area.model.value == pytest.approx(15 * 25 / (20 * 30))
    assert dataclasses.astuple(area.fixed) == (0.5, 0.5, 0.5)
    assert (accuracy.model.value, accuracy.fixed.value) == (0.8, 0.6)
    assert area.shuffled.value == pytest.approx(0.5, abs=0.03)
    assert accuracy.shuffled.value == pytest.approx(0.4 * 0.4 + 0.6 * 0.6, abs=0.03)
    # The share of 50 studies, whose interval is 0.8 +- 1.96 * sqrt(0.16 / 50).
    assert (accuracy.model.low, accuracy.model.high) == pytest.approx((0.69, 0.91), abs=0.02)
    assert accuracy.lead.low > 0


def test_an_auroc_needs_both_kinds_of_study():
    result = judged([True, True], [0.9, 0.1])
    assert result.scores_left_out["abnormality AUROC"] == "every study is abnormal"
    accuracy = result.scores["abnormality accuracy"]
    assert (accuracy.model.value, accuracy.fixed.value) == (0.5, 1)
    area = judged([True, False], [0.9, 0.1]).scores["abnormality AUROC"]  # half the resamples do
    assert dataclasses.astuple(area.lead) == (1, 1, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that always finds cardiomegaly, and studies of which only the tags agree."""
    folder = tmp_path_factory.mktemp("evaluate")
    write_model(scripted(["The heart", " is enlarged."]), folder / "m.ratchet")
    rows = []
    for n, split in enumerate(["train"] * 2 + ["val"] * 3 + ["test"] * 3):
        (folder / f"{n}.png").write_bytes(encoded(phantom(n)) if n != 4 else b"damaged")
        row = {"id": f"s{n}", "split": split, "images": [f"{n}.png"], "mesh": ["Cardiomegaly"]}
        rows.append(row | {"findings": NORMAL * (n != 7), "impression": "Normal."})
    rows[5]["images"].append("absent.png")
    (folder / "studies.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


COMMAND = ["evaluate", "studies.jsonl", "--model=m.ratchet", "--backend=cpu", "--threads=1"]


def test_the_table_says_what_was_scored_and_pytorch_stays_out(folder):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ratchet_trt", *COMMAND],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "pycocoevalcap" in done.stderr
    assert " torch" not in done.stderr
    assert "absent.png: the image is missing" in done.stderr
    out = " ".join(done.stdout.split())
    for expected in (
        "split test: 2 studies scored, 1 with no true findings",
        "warnings none sections findings",
        "R2Gen's cleaning",
        "judged against the tags",
        "chosen on val",
        "distinct reports 1",
        "METEOR left out: it needs Java",
        "SPICE left out",
        "Cardiomegaly 2 1.000 1.000 1.000 [1.000, 1.000] 1.000 0.000",
    ):
        assert expected in out


def test_a_failed_study_is_named_and_the_rest_are_scored_and_saved(folder, tmp_path):
    saved = tmp_path / "reports.jsonl"
    options = "--split=val", "--sections=both", "--json", "-o", saved
    out, err = run_in(folder, *COMMAND, *options, status=1)
    result = json.loads(out)
    assert "error: study s4" in err
    assert (result["studies"], list(result["failed"])) == (2, ["s4"])
    assert result["abnormality"] is None
    assert result["missing_images"] == ["absent.png"]
    bleu = Bleu().compute_score(keyed([f"{NORMAL} Normal."]), keyed(["The heart is enlarged."]), 0)
    assert result["scores"]["BLEU-1"]["model"]["value"] == pytest.approx(bleu[0][0])
    records = list(map(json.loads, saved.read_text().splitlines()))
    assert [record.get("findings") for record in records] == ["The heart is enlarged."] * 2 + [None]


def test_a_hierarchical_model_reads_every_view_and_has_its_abnormality_scored(folder, tmp_path):
    write_model(random_checkpoint(SMALL), tmp_path / "m.ratchet")
    studies = [[str(folder / f"{n}.png") for n in views] for views in ("012", "35", "6")]
    rows = [{"images": s, "text": NORMAL, "mti": ["scar"] * (len(s) > 1)} for s in studies]
    (tmp_path / "studies.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out, _ = run_in(tmp_path, *COMMAND, "--split=all", "--max-tokens=4", "-o", "saved.jsonl")

    model = ratchet_trt.load(tmp_path / "m.ratchet", backend="cpu", threads=1)
    expected = [report.abnormality for report in model.generate_many(studies, max_tokens=1)]
    records = map(json.loads, (tmp_path / "saved.jsonl").read_text().splitlines())
    assert [record["abnormality"] for record in records] == expected
    out = " ".join(out.split())
    assert "abnormal 2 of 3: each study that has an MTI tag" in out
    assert "the fixed report always answers abnormal" in out
    assert f"abnormality AUROC {auroc(expected, [1, 1, 0]):.3f} [" in out


@pytest.mark.parametrize(
    ("option", "status", "message"),
    [
        ("--split=tset", 2, "not 'tset'"),
        ("--output=studies.jsonl", 2, "other than saved reports"),
        (f"--images={Path(__file__).parent}", 1, "no study has both a report and an image"),
    ],
    ids=["split", "output", "images"],
)
def test_refusals(folder, option, status, message):
    assert message in run_in(folder, *COMMAND, option, status=status)[1]
