"""Before 3.11.5, Python mismatches a possessive group whose last round fails part way (gh-106052)."""

import pkgutil
import re
from importlib import import_module
from re import _parser

import pytest

from keepmark import ir


def can_fail_part_way(tree):
    if not isinstance(tree, _parser.SubPattern | list | tuple):
        return False
    if len(tree) == 2 and tree[0] is _parser.POSSESSIVE_REPEAT:
        body = tree[1][2]
        ends_empty = len(body) == 1 and body[0][0] is _parser.BRANCH and not len(body[0][1][1][-1])
        if not ends_empty and body.getwidth() != (1, 1):
            return True
    return any(map(can_fail_part_way, tree))


@pytest.mark.parametrize(
    ("pattern", "expected"), [("(?:ab?c)*+", True), ("x(a|(?:bc)?+)", True), ("(?:a++b|)*+", False)]
)
def test_the_faulty_kind_is_recognised(pattern, expected):
    assert can_fail_part_way(_parser.parse(pattern)) == expected


def test_no_pattern_is_of_that_kind():
    modules = [import_module(each.name) for each in pkgutil.walk_packages(ir.__path__, "keepmark.ir.")]
    patterns = {each for module in modules for each in vars(module).values() if isinstance(each, re.Pattern)}
    assert len(patterns) > 50
    assert [each for each in patterns if can_fail_part_way(_parser.parse(each.pattern, each.flags))] == []
