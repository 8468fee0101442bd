import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from ratchet_trt.commands.main import app


def command(*arguments, program="ratchet-trt"):
    return [Path(sys.executable).with_name(program), *map(str, arguments)]


def run_in(folder, *arguments, status=0, program="ratchet-trt"):
    """Returns standard output and standard error."""
    done = subprocess.run(command(*arguments, program=program), cwd=folder, capture_output=True)
    out, err = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, err
    assert "Traceback" not in err
    return out, err


def run(*arguments):
    """In this process, which is quicker."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
