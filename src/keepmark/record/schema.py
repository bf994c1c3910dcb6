"""What a record holds. `codec` gives each field its stored name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from keepmark.link.facts import InputFile, Linker
from keepmark.link.script.sources import Source
from keepmark.model.evidence import EvidenceKind
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects.contents import Format
from keepmark.record.footprint import Footprint

Column: TypeAlias = Sequence[int]


class SectionTable(NamedTuple):
    file: Column
    name: Column  # an offset into `section_names`
    size: Column
    traits: Column
    type: Column
    flags: Column
    alignment: Column
    group: Column
    linked: Column
    is_duplicate: Column
    # What the linker did:
    state: Column
    folded_into: Column
    output: Column  # a row of the footprint's outputs, or NO_ROW


class NodeTable(NamedTuple):
    section: Column
    size: Column
    definition: Column
    # What the linker did:
    cause: Column
    parent: Column
    edge: Column
    weight: Column  # its bytes in the image


class DefinitionTable(NamedTuple):
    name: Column
    file: Column
    node: Column
    size: Column
    binding: Column
    kind: Column
    source: Column
    position: Column
    winner: Column
    by_name: Column  # the rows, sorted by name number


class NameTable(NamedTuple):
    offset: Column  # into `name_text`
    traits: Column
    winner: Column


class EdgeTable(NamedTuple):
    source: Column
    target: Column
    kind: Column
    followed: Column  # by this linker


class RootTable(NamedTuple):
    node: Column
    kind: Column


class ReferrerTable(NamedTuple):
    """The followed edges between kept nodes. The node after the last has an edge to each root."""

    first_referrer: Column  # by node, and one more: where its rows in the next two columns start
    referrer: Column
    kind: Column
    first_child: Column  # likewise, for the nodes whose `parent` it is
    child: Column


class LoadTable(NamedTuple):
    """Why each file was loaded, indexed like `ReferrerTable`. The file after the last is the link."""

    first_referrer: Column  # by file, and one more: where its needs start in the next four columns
    referrer: Column  # the file that needs it
    kind: Column
    source: Column  # the node that refers, if that is the user's and known; or NO_NODE
    definition: Column  # the one that is needed, or NO_ROW
    first_child: Column  # by file: the members whose `first_need` is its own
    child: Column
    first_need: Column  # by file: the need that ends a shortest chain to it, or NO_ROW
    needed: Column  # the nodes of members that some file needs
    first_held: Column  # by file: the edges of `ReferrerTable` that exist only because it is loaded
    held_source: Column
    held_target: Column


class OverheadTable(NamedTuple):
    """In order of file: its estimated part in the bytes of an output section that belong to no node."""

    file: Column
    output: Column
    size: Column


class NodeOverheadTable(NamedTuple):
    """In order of node: the padding, unwind data and dynamic relocations that go when it does."""

    node: Column
    output: Column
    size: Column


class AddressTable(NamedTuple):
    """By definition, from the image's symbol table."""

    address: Column
    output: Column  # a row of the footprint's outputs, ABSOLUTE, or NO_ROW if the address is not known
    exported: Column | None = None
    blank: Column | None = None  # it is writable, and stored as zeros; only in a static ELF image


class SiteTable(NamedTuple):
    """The relocations of kept nodes in files with debug information, in order of source."""

    source: Column
    target: Column
    offset: Column  # in the source's section
    has_lines: Column  # by file
    piece_start: Column  # where in its section each node starts that is not a whole section
    dropped_code_size: Column  # one number: the size of the largest code section that was dropped


class NameUseTable(NamedTuple):
    """The relocations against names that are imported, undefined or wrapped, in order of name."""

    name: Column
    source: Column  # kept or not
    offset: Column


class CallTable(NamedTuple):
    """Chains that follow the references within sections too. The cache holds this, and a record does not."""

    # By node, as in `NodeTable`:
    cause: Column
    parent: Column
    edge: Column
    # The references that only the image's code shows, in order of target:
    source: Column
    target: Column
    offset: Column  # in the source's section


class ImageStamp(NamedTuple):
    """The image as the link left it. A failed link may have left none, and then all is zero."""

    size: int
    modified: int  # in nanoseconds
    fingerprint: str
    # A version 1 record lacks these.
    sections: Mapping[str, str] = {}  # a digest of each ELF section's bytes
    symbols: tuple[int, int] | None = None  # their count, and a digest
    exports: str = ""  # a digest
    build_id: str = ""
    identity: str = ""  # of the file
    patched_fingerprint: str = ""  # as the watched build left it, if that patched it


class BoundUnit(NamedTuple):
    """A unit, as part of one input file."""

    file: int
    unit: Unit
    rows: list[int]  # for each of its marked definitions, the row in `definitions`, or NO_ROW


class Header(NamedTuple):
    written_by: str  # keepmark's version
    format: Format
    linker: Linker
    image: ImageStamp
    directory: str
    files: list[InputFile]
    system_files: list[int]
    has_folded_code: bool
    footprint: Footprint
    findings: list[Finding]
    options: Any  # as `codec.OPTIONS` stores those of this format
    scripts: list[Source]
    compiled: list[BoundUnit]
    evidence: EvidenceKind = EvidenceKind.WATCHED
