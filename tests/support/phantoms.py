"""Drawn chests whose reports are known, to train on."""

import csv
import json

import numpy as np
from PIL import Image, ImageDraw

HEART = ("The heart is normal in size.", "Cardiomegaly.")
LUNGS = ("No opacity.", "There is a round opacity.")
SPINE = ("The spine is intact.", "A vertebra is crushed.")  # shows only from the side


def frontal(seed, large_heart, opacity):
    """Returns the picture, and the centre of the place for an opacity."""
    rng = np.random.default_rng(seed)
    picture = Image.new("L", (64, 64), 130)
    draw = ImageDraw.Draw(picture)
    for left in (6, 35):
        draw.ellipse((left, 6, left + 23, 56), fill=30)
    half = 18 if large_heart else 6
    draw.ellipse((32 - half, 36, 32 + half, 58), fill=170)
    x, y = int(rng.choice([18, 46])), int(rng.integers(16, 24))
    if opacity:
        draw.ellipse((x - 8, y - 8, x + 8, y + 8), fill=250)
    return _noisy(picture, rng), (x, y)


def lateral(seed, crushed):
    picture = Image.new("L", (64, 64), 10)
    draw = ImageDraw.Draw(picture)
    draw.ellipse((4, 4, 40, 60), fill=70)
    for top in range(4, 60, 8):
        draw.rectangle((44, top, 58, top + (1 if crushed else 6)), fill=220)
    return _noisy(picture, np.random.default_rng(seed))


def _noisy(picture, rng):
    return (np.asarray(picture) + rng.integers(0, 6, (64, 64))).astype(np.uint8)


def sections(large_heart, opacity, crushed=None):
    findings = [HEART[large_heart], LUNGS[opacity]] + ([] if crushed is None else [SPINE[crushed]])
    return " ".join(findings), "Abnormal chest." if large_heart or opacity else "Normal chest."


def write_labelled(folder, count=40):
    """Another hospital's table: no reports, one finding unknown, and a box round each opacity."""
    folder.mkdir()
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "split", "Cardiomegaly", "Lung Opacity", "boxes"])
        for index in range(count):
            pixels, (x, y) = frontal(500 + index, 1, opacity := index % 2)
            Image.fromarray(pixels).save(folder / f"{index}.png")
            boxes = json.dumps([["Lung Opacity", x - 8, y - 8, x + 8, y + 8]] * opacity)
            table.writerow([f"{index}.png", "val" if index < 6 else "train", "", opacity, boxes])
    return folder


def write_collection(folder, with_laterals=False):
    """Returns the manifest of 48 train, 24 val and 8 test studies."""
    manifest = folder / "studies.csv"
    with manifest.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "image", "split", "findings", "impression"])
        for index in range(80):
            large_heart, opacity, crushed = (index >> bit & 1 for bit in range(3))
            split = "train" if index < 48 else "val" if index < 72 else "test"
            text = sections(large_heart, opacity, crushed if with_laterals else None)
            views = [frontal(index, large_heart, opacity)[0], lateral(index, crushed)]
            for number, pixels in enumerate(views[: 1 + with_laterals]):
                Image.fromarray(pixels).save(folder / f"{index}-{number}.png")
                row = ("Leaked zzz.", "Leaked zzz.") if split == "test" else text
                table.writerow([index, f"{index}-{number}.png", split, *row])
    return manifest
