"""Speculative decoding, and the tables that it drafts from."""

import dataclasses
import json

import pytest
from typer.testing import CliRunner

import ratchet_trt
from ratchet_trt import ModelError
from ratchet_trt.commands.main import app
from ratchet_trt.convert import convert, read_checkpoint
from ratchet_trt.convert.drafts import draft_table
from support import assert_same_report
from support.images import phantom
from support.models import attentive, resealed, scripted

WORDS = [f" w{index}" for index in range(30)]
REPORT = "The lungs are clear, and so; on. No effusion."


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("options", [{}, {"top_k": 2, "seed": 3}, {"prefix": "No"}])
def test_drafts_never_change_a_report(kernels, precision, options, load_checkpoint):
    checkpoint = attentive()
    images = [phantom(seed) for seed in range(6)]
    options = {"max_tokens": 41, **options}
    plain = load_checkpoint(checkpoint, precision=precision)
    expected = list(plain.generate_many(images, draft=False, **options))
    table = draft_table([report.token_ids for report in expected[:2]] * 3)  # wrong for the others
    model = load_checkpoint(dataclasses.replace(checkpoint, drafts=table), precision=precision)

    alone = [model.generate(image, **options) for image in images]
    in_pairs = [r for i in (0, 2, 4) for r in model.generate_many(images[i : i + 2], **options)]
    for reports in (alone, in_pairs):
        for report, without in zip(reports, expected, strict=True):
            assert_same_report(report, without)
        assert sum(r.passes for r in reports) < sum(r.passes for r in expected)


def test_a_right_table_saves_passes_and_draft_false_saves_none(load_checkpoint):
    table = draft_table([range(3, 33)] * 99)
    model = load_checkpoint(dataclasses.replace(scripted(WORDS), drafts=table))
    assert model.generate(phantom()).passes == 4  # of eight rows
    assert model.generate(phantom(), draft=False).passes == 31
    assert list(model.stream(phantom())) == WORDS
    for limit in (1, 7, 8, 9):
        assert model.generate(phantom(), max_tokens=limit).tokens == WORDS[:limit]


def test_a_report_drafts_from_itself_up_to_the_last_position(load_checkpoint):
    checkpoint = scripted(WORDS[:5])
    checkpoint.weights["decoder.output.weight"][3, 7] = 2  # back to the first word
    report = load_checkpoint(checkpoint).generate(phantom(), max_tokens=256)
    assert report.tokens == (WORDS[:5] * 52)[:256]
    assert report.passes < 50


def test_a_table_holds_the_shortest_context_that_decides():
    table = draft_table([[5, 7, 8]] * 19 + [[6, 7, 9]] * 9)
    entries = {
        tuple(order["ngrams"][i * (order["length"] + 1) :][: order["length"] + 1]): percent
        for order in table
        for i, percent in enumerate(order["percents"])
    }
    short = {(1, 5): 66, (5, 7): 95, (6, 7): 90, (7, 8): 66, (8, 2): 95, (9, 2): 90}
    assert entries == {**short, (5, 7, 8): 95, (6, 7, 9): 90}


def test_a_phrase_of_few_reports_stays_out_of_the_table():
    table = draft_table([[5, 6]] * 3 + [[5, *[70, 71] * 50]] * 2)
    assert {token for order in table for token in order["ngrams"]} == {1, 2, 5, 6}
    assert draft_table([]) == []


FORMS = {
    "reports.txt": f"{REPORT}\r\n\r\n" * 3,
    "reports.jsonl": f"{json.dumps({'report': REPORT})}\n" * 3
    + f"{json.dumps({'report': 'Held out.', 'split': 'test'})}\n" * 3,
    "sections.jsonl": (json.dumps({"findings": REPORT[:32], "impression": REPORT[33:]}) + "\n") * 3,
    "reports.CSV": "\ufeffId;Report\n" + f'7;"{REPORT}"\n' * 3,
    "titled.csv": "Our reports\n\nSplit,Text\n"
    + f'Training,"INDICATION: Cough. FINDINGS: {REPORT}"\n' * 3,
    "reports.tsv": "text\tid\n" + f"{REPORT}\t7\n" * 3,
}


@pytest.mark.parametrize("name", [*FORMS, "folder"])
def test_convert_makes_a_table_that_survives_converting(tiny, tiny_file, tmp_path, name):
    source, output = tmp_path / name, tmp_path / "drafting.ratchet"
    if name == "folder":
        source.mkdir()
        for index in range(3):
            (source / f"{index}.txt").write_text(REPORT.replace(" No", "\nNo"), "utf-16")
    else:
        source.write_bytes(FORMS[name].encode())
    arguments = ["convert", tiny_file, "-o", output, "--reports", source]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    convert(output, tmp_path / "int8.ratchet", precision="int8")
    expected = draft_table([tiny.encode(REPORT)] * 3)
    assert read_checkpoint(tmp_path / "int8.ratchet").drafts == expected != []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("none.csv", b"text,split\nClear.,val\n", "no reports.*'train'"),
        ("bad.jsonl", b'{"text": "a"}\n7\n', "line 2: expected an object"),
        ("bad.csv", b"id,words\n1,a\n", "a column for the report"),
        ("latin.txt", b"caf\xe9 au lait", "not text in UTF-8"),
        ("missing.txt", None, "No such file"),
    ],
)
def test_convert_refuses_bad_reports(tiny_file, tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"{name}.*{cause}"):
        convert(tiny_file, tmp_path / "out.ratchet", reports=tmp_path / name)
    assert not (tmp_path / "out.ratchet").exists()


def test_too_few_reports_give_a_warning_and_no_table(tiny_file, tmp_path, caplog):
    (tmp_path / "few.txt").write_text("One.\nTwo!\n")
    convert(tiny_file, tmp_path / "out.ratchet", reports=tmp_path / "few.txt")
    assert "no draft table" in caplog.text
    assert not read_checkpoint(tmp_path / "out.ratchet").drafts


@pytest.mark.parametrize(
    "change", [{"ngrams": [1, 300]}, {"ngrams": [1]}, {"length": 9}, {"percents": [-1]}]
)
def test_a_bad_table_is_refused_at_load(tiny_file, tmp_path, change):
    table = {"orders": [{"length": 1, "ngrams": [1, 5], "percents": [50], **change}]}
    path = resealed(tiny_file, tmp_path / "m.ratchet", lambda _, data: data.update(drafts=table))
    with pytest.raises(ModelError, match=rf"orders\[0\]\.{next(iter(change))}"):
        ratchet_trt.load(path, backend="cpu")


def test_the_starter_drafts():
    report = ratchet_trt.load(backend="cpu").generate(phantom())
    assert report.passes < len(report.tokens) / 1.5
