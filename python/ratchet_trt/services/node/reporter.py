"""Turns each study that has gone quiet into results, or sets it aside with a reason."""

from __future__ import annotations

import logging
import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydicom import uid

from ...api.model import Model
from ...errors import BackendError, ImageError, NotChestError
from ...images import TaggedPixels, extent_of, read_view
from ...images.header import read_header, text
from ...images.isolated import run_isolated
from ...report import Report, ReportWarning
from ..dicom_output import Author, write_dicom
from .backoff import Backoff
from .spool import Spool, instance_of

MAX_VIEWS = 16
MAX_ATTEMPTS = 5
MAX_PIXELS = 256 * 10**6  # of all views, which are held together
_STUDIES_AT_A_TIME = 16  # before it looks for views that have come meanwhile
_RADIOGRAPHS = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)
_NOT_CHEST = "It is not a chest radiograph (not_chest), by its picture or its tags."
_LATE = ReportWarning(
    "late_images",
    "This study has an earlier draft. This one is only of images that arrived after it. Read both.",
)

_log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self,
        spool: Spool,
        model: Model,
        author: Author,
        options: Mapping[str, Any],
        quiet_seconds: float,
    ) -> None:
        self._spool, self._model, self._author = spool, model, author
        self._options, self._quiet_seconds = options, quiet_seconds
        # Not the files' times: after a restart, a sender may be about to retry the other view.
        self._first_seen: dict[Path, float] = {}
        self._backoff = Backoff()

    def work(self) -> bool:
        """Returns whether it got anything done."""
        if not self._backoff.is_due:
            return False
        try:
            quiet = self._quiet_studies()[:_STUDIES_AT_A_TIME]
            if quiet:
                self._spool.finish_commits()
            for study, images in quiet:
                self._attempt(study, images)
        except (OSError, sqlite3.Error) as error:
            _log.warning("The spool failed: %s. Next try in %d s.", error, self._backoff.fail())
            return False
        self._backoff.succeed()
        return bool(quiet)

    def _quiet_studies(self) -> list[tuple[str, list[Path]]]:
        studies, now = self._spool.studies(), time.monotonic()
        seen = self._first_seen = {
            image: self._first_seen.get(image, now) for views in studies.values() for image in views
        }
        return [
            (study, images)
            for study, images in studies.items()
            if now - max(seen[image] for image in images) >= self._quiet_seconds
        ]

    def _attempt(self, study: str, images: list[Path]) -> None:
        crashes = self._spool.begin_attempt(study)
        try:
            if crashes < MAX_ATTEMPTS:
                self._report(study, images)
            else:
                reason = f"The node died {crashes} times in a row while it read this study."
                self._set_aside(study, dict.fromkeys(images, reason))
        except Exception as error:
            # pydicom raises OSError for damage too, but with no errno.
            if isinstance(error, BackendError | sqlite3.Error) or getattr(error, "errno", None):
                raise  # not the study's fault
            reason = f"{type(error).__name__}: {error}"
            self._set_aside(study, {image: reason for image in images if image.exists()})
        finally:
            self._spool.end_attempt(study)

    def _report(self, study: str, images: list[Path]) -> None:
        """Whatever it leaves in the inbox comes round again."""
        reported = self._spool.reported(study)
        copies: dict[str, Path] = {}  # a later copy stays, in case the first is damaged
        for image in images:
            if instance_of(image) in reported:
                image.unlink()
                _log.info("Study %s: ignored a duplicate.", study)
            elif reason := _why_no_radiograph(image):
                self._skip(study, image, reason)
            else:
                copies.setdefault(instance_of(image), image)
        views = self._read(study, list(copies.values()))
        if not views or not (report := self._generate(study, views)):
            return
        if reported:
            report.warnings.append(_LATE)
        failed = (i for i in self._spool.failed.unread_from(study) if not _why_no_radiograph(i))
        if lost := set(map(instance_of, failed)) - reported - copies.keys():
            message = f"Written without {len(lost)} of the study's images, which could not be read."
            report.warnings.append(ReportWarning("views_ignored", message))
        files = write_dicom(report, list(views), self._author, list(views.values()))
        maps = {f"heat-map-{index + 1}.dcm": data for index, data in files.heat_maps.items()}
        self._spool.commit(list(views), {"report.dcm": files.report, **maps})
        codes = ", ".join(warning.code for warning in report.warnings) or "none"
        _log.info("Study %s: reported. Views: %d. Warnings: %s.", study, len(views), codes)

    def _read(self, study: str, images: list[Path]) -> dict[Path, TaggedPixels]:
        """Nothing, once the images that spoilt it are out of the way."""
        if len(images) > MAX_VIEWS:
            raise ImageError(f"the study has {len(images)} radiographs. The limit is {MAX_VIEWS}.")
        views, reasons = {}, {}
        for image in images:
            try:
                views[image] = run_isolated(read_view, image, _pixels_in(image))
            except ImageError as error:
                reasons[image] = str(error)
            if sum(view.pixels.size for view in views.values()) > MAX_PIXELS:
                raise ImageError(f"the study has more than {MAX_PIXELS // 10**6} megapixels.")
        self._set_aside(study, reasons)
        return {} if reasons else views

    def _generate(self, study: str, views: dict[Path, TaggedPixels]) -> Report | None:
        """None, once the views that are no chest are out of the way."""
        try:
            report = self._model.generate(list(views.values()), **self._options)
            strays = [i for i, view in zip(views, report.views, strict=True) if not view.is_chest]
            if not strays or self._options.get("strict") is False:
                return report
        except NotChestError:
            strays = list(views)
        for image in strays:
            self._skip(study, image, _NOT_CHEST)
        return None

    def _skip(self, study: str, image: Path, reason: str) -> None:
        note = self._spool.failed.keep(image, reason, skipped=True)
        _log.info("Study %s: skipped an image that is no chest radiograph. See %s", study, note)

    def _set_aside(self, study: str, reasons: dict[Path, str]) -> None:
        for image, reason in reasons.items():
            note = self._spool.failed.keep(image, reason)  # not logged: it may quote the header
            _log.warning("Study %s: an image cannot be reported, and is kept. See %s", study, note)


def _why_no_radiograph(image: Path) -> str | None:
    try:
        with image.open("rb") as file:
            header = read_header(file)
    except OSError:
        return None  # reading its pixels will give the reason
    sop_class, modality = uid.UID(text(header, "SOPClassUID")), text(header, "Modality")
    # Scanned film counts. Another program's coloured overlay must not, or the two could loop.
    is_film = (
        sop_class == uid.SecondaryCaptureImageStorage
        and modality in ("CR", "DX", "RG")
        and text(header, "PhotometricInterpretation").startswith("MONOCHROME")
    )
    if is_film or sop_class in _RADIOGRAPHS:
        return None
    return f"It is no radiograph for presentation, but {sop_class.name} of modality {modality}."


def _pixels_in(image: Path) -> int:
    with image.open("rb") as file:
        return extent_of(file).pixels
