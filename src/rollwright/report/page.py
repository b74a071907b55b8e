"""Putting the page together."""

from __future__ import annotations

import importlib.util
import os
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from rollwright import __version__
from rollwright.compare import display, wording
from rollwright.compare.comparison import Comparison, compare_paths
from rollwright.compare.folders import read_folder
from rollwright.compare.runs import Folder
from rollwright.compare.settings import facts
from rollwright.errors import UsageError
from rollwright.files import write_whole
from rollwright.imports import require
from rollwright.report.curves import curve_panels, overview
from rollwright.report.entries import RunEntry
from rollwright.report.episodes import MOST_SUBTASKS, episode_panels, most_wanted, timeline_panels
from rollwright.report.estimates import caveats, difference_axis, estimate_plots
from rollwright.report.rig import rig_panels
from rollwright.report.scores import level
from rollwright.report.slots import slot_panels
from rollwright.report.suites import suite_panels
from rollwright.report.timers import timer_panels
from rollwright.report.trials import trial_panels
from rollwright.report.verdicts import compared_banner, gate_banner, gate_verdicts, whole_experiment
from rollwright.report.viewer.library import Library, embed
from rollwright.results.experiment import is_experiment
from rollwright.results.records import DamagedError, read_record, read_stored
from rollwright.text import printable
from rollwright.timing.tree import format_duration
from rollwright.trials import wording as trial_wording

MOST_CHARACTERS = 2_000  # of any one piece of users' text
MOST_FILE_CHARACTERS = 200_000
_SCRIPTS = ("page.js", "viewer-camera.js", "viewer-plots.js", "viewer.js", "episodes.js", "trials.js")


def write_report(
    source: Path, out: Path | None = None, baseline: Path | None = None, episodes: str | None = None
) -> Path:
    """Write the page for an output folder, a trainer's logs, the JSON file of a comparison, or a dataset."""
    templates = _templates()
    if _is_dataset(source):
        if baseline:
            raise UsageError(f"{source} is a dataset, and only runs can be compared with a --baseline")
        from rollwright.report.dataset import dataset_page  # it needs the `data` extra

        template, contents = "dataset.html", dataset_page(source, episodes)
    elif episodes is not None:
        raise UsageError(f"--episodes needs a dataset, such as DIR/runs/<run>/seed-<n>/dataset; got {source}")
    else:
        template, contents = "page.html", _runs_page(source, baseline)
    if out is None:  # a dataset, or another trainer's folder, is not ours to write in
        name = "comparison.html" if contents.get("comparison") else "report.html"
        out = source / name if is_experiment(source) else Path(name)
    render = partial(templates.get_template(template).render, contents, out=out)
    page = render(viewers={})
    if wanted := most_wanted(contents["episodes"]):
        page = render(viewers=embed(wanted, out, len(page.encode(errors="backslashreplace")), _script_json))
    write_whole(out, page.lstrip())
    return out


def _is_dataset(path: Path) -> bool:
    return os.path.lexists(path / "meta" / "info.json")


def _script_json(value: Any) -> str:
    """JSON in ASCII that can't end its script element."""
    to_json = require("jinja2.utils", "report").htmlsafe_json_dumps
    return to_json(value, **_templates().policies["json.dumps_kwargs"])


