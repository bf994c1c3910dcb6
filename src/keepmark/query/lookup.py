"""From a name that a user typed to the definitions that it means.

A large link has too many symbols to demangle. Mangling keeps identifiers whole, so a text search for one
finds the few that are worth it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice

from keepmark.demangle import FRAGMENT, spellings
from keepmark.link.facts import State
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.symtab import SymbolRef, Symtab

IDENTIFIER = re.compile(r"[^\W\d]\w*")
# Manglings abbreviate these, or they stand in no symbol at all.
ABBREVIATED = re.compile(
    r"<.*>|\(anonymous namespace\)|operator\b.*|^(?:[A-Za-z -]+ (?:for|to) )+|'\w+'|\{.*?\}"
    r"|\b(?:std|allocator|basic_\w+|string|[io]+stream)\b"
)
SHORTEST_RARE_WORD = 7
MOST_COMPARED = 20_000
MOST_SEARCHES, MOST_SUGGESTIONS = 256, 10


def find(symtab: Symtab, name: str) -> list[SymbolRef]:
    """By exact name or symbol; failing that, by the end of a qualified name; failing that, as a glob."""
    syms = _syms(symtab, _candidates(symtab, name))
    for is_meant in (name.__eq__, lambda each: each.endswith("::" + name)):
        if found := _fitting(symtab, syms, is_meant):
            return _without_fragments(symtab, found, name)
    if not is_glob(name):
        return []
    words = sure_words(name)
    syms = _syms(symtab, _containing(symtab, [max(words, key=len)] if words else []))
    return _fitting(symtab, syms, lambda each: fnmatchcase(each, name))


def sure_words(name: str) -> list[str]:
    """The identifiers that a symbol holds if this name or glob means it."""
    return IDENTIFIER.findall(ABBREVIATED.sub(" ", re.sub(r"\[.*?\]", " ", name)))


def near_matches(symtab: Symtab, name: str) -> list[str]:
    from difflib import get_close_matches

    word = name.rpartition("::")[2]
    is_small = len(symtab.record.names.offset) <= MOST_COMPARED
    halves = [] if is_small else [half for half in (word[: len(word) // 2], word[len(word) // 2 :]) if half]
    syms = _syms(symtab, islice(_containing(symtab, halves), MOST_COMPARED))
    names = sorted({symtab.name(sym) for sym in syms})
    by_lower_case = {each.rpartition("::")[2].lower(): each for each in names} | {
        each.lower(): each for each in names
    }
    return list(
        dict.fromkeys(
            by_lower_case[each] for each in get_close_matches(name.lower(), by_lower_case, n=5, cutoff=0.7)
        )
    )


def _candidates(symtab: Symtab, name: str) -> Iterable[int]:
    """The numbers of the symbols that could spell this name."""
    words = IDENTIFIER.findall(ABBREVIATED.sub(" ", name))
    if not words:
        return _containing(symtab, [])
    last = words[-1]
    exact = None if "::" + last in name else symtab.record.name_number(name)
    prefixes = [str(len(last.encode(errors="surrogateescape"))), "\0", ".", ":"]
    if not symtab.record.format_facts.has_plain_symbols:
        numbers = set(_containing(symtab, [last]))
    elif len(last) >= SHORTEST_RARE_WORD:  # one pass over all names, in place of one for each prefix
        numbers = set(symtab.record.names_holding(last, tuple(map(str.encode, prefixes))))
    else:
        numbers = set(_containing(symtab, [prefix + last for prefix in prefixes]))
    fitting = {number for number in numbers if all(map(symtab.record.name(number).__contains__, words))}
    return fitting if exact is None else fitting | {exact}


def _containing(symtab: Symtab, needles: list[str]) -> Iterable[int]:
    if not needles:
        return range(len(symtab.record.names.offset))
    return (number for needle in needles for number in symtab.record.names_holding(needle))


def _syms(symtab: Symtab, numbers: Iterable[int]) -> list[SymbolRef]:
    record = symtab.record
    rows = {row for number in numbers for row in record.rows_named(number)}
    return symtab.marked + _unmarked(symtab, rows - {sym.row for sym in symtab.marked})


def _unmarked(symtab: Symtab, rows: set[int]) -> list[SymbolRef]:
    """The linker's own symbols are no definitions."""
    real = (row for row in sorted(rows) if not symtab.has(symtab.record.section_of(row), Trait.SYNTHETIC))
    return list(map(symtab.sym, real))


