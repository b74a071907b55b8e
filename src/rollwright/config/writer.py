"""Plain values as YAML that our parser reads back unchanged."""

from __future__ import annotations

import json
import re
from typing import Any


def as_yaml(mapping: dict[str, Any], indent: str = "") -> str:
    """Not PyYAML's writer: it leaves the text `1e-3` unquoted, which we would read back as a number."""
    lines = []
    for key, value in mapping.items():
        plain = re.fullmatch(r"[A-Za-z_][\w./-]*", key)
        label = f"{indent}{key if plain else json.dumps(key, ensure_ascii=False)}:"
        if isinstance(value, dict) and value:
            lines.append(f"{label}\n{as_yaml(value, indent + '  ')}")
        else:
            lines.append(f"{label} {json.dumps(value, ensure_ascii=False)}\n")
    return "".join(lines)
