"""How the engine reads what a report asserts (+), doubts (?) and denies (-)."""

import textwrap

import pytest

from ratchet_trt import _engine
from ratchet_trt.data import read_collection
from ratchet_trt.scoring.observations import Mention, read_observations

SIGNS = {"asserted": "+", "doubted": "?", "denied": "-"}
CASES = {
    "No edema, pleural\n effusion or pneumothorax.": "-edema -effusion -pneumothorax",
    "No effusion\nCardiomegaly\n- edema": "-effusion +cardiomegaly +edema",
    "EFFUSION: NONE\nHEART: ENLARGED": "-effusion +cardiomegaly",
    "No acute cardiopulmonary\nprocess.": "-acute_disease",
    "No acute disease or pleural effusion.": "-effusion -acute_disease",
    "No acute cardiac or pulmonary findings.": "-cardiomegaly -acute_disease",
    "Emphysema without acute disease.": "+emphysema -acute_disease",
    "No focal airspace disease.": "-consolidation",
    "The bones show no acute abnormality.": "-bone_disease",
    "No pneumothorax, bones not evaluated.": "-pneumothorax",
    "Pneumothorax is not definitely seen.": "-pneumothorax",
    "No PTX.": "-pneumothorax",
    "Evaluation for pneumothorax is negative.": "-pneumothorax",
    "The left pneumothorax has completely resolved.": "-pneumothorax",
    "Cannot exclude pneumonia, no pneumothorax.": "?pneumonia -pneumothorax",
    "A pneumothorax cannot be entirely ruled out.": "?pneumothorax",
    "Can not entirely exclude a pneumothorax.": "?pneumothorax",
    "Small if any pleural effusion.": "?effusion",
    "Heart size is normal for technique.": "-cardiomegaly",
    "The heart is not enlarged.": "-cardiomegaly",
    "The heart is larger than normal.": "+cardiomegaly",
    "Heart size is increased.": "+cardiomegaly",
    "Removal of the chest tube with small apical pneumothorax.": "-support_devices +pneumothorax",
    "Following removal of the tube, a pneumothorax is seen.": "-support_devices +pneumothorax",
    "No relevant change in the small right pneumothorax.": "+pneumothorax",
    "Without interval change in the effusion.": "+effusion",
    "Partial resolution of the consolidation.": "+consolidation",
    "New pneumothorax, not present on the previous examination.": "+pneumothorax",
    "No pneumothorax, small left pleural effusion.": "-pneumothorax +effusion",
    "No pneumothorax, large effusion or edema.": "-pneumothorax -effusion -edema",
    "Recommend CT to look for a mass.": "",
}


def claims_in(text):
    return " ".join(SIGNS[claim.stance] + claim.subject for claim in _engine.read_claims(text))


@pytest.mark.parametrize("text", CASES)
def test_a_sentence(text):
    assert claims_in(text) == CASES[text]


def test_wrapping_real_reports_changes_no_claim(shared):
    texts = [study.findings for study in read_collection(shared / "data/iu-xray").split("val")]
    for text in texts:
        assert claims_in(textwrap.fill(text, 50, break_on_hyphens=False)) == claims_in(text)


def test_the_engine_reads_real_reports_as_the_scorer_does(shared):
    """The two share no code, and the scorer is measured against the coders' tags."""
    names = {"Cardiomegaly": "cardiomegaly", "Pleural Effusion": "effusion"}
    names |= {"Pneumothorax": "pneumothorax", "Atelectasis": "atelectasis"}
    pairs = []
    for study in read_collection(shared / "data/iu-xray").split("val"):
        text = f"{study.findings}\n\n{study.impression}"
        claims = _engine.read_claims(text)
        for theirs, mention in read_observations(text).items():
            if ours := names.get(theirs):
                stances = {claim.stance for claim in claims if claim.subject == ours}
                pairs.append(
                    bool(stances) and (stances == {"denied"}) == (mention is Mention.NEGATIVE)
                )
    assert len(pairs) > 600
    assert sum(pairs) / len(pairs) > 0.98
