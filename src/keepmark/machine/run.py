"""Runs an image from reset, and sums up what happened as a `Trace`."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np

from keepmark.machine.cortex_m import MASKS, SVCALL, CortexM
from keepmark.machine.firmware import Firmware
from keepmark.machine.flow import reachable
from keepmark.machine.instructions import Do, Instruction
from keepmark.machine.interpreter import Did, Event, Frame, Machine, Path, spot
from keepmark.machine.processor import GIVEN_STACK, Processor
from keepmark.machine.processors import processor_for
from keepmark.machine.replay import Replay
from keepmark.machine.search import Outcome, Search, sections_set_up
from keepmark.machine.sections import NEAR
from keepmark.machine.trace import (
    UNSET_STACKS,
    Access,
    Ending,
    Interrupt,
    JunkUse,
    Spot,
    TableCall,
    Trace,
    Vector,
)
from keepmark.machine.values import likeliest
from keepmark.machine.vectors import SYSTEM_VECTORS, unloaded_table

MOST_LISTED = 2000


def run_from_reset(firmware: Firmware) -> Trace | None:
    """None for an architecture that is not run."""
    if not (processor := processor_for(firmware)):
        return None
    start, machine, outcome, usurper = _best_start(firmware, processor)
    path, table = outcome.path, processor.table
    replay = Replay(machine, path)
    unset = list(replay.unset)
    stack = path.stack and _access(path.stack)
    without_gp = next(_events(outcome, Did.USE_GP), None)
    is_table_read = table is not None and table.address + 4 in machine.loaded
    interrupts = []
    if isinstance(processor, CortexM):
        found = _interrupts(processor, outcome, is_table_read)
        interrupts = [_as_taken(each, outcome, replay) for each in found]
    return Trace(
        processor=processor.name,
        sections=firmware.sections,
        is_loaded=firmware.is_loaded,
        start=start,
        has_reached_main=firmware.value("main") in path.ran,
        ending=outcome.ending,
        end=spot(path.steps, _last_in_image(firmware, outcome), path.frame),
        untried=outcome.untried,
        openings=_openings(processor, outcome, replay),
        sweeps=replay.sweeps[:MOST_LISTED],
        flood=path.flood,
        attempts=list(replay.attempts())[:MOST_LISTED],
        uses=list(replay.uses.values()),
        wipes=list(replay.wipes.values()),
        unset=unset,
        doubts=list(replay.doubts.values()),
        calls=_table_calls(processor, outcome),
        constructors=[
            processor.code_address(firmware.word(slot))
            for each in firmware.sections
            if each.lists_constructors
            for slot in range(each.address, each.end, firmware.word_size)[:MOST_LISTED]
        ],
        seen=sorted(outcome.seen),
        unfinished=sorted(set(_unfinished(machine, outcome))),
        unread=list(_unread_pointers(machine, unset))[:MOST_LISTED],
        stores_in_place=_stores_in_place(firmware, outcome),
        misaligned=list(
            {each.pc: _access(each) for each in reversed(list(_events(outcome, Did.MISALIGN)))}.values()
        )[::-1],
        without_gp=without_gp and _access(without_gp),
        without_tp=next((each.spot for each in _events(outcome, Did.USE_TP)), None),
        without_fpu=_without_fpu(machine, outcome),
        stack=stack,
        sets_stack=processor.has_own_stack(path) and not (stack and stack.address in UNSET_STACKS),
        uses_first_stack=bool(
            table and stack and 0 <= (table.stack or GIVEN_STACK) - stack.address - stack.size < 256
        ),
        table=table,
        unloaded_table=unloaded_table(firmware) if isinstance(processor, CortexM) and not table else None,
        is_table_read=is_table_read,
        table_moves=list(map(_access, _events(outcome, Did.MOVE_VECTORS)))[:MOST_LISTED],
        interrupts=interrupts,
        junk=_junk(firmware, path, replay),
        past_table=_past_table(firmware, outcome),
        usurper=usurper,
        lacks_runtime=processor.lacks_runtime(path, outcome.ending),
    )


def _best_start(firmware: Firmware, processor: Processor) -> tuple[int, Machine, Outcome, int | None]:
    """A script may name any function as its ENTRY, while the chip starts at the beginning of flash.

    The last value is code that stands there and is plainly not meant to.
    """

    def run(first: Path) -> tuple[int, Machine, Outcome]:
        machine = Machine(firmware, processor, first)
        return first.pc, machine, Search(machine).run()

    start, _, outcome = found = run(processor.reset())
    first = min((each for each in firmware.sections if each.is_code), key=lambda each: each.stored)
    if processor.table or first.address == start:
        return *found, None

    @cache
    def run_first() -> tuple[int, Machine, Outcome]:
        path = processor.reset()
        path.pc = first.address
        return run(path)

    # With no ENTRY, GNU ld gives the start of `.text`, whatever function happens to lie there.
    is_default = any(each.name == ".text" and each.address == start for each in firmware.sections)
    if is_default and not processor.has_own_stack(outcome.path):
        other = run_first()[2]
        does_more = sections_set_up(other.path) > sections_set_up(outcome.path)
        if does_more or processor.has_own_stack(other.path):
            return *run_first(), None
    if firmware.is_loaded:
        return *found, None
    function = firmware.symbol_at(first.address)
    is_function = bool(function and function.is_function and not function.is_label)
    is_reset = processor.name == "Arm" and first.address == 0  # The architecture starts there.
    if outcome.path.set_up and not (is_function or is_reset):
        return *found, None
    _, _, other = second = run_first()
    if sections_set_up(other.path):
        return *(found if outcome.path.set_up else second), None
    # What a chip enters neither returns nor is called. It may well hang, as a table of trap vectors does.
    is_ordinary = other.ending in (Ending.RETURN, Ending.EXIT) or first.address in outcome.path.ran
    has_header = any(
        each.has_contents and 0 < first.stored - each.stored < NEAR for each in firmware.sections
    )
    is_hung = is_reset and other.ending is Ending.ENDLESS and not other.untried
    is_usurper = ((is_function and is_ordinary) or is_hung) and start not in other.seen and not has_header
    return *found, first.address if is_usurper and not firmware.is_for_elf_loader else None


def _openings(processor: Processor, outcome: Outcome, replay: Replay) -> list[tuple[int, int]]:
    """A branch that was not followed matters little to a function that has only a straight way left."""

    @cache
    def has_choice(site: int) -> bool:
        ahead = dict(reachable(processor, site, processor.ran_as_thumb(site)))
        return any(
            _is_work(found, address in outcome.path.ran)
            or any(
                op.do is Do.JUMP and op.a in ahead and op.a <= address for op in (found.ops if found else ())
            )
            for address, found in ahead.items()
        )

    last = max((each.spot.step for each in replay.uses.values()), default=0)
    found: dict[int, int] = {}
    for each in sorted(each for each in outcome.untried if each.step < last):
        # A branch may also choose the arguments of a call that did run.
        for site in (each.address, *filter(has_choice, each.callers[-1:])):
            found.setdefault(site, each.step)
    return [(step, site) for site, step in found.items()]


def _junk(firmware: Firmware, path: Path, replay: Replay) -> JunkUse | None:
    """A loader may pass arguments. Any value will do to prepare RAM for ECC, if the setup comes after."""
    if firmware.is_loaded:
        return None
    for each in path.junk:
        if each.address is None:
            return each
        if (section := firmware.section_at(each.address)) and section.address == each.address:
            is_set_later = any(sweep.holds(each.address) for sweep in replay.sweeps)
            if not is_set_later and (section.has_contents or section.name in (".bss", ".sbss")):
                return each
    return None


def _past_table(firmware: Firmware, outcome: Outcome) -> Access | None:
    """An instruction that has called constructors goes on to call through a word that is none."""
    calls = [each for each in _events(outcome, Did.CALL) if each.source is not None]
    if outcome.ending.is_natural or not calls or calls[-1].step < outcome.path.steps:
        return None
    last, tables = calls[-1], [each for each in firmware.sections if each.lists_constructors]
    slots = [each.source or 0 for each in calls if each.pc == last.pc]
    is_listed = [any(table.holds(slot) for table in tables) for slot in slots]
    is_walk = all(abs(after - before) == firmware.word_size for before, after in pairwise(slots))
    holder = firmware.symbol_at(slots[-1])
    # A table of the program's own may follow, and name a routine in ROM.
    if not (is_walk and any(is_listed)) or is_listed[-1] or (holder and not holder.is_function):
        return None
    return Access(slots[-1], firmware.word_size, last.spot)


def _last_in_image(firmware: Firmware, outcome: Outcome) -> int:
    path = outcome.path
    if outcome.ending is Ending.FALL:
        return path.pc - 2
    if firmware.section_at(path.pc) or not path.ran:
        return path.pc
    return path.frame.site if path.frame else next(reversed(path.ran))


def _events(outcome: Outcome, did: Did) -> Iterator[Event]:
    return (each for each in outcome.path.log if each.did is did)


def _access(event: Event) -> Access:
    return Access(event.address, event.size, event.spot)


def _without_fpu(machine: Machine, outcome: Outcome) -> Spot | None:
    """None too if code may have looked whether the FPU is on, or turns it on along another path."""
    processor, use = machine.processor, next(_events(outcome, Did.USE_FPU), None)
    if not use or not isinstance(processor, CortexM):
        return None
    if processor.fpu_enablers:
        return use.spot if processor.fpu_enablers <= outcome.path.ran.keys() else None
    return use.spot if machine.loaded.isdisjoint(processor.fpu_status) else None


def _stores_in_place(firmware: Firmware, outcome: Outcome) -> list[Access]:
    found: dict[int, Access] = {}
    if any(each.is_writable and each.has_contents and not each.needs_setup for each in firmware.sections):
        for each in _events(outcome, Did.WRITE):
            section = firmware.section_at(each.address)
            is_in_place = section and section.has_contents and not section.needs_setup
            if is_in_place and (variable := firmware.symbol_at(each.address)):
                found.setdefault(variable.address, _access(each))
    return list(found.values())[:MOST_LISTED]


def _table_calls(processor: Processor, outcome: Outcome) -> list[TableCall]:
    """The first call through each slot that still holds what the image stores there."""
    firmware, found = processor.firmware, dict[int, TableCall]()
    for each in _events(outcome, Did.CALL):
        if each.source is None or each.source in found or not firmware.word(each.source) or each.address < 0:
            continue
        holder = firmware.symbol_at(each.source)
        if not (holder and holder.is_function and not holder.is_label):  # A literal pool is no table.
            found[each.source] = TableCall(each.source, processor.past_stub(each.address), each.spot)
    return list(found.values())[:MOST_LISTED]


def _unfinished(machine: Machine, outcome: Outcome) -> Iterator[int]:
    """What calls `main` has done its part of startup, whatever it would do afterwards."""
    firmware, processor, path = machine.firmware, machine.processor, outcome.path
    main = firmware.value("main")
    threads = [(path.pc, path.frame), *((pc, frame) for (pc, _), (frame, _) in path.suspended.items())]
    for pc, frame in threads:
        places = [(pc, pc), *_returns(frame)]  # innermost first
        functions = [firmware.symbol_at(site) for site, _ in places]
        starts = [each and each.address for each in functions]
        if main in starts:
            places = places[: starts.index(main) + 1]
        elif (
            main in path.ran and not path.suspended
        ):  # It has returned, or ended in a jump to another function.
            places = places[:-1]
        for (site, back), function in zip(places, functions, strict=False):
            is_last = function is not None and back >= function.end
            ahead = () if is_last else reachable(processor, back, processor.ran_as_thumb(site))
            is_cut_short = not (outcome.ending.is_natural or is_last)
            if is_cut_short or any(_is_work(found, address in outcome.seen) for address, found in ahead):
                yield site


def _is_work(instruction: Instruction | None, has_run: bool) -> bool:
    """Whether it may do something new. A call through a pointer may, however often it has run."""
    if instruction is None:
        return not has_run
    is_indirect = any(op.do in (Do.JUMP, Do.CALL) and isinstance(op.a, str) for op in instruction.ops)
    return is_indirect or (not has_run and instruction.does(Do.CALL, Do.STORE))


def _returns(frame: Frame | None) -> Iterator[tuple[int, int]]:
    while frame:
        yield frame.site, frame.back
        frame = frame.parent


def _unread_pointers(machine: Machine, unset: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """A copy or a clearing that has not run may have its addresses in a table or a literal pool."""
    firmware = machine.firmware
    waiting = {each for each in (firmware.section_at(start) for start, _ in unset) if each}
    item = np.dtype(f"<u{firmware.word_size}")
    for holder in (each for each in firmware.sections if each.has_contents and waiting):
        skipped = -holder.address % 4
        data = firmware.data[holder][skipped:]
        words = np.frombuffer(data, item, len(data) // item.itemsize).astype(np.uint64)
        for section in waiting:
            for index in np.flatnonzero(words - np.uint64(section.stored) < np.uint64(section.size)).tolist():
                place = holder.address + skipped + index * item.itemsize
                # Code and data that merely use a variable of zeros hold its address too.
                if place not in machine.loaded and (section.has_contents or not firmware.symbol_at(place)):
                    yield place, int(words[index])


def _as_taken(interrupt: Interrupt, outcome: Outcome, replay: Replay) -> Interrupt:
    """The run takes no interrupt, but one that is left enabled will use its vector and its handler."""
    vector, table = interrupt.vector, outcome.path.registers["vtor"]
    if not vector or interrupt.is_masked or not outcome.ending.is_natural or not isinstance(table, int):
        return interrupt
    if not vector.handler and replay.use_wiped(table + 4 * vector.number, interrupt.spot):
        return interrupt._replace(vector=None)
    replay.use_handler(vector.handler & ~1, interrupt)
    return interrupt


def _interrupts(processor: CortexM, outcome: Outcome, is_table_read: bool) -> Iterator[Interrupt]:
    path, table = outcome.path, processor.table
    defaults = {each.handler for each in table.vectors if each.is_default} if table else set()
    last = table.vectors[-1].number if table else 0
    is_moved = not table or path.registers["vtor"] != table.address
    is_masked = any(path.registers[each] != 0 for each in MASKS if each != "basepri")
    enabled = likeliest(path.registers["enabled"]) & ~likeliest(path.registers["non-secure"])

    def vector(number: int, handler: int | None) -> Vector | None:
        # A chip with no VTOR can still put a copy of the table in its place, by a register of its own.
        if is_table_read and not is_moved:
            return None
        section = processor.firmware.section_at((handler or 0) & ~1)
        if number > last and not is_moved and not (section and section.is_code and (handler or 0) & 1):
            handler = 0
        return None if handler is None else Vector(number, handler, handler in defaults)

    raised = {each.address: each for each in reversed(list(_events(outcome, Did.RAISE)))}
    for number, each in sorted(raised.items()):
        is_waiting = bool(likeliest(path.registers["pending"]) >> number & 1)
        yield Interrupt(
            number, each.spot, vector(number, each.source), is_waiting and is_masked and number != SVCALL
        )
    for number, each in sorted({each.address: each for each in _events(outcome, Did.ENABLE)}.items()):
        if enabled >> number & 1:
            # A table in RAM may be filled in later, or through a pointer that the run does not know.
            is_final = not is_moved or (outcome.ending.is_natural and not path.has_stored_blindly)
            yield Interrupt(
                number,
                each.spot,
                vector(number, processor.handler(path, number)) if is_final else None,
                is_masked,
                number < SYSTEM_VECTORS or bool(likeliest(path.registers["requested"]) >> number & 1),
            )
