"""The parts of findings that several rules share, made from items."""

from collections.abc import Sequence

from keepmark.explain.definitions import stops
from keepmark.explain.losses import diagnose
from keepmark.graph.kinds import Edge
from keepmark.model.findings import Stop
from keepmark.model.fixes import Diagnosis
from keepmark.query.items import Atom, Symbol

MOST_NAMED = 4


def diagnosis_of(symbol: Symbol) -> Diagnosis:
    """Why a lost symbol was lost, and the fix."""
    assert symbol.loss
    return diagnose(symbol.image.symtab, symbol.sym, symbol.loss)


def chain_along(path: Sequence[Atom]) -> tuple[Stop, ...]:
    return stops(path[0].image.chains.told([(each.node, Edge.REFERENCE) for each in path]))


def and_more(names: Sequence[str], most: int = MOST_NAMED) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
