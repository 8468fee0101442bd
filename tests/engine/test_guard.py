import re
from functools import partial
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from ratchet_trt import ImageError, ModelError, NotChestError, load, read_image
from ratchet_trt.convert.stored_model import StoredModel
from ratchet_trt.train.guard import recipe
from ratchet_trt.train.guard.chests import indiana
from support import ROOT, assert_same_report
from support.images import dicom, encoded, no_chest
from support.models import scripted

SAMPLES = files("data_store") / "data"  # of the pydicom-data package
NO_FAULTS = ("cut_off", "views_ignored", "frontal_ignored")
GUARD = ROOT / "engine/src/guard/guard.ratchet"


@pytest.fixture(scope="module")
def chest():
    picture = Image.fromarray(read_image(SAMPLES / "RG1_J2KI.dcm")).reduce(4)
    return np.rint(255 * np.asarray(picture)).astype(np.uint8)


@pytest.fixture(scope="module")
def lateral(shared):
    return indiana(shared / "data", "val", "lateral")[0]


def faults(model, study):
    warnings = model.generate(study, max_tokens=1, strict=False).warnings
    return {w.code: w.message for w in warnings if w.code not in NO_FAULTS}


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x,
        np.fliplr,  # dextrocardia
        lambda x: x // 2 + 100,
        lambda x: (x / 255) ** 2,
        lambda x: np.pad(x, 80),
        lambda x: np.pad(x, ((0, 0), (90, 20)), constant_values=255),
        lambda x: Image.fromarray(x).rotate(12),
        lambda x: Image.fromarray(x).resize((60, 80)),
        lambda x: Image.fromarray(x).resize((3001, 2503)),
    ],
)
def test_a_chest_passes_however_it_is_framed(tiny, chest, change):
    assert faults(tiny, change(chest)) == {}


def test_a_negative(tiny, chest):
    assert list(faults(tiny, 255 - chest)) == ["inverted"]
    assert list(faults(tiny, dicom(chest, "MONOCHROME1"))) == ["inverted"]
    assert list(faults(tiny, np.rot90(255 - chest))) == ["inverted", "rotated"]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_the_advice_sets_a_turned_chest_upright(tiny, chest, turns):
    turned = Image.fromarray(np.rot90(chest, turns))
    ((code, message),) = faults(tiny, turned).items()
    degrees, way = re.search(r"Turn it (\d+) degrees ?(\w*)", message).groups()
    mended = turned.rotate(int(degrees) * (-1 if way == "clockwise" else 1), expand=True)
    assert code == "rotated"
    assert np.array_equal(mended, chest)


def test_a_lateral_view(tiny, lateral):
    assert list(faults(tiny, lateral)) == ["wrong_view"]


@pytest.mark.parametrize("name", ["RG3_J2KI", "693_J2KR", "MR2_J2KI", "US1_J2KI", "vlut_04"])
def test_other_examinations_by_their_pixels(tiny, name):
    assert "not_chest" in faults(tiny, read_image(SAMPLES / f"{name}.dcm"))


def test_pictures_of_nothing(tiny):
    noise = np.random.default_rng(0).random((300, 200))
    one_dot = np.pad(np.ones((1, 1)), (0, 2000))  # which the thumbnail misses
    for picture in (noise, one_dot, no_chest(), np.eye(2)):
        assert "not_chest" in faults(tiny, picture)


@pytest.mark.parametrize(
    ("tag", "value", "code"),
    [
        ("Modality", "CT", "not_chest"),
        ("BodyPartExamined", "KNEE", "not_chest"),
        ("BodyPartExamined", "C SPINE", "not_chest"),
        ("BodyPartExamined", "C_SPINE", "not_chest"),
        ("BodyPartExamined", "LEFT KNEE", "not_chest"),
        ("ViewPosition", "LL", "wrong_view"),
        ("ViewPosition", "XTABLE LATERAL", "wrong_view"),
    ],
)
def test_a_tag_raises_a_warning(tiny, chest, tag, value, code):
    found = faults(tiny, dicom(chest, **{tag: value}))
    assert list(found) == [code]
    named = re.search(f"{tag} is ([A-Z]+),", found[code])[1]
    assert re.sub("[ _]", "", value).endswith(named)


@pytest.mark.parametrize("body_part", ["CHEST", "THORAX", "PORT CHEST", "CHESTABDOMEN", "AN", ""])
def test_other_tags_leave_it_to_the_pixels(tiny, chest, body_part):
    tags = {"Modality": "OT", "BodyPartExamined": body_part, "ViewPosition": "PA"}
    assert faults(tiny, dicom(chest, **tags)) == {}
    assert list(faults(tiny, dicom(no_chest(), **tags))) == ["not_chest"]


