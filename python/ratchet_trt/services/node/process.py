"""Running the node as a process: its loop, how it stops, and what it may print."""

from __future__ import annotations

import contextlib
import logging
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import Future

from pynetdicom import _config
from pynetdicom.dul import DULServiceProvider

from ...errors import RatchetError
from .reporter import Reporter
from .sender import Sender

_POLL_SECONDS = 0.2

_log = logging.getLogger(__name__)


def work_for_ever(reporter: Reporter, sender: Sender) -> None:
    """The sender has a thread of its own, so that a slow archive holds up no report."""
    sending: Future[None] = Future()

    def send() -> None:
        try:
            while True:
                _work_or_rest(sender)
        except BaseException as error:
            sending.set_exception(error)

    threading.Thread(target=send, name="sender", daemon=True).start()
    while not sending.done():
        _work_or_rest(reporter)
    sending.result()


def _work_or_rest(worker: Reporter | Sender) -> None:
    if not worker.work():
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    """Ends at SIGTERM or Ctrl-C, at once: the spool is sound at every instant."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        _log.info("Stopped.")
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        for thread in threading.enumerate():  # each open connection would keep the process alive
            if isinstance(thread, DULServiceProvider) and thread.socket:
                thread.kill_dul()
                thread.socket.close()


@contextlib.contextmanager
def discreetly() -> Iterator[None]:
    """The DICOM libraries quote patient details in their logs, warnings and exceptions."""
    _config.LOG_HANDLER_LEVEL = "none"
    for name in ("pydicom", "pynetdicom", "highdicom"):
        logging.getLogger(name).propagate = False
        logging.getLogger(name).addHandler(logging.NullHandler())
    warnings.simplefilter("ignore")
    threading.excepthook = lambda fault: _log.error("A connection met %s.", _where(fault.exc_value))
    try:
        yield
    except (RatchetError, OSError):
        raise
    except Exception as error:
        raise RatchetError(f"the node met {_where(error)}. The spool is intact.") from None


def _where(error: BaseException | None) -> str:
    frames = traceback.extract_tb(error.__traceback__ if error else None)
    return " in ".join([type(error).__name__, *(f"{f.name}:{f.lineno}" for f in frames[::-1])])
