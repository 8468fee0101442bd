"""A site's own check: `evaluate`, `calibrate` and the worklist, from a RIS export."""

import csv
import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
import torch

import ratchet_trt
from ratchet_trt.convert import convert
from ratchet_trt.data import DataError, read_collection
from ratchet_trt.scoring.calibration import rule_out_threshold
from support import ROOT, site, users_networks
from support.commands import run
from support.images import dicom, dicom_bytes, phantom

COUNT, LABELS = 400, ["Pleural Effusion", "Pneumothorax", "Lung Cyst"]
HEADER = ["Accession Number", *LABELS]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    network = users_networks.densenet(classes=3)
    torch.save(network.state_dict(), folder / "chexnet.pth")
    convert(folder / "chexnet.pth", folder / "m.ratchet", labels=LABELS, config={"image_size": 64})
    site.write_images(folder / "dicom", COUNT)
    return folder


@pytest.fixture(scope="module")
def known(home):
    return site.labels_for(ratchet_trt.load(home / "m.ratchet"), home / "dicom", COUNT)


@pytest.fixture(scope="module")
def rows(known):
    return [[site.accession(index), *map(int, truth)] for index, truth in enumerate(known[1])]


def scores(home, table, *options, model="m.ratchet"):
    result = run(
        "evaluate", table, "--images", home / "dicom", "--model", home / model, "--json", *options
    )
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_each_figure_is_what_counting_gives(home, known, rows, tmp_path):
    result = scores(home, site.write_table(tmp_path / "ris.csv", HEADER, rows))
    assert (result["studies"], result["split"]) == (COUNT, "all")
    chances, truth = known[0][:, 2], known[1][:, 2]
    cyst, called = result["findings"]["lung_cyst"], chances >= 0.5
    assert cyst["auroc"]["value"] == pytest.approx((chances[truth, None] > chances[~truth]).mean())
    assert cyst["sensitivity"]["value"] == pytest.approx(called[truth].mean())
    assert cyst["specificity"]["value"] == pytest.approx((~called)[~truth].mean())
    assert cyst["true_ruled_out"]["count"] == 0
    women = np.arange(COUNT) // 2 % 2 == 0
    assert result["groups"]["sex"]["female"]["lung_cyst"]["positives"] == truth[women].sum()
    assert list(result["groups"]["age"]) == ["18 to 39", "40 to 59", "60 to 79"]
    assert list(result["groups"]["view"]) == ["AP", "PA"]

    rng, patients = np.random.default_rng(0), np.arange(COUNT).reshape(-1, 2)
    draws = (rng.choice(patients, len(patients)).ravel() for _ in range(400))
    areas = [(chances[d][truth[d], None] > chances[d][~truth[d]]).mean() for d in draws]
    interval = [cyst["auroc"]["low"], cyst["auroc"]["high"]]
    assert interval == pytest.approx(np.percentile(areas, [2.5, 97.5]), abs=0.015)


def as_workbook(file, rows):
    book = openpyxl.Workbook()
    book.active.append(["Exported for the audit"])
    sheet = book.create_sheet("Studies")
    for row in [
        ["Chest studies"],
        [],
        HEADER,
        *([int(a), bool(b), c, d] for a, b, c, d in rows),
        [],
    ]:
        sheet.append(row)
    book.save(file.with_suffix(".xlsx"))
    return file.with_suffix(".xlsx")


def with_semicolons(file, rows):
    worded = [
        [a.lstrip("0"), ("no", "Yes")[b], f"{c},0", ("FALSE", "TRUE")[d]] for a, b, c, d in rows
    ]
    header = ["ACCESSION_NO", "effusion", "PNEUMOTHORAX", "lung_cyst"]
    return site.write_table(file, ["Chest studies"], [[], header, *worded, [""] * 4], delimiter=";")


@pytest.mark.parametrize("save", [as_workbook, with_semicolons])
def test_a_table_is_read_as_a_spreadsheet_saves_it(save, home, rows, tmp_path):
    def read(table):
        studies = read_collection(table, home / "dicom", findings=["lung_cyst"]).studies
        return [(study.images, study.patient, study.labels) for study in studies]

    clean = read(site.write_table(tmp_path / "clean.csv", HEADER, rows))
    assert read(save(tmp_path / "saved.csv", rows)) == clean
    assert list(clean[0][2]) == ["effusion", "pneumothorax", "lung_cyst"]


