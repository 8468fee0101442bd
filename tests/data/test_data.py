import csv
import dataclasses
import io
import json
import tarfile
from pathlib import Path

import pytest

from ratchet_trt.data import DataError, Image, Study, read_collection

FINDINGS = 'The heart is "large", with a 5° tilt;\nno effusion.'
HEADER = ["study_id", "patient_id", "split", "image", "view", "findings", "impression", "tags"]
ROWS = [
    ["s1", "p1", "train", "img/a.png", "PA", FINDINGS, "Déjà vu.", "Cardiomegaly; Tube, Inserted"],
    ["s2", "p2", "Validation", "img/c.png", "", "Clear.", "", "normal"],
    ["s1", "", "", "img/b.png", "LL", "", "", ""],
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch("img/a.png", "img/b.png", "img/c.png")


def touch(*names):
    for name in map(Path, names):
        name.parent.mkdir(parents=True, exist_ok=True)
        name.touch()


def read(content, name="manifest", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_collection(Path(name), **options)


def table(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(table(), id="clean"),
        pytest.param(table().encode("utf-8-sig"), id="BOM"),
        pytest.param(table(delimiter="\t").encode("utf-16"), id="Unicode text"),
        pytest.param(table(delimiter=";"), id="semicolons"),
        pytest.param("sep=;\n" + table(delimiter=";", quoting=csv.QUOTE_ALL), id="sep="),
        pytest.param(table().replace("\n", "\r\n"), id="CRLF"),
        pytest.param(table().replace("img/", "img\\"), id="backslashes"),
        pytest.param("Chest studies, 2024\n\n" + table() + ",,,\n\n", id="title and blank rows"),
        pytest.param(table(["", *row, "", ""] for row in [HEADER, *ROWS]), id="blank columns"),
        pytest.param(
            table([[f" {name.replace('_', ' ').title()} " for name in HEADER], *ROWS]),
            id="padded header",
        ),
        pytest.param(lines(*(dict(zip(HEADER, row, strict=True)) for row in ROWS)), id="JSON"),
    ],
)
def test_a_spreadsheets_manifest_reads_like_a_clean_one(content):
    views = Image(Path("img/a.png"), "frontal"), Image(Path("img/b.png"), "lateral")
    assert read(content).studies == (
        Study("s1", "p1", "train", views, FINDINGS, "Déjà vu.", ("Cardiomegaly", "Tube, Inserted")),
        Study("s2", "p2", "val", (Image(Path("img/c.png")),), "Clear.", "", ("normal",)),
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"images": ["img/a.png", "img/b.png"], "view": ["AP", "lateral"]},
        {"path": "img/a.png | img/b.png", "view": "AP; lateral"},
        {"file": '["img/a.png", "img/b.png"]', "view": '["AP", "lateral"]'},
        {"frontal": "img/a.png", "lateral": "img/b.png"},
        {
            "images": [
                {"file": "img/a.png", "view": "frontal"},
                {"file": "img/c.png", "flagged": True},
                {"path": "img/b.png", "view": "lateral"},
            ]
        },
    ],
)
def test_the_ways_to_list_views(columns):
    (study,) = read(lines({"text": "Clear.", **columns})).studies
    assert [(image.path.stem, image.view) for image in study.images] == [
        ("a", "frontal"),
        ("b", "lateral"),
    ]
    assert study.tags is None


@pytest.mark.parametrize(
    "blank", ["NA", "nan", "#N/A", "NULL", "n/a", " NaN ", "<NA>", "None", "\\N", "#REF!", "-"]
)
def test_a_word_for_no_value_is_a_blank_cell(blank):
    rows = [HEADER, *ROWS, ["s3", "", "test", "img/d.png", "", "", "A.", ""], [""] * 8]
    filled = [[cell or blank for cell in row] for row in rows]
    touch("img/d.png")
    assert read(table(filled)) == read(table(rows))


def test_nan_in_json_is_no_tag():
    rows = [{"image": "img/a.png", "text": "A", "tags": tag} for tag in (float("nan"), "Opacity")]
    rows[1]["image"] = "img/b.png"
    assert [study.tags for study in read(lines(*rows)).studies] == [(), ("Opacity",)]


@pytest.mark.parametrize("column", ["accession", "patient"])
@pytest.mark.parametrize(
    "number", ["2.02401E+15", "2,02401E+15", "1.23457e+11", "2E+15", "2.1E15", "2024010000000000.0"]
)
def test_ids_that_a_spreadsheet_rounded_are_refused(column, number):
    with pytest.raises(DataError, match=r"line 2: .* a spreadsheet has rounded the IDs"):
        read(f"{column};image;report\n{number};img/a.png;A")
    if "," not in number:
        with pytest.raises(DataError, match="rounded"):
            read(f'{{"{column}": {number}, "image": "img/a.png", "report": "A"}}')


def test_ids_that_only_look_like_numbers_are_kept():
    rows = "1234e567,7.0,img/a.png,A\n1.2.840.10,7,img/b.png,A\n2024010112345678,007,img/c.png,A"
    assert [(s.id, s.patient) for s in read(f"id,patient,image,report\n{rows}").studies] == [
        ("1234e567", "7"),
        ("1.2.840.10", "7"),
        ("2024010112345678", "007"),
    ]


