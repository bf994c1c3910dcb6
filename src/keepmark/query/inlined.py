"""The calls that a compiler inlined, from an ELF image's DWARF.

An inlined function may have no symbol, although its code is in the image. Parsing DWARF in Python is slow, so
the raw bytes are searched first, and only the compilation units that mention a wanted name are parsed.
"""

import posixpath
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from keepmark.errors import KeepmarkError
from keepmark.hosts import as_bytes, as_text
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.debug_link import debug_file, named_sections
from keepmark.objects.elf.image import LinkedElf

ORIGINS = ("DW_AT_abstract_origin", "DW_AT_specification")
MOST_ORIGINS = 8  # Compilers chain three or four. The limit ends a loop in a damaged file.
SUBPROGRAM, INLINED = "DW_TAG_subprogram", "DW_TAG_inlined_subroutine"


class InlinedCall(NamedTuple):
    name: str  # as the source spells it, without its scope
    symbol: str  # the linkage name; or `name`, where DWARF gives none
    callers: tuple[str, ...]  # their symbols, innermost first; only the last was not inlined itself
    file: str | None  # of the call
    line: int | None


def inlined_calls(path: str, words: Collection[str] = ("",)) -> list[InlinedCall]:
    """The inlined calls of functions whose name or linkage name contains one of `words`.

    Calls in code that the linker dropped are left out. A file with no DWARF, or that is not ELF, has none.
    """
    contents = debug_file(open_contents(path))
    if not words or contents.format is not Format.ELF or b".debug_info" not in named_sections(contents):
        return []
    wanted = re.compile(b"|".join(re.escape(as_bytes(word)) for word in words))
    try:
        with open(contents.path, "rb") as stream:
            file: Any = ELFFile(stream)
            dwarf = file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
            return list(dict.fromkeys(_Search(LinkedElf(contents), dwarf, wanted).calls()))
    except (ELFError, DWARFError, ConstructError, LookupError, AssertionError, ValueError) as error:
        raise KeepmarkError(f"{contents.path}: cannot read its debug information: {error}") from error


