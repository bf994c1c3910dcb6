"""A call reaches the real function although `--wrap` names it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from keepmark.demangle import earlier_names
from keepmark.graph.kinds import Edge, Root
from keepmark.link.facts import LTO_OUTPUT
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.policy.model import Policy
from keepmark.query.image import Image
from keepmark.record import codec

if TYPE_CHECKING:
    from keepmark.graph.arrays import Mask

CODE = Code(
    "wrap-bypassed",
    Severity.ERROR,
    "A call reaches the real function although `--wrap` names it.",
    "GNU ld, gold and mold redirect only references that an object leaves undefined, so they miss a call "
    "from the defining file, and one that LTO has bound. No linker sees a call that was inlined. It is an "
    "error if the program reaches the caller other than through a wrapped function. Calls within the "
    "toolchain's libraries are not reported, nor those that the compiler replaced by their result.",
)
CODES = (CODE,)
Call = tuple[int, int, bool]  # the caller, the real function or a clone of it, and whether it was inlined


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    record, catalogue = image.record, image.catalogue
    rows = {symbol: catalogue.winner_named(symbol) for symbol in record.options.get("wrapped", ())}
    real = {
        symbol: _with_clones(image, symbol, row)
        for symbol, row in rows.items()
        if row != NO_ROW and record.file_of(row) not in record.system_files
    }
    if not real:
        return
    calls = _calls(image, real)
    behind = [record.definitions.node[row] for row in rows.values() if row != NO_ROW]
    is_live, is_run = (_reached(image, each) for each in (None, behind)) if calls else ((), ())
    for symbol, found in calls.items():
        for caller, target, is_inlined in found:
            if is_live[caller]:
                finding = _finding(image, symbol, rows[symbol], (caller, target, is_inlined))
                yield finding if is_run[caller] else finding._replace(severity=Severity.NOTE)


def _with_clones(image: Image, symbol: str, row: int) -> set[int]:
    record = image.record
    numbers = (
        each for each in record.names_holding(f"\0{symbol}.") if symbol in earlier_names(record.name(each))
    )
    clones = (each for number in numbers for each in record.rows_named(number))
    return {
        record.definitions.node[each]
        for each in (row, *clones)
        if record.file_of(each) == record.file_of(row)
    }


def _calls(image: Image, real: dict[str, set[int]]) -> dict[str, list[Call]]:
    import numpy as np

    record, edges = image.record, image.record.edges
    symbol_of = {node: symbol for symbol, nodes in real.items() for node in nodes}
    rows = np.flatnonzero(
        np.isin(edges.target, list(symbol_of)) & np.isin(edges.kind, (Edge.REFERENCE, Edge.INLINED))
    )
    calls = [(edges.source[row], edges.target[row], edges.kind[row] == Edge.INLINED) for row in rows.tolist()]
    targets = record.part(codec.TARGETS)
    calls += [
        (caller, node, True) for node, caller in (targets.inlined if targets else ()) if node in symbol_of
    ]
    found: defaultdict[str, dict[int, Call]] = defaultdict(dict)
    for caller, target, is_inlined in calls:
        symbol = symbol_of[target]
        wrapper = image.catalogue.winner_named(f"__wrap_{symbol}")
        is_meant = wrapper == NO_ROW or caller in (*real[symbol], record.definitions.node[wrapper])
        is_meant |= not is_inlined and caller in image.lines.users_of(f"__real_{symbol}")
        # Tables of unwinding or tracing data name every function.
        if not is_meant and (
            record.nodes.definition[caller] != NO_ROW
            or image.catalogue.has(record.nodes.section[caller], Trait.CODE)
        ):
            found[symbol].setdefault(caller, (caller, target, is_inlined))
    return {symbol: list(each.values()) for symbol, each in found.items()}


def _reached(image: Image, behind: list[int] | None) -> "Mask":
    """By node: what is kept or inlined into what is. With `behind`, what runs without passing those nodes."""
    import numpy as np

    from keepmark.graph.edges import Edges, Graph
    from keepmark.graph.mark import mark

    record = image.record
    sources, targets, kinds = (np.asarray(each) for each in record.edges[:3])
    follows = np.asarray(record.edges.followed).astype(bool) | (kinds == Edge.INLINED)
    roots = np.asarray(record.roots.node)
    if behind is not None:
        # A neighbour in the section may be called with no relocation only if it is static.
        is_global = np.append(np.asarray(record.definitions.binding) != Binding.LOCAL, False)[
            np.asarray(record.nodes.definition)
        ]
        follows &= ~np.isin(targets, behind) & ~((kinds == Edge.SAME_SECTION) & is_global[targets])
        roots = np.setdiff1d(roots[np.asarray(record.roots.kind) != Root.NO_GC], behind)
    graph = Graph.of(len(record.nodes.section), Edges.of(sources[follows], targets[follows], Edge.REFERENCE))
    return mark(graph, {Root.ENTRY: roots}).live


def _finding(image: Image, symbol: str, row: int, call: Call) -> Finding:
    record, nodes, (caller, target, is_inlined) = image.record, image.nodes, call
    name, home = image.catalogue.name_of(row), image.catalogue.place(image.catalogue.subject(row))[0]
    home = home or record.files[record.file_of(row)].label
    section = record.nodes.section[caller]
    is_lto = (
        image.catalogue.has(section, Trait.PLACEHOLDER)
        or record.files[record.sections.file[section]].path == LTO_OUTPUT
    )
    if is_lto and nodes.file(caller) != record.file_of(row):
        how = f"LTO {'inlined' if is_inlined else 'bound'} the call before the linker could redirect it"
        fix = f"Compile {home}, and the file of `__wrap_{symbol}`, with `-fno-lto`."
    else:
        how = (
            f"the compiler inlined it within {home}"
            if is_inlined
            else f"both are in {home}, so the reference is not undefined"
        )
        fix = f"Move `{name}` to a file of its own{', and compile that with `-fno-lto`' * is_lto}."
    sites = [] if is_inlined else image.lines.of(caller, target)
    file, line = sites[0][:2] if sites else nodes.source(caller)
    message = f"`{nodes.step(caller).name}` reaches the real `{name}`, and not `__wrap_{symbol}`: {how}"
    return CODE.finding(name, (file or nodes.step(caller).object, line), message, fix)
