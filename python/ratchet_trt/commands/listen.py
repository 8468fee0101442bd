"""`ratchet-trt listen`."""

from __future__ import annotations

import contextlib
import enum
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..api.loading import find_model
from ..base.program import reporting
from ..base.terminal import complain
from .extras import require_extra
from .options import (
    Hardware,
    MaxTokensOption,
    ModelOption,
    SecondReaderOption,
    with_hardware,
)

if TYPE_CHECKING:
    from ssl import SSLContext


class Direction(enum.Enum):
    BOTH = "both"
    INCOMING = "incoming"
    OUTGOING = "outgoing"


@with_hardware
def listen(
    hardware: Hardware,
    model: ModelOption,
    port: Annotated[int, typer.Option(min=0, max=65535, help="To listen on. 0 takes a free one.")],
    spool: Annotated[
        Path, typer.Option(file_okay=False, help="Keeps images and results until delivery.")
    ],
    send_to: Annotated[str, typer.Option(metavar="AE@HOST:PORT", help="The archive.")],
    quiet_seconds: Annotated[
        float, typer.Option(help="A study is whole after this long with no new image.")
    ] = 10,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    ae_title: Annotated[str, typer.Option(help="What the node calls itself.")] = "RATCHET",
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="AE[@IP]", help="Answer only these callers. Repeat it for each."),
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="The node's certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="That certificate's key.")] = None,
    tls_ca: Annotated[Path | None, typer.Option(help="The certificates to trust.")] = None,
    tls: Annotated[
        Direction | None,
        typer.Option(help="Where to use TLS.", show_default="both, with the files"),
    ] = None,
    second_reader: SecondReaderOption = None,
    max_tokens: MaxTokensOption = None,
    max_failed_mb: Annotated[
        int, typer.Option(min=1, help="The most that the spool keeps of unreported images.")
    ] = 10_000,
    no_strict: Annotated[
        bool, typer.Option("--no-strict", help="Report even on what is no chest radiograph.")
    ] = False,
) -> None:
    """Be a DICOM node: take in radiographs, and send their draft reports to an archive."""
    from ..services.node import peers

    with reporting(), contextlib.ExitStack() as stack:
        if not 0 <= quiet_seconds < math.inf:
            raise ValueError(f"--quiet-seconds must be 0 or more, but got {quiet_seconds}.")
        title, archive = peers.ae_title(ae_title), peers.Archive.parse(send_to)
        callers = [peers.Caller.parse(text) for text in allow or ()]
        incoming, outgoing = _tls_contexts(tls, tls_cert, tls_key, tls_ca)
        peers.check_exposure(host, callers, has_tls=incoming is not None)

        require_extra("listen", "listen")
        from ..services.dicom_output import Author
        from ..services.node.process import discreetly, until_stopped, work_for_ever
        from ..services.node.receiver import receiving
        from ..services.node.reporter import Reporter
        from ..services.node.sender import Sender
        from ..services.node.spool import Spool

        stack.enter_context(until_stopped())
        loaded = hardware.load(model, second_reader)
        options: dict[str, Any] = {"max_tokens": max_tokens, "strict": False if no_strict else None}
        stack.enter_context(loaded).generate_many([], **options)  # checks them
        author = Author.of(loaded, find_model(model))
        os.umask(0o077)
        folder = stack.enter_context(contextlib.closing(Spool(spool, max_failed_mb * 10**6)))
        if failed := len(folder.failed.unread_from("*")):
            where = folder.failed.folder
            complain(f"warning: {where} holds images that were not reported: {failed}.")
        stack.enter_context(discreetly())
        port = stack.enter_context(receiving(folder, title, (host, port), callers, incoming))
        complain(
            f"Listening as {title} on {host} port {port}. {author} ({loaded.backend}, "
            f"{loaded.precision}) reports to {archive}."
        )
        work_for_ever(
            Reporter(folder, loaded, author, options, quiet_seconds),
            Sender(folder, title, archive, outgoing),
        )


def _tls_contexts(
    where: Direction | None, certificate: Path | None, key: Path | None, authorities: Path | None
) -> tuple[SSLContext | None, SSLContext | None]:
    """For incoming and for outgoing connections."""
    from ..services.node.peers import tls_context

    if not any((where, certificate, key, authorities)):
        return None, None
    if not (certificate and key and authorities):
        raise ValueError("TLS needs all of --tls-cert, --tls-key and --tls-ca.")
    files = (certificate, key, authorities)
    return (
        None if where is Direction.OUTGOING else tls_context(*files, server=True),
        None if where is Direction.INCOMING else tls_context(*files, server=False),
    )
