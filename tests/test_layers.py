"""Each folder uses only those below it. docs/architecture.md has the same orders."""

import ast
import re
from importlib.util import resolve_name

from support import ROOT

# From the bottom up. Names that share a string may not use each other.
ENGINE = ["base", "model", "text image", "backend", "cpu gpu", "cuda", "decoding", "study"]
ENGINE += ["report papers/ratchet papers/hierarchical", "loader", "guard", "runtime", "c"]
PYTHON = ["errors _engine", "base", "images", "data", "convert evidence", "report", "api scoring"]
PYTHON += ["__init__", "train services bench", "commands", "__main__"]


def uses_that_point_up(uses, layers):
    height = {name: level for level, names in enumerate(layers) for name in names.split()}
    assert {user for _, user, _ in uses} >= height.keys() - {"errors", "_engine"}
    return [
        (file, used) for file, user, used in uses if user != used and height[used] >= height[user]
    ]


def engine_sources():
    return [
        file for file in (ROOT / "engine/src").rglob("*") if file.suffix in (".h", ".cc", ".cu")
    ]


def test_the_engine():
    def folder_of(name):
        return re.match(r"(papers/)?\w+", str(name))[0]

    uses = [
        (file.name, folder_of(file.relative_to(ROOT / "engine/src")), folder_of(included))
        for file in engine_sources()
        for included in re.findall(r'#include "(\w+/.*)"', file.read_text())
    ]
    assert uses_that_point_up(uses, ENGINE) == []


def test_no_back_end_knows_of_a_paper():
    words = re.compile(
        r"hierarch|\btags?\b|patch(es)?\b(?<!dispatch)|section|impression|finding", re.I
    )
    files = [f for f in engine_sources() if {"backend", "cpu", "gpu", "cuda"} & set(f.parts[-3:])]
    assert len(files) > 50
    assert [file.name for file in files if words.search(file.read_text())] == []


def python_uses(folder, package):
    for file in (ROOT / folder).rglob("*.py"):
        parts = [*package.split("."), *file.relative_to(ROOT / folder).with_suffix("").parts]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                for name in node.names if module.startswith("ratchet_trt") else ():
                    used = f"{module}.{name.name}".split(".")[1]
                    is_layer = any(used in names.split() for names in PYTHON)
                    yield file.name, parts[1], used if is_layer else "__init__"


def test_the_python_package():
    packages = {"python/ratchet_trt": "ratchet_trt"}
    packages |= {name: f"ratchet_trt.{name}" for name in ("convert", "train")}
    uses = [use for place in packages.items() for use in python_uses(*place)]
    assert uses_that_point_up(uses, PYTHON) == []