def test_a_blank_is_unknown_and_a_strange_word_is_named(home, tmp_path):
    table = site.write_table(tmp_path / "t.csv", HEADER, [["1", "", "0", "-1"]])
    assert read_collection(table, home / "dicom").studies[0].labels == {"pneumothorax": False}
    site.write_table(table, HEADER, [["1", "small", "0", ""]])
    with pytest.raises(DataError, match=r"line 2: .* must be 1, 0, or blank"):
        read_collection(table, home / "dicom")


def test_what_finds_no_partner_is_counted_and_named(tmp_path):
    patients = {
        "a": ("7", "A"),
        "b": ("7", "A"),
        "c": ("08", "B"),
        "d": ("008", "C"),
        "e": ("9", "D"),
    }
    patients |= {"f": ("9", "E"), "g": ("", "F"), "h": ("X1", "G"), "i": ("10", "H")}
    for name, (number, patient) in patients.items():
        image = dicom(phantom(), AccessionNumber=number, PatientID=patient)
        (tmp_path / name).write_bytes(dicom_bytes(image))
    (tmp_path / "notes.txt").write_text("not an image")
    reports = [[number, "No effusion."] for number in ("7", "8", "9", "x1", "11", "010")]
    table = site.write_table(tmp_path / "ris.csv", ["Accession", "Report"], reports)
    collection = read_collection(table, tmp_path)
    assert [[i.path.name for i in s.images] for s in collection.studies] == [["a", "b"], ["h"]]
    assert collection.unmatched_rows == {
        "8": "it may be any of 008, 08, if it has lost leading zeros",
        "9": "its images are of several patients",
        "11": "no image has this accession number",
        "010": "no image has this accession number",
    }
    assert {path.name for path in collection.unmatched_images} == {*"cdefgi", "notes.txt"}
    assert "rows with no image: 4; files with no row: 7" in collection.summary()


def test_a_row_never_gets_the_images_of_another(tmp_path):
    images = [("0", "A", "DX"), ("5", "B", "DX"), ("6", "C", "CT"), ("7", "0012", "CR")]
    for number, patient, modality in images:
        image = dicom(phantom(), AccessionNumber=number, PatientID=patient, Modality=modality)
        (tmp_path / number).write_bytes(dicom_bytes(image))
    rows = [["", "A", 1], [5, "Y", 1], [6, "C", 1], [7, 12, 1]]
    collection = read_collection(site.write_table(tmp_path / "t.csv", ["Acc", "MRN", "Mass"], rows))
    assert [study.id for study in collection.studies] == ["7"]
    assert list(collection.unmatched_rows.values()) == [
        "it has no accession number",
        "its images have another patient ID",
        "its images are no radiographs, but CT",
    ]


def test_reports_are_a_truth_too(home, known, tmp_path):
    texts = [
        ("No pleural\neffusion.", "IMPRESSION: Small effusion.")[int(t)] for t in known[1][:60, 0]
    ]
    table = site.write_table(
        tmp_path / "ris.csv", ["Acc #", "Report text"], list(zip(range(1, 61), texts, strict=True))
    )
    result = scores(home, table)
    assert result["findings"]["pleural_effusion"]["positives"] == known[1][:60, 0].sum()
    assert result["findings"]["pneumothorax"]["too_few"]
    assert result["unlabelled"] == ["lung_cyst"]


def test_reports_in_another_language_are_no_truth(home, tmp_path):
    rows = [[n, ("Kein Pneumothorax.", "Erguss links.")[n % 2]] for n in range(1, 31)]
    result = scores(home, site.write_table(tmp_path / "ris.csv", ["Accession", "Report"], rows))
    assert (result["findings"], len(result["unlabelled"])) == ({}, 3)


def test_calibrated_on_one_half_it_keeps_its_sensitivity_on_the_other(home, rows, tmp_path):
    first, second = (
        site.write_table(tmp_path / f"{n}.csv", HEADER, rows[n * 200 :][:200]) for n in (0, 1)
    )
    options = ("--images", home / "dicom", "--model", home / "m.ratchet", "--sensitivity", 0.95)
    assert run("calibrate", first, *options, "-o", tmp_path / "site.ratchet").exit_code == 0
    result = scores(home, second, model=tmp_path / "site.ratchet")
    for each in result["findings"].values():
        assert each["true_ruled_out"]["value"] <= 0.1
        assert each["ruled_out"]["value"] > 0.2
    assert re.search(r"sensitivity of 95%, on \d+ studies of 0\.csv", result["calibration"])

    few = site.write_table(tmp_path / "few.csv", HEADER, [[*row[:3], 0] for row in rows[:60]])
    again = run(
        "calibrate", few, *options[:3], tmp_path / "site.ratchet", "-o", tmp_path / "b.ratchet"
    )
    assert re.search(r"lung_cyst .* never +too few cases", again.stdout)
    reports = ratchet_trt.load(tmp_path / "b.ratchet").generate_many(list(map(phantom, range(30))))
    assert "absent" not in {report.observations[2].state for report in reports}


