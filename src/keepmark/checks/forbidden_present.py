"""`forbid` in keepmark.toml."""

from collections.abc import Iterator

from keepmark.explain.definitions import describe
from keepmark.explain.wording import cut_sentence
from keepmark.model.answers import Definition
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query import lookup
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, Cut, CutSearch
from keepmark.query.image import Image

CODE = Code(
    "forbidden-present",
    Severity.ERROR,
    "keepmark.toml forbids a symbol that the image holds or imports.",
    "The finding shows the chain that keeps it, and the best place to cut in your own code.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    found: dict[int, tuple[str, Definition]] = {}
    for pattern in policy.forbid:
        for subject in lookup.matching(image.catalogue, pattern):
            if image.loss(subject) is None:
                found.setdefault(
                    image.record.definitions.node[subject.row], (pattern, describe(image, subject))
                )
        yield from _imported(image, policy, pattern)
    retentions = CutSearch(image, STEPS_IN_A_SMALL_LINK).of(list(found))
    for (pattern, definition), retention in zip(found.values(), retentions, strict=True):
        yield _defined(image, policy.place("forbid", pattern), definition, retention.cut)


def _defined(image: Image, place: tuple[str, int | None], definition: Definition, cut: Cut | None) -> Finding:
    chain = " -> ".join(step.name for step in definition.chain) or definition.reason
    message = f"`{definition.name}` is forbidden, and is in {image.title} ({definition.cause}): {chain}"
    if cut and (first := cut.references[0]).file:
        place = first.file, first.line
    fix = cut_sentence(cut) if cut else "See what keeps it with `keepmark why --all`."
    return CODE.finding(definition.name, place, message, fix)


def _imported(image: Image, policy: Policy, pattern: str) -> Iterator[Finding]:
    for symbol in image.record.footprint.imports:
        if lookup.fits(pattern, symbol, name := image.catalogue.readable(symbol)):
            message = f"`{name}` is forbidden, and {image.title} imports it from a shared library"
            fix = f"Remove its uses; linking with `-Wl,-y,{symbol}` lists the objects that have one."
            yield CODE.finding(name, policy.place("forbid", pattern), message, fix)
