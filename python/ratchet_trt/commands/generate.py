"""`ratchet-trt generate`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from .._atomic import replacing
from ..errors import ImageError
from ..loading import load
from ..report import DRAFT_NOTICE, Report
from .common import (
    BackendOption,
    DeviceOption,
    EnginesOption,
    JsonOption,
    PrecisionOption,
    ThreadsOption,
    complain,
    reporting,
    say,
)


def generate(
    inputs: Annotated[
        list[Path], typer.Argument(readable=False, help="Images, or folders of them.")
    ],
    model: Annotated[str, typer.Option(help="A .ratchet file or a bundled model.")] = "starter",
    backend: BackendOption = "auto",
    precision: PrecisionOption = "auto",
    threads: ThreadsOption = None,
    device: DeviceOption = 0,
    engines: EnginesOption = None,
    max_tokens: Annotated[int, typer.Option(help="The longest report, in tokens.")] = 128,
    min_tokens: Annotated[int, typer.Option(help="The shortest report, in tokens.")] = 0,
    as_json: JsonOption = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", file_okay=False, help="Write one file per image here."),
    ] = None,
) -> None:
    """Write a draft report for each image."""
    with (
        reporting(),
        load(
            model,
            backend=backend,
            precision=precision,
            device=device,
            threads=threads,
            engines=engines,
        ) as loaded,
    ):
        files, failures = _find_files(inputs, output)
        results = loaded.generate_many(
            files, errors="return", max_tokens=max_tokens, min_tokens=min_tokens
        )
        if not as_json:
            complain(DRAFT_NOTICE)
        for (file, name), result in zip(files.items(), results, strict=True):
            if isinstance(result, ImageError):
                failures += 1
                complain(f"error: {result}")
                if as_json and output is None:
                    say(json.dumps({"input": str(file), "error": str(result)}))
            elif output is None:
                heading = f"==> {file} <==\n" if len(files) > 1 and not as_json else ""
                say(heading + _render(file, result, as_json))
            else:
                target = output / f"{name}.{'json' if as_json else 'txt'}"
                failures += not _save(_render(file, result, as_json), target)
    raise typer.Exit(1 if failures else 0)


def _render(file: Path, report: Report, as_json: bool) -> str:
    if as_json:
        return json.dumps({"input": str(file), **report.to_dict()})
    for warning in report.warnings:
        complain(f"warning: {file}: {warning.message}")
    return report.text


def _save(text: str, target: Path) -> bool:
    try:
        with replacing(target) as partial:
            partial.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        complain(f"error: {target}: cannot be written: {error.strerror}.")
        return False
    return True


def _find_files(inputs: list[Path], output: Path | None) -> tuple[dict[Path, Path], int]:
    """Each file with its path below the inputs' common folder, and how many inputs gave none.

    That path is the same only for the same file, so no report can overwrite another's.
    """
    files: dict[Path, Path] = {}
    failures = 0
    root = os.path.commonpath(
        [_real(path if os.path.isdir(path) else path.parent) for path in inputs]
    )
    for path in inputs:
        found = list(_walk(path, output)) if os.path.isdir(path) else [path]
        if not found:
            complain(f"error: {path}: the folder holds no files.")
            failures += 1
        files |= {file: (_real(file.parent) / file.name).relative_to(root) for file in found}
    return files, failures


def _walk(folder: Path, output: Path | None) -> Iterator[Path]:
    """Skips hidden files and earlier reports. Yields what it cannot enter, to get a reason."""
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError:
        yield folder
        return
    for entry in entries:
        is_output = output is not None and _real(entry).is_relative_to(_real(output))
        if os.path.isdir(entry) and not entry.is_symlink():
            yield from _walk(entry, output)
        elif os.path.exists(entry) and not entry.is_file():
            complain(f"warning: {entry}: skipped, since it is a link to a folder or not a file.")
        elif not (is_output and entry.suffix in (".txt", ".json")):
            yield entry


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
