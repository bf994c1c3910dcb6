"""`why` as text and JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from keepmark.explain.why import Why
from keepmark.explain.wording import amount_phrase, cut_sentence, reference_phrase
from keepmark.graph.kinds import EDGE_PHRASES
from keepmark.link.facts import base_name
from keepmark.model.answers import Definition, Step
from keepmark.model.fates import Cause, Fate
from keepmark.query.cuts import Cut, Retention
from keepmark.render.documents import definition_json, step_json
from keepmark.render.terminal import counted, printable, styled
from keepmark.render.text import also_called, code_tag, fix_line, place

PHRASES = {edge.label: phrase for edge, phrase in EDGE_PHRASES.items()}
MOST_TWINS = 3
MOST_ALIASES = 3


def why_lines(why: Why) -> Iterator[str]:
    for definition, retention in why.kept:
        yield from _definition_lines(definition)
        yield from _retention_lines(definition, retention, why.collects)
    yield from _other_lines(why.others)


def _other_lines(definitions: Sequence[Definition]) -> Iterator[str]:
    twins: Counter[str | None] = Counter()
    for definition in definitions:
        if definition.cause in (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED) and not definition.marks:
            twins[definition.symbol] += 1
            if twins[definition.symbol] > MOST_TWINS:
                continue
        yield from _definition_lines(definition)
    if hidden := sum(max(count - MOST_TWINS, 0) for count in twins.values()):
        yield f"... and {counted(hidden, 'more losing twin')}; `--format json` lists them all."


def _definition_lines(definition: Definition) -> Iterator[str]:
    marks = f" ({', '.join(definition.marks)})" if definition.marks else ""
    where = place(definition.file or definition.object, definition.line)
    subject = f"{where} `{printable(definition.name)}`{marks} is"
    fate = styled(definition.fate, "green" if definition.fate == Fate.KEPT else "red")
    reason = "" if definition.chain else f": {printable(definition.reason)}"
    yield f"{subject} {fate}{reason} {code_tag(definition.cause)}"
    yield from _chain_lines(definition.chain, definition.reason)
    if lies := _location(definition.address, definition.region):
        is_copied = (definition.load_address, definition.load_region) != (
            definition.address,
            definition.region,
        )
        stored = f", stored {_location(definition.load_address, definition.load_region)}" * is_copied
        yield f"    {styled('lies', 'cyan')} {printable(lies + stored)}"
    if definition.fix:
        yield fix_line(definition.fix)


def _location(address: int | None, region: str | None) -> str:
    return " ".join([f"at {address or 0:#010x}"] * (address is not None) + [f"in {region}"] * bool(region))


def _chain_lines(chain: Sequence[Step], root_phrase: str) -> Iterator[str]:
    for index, step in enumerate(chain):
        name = styled(step.name, "bold") + also_called(step.aliases, MOST_ALIASES)
        told = f"{PHRASES[step.edge]} {name}" if index else f"{name}  ({root_phrase})"
        yield f"    {told}  {styled(base_name(step.object), 'dim')}"


def _retention_lines(definition: Definition, retention: Retention, collects: bool) -> Iterator[str]:
    def labelled(label: str, rest: str) -> str:
        return f"    {styled(label, 'cyan')} {printable(rest)}".rstrip()

    if retention.unavoidable:
        yield labelled("every chain passes:", ", ".join(step.name for step in retention.unavoidable))
    elif retention.unavoidable is not None and len(definition.chain) > 1:
        yield labelled("every chain passes:", "no other step")
    if (
        retention.cut
        and retention.roots is not None
        and len(retention.cut.references) > 1
        and retention.cut.frees
    ):
        yield labelled("cut:", f"Remove all of these; that frees {amount_phrase(retention.cut.frees)}.")
        yield from (f"        {printable(reference_phrase(each))}" for each in retention.cut.references)
    elif retention.cut:
        yield labelled("cut:", cut_sentence(retention.cut))
    elif not collects:
        yield labelled("cut:", "There is none, since this link does not collect unused sections.")
    elif retention.is_complete and len(definition.chain) > 1:
        yield labelled("cut:", "There is none, since a root reaches it with no reference from your own code.")
    if not retention.is_complete:
        missing = "bytes that this frees" if retention.cut else "best cut"
        missing = (
            "steps that every chain passes, and the best cut" if retention.unavoidable is None else missing
        )
        yield "    " + styled(f"`--all` also finds the {missing}.", "dim")
    if retention.roots:
        yield labelled(f"{counted(len(retention.roots), 'root')}:", "")
        for kinds, chain in retention.roots:
            by_way = f" by way of {chain[1].name}" if len(chain) > 2 else ""
            yield _listed(chain[0], f"[{', '.join(kinds)}]{by_way}")
    if retention.referrers:
        yield labelled(f"{counted(len(retention.referrers), 'direct referrer')}:", "")
        yield from (_listed(step, f"[{step.edge}]") for step in retention.referrers)


def _listed(step: Step, remark: str) -> str:
    where = styled(base_name(step.object), "dim")
    return f"        {styled(step.name, 'bold')} {printable(remark)}  {where}"


def why_json(why: Why, suggestions: Sequence[str]) -> dict[str, Any]:
    definitions = list(map(definition_json, why.definitions))
    for definition, (_, retention) in zip(definitions, why.kept, strict=False):
        definition |= {
            "unavoidable": None
            if retention.unavoidable is None
            else [step.name for step in retention.unavoidable],
            "cut": retention.cut and _cut_json(retention.cut),
            "complete": retention.is_complete,
        }
        if retention.roots is not None and retention.referrers is not None:
            definition["roots"] = [
                {"name": chain[0].name, "kinds": kinds, "chain": list(map(step_json, chain))}
                for kinds, chain in retention.roots
            ]
            definition["referrers"] = list(map(step_json, retention.referrers))
    return {"definitions": definitions, "suggestions": list(suggestions)}


def _cut_json(cut: Cut) -> dict[str, Any]:
    return {
        "references": [
            {
                "source": each.source,
                "target": each.target,
                "roots": each.roots,
                "object": each.object,
                "file": each.file,
                "line": each.line,
                "is_optimised": each.is_optimised,
            }
            for each in cut.references
        ],
        "frees": cut.frees and cut.frees.bytes,
        "regions": cut.frees.regions if cut.frees else {},
    }
