"""The chip cannot get from reset to `main`.

The script's ENTRY is missing, as when the startup file was left out of the build, or another function stands
where the chip starts. Or startup code returns before `main`, as a function in one of AVR's `.init` sections
does unless it is `naked`. Or a copy or a clearing never ends, depends on a register that nothing has set,
runs off the end of its memory, writes to flash, or clears the stack that it runs on. Or the walk of the
constructors leaves their table, nothing calls `main`, an AVR is linked without `-mmcu`, or a Cortex-M calls
Arm code or uses its FPU before turning it on.

It is a note if an image in flash has no vector table or sets no stack pointer, since a boot loader may do
those jobs for it. So is a stack that code sets over variables, or outside the writable part of the script's
`MEMORY`.

Bad:

    __attribute__((used, section(".init3"))) void early(void) { MCUSR = 0; }

Good:

    __attribute__((used, naked, section(".init3"))) void early(void) { MCUSR = 0; }
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.edits import add_attribute
from keepmark.explain.startup import address_phrase, calls_to, stop_phrase, sweep_phrase, who
from keepmark.explain.unset import start_fix
from keepmark.machine.trace import UNSET_STACKS, Ending, JunkUse, Spot, Sweep
from keepmark.machine.vectors import SYSTEM_VECTORS, WORD
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Diagnosis, Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.overruns import Fault, Overrun, overruns
from keepmark.query.startup import Startup, startup_of

CODE = Code("cannot-start", Severity.ERROR, __doc__)
LEAST_STACK = 128  # bytes


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (startup := startup_of(image)):
        return
    trace, place = startup.trace, (image.name, None)
    first = startup.name_at(trace.start)
    if found := _no_entry(image, startup) or _bad_loop(image, startup) or _bad_walk(image, startup):
        yield found
    elif trace.lacks_runtime and (startup.is_linked_for_no_chip or trace.has_reached_main):
        yield _no_runtime(image, startup)
    elif startup.hangs_at_reset:
        message = f"the reset vector holds `{first}`, which only loops, and not `{startup.entry_name}`"
        yield CODE.finding(first, place, message, f"Make `{startup.entry_name}` the table's second word.")
    elif startup.returns_early:
        yield _early_return(image, startup)
    elif startup.falls_off_early:
        message = f"nothing calls `main`, and the run from reset stops {stop_phrase(startup)}"
        fix = "Link with the chip's `-mmcu`, which adds the vectors and that call, or make it in `.init9`."
        yield CODE.finding(first, place, message, fix)
    elif trace.ending is Ending.ARM_STATE:
        yield _arm_state(image, startup)
    elif main := _forgotten_main(image, startup):
        message = f"nothing calls `main`, and the run from reset stops {stop_phrase(startup)}"
        fix = f"Call `main` at the end of `{first}`."
        if trace.processor == "AVR":
            fix = "Take avr-libc's call of it with `KEEP(*(.init9))` in the script, or make one in `.init9`."
        yield CODE.finding(first, main.place, message, fix)
    elif spot := trace.without_fpu:
        yield _without_fpu(image, startup, spot)
    elif trace.usurper is not None and trace.processor != "Cortex-M":
        yield _not_first(image, startup, trace.usurper)
    elif bad_stack := _bad_stack(image, startup):
        yield bad_stack
    else:
        yield from _left_to_loader(image, startup)


def _no_entry(image: LinkedImage, startup: Startup) -> Finding | None:
    place = image.name, None
    if entry := startup.missing_entry:
        message = f"the script's entry point `{entry}` is not defined, and there is no vector table"
        return CODE.finding(entry, place, message, "Add the startup file to the build.")
    if not startup.unloaded_entry:
        return None
    entry, section = startup.unloaded_entry
    message = f"the entry point `{entry}` is not in the image, since its section `{section}` is not allocated"
    fix = f'Give the `.section` before `{entry}` the flags `"ax"`, and `KEEP` it first in the script.'
    return CODE.finding(entry, place, message, fix, section=section)


def _no_runtime(image: LinkedImage, startup: Startup) -> Finding:
    """A boot loader may do without the startup file on purpose, but then it names its chip."""
    is_sure = startup.is_linked_for_no_chip
    message = (
        "the chip's startup file is not linked, so nothing clears `r1` or sets the stack pointer for `main`"
    )
    fix = (
        "Link with the chip's `-mmcu`, which adds that file and puts the variables in its RAM."
        if is_sure
        else "Link without `-nostartfiles` and `-nostdlib`, or clear `r1` in `.init2`."
    )
    return CODE.finding("main", (image.name, None), message, fix).error_if(is_sure)


def _bad_loop(image: LinkedImage, startup: Startup) -> Finding | None:
    """A copy or a clearing that does not work."""
    trace, first = startup.trace, startup.name_at(startup.trace.start)
    if trace.junk:
        return _junk(image, startup, trace.junk)
    if trace.ending is Ending.STUCK:
        _, file, line = startup.where(startup.culprit(trace.end))
        message = f"a loop in {who(startup, trace.end)} stores to one address for ever"
        fix = "Make that loop advance its target on each turn, and test it."
        return CODE.finding(first, (file or image.name, line), message, fix).error_if(not trace.untried)
    if overrun := next(overruns(startup), None):
        _, file, line = startup.where(startup.culprit(overrun.sweep.spot))
        return CODE.finding(first, (file or image.name, line), *_overrun(startup, overrun))
    if sweep := _clearing_of_own_stack(startup):
        message = f"{sweep_phrase(startup, sweep)}, and with it the stack that holds its own return address"
        fix = "Put the stack in a section that is not cleared."
        return CODE.finding(first, (image.name, None), message, fix)
    return None


def _junk(image: LinkedImage, startup: Startup, junk: JunkUse) -> Finding:
    function, file, line = startup.where(startup.culprit(junk.spot))
    part = "what it stores" if junk.address is not None else "its range"
    message = (
        f"{who(startup, junk.spot)} writes memory in a loop, and {part} depends on `{junk.register}`, which "
        "nothing has set since reset"
    )
    is_sure = startup.is_started_by_chip
    fix = f"Load `{junk.register}` before that loop" + ", unless a boot loader does" * (not is_sure) + "."
    return CODE.finding(function, (file or image.name, line), message, fix).error_if(is_sure)


def _bad_walk(image: LinkedImage, startup: Startup) -> Finding | None:
    """C libraries refer weakly to the bounds of the constructors, so one that is missing links as 0."""
    trace = startup.trace
    if trace.ending.is_natural or trace.has_reached_main:
        return None
    if "__libc_init_array" in map(startup.name_at, (trace.end.address, *trace.end.callers[-1:])):
        for table in ("preinit_array", "init_array"):
            missing = [each for each in (f"__{table}_start", f"__{table}_end") if startup.lacks(each)]
            if len(missing) == 1:
                (name,) = missing
                message = f"`{name}` is not defined, so `__libc_init_array` calls what is no constructor"
                fix = f"Set `{name} = .;` in the script, at that end of `.{table}`."
                return CODE.finding(name, (image.own_script or image.name, None), message, fix)
    if not (slot := trace.past_table):
        return None
    function, file, line = startup.where(slot.spot.address)
    message = (
        f"{who(startup, slot.spot)} goes past the last constructor, and calls through {slot.address:#010x}"
    )
    fix = "End that loop before the address at which the table ends."
    return CODE.finding(function, (file or image.name, line), message, fix)


def _not_first(image: LinkedImage, startup: Startup, address: int) -> Finding:
    """A 32-bit Arm takes its reset at address 0. Where any other starts is up to the chip."""
    trace = startup.trace
    # An entry point that sets up no stack was written for a loader, which may well jump to it.
    entry, is_sure = (
        startup.name_at(trace.start),
        trace.processor == "Arm" and address == 0 and trace.sets_stack,
    )
    other = f"`{startup.name_at(address)}`" if startup.placed_at(address) else "other code"
    message = (
        f"{other} comes first, at {startup.placement.at(address)}, so a chip that starts there never reaches "
        f"the entry point `{entry}`"
    )
    fix = f"Put `{entry}` first in its section, and that first in the script, under `KEEP`"
    fix += ", unless a loader jumps to it." if not is_sure else "."
    return CODE.finding(entry, (image.name, None), message, fix).error_if(is_sure and not startup.is_placed)


def _left_to_loader(image: LinkedImage, startup: Startup) -> Iterator[Finding]:
    trace, place = startup.trace, (image.name, None)
    first = startup.name_at(trace.start)
    if (
        startup.is_placed
        or trace.table
        or trace.unloaded_table
        or not trace.sweeps
        or startup.has_boot_header
        or any(_is_table(startup, each.address) for each in trace.table_moves)
    ):
        return
    if trace.processor == "Cortex-M":
        message = f"there is no vector table, so only a boot loader could start `{first}`"
        fix = "Put the table's section first in the script, under `KEEP`."
        yield CODE.finding(first, place, message, fix, severity=Severity.NOTE)
    elif trace.stack and not trace.sets_stack:
        message = f"{who(startup, trace.stack.spot)} pushes on a stack that nothing has set up"
        fix = f"Set the stack pointer at the start of `{first}`, unless a boot loader does."
        if trace.stack.address in UNSET_STACKS:
            fix = "Set the stack pointer after the change of mode, since each mode has its own."
        yield CODE.finding(first, place, message, fix, severity=Severity.NOTE)


def _forgotten_main(image: LinkedImage, startup: Startup) -> Symbol | None:
    """The project's `main`, if nothing refers to it and no function that ran has room for a copy of it."""
    main = image.winner("main")
    if not (main and main.size and main.object.is_own and startup.rests_at_start):
        return None
    if main.loss not in (None, Cause.UNREFERENCED) or main.atom.referrers():
        return None
    if main.loss is None and (main.address is None or startup.has_run(main.address)):
        return None
    ran = (Symbol(image, each.sym) for each in set(map(startup.placed_at, startup.trace.seen)) if each)
    callers = (each for each in ran if image.is_lone or image.has_lto or each.object == main.object)
    return None if any(2 * each.size >= main.size for each in callers) else main


