"""`why` as text, JSON and DOT."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from keepmark.explain.answers import Definition, Step
from keepmark.explain.cuts import Cut, Hold
from keepmark.explain.why import Why
from keepmark.explain.wording import amount_phrase, cut_sentence, reference_phrase
from keepmark.graph.kinds import Edge
from keepmark.render import documents, text
from keepmark.render.terminal import counted, printable, styled

CUT_COLOUR = "#c62828"


def why_lines(why: Why) -> Iterator[str]:
    for definition, hold in why.kept:
        yield from text.definition_lines(definition)
        yield from _hold_lines(definition, hold)
    yield from text.why_lines(why.others)


def _hold_lines(definition: Definition, hold: Hold) -> Iterator[str]:
    def labelled(label: str, rest: str) -> str:
        return f"    {styled(label, 'cyan')} {printable(rest)}".rstrip()

    if hold.unavoidable:
        yield labelled("every chain passes:", ", ".join(step.name for step in hold.unavoidable))
    elif hold.unavoidable is not None and len(definition.chain) > 1:
        yield labelled("every chain passes:", "no other step")
    if hold.cut and hold.roots is not None and len(hold.cut.references) > 1 and hold.cut.frees:
        yield labelled("cut:", f"Remove all of these; that frees {amount_phrase(hold.cut.frees)}.")
        yield from (f"        {printable(reference_phrase(each))}" for each in hold.cut.references)
    elif hold.cut:
        yield labelled("cut:", cut_sentence(hold.cut))
    elif hold.is_complete and len(definition.chain) > 1:
        yield labelled("cut:", "There is none, since a root reaches it with no reference from your own code.")
    if not hold.is_complete:
        missing = "bytes that this frees" if hold.cut else "best cut"
        missing = "steps that every chain passes, and the best cut" if hold.unavoidable is None else missing
        yield "    " + styled(f"`--all` also finds the {missing}.", "dim")
    if hold.roots:
        yield labelled(f"{counted(len(hold.roots), 'root')}:", "")
        for kinds, chain in hold.roots:
            by_way = f" by way of {chain[1].name}" if len(chain) > 2 else ""
            yield _listed(chain[0], f"[{', '.join(kinds)}]{by_way}")
    if hold.referrers:
        yield labelled(f"{counted(len(hold.referrers), 'direct referrer')}:", "")
        yield from (_listed(step, f"[{step.edge}]") for step in hold.referrers)


def _listed(step: Step, remark: str) -> str:
    where = styled(step.object.rpartition("/")[2], "dim")
    return f"        {styled(step.name, 'bold')} {printable(remark)}  {where}"


def why_json(why: Why, suggestions: Sequence[str]) -> dict[str, Any]:
    fields = documents.why_json(why.definitions, suggestions)
    for definition, (_, hold) in zip(fields["definitions"], why.kept, strict=False):
        definition |= {
            "unavoidable": None if hold.unavoidable is None else [step.name for step in hold.unavoidable],
            "cut": hold.cut and _cut_json(hold.cut),
            "complete": hold.is_complete,
        }
        if hold.roots is not None and hold.referrers is not None:
            definition["roots"] = [
                {"name": chain[0].name, "kinds": kinds, "chain": [step._asdict() for step in chain]}
                for kinds, chain in hold.roots
            ]
            definition["referrers"] = [step._asdict() for step in hold.referrers]
    return fields


def _cut_json(cut: Cut) -> dict[str, Any]:
    return {
        "references": [reference._asdict() for reference in cut.references],
        "frees": cut.frees and cut.frees.bytes,
        "regions": cut.frees.regions if cut.frees else {},
    }


def why_dot(why: Why) -> Iterator[str]:
    """Steps that every chain passes are bold, and the references to cut are red."""
    drawing = _Drawing()
    for definition, hold in why.kept:
        target = definition.chain[-1]
        drawing.add_chain(definition.chain, definition.chain, root=definition.reason)
        for kinds, chain in hold.roots or ():
            drawing.add_chain(chain, [*chain[:-1], target], root=", ".join(kinds))
        for step in hold.referrers or ():
            drawing.add_edge(step, target, step.edge)
        for step in hold.unavoidable or ():
            drawing.node(step)["penwidth"] = "3"
        drawing.node(target).update(style="filled", fillcolor="#dcedc8")
        if hold.cut:
            drawing.mark_cut(hold.cut)
    for lost in why.others:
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
        label = _line(step.name) + _line(step.object.rpartition("/")[2])
        return self._nodes.setdefault((step.name, step.object), {"label": label})

    def add_chain(self, told: Sequence[Step], drawn: Sequence[Step], root: str) -> None:
        """`drawn` is `told` with its last step under the name that was asked for."""
        first = self.node(drawn[0])
        if "peripheries" not in first:
            first.update(peripheries="2", label=first["label"] + _line(root))
        for (source, target), step in zip(pairwise(drawn), told[1:], strict=True):
            self.add_edge(source, target, step.edge)

    def add_edge(self, source: Step, target: Step, kind: str) -> None:
        self.node(source), self.node(target)
        attributes = {} if kind == Edge.REFERENCE.label else {"label": _line(kind), "style": "dashed"}
        self._edges.setdefault(((source.name, source.object), (target.name, target.object)), attributes)

    def mark_cut(self, cut: Cut) -> None:
        wanted = {((each.source, each.object), each.target) for each in cut.references}
        count = len(cut.references)
        label = _line("cut" if count == 1 else f"cut, one of {count:,}")
        label += _line(f"frees {amount_phrase(cut.frees)}") if cut.frees else ""
        for (source, target), attributes in self._edges.items():
            if (source, target[0]) in wanted:
                attributes.update(color=CUT_COLOUR, fontcolor=CUT_COLOUR, penwidth="2", label=label)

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
