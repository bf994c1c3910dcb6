"""Version scripts and dynamic lists: which symbols they export and which they hide."""

import re

from keepmark.demangle import signature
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
        self._in_order: list[tuple[str, bool, bool]] = []

    def __bool__(self) -> bool:
        return bool(self._exact or self._wildcards)

    def add(self, pattern: str, is_global: bool = True, is_cxx: bool = False) -> None:
        text = pattern.strip('"')
        is_exact = pattern.startswith('"') or globs.literal_prefix(pattern) == pattern
        table = self._exact if is_exact else self._wildcards
        table[is_cxx, text] = table.get((is_cxx, text), False) or is_global
        self._has_cxx |= is_cxx
        self._in_order.append((text, is_cxx, is_global))

    def is_global(self, symbol: str, first_wins: bool = False) -> bool | None:
        """An exact name beats a wildcard, which beats a lone `*`. None if nothing matches."""
        spellings = (symbol, (self._has_cxx and signature(symbol)) or symbol)
        if first_wins:
            fitting = (
                each
                for text, is_cxx, each in self._in_order
                if text != "*" and globs.matches(text, spellings[is_cxx])
            )
            return next(fitting, self._wildcards.get((False, "*")))
        for key in ((False, spellings[0]), (True, spellings[1])):
            if key in self._exact:
                return self._exact[key]
        found = [
            (pattern != "*", is_global)
            for (is_cxx, pattern), is_global in self._wildcards.items()
            if globs.matches(pattern, spellings[is_cxx])
        ]
        return max(found)[1] if found else None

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
                    self._read_block(scanner, is_global, language[1] == "C++")
            elif pattern := scanner.take(PATTERN):
                self.add(pattern[0], is_global, is_cxx)
            elif not scanner.accept(";"):
                raise scanner.expected("a symbol or `}`")
