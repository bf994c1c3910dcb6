"""The addresses that the linker works out and code refers to, such as `_sdata`, whatever their names."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import Edge, Root
from keepmark.link.facts import State
from keepmark.link.script.model import Assignment
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.query.symtab import Symtab
from keepmark.record.addresses import Addresses


class Bound(NamedTuple):
    name: str
    value: int | None  # None in a stripped image
    readers: frozenset[int]  # the live nodes that refer to it
    assignment: Assignment | None


class Bounds:
    def __init__(self, symtab: Symtab, addresses: Addresses) -> None:
        self._symtab, self._record, self._addresses = symtab, symtab.record, addresses

    @cached_property
    def used(self) -> list[Bound]:
        """Those that live code refers to."""
        record, assignments = self._record, {each.name: each for each in self._symtab.script.assignments}
        found = []
        for node, referrers in sorted(self._references.items()):
            row = record.nodes.definition[node]
            if row != NO_ROW and (readers := frozenset(filter(self.is_live, set(referrers)))):
                name = record.symbol(row)
                found.append(Bound(name, self._addresses.value(name), readers, assignments.get(name)))
        return found

    def within(self, low: int, high: int) -> list[Bound]:
        """Those that live code refers to, and that may lie from `low` to `high`, both included."""
        return [each for each in self.used if each.value is None or low <= each.value <= high]

    def dead_readers(self, symbol: str) -> list[int]:
        """The nodes that refer to one of the linker's symbols, if none of them is live."""
        row = self._symtab.winner_named(symbol)
        readers = [] if row == NO_ROW else self._references.get(self._record.definitions.node[row], [])
        return [] if any(map(self.is_live, readers)) else readers

    @cached_property
    def _references(self) -> dict[int, list[int]]:
        """To each of the linker's symbols, from live and dead nodes alike."""
        sources, targets, kinds, _ = map(np.asarray, self._record.edges)
        traits = np.asarray(self._record.sections.traits)[np.asarray(self._record.nodes.section)]
        chosen = (traits & Trait.SYNTHETIC != 0)[targets] & (kinds == Edge.REFERENCE)
        found: dict[int, list[int]] = {}
        for source, target in zip(sources[chosen].tolist(), targets[chosen].tolist(), strict=True):
            found.setdefault(target, []).append(source)
        return found

    def is_live(self, node: int) -> bool:
        """Without garbage collection, a C library's startup is kept though nothing of the user's calls it."""
        record, referrers = self._record, self._record.referrers
        if record.sections.state[record.nodes.section[node]] not in (State.KEPT, State.KEPT_UNEXPLAINED):
            return False
        seen, pending = {node}, [node]
        while pending:
            each = pending.pop()
            section = record.nodes.section[each]
            is_library = record.is_library(record.sections.file[section])
            is_text = record.section_name(section).startswith((".text", ".ARM.ex"))
            if record.nodes.cause[each] != Root.NO_GC or not (is_library and is_text):
                return True
            rows = range(referrers.first_referrer[each], referrers.first_referrer[each + 1])
            found = {referrers.referrer[row] for row in rows if referrers.kind[row] != Edge.ROOT} - seen
            seen |= found
            pending += found
        return False
