"""Prints the starter's report for a real chest radiograph: NEMA's sample RG1, from pydicom-data."""

from pydicom.data import get_testdata_file

import ratchet_trt
from ratchet_trt.report import DRAFT_NOTICE

radiograph = get_testdata_file("RG1_J2KI.dcm", download=False)
if not isinstance(radiograph, str):
    raise SystemExit("The demo's radiograph comes with pydicom-data: pip install pydicom-data")

with ratchet_trt.load() as model:
    report = model.generate(radiograph)

print(f"\nRG1_J2KI.dcm\n{DRAFT_NOTICE}\n")
print(f"FINDINGS    {report.findings}\nIMPRESSION  {report.impression}\n")
print("confidence  attention (left, top, right, bottom)")
for sentence in report.sentences:
    print(f"{sentence.confidence:10.2f}  {sentence.box!s:26}{sentence.text}")
stages = ", ".join(f"{stage} {ms:.0f} ms" for stage, ms in report.timings.items())
print(f"\n{len(report.tokens)} tokens on {model.backend} in {model.precision}: {stages}")
