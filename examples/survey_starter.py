"""Counts how much a model's reports vary over the validation split of IU X-ray.

python examples/survey_starter.py IU_XRAY_FOLDER [MODEL]
"""

import json
import sys
from collections import Counter
from pathlib import Path

import ratchet_trt

folder = Path(sys.argv[1])
records = map(json.loads, (folder / "studies.jsonl").read_text(encoding="utf-8").splitlines())
studies = [
    record["images"]
    for record in records
    if record["split"] == "val"
    and sorted(image["view"] for image in record["images"]) == ["frontal", "lateral"]
]

with ratchet_trt.load(*sys.argv[2:3]) as model:
    reports = list(model.generate_many([folder / v["file"] for v in study] for study in studies))

texts = Counter(report.text for report in reports)
read = Counter(s[r.sentences[0].image]["view"] for s, r in zip(studies, reports, strict=True))
print(f"studies with one frontal and one lateral view: {len(studies)}")
print(f"frontal view chosen: {read['frontal']}")
print(f"distinct reports: {len(texts)}; the commonest is written {max(texts.values())} times")
print(f"cut off: {sum(report.stop_reason == 'limit' for report in reports)}")
