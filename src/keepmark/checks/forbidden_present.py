"""`forbid` in keepmark.toml."""

import json
from collections.abc import Iterator
from itertools import chain

from keepmark.errors import KeepmarkError
from keepmark.explain.definitions import describe, stops
from keepmark.explain.subjects import UNKNOWN_LIBRARY, describe_import, imports
from keepmark.explain.wording import cut_sentence
from keepmark.model.answers import Cut, Definition
from keepmark.model.findings import Code, Finding, Place, Severity
from keepmark.objects.traits import NO_ROW
from keepmark.policy.model import Policy
from keepmark.policy.spelling import likely_spelling
from keepmark.query import lookup
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.image import Image
from keepmark.record import codec

CODE = Code(
    "forbidden-present",
    Severity.ERROR,
    "keepmark.toml forbids or bans a symbol that the image holds or imports.",
    "The finding shows the chain that keeps it, and the best place to cut in your own code.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    found: dict[int, tuple[str, Definition]] = {}
    for pattern in policy.forbid:
        subjects = lookup.matching(image.catalogue, pattern)
        imported = list(_imported(image, policy, pattern))
        if not subjects and not imported:
            _refuse_if_malformed(policy, pattern)
        for subject in subjects:
            if image.loss(subject) is None:
                found.setdefault(
                    image.record.definitions.node[subject.row], (pattern, describe(image, subject))
                )
        yield from imported
    retentions = CutSearch(image, STEPS_IN_A_SMALL_LINK).of(list(found))
    for (pattern, definition), retention in zip(found.values(), retentions, strict=True):
        yield cut_finding(image, policy.place("forbid", pattern), definition, "is forbidden", retention.cut)


def _refuse_if_malformed(policy: Policy, pattern: str) -> None:
    if (meant := likely_spelling(pattern)) != [pattern]:
        path, line = policy.place("forbid", pattern)
        advice = f"write {', '.join(map(json.dumps, meant))}" if all(meant) else "remove it"
        where = f"{path}:{line}" if line else path
        raise KeepmarkError(f"{where}: {json.dumps(pattern)} in `forbid` can match no name; {advice}")


def cut_finding(image: Image, place: Place, definition: Definition, why: str, cut: Cut | None) -> Finding:
    path = " -> ".join(step.name for step in definition.chain) or definition.reason
    state = f"is in {image.title}"
    if definition.kind == "import":
        state = f"{image.title} imports it from {definition.object}"
    message = f"`{definition.name}` {why}, and {state} ({definition.cause}): {path}"
    if cut and (first := cut.references[0]).file:
        place = first.file, first.line
    fix = cut_sentence(cut) if cut else "See what keeps it with `keepmark why --all`."
    return CODE.finding(definition.name, place, message, fix)._replace(chain=stops(definition.chain))


def import_finding(image: Image, place: Place, symbol: str, why: str) -> Finding:
    search = CutSearch(image, STEPS_IN_A_SMALL_LINK)
    found = describe_import(
        image, symbol, dict(imports(image, symbol)).get(symbol, UNKNOWN_LIBRARY), search, False
    )
    if found.chain:
        return cut_finding(image, place, found, why, found.cut)
    message = f"`{found.name}` {why}, and {image.title} imports it from a shared library"
    fix = f"Remove its uses; linking with `-Wl,-y,{symbol}` lists the objects that have one."
    return CODE.finding(found.name, place, message, fix)


def imported_symbols(image: Image) -> list[str]:
    """With the data that a copy relocation brings in, which the image's own table lists as defined."""
    provided = chain.from_iterable((image.record.part(codec.PROVIDERS) or {}).values())
    copied = (symbol for symbol in provided if image.catalogue.winner_named(symbol) == NO_ROW)
    return list(dict.fromkeys([*image.record.footprint.imports, *copied]))


def _imported(image: Image, policy: Policy, pattern: str) -> Iterator[Finding]:
    for symbol in imported_symbols(image):
        if lookup.fits(pattern, symbol, image.catalogue.readable(symbol)):
            yield import_finding(image, policy.place("forbid", pattern), symbol, "is forbidden")
