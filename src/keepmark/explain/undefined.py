"""Why a link failed on an undefined symbol, where the inputs show what was meant to define it."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from keepmark.explain.conventions import conventions_of
from keepmark.explain.definitions import describe
from keepmark.model.answers import Definition
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding, Severity
from keepmark.objects.traits import NO_ROW
from keepmark.query import lookup
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image
from keepmark.query.inferred import inferred_subjects
from keepmark.record.reader import Record

UNDEFINED_SYMBOL = "undefined-symbol"
BOUND = re.compile(r"__(?:start|stop)_(\w+)")
MOST_EXPLAINED = 100


def explain_undefined(record: Record, symbols: Iterable[str]) -> list[Finding]:
    image = Image(record)
    findings: list[Finding] = []
    sections_done = set()
    for symbol in list(symbols)[:MOST_EXPLAINED]:
        if not (bound := BOUND.fullmatch(symbol)):
            findings += _would_be_definitions(image, symbol)
        elif bound[1] not in sections_done:
            sections_done.add(bound[1])
            findings += _would_be_entries(image, symbol, bound[1])
    return findings


def _finding(code: str, symbol: str, about: Definition, reason: str, fix: str) -> Finding:
    message = f"`{symbol}` is undefined: {reason}"
    return Finding(code, Severity.ERROR, about.name, about.file or about.object, about.line, message, fix)


def _would_be_entries(image: Image, symbol: str, section: str) -> Iterator[Finding]:
    """A linker defines the bounds of a section only if some of it is left."""
    subjects = [*image.catalogue.marked, *inferred_subjects(image.catalogue)]
    by_section: dict[str, list[Subject]] = {}
    for subject in subjects:
        if subject.marked and subject.marked.section:
            by_section.setdefault(subject.marked.section, []).append(subject)
    for entry in (describe(image, each) for each in by_section.get(section, ())):
        if entry.fix:
            reason = f"section `{section}` is empty, since `{entry.name}` is lost: {entry.reason}"
            yield _finding(entry.cause, symbol, entry, reason, entry.fix)
        else:
            reason = f"`{entry.name}` is in section `{section}`, but no output section has that name"
            fix = f"Give the linker script an output section `{section}`."
            yield _finding(UNDEFINED_SYMBOL, symbol, entry, reason, fix)
    if section in by_section:
        return
    near = get_close_matches(section, by_section, n=1, cutoff=0.8)
    for entry in (describe(image, each) for name in near for each in by_section[name]):
        reason = f"no section is named `{section}`, and `{entry.name}` is in `{near[0]}`"
        yield _finding(UNDEFINED_SYMBOL, symbol, entry, reason, f'Write `section("{section}")`.')
    if not near:
        message = f"`{symbol}` is undefined: no input has a section named `{section}`"
        fix = "Link an entry of the table, or declare its bounds `weak`."
        yield Finding(UNDEFINED_SYMBOL, Severity.ERROR, symbol, None, None, message, fix)


def _would_be_definitions(image: Image, symbol: str) -> Iterator[Finding]:
    catalogue = image.catalogue
    name = catalogue.readable(symbol)
    for subject in lookup.find(catalogue, name):
        found = describe(image, subject)
        if found.name != name:
            continue
        if subject.row == NO_ROW and catalogue.is_external(subject):
            yield _finding(found.cause, symbol, found, found.reason, found.fix or "")
        elif not catalogue.is_external(subject):
            yield _finding(
                UNDEFINED_SYMBOL, symbol, found, "this definition is private to its file", "Remove `static`."
            )
        elif found.symbol != symbol and catalogue.symbol_prefix + name in (symbol, found.symbol):
            reason = f"this definition has the symbol `{found.symbol}`, since one side is C and the other C++"
            yield _finding(
                UNDEFINED_SYMBOL, symbol, found, reason, 'Declare it `extern "C"` in the C++ code.'
            )
        elif found.symbol == symbol and found.cause == Cause.MEMBER_NOT_LOADED:
            reason = (
                f"{found.object} defines it, but the linker had passed that archive before the need arose"
            )
            option = conventions_of(catalogue).undefined_option(symbol)
            fix = f"Put the archive after the files that use it, or link with {option}."
            yield _finding(found.cause, symbol, found, reason, fix)
        elif found.symbol == symbol and found.fix:
            yield _finding(found.cause, symbol, found, found.reason, found.fix)
