"""What each call can reach, given the pointers that were passed down to its function."""

from collections.abc import Iterator, Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from keepmark.machine.firmware import Symbol
from keepmark.stack.frames import AVR_WALKERS, Call, Frame, Frames, given_in
from keepmark.stack.targets import Evaluation, Numbers, linear, table_start, targets_of, virtual_slot
from keepmark.stack.terms import LOADED, Term, parts
from keepmark.stack.vtor import IN_TABLE, Vtor

if TYPE_CHECKING:
    from keepmark.stack.virtuals import Virtuals

Passed: TypeAlias = frozenset[tuple[str | int, Numbers]]  # the arguments that lead to functions, or to VTOR
# A negative location is a *hub*, which stands for many functions, so that the graph needs no edge from each
# virtual call to each of them. This one has those outside vtables, and each slot has one below it.
LOOSE = -1


class Node(NamedTuple):
    """A function, as one group of its callers calls it."""

    location: int
    passed: Passed = frozenset()


class Pointers:
    def __init__(self, frames: Frames) -> None:
        self._frames, self._code = frames, frames.code
        self.vtor = Vtor(frames.code)
        self.entries: set[int] = set()  # the locations of tasks, which nothing calls
        self._hubs: dict[int, list[int]] = {}
        self._called_through: dict[int, set[str | int]] = {}

    @cached_property
    def _virtuals(self) -> "Virtuals":
        # pyelftools is slow to import, and only an image with vtables needs it here.
        from keepmark.stack.virtuals import Virtuals

        return Virtuals(self._code.firmware.contents)

    def reached(self, call: Call, given: Mapping[str | int, Numbers], by_class: bool) -> list[int] | None:
        """The locations, or None if the image does not show them all.

        With `by_class`, a virtual call on an unknown object reaches its slot in every class.
        """
        code = self._code
        if isinstance(call.target, int):
            return [call.target]
        pointers = targets_of(code, call.target, call.facts, given.get)
        if pointers and self._may_be_displaced(call, given):
            return None
        if pointers is None and code.word == 2 and (kind := AVR_WALKERS.get(code.name_at(call.site))):
            start, end = (code.firmware.value(f"__{kind}_{each}") for each in ("start", "end"))
            pointers = frozenset(code.words(start, end)) if start and end else None
        if pointers == frozenset({0}) and not list(given_in(call.target)):
            return None  # Something that the image does not show must fill it in.
        if pointers is None and by_class and code.vtables and code.word > 2:
            # The address of a result may come before `this`.
            this = [call.arguments[each] for each in code.convention.arguments[:2]]
            slot = virtual_slot(call.target, this)
            if slot is not None and self.members(hub := LOOSE - 1 - slot):
                return [hub, LOOSE] if self._virtuals.is_virtual(call.site & ~1, slot) else None
        return None if pointers is None else sorted({code.location_of(each) for each in pointers if each})

    def _may_be_displaced(self, call: Call, given: Mapping[str | int, Numbers]) -> bool:
        """Whether the table that it seems to read may be a later one, less an offset of its index.

        A compiler can fold the `N` of `table[i - N]` into the address. Nothing then refers to that table.
        """
        code, start = self._code, table_start(call.target)
        table = code.variable_at(start % (1 << 8 * code.word)) if start else None
        if not table or targets_of(code, call.target, call.facts, given.get, tables=False) is not None:
            return False
        section = code.firmware.section_at(table.address)
        later = code.firmware.symbols_in(table.end, section.end if section else 0)
        return any(
            not each.is_function
            and not each.name.startswith("_ZT")
            and sum(map(code.is_function, code.words(each.address, each.end))) > 1
            and each not in self._referred
            for each in later
        )

    @cached_property
    def _referred(self) -> set[Symbol | None]:
        """The variables whose addresses stand in code, or in other variables."""
        code, addresses = self._code, set[int]()
        for frame in map(self._frames.of, code.starts):
            loads = (each for call in frame.calls for each in parts(call.target) if each.kind is LOADED)
            addresses.update(frame.constants, (linear(each.a)[0] % (1 << 8 * code.word) for each in loads))
        for each in code.firmware.symbols:
            if (
                not each.is_function
                and (section := code.firmware.section_at(each.address))
                and section.has_contents
            ):
                addresses.update(code.words(each.address, each.end))
        return set(map(code.variable_at, addresses))

    def has_certain_gap(self, frame: Frame) -> bool:
        """Whether only a declaration could give it a bound, whatever its callers pass."""
        own = (each for each in frame.calls if not list(given_in(each.target)))
        return not frame.is_helper and (
            bool(frame.gaps) or any(self.reached(each, {}, True) is None for each in own)
        )

    def endless(self, reached: Set[int]) -> list[int]:
        """The other functions whose addresses are taken and that never return, as a task's entry does not."""
        code = self._code
        taken = self.stored.union(*(self._frames.of(each).constants for each in reached))
        found = {code.location_of(each) for each in taken if code.is_function(each)} - reached
        return [
            each for each in sorted(found) if code.starts[each].size and self._frames.of(each).kept is None
        ]

    def members(self, hub: int) -> list[int]:
        if hub not in self._hubs:
            pointers = self._loose if hub == LOOSE else self._virtual(LOOSE - 1 - hub)
            self._hubs[hub] = sorted(set(map(self._code.location_of, pointers)))
        return self._hubs[hub]

    def passed(self, call: Call, given: Mapping[str | int, Numbers], callee: int) -> Passed:
        code, evaluation = self._code, Evaluation(self._code, given.get)
        known = {key: values for key, each in call.arguments.items() if (values := evaluation.of(each))}
        if code.word == 2:  # A pointer takes two registers.
            names = code.convention.arguments
            pairs = [pair for pair in zip(names[::2], names[1::2], strict=True) if known.keys() >= set(pair)]
            return frozenset(
                (each, known[each])
                for low, high in pairs
                if code.is_function(max(known[high]) << 8 | max(known[low]))
                for each in (low, high)
            )
        if code.processor.table:
            known |= {
                key: IN_TABLE for key, each in call.arguments.items() if self.vtor.is_in_table(each, given)
            }
        return frozenset(
            (key, values)
            for key, values in known.items()
            if values is IN_TABLE
            or any(map(code.leads_to_function, values))
            or any(map(self.vtor.is_reached_by, values))
            or key in self._calls_through(callee)
        )

    def _calls_through(self, location: int) -> set[str | int]:
        """The arguments that a function itself calls through, for which even a null pointer is of use."""
        if location not in self._called_through:
            targets = (each.target for each in self._frames.of(location).calls)
            self._called_through[location] = {
                key for each in targets if isinstance(each, Term) for key in given_in(each)
            }
        return self._called_through[location]

    def _virtual(self, slot: int) -> Iterator[int]:
        """What any class has in a slot. A symbol holds a table for each base, after two other words."""
        code = self._code
        for table in code.vtables:
            words = list(code.words(table.address, table.end))
            for start in range(2, len(words) - slot // code.word):
                is_start = not code.is_function(words[start - 1]) and not code.is_function(words[start - 2])
                if is_start and code.is_function(pointer := words[start + slot // code.word]):
                    yield pointer

    @cached_property
    def _loose(self) -> set[int]:
        """The functions whose addresses are used outside vtables.

        A table behind a cast is called just as a vtable is, and any of these could be in one.
        """
        code = self._code
        taken = (
            pointer for each in code.starts.values() if each.size for pointer in self._taken(each.location)
        )
        return {each for each in self.stored.union(taken) if code.location_of(each) not in self.entries}

    @cached_property
    def stored(self) -> set[int]:
        """The pointers to functions in data, other than in vtables, vectors and lists of constructors."""
        code, vectors, found = self._code, self._code.processor.table, set()
        skipped = {each for table in code.vtables for each in range(table.address, table.end, code.word)}
        if vectors:
            skipped.update(vectors.address + 4 * each.number for each in vectors.vectors)
        starts = np.array([each.location | (code.processor.name == "Cortex-M") for each in code.functions])
        for section in code.firmware.sections:
            if not section.has_contents or section.lists_constructors or section.name == ".fini_array":
                continue
            data = code.firmware.data[section]
            for first in range(min(code.word, len(data))):
                words = np.frombuffer(data, f"<u{code.word}", (len(data) - first) // code.word, first)
                # A packed structure has its pointers anywhere. There, only the start of a function counts.
                is_packed = bool((section.address + first) % code.word)
                for index in np.flatnonzero(np.isin(words, starts) if is_packed else words).tolist():
                    slot, pointer = section.address + first + index * code.word, int(words[index])
                    if slot not in skipped and code.may_be_function(pointer):
                        holder = code.firmware.symbol_at(slot)
                        is_in_code = holder and holder.is_function and not holder.is_label
                        if code.variable_at(slot) if is_packed else not is_in_code:
                            found.add(pointer)
        return found

    def _taken(self, location: int) -> set[int]:
        """Less the virtual functions that it loads from a known vtable, or compares with."""
        return set(filter(self._code.may_be_function, self._frames.of(location).constants)) - self._in_vtables

    @cached_property
    def _in_vtables(self) -> set[int]:
        return {word for each in self._code.vtables for word in self._code.words(each.address, each.end)}
