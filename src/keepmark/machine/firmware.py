"""A linked ELF file as a chip is given it: bytes where they are stored, and sections where they run."""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from keepmark.hosts import as_text
from keepmark.machine.sections import Section, is_moved, is_near, with_needs
from keepmark.objects.contents import Contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import IDENT_SIZE, SectionHeader
from keepmark.objects.elf.image import LinkedElf

PT_LOAD, PT_PHDR = 1, 6
LONGEST_NAME = 4096  # of a section, as shown
STT_NOTYPE, STT_OBJECT, STT_FUNC = 0, 1, 2
AVR_FUSES = 0x810000  # EEPROM, fuses and locks lie from here on, and no load or store reaches them.
# The ENTRY of an i.MX image may be the boot ROM's image vector table, whose second word says where to start.
# Source: i.MX RT1060 Reference Manual, "Image vector table structure".
BOOT_HEADER = re.compile(rb"\xd1\x00\x20[\x40-\x45](....)", re.DOTALL)


class Symbol(NamedTuple):
    address: int
    size: int  # For a function that states none, up to the next symbol.
    name: str
    is_function: bool
    is_weak: bool
    is_label: bool  # It has no type. In code it may be a function in assembly, or a bound of a table.

    @property
    def end(self) -> int:
        return self.address + self.size


