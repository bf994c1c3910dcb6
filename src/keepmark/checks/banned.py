"""`ban` in keepmark.toml: the heap, floating-point helpers, exceptions and stdio."""

import re
from collections.abc import Iterator

from keepmark.checks.forbidden_present import CODE, cut_finding, import_finding
from keepmark.explain.definitions import describe
from keepmark.graph.chain import path_to
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import Trait
from keepmark.policy.bans import BANS
from keepmark.policy.model import Policy
from keepmark.query.catalogue import Subject
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.image import Image

CODES: tuple[Code, ...] = ()  # it reports as `forbid` does
LARGEST_STUB = 32  # a project's own `malloc` of this size can only trap or fail


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    record, catalogue = image.record, image.catalogue
    for key in dict.fromkeys(policy.ban):
        place, why = policy.place("ban", key), f"is banned as {BANS[key].what}"
        prefix = re.escape(catalogue.symbol_prefix)
        is_banned = re.compile(
            rf"(?x){prefix}(__wrap_)?({BANS[key].symbols})(\.\w+\.\d+)*".encode()
        ).fullmatch
        rows = [
            row
            for number, name in enumerate(record.all_names())
            if is_banned(name)
            for row in record.rows_named(number)
        ]
        kept = [each for each in map(catalogue.subject, rows) if image.loss(each) is None]
        kept = [each for each in kept if not catalogue.has(record.section_of(each.row), Trait.SYNTHETIC)]
        own = [each for each in kept if each.file in catalogue.units]
        entries = _ways_in(image, [each for each in kept if each.file not in catalogue.units])
        for subject, retention in zip(
            entries.values(), CutSearch(image, STEPS_IN_A_SMALL_LINK).of(list(entries)), strict=True
        ):
            yield cut_finding(image, place, describe(image, subject), why, retention.cut)
        for subject in _ways_in(image, own).values() if not entries else ():
            if record.definitions.size[subject.row] > LARGEST_STUB:
                yield _own_version(image, subject, why)
        for symbol in record.footprint.imports:
            if is_banned(symbol.encode(errors="replace")):
                yield import_finding(image, place, symbol, why)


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
