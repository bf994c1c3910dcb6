"""`[[confine]]` in keepmark.toml."""

import os
from collections import deque
from collections.abc import Iterator

import numpy as np

from keepmark.checks import incomplete
from keepmark.explain.definitions import stops
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import Edge
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.policy.model import Confinement, Policy
from keepmark.query import lookup
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image

CODE = Code(
    "leaves-region",
    Severity.ERROR,
    "Something under `[[confine]]` in keepmark.toml lies in, or reaches, another memory region.",
    "Every reference counts: calls, constants, and pointers in data, including the helpers that a compiler "
    "calls by itself. keepmark cannot see a call through a pointer that is set at run time, an interrupt, or "
    "a copy that LTO inlined while the function itself stayed.",
    "Place what it reaches in the same region, or avoid the reference.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for entry in policy.confine:
        for pattern in entry.names:
            place = policy.place("confine", pattern)
            subjects = lookup.matching(image.catalogue, pattern)
            if not image.addresses.are_known:
                yield from incomplete.without_addresses(image, f"`{pattern}` in `confine`", Severity.ERROR)
            elif not subjects:
                message = f"`{pattern}` in `confine` matches no definition, so nothing was checked"
                fix = "Correct the name; if the compiler inlined the function, mark it `noinline`."
                yield CODE.finding(pattern, place, message, fix)
            else:
                walk = _Walk(image, entry)
                yield from (finding for subject in subjects for finding in walk.findings(subject))


class _Walk:
    def __init__(self, image: Image, entry: Confinement) -> None:
        self._image, self._record, self._entry = image, image.record, entry
        self._regions = {each.lower() for each in entry.regions}
        self._allowed = " or ".join(entry.regions)
        sources, targets, kinds, followed = map(np.asarray, self._record.edges)
        edges = Edges(sources, targets, kinds)
        count = len(self._record.nodes.section)
        self._references = Graph.of(count, edges.where((kinds == Edge.REFERENCE) & (followed != 0)))
        self._pieces = Graph.of(count, edges.where(kinds == Edge.SAME_SECTION))

    def findings(self, subject: Subject) -> Iterator[Finding]:
        catalogue, loss = self._image.catalogue, self._image.loss(subject)
        name, place = catalogue.name(subject), catalogue.place(subject)
        hosts = self._inlined_into(subject)
        outside = [row for row in hosts if not self._is_inside(self._record.definitions.node[row])]
        if outside or (loss is Cause.INLINED and not hosts):
            where = f"`{catalogue.name_of(outside[0])}`, which lies elsewhere" if outside else "its callers"
            message = f"`{name}` is confined to {self._allowed}, and was inlined into {where}"
            yield CODE.finding(name, place, message, "Mark it `__attribute__((noinline))`.")
        if loss:
            return
        for path, is_sure in self._escapes(self._record.definitions.node[subject.row]):
            last = path[-1]
            names = [name, *(self._image.nodes.step(node).name for node in path[1:])]
            lies = f"lies in {self._region(last) or 'no region'}"
            if len(path) > 1:
                lies = (
                    f"{'reaches' if is_sure else 'may reach'} `{names[-1]}`, which {lies}: "
                    f"{' -> '.join(names)}"
                )
            finding = CODE.finding(
                name, place, f"`{name}` is confined to {self._allowed}, and {lies}", self._fix(path)
            )
            if len(path) > 1:
                chain = self._image.chains.told([(node, Edge.REFERENCE) for node in path])
                finding = finding._replace(chain=stops(chain))
            yield finding if is_sure else finding._replace(severity=Severity.NOTE)

    def _inlined_into(self, subject: Subject) -> list[int]:
        """The kept functions that the compiler copied it into. Its own copy may be kept too, or not."""
        catalogue = self._image.catalogue
        names = map(catalogue.readable, subject.marked.callers if subject.marked else ())
        rows = (row for name in names for row in catalogue.rows_called(subject.file, name))
        return [row for row in rows if not self._image.loss(catalogue.subject(row))]

    def _escapes(self, start: int) -> Iterator[tuple[list[int], bool]]:
        """The shortest path to each first node outside, and whether all of its steps are certain."""
        parents: dict[int, int] = {start: start}
        certain, doubtful = deque([start]), deque[int]()
        neighbours: list[tuple[int, int]] = []
        for queue in (certain, doubtful):
            for node, neighbour in neighbours[:] if queue is doubtful else ():
                if neighbour not in parents:
                    parents[neighbour] = node
                    queue.append(neighbour)
            while queue:
                node = queue.popleft()
                if not self._is_inside(node):
                    path = [node]
                    while path[-1] != start:
                        path.append(parents[path[-1]])
                    yield path[::-1], queue is certain
                    continue
                found, statics = self._targets(node), self._statics_beside(node)
                if queue is doubtful or self._is_only_caller(node, statics):
                    found += statics
                else:
                    neighbours += ((node, each) for each in statics)
                for each in found:
                    if each not in parents:
                        parents[each] = node
                        queue.append(each)

    def _targets(self, node: int) -> list[int]:
        """A script's symbol is only a number."""
        sections = self._record.nodes.section
        found = _successors(self._references, node)
        return [each for each in found if not self._image.catalogue.has(sections[each], Trait.SYNTHETIC)]

    def _statics_beside(self, node: int) -> list[int]:
        """A call to a static function in the same section leaves no relocation; only decoding finds it."""
        section = self._record.nodes.section[node]
        if not self._image.catalogue.has(section, Trait.CODE) or self._record.evidence is EvidenceKind.IMAGE:
            return []
        pieces = [section, *_successors(self._pieces, section)]
        return [each for each in pieces if each != node and self._is_static(each)]

    def _is_static(self, node: int) -> bool:
        bindings = self._record.definitions.binding
        return all(bindings[row] == Binding.LOCAL for row in self._record.rows_at(node))

    def _is_only_caller(self, node: int, statics: list[int]) -> bool:
        """Whether nothing else in its section can be the reason why the statics were emitted."""
        record, flow = self._record, self._record.flow
        section = record.nodes.section[node]
        others = [each for each in _successors(self._pieces, section) if each != node]
        return all(
            each in statics
            and Edge.REFERENCE not in flow.kind[flow.first_referrer[each] : flow.first_referrer[each + 1]]
            for each in others
        )

    def _region(self, node: int) -> str | None:
        record, addresses = self._record, self._image.addresses
        section = record.nodes.section[node]
        folded = record.sections.folded_into[section]
        own = addresses.of_definition(record.nodes.definition[node]).region
        return own or addresses.of_section(section if folded == NO_ROW else folded).region

    def _is_inside(self, node: int) -> bool:
        region = self._region(node)
        if region is None:  # What takes no room, such as a label in an empty section, lies nowhere.
            return self._record.sections.output[self._record.nodes.section[node]] == NO_ROW
        return region.lower() in self._regions

    def _fix(self, path: list[int]) -> str:
        record, placement = self._record, self._image.placement
        section = record.nodes.section[path[-1]]
        file, name = record.files[record.sections.file[section]], self._image.nodes.step(path[-1]).name
        home = record.section_name(record.nodes.section[path[max(len(path) - 2, 0)]])
        if len(path) == 1:
            pattern = placement and placement.pattern_of(section)
            rule = placement.rule_to_copy(section) if placement and not pattern else None
            return rule or f"Give it a `section` that the script puts in {self._allowed}."
        if record.is_library(record.sections.file[section]) and file.member:
            rule = f"*{os.path.basename(file.path)}:{file.member}({record.section_name(section)})"
            return (
                f"Avoid the call to `{name}`, or have the script put `{rule}` in {self._allowed}, before any "
                "rule that also matches it."
            )
        if self._image.catalogue.has(section, Trait.CODE):
            return f'Mark `{name}` with `section("{home}")` too.'
        if record.nodes.definition[path[-1]] == NO_ROW:
            return (
                "Put the string or table in a variable that is not `const`; for a `switch`, use "
                "`-fno-jump-tables`."
            )
        return f"Drop `const` from `{name}`, or give it a `section` that the script puts in {self._allowed}."


def _successors(graph: Graph, node: int) -> list[int]:
    found: list[int] = graph.edges.targets[graph.offsets[node] : graph.offsets[node + 1]].tolist()
    return found