class _Search:
    def __init__(self, image: LinkedElf, dwarf: Any, wanted: re.Pattern[bytes]) -> None:
        self._image, self._dwarf, self._wanted = image, dwarf, wanted
        self._info = _bytes_of(dwarf.debug_info_sec)
        self._units = list(dwarf.iter_CUs())
        self._symbols, self._names = image.symbol_table()

    def calls(self) -> Iterator[InlinedCall]:
        pending, done = self._units_with_names(), set[int]()
        while pending:
            functions = []
            for entry in (each for row in sorted(pending) for each in self._units[row].iter_DIEs()):
                if entry.tag in (SUBPROGRAM, INLINED) and any(map(self._wanted.search, _names_of(entry))):
                    if entry.tag == INLINED:
                        yield from self._call(entry)
                    elif "DW_AT_declaration" not in entry.attributes:
                        functions.append(entry.offset)
            done |= pending
            # After LTO, a call may stand in another unit than its function, and refers to that by offset.
            pending = self._units_at(self._places_of(functions, self._info)) - done

    def _units_with_names(self) -> set[int]:
        """A name stands in the unit itself, or in `.debug_str` at an offset that it or its index gives."""
        if self._wanted.match(b""):
            return set(range(len(self._units)))
        strings = _bytes_of(self._dwarf.debug_str_sec)
        # A linker merges a string into the tail of another, so a name may start anywhere before the word.
        found = (each.start() for each in self._wanted.finditer(strings))
        starts = [start for at in found for start in range(strings.rfind(b"\0", 0, at) + 1, at + 1)]
        inline = [each.start() for each in self._wanted.finditer(self._info)]
        units = self._units_at(inline + self._places_of(starts, self._info))
        if places := self._places_of(starts, _bytes_of(self._dwarf.debug_str_offsets_sec)):
            bases = [each.get_top_DIE().attributes.get("DW_AT_str_offsets_base") for each in self._units]
            known = np.unique([each.value for each in bases if each] or [0])
            used = set(known[np.searchsorted(known, places, "right") - 1].tolist())
            units |= {row for row, each in enumerate(bases) if each and each.value in used}
        return units

    def _places_of(self, offsets: list[int], data: bytes) -> list[int]:
        """Where the bytes could be one of these offsets. A match by chance only costs time."""
        word, places = self._image.header.target.order + "u4", []
        for first in range(min(4, len(data)) if offsets else 0):
            words = np.frombuffer(data, word, (len(data) - first) // 4, first)
            places += (first + 4 * np.flatnonzero(np.isin(words, offsets))).tolist()
        return places

    def _units_at(self, places: list[int]) -> set[int]:
        return set((np.searchsorted([each.cu_offset for each in self._units], places, "right") - 1).tolist())

    def _call(self, entry: Any) -> Iterator[InlinedCall]:
        callers, outer = [], entry
        while outer.tag != SUBPROGRAM and (outer := outer.get_parent()):
            if outer.tag in (SUBPROGRAM, INLINED):
                callers.append(_names_of(outer)[1])
        if outer and self._is_kept(outer, callers[-1]):
            name, symbol = map(as_text, _names_of(entry))
            file, line = (entry.attributes.get(each) for each in ("DW_AT_call_file", "DW_AT_call_line"))
            path = self._path(entry.cu, file.value) if file else None
            yield InlinedCall(name, symbol, tuple(map(as_text, callers)), path, line.value if line else None)

    def _is_kept(self, function: Any, symbol: bytes) -> bool:
        """A linker puts dropped code at address 0, or outside the image. Firmware may start at 0 too."""
        start = function.attributes.get("DW_AT_low_pc")
        if start and start.value:
            code = (each for each in self._image.sections if each.flags & elf.SHF_EXECINSTR)
            return any(0 <= start.value - each.address < each.size for each in code)
        # With no start, it is in several parts, or is only the pattern for its inlined copies.
        is_candidate = (self._symbols["info"] & 0xF == elf.STT_FUNC) & (self._symbols["section"] != 0)
        is_candidate &= self._symbols["value"] <= 1 if start else "DW_AT_ranges" in function.attributes
        # GCC names a clone `f.part.0`, and gives no linkage name for a static function of C++.
        spelling = re.compile(rb"%b(\.|$)|_Z.*%d%b" % (re.escape(symbol), len(symbol), re.escape(symbol)))
        return any(map(spelling.match, self._names.pick(np.flatnonzero(is_candidate))))

    def _path(self, unit: Any, number: int) -> str | None:
        table = self._dwarf.line_program_for_CU(unit)
        first = 0 if table and table["version"] >= 5 else 1  # Before DWARF 5, files were counted from 1.
        if not table or number < first:
            return None
        file, home = table["file_entry"][number - first], unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
        folder = [*[b""] * first, *table["include_directory"]][file.dir_index]
        parts = (
            as_text(each).replace("\\", "/") for each in (home.value if home else b"", folder, file.name)
        )
        return posixpath.normpath(posixpath.join(*parts))


def _names_of(entry: Any) -> tuple[bytes, bytes]:
    """A function's name and linkage name, which may stand on the declaration that the entry refers to."""
    name = symbol = None
    for _ in range(MOST_ORIGINS):
        attributes = entry.attributes
        name = name or attributes.get("DW_AT_name")
        symbol = symbol or attributes.get("DW_AT_linkage_name") or attributes.get("DW_AT_MIPS_linkage_name")
        origin = next((each for each in ORIGINS if each in attributes), None)
        if origin is None or attributes[origin].form == "DW_FORM_GNU_ref_alt":
            break
        entry = entry.get_DIE_from_attribute(origin)
    # A name that dwz moved to a file shared among images reads as a number.
    texts = [each.value for each in (name, symbol) if each and isinstance(each.value, bytes)] or [b""]
    return texts[0], texts[-1]


def _bytes_of(section: Any) -> bytes:
    return bytes(section.stream.getvalue()) if section else b""
