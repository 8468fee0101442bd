"""Training a hierarchical model, from drawn chests to the engine's report."""

import dataclasses
import itertools
import json
import math
import shutil

import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import ratchet_trt
from ratchet_trt.commands.main import app
from ratchet_trt.convert import read_checkpoint
from ratchet_trt.data import DataError, read_collection
from ratchet_trt.train.distributed import Workers
from ratchet_trt.train.hierarchical.lung_boxes import read_lung_boxes
from ratchet_trt.train.hierarchical.nih import read_nih
from ratchet_trt.train.hierarchical.ranking import pairwise_loss
from ratchet_trt.train.hierarchical.recipe import HierarchicalRecipe
from ratchet_trt.train.hierarchical.run import train
from ratchet_trt.train.hierarchical.triplets import TripletLoss
from ratchet_trt.train.hierarchical.variation import Framing
from ratchet_trt.train.recipes import Stage
from ratchet_trt.train.views import with_views_named
from support import phantoms
from support.hierarchical import small_with

LUNGS = (6, 6, 59, 57)
CASES = list(itertools.product((0, 1), repeat=2))


def steps(count, batch_size, rate):
    return Stage(0, batch_size, rate, least_steps=count)


RECIPE = HierarchicalRecipe(
    "small",
    small_with(
        rows=32,
        columns=32,
        lung_widths=(8, 16, 24, 24, 24),
        lung_strides=(2, 2, 2, 2, 2),
        stem_widths=(8, 16),
        stem_strides=(2, 1),
        block_widths=(16, 24),
        block_strides=(2, 2),
        patch_size=16,
        patch_steps=(5, 5),
        patch_block_strides=(2, 2),
        abnormality_width=16,
        layers=1,
        impression_layers=1,
        vocabulary_size=400,
    ),
    lungs=steps(300, 12, 1e-2),
    pretraining=steps(200, 12, 1e-2),
    triplets=steps(100, 16, 3e-3),
    abnormality=steps(200, 32, 2e-2),
    ranking=steps(100, 12, 1e-2),
    writing=steps(400, 12, 1e-2),
    dropout=0.0,
    precision="fp32",
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Studies, lung boxes for their frontal views, and the same views laid out as NIH's."""
    folder = tmp_path_factory.mktemp("phantoms")
    manifest = phantoms.write_collection(folder, with_laterals=True)
    table = manifest.read_text().replace("split", "view,split")
    manifest.write_text(table.replace("-0.png", "-0.png,PA").replace("-1.png", "-1.png,lateral"))

    box = [edge / 64 for edge in LUNGS]
    lines = [json.dumps({"file": f"{n}-0.png", "box": box, "patient": n // 2}) for n in range(30)]
    (folder / "boxes.jsonl").write_text("\n".join(lines))

    nih = folder / "nih"
    (nih / "images_001/images").mkdir(parents=True)
    entries = ["Image Index,Finding Labels,Follow-up #", "absent.png,Hernia,0"]
    boxes = ["Image Index,Finding Label,Bbox [x,y,w,h],,,"]
    for number, (large_heart, opacity) in enumerate(CASES * 12):
        pixels, (x, y) = phantoms.frontal(200 + number, large_heart, opacity)
        Image.fromarray(pixels).save(nih / f"images_001/images/{number}.png")
        labels = "|".join(["Cardiomegaly"] * large_heart + ["Mass"] * opacity) or "No Finding"
        entries.append(f"{number}.png,{labels},0")
        boxes += [f"{number}.png,Cardiomegaly,224,576,576,352,,,"] * large_heart
        boxes += [f"{number}.png,Mass,{16 * (x - 8)},{16 * (y - 8)},256,256,,,"] * opacity
    entries.append("damaged.png,No Finding,0")
    (nih / "damaged.png").write_bytes((nih / "images_001/images/0.png").read_bytes()[:200])
    (nih / "Data_Entry_2017_v2020.csv").write_text("\n".join(entries))
    (nih / "BBox_List_2017.csv").write_text("\n".join(boxes))
    return folder


def run(data, output, work, **changes):
    recipe = dataclasses.replace(RECIPE, **{"lung_boxes": data, "nih": data / "nih", **changes})
    train([read_collection(data / "studies.csv")], recipe, output, work, device="cpu")
    return ratchet_trt.load(output, backend="cpu", threads=1)


@pytest.fixture(scope="module")
def model(data):
    return run(data, data / "small.ratchet", data / "work")


def study(large_heart, opacity):
    return [phantoms.lateral(99, 0), phantoms.frontal(99, large_heart, opacity)[0]]


@pytest.mark.parametrize(("large_heart", "opacity"), CASES)
def test_every_module_follows_the_picture(model, large_heart, opacity):
    report = model.generate(study(large_heart, opacity), strict=False)
    assert report.lung_boxes == [None, pytest.approx(LUNGS, abs=5)]
    frontal = model.generate(
        study(large_heart, opacity)[1], strict=False
    )  # the lateral view shows neither
    assert (frontal.abnormality >= 0.5) == bool(large_heart or opacity)
    assert set(report.reported_tags) == {
        *["cardiomegaly"] * large_heart,
        *["opacity"] * opacity,
    }
    assert ("Cardiomegaly" in report.impression) == large_heart
    assert ("Lung opacity" in report.impression) == opacity
    assert not {"contradicted", "unsupported_claim"} & {w.code for w in report.warnings}
    assert report.stop_reason == "end"


def test_the_patch_map_points_at_the_finding(model):
    patches = model.generate(study(1, 0), strict=False).patch_map[1]
    assert patches[3].mean() > patches[0].mean() + 0.1


def test_the_test_split_is_never_seen(model, data):
    assert "zz" not in "".join(read_checkpoint(data / "small.ratchet").tokenizer.tokens)


def test_a_lost_stage_is_repeated_with_those_that_learnt_from_it(model, data, tmp_path):
    work = shutil.copytree(data / "work", tmp_path / "work")
    (work / "triplets.pt").unlink()
    before = {file: file.stat().st_mtime_ns for file in [*work.glob("*.pt"), *work.glob("*.npy")]}
    again = run(data, tmp_path / "again.ratchet", work).generate(study(1, 1), strict=False)
    assert [f.name for f in before if f.stat().st_mtime_ns != before[f]] == ["adnet.pt"]
    first = model.generate(study(1, 1), strict=False)
    assert again.abnormality == first.abnormality
    assert (again.logprobs, again.tags) == (first.logprobs, first.tags)


def test_other_lung_boxes_cannot_resume_a_run(model, data, tmp_path):
    fewer = data / "fewer.jsonl"
    fewer.write_text("\n".join((data / "boxes.jsonl").read_text().splitlines()[4:]))
    with pytest.raises(DataError, match="differs in its lung_boxes"):
        run(data, tmp_path / "m.ratchet", data / "work", lung_boxes=fewer)


def test_one_view_is_the_frontal_one_wherever_it_is_listed(data, tmp_path):
    studies = read_collection(data / "studies.csv").studies[:4]
    turned = [dataclasses.replace(s, images=s.images[::-1]) for s in studies]
    kept = with_views_named(turned, 1, tmp_path / "views.json", Workers())
    assert [s.images for s in kept] == [s.images[:1] for s in studies]


def test_too_few_positives_are_refused_before_any_training(data, tmp_path):
    result = invoke(few_of(data), "-o", tmp_path / "m.ratchet", "--preset", "hierarchical")
    assert result.exit_code == 1
    assert "positives in the val split" in " ".join(result.stderr.split())
    assert not list(tmp_path.glob("m.work/*.pt"))


def test_the_ablations_share_a_work_folder(model, data, tmp_path):
    work = shutil.copytree(data / "work", tmp_path / "work")
    ungated = run(data, tmp_path / "a.ratchet", work, without="adnet").generate(
        study(0, 0)[1], strict=False
    )
    assert [name for name, _ in model.generate(study(0, 0)[1], strict=False).tags] == ["normal"]
    assert {name for name, _ in ungated.tags} == {"cardiomegaly", "opacity"}

    single = run(data, tmp_path / "b.ratchet", work, without="impression-decoder")
    assert not any("impression" in name for name in read_checkpoint(tmp_path / "b.ratchet").weights)
    assert single.generate(study(1, 0), strict=False).impression == "Cardiomegaly."


def few_of(data):
    few = data / "few.csv"
    header, *rows = (data / "studies.csv").read_text().splitlines()
    few.write_text("\n".join([header, *rows[:8], *rows[96:100]]))
    return few


def invoke(*arguments):
    return CliRunner().invoke(app, ["train", *map(str, arguments)], catch_exceptions=False)


def test_fine_tuning_keeps_what_the_model_sees_and_says(model, data, tmp_path):
    labelled = phantoms.write_labelled(tmp_path / "labelled", 12)
    options = ("--model", data / "small.ratchet", "--max-steps", 2, "--learning-rate", 1e-5)
    result = invoke(data / "studies.csv", labelled, "-o", tmp_path / "tuned.ratchet", *options)
    assert result.exit_code == 0, result.stderr
    assert "crfenet" not in result.stderr
    tuned = ratchet_trt.load(tmp_path / "tuned.ratchet", backend="cpu")
    assert tuned.generate(study(1, 0), strict=False).impression == "Cardiomegaly."
    assert "Before that" in tuned.card["data"]


def test_a_work_folder_of_version_1_keeps_its_stages(model, data, tmp_path):
    """Its heads had an output for each of its own tags, and its last two stages another form."""
    work = shutil.copytree(data / "work", tmp_path / "work")
    (work / "observer.pt").rename(work / "tcnet.pt")
    (work / "wording.pt").rename(work / "rgnet.pt")
    record = json.loads((work / "run.json").read_text())
    (work / "run.json").write_text(json.dumps(record | {"version": 1, "writing": {"epochs": 8}}))
    adnet = torch.load(work / "adnet.pt")
    for state in (adnet["module"], adnet["best"]):
        state |= {"3.weight": torch.zeros(7, 16), "3.bias": torch.zeros(7)}
    torch.save(adnet, work / "adnet.pt")
    quick = {"ranking": steps(30, 12, 1e-3), "writing": steps(1, 2, 1e-3)}
    again, first = (
        each.generate(study(1, 0), strict=False)
        for each in (run(data, tmp_path / "m.ratchet", work, **quick), model)
    )
    assert (again.abnormality, again.lung_boxes) == (first.abnormality, first.lung_boxes)
    assert again.reported_tags == ["cardiomegaly"]


def test_the_preset_runs_with_only_studies(data, tmp_path):
    few = few_of(data)
    result = invoke(few, "-o", tmp_path / "m.ratchet", "--preset", "hierarchical", "--max-steps", 1)
    assert result.exit_code == 0, result.stderr
    for stage in ("crfenet", "triplets", "adnet", "observer", "wording"):
        assert f"{stage} 1/1" in result.stderr
    trained = ratchet_trt.load(tmp_path / "m.ratchet", backend="cpu")
    assert "Non-commercial" in trained.card["licence"]
    image = phantoms.frontal(1, 0, 0)[0]
    bundled = ratchet_trt.load("hierarchical", backend="cpu")
    assert (
        trained.generate(image, strict=False).lung_box
        == bundled.generate(image, strict=False).lung_box
    )


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--nih", "."], 2, "'starter' recipe has no use for --nih"),
        (["--preset", "hierarchical", "--raw-text"], 2, "no use for --raw-text"),
        (["--preset", "hierarchical", "--without", "tcnet"], 2, "impression-decoder"),
        (["--preset", "hierarchical", "--lung-boxes", "absent"], 1, "cannot be read as lung boxes"),
        (["--preset", "hierarchical", "--nih", "absent"], 1, "not NIH's ChestX-ray14"),
        (["--model", "hierarchical", "--nih", "."], 2, "a start of its own"),
    ],
)
def test_a_wrong_option_is_named(data, tmp_path, options, status, message):
    result = invoke(data / "studies.csv", "-o", tmp_path / "m.ratchet", *options)
    assert result.exit_code == status
    assert message in " ".join(result.stderr.split())


def test_no_patient_is_on_both_sides_of_the_lung_boxes(data):
    learnt, held_out = ({box.patient for box in part} for part in read_lung_boxes(data))
    assert (len(learnt), len(held_out), len(learnt | held_out)) == (12, 3, 15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("[1]", "expected"),
        ('{"file": "a.png", "box": [0, 0, 1]}', "expected"),
        ('{"file": "a.png", "box": [6, 6, 59, 57]}', "from 0 to 1"),
        ('{"file": "a.png", "box": [0, 0, 1, 1]}', "is missing"),
    ],
)
def test_a_wrong_lung_box_is_named_by_its_line(tmp_path, line, message):
    (tmp_path / "boxes.jsonl").write_text(f"\n{line}")
    with pytest.raises(DataError, match=rf"boxes\.jsonl:2: .*{message}"):
        read_lung_boxes(tmp_path)


def test_nih_is_read_with_the_images_that_are_there(data):
    images = read_nih(data / "nih")
    assert len(images) == 49
    assert [image.findings for image in images[:4:3]] == [set(), {"Cardiomegaly", "Mass"}]
    assert images[2].boxes == ((14 / 64, 36 / 64, 50 / 64, 58 / 64),)


def write_nih(folder, boxes):
    for name in ("a.png", "b.png"):
        (folder / name).touch()
    entries = "Image Index,Finding Labels\na.png,Mass\nb.png,No Finding"
    (folder / "Data_Entry_2017.csv").write_text(entries)
    (folder / "BBox_List_2017.csv").write_text(boxes)
    return folder


def test_blank_lines_in_nihs_tables_are_skipped(tmp_path):
    boxes = "\nImage Index,Finding Label\n  \n,,,,,\na.png, Mass, 0, 256, 512, 256\n"
    assert read_nih(write_nih(tmp_path, boxes))[0].boxes == ((0, 0.25, 0.5, 0.5),)


@pytest.mark.parametrize("box", ["nan,0,9,9", "0,0,inf,9", "0,0,9,-9", "0,0,0,9", "x,0,9,9", "0,0"])
def test_a_wrong_nih_box_is_named_by_its_line(tmp_path, box):
    with pytest.raises(DataError, match=r"BBox_List_2017\.csv:2: expected"):
        read_nih(write_nih(tmp_path, f"Image Index,Finding Label\na.png,Mass,{box}"))


@pytest.mark.parametrize("boxes", ["", "a.png,Mass,0,0,9,9", "Finding Label,Image Index"])
def test_nihs_table_must_have_its_header(tmp_path, boxes):
    with pytest.raises(DataError, match="not as NIH publishes it"):
        read_nih(write_nih(tmp_path, boxes))


def test_a_box_is_carried_where_its_pixels_go():
    torch.manual_seed(0)
    images, frames = torch.zeros(8, 1, 100, 100), Framing.random(8, (0.9, 1.5), 0.1, degrees=0)
    images[..., 20:60, 35:70] = 1
    boxes = frames.carry(torch.tensor([[0.35, 0.2, 0.7, 0.6]] * 8))
    for image, box in zip(frames.apply(images, (100, 100)), boxes, strict=True):
        _, ys, xs = (image > 0.5).nonzero().T
        found = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
        assert found.tolist() == pytest.approx((100 * box).tolist(), abs=1)


def test_the_pairwise_loss_is_the_papers():
    logits, labels = torch.tensor([[2.0, -1, 0.5], [1, 2, 3]]), torch.tensor([[1, 0, 1], [0, 0, 0]])
    first = math.log(1 + math.exp(-1 - 2) + math.exp(-1 - 0.5))
    assert pairwise_loss(logits, labels) == pytest.approx(first / 2)


def test_only_semi_hard_triplets_count_and_the_margin_widens_without_them():
    def loss_of(*degrees):
        angles = torch.tensor(degrees).deg2rad()
        return loss(torch.stack([angles.cos(), angles.sin()], 1), torch.tensor([0, 0, 1]), True)

    loss, gap = TripletLoss(), 2 * math.cos(math.radians(20)) - 2 * math.cos(math.radians(25))
    assert loss_of(0.0, 20, 25) == pytest.approx(0.2 - gap, abs=1e-6)  # the other one is hard
    assert loss.margin == pytest.approx(0.2)
    assert [float(loss_of(0.0, 5, 180)) for _ in range(9)] == [0] * 9
    assert loss.margin == pytest.approx(0.5)