@pytest.mark.parametrize("resize", ["bilinear", "nearest", "area"])
def test_every_model_is_guarded(load_checkpoint, chest, resize):
    model = load_checkpoint(scripted(["Fine"], resize=resize))
    assert model.generate(chest).warnings == []
    assert [warning.code for warning in model.stream(255 - chest).report.warnings] == ["inverted"]


def test_a_study_is_read_from_its_least_faulty_view(tiny, chest, lateral):
    symmetric = np.hstack([no_chest(), np.fliplr(no_chest())])
    worst_first = [symmetric, lateral, 255 - chest, np.rot90(chest), chest]
    for best, view in enumerate(worst_first):
        for study in ([*worst_first[:best], view], [view, *worst_first[:best]]):
            assert np.array_equal(tiny.preprocess(study), tiny.preprocess(view))
            assert faults(tiny, study) == faults(tiny, view)


def test_a_tag_decides_between_like_views(tiny, chest):
    study = [dicom(chest, ViewPosition="LL"), dicom(chest, ViewPosition="PA")]
    assert tiny.generate(study, min_tokens=4, max_tokens=4).sentences[0].image == 1


def test_strict_names_the_view_and_its_fault(tiny, chest, tmp_path):
    file = tmp_path / "negative.png"
    file.write_bytes(encoded(255 - chest))
    for call in (tiny.generate, tiny.stream, partial(tiny.explain, text="a")):
        with pytest.raises(ImageError, match=f"^{re.escape(str(file))}: .*negative, with dark"):
            call([no_chest(), file], strict=True)


def test_strict_lets_good_studies_through(tiny, chest):
    studies = [chest, no_chest(), [no_chest(), chest]]
    good, bad, both = tiny.generate_many(studies, errors="return", strict=True, max_tokens=4)
    assert_same_report(good, tiny.generate(chest, max_tokens=4))
    assert isinstance(bad, ImageError)
    assert both.warnings[0].code == "views_ignored"


def test_by_default_what_is_no_chest_gets_no_text(tiny, chest):
    for call in (tiny.generate, tiny.stream, partial(tiny.explain, text="a")):
        for study in (SAMPLES / "693_J2KR.dcm", [no_chest(), dicom(chest, Modality="MR")]):
            with pytest.raises(NotChestError, match="chest radiograph"):
                call(study)
        assert call(no_chest(), strict=False)
        assert call(255 - chest)
    refused, written = tiny.generate_many([no_chest(), chest], errors="return")
    assert isinstance(refused, NotChestError)
    assert written.text


def test_sound_chests_raise_no_doubt(tiny, shared):
    wild = (shared / "data/wild").glob("[cd]*/*")
    files = [file for file in wild if "mislabelled" not in file.name]
    files += indiana(shared / "data", "val", "frontal")[:200]
    results = tiny.generate_many(files, errors="return", strict=True, max_tokens=1)
    assert len([result for result in results if isinstance(result, ImageError)]) <= len(files) / 200


def test_strict_is_true_or_false(tiny):
    for call in (tiny.generate, tiny.stream, tiny.generate_many):
        with pytest.raises(ValueError, match="strict must be True or False"):
            call([], strict="no")


def test_the_recipe_repeats_itself_and_fits_the_engine(shared, tmp_path):
    for name in ("iu-xray/studies.jsonl", "lung-boxes/boxes.jsonl"):
        original, copy = shared / "data" / name, tmp_path / name
        copy.parent.mkdir()
        copy.write_text("".join(original.read_text().splitlines(keepends=True)[:20]))
        (copy.parent / "images").symlink_to(original.parent / "images")
    files = [tmp_path / f"{run}.ratchet" for run in "ab"]
    for file in files:
        network = recipe.train_guard(tmp_path, tmp_path / file.stem, steps=2, negatives=100)
        recipe.write_guard(network, file)
    first, second, built_in = map(StoredModel.read, [*files, GUARD])
    assert first.tensors.keys() == built_in.tensors.keys()
    for name, tensor in first.tensors.items():
        np.testing.assert_array_equal(tensor, second.tensors[name])
    for key in ("config", "preprocessing"):
        assert first.metadata[key] == built_in.metadata[key]


def test_the_guard_is_a_model_file_that_writes_no_report():
    with pytest.raises(ModelError, match=r"guard\.ratchet: neither writes nor judges"):
        load(GUARD, backend="cpu")
