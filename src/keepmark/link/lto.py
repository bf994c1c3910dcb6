"""Seeing through link-time optimisation, in any format.

Each definition of an intermediate-code input first gets a section of its own, its *placeholder*. Where the
optimiser's output has the definition still, that symbol moves into the placeholder's file and takes its
place. The placeholders that remain are what the optimiser inlined or dropped.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from keepmark.demangle import earlier_names
from keepmark.graph.arrays import Ints
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge
from keepmark.link import resolve
from keepmark.link.facts import NOT_LOADED
from keepmark.link.nodes import is_definition
from keepmark.objects.modules import LtoModule
from keepmark.objects.strings import NO_NAME
from keepmark.objects.tables import Tables, appended
from keepmark.objects.traits import ABSOLUTE, NO_ROW, UNDEFINED, Binding, SymbolKind, Trait, Visibility

UNKNOWN_ORIGIN = -2  # it is one of several statics of its name, and the optimiser does not say which


class Mention(NamedTuple):
    """A symbol as the optimiser names it. Its outputs may each have a static of the same name."""

    name: bytes
    output: int = NO_ROW  # the generated file, where that is known


class LtoReport(NamedTuple):
    """What the optimiser says that it did."""

    generated: Sequence[int]  # the files that the optimiser wrote, which load last
    inlined: Sequence[tuple[Mention, Mention]] = ()  # callee and caller
    origins: Mapping[Mention, int] = {}  # the file that a symbol came from, where the optimiser says
    homes: Mapping[int, int] = {}  # the one input that each of ThinLTO's outputs was made of, where known
    ignores_groups: bool = False  # the linker never discards a COMDAT group of a generated file
    strength: tuple[Binding, ...] = resolve.USUAL_STRENGTH
    largest_common_wins: bool = True


class Followed(NamedTuple):
    inlined: Ints  # a row each: the caller's symbol and the callee's
    internalized: Ints  # the names that the optimiser made local, so that no option or script can name them

    def edges(self, node_of_symbol: Ints) -> Edges:
        return Edges.of(node_of_symbol[self.inlined[:, 0]], node_of_symbol[self.inlined[:, 1]], Edge.INLINED)


def with_placeholders(tables: Tables, modules: Mapping[int, LtoModule]) -> Tables:
    """`modules` are by file; those files have nothing in `tables` yet."""
    if not modules:
        return tables
    pairs = [(file, symbol) for file, module in modules.items() for symbol in module.symbols]
    files = np.array([file for file, _ in pairs], np.int32)
    is_defined = np.array([symbol.is_defined for _, symbol in pairs], bool)
    is_function = np.array([symbol.is_function for _, symbol in pairs], bool)
    is_used = np.array([symbol.is_used for _, symbol in pairs], bool)
    group_rows: dict[tuple[int, bytes], int] = {}
    groups = [
        group_rows.setdefault((file, symbol.comdat), len(tables.groups.file) + len(group_rows))
        if symbol.comdat
        else NO_ROW
        for file, symbol in pairs
        if symbol.is_defined
    ]
    symbols = appended(
        tables.symbols,
        len(pairs),
        file=files,
        name=tables.names.intern([symbol.name for _, symbol in pairs]),
        section=np.where(is_defined, len(tables.sections.file) + np.cumsum(is_defined) - 1, UNDEFINED),
        binding=np.array([symbol.binding for _, symbol in pairs]),
        size=np.array([symbol.common_size for _, symbol in pairs]),
        kind=np.where(is_function, SymbolKind.FUNCTION, SymbolKind.DATA),
    )
    sources = tables.names.intern([module.source for module in modules.values()])
    return Tables(
        appended(
            tables.sections,
            len(groups),
            file=files[is_defined],
            traits=Trait.PLACEHOLDER | Trait.PINNED * is_used[is_defined],
            group=np.array(groups),
            linked=NO_ROW,
        ),
        tables.section_names.extended([b""] * len(groups)),
        appended(
            symbols,
            len(modules),
            file=np.array(list(modules)),
            name=sources,
            section=ABSOLUTE,
            kind=SymbolKind.FILE,
        ),
        tables.names,
        appended(
            tables.groups,
            len(group_rows),
            file=np.array([file for file, _ in group_rows]),
            signature=tables.names.intern([signature for _, signature in group_rows]),
        ),
    )


def modules_in_output(tables: Tables, loaded: Sequence[int], generated: Sequence[int]) -> list[int]:
    """Modules that the optimiser took though the linker did not load them, as LLVMgold 14 does with the
    member that GNU ld opens to learn an archive's format."""
    if not generated:
        return []
    symbols = tables.symbols
    rows = np.flatnonzero(is_definition(symbols))
    names, files = symbols.name[rows], symbols.file[rows]
    is_orphan = np.isin(names, np.setdiff1d(names[np.isin(files, generated)], names[np.isin(files, loaded)]))
    is_offer = is_orphan & tables.sections.has(Trait.PLACEHOLDER)[symbols.section[rows]]
    is_only = np.bincount(names[is_offer], minlength=len(tables.names))[names] == 1
    return sorted(set(files[is_offer & is_only & (symbols.binding[rows] == Binding.GLOBAL)].tolist()))


