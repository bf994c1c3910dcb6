"""The answers of `size` and `diff`. These types are public, and their fields are the keys of the JSON."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from keepmark.model.answers import Definition
from keepmark.model.evidence import EvidenceKind
from keepmark.model.stack import StackChange

GROUPINGS = ("symbol", "file", "archive", "root", "directory", "namespace", "template", "section")
ORDERS = ("retained", "own")
CHANGE_ORDERS = ("change", "growth", "size")


class RegionUse(NamedTuple):
    name: str
    origin: int
    length: int | None  # None unless a script or a map declares it
    used: int


class Share(NamedTuple):
    """The part of a row that lies in one region."""

    size: int
    retained: int


class Row(NamedTuple):
    name: str
    size: int
    retained: int
    regions: dict[str, Share]
    object: str | None
    aliases: list[str]
    roots: list[str]  # by root: its kinds


class OmittedRows(NamedTuple):
    rows: int
    size: int


class Sizes(NamedTuple):
    evidence: EvidenceKind
    by: str
    region: str | None  # the only one whose bytes are counted
    total: int
    regions: list[RegionUse]
    rows: list[Row]
    omitted: OmittedRows


class BranchKind(StrEnum):
    DIRECTORY = "directory"
    FILE = "file"
    SYMBOL = "symbol"
    TOOLCHAIN = "toolchain"
    ARCHIVE = "archive"
    LINKER = "linker"  # the bytes that belong to no one input


class Branch(NamedTuple):
    name: str
    kind: BranchKind
    size: int  # that of its `children` and of those `omitted`
    children: list["Branch"]  # the largest first
    omitted: OmittedRows


class Tree(NamedTuple):
    """The answer of `size --tree`."""

    evidence: EvidenceKind
    region: str | None  # the only one whose bytes are counted
    root: str  # the project's folder, from which paths start
    total: int
    children: list[Branch]
    omitted: OmittedRows


class Freed(NamedTuple):
    name: str
    size: int
    object: str


class Saving(NamedTuple):
    """The answer of `size --without`."""

    evidence: EvidenceKind
    frees: int
    regions: dict[str, int]  # those bytes by memory region
    names: list[str]  # the definitions in the image that were meant
    absent: list[str]  # what was asked for, and has no bytes in the image
    stays: list[str]  # those of `names` that a mark, a table or a shared section would still keep
    users: list[str]  # what would stay, and must stop referring to them
    rows: list[Freed]  # the largest first
    omitted: OmittedRows


class RangeKind(StrEnum):
    SECTION = "section"
    STORED = "stored"  # the initial contents of a section that runs elsewhere
    HEAP = "heap"
    STACK = "stack"
    GAP = "gap"
    FREE = "free"  # from the last row to the end of its region


class AddressRange(NamedTuple):
    address: int
    size: int
    kind: RangeKind
    name: str | None  # the section, or the symbols that bound a heap or a stack


class RegionMap(NamedTuple):
    name: str | None  # None for the sections that lie in no region
    origin: int
    length: int | None
    used: int
    rows: list[AddressRange]


class Pull(NamedTuple):
    """The edge by which a link reaches definitions that the other lacks."""

    source: str | None  # None where `target` is itself a root
    target: str
    edge: str
    roots: list[str]  # the kinds of root, if the first of the two is one that only this link has
    file: str | None = None  # of the reference, where debug information tells it
    line: int | None = None


class Lone(NamedTuple):
    """A definition that only one of the links keeps."""

    name: str
    symbol: str
    object: str
    size: int
    cause: str  # why the other link lacks it
    via: Pull


class Group(NamedTuple):
    """Definitions with the same `via`, or with the same cause if the optimiser made the difference."""

    is_optimised: bool
    members: int
    size: int
    largest: list[Lone]


class Groups(NamedTuple):
    """All the definitions that only one of the links keeps."""

    members: int
    size: int
    groups: list[Group]
    omitted: int


class Change(NamedTuple):
    name: str
    old: int
    new: int
    symbol: str | None = None  # with `object`, this tells a definition from its namesakes in the new link
    object: str | None = None

    @property
    def delta(self) -> int:
        return self.new - self.old


class RegionChange(NamedTuple):
    """None stands for a link that has no region of this name, or whose evidence does not show it."""

    name: str
    old: int | None
    new: int | None

    @property
    def delta(self) -> int | None:
        return None if self.old is None or self.new is None else self.new - self.old


class FateChange(NamedTuple):
    name: str
    old: Definition | None
    new: Definition


class Excess(NamedTuple):
    """Growth past a limit."""

    name: str
    delta: int
    limit: int


class OmittedChanges(NamedTuple):
    appeared: int
    vanished: int
    changed: int


class Moved(NamedTuple):
    """A definition that takes room in other regions than it did, as when it loses its `const`."""

    name: str
    size: int
    old: list[str]
    new: list[str]


class Diff(NamedTuple):
    evidence: EvidenceKind
    by: str
    region: str | None  # the only one whose bytes the lists count
    total: Change
    regions: list[RegionChange]
    marks: list[FateChange]
    appeared: list[Lone]
    vanished: list[Lone]
    appeared_by_edge: Groups
    vanished_by_edge: Groups
    changed: list[Change]
    omitted: OmittedChanges
    is_across_lto: bool
    exceeded: list[Excess]
    left_out: list[str]  # sentences on what was not compared, such as what only one side shows
    exports_added: list[str]
    exports_removed: list[str]
    unloaded: list[Change]  # in the file's sections that take no room in memory, and so are not in `total`
    stack: list[StackChange] | None = None  # None where depths were not compared
    growth: Mapping[str, int] = {}  # by region; it also counts bytes that went into a hole
    moved: Sequence[Moved] = ()
