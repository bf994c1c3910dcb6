"""`ban` in keepmark.toml: the heap, floating-point helpers, exceptions and stdio."""

import re
from collections.abc import Iterator, Sequence

from keepmark.checks.forbidden_present import CODE, cut_finding, import_finding, imported_symbols
from keepmark.explain.definitions import describe
from keepmark.graph.chain import path_to
from keepmark.hosts import as_bytes
from keepmark.model.answers import Step
from keepmark.model.findings import Code, Finding, Place, Severity
from keepmark.objects.traits import Trait
from keepmark.policy.bans import BANS, Ban
from keepmark.policy.model import Policy
from keepmark.query.catalogue import Subject
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.image import Image

CODES: tuple[Code, ...] = ()  # it reports as `forbid` does
LARGEST_STUB = 32  # a project's own `malloc` of this size can only trap or fail


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for key in dict.fromkeys(policy.ban):
        yield from _banned(image, BANS[key], policy.place("ban", key))


def _banned(image: Image, ban: Ban, place: Place) -> Iterator[Finding]:
    catalogue, why = image.catalogue, f"is banned as {ban.what}"
    pattern = re.compile(rf"(?x){catalogue.symbol_prefix}(__wrap_)?({ban.symbols})(\.\w+\.\d+)*".encode())
    kept = _kept_definitions(image, pattern)
    entries = _ways_in(
        image, [each for each in kept if not (ban.is_about_libraries and each.file in catalogue.units)]
    )
    retentions = CutSearch(image, STEPS_IN_A_SMALL_LINK).of(list(entries))
    for subject, retention in zip(entries.values(), retentions, strict=True):
        definition = describe(image, subject)
        group = f"symbols that are banned as {ban.what} come in by {_own_part(image, definition.chain)}"
        yield cut_finding(image, place, definition, why, retention.cut)._replace(group=group)
    for subject in () if entries else _ways_in(image, kept).values():
        if image.record.nodes.size[image.record.definitions.node[subject.row]] > LARGEST_STUB:
            yield _own_version(image, subject, why)
    for symbol in imported_symbols(image):
        if pattern.fullmatch(as_bytes(symbol)):
            yield import_finding(image, place, symbol, why)


def _own_part(image: Image, chain: Sequence[Step]) -> str:
    """Up to the step that leaves the project's code."""
    own = {image.record.files[file].label for file in image.catalogue.units}
    last = max((index for index, step in enumerate(chain) if step.object in own), default=len(chain))
    return " -> ".join(step.name for step in chain[: last + 2])


def _kept_definitions(image: Image, pattern: re.Pattern[bytes]) -> list[Subject]:
    record, catalogue = image.record, image.catalogue
    numbers = (number for number, name in enumerate(record.all_names()) if pattern.fullmatch(name))
    rows = (row for number in numbers for row in record.rows_named(number))
    defined = (
        catalogue.subject(row) for row in rows if not catalogue.has(record.section_of(row), Trait.SYNTHETIC)
    )
    return [subject for subject in defined if image.loss(subject) is None]


def _ways_in(image: Image, subjects: list[Subject]) -> dict[int, Subject]:
    """By node, those whose chain passes no other: `malloc`, and not the `_malloc_r` behind it."""
    nodes = image.record.nodes
    by_node = {
        image.record.definitions.node[each.row]: each for each in sorted(subjects, key=lambda each: -each.row)
    }
    return {
        node: subject
        for node, subject in by_node.items()
        if by_node.keys().isdisjoint(path_to(node, nodes.parent)[:-1])
    }


def _own_version(image: Image, subject: Subject, why: str) -> Finding:
    """A small `printf` of the project's own may be the very way in which it avoids the library's."""
    name = image.catalogue.name(subject)
    message = f"`{name}` {why}, and {image.title} holds the project's own version of it"
    fix = "List it in `forbid` if this version is unwanted too, or else in `allow`."
    return CODE.finding(name, image.catalogue.place(subject), message, fix)._replace(severity=Severity.NOTE)