class Firmware:
    def __init__(self, contents: Contents) -> None:
        self.contents, self._elf = contents, LinkedElf(contents)
        self.header = self._elf.header
        target = self.header.target
        self.word_size = 2 if target.machine == elf.EM_AVR else target.bits // 8
        (self.entry,) = struct.unpack_from(f"{target.order}8x{target.word}", contents.data, IDENT_SIZE)
        found = sorted(self._sections(), key=lambda each: each[0].address)
        sections = [section for section, _ in found]
        at_entry = (data[self.entry - each.address :] for each, data in found if each.holds(self.entry))
        boot_header = BOOT_HEADER.match(next(at_entry, b""))
        self.has_boot_header = bool(boot_header)
        if boot_header:
            self.entry = int.from_bytes(boot_header[1], "little")
        self.boot = self._boot_section(sections)
        self.is_loaded = self._is_loaded(sections)
        self.sections = with_needs(sections, self.boot)
        self.data = {section: data for section, (_, data) in zip(self.sections, found, strict=True)}
        self._starts = [each.address for each in self.sections]
        self._spans = [(each.address, each.size, self.data[each]) for each in self.sections]
        zeros = [each for each in self.sections if not each.has_contents]
        # Those to be copied that share addresses with zeros, as an orphan does under avr-libc's scripts
        self.on_zeros = [
            each
            for each in self.sections
            if each.has_contents
            and each.needs_setup
            and any(other.address < each.end and each.address < other.end for other in zeros)
        ]

    def section_at(self, address: int) -> Section | None:
        for each in self.on_zeros:
            if each.holds(address):
                return each
        found = self.sections[bisect_right(self._starts, address) - 1] if self.sections else None
        return found if found and found.holds(address) else None

    def read(self, address: int, size: int) -> bytes:
        """What the program expects there once it has started. It is short where a section ends."""
        if not self._starts:
            return b""
        first, length, data = self._spans[bisect_right(self._starts, address) - 1]
        if self.on_zeros and (section := self.section_at(address)):
            first, length, data = section.address, section.size, self.data[section]
        if not 0 <= (start := address - first) < length:
            return b""
        return data[start : start + size].tobytes() if data else bytes(min(size, length - start))

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, self.word_size), "little")

    def symbol_at(self, address: int) -> Symbol | None:
        index = bisect_right(self._symbol_starts, address) - 1
        return self.symbols[index] if index >= 0 and address < self.symbols[index].end else None

    def symbols_in(self, start: int, end: int) -> Iterator[Symbol]:
        """Those that have a byte in the range."""
        for index in range(max(bisect_right(self._symbol_starts, start) - 1, 0), len(self.symbols)):
            if self.symbols[index].address >= end:
                break
            if self.symbols[index].end > start:
                yield self.symbols[index]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The variables and functions in order, with one name for each. A weak alias gives way."""
        sized = [each for each in self._table if each.size]
        labels = [each for each in self._table if not each.size and each.is_function]
        starts = sorted({each.address for each in (*sized, *labels)})
        found: list[Symbol] = []
        for each in sorted(
            (*sized, *labels), key=lambda each: (each.address, -each.size, each.is_label, each.is_weak)
        ):
            section = self.section_at(each.address)
            # avr-libc and newlib count code before a function's label in its size, so it reaches too far.
            last = found[-1] if found else each
            if last.is_function and last.address < each.address < last.end < each.end:
                found[-1] = last._replace(size=each.address - last.address)
            if section and not (found and each.address < found[-1].end):
                after = starts[bisect_right(starts, each.address) :][:1] if not each.size else []
                found.append(each._replace(size=each.size or min([section.end, *after]) - each.address))
        return found

    @cached_property
    def weak_addresses(self) -> frozenset[int]:
        return frozenset(each.address for each in self._table if each.is_weak)

    @cached_property
    def pools(self) -> frozenset[int]:
        """Where data starts among instructions, as the mapping symbols of Arm and RISC-V say."""
        entries, names = self._elf.symbol_table()
        return frozenset(entries["value"][names.start_with(b"$d")].tolist())

    @cached_property
    def arm_functions(self) -> frozenset[int]:
        """Those whose symbols lack the Thumb bit, in sections whose mapping symbols show Arm code."""
        entries, names = self._elf.symbol_table()
        functions = entries[(entries["info"] & 15 == STT_FUNC) & (entries["value"] & 1 == 0)]
        sections = set(entries["section"][names.start_with(b"$a")].tolist())
        found = frozenset(int(each["value"]) for each in functions if each["section"] in sections)
        return found.difference(entries["value"][names.start_with(b"$t")].tolist())

    def labels_at(self, address: int) -> list[str]:
        return [each.name for each in self._table if each.is_label and each.address == address]

    def value(self, name: str) -> int | None:
        return next((each.address for each in self._table if each.name == name), None)

    @cached_property
    def _symbol_starts(self) -> list[int]:
        return [each.address for each in self.symbols]

    @cached_property
    def _table(self) -> list[Symbol]:
        entries, names = self._elf.symbol_table()
        columns = (entries[key].tolist() for key in ("value", "size", "info", "section"))
        headers, found = self._elf.sections, []
        for name, value, size, info, index in zip(names.pick(slice(None)), *columns, strict=True):
            kind, binding = info & 15, info >> 4
            if kind > STT_FUNC or index == elf.SHN_UNDEF or not name or name.startswith((b"$", b".L")):
                continue
            is_code = index < len(headers) and bool(headers[index].flags & elf.SHF_EXECINSTR)
            is_function = kind == STT_FUNC or (kind == STT_NOTYPE and is_code and binding != elf.STB_LOCAL)
            thumb = kind == STT_FUNC and self.header.target.machine == elf.EM_ARM
            size = size if index < len(headers) and headers[index].flags & elf.SHF_ALLOC else 0
            found.append(
                Symbol(
                    value & ~thumb,
                    size,
                    as_text(name),
                    is_function,
                    binding == elf.STB_WEAK,
                    kind == STT_NOTYPE,
                )
            )
        return found

    def _sections(self) -> Iterator[tuple[Section, memoryview]]:
        target, headers = self.header.target, self._elf.sections
        segments = list(self._segments())
        for each in headers:
            has_contents = each.type != elf.SHT_NOBITS
            if not each.flags & elf.SHF_ALLOC or not each.size:
                continue
            # A thread's zeros take no room of their own, and the next section has the same address.
            if each.flags & elf.SHF_TLS and not has_contents:
                continue
            if target.machine == elf.EM_AVR and each.address >= AVR_FUSES:
                continue
            places = (to + each.offset - at for at, size, to in segments if 0 <= each.offset - at < size)
            section = Section(
                self._name(each),
                each.address,
                each.size,
                next(places, each.address) if has_contents else each.address,
                has_contents,
                bool(each.flags & elf.SHF_WRITE),
                bool(each.flags & elf.SHF_EXECINSTR) and has_contents,
                each.type in (elf.SHT_INIT_ARRAY, elf.SHT_PREINIT_ARRAY),
            )
            yield section, self._stored(each) if has_contents else memoryview(b"")

    def unloaded_sections(self) -> Iterator[tuple[str, memoryview]]:
        """Those with contents that take no room in the image."""
        for each in self._elf.sections:
            if each.type == elf.SHT_PROGBITS and not each.flags & elf.SHF_ALLOC:
                yield self._name(each), self._stored(each)

    @property
    def has_default_avr_family(self) -> bool:
        """Whether it claims avr2, as a link without `-mmcu` does whatever its objects are for."""
        return self.header.target.machine == elf.EM_AVR and self.header.flags & 0x7F == 2

    def unloaded_entry(self, meant: str) -> tuple[str, str] | None:
        """The entry point's name and section, if that holds instructions and takes no room in the image.

        `meant` is the name that the link takes for its entry point.
        """
        (entries, names), headers = self._elf.symbol_table(), self._elf.sections
        is_entry = (entries["value"] == self.entry) & (entries["info"] >> 4 != elf.STB_LOCAL)
        for row in is_entry.nonzero()[0].tolist():
            index = int(entries["section"][row])
            if 0 < index < len(headers) and not headers[index].flags & elf.SHF_ALLOC:
                is_code = names.start_with(b"$a") | names.start_with(b"$t") | names.start_with(b"$x")
                name = as_text(names.pick(slice(row, row + 1))[0])
                # RISC-V's assembler marks instructions only in executable sections. Debug data lies at 0.
                is_unmarked = self.header.target.machine == elf.EM_RISCV and (
                    entries["info"][row] & 15 == STT_FUNC or name == meant or headers[index].address != 0
                )
                if is_unmarked or (entries["section"][is_code] == index).any():
                    return name, self._name(headers[index])
        return None

    def _name(self, header: SectionHeader) -> str:
        names = self._stored(self._elf.sections[self.header.names_index])
        return as_text(bytes(names[header.name : header.name + LONGEST_NAME]).partition(b"\0")[0])

    def _stored(self, header: SectionHeader) -> memoryview:
        return self.contents.part(header.offset, header.size, "a section")

    @property
    def is_for_elf_loader(self) -> bool:
        """Only a loader that reads ELF, and so obeys the entry point, maps the program headers."""
        return any(True for _ in self._segments(PT_PHDR))

    def _segments(self, wanted: int = PT_LOAD) -> Iterator[tuple[int, int, int]]:
        """For each of a kind: its offset in the file, its size there, and its physical address."""
        target = self.header.target
        entry = struct.Struct(target.order + ("I4xQ8xQQ16x" if target.bits == 64 else "II4xII12x"))
        table = self.contents.part(
            self.header.segments_offset, self.header.segment_count * entry.size, "the segment table"
        )
        for kind, offset, physical, size in entry.iter_unpack(table):
            if kind == wanted:
                yield offset, size, physical

    def _boot_section(self, sections: Sequence[Section]) -> Section | None:
        """The one that holds the first instruction. With no ENTRY in the script, that is the first code."""
        code = [each for each in sections if each.is_code]
        return next((each for each in code if each.holds(self.entry)), code[0] if code else None)

    def _is_loaded(self, sections: Sequence[Section]) -> bool:
        """Whether a loader puts the whole image in RAM, as its variables then lie right beside its code."""
        if not self.boot or any(is_moved(each, self.boot) for each in sections):
            return False
        variables = [each for each in sections if each.is_writable and not each.lists_constructors]
        zeros = [each for each in variables if not each.has_contents]
        stored = [each for each in sections if each.has_contents]
        return any(is_near(each, other) for each in zeros for other in stored)