def _arm_state(image: LinkedImage, startup: Startup) -> Finding:
    end = startup.trace.end
    name = startup.name_at(end.address)
    _, file, line = startup.where(end.callers[-1] if end.callers else end.address)
    message = f"the run from reset enters `{name}` as Arm code, and a Cortex-M runs only Thumb"
    fix = (
        "Give the link the same `-mcpu` and `-mthumb` as the compiler, so that it takes Thumb libraries. "
        "Give a function in assembly `.thumb_func`."
    )
    return CODE.finding(name, (file or image.name, line), message, fix, chain=calls_to(startup, end))


def _without_fpu(image: LinkedImage, startup: Startup, spot: Spot) -> Finding:
    trace, (function, file, line) = startup.trace, startup.where(spot.address)
    is_first = startup.is_started_by_chip
    is_sure = is_first and not any(each.step < spot.step for each in trace.untried)
    message = f"{who(startup, spot)} runs a floating-point instruction before anything has turned the FPU on"
    fix = "Set bits 20 to 23 of CPACR before that" + ", unless a boot loader does" * (not is_first) + "."
    chain = calls_to(startup, spot)
    return CODE.finding(function, (file or image.name, line), message, fix, chain=chain).error_if(is_sure)


def _bad_stack(image: LinkedImage, startup: Startup) -> Finding | None:
    """One that code sets. It may be meant only for a while, or lie in RAM that the script leaves out."""
    trace, placement = startup.trace, startup.placement
    if (
        not (used := trace.stack)
        or not trace.sets_stack
        or trace.uses_first_stack
        or trace.processor == "AVR"
    ):
        return None
    end = used.address + used.size
    section, region = startup.section_at(end - 1), placement.footprint.region_at(end - 1)
    # An array may be the stack itself, or hold one for each core.
    victims = (
        each
        for each in startup.placed_symbols(used.address, end)
        if startup.is_data(each.address)
        and Symbol(image, each.sym).atom.referrers()
        and not (each.size >= LEAST_STACK and end <= each.address + each.size)
    )
    is_flash = not startup.is_placed and bool(
        section and section.has_contents and not (section.is_writable or section.needs_setup)
    )
    fix = "Set the stack pointer to the end of free RAM, since a stack grows down."
    if is_flash:
        where = "in flash"
    elif victim := next(victims, None):
        where = f"over `{startup.name_at(victim.address)}`"
        if victim.address + victim.size < end:  # It starts well, and grows too far.
            fix = "Give the stack more room, or shrink the frames that `keepmark stack --paths` shows."
    elif not startup.is_placed and placement.is_read_only(region) and not placement.is_ram(region):
        where = f"in {region}, which the script does not make writable"
    elif placement.footprint.declared_regions and not (startup.is_placed or section or region):
        where = "outside the memory that the script declares"
    else:
        return None
    message = f"{who(startup, used.spot)} pushes on a stack just below {end:#010x}, {where}"
    return CODE.finding(startup.name_at(trace.start), (image.name, None), message, fix).error_if(is_flash)


