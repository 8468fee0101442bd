import json
import re

import pytest

from ratchet_trt import _engine
from support.images import phantom
from support.models import scripted

LONG = "The lungs are clear. The heart is normal in size. There is no effusion or pneumothorax."


@pytest.fixture
def warnings_for(load_checkpoint):
    def generate(text):
        model = load_checkpoint(scripted([text], image_size=33, blocks=(1,), layers=1))
        warnings = model.generate(phantom()).warnings
        return {w.code: w.message for w in warnings if w.code in ("repetition", "cites_prior")}

    return generate


@pytest.mark.parametrize(
    "text",
    [
        "No effusion. No effusion. No effusion.",
        "There is a small left small left small left small",
        "The heart is normal. the the the the the",
        "Clear lungs....................",
        "1. No edema. 2. Clear lungs. 3. No edema. 4. Normal heart. 5. No edema.",
        f"{LONG} {LONG} The lungs",
    ],
)
def test_a_loop(warnings_for, text):
    assert list(warnings_for(text)) == ["repetition"]


@pytest.mark.parametrize(
    ("text", "cue"),
    [
        ("As compared to the previous radiograph, there is no relevant change.", "compared"),
        ("In comparison with the study of ___, the tube lies lower.", "comparison"),
        ("Cardiomediastinal silhouette is UNCHANGED.", "unchanged"),
        ("The pneumothorax is slightly larger.", "larger"),
        ("The effusion has enlarged.", "enlarged"),
        ("Median sternotomy wires are again seen.", "again"),
        ("Interval removal of the right chest tube.", "interval"),
        ("The nasogastric tube has been removed.", "removed"),
        ("The effusion has slightly increased.", "increased"),
        ("The pneumothorax is no longer visible.", "longer"),
        ("No significant change.", "change"),
        ("Cardiomegaly, similar to prior, with clear lungs.", "prior"),
        ("The nodule is better seen on the recent chest CT.", "recent"),
        ("Prior sternotomy. Stable nodule, for which follow-up is recommended.", "stable"),
        ("No new focal consolidation.", "new"),
        ("Larger since ___.", "since"),
    ],
)
def test_a_prior_study(warnings_for, text, cue):
    assert f"'{cue}'" in warnings_for(text)["cites_prior"]


@pytest.mark.parametrize(
    "text",
    [
        "No effusion. No pneumothorax. No edema. No consolidation. No mass. No fracture.",
        "There is no effusion. There is no pneumothorax. There is no edema.",
        "No acute disease. No acute disease.",
        f"{LONG}\n{LONG}",
        "Evidence of prior granulomatous disease. Prior sternotomy. Previous chest surgery.",
        "Degenerative change of the spine. Increased markings. No unstable fracture.",
        "The right base is denser compared to the left.",
        "No prior studies are available for comparison. Comparison: none.",
        "Comparison with prior films would be helpful.",
        "Short interval CT. Recommend follow-up until resolved.",
    ],
)
def test_ordinary_wording(warnings_for, text):
    assert not warnings_for(text)


def test_radiologists_reports(shared):
    """IU X-ray's `comparison` field says whether the radiologist had an earlier study."""
    lines = (shared / "data/iu-xray/studies.jsonl").read_text("utf-8").splitlines()
    studies = [study for study in map(json.loads, lines) if study["split"] == "train"]
    looping, without, with_prior = 0, [], []
    for study in studies:
        text = f"{study['findings']}\n{study['impression']}"
        looping += _engine.loops(text)
        cites = _engine.cue_of_prior_study(text) is not None
        if re.match(r"none|no\b", study["comparison"], re.IGNORECASE):
            without.append(cites)
        elif "XXXX" in study["comparison"]:  # a hidden date
            with_prior.append(cites)
    print(f"\nrepetition: {looping} of {len(studies)}")
    print(f"cites_prior: {sum(without)} of {len(without)} with no comparison")
    print(f"cites_prior: {sum(with_prior)} of {len(with_prior)} with a dated one")
    assert looping < 0.002 * len(studies)
    assert sum(without) < 0.025 * len(without)
    assert sum(with_prior) > 0.45 * len(with_prior)
