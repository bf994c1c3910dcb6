"""One linked image, as its record tells it. Needs no numpy until sizes are asked for."""

from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from keepmark.link.facts import State
from keepmark.model.answers import Load
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause
from keepmark.objects.traits import Trait
from keepmark.query.catalogue import Catalogue, Subject
from keepmark.query.chains import Chains
from keepmark.query.fates import Fates, remoteness
from keepmark.query.inferred import inferred_subjects
from keepmark.query.lines import Lines
from keepmark.query.loading import loaded_by
from keepmark.query.nodes import KeptNodes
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
        self.catalogue = Catalogue(record)
        self.addresses = Addresses(record)
        self.lines = Lines(self.catalogue, self.addresses)
        self.chains = Chains(self.catalogue, self.lines)
        self.nodes = KeptNodes(self.catalogue, self.chains)
        self._fates = Fates(self.catalogue)

    def loss(self, subject: Subject) -> Cause | None:
        """Why it was lost, or None if it was kept."""
        return self._fates.loss(subject)

    def loaded_by(self, file: int) -> list[Load]:
        return loaded_by(self.catalogue, self.nodes, self.lines, file)

    @cached_property
    def sizes(self) -> "SizeTree":
        from keepmark.query.sizes import SizeTree

        return SizeTree(self.catalogue, self.nodes)

    @property
    def left_out(self) -> LeftOut:
        """A version 1 record has none of this."""
        return self.record.part(codec.LEFT_OUT) or LeftOut([], [], [])

    @cached_property
    def placement(self) -> "Placement | None":
        """None unless it is a bare-metal image whose addresses are known."""
        from keepmark.query.placement import Placement, is_bare_metal

        is_known = self.addresses.are_known and is_bare_metal(self.catalogue)
        return Placement(self.catalogue, self.addresses) if is_known else None

    @cached_property
    def marks(self) -> list[Subject]:
        """Every marked definition. An external one counts once, however many objects hold a copy."""
        copies: dict[object, list[Subject]] = {}
        for index, subject in enumerate([*self.catalogue.marked, *inferred_subjects(self.catalogue)]):
            assert subject.marked
            identity = subject.marked.name, self.catalogue.place(subject)
            copies.setdefault(identity if subject.marked.is_external else index, []).append(subject)
        distinct = []
        for each in copies.values():
            # Overloads and instantiations may share a name and a line.
            by_symbol: dict[str | None, Subject] = {}
            for subject in sorted(each, key=lambda subject: remoteness(self.loss(subject))):
                by_symbol.setdefault(subject.marked and subject.marked.symbol, subject)
            distinct += [subject for symbol, subject in by_symbol.items() if symbol or len(by_symbol) == 1]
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