@pytest.mark.parametrize(
    "root",
    ["D:\\cxr\\img\\", "d:/x/", "\\\\pacs\\share\\", "\\\\?\\D:\\", "file:///D:/", "/no/such/"],
)
def test_a_path_from_another_machine_is_found_by_its_ending(root):
    touch("img/p1/a.png")
    collection = read(f"image,report\n{root}p1\\a.png,A\n{root}b.png,B", images=Path("img"))
    found = [study.images[0].path for study in collection.studies]
    assert found == [Path("img/p1/a.png"), Path("img/b.png")]
    with pytest.raises(DataError, match="a path on another drive or machine"):
        read(f"image,report\n{root}x.png,A", images=Path("img"))
    with pytest.raises(DataError, match=r"line 3: .* both end like 'img/b\.png'"):
        read(f"image,report\n{root}p1\\b.png,A\n{root}p2\\b.png,B", images=Path("img"))


def test_mti_tags_are_empty_for_a_study_without_any_and_none_for_a_source_without_any():
    header = "id,image,report,MTI tags\n"
    rows = "1,img/a.png,A,\n1,img/b.png,,nodule; scar\n2,img/c.png,B,\n"
    assert [study.mti for study in read(header + rows).studies] == [("nodule", "scar"), ()]
    (study,) = read(lines({"image": "img/a.png", "text": "A", "mti": ["scar"]})).studies
    assert study.mti == ("scar",)
    rows = [
        {"image": "img/a.png", "text": "A", "mti": ["scar"]},
        {"image": "img/b.png", "text": "B"},
    ]
    assert [s.mti for s in read(lines(*rows)).studies] == [("scar",), None]  # unknown, not normal
    assert read(header + "1,img/a.png,A,\n").studies[0].mti is None
    with pytest.raises(DataError, match="line 3: study '1' differs in its mti"):
        read(header + "1,img/a.png,A,scar\n1,img/b.png,A,nodule\n")


def test_missing_images_are_counted_and_named():
    collection = read("id,images,report\n1,img/a.png;x.png,Clear.\n2,y.png,Clear.\n3,img/b.png,\n")
    assert [study.id for study in collection.studies] == ["1"]
    assert collection.missing_images == (Path("x.png"), Path("y.png"))
    assert collection.left_out == ("2", "3")
    assert "missing images: 2 ('x.png', 'y.png')" in collection.summary()


def test_an_accented_name_finds_its_file_in_either_spelling():
    touch("e\u0301.png")
    assert not read("image,report\n\u00e9.png,Clear.").missing_images