def follow(tables: Tables, file_order: Ints, report: LtoReport | None) -> Followed:
    """Put survivors in the place of their placeholders. This changes `tables`."""
    if report is None:
        return Followed(np.empty((0, 2), np.int32), np.empty(0, np.int32))
    matcher = _Matcher(tables, file_order, report)
    placeholder_of = matcher.match_survivors()
    inlined = list(matcher.inlinings(placeholder_of))

    symbols, groups = tables.symbols, tables.groups
    survivors, placeholders = (
        np.array(list(rows), int) for rows in (placeholder_of, placeholder_of.values())
    )
    # What the optimiser made local still wins over the twins that it beat.
    is_same = (symbols.name[survivors] == symbols.name[placeholders]) & (
        symbols.binding[placeholders] != Binding.LOCAL
    )
    internalized = survivors[is_same & (symbols.binding[survivors] == Binding.LOCAL)]
    symbols.visibility[internalized] = Visibility.HIDDEN
    is_same &= symbols.binding[placeholders] != Binding.COMMON
    symbols.binding[survivors[is_same]] = symbols.binding[placeholders[is_same]]
    symbols.file[survivors] = symbols.file[placeholders]
    symbols.binding[placeholders], symbols.kind[placeholders] = Binding.LOCAL, SymbolKind.LABEL
    # Where a common symbol did not survive, the image has the native one, whatever its size.
    symbols.size[np.append(tables.sections.has(Trait.PLACEHOLDER), [False] * 2)[symbols.section]] = 0

    # A group that won as intermediate code does not compete with its own output.
    is_generated = np.isin(groups.file, report.generated)
    earlier = tables.sections.group[tables.sections.has(Trait.PLACEHOLDER) & matcher.prevails]
    has_won = np.isin(groups.signature, groups.signature[earlier[earlier != NO_ROW]])
    groups.signature[is_generated & (has_won | report.ignores_groups)] = NO_NAME
    return Followed(np.array(inlined, np.int32).reshape(-1, 2), symbols.name[internalized])


