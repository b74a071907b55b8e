"""Programs that were written against the first release work, and little has been promised since."""

import re
import shutil

import pytest

from tests.release import manual, surface, test_manual

pytestmark = pytest.mark.slow
NAME = re.compile(r"python \S*?(?:\.([a-zA-Z]\w*)|\((\w+)=.*\) keyword)")


@pytest.fixture
def released(first):
    return set((first.root / "tests/release/promised.txt").read_text().splitlines())


def test_all_that_it_promised_holds(released):
    assert len(released) > 1000 and sorted(released - set(surface.facts())) == []


@pytest.mark.parametrize("page", ["connectors", "drivers", "robot", "stats", "timing", "train"])
def test_the_scripts_of_its_manual_run(first, page, tmp_path, monkeypatch):
    monkeypatch.setitem(test_manual.ENVIRONMENT, "XDG_STATE_HOME", str(tmp_path / "state"))
    shutil.copytree(first.root / "examples", tmp_path / "examples")
    file = first.root / f"docs/{page}.md"
    assert "```python" in file.read_text()
    test_manual.follow(file, tmp_path)


def test_the_manual_uses_each_name_member_and_keyword_that_is_promised_since(released):
    text, lists = manual.LIST_OF_NAMES.subn("", manual.text())
    assert lists == 1  # to be listed is not to be used
    code = manual.words_in_code(text)
    named = filter(None, map(NAME.fullmatch, set(surface.promised()) - released))
    unused = sorted(name[0] for name in named if (name[1] or name[2]) not in code)
    assert unused == [], "Show these in the manual, or list them as internal in surface.py."
