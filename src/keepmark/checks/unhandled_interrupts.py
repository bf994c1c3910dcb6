"""An exception that the firmware enables or raises has no handler but the default, which never returns.

keepmark runs a Cortex-M image from reset, and looks up the vector of each interrupt that it leaves enabled in
the NVIC, of SysTick, and of each `svc` and PendSV that it raises. So it finds an RTOS whose handlers were
never given the vectors' names. An IRQ fires only if its peripheral asks, so it is a note unless the run
also sets it pending and its table lies in flash. So is any exception if all are masked when the run ends.

Bad:

    void vPortSVCHandler(void) { calls++; }

Good:

    void SVC_Handler(void) { calls++; }
"""

from collections.abc import Iterator

from keepmark.checks import default_handler
from keepmark.checks.bad_vector_table import is_astray
from keepmark.checks.default_handler import CODE
from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import FIRST_IRQ, calls_to, exception_name, who
from keepmark.machine.trace import Vector
from keepmark.machine.vectors import WORD
from keepmark.model.findings import Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.names import is_named_for
from keepmark.objects.traits import Binding
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.startup import Startup, startup_of

FURTHEST_SLIP = 7  # slots; a table that leaves out all that some cores reserve is this much too short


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
    for interrupt in startup.trace.interrupts:
        number, spot, vector, is_masked, is_requested = interrupt
        if not vector or (vector.handler and not vector.is_default) or is_astray(startup, interrupt):
            continue
        exception, placed = exception_name(number), startup.placed_at(vector.handler & ~1)
        verb = "raises" if is_requested and exception != "SysTick" else "enables"
        aliases = Symbol(image, placed.sym).atom.symbols if placed and vector.handler else []
        meant = next((each.name for each in aliases if is_named_for(exception, each.name)), None)
        # Weak names alone are those of the vectors that share it, and none is its own.
        is_nameless = len(aliases) > 1 and all(each.binding == Binding.WEAK for each in aliases)
        default = (
            f"at {vector.handler & ~1:#010x}" if is_nameless else f"`{startup.name_at(vector.handler & ~1)}`"
        )
        outcome = (
            f"whose vector is the default {default}, which never returns"
            if vector.handler
            else "which has no vector"
        )
        fix = (
            f"give its handler the name `{meant}`"
            if meant
            else f"define the handler for slot {number} of the vector table"
        )
        group = None
        if left := _left_behind(startup, number):
            table, address = startup.trace.table, startup.trace.table_moves[-1].address
            assert table
            outcome += (
                f" in the table at {address:#010x} that VTOR names; "
                f"`{startup.name_at(left.handler & ~1)}` is in that slot only at {table.address:#010x}"
            )
            size = WORD * (table.vectors[-1].number + 1)
            fix = f"copy all {size} bytes of the table there, or store the handler in its slot {number}"
        elif moved := _misplaced_handler(startup, number):
            name = startup.name_at(moved.handler & ~1)
            outcome += f"; `{name}` is in slot {moved.number} of the table, and not in slot {number}"
            fix = "mend the vector table, which has too many or too few entries before that one"
        elif not is_requested:
            fix = "define a handler for any IRQ whose peripheral is told to interrupt"
            group = "IRQs are enabled in the NVIC, and have no handler that returns"
        _, file, line = startup.where(spot.address)
        yield CODE.finding(
            meant or exception,
            (file or image.name, line),
            f"{who(startup, spot)} {verb} {exception}, {outcome}",
            Fix.of(fix),
            group=group,
            chain=calls_to(startup, spot),
        ).error_if(is_requested and not (is_masked or (number >= FIRST_IRQ and is_in_ram)))


def _left_behind(startup: Startup, number: int) -> Vector | None:
    """The handler that the image's own table has for an exception, if VTOR has left that table."""
    table, moves = startup.trace.table, startup.trace.table_moves
    vectors = table.vectors if table and moves and moves[-1].address != table.address else ()
    return next(
        (each for each in vectors if each.number == number and each.handler and not each.is_default), None
    )


def _misplaced_handler(startup: Startup, number: int) -> Vector | None:
    """A vector close by, whose handler is named for this exception. That only words the fix."""
    table, exception = startup.trace.table, exception_name(number)
    for each in table.vectors if table else ():
        is_near = 0 < abs(each.number - number) <= FURTHEST_SLIP and each.handler and not each.is_default
        if is_near and is_named_for(exception, startup.name_at(each.handler & ~1)):
            return each
    return None
