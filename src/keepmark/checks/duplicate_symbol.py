"""The link failed because several files define one name.

The finding names each definition and, for one in an archive, the symbol for which its member was loaded. A
linker loads a member whole, so asking for one of its names brings in all the others.

Bad:

    int level = 2;

Good:

    static int level = 2;
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.conventions import conventions_of
from keepmark.explain.edits import defining_header
from keepmark.explain.findings import MOST_NAMED
from keepmark.explain.unclosed import caused_by_open_whole_archive
from keepmark.explain.wording import load_phrase
from keepmark.graph.kinds import Need
from keepmark.link.facts import base_name
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import Binding
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Symbol

CODE = Code("duplicate-symbol", Severity.ERROR, __doc__)
KEEP_ONE = "Keep one definition: remove the others, or make them `static`, `inline` or weak."


@rule(CODE, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    told = caused_by_open_whole_archive(image)
    for linker_name in (
        (each for each in image.failure.duplicates if each not in told) if image.failure else ()
    ):
        name = image.readable(linker_name)
        strong = (each for each in image.named(linker_name) if each.binding == Binding.GLOBAL)
        rivals = sorted(
            (each for each in strong if each.object.is_loaded), key=lambda each: each.object.order
        )
        if len(rivals) == 1 and conventions_of(image.symtab).times_given(path := rivals[0].object.path) > 1:
            fault = f"defined more than once, since the link is given {path} more than once"
            message, fix = f"`{name}` is {fault}", f"List {path} once."
            yield CODE.finding(name, rivals[0].place, message, fix, group=f"symbols are {fault}")
            continue
        if len(rivals) < 2:
            yield CODE.finding(name, (image.path, None), f"`{name}` is defined more than once", KEEP_ONE)
            continue
        places = list(map(_whereabouts, rivals[:MOST_NAMED]))
        places += [f"{len(rivals) - MOST_NAMED:,} more files"] * (len(rivals) > MOST_NAMED)
        cause, fix = _cause(name, rivals)
        where = f"in {', in '.join(places[:-1])} and in {places[-1]}{cause}"
        place = next((each for each in rivals if each.object.is_own), rivals[0]).place
        yield CODE.finding(
            name, place, f"`{name}` is defined {where}", fix, group=f"symbols are defined {where}"
        )


def _whereabouts(symbol: Symbol) -> str:
    source, label = symbol.place[0] or "", symbol.object.name
    return f"{source} ({label})" if symbol.object.is_own and base_name(source) != label else label


def _way_out_of_header(name: str, symbol: Symbol) -> str:
    """A member or a specialisation can be neither `static` nor `extern` where it is defined."""
    if symbol.is_function:
        inline = "static inline" if symbol.c_name == name else "inline"
        return f"make it `{inline}`, or move its definition to one source file"
    if symbol.c_name == name:
        return "declare it `extern` with no initialiser, and define it in one source file"
    return "make it `inline`, which needs C++17, or move its definition to one source file"


def _cause(name: str, rivals: list[Symbol]) -> tuple[str, str]:
    """A clause to end the message, and the fix."""
    members = [each for each in rivals if each.object.member is not None]
    if not members:
        if header := defining_header(rivals[0].image.symtab, [each.sym for each in rivals]):
            advice = _way_out_of_header(name, rivals[0])
            return f"; each includes its definition from {header}", f"In {header}, {advice}."
        is_twice = len({each.place for each in rivals}) == 1 and all(each.object.units for each in rivals)
        return ("; one source is linked twice", "Link one of these objects.") if is_twice else ("", KEEP_ONE)
    member, kept = members[-1].object, next(each for each in rivals if each is not members[-1])
    loads = member.loaded_by
    cause = f"; the linker loaded {'; then '.join(map(load_phrase, loads))}" * bool(loads)
    if not loads or loads[-1].need != Need.REFERENCE.label:
        return cause, f"Remove one definition, or do not ask for {member.name}."
    if not member.is_own:
        return cause, f"Define `{loads[-1].symbol}` too, beside your `{name}`, or stop using it."
    place = _whereabouts(kept)
    return cause, f"Move `{name}` to a member of its own, or make it weak; or remove the one in {place}."
