"""What each call can reach, given the pointers that were passed down to its function."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from keepmark.stack.frames import AVR_WALKERS, Call, Frame, Frames, given_in
from keepmark.stack.rivals import Rivals
from keepmark.stack.targets import Evaluation, Numbers, targets_of, virtual_slot
from keepmark.stack.terms import Term
from keepmark.stack.vtor import IN_TABLE, Vtor

Passed: TypeAlias = frozenset[tuple[str | int, Numbers]]  # the arguments that lead to functions, or to VTOR


class Node(NamedTuple):
    """A function, as one group of its callers calls it."""

    # A negative one is a *hub*. It stands for many functions, so that the graph needs no edge from each
    # virtual call to each of them.
    location: int
    passed: Passed = frozenset()


class Pointers:
    def __init__(self, frames: Frames) -> None:
        self._frames, self._code = frames, frames.code
        self.vtor = Vtor(frames.code)
        self.entries: set[int] = set()  # the locations of tasks, which nothing calls
        self._rivals = Rivals(frames.code)
        self._hubs: dict[Hashable, int | None] = {}
        self.members: dict[int, list[int]] = {}  # of each hub
        self._called_through: dict[int, set[str | int]] = {}

    def reached(self, call: Call, given: Mapping[str | int, Numbers]) -> list[int] | None:
        """The locations, or None if the image does not show them all."""
        code = self._code
        if isinstance(call.target, int):
            return [call.target]
        pointers = targets_of(code, call.target, call.facts, given.get)
        if pointers is None and code.word == 2 and (kind := AVR_WALKERS.get(code.name_at(call.site))):
            start, end = (code.firmware.value(f"__{kind}_{each}") for each in ("start", "end"))
            pointers = frozenset(code.words(start, end)) if start and end else None
        if pointers == frozenset({0}) and not list(given_in(call.target)):
            return None  # Something that the image does not show must fill it in.
        return None if pointers is None else sorted({code.location_of(each) for each in pointers if each})

    def rivals(self, call: Call, given: Mapping[str | int, Numbers]) -> list[int]:
        """Hubs for the tables that a call may read in place of the one that it seems to."""
        code = self._code
        if isinstance(call.target, int) or targets_of(code, call.target, call.facts, given.get, tables=False):
            return []
        evaluation, file = Evaluation(code, given.get, tables=True), code.file_at(call.site)
        evaluation.of(call.target)
        hubs = (self._hub((each, file), partial(self._rivals.of, each, file)) for each in evaluation.reads)
        return list(filter(None, hubs))

    def overrides(self, call: Call) -> int | None:
        """A hub for that slot of every class, if the call has the form of a virtual one."""
        code = self._code
        if not code.vtables or code.word == 2:
            return None
        # The address of a result may come before `this`.
        slot = virtual_slot(call.target, [call.arguments[each] for each in code.convention.arguments[:2]])
        return None if slot is None else self._hub(slot, partial(self._virtual, slot))

    @property
    def loose(self) -> int | None:
        """A hub for the functions whose addresses are used outside vtables.

        `device->ops->run(device)` compiles to the same instructions as a virtual call, and may reach these.
        """
        return self._hub("loose", self._loose)

    def _hub(self, key: Hashable, pointers: Callable[[], Iterable[int]]) -> int | None:
        """None if it would be empty."""
        if key not in self._hubs:
            self._hubs[key] = None
            if members := sorted(set(map(self._code.location_of, pointers()))):
                self._hubs[key] = hub = -len(self._hubs)
                self.members[hub] = members
        return self._hubs[key]

    def has_certain_gap(self, frame: Frame) -> bool:
        """Whether only a declaration could give it a bound, whatever its callers pass."""
        own = (each for each in frame.calls if not list(given_in(each.target)))
        return not frame.is_helper and (
            bool(frame.gaps)
            or any(self.reached(each, {}) is None and not self.overrides(each) for each in own)
        )

    def endless(self, reached: Set[int]) -> list[int]:
        """The other functions whose addresses are taken and that never return, as a task's entry does not."""
        code = self._code
        taken = self.stored.union(*(self._frames.of(each).constants for each in reached))
        found = {code.location_of(each) for each in taken if code.is_function(each)} - reached
        return [
            each for each in sorted(found) if code.starts[each].size and self._frames.of(each).kept is None
        ]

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

    def _loose(self) -> set[int]:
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
        spans = [each for each in code.firmware.sections if each.is_code]
        lowest, highest = spans[0].address // 2, spans[-1].end  # An AVR's pointer counts words.
        for section in code.firmware.sections:
            if not section.has_contents or section.lists_constructors or section.name == ".fini_array":
                continue
            data = code.firmware.data[section]
            for first in range(min(code.word, len(data))):
                words = np.frombuffer(data, f"<u{code.word}", (len(data) - first) // code.word, first)
                # A packed structure has its pointers anywhere. There, only the start of a function counts.
                is_packed = bool((section.address + first) % code.word)
                is_near = (words >= lowest) & (words <= highest)
                for index in np.flatnonzero(np.isin(words, starts) if is_packed else is_near).tolist():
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
