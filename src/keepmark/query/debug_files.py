"""The files whose debug information tells the lines of a link: the image, or else the object.

The image is quicker, and is all that is left of a temporary object. The object still serves where the image
is stripped or was never made, or where offsets into it cannot be trusted.
"""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from keepmark.errors import KeepmarkError
from keepmark.link.facts import State
from keepmark.model.answers import Frame
from keepmark.model.evidence import EvidenceKind
from keepmark.objects import archive
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.header import read_header, section_headers
from keepmark.objects.elf.literals import referring_offsets
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.symboliser import symbolise, symbolisers
from keepmark.record import codec
from keepmark.record.addresses import Addresses
from keepmark.record.reader import Record

Spot = tuple[int, int]  # a node, and an offset in its section
Found = dict[Spot, list[list[Frame]]]  # a literal may serve several instructions

# Linkers move no instruction within a section here. Elsewhere, as on RISC-V, they may relax code.
# These are SPARC, x86, MIPS, PowerPC, s390, Arm, x86-64 and AArch64.
UNRELAXED = frozenset({None, 2, 3, 8, 20, 21, 22, 40, 43, 62, 183})
FIRST_FREE_ADDRESS = 0x1000_0000


class Placed(NamedTuple):
    """A node in some file."""

    address: int
    offsets: list[int]  # those asked about, in its section
    symbol: str | None = None  # which `address` is counted from

    def place(self, past: int) -> str:
        return f"{self.symbol}+" * bool(self.symbol) + hex(self.address + past)


