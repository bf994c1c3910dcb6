"""The linker left out a part of a table that has no symbol.

Assembly often adds to a table with no label, so there is no definition to follow. The section is reported
under its own name, with the cause of its loss, if live code reads its bounds.

Bad:

    ops_start = .; *(.cpu_ops) ops_end = .;

Good:

    ops_start = .; KEEP(*(.cpu_ops)) ops_end = .;
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.causes import LOST
from keepmark.explain.conventions import conventions_of
from keepmark.explain.fixes import keep_pattern
from keepmark.explain.members import loading
from keepmark.link.facts import State
from keepmark.model.fates import Cause, Mark
from keepmark.model.findings import Finding
from keepmark.model.fixes import Fix
from keepmark.model.units import Marked
from keepmark.objects.traits import NO_ROW
from keepmark.policy.model import Policy
from keepmark.query.gathered import unnamed_losses
from keepmark.query.items import LinkedImage
from keepmark.query.symtab import SymbolRef
from keepmark.query.unloaded import unloaded_of


@rule(LOST[Cause.UNREFERENCED], LOST[Cause.START_STOP_GC], LOST[Cause.MEMBER_NOT_LOADED])
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    tables, members = image.tables, unloaded_of(image)
    for section in unnamed_losses(image):
        name, file = section.name, section.object
        stand_in = SymbolRef(file.row, NO_ROW, Marked(name, None, "", 0, False, False, (Mark.SECTION,), name))
        if not ((reader := tables.walker(stand_in)) and reader.is_sure):
            continue
        reason, cause = "nothing live refers to it", Cause.UNREFERENCED
        if not file.is_loaded:
            # A member with symbols may be a part of a library, whose entries are there to serve it.
            if any(each.is_external or each.marked for each in file.symbols) or members.of(file).is_spare:
                continue
            reason, cause = f"nothing made the linker load {file.label}", Cause.MEMBER_NOT_LOADED
            fix = loading(image.symtab, file.row, f"link {file.member or file.name} itself")
        elif image.own_script and (pattern := tables.placing(stand_in)):
            fix = Fix.of(keep_pattern(image.symtab, pattern))
        elif section.state is State.BOUNDS_ONLY and conventions_of(image.symtab).can_count_bounds:
            fix = Fix.of(conventions_of(image.symtab).linker_option("-z", "nostart-stop-gc"))
        else:
            fix = Fix.of("mark the section to be retained")
        code = LOST[Cause.START_STOP_GC if section.state is State.BOUNDS_ONLY else cause]
        reason += f"; {reader.clause}"
        message, group = (
            f"the section `{name}` of {file.name} is lost: {reason}",
            f"sections are lost: {reason}",
        )
        yield code.finding(name, (file.source or file.label, None), message, fix, group=group, section=name)
