"""Symbols that no object defines: those that scripts assign, and the bounds of sections."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.graph.edges import Edges
from keepmark.graph.kinds import Edge
from keepmark.link.facts import NOT_LOADED
from keepmark.link.pointers import Pointers
from keepmark.link.script.model import Script
from keepmark.objects.strings import NO_NAME, Strings
from keepmark.objects.tables import Tables, appended
from keepmark.objects.traits import NO_ROW, UNDEFINED, Binding, Trait, Visibility

C_IDENTIFIER = re.compile(rb"[A-Za-z_]\w*")
BOUND_PREFIXES = (b"__start_", b"__stop_")
FindBounds = Callable[[Strings, Mask], dict[bytes, list[int]]]


def c_identifier_sections(names: Strings, among: Mask) -> dict[bytes, list[int]]:
    rows = np.flatnonzero(among & ~names.start_with(b"."))
    by_name = defaultdict(list)
    for row, name in zip(rows.tolist(), names.pick(rows), strict=True):
        if C_IDENTIFIER.fullmatch(name):
            by_name[name].append(row)
    return by_name


def start_stop_symbols(names: Strings, among: Mask) -> dict[bytes, list[int]]:
    """The symbols that a linker could define as bounds, each with the sections that it bounds."""
    sections = c_identifier_sections(names, among)
    return {prefix + name: rows for name, rows in sections.items() for prefix in BOUND_PREFIXES}


class Synthetic:
    """Each such symbol gets an empty section of its own, in the file that stands for the linker."""

    def __init__(self, tables: Tables, file_order: Ints, script: Script, bounds: FindBounds) -> None:
        symbols, sections = tables.symbols, tables.sections
        is_defined = np.zeros(len(tables.names) + 1, bool)  # the last stands for NO_NAME
        defines = (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
        is_defined[symbols.name[defines & (file_order[symbols.file] != NOT_LOADED)]] = True

        self.operands: dict[bytes, list[bytes]] = {}
        self._hidden: set[bytes] = set()

        def is_known(name: str) -> bool:
            return os.fsencode(name) in self.operands or bool(
                is_defined[tables.names.find(os.fsencode(name))]
            )

        for assignment in script.assignments:
            name = os.fsencode(assignment.name)
            operands = list(map(os.fsencode, assignment.value.symbols(is_known)))
            # `x = DEFINED(x) ? x : 0` leaves an object's definition alone, as PROVIDE does.
            if not (is_defined[tables.names.find(name)] and (assignment.is_provided or name in operands)):
                self.operands.setdefault(name, []).extend(operands)
                if assignment.is_hidden:
                    self._hidden.add(name)

        self.bounded: dict[bytes, list[int]] = {}
        is_real = (file_order[sections.file] != NOT_LOADED) & ~sections.has(Trait.COMMON)
        for bound, rows in bounds(tables.section_names, is_real).items():
            number = tables.names.find(bound)
            if number != NO_NAME and not is_defined[number]:
                self.bounded[bound] = rows

        names = list(self.operands | self.bounded)
        self.section_of = {name: len(sections.file) + index for index, name in enumerate(names)}

    def added_to(self, tables: Tables, linker_file: int) -> Tables:
        names, count = list(self.section_of), len(self.section_of)
        sections = appended(
            tables.sections, count, file=linker_file, traits=Trait.SYNTHETIC, group=NO_ROW, linked=NO_ROW
        )
        symbols = appended(
            tables.symbols,
            count,
            file=linker_file,
            name=tables.names.intern(names),
            section=np.array(list(self.section_of.values())),
            binding=Binding.GLOBAL,
            visibility=np.array([name in self._hidden for name in names]) * Visibility.HIDDEN,
        )
        return tables._replace(
            sections=sections, section_names=tables.section_names.extended([b""] * count), symbols=symbols
        )

    def edges(self, pointers: Pointers) -> Iterator[Edges]:
        for name, rows in self.bounded.items():
            yield Edges.of(self.section_of[name], rows, Edge.START_STOP)
        for name, operands in self.operands.items():
            if operands:
                yield Edges.of(self.section_of[name], list(map(pointers.named, operands)), Edge.SCRIPT)
