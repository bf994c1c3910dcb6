"""The link failed because nothing defines a name.

The finding shows the chain from your code to the reference, and what would define the name: a definition that
is static, lacks `extern "C"`, was dropped, is not exported or lies in a library that came too early; or a
library in the link's search path. Libraries elsewhere are not seen.

Bad:

    void on_start() {}

Good:

    extern "C" void on_start() {}
"""

import os
import re
from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.conventions import conventions_of
from keepmark.explain.definitions import stops
from keepmark.explain.subjects import describe_import
from keepmark.explain.undefined import Culprit, culprits
from keepmark.explain.wording import chain_phrase, cut_sentence, load_phrase
from keepmark.graph.kinds import Root
from keepmark.link.facts import base_name
from keepmark.model.answers import Definition
from keepmark.model.failures import Undefined
from keepmark.model.findings import Code, Finding, Place, Severity
from keepmark.model.fixes import Fix, LinkOption
from keepmark.names import sanitizer_of
from keepmark.policy.model import Policy
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.items import LinkedImage

CODE = Code("undefined-symbol", Severity.ERROR, __doc__)
MOST_EXPLAINED = 100
MOST_LIBRARIES = 3


@rule(CODE, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (failure := image.failure):
        return
    search, explained = CutSearch(image, STEPS_IN_A_SMALL_LINK), set[str]()
    for count, undefined in enumerate(failure.undefined):
        if count >= MOST_EXPLAINED or not failure.is_laid_out:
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


def _blamed(image: LinkedImage, undefined: Undefined, use: Definition, culprit: Culprit) -> Finding:
    name = undefined.symbol if culprit.is_about_linkage else image.readable(undefined.symbol)
    message = f"`{name}` is undefined: {culprit.reason}{_need(image, use, '; it')}"
    about = culprit.definition
    place = (about.file or about.object, about.line) if about else culprit.label or _place(image, use)
    return CODE.finding((about or use).name, place, message, culprit.fix, chain=stops(use.chain))


def _missing(image: LinkedImage, undefined: Undefined, use: Definition | None) -> Finding:
    name = image.readable(undefined.symbol)
    clause, fix, group = _what_would_define(image, undefined)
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


def _what_would_define(image: LinkedImage, undefined: Undefined) -> tuple[str, Fix, str | None]:
    """A clause for the message, the fix, and the heading for all that have the same."""
    symbol, symtab = undefined.symbol, image.symtab
    name, libraries = image.readable(symbol), undefined.libraries[:MOST_LIBRARIES]
    if sanitizer := sanitizer_of(symbol):
        option = f"-fsanitize={sanitizer}"
        fix = Fix.of(conventions_of(symtab).sanitizer_runtime(sanitizer)).or_else("compile without it")
        return (
            f"it is in the runtime of `{option}`",
            fix,
            f"symbols of the runtime of `{option}` are undefined",
        )
    if libraries:
        (first, *others), file = (each.option for each in libraries), os.path.basename(libraries[0].path)
        fix = Fix.of(LinkOption((first,))).or_else(*(f"`{each}`" for each in others))
        return f"{file} defines it", fix, f"symbols are undefined, and {file} defines them"
    plain, wrapped = re.sub("^__(real|wrap)_", "", symbol), image.record.options.get("wrapped")
    if symbol.startswith("__real_") and wrapped is not None and plain not in wrapped:
        option = f"--wrap={plain}"
        return f"only `{option}` defines it", Fix.of(conventions_of(symtab).linker_option(option)), None
    if symbol.startswith("__wrap_") and plain in (wrapped or ()):
        fix = Fix.of("link the wrapper").or_else(f"link without `--wrap={plain}`")
        return f"`--wrap={plain}` sends references to it", fix, None
    if name.startswith(("vtable for ", "typeinfo for ")):
        advice = (
            "define the class's first virtual function that is not inline: its file holds the class's tables"
        )
        return "", Fix.of(advice), None
    if re.search(r"\w<.*>", name.partition("operator")[0]) and not name.startswith("std::"):
        fix = Fix.of("define the template in its header").or_else(
            "instantiate it explicitly where it is defined"
        )
        return "it is an instance of a template, which no input has instantiated", fix, None
    fix = Fix.of("link the file or library that has it, if there is one").or_else("else write its definition")
    if symtab.own_script and name == symbol:
        fix = fix.or_else(f"assign it in {symtab.own_script} if it marks an address")
    return "keepmark found no definition of it", fix, None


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
