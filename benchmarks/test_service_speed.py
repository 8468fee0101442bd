"""The service against `generate_many`, on the same file. RATCHET_MODEL names another model."""

import collections
import contextlib
import os
import re
import selectors
import statistics
import time

import pytest

import ratchet_trt
from ratchet_trt.evidence.views import View
from support.images import encoded
from support.service import serving

MODEL = os.environ.get("RATCHET_MODEL", "starter")
ROUND_SECONDS = 3
CLIENTS = 48


class Clients(contextlib.ExitStack):
    """Bare sockets on one thread, so that making the load takes little of the same cores."""

    def __init__(self, service, image):
        super().__init__()
        head = f"POST /generate HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(image)}\r\n\r\n"
        self.service, self.request = service, head.encode() + image
        self.idle, self.busy = collections.deque(), self.enter_context(selectors.DefaultSelector())
        self.seconds = collections.defaultdict(list)  # of each answer, by its status

    def send(self):
        now = time.perf_counter()
        while self.idle and now - self.idle[0][1] > 3:  # before the service closes it
            self.idle.popleft()[0].close()
        client = self.idle.pop()[0] if self.idle else self.enter_context(self.service.connect())
        client.sendall(self.request)
        self.busy.register(client, selectors.EVENT_READ, (now, bytearray()))

    def collect(self, timeout=None):
        for key, _ in self.busy.select(timeout):
            client, (sent, answer) = key.fileobj, key.data
            data = client.recv(1 << 16)
            assert data, "the service closed a connection"
            answer += data
            head = re.match(rb"HTTP/1.1 (\d+).*?length: (\d+).*?\r\n\r\n", answer, re.DOTALL)
            if head and len(answer) == head.end() + int(head[2]):
                self.seconds[int(head[1])].append(time.perf_counter() - sent)
                self.busy.unregister(client)
                self.idle.append((client, time.perf_counter()))

    def wait_for(self, at_most):
        while len(self.busy.get_map()) > at_most:
            self.collect()


@pytest.fixture(scope="module")
def image(radiograph):
    return encoded(View.of(radiograph).thumbnail)


@pytest.fixture(scope="module")
def service():
    with serving("--model", MODEL) as service:
        yield service


@pytest.fixture(scope="module")
def model():
    with ratchet_trt.load(MODEL) as model:
        yield model


def engine_rate(model, image, count):
    started = time.perf_counter()
    collections.deque(model.generate_many([image] * count), maxlen=0)
    return count / (time.perf_counter() - started)


def service_rate(service, image, count):
    with Clients(service, image) as clients:
        started = time.perf_counter()
        for _ in range(count):
            clients.wait_for(CLIENTS - 1)
            clients.send()
        clients.wait_for(0)
        return len(clients.seconds[200]) / (time.perf_counter() - started)


def test_throughput(model, service, image, show):
    service_rate(service, image, 16)
    count = 16 * max(2, round(engine_rate(model, image, 32) * ROUND_SECONDS / 16))
    rounds = [
        (engine_rate(model, image, count), service_rate(service, image, count)) for _ in range(5)
    ]
    engine, served = map(statistics.median, zip(*rounds, strict=True))
    share = statistics.median(served / engine for engine, served in rounds)
    show(f"generate_many {engine:.1f} reports/s; the service {served:.1f}, or {share:.0%}")
    assert share >= 0.85


def test_ten_times_the_load(model, service, image, show):
    rate = engine_rate(model, image, 64)
    count = round(10 * rate * 2 * ROUND_SECONDS)
    with Clients(service, image) as clients:
        started = time.perf_counter()
        for number in range(count):
            clients.wait_for(500)
            clients.collect(0)
            while (early := started + number / (10 * rate) - time.perf_counter()) > 0:
                clients.collect(early)
            clients.send()
        offered = count / (time.perf_counter() - started)
        clients.wait_for(0)
        served = len(clients.seconds[200]) / (time.perf_counter() - started)
    assert clients.seconds.keys() == {200, 429}
    report, refusal = (statistics.quantiles(clients.seconds[s], n=100) for s in (200, 429))
    show(
        f"offered {offered / rate:.1f} times the engine's rate and served {served / rate:.0%} of "
        f"it; a report took {report[49] * 1000:.0f} ms, and a refusal {refusal[49] * 1000:.1f} ms "
        f"({refusal[98] * 1000:.1f} ms at the 99th percentile)"
    )
    assert refusal[49] < report[49] / 10
    assert service.get("/health").ok
    assert service.post(image).ok
