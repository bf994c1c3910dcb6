"""`why` as a Graphviz drawing."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from keepmark.explain.wording import saving_phrase, sites_phrase
from keepmark.graph.kinds import Edge
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Step, Why
from keepmark.render.terminal import printable

CUT_COLOUR = "#c62828"


def why_dot(why: Why) -> Iterator[str]:
    """Steps that every chain passes are bold, and the references to cut are red."""
    drawing = _Drawing()
    for definition in (each for each in why if each.chain):
        target = definition.chain[-1]
        drawing.add_chain(definition.chain, definition.chain, root=definition.reason)
        for _, kinds, chain in definition.roots or ():
            drawing.add_chain(chain, [*chain[:-1], target], root=", ".join(kinds))
        for step in definition.referrers or ():
            drawing.add_edge(step, target, step)
        for step in definition.chain[:-1]:
            if step.name in (definition.unavoidable or ()):
                drawing.node(step)["penwidth"] = "3"
        drawing.node(target).update(style="filled", fillcolor="#dcedc8")
        if definition.cut:
            drawing.mark_cut(definition.cut)
    for lost in (each for each in why if not each.chain):
        node = drawing.node(Step(lost.name, [], "", lost.object))
        node.update(style="dashed", label=node["label"] + _line(f"{lost.fate}: {lost.cause}"))
    return drawing.lines()


def _line(words: str) -> str:
    """One line of a DOT label. Graphviz reads backslash escapes and HTML entities there."""
    return printable(words).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + "\\n"


class _Drawing:
    def __init__(self) -> None:
        self._nodes: dict[tuple[str, str], dict[str, str]] = {}
        self._edges: dict[tuple[tuple[str, str], tuple[str, str]], dict[str, str]] = {}

    def node(self, step: Step) -> dict[str, str]:
        label = _line(step.name) + _line(base_name(step.object))
        return self._nodes.setdefault((step.name, step.object), {"label": label})

    def add_chain(self, told: Sequence[Step], drawn: Sequence[Step], root: str) -> None:
        """`drawn` is `told` with its last step under the name that was asked for."""
        first = self.node(drawn[0])
        if "peripheries" not in first:
            first.update(peripheries="2", label=first["label"] + _line(root))
        for (source, target), step in zip(pairwise(drawn), told[1:], strict=True):
            self.add_edge(source, target, step)

    def add_edge(self, source: Step, target: Step, told: Step) -> None:
        self.node(source), self.node(target)
        attributes = {"label": _line(sites_phrase(told.sites, 1))} if told.sites else {}
        if told.edge != Edge.REFERENCE.label:
            attributes = {"label": _line(told.edge), "style": "dashed"}
        self._edges.setdefault(((source.name, source.object), (target.name, target.object)), attributes)

    def mark_cut(self, cut: Cut) -> None:
        wanted = {((each.source, each.object), each.target) for each in cut.references}
        count = len(cut.references)
        label = _line("cut" if count == 1 else f"cut, one of {count:,}")
        label += _line(f"frees {saving_phrase(cut)}") if cut.frees else ""
        for (source, target), attributes in self._edges.items():
            if (source, target[0]) in wanted:
                told = attributes.get("label", "") + label * ("color" not in attributes)
                attributes.update(color=CUT_COLOUR, fontcolor=CUT_COLOUR, penwidth="2", label=told)

    def lines(self) -> Iterator[str]:
        def listed(attributes: dict[str, str]) -> str:
            return ", ".join(f'{name}="{value}"' for name, value in attributes.items())

        numbers = {key: number for number, key in enumerate(self._nodes)}
        yield "digraph why {"
        yield '  node [shape=box, fontname="sans-serif"]; edge [fontname="sans-serif"];'
        yield from (f"  n{numbers[key]} [{listed(attributes)}];" for key, attributes in self._nodes.items())
        for (source, target), attributes in self._edges.items():
            yield f"  n{numbers[source]} -> n{numbers[target]} [{listed(attributes)}];"
        yield "}"
