"""The copies and clearings of startup that write where they must not."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from keepmark.machine.sections import NEAR
from keepmark.machine.trace import Ending, Sweep
from keepmark.query.startup import Startup

PERIPHERALS = 0x4000_0000  # where a Cortex-M's start: Armv7-M Architecture Reference Manual, B3.1
WIDE = 32 << 20  # With no MEMORY to say, a section's memory may reach this far beyond it.
ROUND = 1024  # A chip's RAM ends at a multiple of this.
SLACK = 256  # by which the end of a loop that was not run to its end may be misjudged


class Fault(Enum):
    ENDLESS = auto()
    FLASH = auto()
    OUTSIDE = auto()
    OWN_CODE = auto()


class Overrun(NamedTuple):
    sweep: Sweep
    fault: Fault
    address: int  # the first that it should not write


def overruns(startup: Startup) -> Iterator[Overrun]:
    trace = startup.trace
    flood = None if trace.has_reached_main else trace.flood
    if flood and trace.ending is Ending.RUNAWAY:
        yield Overrun(flood, Fault.ENDLESS, flood.start)
        return
    for sweep in (*trace.sweeps, *([flood] if flood else [])):
        outside = _first_outside(startup, sweep)
        if _starts_in_flash(startup, sweep, outside is not None):
            yield Overrun(sweep, Fault.FLASH, sweep.start)
        elif outside is not None:
            yield Overrun(sweep, Fault.OUTSIDE, outside)
        elif sweep.source is None and sweep.holds(sweep.spot.address):
            yield Overrun(sweep, Fault.OWN_CODE, sweep.spot.address)


def _starts_in_flash(startup: Startup, sweep: Sweep, leaves_it: bool) -> bool:
    """A script may call RAM read-only if code is copied there, so only the image's own memory counts."""
    placement, trace = startup.placement, startup.trace
    if leaves_it:
        return not startup.is_placed and any(
            0 <= sweep.start - each.stored <= each.size + SLACK
            for each in trace.sections
            if each.has_contents and not (each.is_writable and each.stored == each.address)
        )
    region, section = placement.footprint.region_at(sweep.start), startup.section_at(sweep.start)
    return bool(
        trace.table
        and section
        and section.is_writable
        and region == placement.footprint.region_at(trace.table.address)
        and placement.is_read_only(region)
        and trace.table.address < 0x2000_0000  # From here on, a Cortex-M's code may well lie in RAM.
    )


def _first_outside(startup: Startup, sweep: Sweep) -> int | None:
    """Code that prepares all the RAM of a chip, as for ECC, may rightly go past what the script declares."""
    trace, regions = startup.trace, startup.placement.footprint.declared_regions
    margin = 0 if regions else WIDE
    memories = [(each.origin, each.origin + (each.length or 0)) for each in regions]
    for each in trace.sections:
        memories += [(start, start + each.size + margin) for start in (each.address, each.stored)]
    met = sorted((start, end) for start, end in memories if start < sweep.end and sweep.start <= end)
    if not met:
        return None
    reach = met[0][1]
    for start, end in met:
        reach = max(reach, end) if start <= reach else reach
    if reach >= sweep.end:
        return None
    if trace.processor == "Cortex-M" and sweep.start < PERIPHERALS < sweep.end - SLACK:
        return min(reach, PERIPHERALS)
    is_across = any(each.address >= reach and sweep.meets(each) for each in trace.sections)
    if is_across and sweep.size > WIDE and (regions or not startup.is_placed):
        return reach
    is_round = (sweep.end + SLACK) % NEAR <= 2 * SLACK if sweep == trace.flood else sweep.end % ROUND == 0
    return reach if regions and not is_round else None
