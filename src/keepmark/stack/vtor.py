"""Stores that reach a Cortex-M's VTOR through a pointer, as a driver's do that is handed its registers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from keepmark.machine.cortex_m import SYSTEM_CONTROL, VTOR
from keepmark.stack.code import Code
from keepmark.stack.targets import Evaluation, Numbers
from keepmark.stack.terms import GIVEN, LOADED, UNKNOWN, Term, Value, computed, of_kind

SCB = 0xE000_ED00  # the System Control Block
BASES = (SYSTEM_CONTROL.start, SCB, VTOR)  # where a structure that includes VTOR may start


class Vtor:
    def __init__(self, code: Code) -> None:
        self._code = code

    def is_reached_by(self, pointer: int) -> bool:
        """Whether it is one of the bases, or points into a variable that starts out with one."""
        return pointer in BASES or any(pointer in each for each in self._holders)

    def stores(self, addresses: Mapping[int, Term], given: Mapping[str | int, Numbers]) -> Iterator[int]:
        """The sites of those stores that may write it."""
        evaluation = Evaluation(self._code, given.get)
        for site, address in addresses.items():
            total = computed(address, "INT_ADD")
            base, offset = (total.a, total.b) if total else (address, 0)
            is_choice = base.kind is UNKNOWN and base.b
            if (given or self._holders or is_choice) and VTOR - offset in self._values(base, evaluation):
                yield site

    def is_returned(self, results: Iterable[Value], given: Mapping[str | int, Numbers]) -> bool:
        """Whether a function may return a pointer that leads to it. A caller follows its own argument."""
        evaluation = Evaluation(self._code, given.get)
        others = (each for each in results if not ((own := of_kind(each, GIVEN)) and own.a == "r0"))
        return any(self.is_reached_by(each) for value in others for each in self._values(value, evaluation))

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
