"""Goes through the events of a path, and follows what each byte of the variables holds."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from keepmark.machine.firmware import Symbol
from keepmark.machine.flow import is_in_tight_loop
from keepmark.machine.interpreter import Did, Event, Machine, Path
from keepmark.machine.memory import FOLLOWED
from keepmark.machine.sections import NEAR, Section
from keepmark.machine.sweeps import BULK, Loop, Stretch, Sweeps
from keepmark.machine.trace import Attempt, BadUse, Doubt, Hidden, Interrupt, Spot, Sweep, Wipe
from keepmark.names import is_memory_routine

# What a byte holds: junk, what a sweep should not have given it, what a sweep should, or what code stored
UNSET, WRONG, RIGHT, STORED = range(4)
MOST_USES = 1000
ALIAS_DISTANCE = 1 << 20  # Two addresses of one memory differ by a multiple of this.


class Replay:
    def __init__(self, machine: Machine, path: Path) -> None:
        self._firmware = firmware = machine.firmware
        self._processor = machine.processor
        # Nothing tells which of several overlays an address should hold.
        self._states = {
            each: bytearray(each.size if each.has_contents else min(each.size, FOLLOWED))
            for each in firmware.sections
            if each.needs_setup and not _is_overlaid(each, firmware.sections)
        }
        self.sweeps: list[Sweep] = []
        self._setups: list[Sweep] = []  # the same, with those joined that adjoin
        self.doubts: dict[Section, Doubt] = {}
        self.uses: dict[int, BadUse] = {}  # by the address of the variable
        self.wipes: dict[int, Wipe] = {}
        self._stores: dict[int, Event] = {}  # the last store to each address, since any sweep over it
        self._fills: dict[Loop, Sweep | None] = {}
        self._loops: dict[Loop, list[Event]] = defaultdict(list)
        self._unknown_copies: dict[int, list[Event]] = defaultdict(list)  # by call
        self._from_elsewhere: dict[tuple[Section, int], bool] = {}
        for each in path.log:
            if each.did is Did.WRITE and not each.is_sure and each.source is not None:
                self._unknown_copies[id(each.frame)].append(each)
            for key in _loops_of(each) if each.did is Did.WRITE else ():
                self._loops[key].append(each)
        self._finder = Sweeps(machine, path, self._loops)
        self._stacks = {firmware.symbol_at(each.address) for each in path.log if each.did is Did.PUSH} - {
            None
        }
        self._load_spans, self._store_spans = _spans(path.log, Did.READ), _spans(path.log, Did.WRITE)

        # Such a loop may run on another path only. One that starts inside a section is not its setup.
        unbounded = sorted(machine.unbounded.values(), key=lambda each: -each[1].step)
        unbounded = [each for each in unbounded if each[0] is None or self._is_near_start(each[0])]
        stretches = {id(event): each for each in self._finder.stretches() for event in each.events}
        for event in path.log:
            while unbounded and unbounded[-1][1].step <= event.step + BULK:
                self._doubt(unbounded[-1][0], Hidden.UNBOUNDED, unbounded.pop()[1])
            if event.did in (Did.READ, Did.FETCH):
                self._read(event)
            elif event.did in (Did.WRITE, Did.PUSH):
                self._write(event, stretches.get(id(event)))
            elif event.did is Did.HAND_OVER:
                self._doubt(event.address, Hidden.DMA, event.spot)
        for address, spot in unbounded:
            self._doubt(address, Hidden.UNBOUNDED, spot)

    def _is_near_start(self, address: int) -> bool:
        section = self._firmware.section_at(address)
        return section is None or address - section.address < BULK

    @property
    def unset(self) -> Iterator[tuple[int, int]]:
        for section, state in self._states.items():
            junk = state.translate(bytes([0, 1, 1, 1]).ljust(256)) + b"\1"
            end = 0
            while (start := junk.find(0, end)) >= 0:
                end = junk.find(1, start)
                yield section.address + start, section.address + end
        for section in self._firmware.on_zeros:
            offset = section.stored - section.address
            if not any(each.source == each.start + offset and each.meets(section) for each in self.sweeps):
                yield section.address, section.end

    def attempts(self) -> Iterator[Attempt]:
        copies: dict[tuple[int, int], list[Sweep]] = defaultdict(list)  # by offset, and call
        for (pc, call), stores in self._loops.items():
            if isinstance(pc, bytes):
                continue  # These stores are also listed under their instructions.
            first, (start, end) = stores[0], self._store_spans[pc, call]
            if not any(each.address < end and start < each.end for each in self._firmware.sections):
                continue
            steps = {abs(after.address - before.address) for before, after in pairwise(stores)}
            if first.source is not None and not self._is_update(stores):
                offset = first.source - first.address
                copies[offset, call].append(Sweep(start, end - start, start + offset, first.spot))
            if len(steps) == 1 and first.size < (step := steps.pop()) <= BULK:
                # In an unrolled loop, other instructions fill the gaps.
                size = end - start + step - first.size
                if not any(each.start <= start and end <= each.end for each in self._setups):
                    yield Attempt(Sweep(start, size, None, first.spot), first.size, step)
        for parts in copies.values():
            yield from (Attempt(each, 1, 1) for each in _joined(parts) if self._is_vain(each))

    def _is_update(self, stores: list[Event]) -> bool:
        """Whether an instruction leaves a variable as it was, as `+= 0` does, and is no copy onto itself."""
        first, firmware = stores[0], self._firmware
        if first.source != first.address or any(each.address != first.address for each in stores):
            return False
        if len(stores) > 1 or any(
            each.holds(first.address) and each.spot.step < first.step for each in self.sweeps
        ):
            return True
        *callers, function = (firmware.symbol_at(each) for each in (*first.spot.callers, first.pc))
        is_in_main = any(each and each.name == "main" for each in (*callers, function))
        return is_in_main and not (function and is_memory_routine(function.name))

    def _is_vain(self, copy: Sweep) -> bool:
        """Whether it copies data onto itself, or over a section that is already stored where it runs."""
        firmware, source = self._firmware, copy.source or 0
        section = firmware.section_at(copy.start)
        if not section or not section.has_contents:
            return False
        if source == copy.start:
            is_loop = copy.size >= BULK or is_in_tight_loop(self._processor, copy.spot.address)
            return copy.start == section.address and (is_loop or copy.end >= section.end)
        if section.needs_setup or copy.start != section.address:
            return False
        constants = (each for each in firmware.sections if each.has_contents and not each.is_writable)
        if not any(each.address <= source < each.end + BULK for each in constants):
            return False
        # A program may copy one of its constants there, or a second image of the same bytes.
        given = firmware.read(source, copy.size)
        if given == firmware.read(copy.start, copy.size):
            return False
        holder = firmware.symbol_at(source)
        if holder and not holder.is_function and holder.end >= source + copy.size:
            return False
        is_several = len(list(firmware.symbols_in(copy.start, copy.end))) > 1
        return not given or (is_several and copy.end >= section.end)

    def use_handler(self, address: int, interrupt: Interrupt) -> None:
        for section, state, low, _ in self._parts(address, address + 1):
            is_called = address in self.uses and self.uses[address].spot.callers
            if state[low] == UNSET and section not in self.doubts and not is_called:
                self.uses[address] = BadUse(address, interrupt.spot, None, interrupt.number)

    def use_wiped(self, address: int, spot: Spot) -> bool:
        """Whether the variable that holds an address has lost its value, which is then needed after all."""
        variable = self._firmware.symbol_at(address)
        if not variable or not (wipe := self.wipes.get(variable.address)):
            return False
        self.wipes[variable.address] = wipe._replace(use=wipe.use or spot)
        return True

    def _parts(self, start: int, end: int) -> Iterator[tuple[Section, bytearray, int, int]]:
        """Each section that a range meets, with its states and the range's offsets in it."""
        for section, state in self._states.items():
            low, high = max(start - section.address, 0), min(end - section.address, len(state))
            if low < high:
                yield section, state, low, high

    def _doubt(self, address: int | None, how: Hidden, spot: Spot) -> None:
        """What starts at an address may go on through the sections that follow it."""
        reach = address
        for section in self._states:
            if address is None or (
                reach is not None and address < section.end and section.address <= reach + BULK
            ):
                self.doubts.setdefault(section, Doubt(section.address, how, spot))
                reach = section.end

    def _is_scan(self, load: Event) -> bool:
        """Whether it goes from variable to variable, as a test or a checksum of RAM does."""
        start, end = self._load_spans[load.pc, id(load.frame)]
        first = self._firmware.symbol_at(start)
        return end - start > 16 * (not first) + load.size * (load.size < BULK) and not (
            first and end <= first.end
        )

    def _read(self, event: Event) -> None:
        end = event.address + event.size
        if event.did is Did.READ and self._is_scan(event):
            return
        variable = self._firmware.symbol_at(event.address)
        key = variable.address if variable else event.address
        if (wipe := self.wipes.get(key)) and not wipe.use and event.address <= wipe.address < end:
            self.wipes[key] = wipe._replace(use=event.spot)
        # A wide load may take in a neighbour that the code has no use for.
        for section, state, low, high in self._parts(
            event.address, min(end, variable.end) if variable else end
        ):
            worst = min(state[low:high])
            if worst > WRONG or key in self.uses or section in self.doubts or variable in self._stacks:
                continue
            if len(self.uses) < MOST_USES:
                address = section.address + state.index(worst, low)
                setups = (
                    each for each in (*self.sweeps, *self._fills.values()) if each and each.holds(address)
                )
                wrong = max(setups, key=lambda each: each.spot.step) if worst else None
                self.uses[key] = BadUse(address, event.spot, wrong)

    def _write(self, event: Event, stretch: Stretch | None) -> None:
        if stretch and stretch.is_startup is None:
            self._judge(stretch)
        if event.source == event.address:  # Writing back what was read, as for ECC, sets nothing.
            return
        sweep = stretch.as_sweep if stretch and stretch.is_startup else None
        if sweep:
            self._note_wipes(event, sweep)
        for section, state, low, high in self._parts(event.address, event.address + event.size):
            if sweep:
                self._swept(event, sweep, section, state, low, high)
                continue
            if UNSET in state[low:high] and self._is_from_elsewhere(event, section):
                self.doubts.setdefault(section, Doubt(section.address, Hidden.ELSEWHERE, event.spot))
                continue
            if UNSET in state[low:high] and (fill := self._fill(event, section)):
                self._swept(event, fill, section, state, low, high)
                continue
            state[low:high] = bytes([STORED]) * (high - low)
            variable = self._firmware.symbol_at(event.address)
            if variable and event.did is Did.WRITE and event.size < BULK:
                self._stores[event.address] = event
                wipe = self.wipes.get(variable.address)
                if wipe and not wipe.use and wipe.address == event.address:
                    del self.wipes[variable.address]

    def _is_from_elsewhere(self, store: Event, section: Section) -> bool:
        """Whether its call fills a whole section from unknown memory that is no second view of its bytes."""
        if store.is_sure or store.source is None or store.did is not Did.WRITE or not section.has_contents:
            return False
        key = section, id(store.frame)
        if key not in self._from_elsewhere:
            # An unrolled copy spreads its stores over several instructions.
            stores = [
                each
                for each in self._unknown_copies[id(store.frame)]
                if each.address < section.end and section.address < each.address + each.size
            ]
            start, end = (
                min(each.address for each in stores),
                max(each.address + each.size for each in stores),
            )
            sources, function = {each.source or 0 for each in stores}, self._firmware.symbol_at(store.pc)
            is_loop = (
                len({each.pc for each in stores}) < len({each.step for each in stores}) and len(sources) > 1
            )
            is_copy = is_loop or bool(function and is_memory_routine(function.name))
            is_view = (section.stored - section.address - min(sources) + start) % ALIAS_DISTANCE == 0
            is_whole = start <= section.address + stores[0].size and section.end - end < stores[0].size
            self._from_elsewhere[key] = is_copy and is_whole and not is_view
        return self._from_elsewhere[key]

    def _fill(self, store: Event, section: Section) -> Sweep | None:
        """A loop that gives several variables their first values is meant as setup, whatever it stores."""
        if store.did is not Did.WRITE or not store.is_sure:
            return None
        for key in _loops_of(store):
            if key not in self._fills:
                self._fills[key] = self._as_fill(self._loops[key], section)
            if fill := self._fills[key]:
                return fill
        return None

    def _as_fill(self, stores: list[Event], section: Section) -> Sweep | None:
        start, end = min(each.address for each in stores), max(each.address + each.size for each in stores)
        first = next(self._firmware.symbols_in(section.address, section.end), None)
        is_setup = first and start <= first.address and len(list(self._firmware.symbols_in(start, end))) > 1
        # In a loop, some instruction stores at another address when it runs again.
        turns = {(each.pc, each.step): each.address for each in stores}
        is_loop = len({pc for pc, _ in turns}) < len({(pc, address) for (pc, _), address in turns.items()})
        is_dense = sum(each.size for each in stores) >= end - start > stores[0].size
        return (
            Sweep(start, end - start, None, stores[0].spot, True)
            if is_setup and is_loop and is_dense
            else None
        )

    def _judge(self, stretch: Stretch) -> None:
        is_first = not any(each.holds(stretch.start) and each.holds(stretch.end - 1) for each in self._setups)
        stretch.is_startup = self._finder.is_startup(stretch, is_first)
        if stretch.is_startup:
            self._setups.append(stretch.as_sweep)
            self.sweeps += self._finder.by_loop(stretch)
        elif stretch.repeats and not self._firmware.section_at(stretch.start):
            for each in self._states:
                distance = (each.address - stretch.start) % ALIAS_DISTANCE
                if distance < stretch.end - stretch.start and abs(each.address - stretch.start) >= NEAR:
                    self.doubts.setdefault(each, Doubt(each.address, Hidden.ALIAS, stretch.as_sweep.spot))

    def _swept(
        self, event: Event, sweep: Sweep, section: Section, state: bytearray, low: int, high: int
    ) -> None:
        offset = section.address + low - event.address
        given = event.data[offset : offset + high - low]
        wanted = self._firmware.read(section.address + low, high - low)
        # A program may copy into its zeros on purpose, but not by running past another section.
        if not section.has_contents and sweep.source is not None and section.holds(sweep.start):
            state[low:high] = bytes([STORED]) * (high - low)
        elif given == wanted:
            state[low:high] = bytes([RIGHT]) * (high - low)
        else:
            state[low:high] = bytes(RIGHT if a == b else WRONG for a, b in zip(given, wanted, strict=True))

    def _note_wipes(self, event: Event, sweep: Sweep) -> None:
        reach = range(event.address, event.address + event.size)
        for address in [
            each for each in (reach if len(reach) < len(self._stores) else self._stores) if each in reach
        ]:
            if not (store := self._stores.get(address)):
                continue
            offset = address - event.address
            given = event.data[offset : offset + store.size]
            variable = self._firmware.symbol_at(address)
            del self._stores[address]
            if store.is_sure and store.data.startswith(given):
                if rest := store.data[len(given) :]:  # A sweep by bytes has the others still to come.
                    self._stores[address + len(given)] = store._replace(data=rest, size=len(rest))
            elif variable and variable not in self._stacks and not self._is_test(store, variable):
                self.wipes.setdefault(variable.address, Wipe(address, store.spot, store.is_sure, sweep, None))

    def _is_test(self, store: Event, variable: Symbol) -> bool:
        """Whether the same instruction wrote beyond the variable too, as a test of RAM does."""
        start, end = self._store_spans[store.pc, id(store.frame)]
        return start < variable.address or end > variable.end