def _is_table(startup: Startup, address: int) -> bool:
    """Of what VTOR is set to. Where a ROM starts the image, as an RP2040's does, only the handlers matter."""
    return startup.is_data(address) and not startup.is_blank(address, SYSTEM_VECTORS * WORD)


def _overrun(startup: Startup, overrun: Overrun) -> Diagnosis:
    (sweep, fault, address), placement = overrun, startup.placement
    met = [each for each in startup.trace.sections if each.needs_setup and sweep.meets(each)]
    told = sweep_phrase(startup, sweep)
    if fault is Fault.ENDLESS:
        start = f" on from {address_phrase(startup, sweep.start)}" * (sweep.start >= 0)
        return Diagnosis(
            f"{who(startup, sweep.spot)} writes memory{start}, and never meets the end of its range",
            Fix.of(
                "put the end after the start, at a whole number of the loop's steps from it, as with "
                "`. = ALIGN(4);` before both"
            ),
        )
    if fault is Fault.FLASH:
        reason = f"{told}, which starts in flash, at {placement.at(address)}"
        # On its way a clearing passes the data too.
        is_copy = sweep.source is not None
        meant = next((each for each in met if each.has_contents == is_copy), None)
        if meant and not meant.holds(address):
            return Diagnosis(reason, start_fix(startup, sweep, meant))
        if not meant:
            return Diagnosis(reason, Fix.of("start that loop where its section starts, in RAM"))
        return Diagnosis(reason, Fix.of("put that section in RAM"))
    if fault is Fault.OWN_CODE:
        reason = f"{told}, and with it the code that does so"
        return Diagnosis(reason, Fix.of("keep that range to the sections of zeros"))
    region = placement.footprint.region_at(address - 1)
    reason = f"{told}, which runs off the end of " + (
        f"{region} at {address:#010x}" if region else "its memory"
    )
    if met and met[0].address < address <= met[-1].address:
        fix = f"give `{met[0].name}` and `{met[-1].name}` each their own bounds and their own loop"
        return Diagnosis(reason, Fix.of(fix))
    return Diagnosis(
        reason, Fix.of("end that loop where its section ends, and count in the units that it stores")
    )


def _early_return(image: LinkedImage, startup: Startup) -> Finding:
    end, placed = startup.trace.end, startup.placed_at(startup.trace.end.address)
    message = f"{who(startup, end)} returns before `main` has run, and nothing called it"
    symbol = placed and Symbol(image, placed.sym)
    fix = Fix.of("call `main` there")
    if symbol and startup.trace.processor == "AVR":  # Its startup sections run on into each other.
        fix = Fix.of(add_attribute(image.symtab, symbol.sym, "naked"), is_safe=False)
    return CODE.finding(
        startup.name_at(end.address), symbol.place if symbol else (image.name, None), message, fix
    )


def _clearing_of_own_stack(startup: Startup) -> Sweep | None:
    """The one after which the run goes astray, with no other way left to try."""
    trace = startup.trace
    if trace.has_reached_main or trace.untried or trace.ending.is_natural or not trace.stack:
        return None
    last = trace.sweeps[-1:] if trace.ending in (Ending.OUTSIDE, Ending.DATA) else []
    return next((each for each in last if each.spot.callers and each.holds(trace.stack.address)), None)
