"""The starter's report, and its page, for a real radiograph: NEMA's RG1, from pydicom-data."""

from pathlib import Path

from pydicom.data import get_testdata_file

import ratchet_trt

PAGE = Path("build/demo.html")

radiograph = get_testdata_file("RG1_J2KI.dcm", download=False)
if not isinstance(radiograph, str):
    raise SystemExit("The demo's radiograph comes with pydicom-data: pip install pydicom-data")

with ratchet_trt.load() as model:
    report = model.generate(radiograph)

print(f"\nRG1_J2KI.dcm\n{report.to_text()}\n")
for seen in report.observations:
    print(f"{seen!s:44}{'' if seen.state == 'absent' else seen.box}")
stages = ", ".join(f"{stage} {ms:.0f} ms" for stage, ms in report.timings.items())
print(f"\n{len(report.tokens)} tokens on {model.backend} in {model.precision}: {stages}")

PAGE.parent.mkdir(exist_ok=True)
PAGE.write_text(report.to_html("NEMA sample RG1", study=radiograph), encoding="utf-8")
print(f"To see the evidence for each finding, open {PAGE.resolve().as_uri()}")
