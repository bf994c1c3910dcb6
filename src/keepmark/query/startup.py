"""The ranges that startup code copies and clears, as the bounds that it reads give them.

No instruction is decoded. Code that reads a section's load and run addresses is taken to copy it, and code
that reads the bounds of zero-filled data is taken to clear it. Where an end is in doubt, the widest wins.
"""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from keepmark.link.script import globs
from keepmark.link.script.model import Script
from keepmark.objects.traits import Trait
from keepmark.query.bounds import ZEROED, Bound, Bounds
from keepmark.record.footprint import Footprint, Output

# Startup code reads these too, and they do not end a copy.
NOT_DATA = re.compile(rf"{ZEROED.pattern}|heap|stack|noinit|_array|[cd]tor|pointer|^_*end_*$", re.I)
SOURCE = re.compile(r"e_?text|text_?end|sidata|data.*(load|lma|rom|flash|source|init)", re.I)
ZERO_FILL_INPUTS = (".bss", ".bss.x", ".sbss", "COMMON")
WORD = 4  # Code may round a source up to this.
SLACK = 256  # for alignment between a section and a bound of it


class Range(NamedTuple):
    start: Bound
    end: Bound | None  # None if nothing shows where it stops
    offset: int = 0  # from where it runs to where it is copied from

    def covers(self, address: int, size: int) -> bool:
        return self.start.value <= address and (self.end is None or address + size <= self.end.value)

    @property
    def phrase(self) -> str:
        return f"from `{self.start.name}`" + (f" to `{self.end.name}`" if self.end else " onwards")


class Startup:
    def __init__(self, bounds: Bounds, script: Script, footprint: Footprint) -> None:
        self._bounds, self._script, self._footprint = bounds, script, footprint

    @cached_property
    def copies(self) -> list[Range]:
        """Each pair of bounds that lie as far apart as some section's run and load addresses."""
        used, moved = self._bounds.used, [each for each in self._footprint.outputs if each.load_offset]
        values, found = {each.value for each in used}, []
        for offset in dict.fromkeys(each.load_offset for each in moved):
            alike = [each for each in moved if each.load_offset == offset]
            first, last = min(each.start for each in alike), max(each.end for each in alike)
            for start in (each for each in used if first - SLACK <= each.value <= last and not each.is_end):
                stored = start.value + offset
                if not NOT_DATA.search(start.name) and not values.isdisjoint(
                    range(stored - WORD + 1, stored + 1)
                ):
                    found.append(Range(start, self._end_of_copy(start, offset, last), offset))
        return found

    def _end_of_copy(self, start: Bound, offset: int, last: int) -> Bound | None:
        beside = [each for each in self._bounds.beside(start) if not NOT_DATA.search(each.name)]
        # A loop may run to the end of its source instead.
        stored = [each._replace(value=each.value - offset) for each in beside if each.is_end]
        ends = [each for each in beside if start.value <= each.value <= last + SLACK]
        ends += [each for each in stored if start.value < each.value <= last + SLACK]
        if not any(each.is_end for each in ends):
            return None
        return max(ends, key=lambda each: (each.value, each.is_end))

    @cached_property
    def copies_something(self) -> bool:
        """An empty `.data` has no load address in the image, and its copy still shows the intent."""
        used = self._bounds.used
        ends = (each for each in used if each.is_end and "data" in each.name.lower())
        return (
            bool(self.copies)
            or any(each.sections("LOADADDR") and not each.is_end for each in used)
            or any(SOURCE.search(each.name) for end in ends for each in self._bounds.beside(end))
        )

    @cached_property
    def clears(self) -> list[Range]:
        """Those of ordinary zero-initialised data."""
        outputs = {
            each.output
            for each in self._script.patterns
            if any(globs.matches(each.section, name) for name in ZERO_FILL_INPUTS)
        }
        named = [
            Range(each, self._end_of_clear(each))
            for each in self._bounds.used
            if each.is_zeroed and not each.is_end and "table" not in each.name.lower()
        ]
        found = (self.around(each) for each in self._footprint.outputs if each.name in outputs)
        return named + [each for ranges in found for each in ranges]

    def _end_of_clear(self, start: Bound) -> Bound | None:
        region_at = self._footprint.region_at
        above = [
            each
            for each in self._bounds.beside(start)
            if each.value >= start.value
            and region_at(start.value) in (region_at(each.value), region_at(each.value - 1))
        ]
        if named := list(filter(_ends_clear, above)):
            return max(named, key=lambda each: each.value)
        ends = [each for each in above if each.is_end and each.value > start.value]
        ends = ends or [each for each in above if 0 <= start.position < each.position]
        return min(ends, key=lambda each: (each.value, each.position), default=None)

    def around(self, output: Output) -> Iterator[Range]:
        """The bounds, whatever their names, that one reader has at the two ends of a zero-filled section."""
        if not output.traits & Trait.ZERO_FILL:
            return
        last = output.end
        for each in sorted(self._footprint.outputs, key=lambda each: each.start):
            if each.traits & Trait.ZERO_FILL and last <= each.start <= last + SLACK:
                last = each.end
        near = [each for each in self._bounds.used if output.start - SLACK <= each.value <= output.start]
        near = [each for each in near if not _ends_clear(each)]
        closest = max((each.value for each in near), default=None)
        starts = [each for each in near if each.value == closest]
        for start in () if any(each.is_zeroed for each in starts) else starts:
            beside = [
                each for each in self._bounds.beside(start) if output.start <= each.value <= last + SLACK
            ]
            if ends := list(filter(_ends_clear, beside)) or [
                each for each in beside if each.value >= output.end
            ]:
                yield Range(start, max(ends, key=lambda each: each.value))


def _ends_clear(bound: Bound) -> bool:
    return bound.is_end and bound.is_zeroed
