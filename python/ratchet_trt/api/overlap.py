"""Reads the next batch of studies while the engine works on this one.

It is the engine that goes to a second thread. Reading stays with the caller, so each study is read
before the caller's iterator moves on, and that iterator may reuse one array or one file. No thread
is alive at a `yield`, so stopping early or forking there leaves nothing behind. Since the caller
only waits for the engine, Ctrl-C reaches it at once, and leaves the batch under way to end alone.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_overlapped_batches(
    items: Iterable[_Item], work: Callable[[list[_Item]], list[_Result]], size: int, ahead: bool
) -> Iterator[_Result]:
    """Yields what `work` returns for each `size` items, holding two batches at most.

    An exception from `items` comes after the results of all that preceded it. Without
    `ahead`, no item is asked for until the last batch's results are out.
    """
    failures: list[Exception] = []

    def until_failure() -> Iterator[_Item]:
        try:
            for item in items:  # noqa: UP028 - `yield from` would close the caller's generator
                yield item
        except Exception as error:
            failures.append(error)

    source = until_failure()
    batch = list(itertools.islice(source, size))
    while batch:
        results: Future[list[_Result]] = Future()
        worker = threading.Thread(
            target=_fulfil, args=(results, work, batch), name="ratchet_trt", daemon=True
        )
        worker.start()
        batch = []
        for item in source if ahead else ():
            batch.append(item)
            if len(batch) == size or results.done():
                break
        worker.join()
        yield from results.result()
        batch += itertools.islice(source, size - len(batch))
    if failures:
        raise failures.pop()


def _fulfil(
    results: Future[list[_Result]], work: Callable[[list[_Item]], list[_Result]], batch: list[_Item]
) -> None:
    try:
        results.set_result(work(batch))
    except BaseException as error:
        results.set_exception(error)
