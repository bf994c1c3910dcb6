"""Asking GNU ld, gold, lld and mold what they loaded and collected, and reading their answers."""

import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from keepmark.link.arguments import INPUT, Argument

# A file as the linker spells it, and a section's name
Section = tuple[bytes, bytes]

FLAGS = {
    "bfd": ["-t", "-t", "--verbose", "--print-gc-sections"],
    "gold": ["-t", "--print-gc-sections"],
    "lld": ["-t", "--print-gc-sections"],
    "mold": ["--print-map", "--print-gc-sections"],  # its --trace lists unloaded members too
}
# These print, or write a file beside the image.
SIDE_EFFECTS = re.compile(
    r"Map|cref|v|V|verbose|stats|perf|repro(duce)?|(no-)?print-.*|trace.*|why-.*|time-trace.*|dependency-file"
    r"|out-implib|output-def|save-temps|opt-remarks-.*|thinlto-cache-.*|separate-debug-file|incremental.*"
    r"|lto-obj-path"
)
PLUGIN_SIDE_EFFECTS = (
    "save-temps",
    "obj-path=",
    "cache-",
    "dwo_dir=",
    "opt-remarks-",
    "stats-file=",
    "time-trace",
    "-fresolution=",
)
# Of those, the ones that leave lld's standard output alone.
QUIET = re.compile(r"Map|why-extract|time-trace.*|dependency-file|out-implib|opt-remarks-.*|thinlto-cache-.*")
# These hide symbols, or the image's format, from the check of a script's discards.
OBSCURING = re.compile(r"strip-all|discard-all|retain-symbols-file|oformat|fatal-warnings")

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


class Listing(NamedTuple):
    loaded: list[bytes]  # in order, as `file` or `archive(member)`; may hold lines that name no file
    collected: list[Section]
    folded: list[tuple[Section, Section]]
    default_script: str | None = None
    indirect_libraries: Sequence[str] = ()  # needed by other shared libraries
    is_complete: bool = True  # `loaded` has every object that was


def listing_flags(linker: str, arguments: Sequence[Argument]) -> list[str]:
    folds = any(name == "icf" and value != "none" for name, value, _ in arguments)
    return FLAGS[linker] + ["--print-icf-sections"] * folds


def has_free_stdout(arguments: Sequence[Argument]) -> bool:
    return not any(
        (SIDE_EFFECTS.fullmatch(name) and not QUIET.fullmatch(name)) or (value == "-" and name != INPUT)
        for name, value, _ in arguments
    )


def without_side_effects(arguments: Sequence[Argument]) -> list[str]:
    return [
        word
        for name, value, words in arguments
        if not (name == "output" or SIDE_EFFECTS.fullmatch(name) or OBSCURING.fullmatch(name))
        and not (name == "plugin-opt" and value.startswith(PLUGIN_SIDE_EFFECTS))
        for word in words
    ]


_is_file = cache(os.path.isfile)  # one archive comes up once for each of its members


def split_label(label: str) -> tuple[str, str | None] | None:
    """The path and member in `file` or `archive(member)`, or None if no such file exists."""
    if label.endswith(")"):
        for bracket in re.finditer(r"\(", label):  # either name may hold brackets
            if _is_file(label[: bracket.start()]):
                return label[: bracket.start()], label[bracket.end() : -1]
    return (label, None) if os.path.isfile(label) else None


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
