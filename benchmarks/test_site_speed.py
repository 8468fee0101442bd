"""How the time and memory of `evaluate` grow with a RIS export. Neither is asserted."""

import sys
import time

import numpy as np
import psutil
import pytest
import torch

from ratchet_trt.convert import convert
from support import site, users_networks
from support.images import dicom, dicom_bytes, phantom

ROWS, LABELS = (3_000, 30_000), ["Effusion", "Pneumothorax", "Mass", "Edema"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A small one, so that the network's own time does not hide the rest."""
    folder = tmp_path_factory.mktemp("classifier")
    torch.save(users_networks.densenet(classes=len(LABELS)).state_dict(), folder / "m.pt")
    convert(folder / "m.pt", folder / "m.ratchet", labels=LABELS, config={"image_size": 64})
    return folder / "m.ratchet"


def write_export(folder, rows):
    (folder / "dicom").mkdir(parents=True)
    marks = {"AccessionNumber": "A" * 6, "PatientID": "P" * 6}
    files = [dicom_bytes(dicom(phantom(seed, 200, 200), **marks)) for seed in range(50)]
    for index in range(rows):
        number = site.accession(index).encode()
        data = files[index % 50].replace(b"A" * 6, number, 1).replace(b"P" * 6, number, 1)
        (folder / "dicom" / str(index)).write_bytes(data)
    truth = np.random.default_rng(0).random((rows, len(LABELS))) < 0.1
    table = [[index + 1, *map(int, row)] for index, row in enumerate(truth)]
    return site.write_table(folder / "ris.csv", ["Accession", *LABELS], table)


def test_ten_times_the_rows(model, tmp_path, show):
    seconds, megabytes = [], []
    for rows in ROWS:
        table = write_export(tmp_path / str(rows), rows)
        command = [sys.executable, "-m", "ratchet_trt", "evaluate", table, "--model", model]
        command += ["--images", table.with_name("dicom"), "--html", table.with_name("page.html")]
        started = time.perf_counter()
        with table.with_name("out.txt").open("w") as out:
            child = psutil.Popen(command, stdout=out)
            peak = 0
            while child.poll() is None:
                peak = max(peak, child.memory_info().rss / 1e6)
                time.sleep(0.05)
        seconds.append(time.perf_counter() - started)
        megabytes.append(peak)
        assert f"{rows} studies scored" in table.with_name("out.txt").read_text()
    show(
        f"{seconds[0]:.1f} s and {seconds[1]:.1f} s, {seconds[1] / seconds[0]:.1f} times; "
        f"{megabytes[0]:.0f} MB and {megabytes[1]:.0f} MB"
    )
