"""RISC-V code goes through `gp`, and startup code has not loaded it.

Where a script defines `__global_pointer$`, the linker rewrites accesses to the data near it so that they
count from `gp`. The load itself must be kept from that rewriting, or it becomes `mv gp, gp`. An image that
never sets its stack pointer either is started by code that may have set both, and there it is a note.
Thread-local variables, such as picolibc's `errno`, count from `tp`, which is checked likewise.

Bad:

    la gp, __global_pointer$

Good:

    .option push
    .option norelax
    la gp, __global_pointer$
    .option pop
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import address_phrase, calls_to, who
from keepmark.machine.trace import Spot
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.startup import Startup, startup_of

CODE = Code("gp-not-set", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (startup := startup_of(image)):
        return
    if spot := startup.trace.without_tp:
        yield _without_tp(image, startup, spot)
    if not (access := startup.trace.without_gp):
        return
    placed = startup.placed_at(access.address)
    target = f"`{startup.name_at(access.address)}`" if placed else address_phrase(startup, access.address)
    first = startup.name_at(startup.trace.start)
    message = (
        f"{who(startup, access.spot)} reaches {target} through `gp`, which nothing has set to "
        "`__global_pointer$`"
    )
    fix = Fix.of(
        f"start `{first}` with `la gp, __global_pointer$`, between `.option push; .option norelax` "
        "and `.option pop`"
    )
    _, file, line = startup.where(access.spot.address)
    yield CODE.finding(
        "__global_pointer$", (file or image.name, line), message, fix, chain=calls_to(startup, access.spot)
    ).error_if(startup.trace.sets_stack)


def _without_tp(image: LinkedImage, startup: Startup, spot: Spot) -> Finding:
    """A loader may set it, and so may code on a way that was not followed."""
    trace, (_, file, line) = startup.trace, startup.where(spot.address)
    message = f"{who(startup, spot)} reaches thread-local data through `tp`, which nothing has set"
    fix = "Copy `.tdata` to RAM with room for a cleared `.tbss` after it, and load `tp` with that address."
    is_sure = (
        trace.sets_stack and not startup.is_placed and all(each.step > spot.step for each in trace.untried)
    )
    return CODE.finding(
        "tp", (file or image.name, line), message, fix, chain=calls_to(startup, spot)
    ).error_if(is_sure)
