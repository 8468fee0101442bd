"""A report's words, held against its observations or a second reader's."""

import itertools
import pickle
import random

import pytest

import ratchet_trt
from ratchet_trt import _engine
from ratchet_trt.convert import write_model
from ratchet_trt.train.wordings import WORDINGS, compose
from support.commands import run
from support.images import encoded, phantom
from support.models import judging, scripted

JUDGED = {
    "effusion": 0.9,
    "pneumothorax": 0.3,
    "cardiomegaly": 0.01,
    "mass": 0.01,
    "lung_cyst": 0.8,
}
CONTRADICTED, UNSUPPORTED = ["contradicted"], ["unsupported_claim"]
# A sentence, and its warnings from the model's own head and from a second reader.
CASES = [
    ("There is a pleural effusion.", [], []),
    ("No mass, and the heart is normal in size.", [], []),
    ("Pneumothorax cannot be excluded.", [], []),
    ("There are lung cysts.", [], []),
    ("Pneumothorax and the bones were not assessed.", [], []),
    ("The lungs are clear.", [], []),
    ("No pleural effusion.", CONTRADICTED, CONTRADICTED),
    ("EFFUSION: None", CONTRADICTED, CONTRADICTED),
    ("An effusion is not seen.", CONTRADICTED, CONTRADICTED),
    ("The costophrenic angles are sharp.", CONTRADICTED, CONTRADICTED),
    ("The cardiac silhouette is enlarged.", CONTRADICTED, CONTRADICTED),
    ("No effusion, but a mass.", CONTRADICTED, CONTRADICTED),
    ("No lung cyst.", CONTRADICTED, CONTRADICTED),
    ("No pneumothorax.", CONTRADICTED, UNSUPPORTED),
    ("There is a pneumothorax.", CONTRADICTED, UNSUPPORTED),
    ("Possible mass.", CONTRADICTED, []),
    (
        "No acute cardiopulmonary abnormality.",
        CONTRADICTED + UNSUPPORTED,
        CONTRADICTED + UNSUPPORTED,
    ),
    ("Normal chest.", CONTRADICTED + UNSUPPORTED, CONTRADICTED + UNSUPPORTED),
    ("No fracture.", UNSUPPORTED, UNSUPPORTED),
    ("No acute bony abnormality.", UNSUPPORTED, UNSUPPORTED),
    ("There is a small left effusion.", UNSUPPORTED, UNSUPPORTED),
    ("No pericardial effusion.", UNSUPPORTED, UNSUPPORTED),
]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    path = tmp_path_factory.mktemp("judge") / "judge.ratchet"
    write_model(judging(**JUDGED), path)
    return path


@pytest.fixture(scope="module")
def readers(judge, tiny_file):
    return ratchet_trt.load(judge), ratchet_trt.load(tiny_file, second_reader=judge)


@pytest.mark.parametrize(("sentence", "own", "second"), CASES)
def test_the_sentence_at_fault_is_marked(sentence, own, second, readers):
    for model, expected in zip(readers, (own, second), strict=True):
        report = model.explain(phantom(), f"One view. {sentence}")
        assert [(w.code, w.sentence) for w in report.warnings] == [(code, 1) for code in expected]
        assert all(sentence in warning.message for warning in report.warnings)


def test_an_all_clear_speaks_of_grave_findings_that_nothing_judged(load_checkpoint):
    (warning,) = (
        load_checkpoint(judging(mass=0.01)).explain(phantom(), "No acute process.").warnings
    )
    assert (warning.code, "nothing judged pneumothorax" in warning.message) == (*UNSUPPORTED, True)


def test_a_whole_report_must_not_leave_out_what_is_there(readers):
    own, second = (
        model.generate(
            phantom(), prefix="An effusion.", max_tokens=len(model.encode("An effusion."))
        )
        for model in readers
    )
    assert own.warnings[-1].message.endswith(
        "pneumothorax is uncertain (30%), and lung cyst is present (80%)."
    )
    assert (
        second.warnings[-1].message
        == "The text leaves out that lung cyst is present (80%, second reader)."
    )
    assert (own.warnings[-1].code, second.warnings[-1].code) == (
        "contradicted",
        "unreported_finding",
    )


@pytest.mark.parametrize("options", [{}, {"beam_size": 3}, {"temperature": 1, "seed": 1}])
def test_a_second_reader_changes_no_word(options, readers, tiny):
    studies = [phantom(seed) for seed in range(3)]
    checked = list(readers[1].generate_many(studies, max_tokens=9, **options))
    alone = tiny.generate_many(studies, max_tokens=9, **options)
    assert [r.token_ids for r in checked] == [r.token_ids for r in alone]
    assert checked[2].observations == readers[0].generate(studies[2]).observations


def test_a_second_reader_adds_only_the_findings_that_the_first_lacks(judge, load_checkpoint):
    model = load_checkpoint(judging(edema=0.01, effusion=0.01), second_reader=judge)
    assert model.observations == ["edema", *JUDGED]
    report = pickle.loads(pickle.dumps(model)).explain(phantom(), "No effusion.")
    assert [seen.name for seen in report.observations] == model.observations
    assert report.observations[1].state == "absent"
    assert "effusion is present (90%, second reader)" in report.warnings[0].message


def test_a_model_that_only_writes_is_no_second_reader(tiny_file):
    with pytest.raises(ValueError, match="cannot be a second reader"):
        ratchet_trt.load(tiny_file, second_reader=tiny_file)


def test_warnings_travel_with_the_text(judge, tmp_path):
    pieces = ["No", " effusion", ".", "\n", "Fine", "!"]
    write_model(scripted(pieces, impression_token=6), tmp_path / "m.ratchet")
    (tmp_path / "a.png").write_bytes(encoded(phantom()))
    options = ("--model", tmp_path / "m.ratchet", "--second-reader", judge, "-o", tmp_path / "out")
    assert run("generate", tmp_path / "a.png", *options).exit_code == 0
    report = ratchet_trt.load(tmp_path / "m.ratchet", second_reader=judge).generate(phantom())
    assert (tmp_path / "out/a.png.txt").read_text() == report.to_text() + "\n"
    assert report.to_text().splitlines() == [
        "Machine-written draft. Not checked by a clinician, and not for diagnosis.",
        'WARNING: Do not rely on "No effusion.": effusion is present (90%, second reader).',
        "WARNING: The text leaves out that lung cyst is present (80%, second reader).",
        *("", "FINDINGS:", "No effusion.", "", "IMPRESSION:", "Fine!"),
    ]


def test_every_composed_report_keeps_the_rule(load_checkpoint):
    rng = random.Random(0)
    for _ in range(25):
        names = rng.sample(list(WORDINGS), rng.randint(1, len(WORDINGS)))
        states = {name: rng.choices(range(3), (rng.choice([1, 30]), 1, 1))[0] for name in names}
        model = load_checkpoint(judging(**{n: (0.01, 0.3, 0.9)[s] for n, s in states.items()}))
        text = "".join(phrase.text for phrase in itertools.chain(*compose(states, False, rng)))
        for sentence in text.split(".")[:-1]:  # this model has a token for each letter
            assert model.explain(phantom(), f"{sentence}.").warnings == [], text
        named = {claim.subject for claim in _engine.read_claims(text)}
        assert named >= {name for name, state in states.items() if state}
