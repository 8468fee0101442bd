"""A model in another process: by pickle, and on a Ray cluster."""

import contextlib
import json
import os
import pickle
import secrets
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from ray._private.services import find_gcs_addresses

import ratchet_trt
from ratchet_trt import ModelError
from ratchet_trt.convert import write_model
from support import assert_same_report, unavailable
from support.commands import command, run_in
from support.images import dicom, dicom_bytes, encoded, phantom
from support.models import attentive
from support.waiting import PATIENCE, wait_until


def test_a_model_pickles_by_reference(tiny_file, tiny_checkpoint, tmp_path, monkeypatch):
    path = Path(shutil.copy(tiny_file, tmp_path))
    monkeypatch.chdir(tmp_path)
    model = ratchet_trt.load(path.name, backend="cpu", precision="int8", threads=1)
    monkeypatch.chdir("/")
    pickled = pickle.dumps(model)
    assert len(pickled) < 1000
    copy = pickle.loads(pickled)
    assert (copy.precision, copy.threads) == ("int8", 1)
    assert_same_report(copy.generate(phantom()), model.generate(phantom()))

    write_model(tiny_checkpoint, path, precision="fp16")
    for stale in (pickled, pickle.dumps(copy)):
        with pytest.raises(ModelError, match="not the model that was pickled"):
            pickle.loads(stale)
    model.close()
    with pytest.raises(ModelError, match="closed"):
        pickle.dumps(model)


def test_a_bundled_model_pickles_by_name():
    model = ratchet_trt.load(backend="cpu", threads=1)
    assert b".ratchet" not in pickle.dumps(model)
    assert pickle.loads(pickle.dumps(model)).card == model.card


@pytest.fixture
def private_ray(monkeypatch):
    """Keeps Ray on loopback, and away from any cluster or token of the user's."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # short, for sockets
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        for name, value in {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: a node's address is loopback
            "no_proxy": "*",
        }.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def kill_a_node(private_ray, monkeypatch):
    program = [sys.executable, "-m", "support.ray_cluster"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(program, cwd=Path(__file__).parents[1], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        monkeypatch.setenv("RAY_ADDRESS", address)
        yield lambda: print(file=cluster.stdin, flush=True)


def once_read(pipe):
    """Opens a named pipe when something reads it."""

    def attempt():
        with contextlib.suppress(OSError):
            return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)

    return wait_until(attempt)


def results(folder):
    lines = map(json.loads, (folder / "ratchet-results.jsonl").read_text().splitlines())
    journal = {line["name"]: line | {"timings": None} for line in lines}
    for name in "ab":  # pipes in one run, and files in the other
        del journal[name]["fingerprint"]
    return journal, {file.relative_to(folder): file.read_text() for file in folder.rglob("*.txt")}


def test_ray_gives_the_same_results_though_a_node_is_killed(kill_a_node, tmp_path):
    write_model(attentive(), tmp_path / "model.ratchet")
    (tmp_path / "in").mkdir()
    for seed in range(47):
        (tmp_path / f"in/{seed}.png").write_bytes(encoded(phantom(seed)))
    for seed in range(3):  # a study, of which one view is damaged
        view = dicom_bytes(dicom(phantom(seed), StudyInstanceUID="1.2.3"))
        (tmp_path / f"in/{seed}.dcm").write_bytes(view if seed else view[:-99])
    shutil.copytree(tmp_path / "in", tmp_path / "more", ignore=shutil.ignore_patterns("*.dcm"))
    # Each node stops at a pipe, in the middle of the archive and of a batch.
    pipes, image = [tmp_path / "a", tmp_path / "b"], encoded(phantom())
    for pipe in pipes:
        os.mkfifo(pipe)
    arguments = ["generate", "in", "a", "more", "b", "--model", "model.ratchet", "--backend", "cpu"]
    arguments += ["--temperature", 1, "--seed", 1, "--max-tokens", 20]

    with subprocess.Popen(command(*arguments, "--ray", "-o", "ray"), cwd=tmp_path) as run:
        try:
            ends = {once_read(pipe): pipe for pipe in pipes}
            kill_a_node()
            broken = select.poll()
            for end in ends:
                broken.register(end, select.POLLERR)
            ((lost, _),) = broken.poll(1000 * PATIENCE)
            (kept,) = ends.keys() - {lost}
            os.close(lost)
            with os.fdopen(kept, "wb") as file:
                file.write(image)
            with os.fdopen(once_read(ends[lost]), "wb") as file:
                file.write(image)
            assert run.wait(PATIENCE) == 1
        finally:
            run.kill()

    for pipe in pipes:
        pipe.unlink()
        pipe.write_bytes(image)
    run_in(tmp_path, *arguments, "--threads", 1, "-o", "alone", status=1)
    assert results(tmp_path / "ray") == results(tmp_path / "alone")
    assert len(results(tmp_path / "ray")[1]) == 98

    # This link leads to an image only in the command's own process, as if it were not shared.
    (tmp_path / "own").symlink_to("/dev/stdin")
    again = command(*arguments, "own", "--ray", "-o", "ray")
    with pipes[0].open("rb") as own:
        err = subprocess.run(again, cwd=tmp_path, stdin=own, capture_output=True, text=True).stderr
    assert "94 kept from an earlier run" in err
    assert "own: is missing or different on" in err


def test_ray_is_never_started(private_ray, tiny_file, tmp_path):
    if find_gcs_addresses():
        unavailable("a Ray cluster runs on this machine, and the test would join it.")
    _, err = run_in(tmp_path, "generate", "a", "--model", tiny_file, "--ray", status=1)
    assert "no Ray cluster was found" in err
