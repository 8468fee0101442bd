"""What Prometheus sees. No label holds anything that a client chose."""

from __future__ import annotations

from collections.abc import Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from ...api.model import Model
from ...report import WARNING_CODES, Report

_STATUSES = (200, 400, 401, 403, 404, 405, 408, 413, 415, 422, 429, 500)


class Metrics:
    def __init__(self, model: Model) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("ratchet_backend", "What the model runs on.", registry=registry).info(
            {"backend": model.backend, "precision": model.precision}
        )
        Gauge(
            "ratchet_fallback", "1 if a GPU is present and a fault slows it.", registry=registry
        ).set_function(lambda: float(model.fallback is not None))
        self.uploads_held = Gauge(
            "ratchet_uploads_held", "Uploads arriving, waiting or in the engine.", registry=registry
        )
        self._requests = Counter(
            "ratchet_requests", "Uploads answered, by HTTP status.", ["status"], registry=registry
        )
        self._seconds = Histogram(
            "ratchet_request_seconds", "From a request's head to its report.", registry=registry
        )
        self._reports = Counter("ratchet_reports", "Reports written.", registry=registry)
        self._warnings = Counter(
            "ratchet_warnings", "Warnings in reports, by code.", ["code"], registry=registry
        )
        self._batch_size = Histogram(
            "ratchet_batch_size", "Studies in a batch.", buckets=(1, 2, 4, 8, 16), registry=registry
        )
        # An alert on an increase would miss the first event of a series that begins with it.
        for status in _STATUSES:
            self._requests.labels(status)
        for code in WARNING_CODES:
            self._warnings.labels(code)

    def answered(self, status: int, seconds: float) -> None:
        self._requests.labels(status).inc()
        if status == 200:
            self._seconds.observe(seconds)

    def wrote(self, batch: Sequence[Report]) -> None:
        self._batch_size.observe(len(batch))
        self._reports.inc(len(batch))
        for report in batch:
            for warning in report.warnings:
                self._warnings.labels(warning.code).inc()