class _Matcher:
    def __init__(self, tables: Tables, file_order: Ints, report: LtoReport) -> None:
        symbols = tables.symbols
        self._tables, self._report, self._strings = tables, report, tables.names.strings
        self._sources = resolve.source_names(symbols, np.arange(len(symbols.file)))
        before = np.array(file_order)
        before[list(report.generated)] = NOT_LOADED
        is_duplicate = resolve.duplicate_sections(tables, before)
        self.prevails = ~is_duplicate & (before[tables.sections.file] != NOT_LOADED)
        winners = resolve.winning_symbols(
            tables, before, is_duplicate, report.strength, report.largest_common_wins
        )

        rows = np.flatnonzero(is_definition(symbols))
        self._outputs = rows[np.isin(symbols.file[rows], report.generated)]
        rows = rows[(tables.sections.has(Trait.PLACEHOLDER) & self.prevails)[symbols.section[rows]]]
        rows = rows[(symbols.binding[rows] == Binding.LOCAL) | (winners[symbols.name[rows]] == rows)]
        rows = rows[np.argsort(before[symbols.file[rows]], kind="stable")]
        self._placeholders: defaultdict[bytes, list[int]] = defaultdict(list)
        for row, name in zip(rows.tolist(), self._strings.pick(symbols.name[rows]), strict=True):
            self._placeholders[name].append(row)

    def match_survivors(self) -> dict[int, int]:
        """The placeholder of each of the optimiser's symbols that surely has one."""
        matched: dict[int, int] = {}
        candidates = {
            row: self._candidates(self._mention(row), self._source(row)) for row in self._outputs.tolist()
        }
        files = self._tables.symbols.file
        homes: defaultdict[int, set[int]] = defaultdict(set)  # ThinLTO makes each output of one input
        for row, found in candidates.items():
            if len(found) == 1 and b"" != self._source(found[0]) == self._source(row):
                homes[files[row]].add(files[found[0]])
        homes.update((output, {module}) for output, module in self._report.homes.items())
        contested: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for row, found in candidates.items():
            found = [each for each in found if homes[files[row]] == {files[each]}] or found
            if len(found) == 1:
                matched[row] = found[0]
            elif found:
                contested[tuple(found)].append(row)
        taken = set(matched.values())
        for namesakes, rows in contested.items():
            matched |= self._in_order(rows, [each for each in namesakes if each not in taken])
        return matched

    def inlinings(self, placeholder_of: dict[int, int]) -> Iterator[tuple[int, int]]:
        """Caller and callee. One that survived is its new symbol."""
        files = self._tables.symbols.file
        survivor_of = {placeholder: survivor for survivor, placeholder in reversed(placeholder_of.items())}
        outputs = {self._mention(row): row for row in self._outputs.tolist()}
        outputs |= {Mention(mention.name): row for mention, row in outputs.items()}
        for inner, outer in self._report.inlined:
            callees, callers = self._candidates(inner), self._candidates(outer)
            if not callers and outer in outputs:  # the optimiser made it, as GCC does to run constructors
                callers = [outputs[outer]]
            pairs = [(caller, callee) for caller in callers for callee in callees]
            if len(pairs) > 1:  # a static is called from its own file
                pairs = [(caller, callee) for caller, callee in pairs if files[caller] == files[callee]]
            if len(pairs) != 1:
                self._doubt(callees)
                continue
            caller, callee = pairs[0]
            is_that_copy = placeholder_of.get(outputs.get(outer, NO_ROW)) == caller
            yield (
                outputs[outer] if is_that_copy else survivor_of.get(caller, caller),
                survivor_of.get(callee, callee),
            )

    def _candidates(self, mention: Mention, source: bytes = b"") -> list[int]:
        """The placeholders that a symbol could come from, in the order of their files."""
        symbols, name, origin = self._tables.symbols, mention.name, self._report.origins.get(mention)
        for earlier in map(os.fsencode, earlier_names(os.fsdecode(name))):
            rows = self._placeholders.get(earlier, [])
            if origin == UNKNOWN_ORIGIN:
                self._doubt(rows)
            if origin is not None:
                rows = [row for row in rows if symbols.file[row] == origin]
            if len(rows) > 1 and source:
                rows = [row for row in rows if self._source(row) == source] or rows
            if len(rows) > 1:  # when modules are merged, an external name is never the one to change
                is_renamed = earlier != name
                rows = [row for row in rows if (symbols.binding[row] == Binding.LOCAL) == is_renamed] or rows
            if rows:
                return rows
        return []

    def _in_order(self, rows: list[int], namesakes: list[int]) -> dict[int, int]:
        """LLVM numbers clashing statics, and its outputs, in the order of their files."""
        traits, homes = self._tables.sections.traits, self._tables.symbols.section
        pinned = [each for each in namesakes if traits[homes[each]] & Trait.PINNED]
        if len(rows) == len(pinned):  # these had to survive, and no more did
            namesakes = pinned
        if len(rows) != len(namesakes):
            self._doubt(namesakes)
            return {}
        files = self._tables.symbols.file
        rows = sorted(rows, key=lambda row: (files[row], len(self._name(row)), self._name(row)))
        return dict(zip(rows, namesakes, strict=True))

    def _doubt(self, placeholders: list[int]) -> None:
        self._tables.sections.traits[self._tables.symbols.section[placeholders]] |= Trait.IN_DOUBT.value

    def _mention(self, row: int) -> Mention:
        return Mention(self._name(row), int(self._tables.symbols.file[row]))

    def _name(self, row: int) -> bytes:
        return self._strings[self._tables.symbols.name[row]]

    def _source(self, row: int) -> bytes:
        return os.path.basename(self._strings[self._sources[row]])
