"""Rules of a linker script that choose sections by their file, which link-time optimisation replaces."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from keepmark.graph.kinds import Edge
from keepmark.link.facts import LTO_OUTPUT, base_name
from keepmark.link.script.model import InputSection, Pattern
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.elf.constants import SHF_ALLOC, SHF_EXECINSTR
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.policy.model import Policy
from keepmark.query.catalogue import shown_path
from keepmark.query.image import Image
from keepmark.record.reader import Record

CODE = Code(
    "pattern-defeated",
    Severity.ERROR,
    "A script places or keeps sections by their file's name, and after LTO they come from another file.",
    "It is reported where a definition of that file lies in another output section than the rule gives it, "
    "or was collected in spite of the rule's KEEP. A change of order within one output section is not seen.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    record, catalogue = image.record, image.catalogue
    if not (catalogue.script.patterns and image.addresses.are_known):
        return
    is_placeholder = np.asarray(record.sections.traits) & Trait.PLACEHOLDER != 0
    for file in np.unique(np.asarray(record.sections.file)[is_placeholder]).tolist():
        path, member, _ = record.files[file]
        if record.files[file].is_loaded and catalogue.script.singles_out(path, member, record.linker.name):
            victims: defaultdict[tuple[Pattern, str], list[str]] = defaultdict(list)
            for row in record.rows_by_file.get(file, ()):
                if defeat := _defeat(image, row):
                    victims[defeat[0]._replace(section=""), defeat[1]].append(catalogue.name_of(row))
            for (pattern, outcome), names in victims.items():
                yield _finding(image, file, pattern, outcome, list(dict.fromkeys(names)))


def _defeat(image: Image, row: int) -> tuple[Pattern, str] | None:
    """The rule that the definition would have obeyed, and what became of it."""
    record, script, linker = image.record, image.catalogue.script, image.record.linker.name
    subject = image.catalogue.subject(row)
    loss, file = image.loss(subject), record.files[subject.file]
    merged = image.catalogue.input_section(subject)
    if loss is Cause.INLINED:
        name = merged.name or f".text.{record.symbol(row)}"
        merged = InputSection(LTO_OUTPUT, None, name, SHF_ALLOC | SHF_EXECINSTR)
    original = merged._replace(path=file.path, member=file.member)
    if loss is Cause.UNREFERENCED:
        keeping = script.keeping(original, linker)
        return (keeping, "was collected") if keeping and not script.keeping(merged, linker) else None
    meant = script.placing(original, linker) if loss in (None, Cause.INLINED) else None
    if meant is None or meant.discards or meant == script.placing(merged, linker):
        return None
    for section in _sections_holding(image, record.definitions.node[row]):
        found = image.addresses.of_section(section)
        if found.output and found.output.name != meant.output:
            verb = "was inlined into code in" if loss else "lies in"
            return meant, f"{verb} {found.output.name}{f' ({found.region})' if found.region else ''}"
    return None


def _sections_holding(image: Image, node: int) -> Iterator[int]:
    """Its own section, or else those of the callers that it was inlined into."""
    record, pending, seen = image.record, [node], {node}
    while pending:
        section = record.nodes.section[node := pending.pop()]
        if record.sections.output[section] != NO_ROW:
            yield section
        elif image.catalogue.has(section, Trait.PLACEHOLDER):
            callers = set(_inlined_into(record).get(node, ())) - seen
            pending += sorted(callers)
            seen |= callers


@lru_cache(maxsize=1)
def _inlined_into(record: Record) -> dict[int, list[int]]:
    edges, callers = record.edges, defaultdict(list)
    for row in np.flatnonzero(np.asarray(edges.kind) == Edge.INLINED).tolist():
        callers[edges.target[row]].append(edges.source[row])
    return callers


def _finding(image: Image, file: int, pattern: Pattern, outcome: str, names: list[str]) -> Finding:
    record = image.record
    label = base_name(record.files[file].label)
    listed = f"`{names[0]}`" + f", with {len(names) - 1:,} more," * (len(names) > 1)
    does = "keeps sections of" if outcome == "was collected" else f"sends to {pattern.output} sections of"
    message = f"the script {does} {label} by the file's name, which LTO replaces; so {listed} {outcome}"
    fix = f"Compile {label} with `-fno-lto`, or mark its definitions with a `section` that the script names."
    place = shown_path(pattern.place.path, record.directory), pattern.place.line
    return CODE.finding(label, place, message, fix)
