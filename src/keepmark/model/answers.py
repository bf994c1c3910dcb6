"""The answers of `why`. These types are public, and their fields are the keys of its JSON."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Fate


class Frame(NamedTuple):
    function: str
    file: str
    line: int


class Site(NamedTuple):
    """One place in the source that makes a reference."""

    file: str  # of the innermost frame that is not in a system header, if any is
    line: int
    frames: list[Frame]  # innermost first; each was inlined into the next


class Step(NamedTuple):
    name: str
    aliases: list[str]
    edge: str  # how the step before keeps this one; `root` for the first
    object: str
    # Of the reference that leads to it: the first of `sites`
    file: str | None = None
    line: int | None = None
    sites: Sequence[Site] = ()

    def at(self, sites: Sequence[Site]) -> "Step":
        return self._replace(file=sites[0].file, line=sites[0].line, sites=sites) if sites else self


class Reference(NamedTuple):
    """An edge to remove. With no `source`, it is what makes `target` a root."""

    source: str | None
    target: str
    roots: list[str]  # the kinds of that root
    object: str
    file: str | None
    line: int | None
    is_optimised: bool = False  # by LTO, so the reference may stand in code that was inlined into `source`
    sites: Sequence[Site] = ()  # with none, `file` and `line` are where `source` is defined


class Cut(NamedTuple):
    references: list[Reference]  # all of them must go
    frees: int | None  # None where the search was left to `--all`
    regions: dict[str, int]  # those bytes by memory region


class Load(NamedTuple):
    """One step of the chain by which an archive's member was loaded."""

    member: str
    need: str  # `reference`, or what else asked for it
    symbol: str | None  # the name that it was loaded for
    by: str | None  # the object that refers to that name
    source: str | None = None  # the definition there that does, if it is the user's
    file: str | None = None
    line: int | None = None


class Rooted(NamedTuple):
    name: str
    kinds: list[str]
    chain: list[Step]


class Definition(NamedTuple):
    name: str
    symbol: str | None
    aliases: list[str]
    file: str | None
    line: int | None
    marks: list[str]
    fate: Fate
    cause: str
    chain: list[Step]
    fix: str | None
    reason: str
    object: str
    section: str | None
    size: int | None
    address: int | None = None
    region: str | None = None
    load_address: int | None = None
    load_region: str | None = None
    exported: bool | None = None
    target: Sequence[str] = ()  # of a function: how its target differs from that of most of the program
    kind: str = "definition"  # `why` also answers for an "import", an "object" and an "archive"
    loaded_by: Sequence[Load] = ()  # `why` adds this, for what lies in a member that was loaded
    # `why` adds these to a definition that has a chain.
    unavoidable: list[str] | None = None  # None where the search was left to `--all`
    cut: Cut | None = None
    complete: bool | None = None
    roots: list[Rooted] | None = None
    referrers: list[Step] | None = None  # each with its edge to the definition
    # `why` adds these to one function of a firmware.
    frame: int | None = None  # the bytes of stack that it takes for itself
    is_frame_exact: bool | None = None  # If not, as with `alloca`, that is a floor.


class Why(list[Definition]):
    """The definitions that a name means: those that were kept first, and losing twins last."""

    def __init__(
        self,
        definitions: Iterable[Definition],
        evidence: EvidenceKind,
        suggestions: list[str],
        notes: list[str],
        site: Site | None = None,
    ) -> None:
        super().__init__(definitions)
        self.evidence, self.suggestions, self.notes = evidence, suggestions, notes
        self.site = site  # of an address that was asked about

    @property
    def definitions(self) -> list[Definition]:
        return list(self)
