"""One run of `generate`, which gives every input a report or a reason."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ..api.model import Model
from ..base.terminal import complain, say
from ..errors import ImageError
from ..evidence.plain_text import assessment_lines
from ..report import Report, ReportWarning
from .cluster import Cluster
from .dicom_results import REPORT, DicomResults
from .progress import Progress
from .results import ResultFolder, fingerprint
from .studies import Inputs

_NOT_CHEST = "is not a chest radiograph, so the report of its study says nothing of it."
_SKIPPED = "skipped, since it is a link to a folder or not a file."


@dataclass(frozen=True)
class _Reported:
    report: Report
    views: list[Path]


_Outcome: TypeAlias = "_Reported | str"  # or else the reason


@dataclass
class Batch:
    model: Model
    options: Mapping[str, Any]
    inputs: Inputs
    as_json: bool
    as_html: bool
    cluster: Cluster | None = None
    dicom: DicomResults | None = None
    add_row: Callable[[list[Path], Mapping[str, Any]], None] | None = None  # to a worklist
    counts: Counter[str] = field(default_factory=Counter)
    started: float = field(default_factory=time.monotonic)

    def print(self, studies: list[list[Path]]) -> None:
        """Goes in the order of the files, wherever the other views of a study lie."""
        self._note_unread()
        files = [file for file in self.inputs.names if file not in self.inputs.skipped]
        outcomes, waiting = self._outcomes(studies), dict[Path, str | None]()
        with Progress("Writing reports", len(files)) as progress:
            for file in files:
                study = {} if file in waiting else next(outcomes)
                progress.clear()
                self._list(study)
                for view, outcome in study.items():
                    self._note(view, outcome)
                    waiting[view] = self._printed(view, outcome, has_heading=len(files) > 1)
                if (text := waiting.pop(file)) is not None:
                    say(text)
                progress.advance()

    def save(self, studies: list[list[Path]], folder: ResultFolder, settings: object) -> None:
        """Passes over each study that an earlier run with these `settings` has finished."""
        self._note_unread()
        names = self.inputs.names
        for file in sorted(self.inputs.skipped):
            folder.save_reason(names[file], {"input": str(file), "skipped": _SKIPPED})
        pending: dict[str, list[Path]] = {}
        for views in studies:
            key = fingerprint(settings, views)  # before reading, in case a file changes meanwhile
            suffixes = self._suffixes() + ([REPORT] if self.dicom else [])
            if all(folder.holds(names[view], key, suffixes) for view in views):
                self.counts["kept from an earlier run"] += len(views)
                if self.add_row:
                    self.add_row(views, folder.record(names[views[0]]))
                for view in () if self.as_json else views:
                    for message in folder.warnings(names[view]):
                        complain(f"warning: {view}: {message}")
            else:
                pending[key] = views
        with Progress("Writing reports", sum(map(len, pending.values()))) as progress:
            for key, outcomes in zip(pending, self._outcomes(list(pending.values())), strict=True):
                progress.clear()
                self._list(outcomes)
                for file, outcome in outcomes.items():
                    self._note(file, self._save_one(file, outcome, folder, key))
                progress.advance(len(outcomes))

    def summary(self, studies: list[list[Path]]) -> str:
        counts = {"reported": 0, "failed": 0, **self.counts}
        warned = counts.pop("warned", 0)
        if left := len(self.inputs.names) - sum(counts.values()):
            counts["not reached"] = left
        parts = [f"{count} {label}" for label, count in counts.items()]
        parts[0] += f" ({warned} with warnings)" if warned else ""
        files, seconds = len(self.inputs.names), time.monotonic() - self.started
        return (
            f"{files} {'file' if files == 1 else 'files'} in {len(studies)} "
            f"{'study' if len(studies) == 1 else 'studies'}, {seconds:.1f} s: {', '.join(parts)}."
        )

    def _outcomes(self, studies: list[list[Path]]) -> Iterator[dict[Path, _Outcome]]:
        if self.cluster:
            results = self.cluster.generate_many(studies, self.options)
        else:
            results = self.model.generate_many(studies, errors="return", **self.options)
        for views, result in zip(studies, results, strict=True):
            if isinstance(result, Report):
                yield dict.fromkeys(views, _Reported(result, views)) | self._strays(result, views)
            else:
                yield dict.fromkeys(views, str(result)) | self._salvage(views)

    def _list(self, study: Mapping[Path, _Outcome]) -> None:
        """One row for its report, or else for its first error."""
        if self.add_row and study:
            reported = [file for file, outcome in study.items() if isinstance(outcome, _Reported)]
            first = next(iter(reported or study))
            self.add_row(list(study), _record(first, study[first]))

    def _strays(self, report: Report, views: list[Path]) -> dict[Path, _Outcome]:
        """What is no chest must not be filed under the chest's report."""
        if self.options.get("strict") is False:
            return {}
        seen = zip(views, report.views, strict=True)
        return {file: f"{file}: {_NOT_CHEST}" for file, view in seen if not view.is_chest}

    def _salvage(self, views: list[Path]) -> dict[Path, _Outcome]:
        """Reports on what can be read of a study that failed, and says what is missing."""
        if len(views) == 1 or self.options.get("strict"):
            return {}
        outcomes: dict[Path, _Outcome] = {}
        for view in views:
            try:
                self.model.preprocess(view)
            except ImageError as error:
                outcomes[view] = str(error)
        good = [view for view in views if view not in outcomes]
        if not outcomes or not good:
            return outcomes
        message = f"Written without {', '.join(map(str, outcomes))}, which could not be read."
        (rest,) = self._outcomes([good])
        if isinstance(outcome := rest[good[0]], _Reported):
            outcome.report.warnings.append(ReportWarning("views_ignored", message))
        return outcomes | rest

    def _printed(self, file: Path, outcome: _Outcome, has_heading: bool) -> str | None:
        if self.as_json:
            return json.dumps(_record(file, outcome))
        if isinstance(outcome, str):
            return None
        if self.as_html:
            return self._render(file, outcome, ".html") if file == outcome.views[0] else None
        report = outcome.report  # its notice and warnings go to standard error
        text = report.text or "\n".join(map(str, report.observations))
        return (f"==> {file} <==\n" if has_heading else "") + _with_assessment(text, report)

    def _save_one(self, file: Path, outcome: _Outcome, folder: ResultFolder, key: str) -> _Outcome:
        name = self.inputs.names[file]
        if isinstance(outcome, _Reported):
            texts = {suffix: self._render(file, outcome, suffix) for suffix in self._suffixes()}
            try:
                more, fault = self._as_dicom(file, outcome)
                folder.save(name, key, _record(file, outcome), {**texts, **more})
                return fault or outcome
            except OSError as error:
                outcome = f"{file}: its report cannot be written: {error.strerror}."
        folder.save_reason(name, _record(file, outcome))
        return outcome

    def _as_dicom(self, file: Path, outcome: _Reported) -> tuple[dict[str, bytes], str | None]:
        """The files, or why there are none. The input still gets the other forms."""
        try:
            return self.dicom.files(file, outcome.report, outcome.views) if self.dicom else {}, None
        except ImageError as error:
            return {}, str(error)

    def _suffixes(self) -> list[str]:
        return [".json" if self.as_json else ".txt", *([".html"] if self.as_html else [])]

    def _render(self, file: Path, outcome: _Reported, suffix: str) -> str:
        if suffix == ".html":
            return outcome.report.to_html(title=str(self.inputs.names[file]))
        if suffix == ".json":
            return json.dumps(_record(file, outcome))
        return _with_assessment(outcome.report.to_text(), outcome.report)

    def _note(self, file: Path, outcome: _Outcome) -> None:
        if isinstance(outcome, str):
            self.counts["failed"] += 1
            complain(f"error: {outcome}")
            return
        self.counts.update(reported=1, warned=int(bool(outcome.report.warnings)))
        for warning in () if self.as_json else outcome.report.warnings:
            complain(f"warning: {file}: {warning.message}")

    def _note_unread(self) -> None:
        for folder in self.inputs.empty_folders:
            complain(f"error: {folder}: the folder holds no files.")
        for file in sorted(self.inputs.skipped):
            self.counts["skipped"] += 1
            complain(f"warning: {file}: {_SKIPPED}")


def _with_assessment(text: str, report: Report) -> str:
    lines = assessment_lines(report)
    return "\n".join([text, "", *lines]) if lines else text


def _record(file: Path, outcome: _Outcome) -> dict[str, Any]:
    if isinstance(outcome, str):
        return {"input": str(file), "error": outcome}
    return {"input": str(file), "views": list(map(str, outcome.views)), **outcome.report.to_dict()}
