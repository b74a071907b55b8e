"""The words that the users' manual shows as code."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.MULTILINE | re.DOTALL)


def words_in_code():
    pages = {ROOT / "README.md", *ROOT.glob("docs/**/*.md")} - {ROOT / "docs/architecture.md"}
    code = (text for page in pages for text in CODE.findall(page.read_text()))
    return {word for text in code for word in re.findall(r"\w+", text)}
