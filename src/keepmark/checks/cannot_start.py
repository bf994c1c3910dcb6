"""The chip cannot get from reset to `main`.

The script's ENTRY is not defined, as when the startup file was left out of the build. Or startup code returns
before `main`, as a function in one of AVR's `.init` sections does unless it is `naked`. Or `memset` clears
the stack that it runs on. It is a note if an image in flash has no vector table or sets no stack pointer,
since a boot loader may do those jobs for it.

Bad:

    __attribute__((used, section(".init3"))) void early(void) { MCUSR = 0; }

Good:

    __attribute__((used, naked, section(".init3"))) void early(void) { MCUSR = 0; }
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.edits import add_attribute
from keepmark.explain.startup import sweep_phrase, who
from keepmark.machine.trace import Ending, Sweep
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.startup import Startup, startup_of

CODE = Code("cannot-start", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (startup := startup_of(image)):
        return
    trace, place = startup.trace, (image.name, None)
    first = startup.name_at(trace.start)
    if entry := startup.missing_entry:
        message = f"the script's entry point `{entry}` is not defined, and there is no vector table"
        yield CODE.finding(entry, place, message, "Add the startup file to the build.")
    elif sweep := _clearing_of_own_stack(startup):
        message = f"{sweep_phrase(startup, sweep)}, and with it the stack that holds its own return address"
        yield CODE.finding(first, place, message, "Put the stack in a section that is not cleared.")
    elif startup.returns_early:
        yield _early_return(image, startup)
    elif (
        startup.is_placed
        or trace.table
        or trace.unloaded_table
        or not trace.sweeps
        or startup.has_boot_header
    ):
        return
    elif trace.processor == "Cortex-M":
        message = f"there is no vector table, so only a boot loader could start `{first}`"
        fix = "Put the table's section first in the script, under `KEEP`."
        yield CODE.finding(first, place, message, fix, severity=Severity.NOTE)
    elif trace.stack and not trace.sets_stack:
        message = f"{who(startup, trace.stack.spot)} pushes on a stack that nothing has set up"
        fix = f"Set the stack pointer at the start of `{first}`, unless a boot loader does."
        yield CODE.finding(first, place, message, fix, severity=Severity.NOTE)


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
