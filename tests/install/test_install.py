"""Installs the package as users do, into a new environment outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from pydicom.data import get_testdata_file

import ratchet_trt
from support.c_library import AS_ONE_FILE

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setenv("SKBUILD_CMAKE_DEFINE", ";".join(map("=".join, AS_ONE_FILE.items())))
    # `make test` runs the optimised build, which is compiled for every GPU.
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "None")
    monkeypatch.setenv("CUDAARCHS", "87")


@pytest.fixture
def scripts(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    return tmp_path / "venv" / "bin"


def test_a_wheel_built_from_the_sdist(scripts, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"ratchet_trt/models/NOTICE.md", "ratchet_trt/train/run.py"} <= set(names)

    run(scripts / "pip", "install", wheel, cwd=tmp_path)
    radiograph = get_testdata_file("RG1_J2KI.dcm", download=False)
    printed = run(scripts / "ratchet-trt", "generate", radiograph, "--backend=cpu", cwd=tmp_path)
    assert printed == ratchet_trt.load(backend="cpu").generate(radiograph).text + "\n"
    page = f"import ratchet_trt; print(ratchet_trt.load().generate({radiograph!r}).to_html())"
    assert "<script>" in run(scripts / "python", "-c", page, cwd=tmp_path)
    assert "torch" not in run(scripts / "pip", "list", cwd=tmp_path)


def test_a_git_url_without_the_bundled_models_or_cuda(scripts, tmp_path, tiny_file):
    options = [f"--config-settings=cmake.define.RATCHET_{o}=OFF" for o in ("BUNDLE_MODELS", "CUDA")]
    run(scripts / "pip", "install", *options, f"git+{CHECKOUT.as_uri()}", cwd=tmp_path)
    assert "no GPU runtime" in run(scripts / "ratchet-trt", "info", tiny_file, cwd=tmp_path)
    generate = [scripts / "ratchet-trt", "generate", get_testdata_file("RG1_J2KI.dcm")]
    assert run(*generate, "--model", tiny_file, cwd=tmp_path).strip()
    refused = subprocess.run(generate, capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "leaves out the bundled models" in refused.stderr
