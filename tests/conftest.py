import os
import shutil
import tarfile
from pathlib import Path

import hypothesis
import pytest

import ratchet_trt
from ratchet_trt import _engine
from ratchet_trt.convert import convert, random_checkpoint, write_model
from support import VARIANTS, unavailable
from support.conformance import read_case
from support.models import TINY

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    folder = Path(os.environ.get("RATCHET_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "conformance").is_dir():
        unavailable(f"the test data is not at {folder}. Set RATCHET_DATA to its folder.")
    return folder


@pytest.fixture(scope="session")
def checkouts(shared, tmp_path_factory):
    """Each variant's conformance checkpoint, unpacked as a checkout of the authors' code."""
    folders = {variant: tmp_path_factory.mktemp(variant) for variant in VARIANTS}
    for variant, folder in folders.items():
        with tarfile.open(shared / "conformance" / variant / "checkpoint.tar.xz") as archive:
            archive.extractall(folder, filter="data")
    return folders


@pytest.fixture(scope="session", params=VARIANTS)
def case(request, shared, checkouts, tmp_path_factory):
    """A conformance case, with its checkpoint converted."""
    file = tmp_path_factory.mktemp("converted") / "model.ratchet"
    convert(checkouts[request.param], file)
    return read_case(request.param, shared / "conformance" / request.param, file)


@pytest.fixture(params=_engine.supported_kernels())
def kernels(request, monkeypatch):
    """Runs a test on each instruction set that this processor has."""
    monkeypatch.setenv("RATCHET_CPU_KERNELS", request.param)
    return request.param


@pytest.fixture(scope="session")
def tiny_checkpoint():
    return random_checkpoint(TINY)


@pytest.fixture(scope="session")
def tiny_file(tiny_checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "tiny.ratchet"
    write_model(tiny_checkpoint, path)
    return path


@pytest.fixture(scope="session")
def tiny(tiny_file):
    return ratchet_trt.load(tiny_file, backend="cpu", threads=2)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # the GPU tests do without it

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        unavailable("the page's tests need Chromium. Install it: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file. An error, a breach of its policy or a request fails the test."""
    file, faults = tmp_path / "page.html", []

    def open_page(html, viewport=None, **options):
        file.write_text(html, encoding="ascii")
        viewport = viewport or {"width": 1200, "height": 700}
        page = browser.new_page(viewport=viewport, offline=True, **options)
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url == file.as_uri() or faults.append(request))
        page.goto(file.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults


@pytest.fixture
def load_checkpoint(tmp_path):
    def load(checkpoint, saved_as="fp32", **options):
        write_model(checkpoint, tmp_path / "model.ratchet", precision=saved_as)
        return ratchet_trt.load(tmp_path / "model.ratchet", **{"backend": "cpu", **options})

    return load
