"""Something under `[[confine]]` in keepmark.toml lies in, or reaches, another memory region.

Code that runs while flash is being erased must not touch flash, and neither may anything that it uses. Every
reference counts: calls, constants, and pointers in data, including the helpers that a compiler calls by
itself. keepmark cannot see a call through a pointer that is set at run time, an interrupt, or a copy that LTO
inlined while the function itself stayed.

Bad:

    void wait_ready(void) { while (*STATUS); }

Good:

    IN_RAM void wait_ready(void) { while (*STATUS); }
"""

import os
from collections.abc import Iterator

from keepmark.checks.incomplete import without_addresses
from keepmark.checks.rule import Needs, rule
from keepmark.explain.edits import add_attribute
from keepmark.explain.findings import chain_along
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.objects.traits import Trait
from keepmark.policy.model import Confinement, Policy
from keepmark.query.items import Atom, LinkedImage, Symbol
from keepmark.query.reach import escapes

CODE = Code("leaves-region", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS, keys=("confine",))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for entry in policy.confine:
        for pattern in entry.names:
            symbols = image.matching(pattern)
            if not image.addresses.are_known:
                yield from without_addresses(image, f"`{pattern}` in `confine`", Severity.ERROR)
            elif not symbols:
                message = f"`{pattern}` in `confine` matches no definition, so nothing was checked"
                fix = "Correct the name; if the compiler inlined the function, mark it `noinline`."
                yield CODE.finding(pattern, policy.place("confine", pattern), message, fix)
            else:
                yield from (finding for symbol in symbols for finding in _breaches(symbol, entry))


def _breaches(symbol: Symbol, entry: Confinement) -> Iterator[Finding]:
    regions, allowed = {each.lower() for each in entry.regions}, " or ".join(entry.regions)
    start = f"`{symbol.name}` is confined to {allowed}, and"

    def is_inside(atom: Atom) -> bool:
        """What takes no room, such as a label in an empty section, lies nowhere."""
        return atom.region.lower() in regions if atom.region else atom.section.output is None

    hosts = [each for each in symbol.inlined_into if not each.loss]
    outside = [each for each in hosts if not is_inside(each.atom)]
    if outside or (symbol.loss is Cause.INLINED and not hosts):
        where = f"`{outside[0].name}`, which lies elsewhere" if outside else "its callers"
        fix = Fix.of(add_attribute(symbol.image.symtab, symbol.sym, "noinline"))
        yield CODE.finding(symbol.name, symbol.place, f"{start} was inlined into {where}", fix)
    for path, is_sure in () if symbol.loss else escapes(symbol.atom, is_inside):
        names = [symbol.name, *(each.name for each in path[1:])]
        lies = f"lies in {path[-1].region or 'no region'}"
        if len(path) > 1:
            lies = (
                f"{'reaches' if is_sure else 'may reach'} `{names[-1]}`, which {lies}: {' -> '.join(names)}"
            )
        finding = CODE.finding(symbol.name, symbol.place, f"{start} {lies}", _fix(path, allowed))
        yield finding._replace(chain=chain_along(path) if len(path) > 1 else ()).error_if(is_sure)


def _fix(path: list[Atom], allowed: str) -> Fix | str:
    stray, placement = path[-1], path[-1].image.placement
    section, file = stray.section, stray.section.object
    if len(path) == 1:
        is_orphan = placement and not placement.pattern_of(section.row)
        copying = placement.rule_to_copy(section.row) if placement and is_orphan else None
        return copying or f"Give it a `section` that the script puts in {allowed}."
    if file.is_library and file.member:
        pattern = f"*{os.path.basename(file.path)}:{file.member}({section.name})"
        return (
            f"Avoid the call to `{stray.name}`, or have the script put `{pattern}` in {allowed}, before any "
            "rule that also matches it."
        )
    if section.has(Trait.CODE):
        return f'Mark `{stray.name}` with `section("{path[-2].section.name}")` too.'
    if not stray.symbols:
        return "Put the data in a variable that is not `const`; for a `switch`, use `-fno-jump-tables`."
    return f"Drop `const` from `{stray.name}`, or give it a `section` that the script puts in {allowed}."
