"""Walks of the reference graph: what a function reaches, and who reaches it."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np

from keepmark.graph.edges import Edges, Graph
from keepmark.graph.kinds import UNREACHED, Edge, Root
from keepmark.graph.mark import mark
from keepmark.objects.traits import Binding, Trait
from keepmark.query.items import Atom, LinkedImage

KEEPING = [each for each in Edge if each not in (Edge.ROOT, Edge.INLINED)]


def is_live(atom: Atom) -> bool:
    return atom.image.record.nodes.cause[atom.node] != UNREACHED


def own_users(starts: Iterable[Atom], barriers: Collection[Atom] = ()) -> list[Atom]:
    """The nearest of the project's own atoms on every way back from these, by ways that pass no barrier."""
    waiting, found = list(starts), list[Atom]()
    seen = set(waiting)
    for atom in waiting:
        for referrer in atom.referrers(*KEEPING):
            if referrer not in seen and referrer not in barriers:
                seen.add(referrer)
                # An unnamed section only leads on to the functions that lie in it.
                is_user = referrer.is_editable and (referrer.symbols or not _pieces(referrer))
                (found if is_user else waiting).append(referrer)
    return found


def running(image: LinkedImage, avoiding: Collection[Atom] | None = None) -> Callable[[Atom], bool]:
    """A test for what is kept, or inlined into what is.

    With `avoiding`, for what runs without passing those.
    """
    record = image.record
    sources, targets, kinds = (np.asarray(each) for each in record.edges[:3])
    follows = np.asarray(record.edges.followed).astype(bool) | (kinds == Edge.INLINED)
    roots = np.asarray(record.roots.node)
    if avoiding is not None:
        avoided = [each.node for each in avoiding]
        # A neighbour in the section may be called with no relocation only if it is static.
        is_global = np.append(np.asarray(record.definitions.binding) != Binding.LOCAL, False)
        is_global = is_global[np.asarray(record.nodes.definition)]
        follows &= ~np.isin(targets, avoided) & ~((kinds == Edge.SAME_SECTION) & is_global[targets])
        roots = np.setdiff1d(roots[np.asarray(record.roots.kind) != Root.NO_GC], avoided)
    graph = Graph.of(len(record.nodes.section), Edges.of(sources[follows], targets[follows], Edge.REFERENCE))
    live = mark(graph, {Root.ENTRY: roots}).live
    return lambda atom: bool(live[atom.node])


def escapes(start: Atom, is_inside: Callable[[Atom], bool]) -> Iterator[tuple[list[Atom], bool]]:
    """The shortest path to each first atom that is not inside, and whether all of its steps are certain."""
    parents = {start: start}
    certain, doubtful = deque([start]), deque[Atom]()
    postponed: list[tuple[Atom, Atom]] = []
    for queue in (certain, doubtful):
        for atom, neighbour in postponed[:] if queue is doubtful else ():
            if parents.setdefault(neighbour, atom) is atom:
                queue.append(neighbour)
        while queue:
            atom = queue.popleft()
            if not is_inside(atom):
                path = [atom]
                while path[-1] != start:
                    path.append(parents[path[-1]])
                yield path[::-1], queue is certain
                continue
            # A script's symbol is only a number.
            found = [each for each in atom.targets() if not each.section.has(Trait.SYNTHETIC)]
            statics = _statics_beside(atom)
            if queue is doubtful or _is_only_caller(atom, statics):
                found += statics
            else:
                postponed += ((atom, each) for each in statics)
            for each in found:
                if each not in parents:
                    parents[each] = atom
                    queue.append(each)


def _pieces(atom: Atom) -> list[Atom]:
    """The named atoms of its section."""
    return Atom(atom.image, atom.section.row).targets(Edge.SAME_SECTION)


def _statics_beside(atom: Atom) -> list[Atom]:
    """A call to a static function in the same section leaves no relocation, so any of them may be called."""
    if not atom.section.has(Trait.CODE) or atom.image.is_lone:
        return []
    beside = [Atom(atom.image, atom.section.row), *_pieces(atom)]
    return [each for each in beside if each != atom and all(s.binding == Binding.LOCAL for s in each.symbols)]


def _is_only_caller(atom: Atom, statics: list[Atom]) -> bool:
    """Whether nothing else in its section can be the reason why the statics were emitted."""
    return all(each in statics and not each.referrers() for each in _pieces(atom) if each != atom)
