"""The link failed because nothing defines a name.

The finding shows the chain from your code to the reference, and what would define the name: a definition that
is static, lacks `extern "C"`, was dropped, is not exported or lies in a library that came too early; or a
library in the link's search path. Libraries elsewhere are not seen.

Bad:

    void on_start() {}

Good:

    extern "C" void on_start() {}
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.definitions import stops
from keepmark.explain.missing import what_would_define
from keepmark.explain.subjects import describe_import
from keepmark.explain.unclosed import caused_by_open_whole_archive
from keepmark.explain.undefined import Culprit, culprits, held_by_inputs
from keepmark.explain.wording import chain_phrase, cut_sentence, load_phrase
from keepmark.graph.kinds import Root
from keepmark.link.facts import base_name
from keepmark.model.answers import Definition
from keepmark.model.failures import Undefined
from keepmark.model.findings import Code, Finding, Place, Severity
from keepmark.policy.model import Policy
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.items import LinkedImage

CODE = Code("undefined-symbol", Severity.ERROR, __doc__)
MOST_EXPLAINED = 100


@rule(CODE, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (failure := image.failure):
        return
    search, explained = CutSearch(image, STEPS_IN_A_SMALL_LINK), set[str]()
    told = caused_by_open_whole_archive(image)
    for count, undefined in enumerate(each for each in failure.undefined if each.symbol not in told):
        if not failure.is_laid_out:
            yield _without_layout(image, undefined)
            continue
        if count >= MOST_EXPLAINED:
            yield _missing(image, undefined, None)._replace(group="more symbols are undefined")
            continue
        use = describe_import(image, undefined.symbol, "", search, in_full=False)
        found = list(culprits(image, undefined))
        for culprit in found:
            if culprit.reason not in explained:  # Both bounds of a section have one reason.
                yield _blamed(image, undefined, use, culprit)
        explained.update(each.reason for each in found if each.is_about_section)
        if not found:
            yield _missing(image, undefined, use)


def _without_layout(image: LinkedImage, undefined: Undefined) -> Finding:
    for culprit in held_by_inputs(image, undefined):
        name, group = image.readable(undefined.symbol), f"symbols are undefined; for each, {culprit.reason}"
        message = f"`{name}` is undefined: {culprit.reason}"
        return CODE.finding(name, (image.path, None), message, culprit.fix, group=group)
    return _missing(image, undefined, None)._replace(group="symbols are undefined")


def _blamed(image: LinkedImage, undefined: Undefined, use: Definition, culprit: Culprit) -> Finding:
    name = undefined.symbol if culprit.is_about_linkage else image.readable(undefined.symbol)
    message = f"`{name}` is undefined: {culprit.reason}{_need(image, use, '; it')}"
    about = culprit.definition
    place = (about.file or about.object, about.line) if about else culprit.label or _place(image, use)
    return CODE.finding((about or use).name, place, message, culprit.fix, chain=stops(use.chain))


def _missing(image: LinkedImage, undefined: Undefined, use: Definition | None) -> Finding:
    name = image.readable(undefined.symbol)
    clause, fix, group = what_would_define(image.symtab, undefined)
    if use is None:
        return CODE.finding(name, (image.path, None), f"`{name}` is undefined", fix)
    message = f"`{name}` is undefined{_need(image, use, ', and')}"
    if undefined.needed_by and not use.chain:
        message += f", and is needed by the shared library {undefined.needed_by}"
    message += f"; {clause}" * bool(clause)
    # Where only a library needs it, the user may not have meant to bring that part in.
    if use.cut and use.cut.references and all(each.target != name for each in use.cut.references):
        fix = fix.or_else(f"r{cut_sentence(use.cut)[1:-1]}")
    return CODE.finding(name, _place(image, use), message, fix, chain=stops(use.chain), group=group)


def _need(image: LinkedImage, use: Definition, lead: str) -> str:
    if not use.chain:
        return ""
    user, chain = use.chain[-2], chain_phrase(use.chain)
    if use.cause == Root.NO_GC.label:  # Nothing calls it, so what matters is why its member was loaded.
        file = next(each for each in image.objects if each.label == user.object)
        loads = "; then ".join(map(load_phrase, file.loaded_by))
        chain = f"no section is collected{f', and the linker loaded {loads}' * bool(loads)}"
    return f"{lead} is needed by `{user.name}` in {base_name(user.object)}: {chain}"


def _place(image: LinkedImage, use: Definition) -> Place:
    """The user's own reference, if there is one."""
    if use.cut and use.cut.references:
        first = use.cut.references[0]
        return first.file or first.object, first.line
    places = (each.place for each in image.users_of(use.symbol or "") if each.object.is_own)
    return next((place for place in places if place[0]), (image.path, None))
