"""The relocations that a linked image still has: the dynamic ones, and those of `--emit-relocs`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.analysis.lone.symbols import SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.addends import XTENSA_WORD
from keepmark.objects.elf.header import SectionHeader
from keepmark.objects.elf.layout import relocation_type
from keepmark.objects.elf.memory import IMPORTS, THREAD_LOCAL, Area, Memory
from keepmark.objects.elf.relocations import split_info

ANDROID = (elf.SHT_ANDROID_REL, elf.SHT_ANDROID_RELA)
SAME_INFO, SAME_STEP, SAME_ADDEND, HAS_ADDEND = 1, 2, 4, 8  # the flags of a group in those
X86_64_ABSOLUTE = (1, 10, 11)  # 64, 32, 32S
# With no symbol, these give the offset of a thread's variable: TPOFF, DTPOFF and TLSDESC.
THREAD_OFFSETS = {
    elf.EM_X86_64: (17, 18, 36),
    elf.EM_AARCH64: (1029, 1030, 1031),
    elf.EM_ARM: (13, 18, 19),
    elf.EM_RISCV: (8, 9, 10, 11, 12),
}
COPY = {elf.EM_X86_64: 5, elf.EM_AARCH64: 1024, elf.EM_ARM: 20, elf.EM_RISCV: 4}


class RelocationEntries(NamedTuple):
    site: Ints
    symbol: Ints
    type: Ints
    addend: Ints


class Emitted(NamedTuple):
    """A relocation that names a section or a label says only that its site holds an address."""

    named: RelocationEntries
    unnamed_sites: Ints
    computed: References  # the targets of those whose addend gives them


def dynamic_references(memory: Memory, symbols: SymbolTable) -> tuple[References, Ints]:
    """What the loader points at, and every site that it writes. `symbols` are the dynamic ones."""
    is_import = symbols.section == elf.SHN_UNDEF
    starts = np.append(np.where(is_import, IMPORTS + np.arange(len(is_import)), symbols.start), [0])
    found: list[References] = []
    sites: list[Ints] = [np.zeros(0, np.int64)]
    for area in memory.areas:
        header = memory.image.sections[area.header]
        if area.type in (elf.SHT_REL, elf.SHT_RELA, *ANDROID):
            site, symbol, kind, addend = _entries(memory, header, len(starts))
            is_per_thread = np.isin(kind, THREAD_OFFSETS.get(memory.target.machine, ()))
            target = np.where(symbol == 0, addend + is_per_thread * THREAD_LOCAL, starts[symbol])
            found.append(References.of(site, site, target, Basis.CERTAIN).where(target != 0))
            sites.append(site)
        elif area.type in (elf.SHT_RELR, elf.SHT_ANDROID_RELR):
            sites.append(site := _packed_sites(memory, header))
            found.append(References.of(site, site, memory.read(site), Basis.CERTAIN))
    return References.join(found), np.concatenate(sites)


def copied_variables(memory: Memory) -> Ints:
    """The addresses to which the loader copies the variables of libraries."""
    headers = (memory.image.sections[each.header] for each in memory.areas)
    tables = (
        _entries(memory, each, 1 << 32)
        for each in headers
        if each.type in (elf.SHT_REL, elf.SHT_RELA, *ANDROID)
    )
    found = (each.site[each.type == COPY.get(memory.target.machine)] for each in tables)
    return np.concatenate([np.zeros(0, np.int64), *found])


def dynamic_entry_sites(memory: Memory, area: Area) -> Ints:
    return _entries(memory, memory.image.sections[area.header], 1 << 32).site


def emitted_relocations(memory: Memory, symbols: SymbolTable) -> Emitted | None:
    tables = list(_emitted_tables(memory, len(symbols.start)))
    if not tables:
        return None
    entries = RelocationEntries(*map(np.concatenate, zip(*(each for each, _ in tables), strict=True)))
    has_addend = np.concatenate([np.full(len(each.site), is_rela) for each, is_rela in tables])
    is_label = symbols.role[entries.symbol] == SymbolRole.LABEL
    # x86 counts from the end of an instruction, and a jump table from its start. Decoding finds those.
    is_exact: Mask = (memory.target.machine != elf.EM_X86_64) | np.isin(entries.type, X86_64_ABSOLUTE)
    site, symbol, kind, addend = (column[is_label & has_addend & is_exact] for column in entries)
    # Xtensa keeps a part of the addend in the word itself, which now holds the whole address.
    is_in_place = (memory.target.machine == elf.EM_XTENSA) & (kind == XTENSA_WORD)
    target = np.where(is_in_place, memory.read(site), symbols.start[symbol] + addend)
    return Emitted(
        RelocationEntries(*(column[~is_label & (entries.symbol != 0)] for column in entries)),
        entries.site[is_label],
        References.of(site, site, target, Basis.CERTAIN),
    )


def has_emitted_addends(memory: Memory) -> bool:
    return any(each.type == elf.SHT_RELA and not each.flags & elf.SHF_ALLOC for each in memory.image.sections)


def _emitted_tables(memory: Memory, symbol_count: int) -> Iterator[tuple[RelocationEntries, bool]]:
    patched = {each.header: each for each in memory.areas if each.type != elf.SHT_ARM_EXIDX}
    for header in memory.image.sections:
        is_static = header.type in (elf.SHT_REL, elf.SHT_RELA) and not header.flags & elf.SHF_ALLOC
        if is_static and header.info in patched:
            entries = _entries(memory, header, symbol_count)
            yield (
                entries._replace(site=entries.site + patched[header.info].shift),
                header.type == elf.SHT_RELA,
            )


def _entries(memory: Memory, header: SectionHeader, symbol_count: int) -> RelocationEntries:
    contents, is_rela = memory.image.contents, header.type in (elf.SHT_RELA, elf.SHT_ANDROID_RELA)
    data, entry = (
        contents.part(header.offset, header.size, "a section"),
        relocation_type(memory.target, is_rela),
    )
    if header.type in ANDROID:
        try:
            site, info, addend = np.array(list(_android(data, len(contents.data))), np.int64).reshape(-1, 3).T
        except (IndexError, ValueError, OverflowError) as error:
            raise contents.damaged("its packed relocations cannot be read") from error
        if memory.target.bits == 32:
            site, info = site & 0xFFFFFFFF, info & 0xFFFFFFFF
    else:
        raw = np.frombuffer(data, entry, header.size // entry.itemsize)
        site, info, addend = (
            raw[each].astype(np.int64) for each in ("offset", "info", "addend" if is_rela else "info")
        )
    symbol, kind = split_info(info, memory.target)
    if (symbol >= symbol_count).any():
        raise contents.damaged("a relocation names no symbol")
    return RelocationEntries(site, symbol, kind, addend if is_rela else memory.read(site))


def _android(data: memoryview, most: int) -> Iterator[tuple[int, int, int]]:
    """The site, info and addend of each. The format is told in lld's `AndroidPackedRelocationSection`."""
    take = list(_signed_leb128(data[4:]))[::-1].pop
    left, site, addend = take(), take(), 0
    if bytes(data[:4]) != b"APS2" or left > most:
        raise ValueError
    while left > 0:
        count, flags = take(), take()
        if not 0 <= count <= left:
            raise ValueError
        step = take() if flags & SAME_STEP else 0
        info = take() if flags & SAME_INFO else 0
        addend = addend + (take() if flags & SAME_ADDEND else 0) if flags & HAS_ADDEND else 0
        for _ in range(count):
            site += step if flags & SAME_STEP else take()
            info = info if flags & SAME_INFO else take()
            addend += take() if flags & (HAS_ADDEND | SAME_ADDEND) == HAS_ADDEND else 0
            yield site, info, addend
        left -= count


def _signed_leb128(data: memoryview) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 0x7F) << shift, min(shift + 7, 70)
        if byte < 0x80:
            yield value - ((byte >> 6) << shift)
            value = shift = 0


def _packed_sites(memory: Memory, header: SectionHeader) -> Ints:
    """RELR: an even word is a site, and an odd word has a bit for each of the words that follow."""
    size, bits = memory.word_size, memory.target.bits - 1
    data = memory.image.contents.part(header.offset, header.size, "a section")
    words = np.frombuffer(data, f"{memory.target.order}u{size}", header.size // size).astype(np.int64)
    is_site, places = words & 1 == 0, np.arange(len(words))
    last = np.maximum.accumulate(places * is_site)
    row, bit = np.nonzero((words[:, None] >> np.arange(1, bits + 1) & 1 == 1) & ~is_site[:, None])
    return np.append(words[is_site], words[last[row]] + size * (1 + (row - last[row] - 1) * bits + bit))
