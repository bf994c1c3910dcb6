"""From a name that a user typed to the definitions that it means.

A large link has too many symbols to demangle. Mangling keeps identifiers whole, so a text search for one
finds the few that are worth it.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import islice

from keepmark.demangle import FRAGMENT
from keepmark.link.facts import State
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.catalogue import Catalogue, Subject

IDENTIFIER = re.compile(r"[^\W\d]\w*")
# Manglings abbreviate these, or they stand in no symbol at all.
ABBREVIATED = re.compile(
    r"<.*>|\(anonymous namespace\)|operator\b.*|^(?:[A-Za-z -]+ (?:for|to) )+|'\w+'|\{.*?\}"
    r"|\b(?:std|allocator|basic_\w+|string|[io]+stream)\b"
)
SHORTEST_RARE_WORD = 7
MOST_COMPARED = 20_000


def find(catalogue: Catalogue, name: str) -> list[Subject]:
    """By exact name or symbol; failing that, by the end of a qualified name; failing that, as a glob."""
    subjects = _subjects(catalogue, _candidates(catalogue, name))
    for is_meant in (name.__eq__, lambda each: each.endswith("::" + name)):
        if found := _fitting(catalogue, subjects, is_meant):
            return _without_fragments(catalogue, found, name)
    if not re.search(r"[*?\[]", name):
        return []
    words = sure_words(name)
    subjects = _subjects(catalogue, _containing(catalogue, [max(words, key=len)] if words else []))
    return _fitting(catalogue, subjects, lambda each: fnmatchcase(each, name))


def sure_words(name: str) -> list[str]:
    """The identifiers that a symbol holds if this name or glob means it."""
    return IDENTIFIER.findall(ABBREVIATED.sub(" ", re.sub(r"\[.*?\]", " ", name)))


def near_matches(catalogue: Catalogue, name: str) -> list[str]:
    from difflib import get_close_matches

    word = name.rpartition("::")[2]
    is_small = len(catalogue.record.names.offset) <= MOST_COMPARED
    halves = [] if is_small else [half for half in (word[: len(word) // 2], word[len(word) // 2 :]) if half]
    subjects = _subjects(catalogue, islice(_containing(catalogue, halves), MOST_COMPARED))
    names = sorted({catalogue.name(subject) for subject in subjects})
    by_lower_case = {each.rpartition("::")[2].lower(): each for each in names} | {
        each.lower(): each for each in names
    }
    return list(
        dict.fromkeys(
            by_lower_case[each] for each in get_close_matches(name.lower(), by_lower_case, n=5, cutoff=0.7)
        )
    )


def _candidates(catalogue: Catalogue, name: str) -> Iterable[int]:
    """The numbers of the symbols that could spell this name."""
    words = IDENTIFIER.findall(ABBREVIATED.sub(" ", name))
    if not words:
        return _containing(catalogue, [])
    last = words[-1]
    exact = None if "::" + last in name else catalogue.record.name_number(name)
    prefixes = [str(len(last.encode(errors="surrogateescape"))), "\0", ".", ":"]
    if not catalogue.record.format_facts.has_plain_symbols:
        numbers = set(_containing(catalogue, [last]))
    elif len(last) >= SHORTEST_RARE_WORD:  # one pass over all names, in place of one for each prefix
        numbers = set(catalogue.record.names_holding(last, tuple(map(str.encode, prefixes))))
    else:
        numbers = set(_containing(catalogue, [prefix + last for prefix in prefixes]))
    fitting = {number for number in numbers if all(map(catalogue.record.name(number).__contains__, words))}
    return fitting if exact is None else fitting | {exact}


def _containing(catalogue: Catalogue, needles: list[str]) -> Iterable[int]:
    if not needles:
        return range(len(catalogue.record.names.offset))
    return (number for needle in needles for number in catalogue.record.names_holding(needle))


def _subjects(catalogue: Catalogue, numbers: Iterable[int]) -> list[Subject]:
    record = catalogue.record
    rows = {row for number in numbers for row in record.rows_named(number)}
    rows = {row for row in rows if not catalogue.has(record.section_of(row), Trait.SYNTHETIC)}
    rows -= {subject.row for subject in catalogue.marked}
    return catalogue.marked + [catalogue.subject(row) for row in sorted(rows)]


def _fitting(catalogue: Catalogue, subjects: list[Subject], is_meant: Callable[[str], bool]) -> list[Subject]:
    def names(subject: Subject) -> list[str]:
        symbols = [] if subject.row == NO_ROW else [catalogue.record.symbol(subject.row)]
        return [*symbols, catalogue.name(subject)]

    return [subject for subject in subjects if any(map(is_meant, names(subject)))]


def _without_fragments(catalogue: Catalogue, found: list[Subject], name: str) -> list[Subject]:
    """A function is there as long as a part or clone of it is. Beside the whole, a part is no definition."""
    record = catalogue.record

    def is_fragment(subject: Subject) -> bool:
        symbol = name if subject.row == NO_ROW else record.symbol(subject.row)
        return symbol != name and FRAGMENT.search(symbol) is not None

    def is_kept(subject: Subject) -> bool:
        return subject.row != NO_ROW and record.sections.state[record.section_of(subject.row)] == State.KEPT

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


def matching(catalogue: Catalogue, pattern: str) -> list[Subject]:
    """What a policy's entry means. It is stricter than `find`, to which `free` may also mean `pool::free`."""
    return _fitting(catalogue, find(catalogue, pattern), lambda name: fits(pattern, name))
