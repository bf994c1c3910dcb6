"""The relocations that a linked image still has: the dynamic ones, and those of `--emit-relocs`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepmark.analysis.lone.symbols import Role, SymbolTable
from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Basis, References
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import SectionHeader
from keepmark.objects.elf.layout import relocation_type
from keepmark.objects.elf.memory import IMPORTS, THREAD_LOCAL, Area, Memory
from keepmark.objects.elf.relocations import split_info

X86_64_ABSOLUTE = (1, 10, 11)  # 64, 32, 32S
# With no symbol, these give the offset of a thread's variable: TPOFF, DTPOFF and TLSDESC.
THREAD_OFFSETS = {
    elf.EM_X86_64: (17, 18, 36),
    elf.EM_AARCH64: (1029, 1030, 1031),
    elf.EM_ARM: (13, 18, 19),
    elf.EM_RISCV: (8, 9, 10, 11, 12),
}


class Entries(NamedTuple):
    site: Ints
    symbol: Ints
    type: Ints
    addend: Ints


class Emitted(NamedTuple):
    """A relocation that names a section or a label says only that its site holds an address."""

    named: Entries
    unnamed_sites: Ints
    computed: References  # the targets of those whose addend gives them


def dynamic_references(memory: Memory, symbols: SymbolTable) -> tuple[References, Ints]:
    """What the loader points at, and every site that it writes. `symbols` are the dynamic ones."""
    is_import = symbols.section == elf.SHN_UNDEF
    starts = np.append(np.where(is_import, IMPORTS + np.arange(len(is_import)), symbols.start), 0)
    found: list[References] = []
    sites: list[Ints] = [np.zeros(0, np.int64)]
    for area in memory.areas:
        header = memory.image.sections[area.header]
        if area.type in (elf.SHT_REL, elf.SHT_RELA):
            site, symbol, kind, addend = _entries(memory, header, len(starts))
            is_per_thread = np.isin(kind, THREAD_OFFSETS.get(memory.target.machine, ()))
            target = np.where(symbol == 0, addend + is_per_thread * THREAD_LOCAL, starts[symbol])
            found.append(References.of(site, site, target, Basis.CERTAIN).where(target != 0))
            sites.append(site)
        elif area.type == elf.SHT_RELR:
            sites.append(site := _packed_sites(memory, header))
            found.append(References.of(site, site, memory.read(site), Basis.CERTAIN))
    return References.join(found), np.concatenate(sites)


def dynamic_entry_sites(memory: Memory, area: Area) -> Ints:
    return _entries(memory, memory.image.sections[area.header], 1 << 32).site


def emitted_relocations(memory: Memory, symbols: SymbolTable) -> Emitted | None:
    tables = list(_emitted_tables(memory, len(symbols.start)))
    if not tables:
        return None
    entries = Entries(*map(np.concatenate, zip(*(each for each, _ in tables), strict=True)))
    has_addend = np.concatenate([np.full(len(each.site), is_rela) for each, is_rela in tables])
    is_label = symbols.role[entries.symbol] == Role.LABEL
    # x86 counts from the end of an instruction, and a jump table from its start. Decoding finds those.
    is_exact: Mask = (memory.target.machine != elf.EM_X86_64) | np.isin(entries.type, X86_64_ABSOLUTE)
    site, symbol, _, addend = (column[is_label & has_addend & is_exact] for column in entries)
    return Emitted(
        Entries(*(column[~is_label & (entries.symbol != 0)] for column in entries)),
        entries.site[is_label],
        References.of(site, site, symbols.start[symbol] + addend, Basis.CERTAIN),
    )


def has_emitted_addends(memory: Memory) -> bool:
    return any(each.type == elf.SHT_RELA and not each.flags & elf.SHF_ALLOC for each in memory.image.sections)


def _emitted_tables(memory: Memory, symbol_count: int) -> Iterator[tuple[Entries, bool]]:
    patched = {each.header: each for each in memory.areas if each.type != elf.SHT_ARM_EXIDX}
    for header in memory.image.sections:
        is_static = header.type in (elf.SHT_REL, elf.SHT_RELA) and not header.flags & elf.SHF_ALLOC
        if is_static and header.info in patched:
            entries = _entries(memory, header, symbol_count)
            yield (
                entries._replace(site=entries.site + patched[header.info].shift),
                header.type == elf.SHT_RELA,
            )


def _entries(memory: Memory, header: SectionHeader, symbol_count: int) -> Entries:
    contents, is_rela = memory.image.contents, header.type == elf.SHT_RELA
    entry = relocation_type(memory.target, is_rela)
    raw = np.frombuffer(
        contents.part(header.offset, header.size, "a section"), entry, header.size // entry.itemsize
    )
    site, (symbol, kind) = (
        raw["offset"].astype(np.int64),
        split_info(raw["info"].astype(np.int64), memory.target),
    )
    if (symbol >= symbol_count).any():
        raise contents.damaged("a relocation names no symbol")
    addend = raw["addend"].astype(np.int64) if is_rela else memory.read(site)
    return Entries(site, symbol, kind, addend)


def _packed_sites(memory: Memory, header: SectionHeader) -> Ints:
    """RELR: an even word is a site, and an odd word has a bit for each of the words that follow."""
    size, bits = memory.word_size, memory.target.bits - 1
    data = memory.image.contents.part(header.offset, header.size, "a section")
    words = np.frombuffer(data, f"{memory.target.order}u{size}", header.size // size).astype(np.int64)
    is_site, places = words & 1 == 0, np.arange(len(words))
    last = np.maximum.accumulate(places * is_site)
    row, bit = np.nonzero((words[:, None] >> np.arange(1, bits + 1) & 1 == 1) & ~is_site[:, None])
    return np.append(words[is_site], words[last[row]] + size * (1 + (row - last[row] - 1) * bits + bit))
