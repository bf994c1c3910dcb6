"""A definition's fate in full: the chain that keeps it, or the reason for its loss and the fix."""

from collections.abc import Iterable

from keepmark.explain.wording import short_path
from keepmark.graph.kinds import ROOT_PHRASES, Edge, Root
from keepmark.link.facts import State
from keepmark.model.answers import Definition, Step
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause, Fate
from keepmark.model.findings import Code, Finding, Severity, Stop
from keepmark.model.fixes import Fix
from keepmark.objects.traits import NO_ROW
from keepmark.query.image import Image
from keepmark.query.symtab import SymbolRef
from keepmark.record import codec


def describe(image: Image, sym: SymbolRef, with_lines: bool = True) -> Definition:
    symtab, record, row = image.symtab, image.record, sym.row
    name, lost = symtab.name(sym), image.loss(sym)
    chain: list[Step] = []
    if lost:
        from keepmark.explain import losses  # with much that a question about a kept name never needs

        diagnosis = losses.diagnose(symtab, sym, lost)
        cause, reason, fix = lost.value, diagnosis.reason, diagnosis.fix.sentence
    else:
        (cause, chain, reason), fix = _keeping(image, row, with_lines), None
    file, line = symtab.place(sym)
    exists, has_section = row != NO_ROW, symtab.has_section(sym)
    has_won = exists and record.definitions.winner[row] in (row, NO_ROW)
    location = image.addresses.of_definition(NO_ROW if lost else row)
    return Definition(
        name=name,
        symbol=record.symbol(row) if exists else None,
        aliases=image.chains.aliases(record.definitions.node[row], name) if has_won else [],
        file=file,
        line=line,
        marks=list(sym.marks),
        fate=Fate.LOST if lost else Fate.KEPT,
        cause=cause,
        chain=chain,
        fix=fix,
        reason=reason,
        object=record.files[sym.file].label,
        section=record.section_name(record.section_of(row)) if has_section else None,
        size=record.definitions.size[row] if has_section else None,
        address=location.address,
        region=location.region,
        load_address=location.load_address,
        load_region=location.load_region,
        exported=image.addresses.is_exported(row),
        target=_target(image, sym),
    )


def _target(image: Image, sym: SymbolRef) -> list[str]:
    symtab, targets = image.symtab, image.record.part(codec.TARGETS)
    if not (targets and sym.unit and symtab.is_function(sym)):
        return []
    options = targets.options_of(sym.file)
    added = [each for each in options if each not in targets.usual]
    replaced = {each.partition("=")[0] for each in added}
    lacking = [
        f"no {each}"
        for each in targets.usual
        if each not in options and each.partition("=")[0] not in replaced
    ]
    attribute = sym.unit.target_of(symtab.name(sym))
    return [*added, *lacking, *[f'target("{attribute}")'] * (attribute is not None)]


def describe_all(image: Image, syms: Iterable[SymbolRef]) -> list[Definition]:
    """Those that were kept come first, and losing twins last."""
    twins = (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED)
    definitions = (describe(image, sym) for sym in syms)
    return sorted(definitions, key=lambda each: (each.fate != Fate.KEPT, each.cause in twins))


def describe_marks(image: Image, with_lines: bool = True) -> list[Definition]:
    if with_lines:
        fetch_lines(image, image.marks)
    return [describe(image, sym, with_lines) for sym in image.marks]


def finding_about(
    image: Image,
    sym: SymbolRef,
    code: Code,
    severity: Severity,
    where: str,
    fix: Fix | str,
    verb: tuple[str, str] = ("lies", "lie"),
) -> Finding:
    """That a kept definition is in the wrong place. Those in one place are shown together."""
    symtab, record = image.symtab, image.record
    name, (file, line) = symtab.name(sym), symtab.place(sym)
    place = file or record.files[sym.file].label, line
    return code.finding(name, place, f"`{name}` {verb[0]} in {where}", fix)._replace(
        severity=severity,
        group=f"definitions {verb[1]} in {where}",
        section=record.section_name(record.section_of(sym.row)),
    )


def fetch_lines(image: Image, syms: Iterable[SymbolRef]) -> None:
    """Call it before describing many, so that one look-up serves all their chains."""
    nodes = image.record.definitions.node
    image.chains.fetch_lines(nodes[each.row] for each in syms if image.loss(each) is None)


def stops(chain: Iterable[Step]) -> tuple[Stop, ...]:
    """A chain as a finding carries it, with the lines that a reader can open."""
    return tuple(
        Stop(step.name, None, None)
        if step.file and short_path(step.file) != step.file
        else Stop(step.name, step.file, step.line)
        for step in chain
    )


def _keeping(image: Image, row: int, with_lines: bool) -> tuple[str, list[Step], str]:
    """The cause, the chain, and the phrase for the chain's root."""
    record = image.record
    if record.sections.state[record.section_of(row)] == State.KEPT_UNEXPLAINED:
        reason = f"{record.linker.title} kept it, and keepmark's model finds no reason"
        if record.evidence is EvidenceKind.IMAGE:
            reason = "keepmark cannot read the references in this architecture's code"
        return Cause.UNEXPLAINED.value, [], reason
    chain = image.chains.to(row, with_lines)
    cause, reason = rooting(image, record.definitions.node[row], chain)
    return cause, chain, reason


def rooting(image: Image, node: int, chain: list[Step]) -> tuple[str, str]:
    """The cause that keeps a node, and the phrase for its chain's root."""
    root = Root.RETAIN if image.chains.is_anchored(node) else image.chains.root_of(node)
    is_by_bounds = any(step.edge == Edge.START_STOP.label for step in chain)
    return (Root.START_STOP if is_by_bounds else root).label, ROOT_PHRASES[root]
