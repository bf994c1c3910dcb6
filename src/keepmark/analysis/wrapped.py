"""Where a compile inlined a function that the link wraps. The object shows no trace of such a call."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from keepmark import demangle
from keepmark.analysis.tools import Tools
from keepmark.link.model import Link
from keepmark.model.units import Unit
from keepmark.objects.strings import NO_NAME
from keepmark.objects.traits import NO_ROW


def inlined_wrapped(link: Link, units: Mapping[int, Unit], tools: Tools) -> Iterator[tuple[int, int]]:
    """The node of each such function, and that of a caller in the same file."""
    definitions = link.definitions
    for symbol in link.options.get("wrapped", ()):
        number = link.names.find(os.fsencode(symbol))
        row = NO_ROW if number == NO_NAME else link.name_winners[number]
        if row == NO_ROW or not (unit := units.get(definitions.file[row])) or not _may_inline(unit, symbol):
            continue
        rows = np.flatnonzero(definitions.file == definitions.file[row])
        names = map(os.fsdecode, link.names.strings.pick(definitions.name[rows]))
        nodes = dict(zip(names, definitions.node[rows].tolist(), strict=True))
        emitted = {earlier: name for name in nodes for earlier in demangle.earlier_names(name)} | {
            name: name for name in nodes
        }
        for caller in tools.inlined_into(unit, symbol, emitted):
            yield nodes[symbol], nodes[caller]


def _may_inline(unit: Unit, symbol: str) -> bool:
    """To compile a source again is slow, so its text must name the function more than once."""
    levels = [word for word in unit.command if word.startswith("-O")]
    if levels[-1:] in ([], ["-O0"]):
        return False
    name = os.fsencode(demangle.readable(symbol).rpartition("::")[2])
    with suppress(OSError):
        return (
            len(re.findall(rb"\b%s\b" % re.escape(name), Path(unit.directory, unit.source).read_bytes())) > 1
        )
    return False
