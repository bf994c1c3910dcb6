"""What the stack macros of keepmark.h declare, and the code in the image that each is about.

A mark goes by its definition and never by its name, which a static function of another file may share.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from keepmark.demangle import without_suffix
from keepmark.errors import KeepmarkError
from keepmark.graph.kinds import Edge
from keepmark.model.fates import Cause
from keepmark.model.findings import Place
from keepmark.model.stack import BUDGET, CALLS, STACK_REQUESTS
from keepmark.model.units import Marked
from keepmark.objects.traits import NO_ROW
from keepmark.query.image import Image
from keepmark.query.symtab import SymbolRef


class StackMark(NamedTuple):
    request: str
    number: int
    targets: tuple[str, ...]
    name: str
    place: Place
    addresses: tuple[int, ...]  # of the function and its clones
    hosts: tuple[int, ...] | None  # of those that it was inlined into; None if they may be any


def stack_marks(image: Image) -> list[StackMark]:
    """Of the functions whose code the image still has."""
    found = []
    for sym in image.symtab.marked:
        if not (marked := sym.marked) or not marked.is_function:
            continue
        texts = [each.partition("=")[::2] for each in marked.annotations]
        if not (texts := [each for each in texts if each[0] in STACK_REQUESTS]):
            continue
        loss, rows = image.loss(sym), _rows_of(image, sym, marked)
        own = _addresses(image, rows) if loss is None else ()
        hosts = None if loss is Cause.UNEXPLAINED else _addresses(image, _hosts(image, sym, marked, rows))
        for request, text in texts:
            # The budget of an inlined function stays, so that the gate says that it was not checked.
            if loss in (None, Cause.INLINED) or (request != BUDGET and hosts != ()):
                targets = tuple(filter(None, map(str.strip, text.split(",")))) if request == CALLS else ()
                number = 0 if request == CALLS else _number(marked, request, text)
                place = image.symtab.place(sym)
                found.append(StackMark(request, number, targets, marked.name, place, own, hosts))
    return found


def _number(marked: Marked, request: str, text: str) -> int:
    if found := re.fullmatch(r"[ (]*([1-9]\d{0,9})[uUlL]*[ )]*", text):
        return int(found[1])
    raise KeepmarkError(f"{marked.file}:{marked.line}: `{request}` needs a decimal number, not `{text}`")


def _clones(image: Image, file: int, symbols: Iterable[str]) -> list[int]:
    """A file's definitions of these, under whatever suffixes the compiler or LTO gave them."""
    record, wanted = image.record, set(map(without_suffix, symbols))
    names = set(map(image.symtab.readable, wanted))
    rows = (row for name in names for row in image.symtab.rows_called(file, name))
    return [row for row in rows if without_suffix(record.symbol(row)) in wanted]


def _rows_of(image: Image, sym: SymbolRef, marked: Marked) -> list[int]:
    if sym.row == NO_ROW:
        return []
    rows = {sym.row, *_clones(image, sym.file, (image.record.symbol(sym.row), *marked.variants))}
    placed = [image.record.symbol(row) for row in rows if _addresses(image, [row])]
    # After `ld -r`, one file may hold namesakes.
    is_shared = len(image.symtab.units[sym.file]) > 1 and len(placed) > 1
    return [sym.row] if is_shared else list(rows)


def _hosts(image: Image, sym: SymbolRef, marked: Marked, rows: list[int]) -> set[int]:
    """The definitions that hold a copy of its code, made by the compiler or by LTO."""
    record, definitions = image.record, image.record.definitions
    found = set(_clones(image, sym.file, marked.callers))
    # An inline caller that lost to its twin has the same code.
    found |= {definitions.winner[row] for row in found} - {NO_ROW}
    pending, seen = [*rows, *found], set[int]()
    while pending:
        if (row := pending.pop()) not in seen:
            seen.add(row)
            for host in _inliners(image).get(definitions.node[row], ()):
                more = _clones(image, record.file_of(host), [record.symbol(host)])
                found.update(more)
                pending += more
    return found.difference(rows)


@lru_cache(maxsize=1)
def _inliners(image: Image) -> dict[int, list[int]]:
    """For each node, the definitions that LTO copied it into."""
    sources, targets, kinds, _ = map(np.asarray, image.record.edges)
    is_inlined, nodes = kinds == Edge.INLINED, np.asarray(image.record.definitions.node)
    rows, found = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for row in np.flatnonzero(np.isin(nodes, sources[is_inlined])).tolist():
        rows[int(nodes[row])].append(row)
    for source, target in zip(sources[is_inlined].tolist(), targets[is_inlined].tolist(), strict=True):
        found[target] += rows[source]
    return found


def _addresses(image: Image, rows: Iterable[int]) -> tuple[int, ...]:
    kept = (row for row in rows if image.loss(SymbolRef(image.record.file_of(row), row)) is None)
    found = (image.addresses.of_definition(row).address for row in kept)
    return tuple(sorted({each & ~1 for each in found if each is not None}))
