"""Every place in an image that holds the address of another.

A relocation or a distance from the program counter is certain. A bare number is taken for an address only
where it points at something that a program could mean.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.relocations import Emitted
from keepmark.analysis.lone.symbols import GOT, SymbolRole, SymbolTable
from keepmark.graph.arrays import Ints, Mask, ranges
from keepmark.objects.code import aarch64, arm, riscv
from keepmark.objects.code.references import TINY, ZERO_PAGE, Basis, References, Runs
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory, row_holding, signed
from keepmark.objects.layout import read_layout
from keepmark.objects.traits import NO_ROW

DECODED = (elf.EM_ARM, elf.EM_AARCH64, elf.EM_X86_64, elf.EM_RISCV)
EF_ARM_BE8 = 0x00800000
# Many chips have their flash at 0, where sizes, counts and baud rates all look like addresses.
SMALL, SMALLEST_INNER = 1 << 20, 1 << 16
POINTER_TABLES = (".init_array", ".fini_array", ".preinit_array", *GOT)
WORDS_AT_ONCE = 1 << 20
CODE_AT_ONCE = 2 << 20  # bytes


def can_decode(memory: Memory) -> bool:
    target = memory.target
    has_reversed_code = target.machine == elf.EM_ARM and target.order == ">" and not memory.flags & EF_ARM_BE8
    return target.machine in DECODED and not has_reversed_code


def decoded_references(
    memory: Memory, symbols: SymbolTable, extents: Extents, only: Ints | None = None
) -> References:
    """What the code refers to. With `only`, just the functions that hold one of those addresses are read."""
    found: list[References] = []
    for content in (Content.CODE, Content.THUMB):
        runs = extents.runs(content)
        if only is not None:
            rows = row_holding(runs.start, runs.end, only)
            runs = runs.where(np.isin(runs.function, runs.function[rows[rows != NO_ROW]]))
        if len(runs.start):
            found += map(_decoder(memory, symbols, extents, content), runs.batches(CODE_AT_ONCE))
    return References.join(found)


def _decoder(
    memory: Memory, symbols: SymbolTable, extents: Extents, content: Content
) -> Callable[[Runs], References]:
    machine, got = memory.target.machine, _got(memory, symbols)
    if machine == elf.EM_X86_64:
        from keepmark.objects.code import x86  # capstone is slow to import

        return partial(x86.references, memory, got=got)
    if machine == elf.EM_AARCH64:
        return partial(aarch64.references, memory)
    if machine == elf.EM_RISCV:
        return partial(riscv.references, memory, global_pointer=symbols.start_of(b"__global_pointer$"))
    # GCC's `-msingle-pic-base` keeps the GOT in `r9`. For `-frwpi`, lld counts from the first variable.
    is_variable = extents.having(symbols.type == elf.STT_OBJECT)
    areas = (memory.areas[row] for row in np.unique(memory.area_at(extents.start[is_variable])).tolist())
    data = next((each.start for each in areas if each.flags & elf.SHF_WRITE), 0)
    bases = arm.Bases(got or data, symbols.start_of(b"__aeabi_read_tp"))
    is_thumb, has_marks = content == Content.THUMB, len(extents.marks) > 0
    return partial(arm.references, memory, bases=bases, is_thumb=is_thumb, has_marks=has_marks)


def _got(memory: Memory, symbols: SymbolTable) -> int:
    """The address that offsets into the global offset table count from, or 0."""
    sections = (each.start for name in (".got.plt", ".got") for each in memory.areas if each.name == name)
    return symbols.start_of(b"_GLOBAL_OFFSET_TABLE_") or next(sections, 0)


class Judge:
    """Decides which numbers are addresses."""

    def __init__(self, memory: Memory, symbols: SymbolTable, extents: Extents) -> None:
        self._memory, self._symbols, self._extents = memory, symbols, extents
        bounds = symbols.start[symbols.role == SymbolRole.BOUND]
        stored = [signed(each.load_address) for each in read_layout(memory.image.contents).sections]
        # A small one outside the image is a size, unless a section is copied from there.
        is_place = (
            ~_is_small(bounds) | (memory.area_at(bounds) != NO_ROW) | np.isin(bounds, [*stored, *memory.ends])
        )
        self._bounds = np.unique(bounds[is_place])

    def words(self, dynamic_sites: Ints) -> Iterator[References]:
        """The pointers in data. In an image that the loader relocates, its relocations give them all."""
        memory, extents, size = self._memory, self._extents, self._memory.word_size
        start, end, _ = extents.runs(Content.DATA)
        kinds = np.array([*(each.type for each in memory.areas), 0])[memory.area_at(start)]
        is_scanned = ~np.isin(kinds, (elf.SHT_NOBITS, elf.SHT_NOTE, elf.SHT_ARM_EXIDX)) & (
            not memory.is_relocated
        )
        start, counts = start[is_scanned], np.maximum(end - start - size + 1, 0)[is_scanned]
        lowest, highest = memory.starts.min(initial=0), memory.ends[memory.ends < THREAD_LOCAL].max(initial=0)
        cuts = np.flatnonzero(np.diff(np.cumsum(counts) // WORDS_AT_ONCE)) + 1
        for rows in np.split(np.arange(len(start)), cuts):
            sites = ranges(start[rows], counts[rows])
            values = memory.read(sites)
            is_near = (values != 0) & (values >= lowest) & (values <= highest)
            sites, values = sites[is_near], values[is_near]
            if memory.target.machine == elf.EM_ARM:  # A vector table starts with the end of the stack.
                is_top = (memory.read(sites + size) == memory.entry | 1) & np.isin(values, extents.end)
                values -= is_top & np.isin(sites, extents.start) & (values % 4 == 0)
            # A packed structure may hold a pointer anywhere, but so may any four bytes by chance.
            is_telling = sum(values >> shift & 0xFF != 0 for shift in (0, 8, 16, 24)) > 2
            is_telling &= ~np.append(extents.is_function, False)[extents.at(sites)]  # Literals are aligned.
            is_kept = (sites % size == 0) | (
                np.isin(self._plain(values), extents.start) & is_telling & ~_is_small(values)
            )
            yield References.of(sites, sites, values, Basis.WORD).where(
                is_kept & ~np.isin(sites, dynamic_sites)
            )

    def sift(self, found: References, emitted: Emitted | None) -> References:
        """Those that are addresses, each with the first byte of its target."""
        found = self._with_pooled(found)
        memory, basis = self._memory, found.basis
        is_index = basis == Basis.GOT_OFFSET
        target = found.target.copy()
        target[is_index] = (target[is_index] + _got(memory, self._symbols)) & 0xFFFFFFFF
        is_kept = np.isin(basis, (Basis.CERTAIN, Basis.BRANCH, Basis.MODULE_OFFSET))
        is_kept |= is_index & memory.where(target, *GOT)

        rows = np.flatnonzero((basis == Basis.OPERAND) | (basis == Basis.WORD))
        # A number that code adds to the program counter is a distance.
        rows = rows[~np.isin(found.site[rows], found.site[is_kept])]
        if emitted:
            is_kept[rows] = np.isin(found.site[rows], emitted.unnamed_sites)
        else:
            numbers = found.where(rows)
            # However small, a number that code reads from is an address, as `_ctype_ + 1` is.
            is_read = numbers.among(found.where(basis == Basis.ACCESS)) & (numbers.target >= ZERO_PAGE)
            is_read &= self._is_data(numbers.target) & (self._extents.at(numbers.target) != NO_ROW)
            is_kept[rows] = self._are_addresses(numbers) | (is_read & (not memory.is_relocated))

        is_kept |= (basis == Basis.ONLY_BASE) & np.isin(found.site, found.site[is_kept])
        rows = np.flatnonzero((basis == Basis.OFFSET) | (basis == Basis.ACCESS))
        # A loop may start from an address just before its table, where nothing that it could mean lies.
        stands_alone = (basis[rows] == Basis.ACCESS) & ~_is_small(target[rows]) & (not memory.is_relocated)
        is_kept[rows] = (np.isin(found.site[rows], found.site[is_kept]) | stands_alone) & self._is_data(
            target[rows]
        )
        if emitted:
            is_kept &= ~np.isin(found.site, emitted.named.site)
        found = found._replace(target=self._plain(target)).where(is_kept)
        if not emitted:
            found = self._rounded_up(found.where(~self._is_constant(found)))
        return found

    def _rounded_up(self, found: References) -> References:
        """To count the words of a loop from a bound, GCC also loads that bound less a word, plus one."""
        extents, bound = self._extents, found.target + self._memory.word_size - 1
        rows = np.flatnonzero(np.isin(bound, self._bounds) & ~np.isin(found.target, extents.start))
        exact = found.where(np.isin(found.target, bound[rows]))
        known = set(zip(extents.at(exact.source).tolist(), exact.target.tolist(), strict=True))
        asked = zip(extents.at(found.source[rows]).tolist(), bound[rows].tolist(), strict=True)
        rows, target = rows[np.array([each in known for each in asked], bool)], found.target.copy()
        target[rows] = bound[rows]
        return found._replace(target=target)

    def _is_constant(self, found: References) -> Mask:
        """A usual constant counts only for what nothing calls. RISC-V relaxes an address into one."""
        number = found.target
        is_usual = (number < 0x100) | (np.bitwise_count(number) <= 2) | (number % 10 == 0)
        is_small = (found.basis == Basis.OPERAND) & (number >= 0) & (number < ZERO_PAGE) & is_usual
        is_small &= self._memory.target.machine == elf.EM_RISCV
        is_small |= (found.basis == Basis.WORD) & (number >= 0) & (number < TINY)
        is_small &= ~self._memory.where(found.source, *POINTER_TABLES)
        is_far = self._extents.at(found.source) != self._extents.at(found.target)
        called = np.append(found.target[(found.basis == Basis.BRANCH) & is_far], [self._memory.entry])
        is_constant: Mask = is_small & np.isin(found.target, called)
        return is_constant

    def _with_pooled(self, found: References) -> References:
        """The large code model loads an address from a word that lies outside the function's symbol."""
        memory = self._memory
        if memory.target.machine not in (elf.EM_AARCH64, elf.EM_RISCV) or memory.word_size != 8:
            return found
        has_pools = np.array([*(each.is_code or each.name == ".data.rel.ro" for each in memory.areas), False])
        loads = found.where((found.basis == Basis.CERTAIN) & has_pools[memory.area_at(found.target)])
        loads = loads.where(self._extents.at(loads.target) == NO_ROW)
        pooled = References.of(loads.source, loads.target, memory.read(loads.target), Basis.OPERAND)
        return References.join([found, pooled])

    def _plain(self, targets: Ints) -> Ints:
        """Without the bit that marks a pointer to Thumb code."""
        if self._memory.target.machine != elf.EM_ARM:
            return targets
        return np.where(self._extents.content_at(targets & ~1) == Content.THUMB, targets & ~1, targets)

    def _is_data(self, targets: Ints) -> Mask:
        extents = self._extents
        in_function = np.append(extents.is_function, False)[extents.at(targets)]
        is_data: Mask = (extents.content_at(targets) == Content.DATA) & ~in_function
        return is_data

    def _are_addresses(self, numbers: References) -> Mask:
        memory, extents, targets = self._memory, self._extents, numbers.target
        plain, content = self._plain(targets), extents.content_at(targets)
        # A pointer to a vtable skips its first two words.
        methods = self._symbols.start[self._symbols.strings.start_with(b"_ZTV")] + 2 * memory.word_size
        is_start, is_unnamed = np.isin(plain, np.append(extents.start, methods)), extents.at(plain) == NO_ROW
        is_small, is_word = _is_small(targets), numbers.basis == Basis.WORD
        is_odd = (targets & 1 == 1) & (memory.target.machine == elf.EM_ARM)
        is_code = (content >= Content.CODE) & ((content == Content.THUMB) == is_odd)
        is_data = self._is_data(targets)
        follows_string = (memory.read(targets - 1, "u1") == 0) | ((targets % 4 == 0) & ~is_word)
        follows_string |= np.isin(targets, memory.starts)  # or nothing
        is_likely = is_code & (is_start | (is_unnamed & ~is_small))
        is_likely |= is_data & (is_start | ~is_small | (is_unnamed & follows_string))
        is_likely |= np.isin(targets, self._bounds)
        # The start of RAM is also a mask, and half of many a floating-point number.
        holder = extents.at(numbers.source)
        is_alone = np.append(extents.end - extents.start, [0])[holder] == memory.word_size
        is_doubtful = is_word & (targets & (targets - 1) == 0) & ~is_alone
        # In a table of what to copy or clear, the range's end comes next.
        end = memory.read(numbers.site + memory.word_size)
        is_doubtful &= ~(np.isin(targets, self._bounds) & np.isin(end, self._bounds) & (end > targets))
        is_likely &= ~is_doubtful & ((targets < 0) | (targets >= TINY))
        is_likely |= is_start & memory.where(numbers.source, *POINTER_TABLES)
        is_likely |= is_code & np.append(extents.is_stub, False)[holder]  # A veneer holds no other number.
        # What is doubtful by itself counts in a structure that plainly holds pointers.
        has_pointers = np.isin(holder, holder[is_likely & is_start & is_word & (holder != NO_ROW)])
        in_function = np.append(extents.is_function, False)[holder]
        is_likely |= (
            is_word
            & (is_data | (is_code & is_start))
            & (has_pointers | is_alone)
            & ~in_function
            & ((targets < 0) | (targets >= SMALLEST_INNER))
        )
        # A function in a fast RAM at address 0 has a pointer like any count, so others must stand beside it.
        has_functions = np.isin(holder, holder[is_likely & is_code & is_word & (holder != NO_ROW)])
        is_first = is_code & np.isin(plain, extents.start[extents.is_function]) & (targets < TINY)
        is_likely |= is_word & is_first & has_functions & ~in_function
        return np.where(targets >= THREAD_LOCAL, is_start, is_likely & (not memory.is_relocated))


def _is_small(numbers: Ints) -> Mask:
    is_small: Mask = (numbers >= 0) & (numbers < SMALL)
    return is_small
