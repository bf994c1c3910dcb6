"""Analysing one Mach-O link, from its command line, its list of loaded files and its map."""

import os
import re
from collections.abc import Sequence

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import among
from keepmark.link.arguments import Argument, last_value, values_of
from keepmark.link.facts import Linker
from keepmark.link.lto import Evidence, with_placeholders
from keepmark.link.macho.assemble import MachAssembly
from keepmark.link.macho.gc import plan_gc
from keepmark.link.macho.inputs import MachInputs
from keepmark.link.macho.options import read_options
from keepmark.link.macho.rules import rules_of
from keepmark.link.members import Search
from keepmark.link.symbol_map import judge_by_symbols
from keepmark.objects.contents import open_contents
from keepmark.objects.macho.header import read_header
from keepmark.objects.macho.reader import MachObjects
from keepmark.objects.places import place_keys
from keepmark.record.writer import Analysis
from keepmark.watch.link.lto import llvm_inlinings, read_modules
from keepmark.watch.link.maps import MACHO_SYMBOLS, read_macho_map
from keepmark.watch.link.participants import WHOLE, Load, Participants
from keepmark.watch.link.provenance import find_units
from keepmark.watch.link.spellings import Spellings

FORCED = re.compile(rb"(.*?) (?:forced|caused) load of (.*)")
MEMBER_NUMBER = re.compile(rb"\[\d+\](?=\(.*\)$)")  # Apple's linker writes `lib.a[2](x.o)`


class MachLink:
    def __init__(
        self,
        linker: Linker,
        arguments: Sequence[Argument],
        image_path: str,
        trace: bytes,
        map_text: bytes,
        generated_paths: list[str],
    ) -> None:
        if MACHO_SYMBOLS not in map_text:
            raise KeepmarkError(f"{image_path}: {linker.title} wrote no map that keepmark can read")
        self._linker, self._arguments, self._map = linker, arguments, map_text
        self._target = read_header(open_contents(image_path)).target
        self._inputs = inputs = MachInputs(self._target, arguments)
        loads = _loads(trace, Spellings(inputs))
        generated = [row for path in generated_paths for row in inputs.add(path)]
        units = find_units([inputs.universal.get(row, each) for row, each in enumerate(inputs.objects)])
        self._participants = Participants(
            inputs.objects, loads, generated, read_modules(inputs.objects), units
        )

    @property
    def needs_optimiser(self) -> bool:
        return self._participants.needs_optimiser

    def analyse(self, given: Sequence[str], messages: bytes) -> Analysis:
        """`given` are the arguments as the user wrote them; `messages` are all that the link printed."""
        participants, options = self._participants, read_options(self._arguments)
        folds_code = last_value(self._arguments, "icf", default="none") != "none"
        rules = rules_of(self._linker, folds_code, not values_of(self._arguments, "no-deduplicate-strings"))
        objects = MachObjects(participants.native(self._inputs.fits), self._target, rules.records)
        tables = with_placeholders(objects.tables, participants.modules)
        files = participants.files(tables, [*options.undefined, options.entry or ""], Search())
        evidence = None
        if participants.generated or participants.modules:
            # Full LTO's output comes first. If all modules are thin, an output for each follows.
            modules = sorted(
                (row for row in participants.modules if files[row].is_loaded),
                key=lambda row: files[row].order,
            )
            thin = participants.generated[1:]
            homes = dict(zip(thin, modules, strict=True)) if len(thin) == len(modules) else {}
            evidence = Evidence(participants.generated, llvm_inlinings(messages, b"_"), homes=homes)
        assembly = MachAssembly(objects, tables, files, evidence)

        listed = read_macho_map(self._map, participants, tables.names)
        symbols = assembly.tables.symbols
        keys = place_keys(listed.spelling[symbols.file], symbols.name)
        chosen = among(keys, listed.live if listed.dead is None else np.append(listed.live, listed.dead))
        link = assembly.link(options, rules, chosen, self._inputs.hidden)
        outcome = judge_by_symbols(link, plan_gc(link, self._linker), listed)
        return participants.analysis(link, self._linker, outcome, given)


def _loads(trace: bytes, spellings: Spellings) -> list[Load]:
    """From -t, and from -why_load, which says of each member that it lists why it was loaded."""
    loads: list[Load] = []
    for line in trace.splitlines():
        forced = FORCED.fullmatch(line)
        rows = spellings.files(MEMBER_NUMBER.sub(b"", forced[2] if forced else line))
        if not forced:
            loads.append(Load(rows))
        elif loads and loads[-1].rows == rows:
            loads[-1] = Load(
                rows, WHOLE if forced[1] in (b"-force_load", b"-all_load") else os.fsdecode(forced[1])
            )
    return loads
