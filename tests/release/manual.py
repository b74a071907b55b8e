"""The users' manual, and the words that it shows as code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.MULTILINE | re.DOTALL)
LIST_OF_NAMES = re.compile(r"^## The public names$.*?(?=^## )", re.MULTILINE | re.DOTALL)


def text():
    pages = {ROOT / "README.md", *ROOT.glob("docs/**/*.md")} - {ROOT / "docs/architecture.md"}
    return "\n".join(page.read_text() for page in sorted(pages))


def words_in_code(text):
    return {word for code in CODE.findall(text) for word in re.findall(r"\w+", code)}