class DebugFiles:
    def __init__(self, record: Record, addresses: Addresses) -> None:
        self._record, self._addresses, self._sites = record, addresses, record.part(codec.SITES)
        self._machine = record.options.get("machine")
        self.programs = symbolisers(self._machine)
        self._has_image = record.evidence != EvidenceKind.FAILED_LINK and os.path.isfile(record.image_path)
        self._at_address: dict[int, list[Frame]] = {}

    def frames(self, spots: set[Spot], are_final: bool) -> Found:
        """Final offsets are from the image's instructions, and the others from an object's relocations."""
        are_final |= self._record.evidence == EvidenceKind.IMAGE
        is_unmoved = self._machine in UNRELAXED
        offsets = defaultdict(list)
        for node, offset in sorted(spots):
            offsets[node].append(offset)
        placed = {
            node: where
            for node, each in offsets.items()
            if (where := self._in_image(node, each, are_final or is_unmoved))
        }
        found = self._read(self._record.image_path, placed) if placed else {}
        by_file: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
        for node, each in offsets.items():
            is_settled = found and node in placed and found.get((node, each[0])) != []
            if (
                not is_settled
                and self._record.evidence != EvidenceKind.IMAGE
                and (is_unmoved or not are_final)
            ):
                by_file[self._record.sections.file[self._record.nodes.section[node]]][node] = each
        for file, wanted in by_file.items():
            with suppress(KeepmarkError, OSError):  # it is gone, or is no longer what was linked
                found |= self._read_object(file, wanted)
        return found

    def relaxed_offsets(
        self, references: list[tuple[int, int]]
    ) -> Iterator[tuple[tuple[int, int], list[int]]]:
        """Where one node refers to another, after the linker has moved the code.

        A relocation's offset then serves only in its object, which is gone after LTO. So this decodes them.
        """
        if self._machine in UNRELAXED or self._record.evidence != EvidenceKind.WATCHED or not self._has_image:
            return
        import numpy as np

        from keepmark.analysis.calls import references_from

        for source, target in references:
            user, used = self._in_image(source, [], True), self._address(target)
            if user and used is not None:
                places, meant, _ = references_from(self._record, np.array([user.address]))
                size = 1 if self._is_code(target) else self._record.nodes.size[target]
                pasts = places[(meant >= used) & (meant < used + size)] - user.address
                yield (source, target), (self._start(source) + pasts).tolist()

    def definitions(self, nodes: Iterable[int]) -> dict[int, list[Frame]]:
        """The frames at the first byte of each, from the image."""
        placed = {node: where for node in nodes if (where := self._in_image(node, [self._start(node)], True))}
        found = self._read(self._record.image_path, placed, are_relocated=False)
        return {node: stacks[0] for (node, _), stacks in found.items() if stacks}

    def first_frames(self, node: int) -> list[Frame]:
        """The frames at a definition's first byte, from the image or else from its object."""
        if frames := self.definitions([node]).get(node):
            return frames
        file, found = self._record.sections.file[self._record.nodes.section[node]], {}
        with suppress(KeepmarkError, OSError):
            if self._record.evidence != EvidenceKind.IMAGE:
                found = self._read_object(file, {node: [self._start(node)]}, are_relocated=False)
        return next((frames for each in found.values() for frames in each), [])

    def fetch_code(self, addresses: Iterable[int]) -> None:
        """Looks up with one process the instructions that `frames_at` may be asked about."""
        asked = [each for each in addresses if self._has_image and each >= self._dropped_code_size]
        answers = self._ask(self._record.image_path, [(hex(each), True) for each in asked])
        self._at_address.update(zip(asked, answers, strict=True))

    def frames_at(self, address: int, node: int, past: int) -> list[Frame]:
        """Of an address in the image, which lies `past` the start of a node."""
        if self._is_code(node) and (frames := self._at_address.get(address)):
            return frames
        offsets, found = [self._start(node) + past], {}
        if self._has_image and address >= self._dropped_code_size:
            found = self._read(self._record.image_path, {node: Placed(address - past, offsets)}, False)
        if not any(found.values()) and self._machine in UNRELAXED:
            file = self._record.sections.file[self._record.nodes.section[node]]
            with suppress(KeepmarkError, OSError):
                found = self._read_object(file, {node: offsets}, are_relocated=False)
        return next((frames for each in found.values() for frames in each), [])

    @property
    def _dropped_code_size(self) -> int:
        """Linkers leave the lines of dropped code at address 0, where they hide those of firmware."""
        return self._sites.dropped_code_size[0] if self._sites else 0

    def _start(self, node: int) -> int:
        piece = node - len(self._record.sections.file)
        return self._sites.piece_start[piece] if self._sites and piece >= 0 else 0

    def _is_code(self, node: int) -> bool:
        return bool(self._record.sections.traits[self._record.nodes.section[node]] & Trait.CODE)

    def _address(self, node: int) -> int | None:
        addresses = (self._addresses.of_definition(row).address for row in self._record.rows_at(node))
        return next((each for each in addresses if each is not None), None)

    def _in_image(self, node: int, offsets: list[int], are_final: bool) -> Placed | None:
        """None if its place there is not known, or offsets from there cannot be trusted."""
        record, rows = self._record, self._record.rows_at(node)
        if (
            not (self._has_image and rows)
            or record.sections.folded_into[record.nodes.section[node]] != NO_ROW
        ):
            return None
        address = self._address(node)
        if address is None:  # as in a PE image; addr2line takes a symbol instead, since binutils 2.39
            symbol, namesakes = record.symbol(rows[0]), record.rows_named(record.definitions.name[rows[0]])
            is_single = (
                sum(record.sections.state[record.section_of(row)] == State.KEPT for row in namesakes) == 1
            )
            is_usable = self._machine is None and is_single and symbol.isidentifier()
            return Placed(0, offsets, symbol) if is_usable else None
        is_exact = not self._is_code(node) or (are_final and address >= self._dropped_code_size)
        return Placed(address, offsets) if is_exact else None

    def _read(self, path: str, placed: dict[int, Placed], are_relocated: bool = True) -> Found:
        """A spot whose answer cannot be trusted has an empty list."""
        users: dict[Spot, list[int]] = {}  # how far into its node each instruction lies that uses it
        places: dict[tuple[int, int], tuple[str, bool]] = {}
        arm = open_contents(path) if self._machine == elf.EM_ARM and are_relocated else None
        for node, where in placed.items():
            start, is_code, size = self._start(node), self._is_code(node), self._record.nodes.size[node]
            offsets = {offset: [offset if is_code else start] for offset in where.offsets}
            if arm and is_code:
                offsets = referring_offsets(_code_at(arm, where.address, size), start, where.offsets)
            users |= {(node, offset): [user - start for user in each] for offset, each in offsets.items()}
            pasts = [user - start for each in offsets.values() for user in each]
            pasts += [] if is_code else [-1, size] if where.address else [size]
            places |= {(node, past): (where.place(past), is_code) for past in pasts}
        answers = dict(zip(places, self._ask(path, list(places.values())), strict=True))
        found: Found = {}
        for (node, offset), pasts in users.items():
            if stacks := [answers[node, past] for past in pasts if answers[node, past]]:
                found[node, offset] = stacks if self._is_code(node) or self._is_its_own(node, answers) else []
        return found

    def _is_its_own(self, node: int, answers: dict[tuple[int, int], list[Frame]]) -> bool:
        """Whether the line given for a variable is not also given for the bytes around it.

        LLVM 22 may take one of GCC's arrays, such as a vector table near address 0, to fill all memory.
        """
        around = (answers.get((node, past), []) for past in (-1, self._record.nodes.size[node]))
        return all(frame[1:] != answers[node, 0][0][1:] for frames in around for frame in frames)

    def _ask(self, path: str, places: list[tuple[str, bool]]) -> list[list[Frame]]:
        for program in self.programs if places else ():
            if any(answers := symbolise(program, path, places)):
                return answers
        return [[] for _ in places]

    def _read_object(self, file: int, wanted: dict[int, list[int]], are_relocated: bool = True) -> Found:
        """An object's sections all start at 0, so a copy is read in which those asked about lie apart."""
        record = self._record
        sections = {record.nodes.section[node] for node in wanted}
        copies = [each for each in (self._spread(one, file, sections) for one in self._objects(file)) if each]
        if len(copies) != 1:
            return {}
        [(data, addresses)] = copies
        placed = {
            node: Placed(addresses[record.nodes.section[node]] + self._start(node), offsets)
            for node, offsets in wanted.items()
        }
        with tempfile.TemporaryDirectory() as folder:
            with open(path := os.path.join(folder, "spread.o"), "wb") as stream:
                stream.write(data)
            return self._read(path, placed, are_relocated)

    def _objects(self, row: int) -> Iterator[Contents]:
        """Those that a file of the link may be, if nothing has written to it since."""
        record, file = self._record, self._record.files[row]
        linked, path = record.image.modified, os.path.join(record.directory, file.path)
        if record.evidence == EvidenceKind.FAILED_LINK:
            linked = os.stat(record.path).st_mtime_ns
        contents, paths = open_contents(path), [path]
        if file.member is not None and archive.is_thin(contents):
            paths.append(archive.thin_member_path(path, file.member))
        if all(os.stat(each).st_mtime_ns <= linked for each in paths):
            inside = [contents] if file.member is None else archive.members(contents)
            yield from (each for each in inside if each.member == file.member and each.format is Format.ELF)

    def _spread(
        self, contents: Contents, file: int, sections: set[int]
    ) -> tuple[bytearray, dict[int, int]] | None:
        """None unless its sections are those that the record has."""
        header, table, first = read_header(contents), self._record.sections, min(sections)
        while first and table.file[first - 1] == file:
            first -= 1
        numbered = enumerate(section_headers(contents, header))
        headers = [(index, each) for index, each in numbered if each.type not in elf.BOOKKEEPING]
        if [each.size for _, each in headers] != list(table.size[first : first + len(headers)]):
            return None
        data, addresses, free = bytearray(contents.data), {}, FIRST_FREE_ADDRESS
        entry = header.target.section_header
        for section in sorted(sections):
            index, each = headers[section - first]
            entry.pack_into(data, header.sections_offset + index * entry.size, *each._replace(address=free))
            addresses[section], free = free, free + (each.size | 0xFFF) + 1
        # LLVM reads this index without its relocations, and would then find no unit at the new addresses.
        ranges = named_sections(contents).get(b".debug_aranges")
        for index, each in enumerate(section_headers(contents, header)):
            if each == ranges:
                entry.pack_into(data, header.sections_offset + index * entry.size, *each._replace(name=0))
        return data, addresses


def _code_at(contents: Contents, address: int, size: int) -> bytes:
    for each in section_headers(contents, read_header(contents)) if contents.format is Format.ELF else ():
        if each.flags & elf.SHF_EXECINSTR and 0 <= address - each.address < each.size:
            return bytes(contents.data[each.offset + address - each.address :][:size])
    return b""
