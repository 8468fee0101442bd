import json

import pytest

from ratchet_trt.data import read_collection

CLEAR, ASKED = "The lungs are clear.", "Known lung cancer, rule out pneumothorax."


@pytest.fixture
def cut(tmp_path):
    def cut(report):
        (tmp_path / "a.png").touch()
        rows = [{"id": n, "image": "a.png", "report": text} for n, text in enumerate([report, "A"])]
        (tmp_path / "m.json").write_text(json.dumps({"train": rows}))
        study = read_collection(tmp_path / "m.json").studies[0]
        return (study.findings, study.impression) if study.id == "0" else None

    return cut


@pytest.mark.parametrize(
    ("report", "sections"),
    [
        ("Clear lungs.", ("Clear lungs.", "")),
        ("No acute findings.", ("No acute findings.", "")),
        ("Pneumothorax: Not seen.", ("Pneumothorax: Not seen.", "")),
        ("Lungs: Clear.\nHeart: Large.", ("Lungs: Clear. Heart: Large.", "")),
        ("Clear lungs. Impression: Normal.", ("Clear lungs.", "Normal.")),
        ("Findings: No change Impression: Normal", ("No change", "Normal")),
        ("Jane Doe\nCOMPARISON: None.\nIMPRESSION: Normal.", ("", "Normal.")),
        ("INDICATION: Cough. FINDINGS: Clear. IMPRESSION: Normal.", ("Clear.", "Normal.")),
        (
            "Findings\r\nClear.\r\nConclusion\r\nNormal.\r\nNOTIFICATION: Rang.",
            ("Clear.", "Normal."),
        ),
        ("History - Cough.\nFindings - Clear.\n**Impression:** Normal.", ("Clear.", "Normal.")),
        ("CLINICAL FINDINGS: Fever. FINDNGS: Clear. IMPRESSON: Normal.", ("Clear.", "Normal.")),
        ("FINDINGS AND IMPRESSION: Normal.\nADDENDUM: Rang.", ("", "Normal.")),
        ("FINDINGS:\nCHEST: Clear.\nOTHER: None.", ("CHEST: Clear.\nOTHER: None.", "")),
        ("FINDINGS: As on the last exam: clear.", ("As on the last exam: clear.", "")),
        ("HISTORY: Cough.\nLUNGS: Clear.\nIMPRESSION: Normal.", ("LUNGS: Clear.", "Normal.")),
        ("HISTORY: Cough.\n\nAn old effusion.\n\nIMPRESSION: Normal.", ("", "Normal.")),
        ("AP CHEST, 10:15 A.M.\nHISTORY: Chest pain: new.\nIMPRESSION: Normal.", ("", "Normal.")),
        (f"COMPARISON: None.\n \n {CLEAR}\n \n IMPRESSION: Normal.", (CLEAR, "Normal.")),
        (f"COMPARISON: May. CT of June. {CLEAR} IMPRESSION: Normal.", (CLEAR, "Normal.")),
        (f" FINAL REPORT\n INDICATION: Cough.\n \n {ASKED}\n \n {CLEAR}", (CLEAR, "")),
        (f" WET READ: ___\n IMPRESSION: Edema.\n ____\n FINAL REPORT\n {CLEAR}", (CLEAR, "")),
        (f"{CLEAR} RECOMMENDATION(S): CT.", (CLEAR, "")),
    ],
)
def test_a_whole_report_is_cut_at_its_headings(cut, report, sections):
    assert cut(report) == sections


@pytest.mark.parametrize(
    "heading",
    [
        "REASON FOR EXAM",
        "Reason for this examination",
        "CLINICAL INFORMATION",
        "patient history",
        "EXAM",
        "WET READ",
        "PRESENTING COMPLAINT",
        "Referrer's question",
    ],
)
@pytest.mark.parametrize("gap", [" ", "\n ", "\n \n "])
def test_the_history_never_becomes_the_findings(cut, heading, gap):
    request = f"FINAL REPORT{gap}{heading}: {ASKED}{gap}"
    assert cut(request) is None
    assert cut(f"{request}IMPRESSION: Normal.") == ("", "Normal.")
    assert cut(f"{request}CHEST, TWO VIEWS: {CLEAR}") == (CLEAR, "")


@pytest.mark.parametrize(
    "heading",
    [
        "PA AND LATERAL VIEWS OF THE CHEST",
        "Portable semi-upright AP chest radiograph",
        "CHEST (2 VIEWS)",
        "SINGLE VIEW CHEST EXAMINATION",
        "FRONTAL AND LATERAL CHEST, ___",
    ],
)
def test_a_heading_that_names_the_views_holds_the_findings(cut, heading):
    report = f"HISTORY: {ASKED}\n COMPARISON: None.\n {heading}: {CLEAR}\n IMPRESSION: Normal."
    assert cut(report) == (CLEAR, "Normal.")
