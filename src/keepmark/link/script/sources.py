"""The text of every script that a link read, so that a record can be understood without those files."""

from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.link.script.model import Script
from keepmark.link.script.parser import Parser
from keepmark.link.script.scanner import Scanner
from keepmark.link.script.versions import SymbolList


class Role(StrEnum):
    """Scripts apply in this order, except that the first two keep the order of the command line."""

    DEFSYM = "defsym"
    MAIN = "main"  # -T
    DEFAULT = "default"  # GNU ld's own
    IMPLICIT = "implicit"  # given as an input file
    VERSION = "version"
    DYNAMIC_LIST = "dynamic-list"
    INCLUDED = "included"


DEFSYM_PATH = "--defsym"
DEFAULT_PATH = "(built-in script)"


class Source(NamedTuple):
    role: str
    name: str  # as it was asked for
    path: str  # where it was found
    text: str


def parse_scripts(sources: Iterable[Source]) -> Script:
    """Callers share the result, and must not change it."""
    return _parsed(tuple(sources))


@lru_cache(maxsize=8)  # each step of an analysis asks again
def _parsed(sources: tuple[Source, ...]) -> Script:
    ranks = {role: rank for rank, role in enumerate(Role)} | {Role.MAIN: 0}
    ordered = sorted(sources, key=lambda source: ranks[Role(source.role)])
    included = {source.name: source for source in ordered if source.role == Role.INCLUDED}

    def include(name: str) -> tuple[str, str]:
        if name not in included:
            raise KeepmarkError(f"{name}: the included script was not recorded")
        return included[name].path, included[name].text

    parser = Parser(Script(), include)
    for source in ordered:
        if source.role == Role.VERSION:
            parser.script.versions.read_file(Scanner(source.path, source.text))
        elif source.role == Role.DEFAULT:
            chosen_entry = parser.script.entry
            parser.read(source.path, source.text)
            parser.script.entry = chosen_entry or parser.script.entry
        elif source.role not in (Role.DYNAMIC_LIST, Role.INCLUDED):
            parser.read(source.path, source.text)
    return parser.script


def parse_symbol_lists(sources: Iterable[Source], *roles: Role) -> SymbolList:
    listed = SymbolList()
    for source in sources:
        if source.role in roles:
            listed.read_file(Scanner(source.path, source.text))
    return listed
