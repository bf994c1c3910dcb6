"""Input section descriptions, such as `*crtbegin.o(SORT(.ctors.*))`, as each linker reads them."""

import re
from typing import NamedTuple

from keepmark.link.script.model import Pattern
from keepmark.link.script.scanner import Scanner

FLAGS = re.compile(r"INPUT_SECTION_FLAGS\s*\(([^)]*)\)")
EXCLUDE = re.compile(r"EXCLUDE_FILE\s*\(")
SORT = re.compile(r"(?:SORT(?:_BY_NAME|_BY_ALIGNMENT|_BY_INIT_PRIORITY|_NONE)?|REVERSE)\s*\(")
SQUARE_BRACKET = re.compile(r"\[(?=\s)")
WILDCARD = re.compile(r'"[^"]*"|[^\s(){};"]+')
# Those of lld's `parseFlag`, and of BFD's `elf_flags_to_names` and back ends.
SECTION_FLAGS = {
    "WRITE": 0x1,
    "ALLOC": 0x2,
    "EXECINSTR": 0x4,
    "MERGE": 0x10,
    "STRINGS": 0x20,
    "INFO_LINK": 0x40,
    "LINK_ORDER": 0x80,
    "OS_NONCONFORMING": 0x100,
    "GROUP": 0x200,
    "TLS": 0x400,
    "COMPRESSED": 0x800,
    "GNU_RETAIN": 0x200000,
    "MASKOS": 0x0FF00000,
    "PPC_VLE": 0x10000000,
    "AARCH64_PURECODE": 0x20000000,
    "ARM_NOREAD": 0x20000000,
    "ARM_PURECODE": 0x20000000,
    "EXCLUDE": 0x80000000,
}


class _Wildcard(NamedTuple):
    text: str
    excluded: tuple[str, ...]  # by the EXCLUDE_FILE just before it
    run_excluded: tuple[str, ...]  # by the last EXCLUDE_FILE before it, with no sorting bracket between


def read_flags(scanner: Scanner) -> tuple[int, int]:
    """The flags that a section must have, and those that it must not."""
    bits = {"": 0, "!": 0}
    if found := scanner.take(FLAGS):
        for negation, name in re.findall(r"(!?)\s*(?:SHF_)?(\w+)", found[1]):
            if name not in SECTION_FLAGS and not re.fullmatch(r"0[xX][\da-fA-F]{1,16}|0|[1-9]\d{0,19}", name):
                raise scanner.error(f"unknown section flag {name}")
            bits[negation] |= SECTION_FLAGS.get(name) or int(name, 0)
    return bits[""], bits["!"]


def read_description(scanner: Scanner, blank: Pattern) -> list[Pattern]:
    """A copy of `blank` for each section wildcard."""
    if scanner.take(SQUARE_BRACKET):
        file, sections = _Wildcard("*", (), ()), _wildcards(scanner, "]")
    else:
        file, *_ = _next_wildcards(scanner, "an input section description or `}`", ())
        sections = _wildcards(scanner, ")") if scanner.accept("(") else []
    readings = _readings(sections or [_Wildcard("*", (), ())])
    if readings["bfd"] == readings["gold"] == readings["lld"]:
        readings = {"": readings["bfd"]}
    return [
        blank._replace(
            file=file.text,
            section=section,
            excluded_files=file.excluded + excluded,
            linkers=(linker,) if linker else (),
        )
        for linker, reading in readings.items()
        for section, excluded in reading
    ]


def _readings(sections: list[_Wildcard]) -> dict[str, list[tuple[str, tuple[str, ...]]]]:
    """Each linker's wildcards, with the files excluded from each.

    EXCLUDE_FILE covers one wildcard in GNU ld, those after it in lld, and the whole list in gold.
    A comma that touches a wildcard is part of it, except in lld: `*(.a, .b)` does not match `.a`.
    """
    whole = [each for each in sections if each.text != ","]
    everywhere = tuple(file for each in sections for file in each.excluded)
    return {
        "bfd": [(each.text, each.excluded) for each in whole],
        "gold": [(each.text, everywhere) for each in whole],
        "lld": [(part, each.run_excluded) for each in whole for part in each.text.split(",") if part],
    }


def _wildcards(scanner: Scanner, closer: str) -> list[_Wildcard]:
    found: list[_Wildcard] = []
    run_excluded: tuple[str, ...] = ()
    while not scanner.accept(closer):
        is_sorted = scanner.peek(SORT)
        found += _next_wildcards(scanner, f"a section's name or `{closer}`", run_excluded)
        run_excluded = () if is_sorted else found[-1].run_excluded
    return found


def _next_wildcards(scanner: Scanner, what: str, run_excluded: tuple[str, ...]) -> list[_Wildcard]:
    """One wildcard, or all those in a sorting bracket."""
    excluded = tuple(scanner.words()) if scanner.take(EXCLUDE) else ()
    if not scanner.take(SORT):
        return [_Wildcard(scanner.word(what, WILDCARD), excluded, excluded or run_excluded)]
    with scanner.nested():
        if not (inner := _wildcards(scanner, ")")):
            raise scanner.expected("a wildcard to sort")
    return [each._replace(excluded=excluded + each.excluded) for each in inner]