def _runs_page(source: Path, baseline: Path | None) -> dict[str, Any]:
    """What page.html is filled with."""
    plotly = _plotly_script()
    comparison = compare_paths(baseline, source) if baseline else _stored_comparison(source)
    if comparison:
        sides = {"baseline": comparison.baseline, "candidate": comparison.candidate}
        pairs = {run.name: (run.baseline, run.candidate) for run in comparison.runs}
        pairs |= {name: (None, comparison.candidate.runs[name]) for name in comparison.added}
        entries = [
            RunEntry(replace(sides[side].runs[run.name], name=name), sides[side], side, run)
            for name, pair in pairs.items()
            for side, run in zip(sides, pair, strict=True)
            if run
        ]
    else:
        sides = {"": read_folder(source)}
        entries = [RunEntry(run, sides[""]) for run in sides[""].runs.values()]
    verdicts = [verdict for side, folder in sides.items() for verdict in gate_verdicts(folder, side)]
    curves, episodes = curve_panels(entries), episode_panels(entries, Library())
    return {
        "title": _title(*sides.values()),
        "banner": compared_banner(comparison) if comparison else gate_banner(sides[""], verdicts),
        "comparison": comparison,
        "verdicts": verdicts,
        "suites": [p for side, folder in sides.items() for p in suite_panels(whole_experiment(folder), side)],
        "curves": curves,
        "overview": None if comparison else overview(curves),
        "estimates": estimate_plots(entries),
        "caveats": caveats(entries),
        "slots": slot_panels(entries),
        "rigs": rig_panels(entries),
        "timers": timer_panels(entries),
        "episodes": episodes,
        "trials": trial_panels(entries, episodes),
        "timelines": timeline_panels(entries),
        "setups": {side: _setup(folder) for side, folder in sides.items()},
        "plotly": plotly,
    }


def _stored_comparison(source: Path) -> Comparison | None:
    """The file names its folders, and the page needs their curves and episodes, so it compares them anew."""
    stored = read_record(source) if source.suffix == ".json" and source.is_file() else None
    if stored is None:
        return None
    baseline, candidate, margin = (stored.get(key) for key in ("baseline", "candidate", "margin"))
    if not (isinstance(baseline, str) and isinstance(candidate, str) and isinstance(margin, int | float)):
        raise DamagedError(source, "it is not the output of `rollwright compare --json`")
    comparison = compare_paths(Path(baseline), Path(candidate), margin)
    if (comparison.verdict, comparison.slower) != (stored.get("verdict"), stored.get("slower")):
        raise UsageError(f"{source} is out of date: {baseline} or {candidate} changed since; compare again")
    return comparison


def _title(*folders: Folder) -> str:
    names = [folder.name for folder in folders]
    if len(set(names)) < len(names):
        names = [folder.path.resolve().name for folder in folders]
    return " against ".join(reversed(names)) if len(set(names)) > 1 else folders[0].name


def _setup(folder: Folder) -> tuple[str | None, dict[str, str]]:
    """The experiment file, and the versions and hardware."""
    stored = read_stored(folder.path / "experiment.yaml") if folder.ours else None
    text = None
    if stored is not None:
        text = _shortened(stored.decode(errors="replace").replace("\r\n", "\n"), MOST_FILE_CHARACTERS)
        text = require("markupsafe", "report").escape(text)
    return text, {"folder": str(folder.path), **facts(folder.runs.values())}


def _shortened(text: str, most: int) -> str:
    return printable(text if len(text) <= most else text[:most] + "…", keep="\n\t")


def _plotly_script() -> Any:
    """Read from the package's files: importing Plotly itself would take longer than all the rest."""
    found = importlib.util.find_spec("plotly")
    package = Path(found.origin if found and found.origin else require("plotly", "report").__file__).parent
    script = (package / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
    return require("markupsafe", "report").Markup(script)


@cache
def _templates() -> Any:
    jinja2, markup = require("jinja2", "report"), require("markupsafe", "report").Markup
    assets = {
        asset.name: asset.read_text(encoding="utf-8") for asset in (files(__package__) / "assets").iterdir()
    }
    templates = jinja2.Environment(
        loader=jinja2.DictLoader(assets),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _shortened(value, MOST_CHARACTERS) if type(value) is str else value,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.globals.update(
        wording=wording,
        display=display,
        trial_wording=trial_wording,
        difference_axis=difference_axis,
        duration=lambda ms: format_duration(ms).replace(" us", " µs"),
        score_level=level,
        most_subtasks=MOST_SUBTASKS,
        version=__version__,
        style=markup(assets["page.css"] + assets["viewer.css"] + assets["trials.css"]),
        script=markup("".join(assets[name] for name in _SCRIPTS)),
    )
    return templates
