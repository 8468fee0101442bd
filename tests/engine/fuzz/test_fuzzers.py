"""A fixed number of seeded runs of each fuzzer, or $RATCHET_FUZZ_SECONDS of each."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import seeds

from support import c_library, unavailable

SECONDS = os.environ.get("RATCHET_FUZZ_SECONDS")
ACCEPTED = "An input was accepted."


def fuzz(name, write_seeds, program, runs):
    folder = c_library.ROOT / "build" / "fuzz" / name
    for part in ("corpus", "seeds"):
        shutil.rmtree(folder / part, ignore_errors=True)
        (folder / part).mkdir(parents=True)
    write_seeds(folder / "corpus", folder / "seeds")
    seeded = len(list((folder / "corpus").iterdir()))

    length = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={runs}"]
    limits = ["-timeout=25", "-malloc_limit_mb=512", "-rss_limit_mb=2048", "-print_funcs=0"]
    command = [*map(str, program), *limits]
    done = subprocess.run(
        [*command, *length, "corpus"], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    log = done.stdout.decode(errors="replace")
    print(re.sub(r"(?m)^(#\d+\s+(NEW|REDUCE|pulse)|INFO|###|\").*\n", "", log))
    assert done.returncode == 0, f"To repeat it, in {folder}: {' '.join(command)} SAVED_INPUT"
    assert len(list((folder / "corpus").iterdir())) > 2 * seeded  # it reached further than they do
    return log


def test_model_files():
    program = c_library.sanitized("address") / "fuzz_model_file"
    assert ACCEPTED in fuzz("model_files", seeds.write_models, [program], runs=5000)


def test_images():
    program = c_library.sanitized("address") / "fuzz_image"
    assert ACCEPTED in fuzz("images", seeds.write_images, [program], runs=2000)


def test_checkpoints():
    if not importlib.util.find_spec("atheris"):
        unavailable("needs atheris, which has wheels for Python 3.11 and later on x86-64.")
    script = Path(__file__).with_name("checkpoints.py")
    fuzz("checkpoints", seeds.write_checkpoints, [sys.executable, script], runs=1000)
