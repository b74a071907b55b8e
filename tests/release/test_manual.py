"""The manual's commands and the example files really work.

A `console` block holds commands, and a `python` block a script; a page's blocks share one folder.
A block of any language whose first line is `# file: NAME` is written to NAME there, and is not run.
`sh` and `py` blocks are for what needs hardware, a cluster or the reader's own files.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILE = re.compile(r"# file: (\S+)\n")
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def commands(language, text):
    if FILE.match(text):
        return []
    if language == "python":
        return [[sys.executable, "-c", text]]
    lines = text.replace("\\\n", " ").splitlines() if language == "console" else []
    return [["bash", "-o", "pipefail", "-c", line[2:]] for line in lines if line.startswith("$ ")]


def runnable(page):
    return any(commands(*block) for block in BLOCK.findall(page.read_text()))


def succeed(command, folder):
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


def follow(page, folder):
    """Does what a reader of the page would, from top to bottom."""
    for language, text in BLOCK.findall(page.read_text()):
        if named := FILE.match(text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text)
        for command in commands(language, text):
            succeed(command, folder)


def test_a_pages_files_are_written_in_their_turn_and_not_run(tmp_path):
    blocks = [
        ("python", "# file: code/a.py\nraise SystemExit(1)"),
        ("yaml", "# file: a.yaml\nsteps: 1"),
        ("console", "$ cp a.yaml first.yaml"),
        ("yaml", "# file: a.yaml\nsteps: 2"),
    ]
    (page := tmp_path / "page.md").write_text("".join(f"```{kind}\n{text}\n```\n" for kind, text in blocks))
    follow(page, tmp_path)
    assert "SystemExit" in (tmp_path / "code/a.py").read_text()
    assert yaml.safe_load((tmp_path / "first.yaml").read_text()) == {"steps": 1}
    assert yaml.safe_load((tmp_path / "a.yaml").read_text()) == {"steps": 2}


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_every_command_and_script_of_a_page_succeeds(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    follow(page, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.yaml")), ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path):
    """Briefly; the examples in folders have tests of their own."""
    short = []
    for name in yaml.safe_load(example.read_text())["runs"]:
        keys = ["seeds=[1]", "train.steps=2000", "evaluate.episodes=1", "gate=null"]
        short += [f"runs.{name}.{key}" for key in keys]
    succeed(["rollwright", "run", str(example), *short], tmp_path)


@pytest.mark.slow
def test_the_experiment_in_the_readme_passes_its_gate(tmp_path):
    first = next(text for kind, text in BLOCK.findall((ROOT / "README.md").read_text()) if kind == "yaml")
    (tmp_path / "readme.yaml").write_text(first)
    succeed(["rollwright", "run", "readme.yaml"], tmp_path)


def test_the_manual_stays_within_26_000_words():
    """Counted as `wc -w` does. To make room, move what only a maintainer needs into the code beside it."""
    pages = [page for page in PAGES if not page.is_relative_to(ROOT / "examples")]
    assert sum(len(page.read_text().split()) for page in pages) <= 26_000


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", BLOCK.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert broken == []
