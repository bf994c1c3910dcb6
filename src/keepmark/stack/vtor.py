"""Stores that change a Cortex-M's handlers: to VTOR, or to the table that it points to.

Either may be reached through a pointer, as in a driver that is handed its registers.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from keepmark.machine.cortex_m import SYSTEM_CONTROL, VTOR, CortexM
from keepmark.stack.code import Code
from keepmark.stack.targets import Evaluation, Numbers, linear
from keepmark.stack.terms import GIVEN, LOADED, UNKNOWN, Term, Value, computed, of_kind, parts

SCB = 0xE000_ED00  # the System Control Block
BASES = (SYSTEM_CONTROL.start, SCB, VTOR)  # where a structure that includes VTOR may start
ARGUMENTS = ("r0", "r1", "r2", "r3")
# An argument that was worked out from VTOR's value is given this, an address where no image has anything.
IN_TABLE: Numbers = frozenset({0xE008_0000})
# An STM32F0 has no VTOR, and maps RAM to address 0 with MEM_MODE in SYSCFG_CFGR1. That sets this bit.
MEMORY_MODE, FROM_RAM = 0x4001_0000, 2
STM32_FLASH = range(0x0800_0000, 0x0810_0000)


def changes_vectors(code: Code, address: Value, value: Value) -> bool:
    """Whether a store does. A pointer that is put in a variable is not followed, so that counts too."""
    table, firmware = code.processor.table, code.firmware
    assert table
    if address == VTOR:
        return value not in (table.address, 0)
    if address == MEMORY_MODE and table.address in STM32_FLASH and _is_armv6m(code):
        # What it reads back from the register is only kept.
        kept = {each: 0 for each in parts(value) if each.kind is LOADED and each.a == address}
        return any(each & FROM_RAM for each in Evaluation(code, fixed=kept).of(value) or (FROM_RAM,))
    if value in (SCB, VTOR) or any(_is_read(each) for each in (*_inputs(address), *_inputs(value))):
        return True
    # The table itself may lie in RAM. At address 0, only a whole address can be told from a member's offset.
    start = linear(address)[0] if table.address or isinstance(address, int) else 0
    is_slot = table.address < start <= table.address + 4 * table.vectors[-1].number
    section = firmware.section_at(start) if is_slot else None
    return bool(section and (section.is_writable or firmware.is_loaded) and not section.needs_setup)


def _is_armv6m(code: Code) -> bool:
    return isinstance(code.processor, CortexM) and code.processor.cpu == "Armv6-M"


def traces_of(value: Value) -> set[Value]:
    """What in a value may lead to VTOR or its table: a base, an argument, or what was read from it."""
    choice = of_kind(value, UNKNOWN)
    options: Iterable[Any] = choice.b if choice and choice.b else (value,)
    found = {each for each in options if each in BASES or (of_kind(each, GIVEN) and each.a in ARGUMENTS)}
    return found if isinstance(value, int) else found | {each for each in _inputs(value) if _is_read(each)}


def _is_read(term: Term) -> bool:
    return term.kind is LOADED and term.a == VTOR


def _inputs(value: Value) -> Iterator[Term]:
    """The arguments, loads and choices that it was worked out from."""
    for each in parts(value, through_loads=False):
        yield each
        if each.kind is UNKNOWN and each.b:
            yield from (option for option in each.b if isinstance(option, Term))


class Vtor:
    def __init__(self, code: Code) -> None:
        self._code = code

    def is_reached_by(self, pointer: int) -> bool:
        """Whether it is one of the bases, or points into a variable that starts out with one."""
        return pointer in BASES or any(pointer in each for each in self._holders)

    def is_in_table(self, value: Value, given: Mapping[str | int, Numbers]) -> bool:
        """Whether it was worked out from what VTOR holds."""
        evaluation = Evaluation(self._code, given.get)
        return any(
            given.get(each.a) == IN_TABLE
            if each.kind is GIVEN
            else _is_read(each)
            or (each.kind is LOADED and bool(given) and VTOR in (evaluation.of(each.a) or ()))
            for each in _inputs(value)
        )

    def stores(self, stores: Iterable[tuple[int, Term]], given: Mapping[str | int, Numbers]) -> Iterator[int]:
        """The sites of those that may write it, or its table."""
        evaluation = Evaluation(self._code, given.get)
        for site, address in stores:
            if given and self.is_in_table(address, given):
                yield site
            total = computed(address, "INT_ADD")
            base, offset = (total.a, total.b) if total else (address, 0)
            is_choice = base.kind is UNKNOWN and base.b
            if (given or self._holders or is_choice) and VTOR - offset in self._values(base, evaluation):
                yield site

    def is_returned(self, results: Iterable[Value], given: Mapping[str | int, Numbers]) -> bool:
        """Whether a function may return a pointer that leads to it. A caller follows its own argument."""
        evaluation = Evaluation(self._code, given.get)
        others = (each for each in results if not ((own := of_kind(each, GIVEN)) and own.a == "r0"))
        return any(
            self.is_in_table(each, given) or any(map(self.is_reached_by, self._values(each, evaluation)))
            for each in others
        )

    def _values(self, value: Value, evaluation: Evaluation) -> Iterable[int]:
        """A variable is taken to hold what it starts out with."""
        if load := of_kind(value, LOADED):
            return map(self._code.firmware.word, evaluation.of(load.a) or ())
        choice = of_kind(value, UNKNOWN)
        options = choice.b if choice and choice.b else (value,)
        return (each for option in options for each in evaluation.of(option) or ())

    @cached_property
    def _holders(self) -> list[range]:
        firmware = self._code.firmware
        pattern = re.compile(b"|".join(re.escape(each.to_bytes(4, "little")) for each in BASES))
        stored = (each for each in firmware.sections if each.has_contents and self._code.processor.table)
        places = (
            each.address + found.start()
            for each in stored
            for found in pattern.finditer(firmware.read(each.address, each.size))
        )
        return [range(each.address, each.end) for each in map(self._code.variable_at, places) if each]
