"""`why` as text and JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from keepmark.explain.toolchain import UNASKED
from keepmark.explain.why import NO_CUT, NO_GC
from keepmark.explain.wording import (
    MOST_REFERENCES,
    cut_lines,
    in_bytes,
    load_phrase,
    short_path,
    sites_phrase,
)
from keepmark.graph.kinds import EDGE_PHRASES, Root
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Definition, Load, Step, Why
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause, Fate
from keepmark.render.documents import definition_json, site_json, step_json
from keepmark.render.terminal import counted, printable, styled
from keepmark.render.text import also_called, code_tag, fix_line, place

PHRASES = {edge.label: phrase for edge, phrase in EDGE_PHRASES.items()}
MOST_TWINS = 3
MOST_ALIASES = 3


def why_lines(why: Why) -> Iterator[str]:
    for definition in why:
        if why.evidence is EvidenceKind.IMAGE and definition.file:
            definition = definition._replace(file=short_path(definition.file))
        if definition.chain:
            yield from _definition_lines(definition)
            yield from _retention_lines(definition, NO_GC not in why.notes)
    yield from _other_lines([definition for definition in why if not definition.chain])
    yield from (f"{styled('note:', 'cyan')} {printable(note)}" for note in why.notes)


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
    home = base_name(definition.object) if ".rcgu.o" in definition.object else definition.object
    where = place(definition.file or home, definition.line)
    sym = f"{where} `{printable(definition.name)}`{marks} is"
    is_kept = definition.fate == Fate.KEPT
    fate = styled(
        "imported" if is_kept and definition.kind == "import" else definition.fate,
        "green" if is_kept else "red",
    )
    if definition.reason == UNASKED:
        fate = "not in the image"
    if definition.cause == Root.EXPORTED.label and definition.exported is False:
        fate += " for an export's sake, and is not itself exported"
    if is_kept and definition.kind in ("object", "archive"):
        fate += f", with {in_bytes(definition.size or 0)} in the image"
    reason = "" if definition.chain else f": {printable(definition.reason)}"
    yield f"{sym} {fate}{reason} {code_tag(definition.cause)}"
    yield from _chain_lines(definition.chain, definition.reason, None if definition.roots is not None else 1)
    for index, load in enumerate(() if _chain_says_all(definition) else definition.loaded_by):
        yield f"    {styled('      ' if index else 'loaded', 'cyan')} {printable(load_phrase(load))}"
    if lies := _location(definition.address, definition.region):
        is_copied = (definition.load_address, definition.load_region) != (
            definition.address,
            definition.region,
        )
        stored = f", stored {_location(definition.load_address, definition.load_region)}" * is_copied
        yield f"    {styled('lies', 'cyan')} {printable(lies + stored)}"
    if definition.frame is not None:
        amount = "at least " * (not definition.is_frame_exact) + in_bytes(definition.frame)
        yield f"    {styled('frame', 'cyan')} {amount} of stack"
    if definition.target:
        target = printable(", ".join(definition.target))
        yield f"    {styled('compiled with', 'cyan')} {target}, unlike most of the program"
    if definition.fix:
        yield fix_line(definition.fix)


def _chain_says_all(definition: Definition) -> bool:
    """References from the entry point load members as they go, so how is left to `--all`."""
    is_plain = definition.kind == "definition" and definition.cause == Root.ENTRY.label
    return (
        is_plain and definition.roots is None and all(each.need != "option" for each in definition.loaded_by)
    )


def _location(address: int | None, region: str | None) -> str:
    return " ".join([f"at {address or 0:#010x}"] * (address is not None) + [f"in {region}"] * bool(region))


def _chain_lines(chain: Sequence[Step], root_phrase: str, most_lines: int | None) -> Iterator[str]:
    for index, step in enumerate(chain):
        name = styled(step.name, "bold") + also_called(step.aliases, MOST_ALIASES)
        told = f"{PHRASES[step.edge]} {name}" if index else f"{name}  ({root_phrase})"
        yield f"    {told}  {styled(base_name(step.object), 'dim')}{_lines_of(step, 'from', most_lines)}"


def _lines_of(step: Step, word: str, most: int | None) -> str:
    return printable(f"  {word} {sites_phrase(step.sites, most)}") if step.sites else ""


def _retention_lines(kept: Definition, collects: bool) -> Iterator[str]:
    def labelled(label: str, rest: str) -> str:
        return f"    {styled(label, 'cyan')} {printable(rest)}".rstrip()

    if kept.unavoidable:
        yield labelled("every chain passes:", ", ".join(kept.unavoidable))
    elif kept.unavoidable is not None and len(kept.chain) > 1:
        yield labelled("every chain passes:", "no other step")
    if kept.cut:
        sentence, *references = cut_lines(kept.cut, MOST_REFERENCES if kept.roots is None else None)
        yield labelled("cut:", sentence)
        yield from (f"        {printable(each)}" for each in references)
    elif collects and kept.complete and len(kept.chain) > 1:
        yield labelled("cut:", NO_CUT)
    if not kept.complete:
        missing = "bytes that this frees" if kept.cut else "best cut"
        missing = (
            "steps that every chain passes, and the best cut"
            if kept.unavoidable is None and kept.kind == "definition"
            else missing
        )
        yield "    " + styled(f"`--all` also finds the {missing}.", "dim")
    if kept.roots:
        yield labelled(f"{counted(len(kept.roots), 'root')}:", "")
        for _, kinds, chain in kept.roots:
            by_way = f" by way of {chain[1].name}" if len(chain) > 2 else ""
            yield _listed(chain[0], f"[{', '.join(kinds)}]{by_way}")
    if kept.referrers:
        yield labelled(f"{counted(len(kept.referrers), 'direct referrer')}:", "")
        yield from (_listed(step, f"[{step.edge}]") + _lines_of(step, "at", None) for step in kept.referrers)


def _listed(step: Step, remark: str) -> str:
    where = styled(base_name(step.object), "dim")
    return f"        {styled(step.name, 'bold')} {printable(remark)}  {where}"


def why_json(why: Why) -> dict[str, Any]:
    return {
        "definitions": list(map(_answer_json, why)),
        "suggestions": why.suggestions,
        "notes": why.notes,
        "site": why.site and site_json(why.site),
    }


def _answer_json(definition: Definition) -> dict[str, Any]:
    fields = definition_json(definition) | {"kind": definition.kind}
    fields["loaded_by"] = list(map(_load_json, definition.loaded_by))
    if definition.chain:
        fields |= {
            "unavoidable": definition.unavoidable,
            "cut": definition.cut and _cut_json(definition.cut),
            "complete": definition.complete,
            "frame": definition.frame,
            "is_frame_exact": definition.is_frame_exact,
        }
    if definition.roots is not None and definition.referrers is not None:
        fields["roots"] = [
            {"name": name, "kinds": kinds, "chain": list(map(step_json, chain))}
            for name, kinds, chain in definition.roots
        ]
        fields["referrers"] = list(map(step_json, definition.referrers))
    return fields


def _load_json(load: Load) -> dict[str, Any]:
    return {
        "member": load.member,
        "need": load.need,
        "symbol": load.symbol,
        "by": load.by,
        "source": load.source,
        "file": load.file,
        "line": load.line,
    }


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
                "sites": list(map(site_json, each.sites)),
            }
            for each in cut.references
        ],
        "frees": cut.frees,
        "regions": cut.regions,
    }