def test_without_splits_each_patient_gets_one_and_keeps_it():
    touch(*(f"{n}.png" for n in range(400)))
    rows = [{"patient": n // 2, "image": f"{n}.png", "report": "Clear."} for n in range(400)]
    collection = read(lines(*rows))
    splits = {(study.patient, study.split) for study in collection.studies}
    assert len(splits) == 200
    assert all(20 <= len(collection.split(name)) <= 60 for name in ("validate", "test"))
    assert {(s.patient, s.split) for s in read(lines(*rows[:100:-1])).studies} < splits


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "patient,split,image,report\np,train,img/a.png,A\np,test,img/b.png,B",
            "line 3: patient 'p' is in test here and in train at manifest, line 2",
        ),
        ("id,split,image,report\n1,val,img/a.png,A\n2,test,img/../img/a.png,B", "3: image .*a.png"),
        ("id,image,report\n1,img/a.png,A\n1,img/b.png,B", "line 3: study '1' differs in its find"),
        ('image,report,split\nimg/a.png,"A\nB",val\nimg/b.png,B,', "line 4: no split"),
        ("image,report,split\nimg/a.png,A,tarin", "line 2: the split must be .* not 'tarin'"),
        ("image,report\nimg/a.png,Clear, normal", "line 2: 3 cells under 2 columns"),
        ('image,report\nimg/a.png,"A\nimg/b.png,B\n', "line 2: not valid CSV"),
        ("image,report,Report\nimg/a.png,A,B", "line 1: two columns are named 'report'"),
        ("image,words\nimg/a.png,A", "line 1: expected a header with a column for the report"),
        ("image,report\n", "holds no studies"),
        ("image,report\nx.png,A", "such as 'x.png'; give their folder with --images"),
        ('{"image": "a", "text": "A"}\n{"image": "b"\n{}\n', "line 2: not valid JSON"),
        ('{"image": "a", "text": "A"}\n\n7\n', "line 3: expected an object"),
        ('{"image": "a", "text": {}}', "line 1: expected text"),
        ('{"images": [{"url": "a"}], "text": "A"}', 'line 1: an image has no "file"'),
        ('{"picture": "a", "text": "A"}', "line 1: no field holds the image"),
        ("[" * 100_000, "line 1: not valid JSON"),
        ("<eCitation>", "not valid XML .*line 1"),
        ("<html/>", "not a report from Open-i"),
        (b"PK\x03\x04", "save it as CSV"),
        (table().encode("cp1252"), "is not text in UTF-8 or UTF-16. Save it as UTF-8"),
        ("image,report\n['a.png'],A", "line 2: a list is damaged"),
        (bytes(range(256)) * 9 + b"\x81", "is not text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_data_is_named_with_its_place(content, message):
    with pytest.raises(DataError, match=f"^manifest.*{message}"):
        read(content)


def test_a_source_that_is_absent_empty_or_ambiguous_is_refused():
    touch("two/a.csv", "two/b.jsonl")
    for name, message in ("nowhere", "cannot read"), ("img", "no manifest"), ("two", "several"):
        with pytest.raises(DataError, match=message):
            read_collection(Path(name))


def test_open_i_reads_the_same_from_a_folder_and_from_its_archive():
    touch("png/CXR1_IM-1-1001.png", "reports/ecgen-radiology/1.xml")
    Path("reports/ecgen-radiology/1.xml").write_text(
        """<?xml version="1.0" encoding="utf-8"?><eCitation><uId id="CXR1"/>
        <MedlineCitation><Article><Abstract>
        <AbstractText Label="INDICATION">Cough.</AbstractText>
        <AbstractText Label="FINDINGS">A nodule &lt; 1 cm.</AbstractText>
        <AbstractText Label="IMPRESSION"/></Abstract></Article></MedlineCitation>
        <MeSH><major>Nodule/lung </major><automatic>nodule</automatic></MeSH>
        <parentImage id="CXR1_IM-1-1001"/></eCitation>"""
    )
    with tarfile.open("reports.tgz", "w:gz") as archive:
        archive.add("reports/ecgen-radiology", "ecgen-radiology")
    images = (Image(Path("png/CXR1_IM-1-1001.png")),)
    for source in "reports", "reports.tgz":
        (study,) = read_collection(Path(source), Path("png")).studies
        assert dataclasses.replace(study, split="train") == Study(
            "CXR1", "CXR1", "train", images, "A nodule < 1 cm.", "", ("Nodule/lung",), ("nodule",)
        )
    with pytest.raises(DataError, match="damaged"):
        read(Path("reports.tgz").read_bytes()[:-40], "cut.tgz")


@pytest.mark.parametrize(
    ("image", "file"),
    [
        ("CXR1_1_IM-0001-3001", "dcm/1/1_IM-0001-3001.dcm"),
        ("CXR20_IM-0653-1001-0002", "dcm/20/20_IM-0653-1001-0002.dcm"),
        ("CXR2_IM-0652-1001", "dcm/2_IM-0652-1001.dcm.png"),
    ],
)
def test_open_i_finds_its_dicom_files(image, file):
    touch(file)
    findings = '<AbstractText Label="FINDINGS">Clear.</AbstractText>'
    report = f'<eCitation><uId id="CXR1"/>{findings}<parentImage id="{image}"/></eCitation>'
    assert read(report, images=Path("dcm")).studies[0].images == (Image(Path(file)),)


def test_r2gens_annotations_for_iu_and_for_mimic():
    touch("images/CXR2/0.png", "images/CXR2/1.png", "images/x.jpg", "images/y.jpg")
    iu = {"id": "CXR2", "report": "Clear.", "image_path": ["CXR2/0.png", "CXR2/1.png"]}
    mimic = [
        {"id": name, "study_id": 5, "subject_id": 1, "report": "A.", "image_path": [f"{name}.jpg"]}
        for name in "xy"
    ]
    collection = read(json.dumps({"train": mimic, "val": [], "test": [iu]}, indent=1))
    assert [(s.id, s.patient, s.split, len(s.images)) for s in collection.studies] == [
        ("5", "1", "train", 2),
        ("CXR2", "CXR2", "test", 2),
    ]


def test_the_authors_mimic_tables():
    def write(split, *paths):
        touch(*(f"jpg/{path}" for path in paths), f"tables/MIMIC_AP_PA_{split}.csv")
        rows = [["DicomPath", "Reports", "No Finding"], *([path, "A.", "1.0"] for path in paths)]
        Path(f"tables/MIMIC_AP_PA_{split}.csv").write_text(table(rows))

    write("train", *(f"files/p10/p10000001/s50000001/{name}.jpg" for name in "ab"))
    write("validate", "files/p10/p10000002/s50000002/c.jpg")
    touch("tables/mimic-vocab.json")
    studies = read_collection(Path("tables"), Path("jpg")).studies
    assert [(s.id, s.patient, s.split, [image.view for image in s.images]) for s in studies] == [
        ("50000001", "10000001", "train", ["frontal", "frontal"]),
        ("50000002", "10000002", "val", ["frontal"]),
    ]
    write("test", "files/p10/p10000001/s50000003/d.jpg")
    with pytest.raises(DataError, match="patient '10000001' is in"):
        read_collection(Path("tables"), Path("jpg"))


def test_iu_xray_has_r2gens_splits(shared):
    collection = read_collection(shared / "data" / "iu-xray")
    assert [len(collection.split(name)) for name in ("val", "test")] == [296, 590]
    assert sum(len(study.images) for study in collection.studies) == 7426 - 6  # six are flagged
