"""Unmarked functions that were meant to replace a weak default, such as an interrupt handler, and do not."""

from collections.abc import Iterator

import numpy as np

from keepmark.explain.definitions import describe
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind
from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.record.reader import Record

CODES: tuple[Code, ...] = ()  # it reports under the causes of a loss
MISSES = (Cause.MEMBER_NOT_LOADED, Cause.UNREFERENCED, Cause.LTO_DROPPED)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    catalogue, record = image.catalogue, image.record
    prefix = catalogue.symbol_prefix
    for default in _weak_functions(record):
        if image.loss(catalogue.subject(default)):
            continue
        plain = catalogue.without_prefix(record.symbol(default))
        mangled = record.names_holding(f"\0{prefix}_Z{len(plain)}{plain}")
        for row in (
            row
            for number in (record.definitions.name[default], *mangled)
            for row in record.rows_named(number)
        ):
            subject = catalogue.subject(row)
            is_own = subject.file not in record.system_files and not subject.marked
            if is_own and record.definitions.binding[row] == Binding.GLOBAL and image.loss(subject) in MISSES:
                found = describe(image, subject)
                message = f"`{found.name}` is lost: {found.reason}"
                yield Finding(
                    found.cause,
                    Severity.NOTE,
                    found.name,
                    found.file or found.object,
                    None,
                    message,
                    found.fix or "",
                )


def _weak_functions(record: Record) -> list[int]:
    """Those that won their name, inline functions aside."""
    definitions = record.definitions
    rows = np.flatnonzero(np.asarray(definitions.binding) == Binding.WEAK)
    sections = np.asarray(record.nodes.section)[np.asarray(definitions.node)[rows]]
    is_default = (np.asarray(definitions.winner)[rows] == rows) & (
        np.asarray(record.sections.group)[sections] == NO_ROW
    )
    is_default &= np.asarray(definitions.kind)[rows] != SymbolKind.DATA
    is_default &= ~np.isin(np.asarray(definitions.file)[rows], list(record.system_files))
    return [row for row in rows[is_default].tolist() if not record.symbol(row).startswith(("_Z", "__Z", "?"))]
