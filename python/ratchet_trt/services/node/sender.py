"""Delivers the outbox. A result is removed only once the archive has said that it is stored."""

from __future__ import annotations

import logging
import socket
import ssl
from pathlib import Path
from typing import cast

from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.status import code_to_category

from .backoff import Backoff
from .peers import Archive
from .spool import Spool, study_of

_FILES_AT_A_TIME = 64
_CONNECT_SECONDS = 10
_SILENT_SECONDS = 60
_ALREADY_STORED = 0x0111
_TRANSIENT = 2

_log = logging.getLogger(__name__)


class Sender:
    def __init__(
        self, spool: Spool, title: str, archive: Archive, tls: ssl.SSLContext | None
    ) -> None:
        self._spool, self._archive, self._tls = spool, archive, tls
        self._entity = AE(title)
        self._entity.connection_timeout = _CONNECT_SECONDS
        self._entity.acse_timeout = self._entity.dimse_timeout = _SILENT_SECONDS
        for sop_class in (uid.BasicTextSRStorage, uid.SecondaryCaptureImageStorage):
            for syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian):
                self._entity.add_requested_context(sop_class, syntax)
        # What the archive refuses waits apart, so that it never holds up the rest.
        self._refused: set[Path] = set()
        self._outage, self._refusals = Backoff(), Backoff()

    def work(self) -> bool:
        """Returns whether it got anything done."""
        if not self._outage.is_due:
            return False
        if self._refusals.is_due:
            self._refused.clear()
        waiting = self._spool.results()
        if not waiting:
            self._refusals.succeed()
        if not (due := [file for file in waiting if file not in self._refused]):
            return False
        try:
            self._deliver(due[:_FILES_AT_A_TIME])
        except (OSError, UnicodeError) as error:  # the latter for a malformed host name
            message = "Cannot deliver to %s: %s. Waiting: %d. Next try in %d s."
            _log.warning(message, self._archive, error, len(waiting), self._outage.fail())
            return False
        self._outage.succeed()
        return True

    def _deliver(self, files: list[Path]) -> None:
        association = self._associate()
        reasons = set()
        for file in files:
            if reason := _store(association, file):
                self._refused.add(file)
                reasons.add(reason)
            else:
                self._spool.delivered(file)
                _log.info("Study %s: delivered %s.", study_of(file.parent), file.name)
            if not association.is_established:
                break
        association.release()
        if reasons:
            if self._refusals.is_due:
                self._refusals.fail()
            message = "%s did not take every result: %s. Kept for another try: %d."
            _log.warning(message, self._archive, ", ".join(sorted(reasons)), len(self._refused))

    def _associate(self) -> Association:
        archive, faults = self._archive, _ConnectionFaults()
        logging.getLogger("pynetdicom.transport").addHandler(faults)
        try:
            association = self._entity.associate(
                archive.host,
                archive.port,
                ae_title=archive.title,
                tls_args=(self._tls, archive.host) if self._tls else None,
                evt_handlers=[(evt.EVT_CONN_OPEN, _tune_socket)],
            )
        finally:
            logging.getLogger("pynetdicom.transport").removeHandler(faults)
        if association.is_established:
            return association
        if association.is_rejected:
            raise ConnectionError(_why_rejected(cast(A_ASSOCIATE, association.acceptor.primitive)))
        if association.rejected_contexts:
            raise ConnectionError("it takes neither Basic Text SR nor Secondary Capture")
        raise ConnectionError(faults.last or "it hung up or is silent. Check its TLS settings")


def _why_rejected(answer: A_ASSOCIATE) -> str:
    is_busy = answer.result == _TRANSIENT
    advice = "It is busy for now" if is_busy else "Check both AE titles in its settings"
    return f"it rejects the call ({answer.reason_str}). {advice}"


class _ConnectionFaults(logging.Handler):
    """pynetdicom tells only its log why it could not connect. No patient is involved by then."""

    last = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.last = record.getMessage().partition("TCP Initialisation Error: ")[2] or self.last


def _tune_socket(event: evt.Event) -> None:
    if (transport := event.assoc.dul.socket) and transport.socket:
        transport.socket.settimeout(_SILENT_SECONDS)  # or a stalled archive blocks for ever
        transport.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _store(association: Association, file: Path) -> str | None:
    """Why the archive does not have the file, if it has not."""
    try:
        status = association.send_c_store(file).get("Status")
    except ValueError:
        return f"it takes no {'Basic Text SR' if file.stem == 'report' else 'Secondary Capture'}"
    except Exception as error:  # a file damaged on disk, or a connection that has just closed
        return f"{type(error).__name__} for {file}"
    if status is None:
        return "it did not answer"
    if status == _ALREADY_STORED or code_to_category(status) in ("Success", "Warning"):
        return None
    return f"status 0x{status:04X}"
