"""An exception that the firmware enables or raises has no handler but the default, which never returns.

keepmark runs a Cortex-M image from reset, and looks up the vector of each interrupt that it leaves enabled in
the NVIC, of SysTick, and of each `svc` and PendSV that it raises. So it finds an RTOS whose handlers were
never given the vectors' names. It is a note if all interrupts are masked when the run ends, or for an IRQ
whose table lies in RAM, where a driver may yet install a handler.

Bad:

    void vPortSVCHandler(void) { calls++; }

Good:

    void SVC_Handler(void) { calls++; }
"""

from collections.abc import Iterator

from keepmark.checks import default_handler
from keepmark.checks.default_handler import CODE
from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import FIRST_IRQ, calls_to, exception_name, who
from keepmark.model.findings import Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.startup import Startup, startup_of


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    """A finding that names the handler says more, and is likely to be about the same vector."""
    if found := list(_unhandled(image)):
        named = default_handler.find.find(image, policy)
        yield from () if any(each.severity == Severity.ERROR for each in named) else found


def _unhandled(image: LinkedImage) -> Iterator[Finding]:
    if not (startup := startup_of(image)):
        return
    # A table in RAM is there to be filled in, which a driver may do before it lets its peripheral interrupt.
    homes = [startup.section_at(each.address) for each in startup.trace.table_moves[-1:]]
    is_in_ram = any(each is None or each.is_writable for each in homes)
    for number, spot, vector, is_masked in startup.trace.interrupts:
        if not vector or (vector.handler and not vector.is_default):
            continue
        exception, placed = exception_name(number), startup.placed_at(vector.handler & ~1)
        verb = "raises" if exception in ("SVCall", "PendSV") else "enables"
        aliases = Symbol(image, placed.sym).atom.symbols if placed and vector.handler else []
        # This only words the fix. CMSIS has names such as `SVC_Handler` and `PendSV_Handler`.
        meant = next(
            (each.name for each in aliases if exception.removesuffix("all").lower() in each.name.lower()),
            None,
        )
        default = startup.name_at(vector.handler & ~1)
        outcome = (
            f"whose vector is the default `{default}`, which never returns"
            if vector.handler
            else "which has no vector"
        )
        fix = (
            f"give its handler the name `{meant}`"
            if meant
            else f"define the handler for slot {number} of the vector table"
        )
        if meant and (moved := _slot_of(image, startup, meant)):
            outcome += f"; `{meant}` is in slot {moved} of the table, and not in slot {number}"
            fix = "mend the vector table, which has too many or too few entries before that one"
        _, file, line = startup.where(spot.address)
        yield CODE.finding(
            meant or exception,
            (file or image.name, line),
            f"{who(startup, spot)} {verb} {exception}, {outcome}",
            Fix.of(fix),
            chain=calls_to(startup, spot),
        ).error_if(not (is_masked or (number >= FIRST_IRQ and is_in_ram)))


def _slot_of(image: LinkedImage, startup: Startup, name: str) -> int | None:
    """Where the table has a handler of this name that is not the default."""
    handler, table = image.winner(name), startup.trace.table
    own = (each for each in (table.vectors if table else ()) if not each.is_default)
    return next((each.number for each in own if handler and each.handler & ~1 == handler.address), None)
