"""Stores that reach a Cortex-M's VTOR through a pointer, as a driver's do that is handed its registers."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from keepmark.machine.cortex_m import SYSTEM_CONTROL, VTOR
from keepmark.stack.code import Code
from keepmark.stack.targets import Evaluation, Numbers
from keepmark.stack.terms import LOADED, Term, computed, of_kind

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
        for site, address in addresses.items() if given or self._holders else ():
            total = computed(address, "INT_ADD")
            base, offset = (total.a, total.b) if total else (address, 0)
            load = of_kind(base, LOADED)
            found = (
                map(self._code.firmware.word, evaluation.of(load.a) or ()) if load else evaluation.of(base)
            )
            if VTOR - offset in (found or ()):
                yield site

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
