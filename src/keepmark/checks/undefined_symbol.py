"""A link that failed because nothing defines a name."""

import os
from collections.abc import Iterator

from keepmark.explain.definitions import stops
from keepmark.explain.subjects import describe_import
from keepmark.explain.undefined import Culprit, culprits
from keepmark.explain.wording import cut_sentence, load_phrase
from keepmark.graph.kinds import Root
from keepmark.link.facts import base_name
from keepmark.model.answers import Definition
from keepmark.model.failures import Undefined
from keepmark.model.findings import Code, Finding, Place, Severity
from keepmark.policy.model import Policy
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.image import Image

CODE = Code(
    "undefined-symbol",
    Severity.ERROR,
    "The link failed because nothing defines a name.",
    "The finding shows the chain from your code to the reference, and what would define the name: a "
    'definition that is static, lacks `extern "C"`, was dropped or lies in an archive that came too early; '
    "or a library in the link's search path. Libraries elsewhere are not seen.",
    "Define it, or link the file that does.",
)
CODES = (CODE,)
MOST_EXPLAINED = 100
MOST_LIBRARIES = 3


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    failure, search = image.record.failure, CutSearch(image, STEPS_IN_A_SMALL_LINK)
    explained: set[str] = set()
    for count, undefined in enumerate(failure.undefined if failure else ()):
        if count >= MOST_EXPLAINED or not image.record.is_laid_out:
            yield _missing(image, undefined, None)._replace(group="more symbols are undefined")
            continue
        use = describe_import(image, undefined.symbol, "", search, in_full=False)
        found = list(culprits(image, undefined))
        for culprit in found:
            if culprit.reason not in explained:  # both bounds of a section have one reason
                yield _blamed(image, undefined, use, culprit)
        explained.update(each.reason for each in found if each.is_about_section)
        if not found:
            yield _missing(image, undefined, use)


def _blamed(image: Image, undefined: Undefined, use: Definition, culprit: Culprit) -> Finding:
    message = f"`{undefined.symbol}` is undefined: {culprit.reason}{_need(image, use, '; it')}"
    about = culprit.definition
    name, place = (
        (about.name, (about.file or about.object, about.line)) if about else (use.name, _place(image, use))
    )
    return CODE.finding(name, place, message, culprit.fix)._replace(chain=stops(use.chain))


def _missing(image: Image, undefined: Undefined, use: Definition | None) -> Finding:
    name, libraries = image.catalogue.readable(undefined.symbol), undefined.libraries[:MOST_LIBRARIES]
    fix, group = "Define it", "symbols are undefined"
    if libraries:
        options = " or ".join(f"`{each.option}`" for each in libraries)
        fix = f"Link with {options}"
        group += f", and {os.path.basename(libraries[0].path)} defines them"
    if name.startswith(("vtable for ", "typeinfo for ")) and not libraries:
        fix = (
            "Define the class's first virtual function that is not inline: its file holds the class's tables"
        )
    if use is None:
        return CODE.finding(name, (image.record.image_path, None), f"`{name}` is undefined", f"{fix}.")
    message = f"`{name}` is undefined{_need(image, use, ', and')}"
    if undefined.needed_by and not use.chain:
        message += f", and is needed by the shared library {undefined.needed_by}"
    if libraries:
        message += f"; {os.path.basename(libraries[0].path)} defines it"
    # Where only a library needs it, the user may not have meant to bring that part in.
    is_indirect = use.cut and use.cut.references and all(each.target != name for each in use.cut.references)
    fix += f". Or r{cut_sentence(use.cut)[1:]}" if use.cut and is_indirect else "."
    finding = CODE.finding(name, _place(image, use), message, fix)
    return finding._replace(chain=stops(use.chain), group=group if libraries else None)


def _need(image: Image, use: Definition, lead: str) -> str:
    if not use.chain:
        return ""
    user = use.chain[-2]
    chain = " -> ".join(step.name for step in use.chain)
    if use.cause == Root.NO_GC.label:  # nothing calls it, so what matters is why its member was loaded
        file = next(row for row, each in enumerate(image.record.files) if each.label == user.object)
        loads = "; then ".join(map(load_phrase, image.loaded_by(file)))
        chain = f"no section is collected{f', and the linker loaded {loads}' * bool(loads)}"
    return f"{lead} is needed by `{user.name}` in {base_name(user.object)}: {chain}"


def _place(image: Image, use: Definition) -> Place:
    """The user's own reference, if there is one."""
    first = use.cut.references[0] if use.cut and use.cut.references else None
    if first:
        return first.file or first.object, first.line
    sources = (
        image.nodes.source(node)
        for node in image.lines.users_of(use.symbol or "")
        if image.nodes.is_own(node)
    )
    return next((place for place in sources if place[0]), (image.record.image_path, None))
