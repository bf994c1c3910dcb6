"""What `why` answers for besides definitions: imports, input files and addresses."""

import os
from collections.abc import Collection, Iterator

from keepmark.explain.definitions import rooting
from keepmark.graph.chain import path_to
from keepmark.graph.kinds import NO_NODE, UNREACHED, Edge
from keepmark.hosts import normal_path
from keepmark.link.facts import base_name
from keepmark.link.formats import FORMATS
from keepmark.model.answers import Definition, Step
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause, Fate
from keepmark.objects.traits import NO_ROW
from keepmark.query import lookup
from keepmark.query.cuts import CutSearch, Retention
from keepmark.query.image import Image
from keepmark.record import codec

UNKNOWN_LIBRARY = "a shared library"
MOST_NAMED = 3


def knows_every_provider(image: Image) -> bool:
    """An ELF program's table of imports also lists the weak references that nothing met."""
    record = image.record
    is_program = record.format == "elf" and not record.options.get("shared")
    return is_program and record.evidence == EvidenceKind.WATCHED and record.part(codec.PROVIDERS) is not None


def imports(image: Image, name: str) -> Iterator[tuple[str, str]]:
    """Each imported symbol that `name` means, with its library. A library's name means all of its own."""
    record = image.record
    providers = record.part(codec.PROVIDERS) or {}
    libraries = dict.fromkeys(
        () if knows_every_provider(image) else record.footprint.imports, UNKNOWN_LIBRARY
    )
    libraries |= {symbol: library for library, symbols in providers.items() for symbol in symbols}
    if FORMATS[record.format].imports_what_is_undefined and record.evidence == EvidenceKind.WATCHED:
        symbols = image.symtab.symbol_prefix + name, name
        libraries |= {symbol: UNKNOWN_LIBRARY for symbol in symbols if image.lines.users_of(symbol)}
    # To demangle every import would take longer than the rest of the question.
    words = lookup.sure_words(name)
    for symbol, library in libraries.items():
        if name != os.path.basename(library):
            if not all(word in symbol for word in words):
                continue
            readable = image.symtab.readable(symbol)
            if not (lookup.fits(name, symbol, readable) or readable.endswith("::" + name)):
                continue
        if image.symtab.winner_named(symbol) == NO_ROW:
            yield symbol, library


def describe_import(image: Image, symbol: str, library: str, search: CutSearch, in_full: bool) -> Definition:
    name, spelt = image.symtab.readable(symbol), spelling(image, symbol)
    everyone = image.lines.users_of(spelt)
    live = [node for node in everyone if image.record.nodes.cause[node] != UNREACHED]
    answer = _blank("import", name, library)._replace(symbol=symbol)
    if not live:
        if everyone and symbol not in image.record.footprint.imports:
            reason = f"only code that was collected refers to it: {named(image, everyone)}"
            return answer._replace(fate=Fate.LOST, cause=Cause.UNREFERENCED.value, reason=reason)
        reason = "the image imports it, and the record shows no reference to it from kept code or data"
        return answer._replace(reason=reason)
    nearest = nearest_of(image, live)
    image.lines.fetch((node, spelt) for node in (live if in_full else [nearest]))
    last = Step(name, [], Edge.REFERENCE.label, library).at(image.lines.of(nearest, spelt))
    answer = _kept(image, answer, nearest, search.of_all((), live, spelt), last)
    if in_full:
        steps = (image.nodes.step(node, Edge.REFERENCE).at(image.lines.of(node, spelt)) for node in live)
        answer = answer._replace(roots=[], referrers=list(steps))
    return answer


def input_files(image: Image, name: str) -> dict[tuple[str, str], list[int]]:
    """By kind and label, the rows of each object or archive that `name` means."""

    def is_meant(*paths: str | None) -> bool:
        wanted = normal_path(name)
        return any(f"/{normal_path(path)}".endswith(f"/{wanted}") or path == whole for path in paths if path)

    found: dict[tuple[str, str], list[int]] = {}
    whole = normal_path(os.path.abspath(name))
    for row, file in enumerate(image.record.files):
        sources = (unit.source for unit in image.symtab.units.get(row, ()))
        if file.member is not None and is_meant(file.path):
            found.setdefault(("archive", file.path), []).append(row)
        elif is_meant(file.label, file.member, *sources):
            found.setdefault(("object", file.label), []).append(row)
    return found


