"""The functions of an image, and the memory in it that cannot change.

A *location* is the address of an instruction. Where a core has both Arm and Thumb, its low bit says which.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from keepmark.hosts import as_text
from keepmark.machine.arm import Arm
from keepmark.machine.firmware import STT_FUNC, STT_NOTYPE, STT_OBJECT, Symbol
from keepmark.machine.processor import Processor
from keepmark.machine.sections import Section
from keepmark.names import CALLING_STUBS, CLONE_SUFFIX, RELOCATED_ONLY
from keepmark.objects.elf.constants import STB_WEAK, STT_FILE
from keepmark.objects.elf.image import LinkedElf
from keepmark.stack.conventions import convention_of
from keepmark.stack.decoding import Decoder

LONGEST_TABLE = 4096  # entries


class Function(NamedTuple):
    name: str
    location: int
    size: int  # 0 if it states none
    is_weak: bool
    file: str  # the source of a static one, numbered if several have that name; else empty


class Code:
    def __init__(self, processor: Processor) -> None:
        self.processor, self.firmware = processor, processor.firmware
        self.convention, self.word = convention_of(processor), processor.firmware.word_size
        self.has_modes = isinstance(processor, Arm)
        self.functions: list[Function] = []  # with every alias, and the labels of assembly
        self.labels: set[int] = set()  # the values of symbols that have no type
        self._resumes: list[int] = []  # where mapping symbols say that instructions start
        self.static_files: dict[int, str] = {}  # by the addresses of static variables
        self._resumed_in: dict[int, str] = {}  # the file of each of `_resumes`
        self._has_statics = False  # Its local symbols have not been stripped.
        self._read_symbols()
        self._resumes.sort()
        self._pools = sorted(self.firmware.pools)
        ranked = sorted(self.functions, key=lambda each: (each.size, not each.is_weak))
        self.starts = {each.location: each for each in ranked}
        self._ordered = sorted(self.starts)
        self.decode = cache(Decoder(processor).decode)
        # The same few addresses are asked about again and again.
        for each in ("is_code", "name_at", "extent", "is_constant", "may_be_function", "_end_of_code"):
            setattr(self, each, cache(getattr(self, each)))
        self._holders: dict[int, bool] = {}

    def _read_symbols(self) -> None:
        entries, names = LinkedElf(self.firmware.contents).symbol_table()
        columns = (entries[key].tolist() for key in ("value", "size", "info", "other", "section"))
        file, seen = "", Counter[bytes]()
        for name, value, size, info, other, section in zip(names.pick(slice(None)), *columns, strict=True):
            if info & 15 == STT_FILE:
                seen[name] += 1
                self._has_statics = True
                file = f"{as_text(name)} {seen[name]}" if name else ""
            if name.startswith((b"$a", b"$t", b"$x")):
                self._resumes.append(value & ~1)
                self._resumed_in[value & ~1] = file
            if not section or not name or name.startswith((b"$", b".L")):
                continue
            if info == STT_OBJECT and file and not other:  # A linker may make a hidden symbol local too.
                self.static_files[value] = file
            if info & 15 == STT_NOTYPE:
                self.labels.add(value)
            if (info & 15 == STT_FUNC or (info & 15 == STT_NOTYPE and info >> 4)) and self.is_code(value):
                location = value if self.has_modes else value & ~1
                is_weak, source = info >> 4 == STB_WEAK, "" if info >> 4 else file
                self.functions.append(Function(as_text(name), location, size, is_weak, source))

    @property
    def decoded(self) -> int:
        """How many instructions have been read."""
        return self.decode.cache_info().currsize

    @cached_property
    def has_short_stack_pointer(self) -> bool:
        """An AVR whose RAM ends below 256 has no SPH. avr-libc names that end `__stack`."""
        return self.word == 2 and 0 < (self.firmware.value("__stack") or 0) & 0xFFFF < 0x100

    def is_code(self, location: int) -> bool:
        section = self.firmware.section_at(location & ~1)
        return bool(section and section.is_code) and not self.variable_at(location & ~1)

    def calls_non_secure(self, site: int) -> bool:
        """Whether the instruction is Armv8-M's BLXNS."""
        encoding = int.from_bytes(self.firmware.read(site & ~1, 2), "little")
        return self.processor.name == "Cortex-M" and encoding & 0xFF87 == 0x4784

    def calls_for_caller(self, location: int) -> bool:
        """Whether it is code that a compiler made, and whose calls stand in the source of its callers."""
        if self.name_at(location).startswith(CALLING_STUBS):
            return True
        # ARMv4T has no BLX, so Thumb code calls a BX that follows some function and has no symbol.
        is_bx = int.from_bytes(self.firmware.read(location & ~1, 2), "little") & 0xFF87 == 0x4700
        return is_bx and self.has_modes and bool(location & 1) and not self.firmware.symbol_at(location - 1)

    def variable_at(self, address: int) -> Symbol | None:
        symbol = self.firmware.symbol_at(address)
        return symbol if symbol and not symbol.is_function else None

    def location_of(self, pointer: int) -> int:
        return pointer if self.has_modes else self.processor.code_address(pointer)

    def is_function(self, pointer: int) -> bool:
        """Whether a value is the address of a function, in the form that a C pointer has."""
        lacks_thumb_bit = self.processor.name == "Cortex-M" and not pointer & 1
        return pointer > 1 and not lacks_thumb_bit and self.location_of(pointer) in self.starts

    def may_be_function(self, pointer: int) -> bool:
        """Also where it points to instructions that no symbol covers, as once local symbols are stripped."""
        address = self.location_of(pointer) & ~1
        if self.is_function(pointer) or not self.is_code(address) or self.firmware.symbol_at(address):
            return self.is_function(pointer)
        pool = bisect_right(self._pools, address)
        is_data = pool > 0 and self.after_pool(self._pools[pool - 1]) > address
        if self._has_statics and (section := self.firmware.section_at(address)):
            is_data |= address >= self._end_of_code(section)
        return not is_data and pointer > 1 and (bool(pointer & 1) or self.processor.name != "Cortex-M")

    def _end_of_code(self, section: Section) -> int:
        """A script may put constants after the functions, and only on Arm do they have a mapping symbol."""
        last = max(
            (it.end for it in self.firmware.symbols_in(section.address, section.end) if it.is_function),
            default=0,
        )
        return last if last and self.after_pool(last - 1) >= section.end else section.end

    def is_half_an_address(self, site: int) -> bool:
        """Whether the instruction is ADRP or AUIPC, whose result a later one completes."""
        word, name = int.from_bytes(self.firmware.read(site, 4), "little"), self.processor.name
        return (
            word & 0x9F00_0000 == 0x9000_0000 if name == "AArch64" else name == "RISC-V" and word & 127 == 23
        )

    def after_pool(self, address: int) -> int:
        index = bisect_right(self._resumes, address)
        return self._resumes[index] if index < len(self._resumes) else self.firmware.sections[-1].end

    def file_at(self, site: int) -> str:
        """The file that an instruction came from, as its mapping symbol shows; else empty."""
        index = bisect_right(self._resumes, site)
        return self._resumed_in[self._resumes[index - 1]] if index else ""

    def extent(self, location: int) -> range:
        """Of the function that holds a location. Code with no symbol has only its first instruction."""
        symbol = self.firmware.symbol_at(address := location & ~1)
        return range(symbol.address, symbol.end) if symbol else range(address, address + 2)

    def start_after(self, location: int) -> Function | None:
        index = bisect_right(self._ordered, location)
        return self.starts[self._ordered[index]] if index < len(self._ordered) else None

    def name_at(self, location: int) -> str:
        """The linker's name for the function that starts at a location, or else holds it."""
        symbol, start = self.firmware.symbol_at(location & ~1), self.starts.get(location)
        if start and not (symbol and symbol.address == location & ~1 and not symbol.is_weak):
            return start.name
        return symbol.name if symbol else f"{location & ~1:#010x}"

    def definition_of(self, location: int) -> tuple[str, str]:
        """A name and a file, which a function shares with its clones and not with its namesakes."""
        name, function = re.sub(CLONE_SUFFIX, "", self.name_at(location)), self.starts.get(location)
        files, file = self._files.get(name, ()), function.file if function else ""
        return name, "" if file not in files and "" in files else file

    @cached_property
    def _files(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for each in self.functions:
            found.setdefault(each.name, set()).add(each.file)
        return found

    def is_constant(self, address: int) -> bool:
        section = self.firmware.section_at(address)
        if not section or not section.has_contents:
            return False
        if not section.is_writable or section.lists_constructors or section.name in RELOCATED_ONLY:
            return True
        holder = self.firmware.symbol_at(address)  # A function in RAM has its literals there too.
        return bool(holder and holder.is_function and not holder.is_label)

    def constant(self, address: int, size: int) -> int | None:
        data = self.firmware.read(address, size) if self.is_constant(address) else b""
        return int.from_bytes(data, "little") if len(data) == size else None

    def table(self, first: int, stride: int, widest: int) -> list[int] | None:
        """The pointers in a constant table of functions whose index is not known, if this is one.

        `widest` is the stride of its outermost index.
        """
        variable, section = self.variable_at(first), self.firmware.section_at(first)
        if not section or not self.is_constant(first) or abs(stride) < self.word:
            return None
        if variable and variable.size > widest and variable.address not in self.labels:
            slots = range(first, variable.end if stride > 0 else variable.address - 1, stride)
            # An address in the middle may be another array's, less an offset that was folded into it.
            is_whole = not variable.address <= first - stride < variable.end
            found = [self.firmware.word(each) for each in slots]
            return found if is_whole and all(not each or self.is_function(each) for each in found) else None
        # A table that the linker gathers has many symbols or none, and goes on while it holds functions.
        found = []
        for slot in range(first, section.end if stride > 0 else section.address - 1, stride):
            pointer = self.firmware.word(slot)
            is_label = pointer & ~1 in self.labels and self.is_code(pointer)  # in assembly
            if pointer and not is_label and not self.is_function(pointer):
                if self.may_be_function(pointer) or (variable and variable.address <= slot < variable.end):
                    return None
                break
            found.append(pointer)
        return found if any(found) and len(found) <= LONGEST_TABLE else None

    def leads_to_function(self, value: int, depth: int = 2) -> bool:
        """Whether it points to a function, or to constants through which one can be reached."""
        if self.is_function(value):
            return True
        if not depth or not (variable := self.variable_at(value)) or not self.is_constant(value):
            return False
        if variable.address not in self._holders:
            words = self.words(variable.address, min(variable.end, variable.address + 256 * self.word))
            self._holders[variable.address] = any(self.leads_to_function(each, depth - 1) for each in words)
        return self._holders[variable.address]

    def words(self, start: int, end: int) -> Iterator[int]:
        return map(self.firmware.word, range(start + -start % self.word, end, self.word))

    @cached_property
    def vtables(self) -> list[Symbol]:
        """With those for use during construction. Source: the Itanium C++ ABI, 5.1.4."""
        return [each for each in self.firmware.symbols if each.name.startswith(("_ZTV", "_ZTC"))]