def _loops_of(store: Event) -> Iterator[Loop]:
    """An unrolled `memset` spreads its stores over several instructions, and is known by its byte."""
    byte = store.data[:1]
    if any(byte) and store.data.count(byte) == store.size:
        yield byte, id(store.frame)
    yield store.pc, id(store.frame)


def _joined(parts: list[Sweep]) -> list[Sweep]:
    """An unrolled copy spreads its stores over several instructions."""
    found: list[Sweep] = []
    for each in sorted(parts, key=lambda each: each.start):
        if found and each.start <= (last := found[-1]).end:
            found[-1] = last._replace(
                size=max(last.end, each.end) - last.start, spot=min(last.spot, each.spot)
            )
        else:
            found.append(each)
    return found


def _is_overlaid(section: Section, sections: list[Section]) -> bool:
    return any(
        each is not section
        and (each.has_contents or section.has_contents)
        and each.address < section.end
        and section.address < each.end
        for each in sections
    )


def _spans(log: list[Event], did: Did) -> dict[tuple[int, int], tuple[int, int]]:
    """The range that each instruction has loaded from, or stored to, during one call of its function."""
    spans: dict[tuple[int, int], tuple[int, int]] = {}
    for each in log:
        if each.did is did:
            key, end = (each.pc, id(each.frame)), each.address + each.size
            low, high = spans.get(key, (each.address, end))
            spans[key] = min(low, each.address), max(high, end)
    return spans
