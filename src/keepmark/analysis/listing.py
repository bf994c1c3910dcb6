"""Reading what GNU ld, gold, lld and mold say that they loaded and collected."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

# A file as the linker labels it, and a section's name
Section = tuple[bytes, bytes]

GNU_COLLECTED = re.compile(rb"^.*: removing unused section (?:from )?'(.*)' in file '(.*)'$", re.MULTILINE)
GOLD_FOLDED = re.compile(rb"ICF folding section '(.*)' in file '(.*)' into '(.*)' in file '(.*)'")
LISTED = re.compile(
    rb"^ *(removing unused|selected|removing identical) section ((?:[^:\n]++|:(?!\())*):\((.*)\)$",
    re.MULTILINE,
)
LISTED_PREFIXES = (b"removing unused section ", b"selected section ", b"  removing identical section ")
MAPPED = re.compile(rb"^ +\w+ +\d+ +\d+ {9}(\S.*?):\(", re.MULTILINE)
MOLD_COMMONS = (b".common", b".tls_common")
DEFAULT_SCRIPT = re.compile(rb"using internal linker script:\n=+\n(.*?)\n=====+\n", re.DOTALL)
GNU_MEMBER = re.compile(rb"\((.*)\)(.*)")
GNU_INDIRECT = re.compile(rb"^found .* at (.*)$", re.MULTILINE)
REGION_USE = re.compile(rb"^ *(\S+): +(\d+) +([KMG]?)B +\d+ +[KMG]?B\b", re.MULTILINE)
REGION_HEADING = b"Memory region  "


class Listing(NamedTuple):
    loaded: list[bytes]  # in order, as `file` or `archive(member)`; may hold lines that name no file
    collected: list[Section]
    folded: list[tuple[Section, Section]]
    default_script: str | None = None
    indirect_libraries: Sequence[str] = ()  # needed by other shared libraries
    is_complete: bool = True  # `loaded` has every object that was


def read_listing(linker: str, stdout: bytes, stderr: bytes) -> Listing:
    if linker in ("bfd", "gold"):
        return _read_gnu(linker, stdout, stderr)
    collected, folded, selected = [], [], (b"", b"")
    listed = LISTED.findall(stdout)
    for action, file, name in listed:
        if action == b"removing unused":
            collected.append((file, b"COMMON" if name in MOLD_COMMONS and linker == "mold" else name))
        elif action == b"selected":
            selected = (file, name)
        else:
            folded.append(((file, name), selected))
    if linker == "mold":
        loaded = list(dict.fromkeys([*MAPPED.findall(stdout), *(file for _, file, _ in listed)]))
        return Listing(loaded, collected, folded, is_complete=MAPPED.search(stdout) is not None)
    loaded = [line for line in stdout.splitlines() if not line.startswith(LISTED_PREFIXES)]
    return Listing(loaded, collected, folded)


def read_region_use(stdout: bytes) -> dict[str, int]:
    """The table of `--print-memory-usage`. A unit is used only where it divides the size."""
    start = stdout.rfind(REGION_HEADING)
    rows = REGION_USE.findall(stdout, start) if start >= 0 else []
    return {os.fsdecode(name): int(size) << 10 * b"BKMG".index(unit or b"B") for name, size, unit in rows}


def _read_gnu(linker: str, stdout: bytes, stderr: bytes) -> Listing:
    listed = GNU_COLLECTED.findall(stderr)
    if linker == "gold":
        folded = [((file, name), (into, other)) for name, file, other, into in GOLD_FOLDED.findall(stderr)]
        return Listing(stdout.splitlines(), [(file, name) for name, file in listed], folded)
    script = DEFAULT_SCRIPT.search(stdout)
    lines = stdout.rpartition(b"=====\n")[2].splitlines()
    loaded = [b"%s(%s)" % found.groups() if (found := GNU_MEMBER.fullmatch(line)) else line for line in lines]
    # A section of a group is printed as `name[signature]`.
    collected = [(file, name.rpartition(b"[")[0] if name.endswith(b"]") else name) for name, file in listed]
    indirect = list(map(os.fsdecode, GNU_INDIRECT.findall(stdout)))
    return Listing(loaded, collected, [], os.fsdecode(script[1]) if script else None, indirect)