@pytest.mark.parametrize("positives", [5, 12, 30, 33, 100, 1000])
@pytest.mark.parametrize("draw", ["normal", "logistic", "gumbel"])
def test_a_threshold_has_a_margin_for_few_positives(positives, draw):
    sample = getattr(np.random.default_rng(0), draw)
    future = np.sort(sample(size=20_000))
    thresholds = [rule_out_threshold(sample(size=positives), 0.95) for _ in range(300)]
    kept = 1 - np.searchsorted(future, thresholds) / len(future)
    assert np.mean(kept >= 0.95) > 0.6
    assert np.mean(kept >= 0.9) > 0.75
    assert np.median(kept) < (1 if positives < 100 else 0.98)


def test_the_page(home, rows, tmp_path, visit):
    table = site.write_table(tmp_path / "ris.csv", HEADER, [*rows[:150], ["<i>9</i>", 1, 1, 1]])
    result = scores(home, table, "--html", tmp_path / "check.html")
    page = visit((tmp_path / "check.html").read_text())
    cells = page.locator("table").first.locator("tbody tr").nth(1).inner_text()
    assert f"{result['findings']['pneumothorax']['auroc']['value']:.2f}" in cells
    assert page.locator(".curves svg").count() == 6
    assert page.locator(".misses img").evaluate_all("all => all.every(i => i.naturalWidth > 0)")
    text = page.inner_text("body")
    for words in ("By device", "<b>Maker</b>", "too few cases to tell", "<i>9</i>: no image has"):
        assert words in text
    assert run("evaluate", table, "--html", table).exit_code == 2


def test_the_worklist_keeps_text_as_text_and_survives_a_second_run(home, tmp_path):
    folder = shutil.copytree(
        home / "dicom", tmp_path / "in", ignore=lambda _, names: set(names) - {"IM0"}
    )
    hostile = dicom(phantom(1), AccessionNumber="=1+1", PatientID="a;@b", PatientAge="004Y")
    (folder / "=cmd").write_bytes(dicom_bytes(hostile))
    (folder / "broken.png").write_bytes(b"no image")
    tables = []
    for _ in range(2):
        options = (
            "--model",
            home / "m.ratchet",
            "--csv",
            folder / "list.csv",
            "-o",
            tmp_path / "out",
        )
        assert run("generate", folder, *options).exit_code == 1
        with (folder / "list.csv").open(encoding="utf-8-sig", newline="") as file:
            tables.append(sorted(csv.DictReader(file), key=lambda row: row["accession"]))
    assert tables[0] == tables[1]
    broken, child, first = tables[0]
    assert (child["accession"], child["patient_id"]) == ("'=1+1", "a;'@b")
    assert min(int(broken["urgency"]), int(child["urgency"])) >= 100
    assert broken["error"]
    seen = ratchet_trt.load(home / "m.ratchet").generate(folder / "IM0").observations[1]
    assert (first["accession"], first["pneumothorax_state"]) == ("000001", seen.state)
    assert float(first["pneumothorax"]) == pytest.approx(seen.probability, abs=1e-4)
    assert run("generate", folder / "IM0", "--csv", folder / "IM0").exit_code == 2


def test_the_manuals_walk_through_runs_without_pytorch(home, rows, tmp_path):
    shutil.copy(home / "chexnet.pth", tmp_path)
    shutil.copytree(
        home / "dicom", tmp_path / "dicom", ignore=lambda _, n: [x for x in n if int(x[2:]) >= 80]
    )
    (tmp_path / "labels.txt").write_text("\n".join(LABELS))
    as_workbook(tmp_path / "spring", rows[:40])
    site.write_table(tmp_path / "autumn.csv", HEADER, rows[40:80])
    commands = re.findall(
        r"^ratchet-trt (.*)", (ROOT / "docs/site-check.md").read_text(), re.MULTILINE
    )
    assert [command.split()[0] for command in commands] == [
        "convert",
        "calibrate",
        "evaluate",
        "generate",
    ]
    program = "import sys; sys.modules['torch'] = None; import ratchet_trt.__main__"
    for command in commands:
        subprocess.run(
            [sys.executable, "-c", program, *shlex.split(command)], cwd=tmp_path, check=True
        )
    assert "ROC curve" in (tmp_path / "check.html").read_text()
    assert len((tmp_path / "worklist.csv").read_text().splitlines()) == 81
