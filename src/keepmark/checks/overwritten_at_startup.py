"""Startup code clears or copies over a variable after something has set it.

This happens when constructors or a clock's setup run before `.data` and `.bss` are ready, or when two pieces
of startup code both prepare them. It is an error if the run then reads the variable, and a note if it touches
the variable no more. Nothing is said if the value that is put back is the same, or is replaced before it is
read.

Bad:

    __libc_init_array();
    memset(_sbss, 0, _ebss - _sbss);

Good:

    memset(_sbss, 0, _ebss - _sbss);
    __libc_init_array();
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import calls_to, sweep_phrase, who
from keepmark.explain.unset import TO_NOINIT
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.names import asks_not_to_be_initialised
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol
from keepmark.query.startup import Startup, startup_of

CODE = Code("overwritten-at-startup", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (startup := startup_of(image)):
        return
    for wipe in startup.trace.wipes:
        if not (placed := startup.placed_at(wipe.address)):
            continue
        symbol, sweep = Symbol(image, placed.sym), sweep_phrase(startup, wipe.sweep)
        message = f"`{symbol.name}` is set by {who(startup, wipe.store)}, and loses that value when {sweep}"
        if wipe.use:
            message += f"; {who(startup, wipe.use)} then reads it"
        # A clock's rate that is worked out from a peripheral may be just what the copy restores.
        job = "clear" if wipe.sweep.source is None else "copy"
        fix = Fix.of(f"{job} that memory once, before the code that sets the variable runs")
        yield CODE.finding(
            symbol.name,
            symbol.place,
            message,
            fix.or_else(TO_NOINIT) if wipe.sweep.source is None and not wipe.is_sure else fix,
            group=f"variables lose their values when {sweep}",
            section=symbol.section.name,
            chain=calls_to(startup, wipe.store),
        ).error_if(wipe.use and (wipe.is_sure or wipe.sweep.source is None))
    yield from _meant_to_survive(image, startup)


def _meant_to_survive(image: LinkedImage, startup: Startup) -> Iterator[Finding]:
    """It is a note, since the run may have taken the way of a cold start. An orphan has its own finding."""
    for sweep in (each for each in startup.trace.sweeps if each.source is None):
        symbols = [Symbol(image, each.sym) for each in startup.placed_symbols(sweep.start, sweep.end)]
        if all(asks_not_to_be_initialised(each.section.name) for each in symbols):
            continue  # A loop over nothing else is meant for them.
        for symbol in symbols:
            if asks_not_to_be_initialised(name := symbol.section.name) and (symbol.pattern or image.is_lone):
                message = (
                    f"`{symbol.name}` lies in `{name}`, and {sweep_phrase(startup, sweep)}, which holds it"
                )
                fix = Fix.of(f"put `{name}` outside that range")
                yield CODE.finding(symbol.name, symbol.place, message, fix, section=name).error_if(False)