def describe_input(
    image: Image, kind: str, label: str, rows: list[int], search: CutSearch, in_full: bool
) -> Definition:
    import numpy as np

    from keepmark.record.kept import node_files

    record, answer = image.record, _blank(kind, base_name(label), label)
    if not any(record.files[row].is_loaded for row in rows):
        reason = (
            f"nothing needed {'any member' if kind == 'archive' else 'what it defines'}, so none was loaded"
        )
        return answer._replace(fate=Fate.LOST, cause=Cause.MEMBER_NOT_LOADED.value, reason=reason, size=0)
    loaded = (row for row in rows if record.files[row].is_loaded)
    answer = answer._replace(loaded_by=image.loaded_by(min(loaded, key=lambda row: record.files[row].order)))
    takes_room = np.asarray(record.nodes.weight) > 0
    nodes = np.flatnonzero(np.isin(node_files(record), rows) & takes_room).tolist()
    answer = answer._replace(size=image.nodes.weight(nodes))
    if not nodes:
        reason = "it was loaded, and none of its bytes are in the image"
        return answer._replace(fate=Fate.LOST, cause=Cause.UNREFERENCED.value, reason=reason)
    if not (reached := [node for node in nodes if record.nodes.cause[node] != UNREACHED]):
        return answer._replace(reason=f"{record.linker.title} kept it, and keepmark's model finds no reason")
    answer = _kept(image, answer, nearest_of(image, reached), search.of_all(reached))
    return answer._replace(roots=[], referrers=search.entering(reached)) if in_full else answer


def own_root(image: Image, kind: str, label: str, rows: list[int]) -> str | None:
    """A note on what no cut can free: the roots in an object that is always loaded."""
    if kind != "object" or image.record.files[rows[0]].member is not None:
        return None
    weights = image.record.nodes.weight
    roots = [node for node in image.nodes.roots if weights[node] and image.nodes.file(node) in rows]
    if not roots:
        return None
    return f"{base_name(label)} holds roots, which stay as long as it is linked: {named(image, roots)}."


def definition_at(image: Image, address: int) -> tuple[int, int] | None:
    """The row of the smallest definition that holds an address, and how far into it that lies."""
    import numpy as np

    record = image.record
    if (table := record.part(codec.ADDRESSES)) is None or address >> 64:
        return None
    past = np.uint64(address) - np.asarray(table.address).astype(np.uint64)  # wraps for those above it
    sizes = np.asarray(record.nodes.size)[np.asarray(record.definitions.node)].astype(np.uint64)
    rows = np.flatnonzero((np.asarray(table.output) >= 0) & (past < sizes))
    if not len(rows):
        return None
    row = int(rows[np.argmin(sizes[rows])])
    return row, int(past[row])


def named(image: Image, nodes: Collection[int]) -> str:
    names = list(dict.fromkeys(f"`{image.nodes.step(node).name}`" for node in nodes))
    return ", ".join(names[:MOST_NAMED]) + f" and {len(names) - MOST_NAMED:,} more" * (
        len(names) > MOST_NAMED
    )


def spelling(image: Image, symbol: str) -> str:
    """How an object spells a reference that reaches the symbol itself."""
    return f"__real_{symbol}" if symbol in image.record.options.get("wrapped", ()) else symbol


def _blank(kind: str, name: str, home: str) -> Definition:
    return Definition(
        name,
        None,
        [],
        None,
        None,
        [],
        Fate.KEPT,
        Cause.UNEXPLAINED.value,
        [],
        None,
        "",
        home,
        None,
        None,
        kind=kind,
    )


def nearest_of(image: Image, nodes: list[int]) -> int:
    """The one that the first kind of root reaches in the fewest steps, by references alone if any is."""
    calls = image.chains.calls
    tree = calls.tree_for(nodes)
    known = {NO_NODE: (False, 0)}  # whether a node's chain passes a mere neighbour, and its length

    def distance(node: int) -> tuple[bool, int, int]:
        path = path_to(node, tree.parent, known)
        is_indirect, length = known[tree.parent[path[0]]]
        for each in path:
            known[each] = is_indirect, length = is_indirect or calls.shares_section(each, tree), length + 1
        return is_indirect, tree.cause[node], length

    return min(nodes, key=distance)


def _kept(image: Image, answer: Definition, node: int, retention: Retention, *more: Step) -> Definition:
    chain = [*image.chains.told(image.chains.stops_to(node)), *more]
    cause, reason = rooting(image, node, chain)
    return answer._replace(
        cause=cause, reason=reason, chain=chain, cut=retention.cut, complete=retention.complete
    )
