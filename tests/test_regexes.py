"""Python 3.11.0 to 3.11.4, Debian 12's among them, mismatch possessive groups (CPython gh-106052)."""

import ast
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src" / "keepmark"
POSSESSIVE_GROUP = re.compile(r"(?<!\\)(?:\\\\)*\)(?:[*+?]|\{[\d,]+\})\+")


def possessive_groups(source):
    constants = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    texts = (
        (node, node.value.decode("latin-1") if type(node.value) is bytes else node.value)
        for node in constants
    )
    return [node.lineno for node, text in texts if isinstance(text, str) and POSSESSIVE_GROUP.search(text)]


@pytest.mark.parametrize(
    ("source", "lines"),
    [('r"(?:a|b)*+"', [1]), ('\nrb"(a){2,}+"', [2]), ('rf"(?:{x})++"', [1]), (r'r"(?>(?:a++|\)*+)*)"', [])],
)
def test_the_search_for_possessive_groups(source, lines):
    assert possessive_groups(source) == lines


def test_no_group_is_possessive():
    """An atomic group means the same, and works: write `(?>(?:a|b)*)`."""
    paths = SOURCE.rglob("*.py")
    assert [f"{path}:{line}" for path in paths for line in possessive_groups(path.read_bytes())] == []
