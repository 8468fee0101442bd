import contextlib
import http.client
import os
import re
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import requests

from .commands import command
from .waiting import PATIENCE, wait_until


@dataclass
class Service:
    process: subprocess.Popen
    log: Path
    url: str

    @property
    def address(self):
        return "127.0.0.1", int(self.url.rpartition(":")[2])

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            return session.request(method, self.url + path, timeout=PATIENCE, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, data=None, path="/generate", **options):
        return self.request("POST", path, data=data, **options)

    def metric(self, name):
        line = re.search(rf"^{re.escape(name)} (.*)", self.get("/metrics").text, re.MULTILINE)
        return float(line[1]) if line else 0

    def connect(self):
        return socket.create_connection(self.address, PATIENCE)

    def begin(self, length, query=""):
        """Sends the head of an upload and no more. With no length, it is chunked."""
        framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
        client = self.connect()
        client.sendall(f"POST /generate?{query} HTTP/1.1\r\nHost: localhost\r\n".encode())
        client.sendall(f"{framing}\r\n\r\n".encode())
        return client


def answer_to(client):
    """The status, headers and body that come on a socket, which is then closed."""
    with client, http.client.HTTPResponse(client) as response:
        response.begin()
        return response.status, response.headers, response.read()


@contextlib.contextmanager
def serving(*arguments, program=None, **variables):
    """`ratchet-trt serve`, on a free port of loopback."""
    line = [*(program or command()), "serve", "--port", "0", *map(str, arguments)]
    environment = {**os.environ, "RATCHET_API_KEY": "", **variables}
    with (
        tempfile.NamedTemporaryFile() as file,
        subprocess.Popen(line, stdout=file, stderr=file, env=environment) as process,
    ):
        log = Path(file.name)

        def url():
            assert process.poll() is None, log.read_text()
            return re.search(r" at (http\S+)\n", log.read_text())

        try:
            yield Service(process, log, wait_until(url)[1])
        finally:
            process.kill()
