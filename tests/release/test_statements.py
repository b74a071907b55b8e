"""A rule for all tests that ruff lacks."""

import ast
from pathlib import Path

TESTS = Path(__file__).parents[1]


def joined_lines(source):
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Expr))
    return [statement.lineno for statement in statements if isinstance(statement.value, ast.Tuple)]


def test_no_statements_are_joined_by_commas():
    assert joined_lines("pair = a(), b()\na(), b()") == [2]
    files = sorted(TESTS.rglob("*.py"))
    joined = [f"{file}:{line}" for file in files for line in joined_lines(file.read_bytes())]
    assert joined == [], "Give each statement a line of its own."
