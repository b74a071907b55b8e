"""The manual's commands and the example files really work.

A `console` block holds commands, and a `python` block a script; a page's blocks share one folder.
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
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ENVIRONMENT = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def runnable(page):
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            yield [sys.executable, "-c", text]
        elif language == "console":
            lines = text.replace("\\\n", " ").splitlines()
            yield from (["bash", "-o", "pipefail", "-c", line[2:]] for line in lines if line.startswith("$ "))


def succeed(command, folder):
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}\n{done.stderr}"


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(runnable(page))], ids=lambda page: page.name)
def test_every_command_and_script_of_a_page_succeeds(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for command in runnable(page):
        succeed(command, tmp_path)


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
