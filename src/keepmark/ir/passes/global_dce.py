"""`global-dce`: the mark phase that explains links runs on the graph of globals, and the unmarked go."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from keepmark.graph.chain import path_to
from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import EDGE_PHRASES, NO_NODE, ROOT_PHRASES, Edge, Root
from keepmark.graph.mark import mark
from keepmark.ir.core.arrays import ANNOTATIONS, CONSTRUCTORS, DESTRUCTORS, Listing
from keepmark.ir.core.values import Global
from keepmark.ir.matching import Symbols
from keepmark.ir.module import Module
from keepmark.ir.passes.preserved import is_in_table, section_bounds
from keepmark.ir.passes.upgrade import has_retain
from keepmark.ir.protocol import Report
from keepmark.ir.syntax.keywords import LINKONCE_LINKAGES, LOCAL_LINKAGES
from keepmark.ir.syntax.references import globals_in

_DISCARDABLE = LOCAL_LINKAGES | LINKONCE_LINKAGES | {"available_externally"}


class Chain(NamedTuple):
    root: Root
    steps: list[tuple[Edge, str]]
    """From the root to the global asked about: how each was reached, and its name."""
    is_implied: bool = False
    """The root is visible to other modules, and is none of the exports."""

    def lines(self) -> list[str]:
        (_, first), *rest = self.steps
        why = (
            "visible outside the module, though no export names it"
            if self.is_implied
            else ROOT_PHRASES[self.root]
        )
        return [f"{first}  ({why})", *(f"{EDGE_PHRASES[e]} {name}" for e, name in rest)]


class Liveness:
    """What keeps each global of a module."""

    def __init__(self, module: Module, exports: tuple[str, ...] = (), drop_annotated: bool = False) -> None:
        self._names = list(module.globals)
        self._nodes = {name: node for node, name in enumerate(self._names)}
        triples = [(self._node(a), self._node(b), kind) for a, b, kind in _edges(module, drop_annotated)]
        edges = Edges.of(*zip(*triples, strict=True)) if triples else Edges.join([])
        roots = {kind: list(map(self._node, names)) for kind, names in _roots(module, exports).items()}
        self._exported = Symbols(module.globals).matching_any(exports) if exports else None
        self._marking = mark(Graph.of(len(self._names), edges), roots)

    def _node(self, name: str) -> int:
        return self._nodes.get(name, NO_NODE)

    def unreached(self) -> list[str]:
        return [name for name, is_live in zip(self._names, self._marking.live, strict=True) if not is_live]

    def chain(self, name: str) -> Chain | None:
        """None if nothing keeps it."""
        node, (cause, parent, edge) = self._nodes[name], self._marking
        if not cause[node]:
            return None
        root, steps = Root(cause[node]), [(Edge(edge[n]), self._names[n]) for n in path_to(node, parent)]
        is_implied = (
            root is Root.EXPORTED and self._exported is not None and steps[0][1] not in self._exported
        )
        return Chain(root, steps, is_implied)


def _roots(module: Module, exports: tuple[str, ...]) -> dict[Root, list[str]]:
    fixed = [v for v in module.globals.values() if v.is_definition and v.linkage not in _DISCARDABLE]
    visible = [value.name for value in fixed if value.linkage != "appending" and not is_in_table(value)]
    visible += [
        name for name in Symbols(module.globals).matching_any(exports) if not module.globals[name].is_local
    ]
    retained = [name for name, value in module.globals.items() if has_retain(value)]
    return {
        Root.ENTRY: ["main"] if "main" in visible else [],
        Root.INIT_FINI: [*Listing(module, CONSTRUCTORS).rows, *Listing(module, DESTRUCTORS).rows],
        Root.RETAIN: [*module.used, *module.compiler_used, *retained],
        Root.EXPORTED: visible,
        Root.START_STOP: [value.name for value in fixed if is_in_table(value)],
        Root.NO_GC: [value.name for value in fixed],
    }


def _edges(module: Module, drop_annotated: bool) -> Iterator[tuple[str, str, Edge]]:
    leaders: dict[str, str] = {}
    for name, value in module.globals.items():
        if name != ANNOTATIONS:
            yield from ((name, target, Edge.REFERENCE) for target in dict.fromkeys(value.references()))
        if comdat := value.effective_comdat:
            leader = leaders.setdefault(comdat, name)
            yield from ((leader, name, Edge.GROUP), (name, leader, Edge.GROUP))
        yield from ((bound, name, Edge.START_STOP) for bound in section_bounds(value) if module.find(bound))
        yield from _attachment_edges(value)
    for element in Listing(module, ANNOTATIONS).elements.values():
        annotated, *parts = globals_in(element) or [""]
        if not drop_annotated:
            yield ANNOTATIONS, annotated, Edge.ANNOTATION
        yield from ((annotated if drop_annotated else ANNOTATIONS, part, Edge.REFERENCE) for part in parts)


def _attachment_edges(value: Global) -> Iterator[tuple[str, str, Edge]]:
    for kind, node in value.metadata.all():
        if kind in ("associated", "implicit.ref"):
            for target in globals_in(value.module.metadata.text_of(node)):
                yield value.name, target, Edge.REFERENCE
                if kind == "associated":
                    yield target, value.name, Edge.ASSOCIATED


@dataclass(frozen=True)
class GlobalDCE:
    name: ClassVar[str] = "global-dce"
    exports: tuple[str, ...] = ()
    """Names or globs that stay even if their linkage would let them go."""
    drop_annotated: bool = False
    """An annotation does not keep its value: the two go together."""

    def liveness(self, module: Module) -> Liveness:
        return Liveness(module, self.exports, self.drop_annotated)

    def apply(self, module: Module, report: Report) -> None:
        unreached = self.liveness(module).unreached()
        for name in unreached:
            report(name, "removed, because nothing reaches it")
        if unreached:
            module.remove(*unreached)
