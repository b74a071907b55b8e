"""`rollwright init`: copies of the files in `starters/`."""

from __future__ import annotations

import contextlib
import os
import shlex
from pathlib import Path

from rollwright.errors import UsageError
from rollwright.files import write_whole

SCHEMA_FILE = Path(__file__).parents[1] / "experiment.schema.json"  # users' files hold this path

# Each starter's file or folder, whose name is also its copy's by default, and what to do next.
_STARTERS = {
    "experiment": ("experiment.yaml", "rollwright run {path}"),
    "teach": (
        "teach",
        "rollwright serve {path}/robot.yaml --web, and run its experiment.yaml from a second terminal",
    ),
    "lerobot": ("lerobot-arm", "follow the steps at the top of {path}/robot.yaml"),
    "gate": ("thresholds.yaml", "rollwright gate logs --config {path}"),
}


def write_starter(path: Path | None, starter: str = "experiment") -> str:
    """Write all of its files or none, and return what to tell the user. A folder may be there already."""
    name, step = _STARTERS[starter]
    source, path = Path(__file__).with_name("starters") / name, path or Path(name)
    if source.is_file():
        copies = {path: source}
    elif os.path.lexists(path) and not path.is_dir():
        raise UsageError(
            f"{path} exists and is no folder, which the {starter} starter needs; give another name"
        )
    else:
        copies = {path / file.name: file for file in sorted(source.glob("*.yaml"))}
    if taken := next(filter(os.path.lexists, copies), None):
        raise UsageError(f"{taken} exists and is never overwritten; give another name")
    _write_all({copy: _text_of(file) for copy, file in copies.items()})
    written = path if source.is_file() else f"{', '.join(copy.name for copy in copies)} into {path}"
    return f"wrote {written}; next: {step.format(path=shlex.quote(str(path)))}"


def _text_of(file: Path) -> str:
    """An experiment's first line points editors at the installed schema."""
    text = file.read_text(encoding="utf-8")
    if file.name != "experiment.yaml":
        return text
    return f"# yaml-language-server: $schema={SCHEMA_FILE.resolve().as_uri()}\n{text}"


def _write_all(texts: dict[Path, str]) -> None:
    """The files share a folder."""
    new_folders = [folder for folder in next(iter(texts)).parents if not os.path.lexists(folder)]
    try:
        for path, text in texts.items():
            write_whole(path, text)
    except BaseException:
        for remove in [*(path.unlink for path in texts), *(folder.rmdir for folder in new_folders)]:
            with contextlib.suppress(OSError):  # it was never made
                remove()
        raise
