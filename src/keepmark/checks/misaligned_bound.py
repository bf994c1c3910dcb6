"""A copy or a clearing at startup makes an access that this CPU cannot.

A loop that moves words faults on a Cortex-M0 if a bound is not a multiple of four, and one that uses LDM, STM
or LDRD faults on any Arm. The usual cause is a section that ends on an odd address, with `.data` stored right
after it. Whether a RISC-V traps is up to the chip, so there it is a note.

Bad:

    .data : { _sdata = .; *(.data*) _edata = .; } > RAM AT > FLASH

Good:

    .data : ALIGN(4) { _sdata = .; *(.data*) . = ALIGN(4); _edata = .; } > RAM AT > FLASH
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import address_phrase, calls_to, who
from keepmark.explain.unset import edit_statement
from keepmark.machine.sections import Section
from keepmark.machine.trace import Access
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.startup import Startup, startup_of

CODE = Code("misaligned-bound", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SECTIONS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (startup := startup_of(image)):
        return
    for sweep in startup.trace.sweeps:
        for start in (sweep.source, sweep.start):
            inside = (
                each
                for each in startup.trace.misaligned
                if start is not None and 0 <= each.address - start < sweep.size
            )
            access = next((each for each in inside if each.spot.callers == sweep.spot.callers), None)
            if access and start is not None:
                yield _finding(image, startup, access, start, startup.section_at(sweep.start))
                break


def _finding(
    image: LinkedImage, startup: Startup, access: Access, start: int, section: Section | None
) -> Finding:
    bound, size, processor = address_phrase(startup, start), min(access.size, 8), startup.trace.processor
    is_sure = processor != "RISC-V"
    message = (
        f"{who(startup, access.spot)} moves {access.size} bytes at a time from {bound}"
        + f", which is {start:#010x}" * bound.startswith("`")
        + (
            f", and this {processor} {'cannot' if is_sure else 'may not'} do that at an address that is "
            "not aligned"
        )
    )
    statement = startup.placement.statements.get(section.name) if section else None
    fix = Fix.of(f"put `. = ALIGN({size});` before {bound} and at the end of the section before it")
    # An output section's own alignment holds for where it is stored too, unless `AT(...)` says where that is.
    if (
        statement
        and section
        and start in (section.address, None if statement.load_address else section.stored)
    ):
        edit = edit_statement(image, statement, f"{{}} : ALIGN({size})")
        fix = Fix.of(edit) if edit else fix
    place = image.script_line(statement.place) if statement else (image.name, None)
    name = bound.strip("`")
    return CODE.finding(name, place, message, fix, chain=calls_to(startup, access.spot)).error_if(is_sure)
