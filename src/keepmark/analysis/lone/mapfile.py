"""The map that GNU ld or lld writes for `-Map`: which input each address came from."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.errors import KeepmarkError
from keepmark.hosts import as_text
from keepmark.link.script import globs
from keepmark.link.script.values import Bounds
from keepmark.objects.contents import open_contents
from keepmark.objects.elf.memory import Memory, signed

HEX = rb"0x([0-9a-f]{1,16})"
GNU_DISCARDED, GNU_MEMORY, GNU_MAP = (
    b"Discarded input sections",
    b"Memory Configuration",
    b"Linker script and memory map",
)
# A long name takes a line of its own.
GNU_SECTION = re.compile(
    rb"^( ?)([^\s*]\S*)\n? +%b +%b(?: (.*))?$(?:\n +%b \(size before)?" % (HEX, HEX, HEX), re.MULTILINE
)
GNU_REGION = re.compile(rb"^([^\s*]\S*) +%b +%b" % (HEX, HEX), re.MULTILINE)
# An output section's name, or the wildcards of one of its patterns
GNU_STATEMENT = re.compile(rb"^(\S+)|^ \*\((?!EXCLUDE_FILE)(.*)\)$", re.MULTILINE)
GNU_SYMBOL = re.compile(rb"^ {16}%b {16}([\w.$]+)$" % HEX, re.MULTILINE)
# A member that no file asked for. Its referrer would stand one space before the symbol, on the member's line
# or, after a long name, on the next. See `add_archive_element` in ld/ldmain.c.
GNU_FORCED = re.compile(rb"^\S(?:.*\S)?\s\s+\(([\w.$]+)\)$", re.MULTILINE)
LLD_HEAD = re.compile(rb" *VMA +LMA +Size +Align +Out +In +Symbol\n")
LLD_LINE = re.compile(rb"^ *([0-9a-f]{1,16}) +[0-9a-f]+ +([0-9a-f]{1,16}) +\d+ ( *)(.*)$", re.MULTILINE)
ASSIGNED = re.compile(rb"[ (]([A-Za-z_][\w.$]*) = ")
LINKERS_OWN = (b"linker stubs", b"<internal>")


class Input(NamedTuple):
    output: str
    name: bytes
    address: int
    size: int
    file: str  # empty if the linker made it
    has_grown: bool  # Newer GNU ld lists all merged constants under the first of their sections.


class LinkMap(NamedTuple):
    path: str = ""
    linker: str = ""
    outputs: tuple[tuple[str, int, int], ...] = ()  # name, address and size
    inputs: tuple[Input, ...] = ()
    symbols: tuple[tuple[bytes, int], ...] = ()
    assigned: frozenset[bytes] = frozenset()
    discarded: tuple[Input, ...] = ()
    regions: tuple[Bounds, ...] = ()
    patterns: tuple[tuple[str, bool], ...] = ()  # the script's, for all files; each with whether it discards
    forced: frozenset[bytes] = frozenset()  # the symbols for which `-u` or the script loaded a member

    def discards(self, section: str) -> bool:
        """Whether the first pattern that takes a section of this name stands under /DISCARD/."""
        if not any(discards and globs.matches(glob, section) for glob, discards in self.patterns):
            return False
        return next(discards for glob, discards in self.patterns if globs.matches(glob, section))


def read_map(path: str) -> LinkMap:
    text = b"\n".join([*map(bytes.rstrip, bytes(open_contents(path).data).splitlines()), b""])
    if LLD_HEAD.search(text, 0, 200):
        return _lld_map(path, text)
    if GNU_MAP in text and GNU_MEMORY in text:
        return _gnu_map(path, text)
    raise KeepmarkError(
        f"{path}: not a map as GNU ld, in English, or lld writes it; link with `LC_ALL=C` and `-Wl,-Map=FILE`"
    )


def refuse_other_build(listed: LinkMap, memory: Memory, symbols: SymbolTable) -> None:
    if difference := next(_differences(listed, memory, symbols), None):
        raise KeepmarkError(
            f"{listed.path}: this map is of another build than {memory.image.contents.path}: {difference}; "
            "give the map of that link, or none"
        )


def _differences(listed: LinkMap, memory: Memory, symbols: SymbolTable) -> Iterator[str]:
    places = {name: (address, size) for name, address, size in listed.outputs}
    for area in memory.areas:
        own = area.name, signed(area.start - area.shift), area.size
        if area.name not in places:
            yield f"it has no section {area.name}"
        elif own not in listed.outputs:
            address, size = places[area.name]
            yield f"{area.name} has {size:,} bytes at {address:#x} there, and {own[2]:,} at {own[1]:#x} here"
    # Maps give a Thumb function with or without its low bit, and a thread's variable by address or offset.
    shifted = symbols.start - memory.shifts[symbols.section]
    known = {
        pair
        for column in (symbols.value, symbols.address, shifted)
        for pair in zip(symbols.names, column.tolist(), strict=True)
    }
    names = {name for name, section in zip(symbols.names, symbols.section.tolist(), strict=True) if section}
    for name, address in listed.symbols:
        if name in names and (name, address) not in known:
            yield f"`{as_text(name)}` is at {address:#x} there"


def _gnu_map(path: str, text: bytes) -> LinkMap:
    before, _, body = text.partition(GNU_MAP)
    before, _, memory = before.partition(GNU_MEMORY)
    body = body.partition(b"\nCross Reference Table")[0]
    outputs, inputs = [], []
    for indent, name, address, size, file, given in GNU_SECTION.findall(body):
        if not indent:
            outputs.append((as_text(name), signed(int(address, 16)), int(size, 16)))
        elif outputs and file:
            inputs.append(_input(outputs[-1][0], name, address, size, file, given))
    discarded = (_input("", *each[1:]) for each in GNU_SECTION.findall(before.partition(GNU_DISCARDED)[2]))
    return LinkMap(
        path,
        "bfd",
        tuple(outputs),
        tuple(inputs),
        tuple((name, signed(int(address, 16))) for address, name in GNU_SYMBOL.findall(body)),
        frozenset(ASSIGNED.findall(body)),
        tuple(discarded),
        tuple(
            Bounds(as_text(name), int(at, 16), int(size, 16)) for name, at, size in GNU_REGION.findall(memory)
        ),
        tuple(_gnu_patterns(body)),
        frozenset(GNU_FORCED.findall(before.partition(GNU_DISCARDED)[0])),
    )


def _gnu_patterns(body: bytes) -> Iterator[tuple[str, bool]]:
    output = b""
    for name, wildcards in GNU_STATEMENT.findall(body):
        output = name or output
        for glob in re.sub(r"SORT\w*\(|\)", " ", as_text(wildcards)).split():
            yield glob, output == b"/DISCARD/"


def _lld_map(path: str, text: bytes) -> LinkMap:
    outputs, inputs, symbols, assigned = [], [], [], set()
    for address, size, indent, rest in LLD_LINE.findall(text):
        file, is_section, name = rest.rpartition(b":(")
        if b" = " in rest and len(indent) < 16:
            assigned.update(ASSIGNED.findall(b" " + rest))
        elif not indent:
            outputs.append((as_text(rest), signed(int(address, 16)), int(size, 16)))
        elif len(indent) >= 16:
            symbols.append((rest, signed(int(address, 16))))
        elif is_section and outputs:
            inputs.append(_input(outputs[-1][0], name[:-1], address, size, file))
    # It lists a C++ function by its plain name, which may be that of another symbol.
    plain = tuple(each for each in symbols if re.fullmatch(rb"[A-Za-z_][\w.$]*", each[0]))
    return LinkMap(path, "lld", tuple(outputs), tuple(inputs), plain, frozenset(assigned))


def _input(output: str, name: bytes, address: bytes, size: bytes, file: bytes, given: bytes = b"") -> Input:
    label = "" if file in LINKERS_OWN else as_text(file)
    has_grown = int(size, 16) > int(given or size, 16)
    return Input(output, name, signed(int(address, 16)), int(size, 16), label, has_grown)
