"""The code that runs from reset can take more stack than there is room for.

The room is the section or the array at whose top the stack starts, or else what is free above the last
variable, above a section that ends at `__StackLimit`, or in the script's `MEMORY`. Only a bounded figure is
judged, and interrupts come on top of it. The code must stay on one stack, which may be a process stack that
startup code selects once, as ChibiOS does. Passing `__StackLimit` or `_Min_Stack_Size` into free RAM is a
note.

Bad:

    .stack (NOLOAD) : { . += 256; stack_top = .; } > RAM

Good:

    .stack (NOLOAD) : { . += 1024; stack_top = .; } > RAM
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.stack import chain_of, reset_in_room
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.stack import stack_use

CODE = Code("stack-overflow", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (use := stack_use(image, policy.stack)) or not (found := reset_in_room(use)):
        return
    row, room = found
    is_error = True
    if room.reserved is not None and room.used > room.reserved:
        limit, rest = room.reserved, f"`{room.holder}` has {room.reserved:,}"
    elif room.free is not None and room.used > room.free:
        where = "above the start of" if room.is_region else "above"
        limit, rest = room.free, f"only {room.free:,} are free {where} `{room.victim}`"
    elif room.least and room.used > (limit := room.least[1]):
        rest, is_error = f"`{room.least[0]}` sets aside {limit:,}", False
    else:
        return
    largest = max(row.path, key=lambda each: each.frame)
    yield CODE.finding(
        row.name,
        (largest.file or image.name, largest.line),
        f"the path from reset can take {room.used:,} bytes of stack, and {rest}",
        f"Give the stack more room, or shrink the frame of `{largest.name}`, {largest.frame:,} bytes.",
        excess=room.used - limit,
        chain=chain_of(row),
    ).error_if(is_error)
