import fcntl
import functools
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys

import pytest
from pydicom.data import get_testdata_file

from ratchet_trt.convert import write_model
from support.commands import command, run_in
from support.images import dicom, dicom_bytes, encoded, no_chest, phantom
from support.waiting import PATIENCE, wait_until

JOURNAL = "out/ratchet-results.jsonl"
SHORT = {"max_tokens": 6}


@pytest.fixture
def arguments(tiny_file):
    return ["generate", "in", "--model", tiny_file, "--backend", "cpu", "--max-tokens", 6]


@pytest.fixture
def generate(arguments, tmp_path):
    return lambda *more, **expected: run_in(tmp_path, *arguments, *more, **expected)


@pytest.fixture
def add(tmp_path):
    """Writes a new image below `in`: DICOM if it is given attributes, and else PNG."""
    seeds = iter(range(1000))

    def add(name, **attributes):
        pixels, path = phantom(next(seeds)), tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            dicom_bytes(dicom(pixels, **attributes)) if attributes else encoded(pixels)
        )
        return path

    return add


@pytest.fixture
def journal(tmp_path):
    def journal():
        records = [json.loads(line) for line in (tmp_path / JOURNAL).read_text().splitlines()]
        by_name = {record["name"]: record for record in records}
        assert len(by_name) == len(records)
        return by_name

    return journal


def test_each_view_of_a_study_gets_its_report(generate, add, journal, tiny, tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "PatientID": "A"}
    frontal, _, lateral = add("1/pa", **study), add("2.png"), add("3/side", **study)
    expected = tiny.generate([frontal, lateral], **SHORT)
    _, err = generate("-o", "out")
    for name in ("1/pa", "3/side"):
        assert (tmp_path / f"out/{name}.txt").read_bytes().decode() == expected.to_text() + "\n"
        assert journal()[name]["views"] == ["in/1/pa", "in/3/side"]
        assert journal()[name]["logprobs"] == expected.logprobs
    assert "3 files in 2 studies" in err
    assert "3 reported" in err
    printed = [json.loads(line)["input"] for line in generate("--json")[0].splitlines()]
    assert printed == ["in/1/pa", "in/2.png", "in/3/side"]


def test_what_is_no_chest_does_not_get_its_studys_report(generate, add, tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "PatientID": "A"}
    add("chest", **study)
    (tmp_path / "in/other").write_bytes(dicom_bytes(dicom(no_chest(), **study)))
    assert "in/other: is not a chest" in generate("-o", "out", status=1)[1]
    assert [file.name for file in tmp_path.glob("out/*.txt")] == ["chest.txt"]


@pytest.mark.filterwarnings("ignore")
def test_files_are_joined_only_when_their_headers_leave_no_doubt(generate, add):
    nobody = {"PatientID": "", "PatientName": ""}
    pairs = {
        "joined": ({}, {}),
        "joined-without-names": (nobody | {"ViewPosition": "PA"}, nobody | {"ViewPosition": "LL"}),
        "joined-by-a-bad-uid": ({"StudyInstanceUID": "Private"},) * 2,
        "two-ids": ({"PatientID": "a"}, {"PatientID": "A"}),
        "two-names": ({}, {"PatientName": "Other^Name"}),
        "two-days": ({"StudyDate": "20200101"}, {"StudyDate": "20200102"}),
        "two-parts": ({"BodyPartExamined": "CHEST"}, {"BodyPartExamined": "PELVIS"}),
        "no-uid": ({"StudyInstanceUID": ""},) * 2,
        "one-template": ({"SOPInstanceUID": "1.2.3"},) * 2,
        "nobody": (nobody,) * 2,
        "nobody-twice": (nobody | {"ViewPosition": "PA"},) * 2,
        "too-many": ({},) * 9,
    }
    for number, (case, headers) in enumerate(pairs.items()):
        for view, header in enumerate(headers):
            add(f"{case}/{view}", **{"StudyInstanceUID": f"1.{number}", "PatientID": "A", **header})
    out, err = generate("--json", "--no-strict")
    records = [json.loads(line) for line in out.splitlines()]
    assert len(records) == 31
    for record in records:
        assert len(record["views"]) == (2 if "joined" in record["input"] else 1), record["input"]
    assert "Private" not in out + err


def test_every_input_gets_a_result_or_a_reason(generate, add, journal, tiny, tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "PatientID": "A"}
    good, cut = add("good", **study), add("cut", **study)
    cut.write_bytes(cut.read_bytes()[:-900])
    add("blocked.png")
    add(os.fsdecode(b"odd\n\xff.png"))
    (tmp_path / "out/blocked.png.txt").mkdir(parents=True)
    os.mkfifo(tmp_path / "in/pipe")
    for name in ("DICOMDIR", "test-SR.dcm"):
        shutil.copy(get_testdata_file(name), tmp_path / "in")
    _, err = generate("-o", "out", status=1)
    records = journal()
    assert records.keys() == {path.name for path in (tmp_path / "in").iterdir()}
    assert "Media Storage Directory" in records["DICOMDIR"]["error"]
    assert "Comprehensive SR" in records["test-SR.dcm"]["error"]
    assert "cut off" in records["cut"]["error"]
    assert "cannot be written" in records["blocked.png"]["error"]
    assert "not a file" in records["pipe"]["skipped"]
    assert records["good"]["logprobs"] == tiny.generate(good, **SHORT).logprobs
    assert "without in/cut" in records["good"]["warnings"][-1]["message"]
    assert "2 reported (2 with warnings), 4 failed, 1 skipped" in err


