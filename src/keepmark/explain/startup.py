"""The trace of startup code, in words."""

from keepmark.errors import KeepmarkError
from keepmark.machine.trace import Spot, Sweep
from keepmark.model.findings import Stop
from keepmark.model.startup import Action, Boot, Handler
from keepmark.query.image import Image
from keepmark.query.startup import Startup, startup_of

SYSTEM_EXCEPTIONS = {
    1: "Reset",
    2: "NMI",
    3: "HardFault",
    4: "MemManage",
    5: "BusFault",
    6: "UsageFault",
    7: "SecureFault",
    11: "SVCall",
    12: "DebugMonitor",
    14: "PendSV",
    15: "SysTick",
}
FIRST_IRQ = 16
MOST_CALLERS = 6


def exception_name(number: int) -> str:
    return f"IRQ {number - FIRST_IRQ}" if number >= FIRST_IRQ else SYSTEM_EXCEPTIONS.get(number, "reserved")


def who(startup: Startup, spot: Spot) -> str:
    """As "`clock_init` (clock.c:3)"."""
    function, file, line = startup.where(startup.culprit(spot))
    return f"`{function}`" + f" ({file}:{line})" * bool(file)


def calls_to(startup: Startup, spot: Spot) -> tuple[Stop, ...]:
    """The calls that lead to a moment. Each has the line in the function before it that makes the call."""
    sites = (*spot.callers, spot.address)[-MOST_CALLERS:]
    places = [(None, None), *(startup.where(each)[1:] for each in sites[:-1])]
    stops = tuple(Stop(startup.name_at(site), *place) for site, place in zip(sites, places, strict=True))
    return stops if len(stops) > 1 else ()


def address_phrase(startup: Startup, address: int, is_end: bool = False) -> str:
    bound = startup.bound_at(address, is_end)
    return f"`{bound.name}`" if bound else f"{address:#010x}"


def range_phrase(startup: Startup, sweep: Sweep) -> str:
    return f"from {address_phrase(startup, sweep.start)} to {address_phrase(startup, sweep.end, is_end=True)}"


def sweep_phrase(startup: Startup, sweep: Sweep) -> str:
    """As "`Reset_Handler` (startup.c:18) clears from `_sbss` to `_ebss`"."""
    verb = "clears" if sweep.source is None and not sweep.is_fill else "fills"
    return f"{who(startup, sweep.spot)} {verb} memory {range_phrase(startup, sweep)}"


def stop_phrase(startup: Startup) -> str:
    return f"in {who(startup, startup.trace.end)}, where {startup.trace.ending}"


def how_set(image: Image, address: int, size: int) -> str | None:
    """A sentence on what gives a definition its first value. None if it needs nothing, or nothing was run."""
    if not (startup := startup_of(image)):
        return None
    section = startup.section_at(address)
    if not section or not section.needs_setup:
        return None
    sweeps = [
        each for each in startup.trace.sweeps if each.start < address + max(size, 1) and address < each.end
    ]
    if not sweeps:
        if startup.is_placed and not startup.trace.sweeps:  # That is the loader's job.
            return None
        return f"Nothing copies or clears it before the run from reset stops {stop_phrase(startup)}."
    sweep = sweeps[-1]
    part = "It is" if sweep.start <= address and address + size <= sweep.end else "Only part of it is"
    if sweep.source is None:
        return f"{part} cleared at startup by {who(startup, sweep.spot)}."
    return (
        f"{part} copied from {sweep.source + address - sweep.start:#010x} at startup by "
        f"{who(startup, sweep.spot)}."
    )


def boot_of(image: Image) -> Boot:
    if not (startup := startup_of(image)):
        raise KeepmarkError(
            f"{image.record.image_path}: its startup cannot be run; that needs the file of a static, "
            "little-endian ELF image for Arm, AArch64, RISC-V or AVR that no hosted C library starts"
        )
    trace, table = startup.trace, startup.trace.table
    timed = [(each.spot.step, _sweep(startup, each)) for each in (*trace.sweeps, *trace.vain_copies)]
    for slot, target, spot in trace.calls:
        action = Action("call", startup.name_at(target), slot, None, None, *startup.where(spot.address))
        timed.append((spot.step, action))
    enabled = {each.number for each in trace.interrupts}
    vectors = [
        Handler(
            number,
            exception_name(number),
            startup.name_at(handler & ~1) if handler else None,
            handler & ~1,
            is_default,
            number in enabled,
        )
        for number, handler, is_default in (table.vectors if table else ())
    ]
    return Boot(
        trace.processor,
        startup.name_at(trace.start),
        [action for _, action in sorted(timed, key=lambda each: each[0])],
        trace.end.step,
        stop_phrase(startup),
        trace.ending.is_natural,
        table and table.address,
        table and table.stack,
        vectors,
    )


def _sweep(startup: Startup, sweep: Sweep) -> Action:
    names = [
        each.name for each in startup.trace.sections if each.address < sweep.end and sweep.start < each.end
    ]
    kind, where = "clear" if sweep.source is None else "copy", startup.where(startup.culprit(sweep.spot))
    return Action(kind, " ".join(names), sweep.start, sweep.size, sweep.source, *where)
