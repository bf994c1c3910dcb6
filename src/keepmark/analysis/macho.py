"""Reading one Mach-O link, from its command line, its list of loaded files and its map."""

import os
import re

import numpy as np

from keepmark.analysis.evidence import Evidence
from keepmark.analysis.files import WHOLE, LinkFiles, Load
from keepmark.analysis.labels import FileLabels
from keepmark.analysis.lto import llvm_inlinings, read_modules
from keepmark.analysis.maps import MACHO_SYMBOLS, read_macho_map
from keepmark.analysis.provenance import find_units
from keepmark.analysis.reader import LinkReader
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import among
from keepmark.link.arguments import last_value, values_of
from keepmark.link.lto import LtoReport, with_placeholders
from keepmark.link.macho.assemble import MachAssembly
from keepmark.link.macho.gc import plan_gc
from keepmark.link.macho.inputs import MachInputs
from keepmark.link.macho.options import read_options
from keepmark.link.macho.rules import rules_of
from keepmark.link.members import Search
from keepmark.link.model import Link
from keepmark.link.symbol_map import judge_by_symbols
from keepmark.link.verdict import Outcome
from keepmark.objects.contents import open_contents
from keepmark.objects.macho.header import read_header
from keepmark.objects.macho.reader import MachObjects
from keepmark.objects.places import place_keys

FORCED = re.compile(rb"(?:(.*?) )?(?:forced|caused) load of (.*)")
MEMBER_NUMBER = re.compile(rb"\[\d+\](?=\(.*\)$)")  # Apple's linker writes `lib.a[2](x.o)`


class MachReader(LinkReader):
    llvm_option = "-Wl,-mllvm,-{}"

    def __init__(self, evidence: Evidence) -> None:
        if MACHO_SYMBOLS not in evidence.symbol_map:
            raise KeepmarkError(
                f"{evidence.image}: {evidence.linker.title} wrote no map that keepmark can read"
            )
        self._evidence, self._target = evidence, read_header(open_contents(evidence.image)).target
        self._inputs = inputs = MachInputs(self._target, evidence.arguments)
        loads = _loads(evidence.stdout, inputs, rules_of(evidence.linker).lists_every_member)
        generated = [row for path in evidence.generated or () for row in inputs.add(path)]
        units = find_units([inputs.universal.get(row, each) for row, each in enumerate(inputs.objects)])
        self.files = LinkFiles(inputs.objects, loads, generated, read_modules(inputs.objects), units)

    def assemble(self) -> Link:
        inputs, arguments = self.files, self._evidence.arguments
        folds_code = last_value(arguments, "icf", default="none") != "none"
        rules = rules_of(
            self._evidence.linker, folds_code, not values_of(arguments, "no-deduplicate-strings")
        )
        options = read_options(arguments, rules.has_trailing_comments)
        objects = MachObjects(inputs.native(self._inputs.fits), self._target, rules.records)
        self.section_bytes = objects.section_bytes
        tables = with_placeholders(objects.tables, inputs.modules)
        files = inputs.as_loaded(tables, [*options.undefined, options.entry or ""], Search())
        report = None
        if inputs.generated or inputs.modules:
            # Full LTO's output comes first. If all modules are thin, an output for each follows.
            modules = sorted(
                (row for row in inputs.modules if files[row].is_loaded), key=lambda row: files[row].order
            )
            thin = inputs.generated[1:]
            homes = dict(zip(thin, modules, strict=True)) if len(thin) == len(modules) else {}
            report = LtoReport(inputs.generated, llvm_inlinings(self._evidence.messages, b"_"), homes=homes)
        assembly = MachAssembly(objects, tables, files, report)

        self._listed = listed = read_macho_map(self._evidence.symbol_map, inputs, tables.names)
        symbols = assembly.tables.symbols
        keys = place_keys(listed.labels[symbols.file], symbols.name)
        chosen = among(keys, listed.live if listed.dead is None else np.append(listed.live, listed.dead))
        return assembly.link(options, rules, chosen, self._inputs.hidden)

    def judge(self, link: Link) -> Outcome:
        return judge_by_symbols(link, plan_gc(link, self._evidence.linker), self._listed)


def _loads(trace: bytes, inputs: MachInputs, lists_every_member: bool) -> list[Load]:
    """From -t, and from -why_load, which says of each member that was loaded why it was."""
    labels, loads = FileLabels(inputs), list[Load]()
    for line in trace.splitlines():
        forced = FORCED.fullmatch(line)
        rows = labels.files(MEMBER_NUMBER.sub(b"", forced[2] if forced else line))
        if not forced:
            if not (lists_every_member and rows and inputs.objects[rows[0]].member is not None):
                loads.append(Load(rows))
            continue
        is_whole = forced[1] in (None, b"-force_load", b"-all_load")
        load = Load(rows, WHOLE if is_whole else os.fsdecode(forced[1]))
        if lists_every_member:
            loads.append(load)
        elif loads and loads[-1].rows == rows:
            loads[-1] = load
    return loads