def test_a_second_run_redoes_only_what_changed(generate, add, journal, tiny, tmp_path):
    study = {"StudyInstanceUID": "1.2.3", "PatientID": "A"}
    for name in ("same", "edited", "lost", "spoilt", "z-cut-short"):
        add(name)
    add("frontal", **study)
    before = add("swapped", PatientID="B").stat()
    generate("-o", "out")
    kept = (tmp_path / "out/same.txt").stat()

    swapped = add("swapped", PatientID="C")
    os.utime(swapped, ns=(before.st_atime_ns, before.st_mtime_ns))
    add("lateral", **study)
    (tmp_path / "in/spoilt").write_text("no image")
    (tmp_path / "out/edited.txt").write_text("another report")
    (tmp_path / "out/lost.txt").unlink()
    os.truncate(tmp_path / JOURNAL, (tmp_path / JOURNAL).stat().st_size - 20)
    _, err = generate("-o", "out", status=1)
    assert "6 reported (6 with warnings), 1 failed, 1 kept from an earlier run" in err
    assert (tmp_path / "out/same.txt").stat().st_ino == kept.st_ino
    assert not (tmp_path / "out/spoilt.txt").exists()
    assert len(journal()) == 8
    assert journal()["swapped"]["logprobs"] == tiny.generate(swapped, **SHORT).logprobs


def test_no_result_is_kept_from_other_settings(generate, add, tiny_checkpoint, tmp_path):
    add("a")
    write_model(tiny_checkpoint, tmp_path / "model.ratchet")
    flags = ["-o", "out", "--model", "model.ratchet"]
    generate(*flags)
    generate(*flags, "--json")
    assert "1 kept" in generate(*flags)[1]
    assert (tmp_path / "out/a.json").exists()
    for flag in (["--min-tokens", 2], ["--precision", "fp16"]):
        flags += flag
        assert "1 reported" in generate(*flags)[1]
    assert not (tmp_path / "out/a.json").exists()
    write_model(tiny_checkpoint, tmp_path / "model.ratchet", precision="int8")
    assert "1 reported" in generate(*flags)[1]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_resumes(interruption, arguments, generate, add, journal, tmp_path):
    for number in range(40):
        add(f"{number}.png")
    os.mkfifo(tmp_path / "pipe")  # the last input, at which the run waits
    program = command(*arguments, "pipe", "-o", "out")
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # in a background job
    with subprocess.Popen(program, cwd=tmp_path, preexec_fn=heed) as process:
        try:
            wait_until(lambda: len(list(tmp_path.glob("out/in/*.txt"))) >= 16)
            process.send_signal(interruption)
            process.wait(PATIENCE)
        finally:
            process.kill()
    assert process.returncode != 0
    (tmp_path / "pipe").unlink()
    (tmp_path / "pipe").write_bytes(encoded(phantom()))
    assert "kept from an earlier run" in generate("pipe", "-o", "out")[1]
    assert len(journal()) == len(list(tmp_path.glob("out/**/*.txt"))) == 41


INTERRUPTED_IN_A_FINALIZER = """
import signal, threading, weakref
from ratchet_trt.commands.main import app

def start(thread, start=threading.Thread.start):
    threading.Thread.start = start
    weakref.finalize(thread, signal.raise_signal, signal.SIGINT).atexit = False
    start(thread)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread.start = start
app()
"""


def test_a_ctrl_c_that_lands_in_a_finalizer_is_not_lost(arguments, add, tmp_path):
    for number in range(40):
        add(f"{number}.png")
    os.mkfifo(tmp_path / "pipe")
    program = [sys.executable, "-c", INTERRUPTED_IN_A_FINALIZER, *map(str, arguments), "pipe"]
    assert subprocess.run(program, cwd=tmp_path, timeout=PATIENCE).returncode == 130


def test_the_journal_is_not_replaced_under_another_run(generate, add, tmp_path):
    add("a")
    generate("-o", "out")
    before = (tmp_path / JOURNAL).stat()
    other_run = os.open(tmp_path / "out", os.O_RDONLY)
    fcntl.flock(other_run, fcntl.LOCK_SH)
    generate("-o", "out", "--min-tokens", 2)
    os.close(other_run)
    assert (tmp_path / JOURNAL).stat().st_ino == before.st_ino


def test_progress_is_drawn_only_on_a_terminal(arguments, generate, add, tmp_path):
    add("a")
    add("b")
    assert "\r" not in generate()[1]
    screen, terminal = pty.openpty()
    where = {"cwd": tmp_path, "env": os.environ | {"TERM": "xterm"}}
    subprocess.run(command(*arguments, "-o", "out"), **where, stderr=terminal, check=True)
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"Writing reports.*1/2", shown)


def test_files_in_the_way_are_kept_to_one_side(generate, add, tmp_path):
    add("a")
    add("b")
    generate("-o", "out")
    first = (tmp_path / "out/a.txt").read_bytes()
    (tmp_path / "out/b.txt").write_text("Signed by the radiologist.")
    (tmp_path / "in").rename(tmp_path / "monday")
    (tmp_path / "tuesday").mkdir()
    (tmp_path / "in").symlink_to("tuesday")
    add("a").write_bytes(b"no image")
    add("b")
    _, err = generate("-o", "out", status=1)
    assert not (tmp_path / "out/a.txt").exists()
    assert (tmp_path / "out/a.txt.~1~").read_bytes() == first
    assert (tmp_path / "out/b.txt.~1~").read_text() == "Signed by the radiologist."
    assert "b.txt.~1~" in err


def test_resuming_repeats_the_warnings(generate, add):
    add("a")
    assert "1 reported (1 with warnings)" in generate("-o", "out")[1]
    _, err = generate("-o", "out")
    assert "1 kept from an earlier run" in err
    assert "warning: in/a: The report stopped at the limit" in err
