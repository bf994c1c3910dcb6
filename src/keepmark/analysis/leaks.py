"""Finding where the one copy kept of an inline function was compiled for more CPU features than a caller."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from keepmark import demangle
from keepmark.analysis.reader import LinkReader
from keepmark.analysis.tools import Tools
from keepmark.graph.arrays import Ints
from keepmark.graph.edges import Graph
from keepmark.graph.kinds import UNREACHED, Edge
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.model.units import Unit
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.record.kept import node_files
from keepmark.record.targets import Leak

# The macros of features on machines whose code is not decoded
UNDECODED = re.compile(
    r"ARM_(NEON|FP|FEATURE_(MVE|DSP|IDIV|FMA|CRC32))|riscv_(v|[mafdc]|z\w+)|loongarch_a?sx|VSX|ALTIVEC"
)


class LeakSearch:
    def __init__(
        self, link: Link, outcome: Outcome, reader: LinkReader, units: Mapping[int, Unit], tools: Tools
    ) -> None:
        self._link, self._outcome, self._units = link, outcome, units
        self._bytes, self._pieces = cache(reader.section_bytes), cache(self._find_pieces)
        self._macros, self._needs = cache(lambda file: tools.macros(units[file])), cache(self._decode)

    def among(self, groups: Sequence[list[int]]) -> Iterator[Leak]:
        """Each group has the files with one set of target options."""
        link, definitions = self._link, self._link.definitions
        example = np.full(len(link.files), NO_ROW)  # by file: the first of its group
        for files in groups:
            example[files] = files[0]
        homes, winners = link.nodes.section[definitions.node], definitions.winner
        is_copy = (definitions.binding == Binding.WEAK) | (link.sections.group[homes] != NO_ROW)
        has_lost = (winners != NO_ROW) & (winners != np.arange(len(winners))) & is_copy & is_copy[winners]
        losers = np.flatnonzero(has_lost & (example[definitions.file] != NO_ROW))
        losers = losers[self._outcome.marking.live[definitions.node[winners[losers]]]]
        ours, theirs = example[definitions.file[losers]], example[definitions.file[winners[losers]]]
        reported: set[int] = set()
        for file in np.unique(definitions.file[losers[(theirs != NO_ROW) & (theirs != ours)]]).tolist():
            rows = losers[definitions.file[losers] == file]
            copies = dict(
                zip(definitions.node[winners[rows]].tolist(), definitions.node[rows].tolist(), strict=True)
            )
            for leak in self._from_file(file, copies, example):
                if leak.node not in reported:
                    reported.add(leak.node)
                    yield leak

    def _from_file(self, file: int, copies: Mapping[int, int], example: Ints) -> Iterator[Leak]:
        """`copies` has, for each kept copy, the node of this file's own."""
        own, files = self._macros(example[file]), self._files
        suspects = {
            node: extra
            for node in copies
            if example[files[node]] != NO_ROW and (extra := self._macros(example[files[node]]) - own)
        }
        if not suspects:
            return
        for caller, node, copy in self._reached(file, copies, example):
            extra = suspects.get(copy, frozenset())
            if not extra or not self._is_code(node) or self._has_target(copies[copy], file):
                continue
            needs = self._needs(node, example[file])
            if needs is None:
                features = sorted(filter(UNDECODED.fullmatch, extra))
                if features and node == copy and self._code(node) != self._code(copies[copy]):
                    yield Leak(node, caller, features, None)
                continue
            # What the file's own copy or the caller uses too was asked for by an attribute or by assembly.
            meant = [self._needs(each, example[file]) or {} for each in (copies[copy], caller)]
            if features := sorted((needs.keys() & extra).difference(*meant)):
                yield Leak(node, caller, features, needs[features[0]])

    def _reached(self, file: int, copies: Mapping[int, int], example: Ints) -> Iterator[tuple[int, int, int]]:
        """A caller in the file, a node that it reaches through kept copies, and the last copy on the way.

        A copy's statics count as part of it: they are often pieces that the optimiser split off.
        """
        link, files = self._link, self._files
        own = np.flatnonzero(files == file).tolist()
        hosts = {host: node for node in own if not self._has_target(node, file) for host in self._hosts(node)}
        # LTO may have inlined the caller into a file with more features, which is then no victim.
        waiting = [
            (node, host, NO_ROW) for host, node in hosts.items() if example[files[host]] == example[file]
        ]
        seen, macros = set(hosts), self._macros(example[file])
        for caller, source, copy in waiting:
            for node in self._used_by(source, macros):
                row = link.nodes.definition[node]
                is_part = copy != NO_ROW and row != NO_ROW and link.definitions.binding[row] == Binding.LOCAL
                if node not in seen and (node in copies or is_part):
                    seen.add(node)
                    waiting.append((caller, node, node if node in copies else copy))
                    yield waiting[-1]

    def _hosts(self, node: int) -> list[int]:
        """The kept nodes that hold its code: itself, or those that LTO inlined it into."""
        found = [node]
        for each in found:
            found += (caller for caller in self._inlined_into.get(each, ()) if caller not in found)
        return [each for each in found if self._outcome.marking.cause[each] != UNREACHED]

    @cached_property
    def _inlined_into(self) -> dict[int, list[int]]:
        callers = defaultdict(list)
        sources, targets, _ = self._link.edges.where(self._link.edges.kinds == Edge.INLINED)
        for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
            callers[target].append(source)
        return callers

    def _used_by(self, node: int, macros: frozenset[str]) -> list[int]:
        """LTO makes copies local, and a call to a local in the same section needs no relocation."""
        from keepmark.objects.code.features import branch_targets

        link, graph, section = self._link, self._graph, self._link.nodes.section[node]
        used: list[int] = graph.edges.targets[graph.leaving(np.array([node]))].tolist()
        if node != section and link.sections.file[section] != self._files[node]:
            at_offset = self._pieces(int(section))
            offsets = branch_targets(self._code(node), self._start(node), macros)
            used += [at_offset[each] for each in offsets if each in at_offset]
        return used

    def _find_pieces(self, section: int) -> dict[int, int]:
        nodes = np.flatnonzero(self._link.nodes.section == section)[1:]
        return {self._start(node): node for node in nodes.tolist()}

    @cached_property
    def _files(self) -> Ints:
        return node_files(self._link)

    @cached_property
    def _graph(self) -> Graph:
        edges = self._link.edges
        return Graph.of(len(self._link.nodes.section), edges.where(edges.kinds == Edge.REFERENCE))

    def _has_target(self, node: int, file: int) -> bool:
        link, unit = self._link, self._units[file]
        if not unit.targets or (row := link.nodes.definition[node]) == NO_ROW:
            return False
        symbol = os.fsdecode(link.names.strings[link.definitions.name[row]])
        return (
            unit.target_of(demangle.readable(symbol.removeprefix(link.options.get("symbol_prefix", ""))))
            is not None
        )

    def _is_code(self, node: int) -> bool:
        return bool(self._link.sections.traits[self._link.nodes.section[node]] & Trait.CODE)

    def _start(self, node: int) -> int:
        sites, piece = self._link.sites, node - len(self._link.sections.file)
        return int(sites.piece_starts[piece]) if sites and piece >= 0 else 0

    def _code(self, node: int) -> bytes:
        nodes, start = self._link.nodes, self._start(node)
        return (
            self._bytes(int(nodes.section[node]))[start : start + int(nodes.size[node])]
            if self._is_code(node)
            else b""
        )

    def _decode(self, node: int, example: int) -> dict[str, str] | None:
        from keepmark.objects.code.features import needed_features  # capstone is slow to import

        return needed_features(self._code(node), self._macros(example))
