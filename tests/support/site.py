"""A hospital's folder of DICOM, and the table that its RIS exports."""

import csv

import numpy as np

from .images import dicom, dicom_bytes, phantom


def accession(index):
    return f"{index + 1:06}"


def write_images(folder, count):
    folder.mkdir()
    for index in range(count):
        tags = {
            "AccessionNumber": accession(index),
            "PatientID": f"P{index // 2}",
            "PatientSex": "FM"[index // 2 % 2],
            "PatientAge": f"0{30 + index % 50}Y",
            "ViewPosition": "AP" if index % 3 else "PA",
            "Manufacturer": "<b>Maker</b>" if index % 4 else "Other",
            "Modality": "DX",
        }
        (folder / f"IM{index}").write_bytes(dicom_bytes(dicom(phantom(index, chest=0.8), **tags)))
    return folder


def labels_for(model, folder, count):
    """Truths that the model's probabilities foretell, with an AUROC of about 0.9."""
    reports = model.generate_many([folder / f"IM{index}" for index in range(count)], max_tokens=1)
    chances = np.array([[seen.probability for seen in r.observations] for r in reports])
    logits = np.log(chances / (1 - chances))
    scores = (logits - logits.mean(0)) / logits.std(0)
    return chances, scores + np.random.default_rng(0).normal(0, 0.6, scores.shape) > 0.3


def write_table(file, header, rows, **dialect):
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **dialect).writerows([header, *rows])
    return file
