"""Tables that the linker gathers, whose entries do not lie as those of an array do."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from keepmark.graph.kinds import Edge
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, SymbolKind, Trait
from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.query.inferred import COMPILERS_OWN, ORDINARY
from keepmark.query.tables import reference_targets
from keepmark.record import codec

CODE = Code(
    "table-stride",
    Severity.ERROR,
    "The entries of a table are not spaced by the size of their type, so a loop over them reads padding.",
    "Live code reads the table's bounds, and alignment or AddressSanitizer's redzones lie between its "
    "entries. keepmark does not read the loop: `allow` the finding if that steps over the padding. Entries "
    "of several sizes, and gaps that are whole empty entries, are a note at most.",
)
CODES = (CODE,)
ASAN_CONSTRUCTOR = re.compile(r"asan\.module_ctor|_sub_I_00099|_GLOBAL__sub_I_00099")
FEWEST_WITHOUT_POINTERS = 3  # two entries of one size may be strings, which are walked by their length


class _Table(NamedTuple):
    start: int
    bound: str  # the symbol at its start
    rows: list[int]  # its entries, by address
    addresses: list[int]


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for table in _tables(image):
        if finding := _redzones(image, table) or _padding(image, table):
            yield finding


def _tables(image: Image) -> Iterator[_Table]:
    """What lies between two bounds that live code reads, if it is all data in sections of the user's."""
    record, located = image.record, image.record.part(codec.ADDRESSES)
    if located is None:
        return
    definitions, outputs = record.definitions, np.asarray(located.output)
    addresses, sizes = np.asarray(located.address).astype(np.uint64), np.asarray(definitions.size)
    traits = np.asarray(record.sections.traits)[
        np.asarray(record.nodes.section)[np.asarray(definitions.node)]
    ]
    is_marker = (traits & Trait.SYNTHETIC != 0) | (np.asarray(definitions.kind) == SymbolKind.DATA)
    bounds = {
        int(addresses[row]): record.symbol(row)
        for row in np.flatnonzero(is_marker & (sizes == 0) & (outputs != NO_ROW)).tolist()
        if image.nodes.referrers(definitions.node[row], Edge.REFERENCE, Edge.SCRIPT)
    }
    rows = np.flatnonzero((outputs >= 0) & (sizes > 0))
    found, firsts = np.unique(addresses[rows], return_index=True)  # without aliases
    rows = rows[firsts]
    for start, stop in pairwise(sorted(bounds)):
        first, end = np.searchsorted(found, np.array([start, stop], np.uint64)).tolist()
        if first < end and all(_may_be_entry(image, row) for row in map(int, rows[first:end])):
            output = record.footprint.outputs[outputs[rows[first]]]
            if start >= (output.address or 0) and not output.traits & Trait.ZERO_FILL:
                yield _Table(start, bounds[start], rows[first:end].tolist(), found[first:end].tolist())


def _may_be_entry(image: Image, row: int) -> bool:
    record = image.record
    name = record.section_name(record.section_of(row))
    is_placed = "section" in image.catalogue.subject(row).marks or not (
        ORDINARY.fullmatch(name) or COMPILERS_OWN.fullmatch(name)
    )
    is_own = record.file_of(row) not in record.system_files
    return is_own and is_placed and record.definitions.kind[row] == SymbolKind.DATA


def _redzones(image: Image, table: _Table) -> Finding | None:
    """clang counts the redzone in a symbol's size, so the entries look evenly spaced."""
    guarded = [row for row in table.rows if any(_is_asans(image, each) for each in _referrers(image, row))]
    if not guarded or not _is_walked(image, table):
        return None
    fault = f"AddressSanitizer puts a redzone after `{image.catalogue.name_of(guarded[0])}`"
    fault += f" and {len(guarded) - 1:,} more" * (len(guarded) > 1)
    return _finding(image, table, guarded[0], fault, 'Mark each entry `no_sanitize("address")`.')


def _padding(image: Image, table: _Table) -> Finding | None:
    record = image.record
    sizes = [record.definitions.size[row] for row in table.rows]
    size = min(sizes)
    ends = [table.start, *(address + each for address, each in zip(table.addresses, sizes, strict=True))]
    gaps = [
        (row, address - end)
        for row, address, end in zip(table.rows, table.addresses, ends, strict=False)
        if 0 < address - end < record.sections.alignment[record.section_of(row)]
    ]
    if not gaps or any(each % size for each in sizes):
        return None
    has_pointers, is_walked = bool(reference_targets(record, table.rows[0])), _is_walked(image, table)
    is_even = len(set(sizes)) == 1
    if not (has_pointers or (is_walked and is_even and len(sizes) >= FEWEST_WITHOUT_POINTERS)):
        return None
    row, gap = next((each for each in gaps if each[1] % size), gaps[0])
    name, aligned = image.catalogue.name_of(row), record.sections.alignment[record.section_of(row)]
    if row == table.rows[0]:
        fault = f"its first entry, `{name}`, lies {gap} bytes after that bound"
        fix = f"Put `. = ALIGN({aligned});` before `{table.bound}` in the script."
    else:
        fault = f"its entries of {size} bytes lie {size + gap} apart, since `{name}` is aligned further"
        fix = "Give each entry its type's own alignment, with `__attribute__((aligned(__alignof__(TYPE))))`."
    finding = _finding(image, table, row, fault, fix)
    return finding if is_walked and is_even and gap % size else finding._replace(severity=Severity.NOTE)


def _is_walked(image: Image, table: _Table) -> bool:
    """Some entry is of use only through the table. Otherwise the bounds may just delimit a copy."""
    return any(all(_is_asans(image, each) for each in _referrers(image, row)) for row in table.rows)


def _referrers(image: Image, row: int) -> list[int]:
    node = image.record.definitions.node[row]
    return [each for each in image.nodes.referrers(node, Edge.REFERENCE) if each != node]


def _is_asans(image: Image, node: int) -> bool:
    """Whether it describes variables to AddressSanitizer's run time."""
    record, nodes = image.record, image.nodes
    section = record.nodes.section[node]
    if record.section_name(section) == "asan_globals":
        return True
    if image.catalogue.has(section, Trait.CODE) or record.rows_at(node):
        return False
    users = (row for user in nodes.referrers(node, Edge.REFERENCE) for row in record.rows_at(user))
    return any(ASAN_CONSTRUCTOR.match(record.symbol(row)) for row in users)


def _finding(image: Image, table: _Table, row: int, fault: str, fix: str) -> Finding:
    record = image.record
    section = record.section_name(record.section_of(row))
    file, line = image.catalogue.place(image.catalogue.subject(row))
    message = f"live code reads {section} as a table from `{table.bound}`, and {fault}"
    place = file or record.files[record.file_of(row)].label, line
    return CODE.finding(section, place, message, fix)._replace(section=section)
