"""Reading what GNU ld, gold, lld and mold say that they loaded and collected."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from keepmark.analysis.evidence import Evidence
from keepmark.analysis.labels import label_text, split_label
from keepmark.link.arguments import values_of

# A file as the linker labels it, and a section's name
Section = tuple[bytes, bytes]

GNU_REMOVING = b"emoving unused section "  # Old releases of GNU ld, such as 2.26, write a capital.
# The header of a group is listed too, and is no section of ours.
GNU_COLLECTED = re.compile(GNU_REMOVING + rb"(?:from )?'(?!\.group')(.*)' in file '(.*)'$", re.MULTILINE)
GOLD_FOLDED = re.compile(rb"ICF folding section '(.*)' in file '(.*)' into '(.*)' in file '(.*)'")
LISTED = re.compile(rb"^ *(removing unused|selected|removing identical) section (.*):\((.*)\)$", re.MULTILINE)
LISTED_PREFIXES = (b"removing unused section ", b"selected section ", b"  removing identical section ")
MAPPED = re.compile(rb"\n +\w+ +\d+ +\d+ {9}(\S.*):\((.*)\)")  # the map starts with a heading
MOLD_COMMONS = (b".common", b".tls_common")
DEFAULT_SCRIPT = re.compile(
    rb"using (internal|external) linker script:[^\n]*\n=+\n(.*?)\n=====+\n", re.DOTALL
)
GNU_MEMBER = re.compile(rb"\((.*)\)(.*)")
GNU_INDIRECT = re.compile(rb"^found .* at (.*)$", re.MULTILINE)
REGION_USE = re.compile(rb"^ *(\S+): +(\d+) +([KMG]?)B +(\d+) +([KMG]?)B\b", re.MULTILINE)
REGION_HEADING = b"Memory region  "


class Listing(NamedTuple):
    loaded: list[bytes]  # in order, as `file` or `archive(member)`; may hold lines that name no file
    collected: list[Section]
    folded: list[tuple[Section, Section]]
    default_script: str | None = None
    indirect_libraries: Sequence[str] = ()  # needed by other shared libraries
    is_complete: bool = True  # `loaded` has every object that was


def listing_of(evidence: Evidence) -> Listing:
    has_script = bool(values_of(evidence.arguments, "script", "default-script"))
    return read_listing(evidence.linker.name, evidence.stdout, evidence.stderr, has_script)


def read_listing(linker: str, stdout: bytes, stderr: bytes, has_script: bool = False) -> Listing:
    """`has_script` says that the command line names a script."""
    if linker in ("bfd", "gold"):
        return _read_gnu(linker, stdout, stderr, has_script)
    collected, folded, selected = [], [], (b"", b"")
    listed = [(action, *_section(file, name)) for action, file, name in LISTED.findall(stdout)]
    for action, file, name in listed:
        if action == b"removing unused":
            collected.append((file, b"COMMON" if name in MOLD_COMMONS and linker == "mold" else name))
        elif action == b"selected":
            selected = (file, name)
        else:
            folded.append(((file, name), selected))
    if linker == "mold":
        mapped = [_section(file, name)[0] for file, name in MAPPED.findall(stdout)]
        loaded = list(dict.fromkeys([*mapped, *(file for _, file, _ in listed)]))
        return Listing(loaded, collected, folded, is_complete=bool(mapped))
    loaded = [line for line in stdout.splitlines() if not line.startswith(LISTED_PREFIXES)]
    return Listing(loaded, collected, folded)


def _section(file: bytes, name: bytes) -> Section:
    """`FILE:(NAME)` was split at its last `:(`, which either part may hold. The file must exist."""
    while b":(" in file and not split_label(file):
        file, _, start = file.rpartition(b":(")
        name = start + b":(" + name
    return file, name


def read_regions(stdout: bytes) -> list[tuple[str, int, int]]:
    """Name, use and length, from `--print-memory-usage`. A unit is used only where it divides the size."""

    def size(number: bytes, unit: bytes) -> int:
        return int(number) << 10 * b"BKMG".index(unit or b"B")

    start = stdout.rfind(REGION_HEADING)
    rows = REGION_USE.findall(stdout, start) if start >= 0 else []
    found = [(os.fsdecode(row[0]), size(*row[1:3]), size(*row[3:])) for row in rows]
    # Where the sections end below a region's origin, GNU ld prints a negative use as unsigned.
    return [(name, used - (used >> 63 << 64), length) for name, used, length in found]


def _read_gnu(linker: str, stdout: bytes, stderr: bytes, has_script: bool) -> Listing:
    listed = GNU_COLLECTED.findall(stderr)
    if linker == "gold":
        folded = [((file, name), (into, other)) for name, file, other, into in GOLD_FOLDED.findall(stderr)]
        return Listing(stdout.splitlines(), [(file, name) for name, file in listed], folded)
    # A cross linker may read its default script from a file, and then calls it external, like the user's.
    scripts = (text for kind, text in DEFAULT_SCRIPT.findall(stdout) if kind == b"internal" or not has_script)
    lines = stdout.rpartition(b"=====\n")[2].splitlines()
    loaded = [b"%s(%s)" % found.groups() if (found := GNU_MEMBER.fullmatch(line)) else line for line in lines]
    # A section of a group is printed as `name[signature]`.
    collected = [(file, name.rpartition(b"[")[0] if name.endswith(b"]") else name) for name, file in listed]
    indirect = list(map(label_text, GNU_INDIRECT.findall(stdout)))
    return Listing(loaded, collected, [], next(map(os.fsdecode, scripts), None), indirect)
