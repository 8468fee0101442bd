import functools
import json
import os

import pytest

import ratchet_trt
from support.commands import run_in
from support.images import dicom, dicom_bytes, encoded, phantom


@pytest.fixture
def run(tmp_path):
    return functools.partial(run_in, tmp_path)


@pytest.fixture
def generate(run, tiny_file):
    return lambda *arguments, **expected: run(
        "generate", "--model", tiny_file, "--backend", "cpu", *arguments, **expected
    )


@pytest.fixture
def images(tmp_path):
    names = ["in/a.1.png", "in/a.2.png", "in/sub/a.1.png", "other/a.1.png"]
    for seed, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(phantom(seed)))
    return names


def test_the_report_goes_to_stdout_and_the_notice_to_stderr(generate, images, tiny):
    out, err = generate(images[0], "--max-tokens", 9)
    assert out == tiny.generate(phantom(0), max_tokens=9).text + "\n"
    assert "draft" in err
    assert "limit of 9 tokens" in err


def test_one_png_needs_no_slow_import(generate, images, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in generate(images[0])[1].splitlines()}
    assert "numpy" in imported
    assert not imported & {"pydicom", "rich", "tifffile", "tokenizers", "torch"}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--beam-size 3 --no-draft", {"beam_size": 3, "draft": False}),
        (
            "--temperature 1.5 --top-k 6 --top-p 0.9 --seed 0",
            {"temperature": 1.5, "top_k": 6, "top_p": 0.9, "seed": 0},
        ),
        ("--prefix The", {"prefix": "The"}),
    ],
)
def test_decoding_flags_are_the_options_of_generate(generate, images, tiny, flags, options):
    out, _ = generate(images[0], "--json", "--max-tokens", 12, *flags.split())
    assert (
        json.loads(out)["logprobs"] == tiny.generate(phantom(0), max_tokens=12, **options).logprobs
    )


def test_strict_says_which_doubts_are_errors(generate, tmp_path):
    (tmp_path / "knee").write_bytes(dicom_bytes(dicom(phantom(), BodyPartExamined="KNEE")))
    (tmp_path / "side").write_bytes(dicom_bytes(dicom(phantom(), ViewPosition="LL")))
    for flags, refused in (
        ([], [True, False]),
        (["--strict"], [True] * 2),
        (["--no-strict"], [False] * 2),
    ):
        out, _ = generate("knee", "side", "--json", *flags, status=int(any(refused)))
        assert ["text" not in json.loads(line) for line in out.splitlines()] == refused


def test_html_goes_to_stdout_or_beside_the_text(generate, images, tiny, tmp_path):
    page = tiny.generate(phantom(0)).to_html(title="a.1.png") + "\n"
    assert generate(images[0], "--html")[0] == page
    for _ in range(2):
        generate("in", "--html", "-o", "in")
    assert (tmp_path / "in/a.1.png.html").read_bytes().decode() == page
    assert (tmp_path / "in/a.1.png.txt").exists()


def test_one_bad_image_does_not_stop_a_folder(generate, images, tiny, tmp_path):
    (tmp_path / "in/a.15.png").write_text("no image")
    (tmp_path / "in/.hidden").write_text("no image")
    out, err = generate("in", "--json", status=1)
    first, bad, *rest = map(json.loads, out.splitlines())
    assert [result["input"] for result in (first, *rest)] == images[:3]
    assert rest[1]["logprobs"] == tiny.generate(phantom(2)).logprobs
    assert "draft" in first["notice"]
    assert "a.15.png: is not an image" in bad["error"]
    assert bad["error"] in err


def test_odd_entries_do_not_stop_a_folder(generate, images, tmp_path):
    os.mkfifo(tmp_path / "in/pipe")
    (tmp_path / "in/loop").symlink_to("loop")
    (tmp_path / "in/up").symlink_to("..")
    _, err = generate("in", "-o", "out", status=1)
    assert len(list((tmp_path / "out").rglob("*.txt"))) == 3
    assert all(message in err for message in ("pipe: skipped", "up: skipped", "loop: cannot be"))


def test_distinct_inputs_get_distinct_outputs(generate, images, tiny, tmp_path):
    assert generate("in", images[3], "-o", "out", "--json")[0] == ""
    for seed, name in enumerate(images):
        saved = json.loads((tmp_path / "out" / f"{name}.json").read_text())
        assert saved["logprobs"] == tiny.generate(phantom(seed)).logprobs


def test_reports_beside_the_images_are_not_read_back(generate, images, tmp_path):
    for _ in range(2):
        generate("in", "-o", "in")
    assert len(list((tmp_path / "in").rglob("*.txt"))) == 3


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("generate gone.png --model {}", 1, "gone.png: cannot be read"),
        ("generate . --model {}", 1, "holds no files"),
        ("generate x.png --model gone", 1, "gone: there is no such file"),
        ("generate x.png --model {} --precision int4", 2, "precision must be one of"),
        ("generate x.png --model {} --max-tokens 0 -o out", 2, "max_tokens must be"),
        ("generate x.png y.png --model {} --html", 2, "Add -o DIR"),
        ("convert gone.pt -o out.ratchet", 1, "gone.pt: there is no such file"),
        ("convert -o out.ratchet", 2, "either a SOURCE"),
        ("convert --random tall -o out.ratchet", 2, "paper, wide"),
        ("convert {0} -o {0}", 2, "would replace the source"),
        ("info gone.ratchet", 1, "gone.ratchet"),
    ],
)
def test_failures(run, tiny_file, tmp_path, arguments, status, message):
    out, err = run(*arguments.format(tiny_file).split(), status=status)
    assert message in err
    assert out == ""
    assert list(tmp_path.iterdir()) == []


def test_convert_and_info(run):
    run("convert", "--random", "paper", "--precision", "int8", "-o", "paper.ratchet")
    facts = json.loads(run("info", "paper.ratchet", "--json")[0])
    assert (facts["precision"], facts["decoder"]["vocabulary_size"]) == ("int8", 17_734)
    assert "6 layers of width 512, 8 heads of 64" in run("info", "paper.ratchet")[0]
    assert run("--version")[0] == f"ratchet-trt {ratchet_trt.__version__}\n"


def test_bench(run, tiny_file):
    arguments = ["--model", tiny_file, "--backend", "cpu", "--tokens", 6, "--runs", 3]
    figures = json.loads(run(*arguments, "--peers", "--json", program="ratchet-trt-bench")[0])
    assert figures["per_token_ms"] == pytest.approx(figures["stages_ms"]["decode"] / 6)
    assert figures["p99_ms"] >= figures["median_ms"]
    assert figures["peers"][0]["same_tokens"]
    table = run(*arguments, program="ratchet-trt-bench")[0]
    for label in ("median", "99th", "per token", "per second", "load", "memory", "0.12 s"):
        assert label in table
