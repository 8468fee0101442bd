"""A report as a Basic Text SR, the kind that most archives show."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Sequence

from highdicom import sr
from highdicom.sr.utils import collect_evidence
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from ...evidence.attention import is_cropped, what_was_seen
from ...evidence.page import by_concern, headings
from ...evidence.plain_text import assessment_lines
from ...report import DRAFT_NOTICE, Report
from .author import Author
from .instance import new_instance, new_uid, printable

_SERIES_NUMBER = 9001
_TITLE = Code("18748-4", "LN", "Diagnostic Imaging Report")
_SUMMARY = Code("55112-7", "LN", "Summary")
_PROCEDURE = Code("55111-9", "LN", "Current Procedure Descriptions")
_SECTIONS = {
    "Findings": (Code("59776-5", "LN", "Findings"), codes.DCM.Finding),
    "Impression": (Code("19005-8", "LN", "Impressions"), codes.DCM.Impression),
}


def structured_report(report: Report, sources: Sequence[Dataset], author: Author) -> Dataset:
    summary = [*_cautions(report, author), *assessment_lines(report)]
    content = [
        *_observer(author),
        _section(_SUMMARY, [_text(_SUMMARY, text) for text in summary]),
        *_observations(report, sources),
        *_narrative(report, sources),
        _section(_PROCEDURE, list(_views(report, sources))),
    ]
    root = sr.ContainerContentItem(_TITLE, is_content_continuous=False)
    root.ContentSequence = sr.ContentSequence(content)
    document = new_instance(uid.BasicTextSRStorage, "draft", report, author)
    document.update(root)
    document.Modality, document.InstanceNumber = "SR", 1
    document.SeriesInstanceUID, document.SeriesNumber = new_uid(), _SERIES_NUMBER
    document.VerificationFlag = "UNVERIFIED"
    document.CompletionFlag, document.PreliminaryFlag = "PARTIAL", "PRELIMINARY"
    document.CompletionFlagDescription = "Machine-written draft"
    document.ReferencedPerformedProcedureStepSequence = []
    document.PerformedProcedureCodeSequence = []
    evidence, _ = collect_evidence(sources, root, sources[0].StudyInstanceUID)
    document.CurrentRequestedProcedureEvidenceSequence = evidence
    return document


def _observer(author: Author) -> sr.ObserverContext:
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, author.checksum).int}",
        model_name=printable(str(author)),
    )
    return sr.ObserverContext(codes.DCM.Device, device)


def _cautions(report: Report, author: Author) -> Iterator[str]:
    yield DRAFT_NOTICE
    yield from (f"WARNING: {warning.message}" for warning in report.warnings)
    if not (report.sentences or report.observations):
        yield "WARNING: The model wrote nothing. That does not mean that the study is normal."
    if author.cautions:
        yield f"About the model: {author.cautions}"


def _observations(report: Report, sources: Sequence[Dataset]) -> list[sr.ContentItem]:
    items = []
    for seen in by_concern(report):
        left, top, right, bottom = seen.box
        place = f" Columns {left} to {right} and rows {top} to {bottom} of the upright picture."
        text = f"{seen}.{'' if seen.state == 'absent' else place}"
        items.append(_text(codes.DCM.Comment, text, sources[seen.image]))
    return [_section(codes.DCM.CADProcessingAndFindingsSummary, items)] if items else []


def _narrative(report: Report, sources: Sequence[Dataset]) -> list[sr.ContentItem]:
    """Boxes are left out: a viewer would draw them as if they marked lesions."""
    starts, name = headings(report), "Findings"
    sections: dict[Code, list[sr.ContentItem]] = {}
    for index, sentence in enumerate(report.sentences):
        name = starts.get(index, name)
        heading, concept = _SECTIONS[name]
        item = _text(concept, sentence.text, sources[sentence.image])
        sections.setdefault(heading, []).append(item)
    return [_section(heading, items) for heading, items in sections.items()]


def _views(report: Report, sources: Sequence[Dataset]) -> Iterator[sr.ContentItem]:
    for number, (view, source) in enumerate(zip(report.views, sources, strict=True), start=1):
        text = f"View {number} of {len(sources)} was {'read' if view.grid else 'not read'}."
        if is_cropped(view):
            text += f" {what_was_seen(view)}"
        yield _text(codes.DCM.ProcedureDescription, text, source)


def _section(heading: Code, items: list[sr.ContentItem]) -> sr.ContentItem:
    section = sr.ContainerContentItem(heading, False, relationship_type="CONTAINS")
    section.ContentSequence = sr.ContentSequence(items)
    return section


def _text(concept: Code, text: str, source: Dataset | None = None) -> sr.ContentItem:
    item = sr.TextContentItem(concept, printable(text), "CONTAINS")
    if source is not None:
        image = sr.ImageContentItem(
            codes.DCM.SourceImageForImageProcessingOperation,
            source.SOPClassUID,
            source.SOPInstanceUID,
            relationship_type="INFERRED FROM",
        )
        item.ContentSequence = sr.ContentSequence([image])
    return item
