"""Finding the copies and clearings of startup among all the stores of a run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from keepmark.machine.flow import is_in_tight_loop
from keepmark.machine.interpreter import Did, Event, Machine, Path
from keepmark.machine.sections import PAGE
from keepmark.machine.trace import Sweep
from keepmark.names import is_memory_routine

BULK = 64  # bytes; one event of this size stands for many turns of a loop
OTHER = "other"
Kind = int | str | None  # how far a copy's source lies from its target; None for zeros; or OTHER
Loop = tuple[int | bytes, int]  # an instruction or the byte that is stored, and a call of its function


@dataclass
class Stretch:
    """Stores of one kind to adjacent bytes, which one call made with no other store between them."""

    kind: Kind
    start: int
    end: int
    events: list[Event] = field(default_factory=list)
    is_startup: bool | None = None  # None until its turn comes

    @cached_property
    def as_sweep(self) -> Sweep:
        source = self.start + self.kind if isinstance(self.kind, int) else None
        first = min(self.events, key=lambda each: each.step)
        return Sweep(self.start, self.end - self.start, source, first.spot)

    @property
    def repeats(self) -> bool:
        """Whether some instruction ran twice. One that stores several registers makes an event for each."""
        turns = {(each.pc, each.step) for each in self.events}
        return len({pc for pc, _ in turns}) < len(turns) or self.end - self.start >= BULK


class Sweeps:
    def __init__(self, machine: Machine, path: Path, loops: Mapping[Loop, list[Event]]) -> None:
        self._firmware, self._processor, self._path = machine.firmware, machine.processor, path
        self._loops, self._has_own_stack = loops, machine.processor.has_own_stack(path)

    def stretches(self) -> Iterator[Stretch]:
        """Those that copy or clear, whether as part of startup or not."""
        group: list[Event] = []
        kind: Kind = OTHER
        for event in self._path.log:
            if event.did is not Did.WRITE or self._is_incidental(event):
                continue
            if not (group and event.frame is group[0].frame and self._continues(event, kind)):
                yield from _adjacent(group, kind)
                group, kind = [], self._kind(event)
            if kind != OTHER:
                group.append(event)
        yield from _adjacent(group, kind)

    def _is_incidental(self, event: Event) -> bool:
        """A loop may feed a watchdog, or keep its counter on the stack."""
        if self._firmware.section_at(event.address) or event.size >= BULK:
            return False
        return (not event.is_sure or any(event.data)) and not self._is_stored(event.source)

    def _is_stored(self, address: int | None, margin: int = 0) -> bool:
        """Whether it lies among the bytes that are stored to be copied."""
        sections = self._firmware.sections
        return address is not None and any(
            each.needs_setup and -margin <= address - each.stored < each.size + margin and each.has_contents
            for each in sections
        )

    def _kind(self, event: Event) -> Kind:
        section = self._firmware.section_at(event.address)
        if not event.is_sure:  # A copy that starts a little too early takes in the gap before its section.
            is_astray = section and section.has_contents and event.source is not None
            offset = (event.source or 0) - event.address
            return (
                offset
                if section and is_astray and abs(section.address + offset - section.stored) < PAGE
                else OTHER
            )
        if (
            event.source is not None
            and section
            and section.has_contents
            and (any(event.data) or self._is_stored(event.source, PAGE))
        ):
            # Equal words make the source of one store uncertain, so the right source is tried first.
            if (
                event.data == self._firmware.read(event.address, event.size)[: event.size]
                and section.needs_setup
            ):
                return section.stored - section.address
            return event.source - event.address
        if not any(event.data):
            return OTHER if event.source == event.address else None
        return OTHER if event.source is None else event.source - event.address

    def _continues(self, event: Event, kind: Kind) -> bool:
        if not isinstance(kind, int):
            return kind is None and self._kind(event) is None
        if self._kind(event) is None:
            section = self._firmware.section_at(event.address)
            # The first zero of a clearing may equal one that was loaded for something else.
            is_clearing = section and not section.has_contents and event.source != event.address + kind
            if is_clearing or not self._is_stored(event.address + kind):
                return False
        data, _ = self._path.memory.read(event.address + kind, event.size)
        return event.source is not None and data == event.data

    def is_startup(self, stretch: Stretch, is_first: bool) -> bool:
        """Whether it sets up sections, unlike a `memset` of one variable. `is_first` if no sweep did yet."""
        firmware = self._firmware
        sections = [
            each
            for each in firmware.sections
            if each.needs_setup and each.address < stretch.end and stretch.start < each.end
        ]
        if any(each.has_contents and stretch.kind == each.stored - each.address for each in sections):
            source = stretch.start + int(stretch.kind or 0)
            return any(
                each.source is not None and abs(each.source - source) < stretch.end - stretch.start
                for each in stretch.events
            )
        first = stretch.events[0]
        if not sections or not (stretch.repeats or is_in_tight_loop(self._processor, first.pc)):
            return False
        is_lone_copy = stretch.kind is not None and not stretch.repeats
        if is_lone_copy and self._paints(first):
            return False
        touched = list(firmware.symbols_in(stretch.start, stretch.end))
        # Where a loader may have cleared everything, a loop over one variable is the program's own affair.
        is_left_to_loader = firmware.is_loaded and not self._is_by_first_code(first)
        for section in sections:
            own = list(firmware.symbols_in(section.address, section.end))
            start, end = (own[0].address, own[-1].end) if own else (section.address, section.end)
            covered = min(end, stretch.end) - max(start, stretch.start)
            is_whole = covered == end - start and not (touched and is_left_to_loader)
            if is_first and (len(touched) > 1 or is_whole or not firmware.symbols):
                return True
            # Nothing but startup is the first to clear from the start of `.bss`, however early it stops.
            is_bss = section.name in (".bss", ".sbss") and stretch.kind is None and not is_left_to_loader
            if (
                is_first
                and stretch.start <= (start if is_bss else section.address)
                and (is_bss or not touched)
            ):
                return True
            if len(touched) > 1 and stretch.start <= start and 2 * covered > end - start:
                return True
        return False

    def _is_by_first_code(self, store: Event) -> bool:
        """Whether only assembly leads to it, or a first function that sets up its own stack."""
        firmware, path = self._firmware, self._path
        *callers, last = (firmware.symbol_at(each) for each in (*store.spot.callers, store.pc))
        first = firmware.symbol_at(next(iter(path.ran))) if self._has_own_stack else None
        return all(
            each is None or ((each.is_label or each == first) and each.name != "main")
            for each in (callers if callers and last and is_memory_routine(last.name) else (*callers, last))
        )

    def by_loop(self, stretch: Stretch) -> Iterator[Sweep]:
        """Its parts, where one loop ends with its section and another starts with the next."""
        events, firmware, first = stretch.events, self._firmware, 0
        last_use = {each.pc: index for index, each in enumerate(events)}
        reach = 0
        for index, event in enumerate(events):
            section = firmware.section_at(event.address)
            is_new = index > reach and section and section.address == event.address > events[first].address
            if is_new and all(
                is_in_tight_loop(self._processor, each.pc) for each in (events[index - 1], event)
            ):
                yield Stretch(
                    stretch.kind, events[first].address, event.address, events[first:index]
                ).as_sweep
                first = index
            reach = max(reach, last_use[event.pc])
        yield Stretch(stretch.kind, events[first].address, stretch.end, events[first:]).as_sweep

    def _paints(self, store: Event) -> bool:
        """Whether its instruction stores one value again and again, as a literal."""
        first, *rest = self._loops[store.pc, id(store.frame)]
        return bool(rest) and all(each.data.startswith(first.data) for each in rest)


def _adjacent(events: list[Event], kind: Kind) -> list[Stretch]:
    found: list[Stretch] = []
    for event in sorted(events, key=lambda each: each.address):
        if not found or event.address > found[-1].end:
            found.append(Stretch(kind, event.address, event.address))
        found[-1].end = max(found[-1].end, event.address + event.size)
        found[-1].events.append(event)
    return found