def _names(symtab: Symtab, sym: SymbolRef) -> list[str]:
    symbols = [] if sym.row == NO_ROW else [symtab.record.symbol(sym.row)]
    return [*symbols, symtab.name(sym)]


def _spellings(symtab: Symtab, sym: SymbolRef) -> set[str]:
    names = _names(symtab, sym)
    return {*names, *spellings(names[-1], names[0])}


def _fitting(symtab: Symtab, syms: list[SymbolRef], is_meant: Callable[[str], bool]) -> list[SymbolRef]:
    return [sym for sym in syms if any(map(is_meant, _names(symtab, sym)))]


def _without_fragments(symtab: Symtab, found: list[SymbolRef], name: str) -> list[SymbolRef]:
    """A function is there as long as a part or clone of it is. Beside the whole, a part is no definition."""
    record = symtab.record

    def is_fragment(sym: SymbolRef) -> bool:
        symbol = name if sym.row == NO_ROW else record.symbol(sym.row)
        return symbol != name and FRAGMENT.search(symbol) is not None

    def is_kept(sym: SymbolRef) -> bool:
        return sym.row != NO_ROW and record.sections.state[record.section_of(sym.row)] == State.KEPT

    wholes = [each for each in found if not is_fragment(each)]
    living = {each.file for each in found if is_fragment(each) and is_kept(each)}
    living -= {each.file for each in wholes if is_kept(each)}
    shown = {each.file for each in wholes} - living
    return [
        each
        for each in found
        if (is_kept(each) if each.file in living else not (is_fragment(each) and each.file in shown))
    ]


def fits(pattern: str, *names: str | None) -> bool:
    return any(each == pattern or fnmatchcase(each, pattern) for each in names if each)


def is_glob(pattern: str) -> bool:
    return not {"*", "?", "["}.isdisjoint(pattern)


class PolicyNames:
    """Looks up the entries of a policy, which may list thousands of names, in time that grows linearly.

    A search reads all the link's names, which is quick but adds up. So after many searches, every name is
    demangled once and indexed.
    """

    def __init__(self, symtab: Symtab) -> None:
        self._symtab, self._searches, self._suggestions = symtab, 0, 0

    def matching(self, pattern: str) -> list[SymbolRef]:
        """This is stricter than `find`, to which `free` may also mean `pool::free`."""
        symtab = self._symtab
        if is_glob(pattern):
            return _fitting(symtab, find(symtab, pattern), lambda name: fits(pattern, name))
        self._searches += 1
        is_indexed = self._searches > MOST_SEARCHES
        numbers = self._numbers.get(pattern, []) if is_indexed else _candidates(symtab, pattern)
        rows = {row for number in numbers for row in symtab.record.rows_named(number)} - self._marked_rows
        syms = [*self._marked.get(pattern, ()), *_unmarked(symtab, rows)]
        found = [sym for sym in syms if pattern in _spellings(symtab, sym)]
        return _without_fragments(symtab, found, pattern)

    def near_matches(self, name: str) -> list[str]:
        """Each costs a comparison with every name, so only the first few entries get one."""
        self._suggestions += 1
        return near_matches(self._symtab, name) if self._suggestions <= MOST_SUGGESTIONS else []

    @cached_property
    def _marked_rows(self) -> set[int]:
        return {each.row for each in self._symtab.marked}

    @cached_property
    def _marked(self) -> dict[str, list[SymbolRef]]:
        found = defaultdict(list)
        for sym in self._symtab.marked:
            for name in _spellings(self._symtab, sym):
                found[name].append(sym)
        return found

    @cached_property
    def _numbers(self) -> dict[str, list[int]]:
        symtab, found = self._symtab, defaultdict(list)
        for number in range(len(symtab.record.names.offset)):
            symbol = symtab.record.name(number)
            readable = symtab.readable(symbol)
            for name in {symbol, *spellings(readable, symbol)}:
                found[name].append(number)
        return found
