"""One linked image, as its record tells it. Needs no numpy until sizes are asked for."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from keepmark.link.facts import State
from keepmark.model.answers import Load
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause
from keepmark.objects.traits import Trait
from keepmark.query.chains import Chains
from keepmark.query.fates import Fates, remoteness
from keepmark.query.inferred import inferred_syms
from keepmark.query.lines import Lines
from keepmark.query.loading import loaded_by
from keepmark.query.nodes import KeptNodes
from keepmark.query.symtab import SymbolRef, Symtab
from keepmark.record import codec
from keepmark.record.addresses import Addresses
from keepmark.record.left_out import LeftOut
from keepmark.record.reader import Record

if TYPE_CHECKING:
    from keepmark.query.placement import Placement
    from keepmark.query.sizes import SizeTree


class SectionCounts(NamedTuple):
    kept: int
    lost: int
    unexplained: int


class Image:
    def __init__(self, record: Record, title: str = "the image") -> None:
        """`title` is what messages call it."""
        self.record, self.title = record, title
        self.symtab = Symtab(record)
        self.addresses = Addresses(record)
        self.lines = Lines(self.symtab, self.addresses)
        self.chains = Chains(self.symtab, self.lines)
        self.nodes = KeptNodes(self.symtab, self.chains)
        self._fates = Fates(self.symtab)

    def loss(self, sym: SymbolRef) -> Cause | None:
        """Why it was lost, or None if it was kept."""
        return self._fates.loss(sym)

    def loaded_by(self, file: int) -> list[Load]:
        return loaded_by(self.symtab, self.nodes, self.lines, file)

    @cached_property
    def sizes(self) -> "SizeTree":
        from keepmark.query.sizes import SizeTree

        return SizeTree(self.symtab, self.nodes)

    @property
    def left_out(self) -> LeftOut:
        """A version 1 record has none of this."""
        return self.record.part(codec.LEFT_OUT) or LeftOut([], [], [])

    @cached_property
    def placement(self) -> "Placement | None":
        """None unless it is a bare-metal image whose addresses are known."""
        from keepmark.query.placement import Placement, is_bare_metal

        is_known = self.addresses.are_known and is_bare_metal(self.symtab)
        return Placement(self.symtab, self.addresses) if is_known else None

    @cached_property
    def marks(self) -> list[SymbolRef]:
        """Every marked definition. An external one counts once, however many objects hold a copy."""
        copies: dict[object, list[SymbolRef]] = {}
        for index, sym in enumerate([*self.symtab.marked, *inferred_syms(self.symtab)]):
            assert sym.marked
            identity = sym.marked.name, self.symtab.place(sym)
            copies.setdefault(identity if sym.marked.is_external else index, []).append(sym)
        distinct = []
        for each in copies.values():
            # Overloads and instantiations may share a name and a line.
            by_symbol: dict[str | None, SymbolRef] = {}
            for sym in sorted(each, key=lambda sym: remoteness(self.loss(sym))):
                by_symbol.setdefault(sym.marked and sym.marked.symbol, sym)
            distinct += [sym for symbol, sym in by_symbol.items() if symbol or len(by_symbol) == 1]
        return distinct

    @cached_property
    def section_counts(self) -> SectionCounts:
        """Of the sections that take room in the program, and any other that is unexplained."""
        sections, disputed = self.record.sections, (State.KEPT_UNEXPLAINED, State.LOST_UNEXPLAINED)
        states: Counter[int] = Counter()
        for (state, traits), count in Counter(zip(sections.state, sections.traits, strict=True)).items():
            if traits & Trait.ALLOC or state in disputed:
                states[state] += count
        kept = states[State.KEPT] + states[State.KEPT_UNEXPLAINED]
        lost = states.total() - kept - states[State.NOT_LOADED]
        is_lone = self.record.evidence is EvidenceKind.IMAGE  # so there is no linker to disagree with
        return SectionCounts(kept, lost, 0 if is_lone else sum(states[each] for each in disputed))
