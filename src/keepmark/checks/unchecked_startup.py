"""The part of `incomplete` that says where the run from reset stopped, and what that left unchecked."""

import os
from collections.abc import Iterator

from keepmark.explain.startup import stop_phrase, who
from keepmark.machine.trace import Ending
from keepmark.model.findings import Code, Finding, Severity
from keepmark.query.entries import Entries
from keepmark.query.items import LinkedImage
from keepmark.query.overruns import overruns
from keepmark.query.unset import Verdict, unset_in

MOST_NAMED = 4


def unchecked_startup(image: LinkedImage, code: Code) -> Iterator[Finding]:
    def note(message: str, fix: str) -> Finding:
        return code.finding(image.name, (image.name, None), message, fix, severity=Severity.NOTE)

    if not (unset := unset_in(image)):
        return
    if unset.startup.trace.ending is Ending.NOT_RUN:
        if unset.startup.is_placed:
            return
        if os.path.isfile(image.path):
            message = "keepmark cannot run this architecture, so what startup code does was not checked"
            yield note(message, "Check that by other means.")._replace(is_actionable=False)
        else:
            message = f"{image.name} is gone, so what its startup code does was not checked"
            yield note(message, "Keep the image beside its record.")
        return
    startup, trace = unset.startup, unset.startup.trace
    # In these cases `cannot-start` says what is wrong, and the rest follows from that.
    if trace.flood and any(each.sweep == trace.flood for each in overruns(startup)):
        return
    if trace.junk or trace.past_table or trace.ending in (Ending.ARM_STATE, Ending.STUCK):
        return
    if (
        startup.falls_off_early
        or startup.hangs_at_reset
        or (trace.lacks_runtime and startup.is_linked_for_no_chip)
    ):
        return
    fix = "Check that by other means, and `allow` this finding with a reason."
    open_ones = [each for each in unset.misses if each.verdict is Verdict.OPEN and unset.matters(each)]
    doubted = {each.section: each for each in trace.doubts}
    for section in dict.fromkeys(each.section for each in open_ones if each.section.address in doubted):
        _, how, spot = doubted[section.address]
        yield note(f"whether `{section.name}` is set up was not checked: {who(startup, spot)} {how}", fix)
    entries = Entries(image, startup)
    sections = dict.fromkeys(each.section.name for each in open_ones if each.section.address not in doubted)
    waiting = (each for each in entries.constructors if not startup.has_run(each.function.address or 0))
    functions = [each.function.name for each in waiting if entries.may_run_later(each)]
    left = [*_clause(list(sections), "is set up", "are set up"), *_clause(functions, "runs", "run")]
    if is_early := startup.stops_before_main and not startup.returns_early:
        left.insert(0, "`main` is ever reached")
    if left:
        listed = ", or whether ".join(left)
        message = f"the run from reset stops {stop_phrase(startup)}, so it was not checked whether {listed}"
        # A program that has started and come to rest may well call its constructors when it is asked to.
        is_at_rest = trace.ending.is_natural and trace.sweeps and not is_early
        yield note(message, fix)._replace(is_actionable=bool(sections) or not is_at_rest)


def _clause(names: list[str], of_one: str, of_several: str) -> Iterator[str]:
    shown = [f"`{each}`" for each in names[:MOST_NAMED]]
    shown += [f"{len(names) - MOST_NAMED} more"] * (len(names) > MOST_NAMED)
    if len(shown) > 1:
        yield f"{', '.join(shown[:-1])} and {shown[-1]} {of_several}"
    elif shown:
        yield f"{shown[0]} {of_one}"
