"""Version scripts and dynamic lists: which symbols they export and which they hide."""

import re
from functools import cached_property

from keepmark.demangle import Demangler, linker_signature
from keepmark.link.script import globs
from keepmark.link.script.scanner import Scanner

SCOPE = re.compile(r"(global|local)\s*:(?!:)")
EXTERN = re.compile(r'extern\s*"([^"]*)"')
PATTERN = re.compile(r'"[^"]*"|(?:[^\s{};"/]|/(?!\*))+')


class SymbolList:
    def __init__(self) -> None:
        # Keys are (is C++, text); values say whether the symbol is global.
        self._exact: dict[tuple[bool, str], bool] = {}
        self._wildcards: dict[tuple[bool, str], bool] = {}
        self._has_cxx = False
        self._first: dict[tuple[bool, str], tuple[int, bool]] = {}  # each pattern's first place and scope

    def __bool__(self) -> bool:
        return bool(self._exact or self._wildcards)

    def add(self, pattern: str, is_global: bool = True, is_cxx: bool = False) -> None:
        text = pattern.strip('"')
        is_exact = pattern.startswith('"') or globs.literal_prefix(pattern) == pattern
        table = self._exact if is_exact else self._wildcards
        table[is_cxx, text] = table.get((is_cxx, text), False) or is_global
        self._has_cxx |= is_cxx
        self._first.setdefault((is_cxx, text), (len(self._first), is_global))

    def is_global(self, symbol: str, demangler: Demangler, first_wins: bool = False) -> bool | None:
        """An exact name beats a wildcard, which beats a lone `*`. None if nothing matches."""
        names = [(False, symbol), *([(True, linker_signature(symbol, demangler))] if self._has_cxx else [])]
        exact = [key for key in names if key in self._exact]
        if exact and not first_wins:
            return self._exact[exact[0]]
        found = [(is_cxx, glob) for is_cxx, name in names for glob in self._indexes[is_cxx].matching(name)]
        if first_wins:
            places = [self._first[key] for key in exact + found if key[1] != "*"]
            return min(places)[1] if places else self._wildcards.get((False, "*"))
        return max((key[1] != "*", self._wildcards[key]) for key in found)[1] if found else None

    @cached_property
    def _indexes(self) -> list[globs.GlobIndex]:
        """Of the wildcards for C, and of those for C++."""
        return [
            globs.GlobIndex(glob for is_cxx, glob in self._wildcards if is_cxx == each)
            for each in (False, True)
        ]

    def read_file(self, scanner: Scanner) -> None:
        while not scanner.at_end:
            self.read_version(scanner)

    def read_version(self, scanner: Scanner) -> None:
        """`NAME { ... } PARENT;`, where both names are optional."""
        scanner.take(PATTERN)
        scanner.expect("{")
        self._read_block(scanner, is_global=True, is_cxx=False)
        while not (scanner.accept(";") or scanner.at_end):
            scanner.word("`;`", PATTERN)

    def _read_block(self, scanner: Scanner, is_global: bool, is_cxx: bool) -> None:
        while not scanner.accept("}"):
            if scope := scanner.take(SCOPE):
                is_global = scope[1] == "global"
            elif language := scanner.take(EXTERN):
                scanner.expect("{")
                with scanner.nested():
                    self._read_block(scanner, is_global, language[1].upper() == "C++")
            elif pattern := scanner.take(PATTERN):
                self.add(pattern[0], is_global, is_cxx)
            elif not scanner.accept(";"):
                raise scanner.expected("a symbol or `}`")
