"""A section has contents and is stored in RAM, so a raw image spans the gap from flash.

`objcopy -O binary` then writes hundreds of megabytes, and what the section holds is lost at the first
power-off. It is an error where the image shows that it starts from flash, by storing another section there
for RAM, or by copying this one onto itself from code in a read-only region. So is a copy over it from where
it is not stored. An image that a loader puts in RAM whole is left alone.

Bad:

    .heap : { *(.heap) } > RAM

Good:

    .heap (NOLOAD) : { *(.heap) } > RAM
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import who
from keepmark.explain.unset import not_loading
from keepmark.machine.sections import PAGE, Section, is_near
from keepmark.machine.trace import Sweep
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.startup import Startup, startup_of

CODE = Code("stored-in-ram", Severity.ERROR, __doc__)
CORTEX_M_SRAM = range(0x2000_0000, 0x4000_0000)


@rule(CODE, needs=Needs.SECTIONS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (startup := startup_of(image)) or not (boot := startup.section_at(startup.trace.start)):
        return
    placement, trace = startup.placement, startup.trace
    is_in_flash = placement.is_read_only(placement.footprint.region_at(boot.address))
    for section in startup.trace.sections:
        if not section.has_contents or section.stored != section.address:
            continue
        copy = next((each for each in trace.vain_copies if each.start == section.address), None)
        if copy and copy.source != section.address:
            yield _overwritten(image, startup, section, copy)
            continue
        if boot.stored != boot.address or is_near(section, boot) or _is_in_ram(startup, boot):
            continue
        # Startup code that copies the section from a read-only region shows that no loader was meant.
        has_loader = startup.is_placed and not (copy and is_in_flash)
        # With no sign of flash, only that copy or a vector table hints that the image may have no loader.
        if has_loader and not (trace.table or copy):
            continue
        is_blank = startup.is_blank(section.address, section.size)
        is_declared = placement.is_writable(placement.footprint.region_at(section.address))
        is_sure = copy or _is_in_ram(startup, section) or (is_declared and section.is_writable and is_blank)
        if not (is_sure or (is_declared and (section.is_writable or section.is_code))):
            continue
        span = abs(section.end - boot.address) >> 20
        message = (
            f"`{section.name}` has contents and is stored where it runs, at "
            f"{placement.at(section.address)}, so "
            f"only a loader can fill it, and a raw image is {span:,} MiB long"
        )
        if copy:
            message += f"; {who(startup, copy.spot)} copies it onto itself"
        storing = f"store `{section.name}` in flash with `AT >`" + ", and copy it at startup" * (not copy)
        fix = Fix.of(not_loading(image, startup, section.name), is_safe=False).or_else(storing)
        fix = fix if is_blank and not copy else Fix.of(storing)
        # lld gives each `.data.NAME` that the script has no rule for an output section of its own.
        kind = section.name.rpartition(".")[0]
        if section.name not in placement.statements and kind in (".data", ".sdata"):
            fix = placement.rule_beside(".data", f"{kind} {kind}.*") or fix
        yield _finding(image, startup, section, message, fix).error_if(is_sure and not has_loader)


def _overwritten(image: LinkedImage, startup: Startup, section: Section, copy: Sweep) -> Finding:
    """No loader can help, since the copy replaces whatever it has put there."""
    message = (
        f"`{section.name}` is stored where it runs, at {startup.placement.at(section.address)}, and "
        f"{who(startup, copy.spot)} overwrites it from {copy.source:#010x}, where it is not stored"
    )
    fix = f"store `{section.name}` in flash with `AT >`, and copy from `LOADADDR({section.name})`"
    return _finding(image, startup, section, message, Fix.of(fix))


def _finding(image: LinkedImage, startup: Startup, section: Section, message: str, fix: Fix) -> Finding:
    statement = startup.placement.statements.get(section.name)
    place = image.script_line(statement.place) if statement else (image.name, None)
    return CODE.finding(section.name, place, message, fix, section=section.name)


def _is_in_ram(startup: Startup, section: Section) -> bool:
    """By what lies beside it, since scripts often call flash writable."""
    trace = startup.trace
    if trace.table and section.address in CORTEX_M_SRAM:
        return True
    # An STM32's option bytes lie a little below its RAM, and are no part of it.
    ram = (each for each in trace.sections if each.needs_setup and each.is_writable)
    return any(is_near(section, each) and each.address < section.end + PAGE for each in ram)
