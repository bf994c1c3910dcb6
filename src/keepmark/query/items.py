"""An image as rules see it: symbols, sections, objects and the references between them.

Each item is a small view that reads the record only when it is asked something, so a rule pays for what it
uses and never learns how the record is stored. Needs no numpy until a question is about the whole link.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from keepmark.graph.kinds import Edge, Root
from keepmark.hosts import as_text, relative_path
from keepmark.link.facts import LINKER_FILE, LTO_OUTPUT, Linker, NameTrait, State, base_name
from keepmark.link.script.model import Pattern, Script
from keepmark.link.script.model import Place as ScriptLine
from keepmark.link.script.sources import Role
from keepmark.model.answers import Load, Site
from keepmark.model.evidence import EvidenceKind, ImageFacts
from keepmark.model.failures import Failure
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding, Place
from keepmark.model.units import Marked, Unit
from keepmark.objects.contents import open_contents
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.query import lookup
from keepmark.query.image import Image
from keepmark.query.symtab import SymbolRef, locations, shown_path
from keepmark.record import codec
from keepmark.record.container import SUFFIX
from keepmark.record.footprint import Output, Region
from keepmark.record.reader import Record
from keepmark.record.targets import Targets

if TYPE_CHECKING:
    from keepmark.graph.edges import Graph
    from keepmark.query.tables import Tables


@dataclass(frozen=True)
class Object:
    """An input of the link: an object file, or one member of an archive."""

    image: "LinkedImage" = field(repr=False)
    row: int

    @property
    def path(self) -> str:
        """Of a member, this is its archive."""
        return self.image.record.files[self.row].path

    @property
    def member(self) -> str | None:
        return self.image.record.files[self.row].member

    @property
    def label(self) -> str:
        return self.image.record.files[self.row].label

    @property
    def name(self) -> str:
        """Its label without the folders."""
        return base_name(self.label)

    @property
    def order(self) -> int:
        return self.image.record.files[self.row].order

    @property
    def is_loaded(self) -> bool:
        return self.image.record.files[self.row].is_loaded

    @property
    def is_own(self) -> bool:
        """Whether the project gave it to the link, and not the toolchain or the machine."""
        return self.row not in self.image.record.system_files

    @property
    def is_library(self) -> bool:
        return self.image.record.is_library(self.row)

    @property
    def units(self) -> Sequence[Unit]:
        """The watched compiles that made it. There are several after `ld -r`."""
        return self.image.symtab.units.get(self.row, ())

    @property
    def source(self) -> str | None:
        return shown_path(self.units[0].source, self.units[0].directory) if self.units else None

    @property
    def locations(self) -> list[str]:
        """Its sources where they are known, and otherwise the object or archive itself."""
        return locations(self.image.symtab, self.row)

    @property
    def is_located(self) -> bool:
        """Whether its directory is known.

        An image alone may show only a file's name, or a path from wherever some library was built.
        """
        if not self.image.is_lone:
            return self.path not in (LINKER_FILE, LTO_OUTPUT)
        path = self.image.symtab.debug_source(self.row) or self.path
        return os.path.isabs(path) or ("/" in path and all(map(os.path.exists, self.locations)))

    @property
    def is_stand_in(self) -> bool:
        """Whether it is no real input: what LTO wrote, or a source whose object an image does not show."""
        if self.image.is_lone:
            return not (self.member or self.path == LINKER_FILE or self.path.endswith((".o", ".obj")))
        return self.path == LTO_OUTPUT

    @property
    def has_unknown_directory(self) -> bool:
        """Where an image alone shows an object and not its source, that may lie in a build folder."""
        if self.is_stand_in:
            return not self.is_located
        return (
            self.image.is_lone and self.path != LINKER_FILE and not self.image.symtab.debug_source(self.row)
        )

    @property
    def symbols(self) -> list["Symbol"]:
        return list(map(self.image.symbol, self.image.record.rows_by_file.get(self.row, ())))

    def symbols_called(self, name: str) -> list["Symbol"]:
        """`name` is as the source spells it."""
        return list(map(self.image.symbol, self.image.symtab.rows_called(self.row, name)))

    @property
    def loaded_by(self) -> list[Load]:
        return self.image.loaded_by(self.row)


@dataclass(frozen=True)
class Section:
    """An input section."""

    image: "LinkedImage" = field(repr=False)
    row: int

    @property
    def name(self) -> str:
        return self.image.record.section_name(self.row)

    @property
    def object(self) -> Object:
        return Object(self.image, self.image.record.sections.file[self.row])

    @property
    def alignment(self) -> int:
        return self.image.record.sections.alignment[self.row]

    @property
    def state(self) -> State:
        return State(self.image.record.sections.state[self.row])

    def has(self, trait: Trait) -> bool:
        return self.image.symtab.has(self.row, trait)

    @property
    def is_duplicate(self) -> bool:
        """Whether it is a spare copy of an inline definition."""
        return bool(self.image.record.sections.is_duplicate[self.row])

    @property
    def is_grouped(self) -> bool:
        """Whether it is in a COMDAT group, as an inline definition is."""
        return bool(self.image.record.sections.group[self.row] != NO_ROW)

    @property
    def is_optimised(self) -> bool:
        """Whether LTO made it, or it stands for a definition that went into LTO."""
        return self.has(Trait.PLACEHOLDER) or self.object.path == LTO_OUTPUT

    @property
    def output(self) -> Output | None:
        """The section of the image that holds it."""
        row = self.image.record.sections.output[self.row]
        return None if row == NO_ROW else self.image.record.footprint.outputs[row]

    @property
    def region(self) -> str | None:
        """Folded code lies where its twin does."""
        twin = self.image.record.sections.folded_into[self.row]
        return self.image.addresses.of_section(self.row if twin == NO_ROW else twin).region

    @property
    def roots(self) -> list[Root]:
        """What keeps it for its own sake, such as KEEP."""
        return list(map(Root, self.image.nodes.roots.get(self.row, ())))


@dataclass(frozen=True)
class Atom:
    """A run of bytes that references lead to and from: a definition, or the unnamed part of a section."""

    image: "LinkedImage" = field(repr=False)
    node: int

    @property
    def name(self) -> str:
        return self.image.nodes.step(self.node).name

    @property
    def symbols(self) -> list["Symbol"]:
        """All the names of these bytes."""
        return list(map(self.image.symbol, self.image.record.rows_at(self.node)))

    @property
    def section(self) -> Section:
        return Section(self.image, self.image.record.nodes.section[self.node])

    @property
    def object(self) -> Object:
        """After LTO, this is still the input that the definition came from."""
        return Object(self.image, self.image.nodes.file(self.node))

    @property
    def size(self) -> int:
        return self.image.record.nodes.size[self.node]

    @property
    def place(self) -> Place:
        return self.image.nodes.source(self.node)

    @property
    def region(self) -> str | None:
        row = self.image.record.nodes.definition[self.node]
        return self.image.addresses.of_definition(row).region or self.section.region

    @property
    def is_editable(self) -> bool:
        """Whether it is the project's own code, and no template of the standard library."""
        return self.image.nodes.is_editable(self.node)

    @property
    def chain(self) -> list["Atom"]:
        """The shortest path from a root to it, if it was kept."""
        return [Atom(self.image, each) for each in self.image.chains.path_to(self.node)]

    def referrers(self, *kinds: Edge) -> list["Atom"]:
        """The kept atoms that have an edge of one of these kinds to it. By default, a reference."""
        found = self.image.nodes.referrers(self.node, *kinds or [Edge.REFERENCE])
        return [Atom(self.image, each) for each in found]

    def targets(self, kind: Edge = Edge.REFERENCE) -> list["Atom"]:
        """What it has an edge to, whether or not it was kept."""
        return self.image.neighbours(self.node, kind, is_reversed=False)

    @property
    def inlined_into(self) -> list["Atom"]:
        """The functions that LTO copied it into."""
        return self.image.neighbours(self.node, Edge.INLINED, is_reversed=True)


class Reference(NamedTuple):
    source: Atom
    target: Atom
    is_inlined: bool = False

    @property
    def sites(self) -> list[Site]:
        """The lines that make it, where debug information tells them."""
        return [] if self.is_inlined else self.source.image.lines.of(self.source.node, self.target.node)


@dataclass(frozen=True)
class Symbol:
    """A definition. A marked one may never have reached an object, and then it has no section or atom."""

    image: "LinkedImage" = field(repr=False)
    sym: SymbolRef

    @property
    def name(self) -> str:
        """As the source spells it."""
        return self.image.symtab.name(self.sym)

    @property
    def linker_name(self) -> str:
        return self.image.record.symbol(self.sym.row) if self.is_emitted else self.name

    @property
    def c_name(self) -> str:
        """Its linker name, less the underscore that some formats put first."""
        return self.image.symtab.without_prefix(self.linker_name)

    @property
    def marked(self) -> Marked | None:
        return self.sym.marked

    @property
    def marks(self) -> tuple[str, ...]:
        return self.sym.marks

    @property
    def object(self) -> Object:
        return Object(self.image, self.sym.file)

    @property
    def place(self) -> Place:
        """Its file and line, or its object where its source is not known."""
        file, line = self.image.symtab.place(self.sym)
        return file or self.object.label, line

    @property
    def exact_place(self) -> Place:
        """With the line that debug information gives, where no mark does. This may start a process."""
        file, line = self.place
        site = None if line or not self.is_emitted else self.image.lines.of_start(self.atom.node)
        is_same = site and os.path.basename(site.file) == os.path.basename(file or "")
        return (site.file, site.line) if site and is_same else (file, line)

    @property
    def whereabouts(self) -> str:
        return self.image.symtab.whereabouts(self.sym)

    @property
    def is_emitted(self) -> bool:
        return self.sym.row != NO_ROW

    @property
    def atom(self) -> Atom:
        assert self.is_emitted
        return Atom(self.image, self.image.record.definitions.node[self.sym.row])

    @property
    def section(self) -> Section:
        return self.atom.section

    @property
    def pattern(self) -> Pattern | None:
        """The rule of the script that takes its section."""
        return self.image.symtab.placing(self.sym)

    @property
    def size(self) -> int:
        return self.image.record.definitions.size[self.sym.row] if self.is_emitted else 0

    @property
    def address(self) -> int | None:
        return self.image.addresses.of_definition(self.sym.row).address

    @property
    def loss(self) -> Cause | None:
        """Why it was lost, or None if it was kept."""
        return self.image.loss(self.sym)

    @property
    def is_function(self) -> bool:
        return self.image.symtab.is_function(self.sym)

    @property
    def is_data(self) -> bool:
        return self.is_emitted and self.image.record.definitions.kind[self.sym.row] == SymbolKind.DATA

    @property
    def is_external(self) -> bool:
        return self.image.symtab.is_external(self.sym)

    @property
    def binding(self) -> Binding | None:
        return Binding(self.image.record.definitions.binding[self.sym.row]) if self.is_emitted else None

    @property
    def is_exported(self) -> bool:
        return bool(self.image.addresses.is_exported(self.sym.row))

    @property
    def is_linkers(self) -> bool:
        """Whether a script or the linker defines it."""
        return self.is_emitted and self.section.has(Trait.SYNTHETIC)

    @property
    def has_won(self) -> bool:
        """Whether references to its name lead to it."""
        return self.is_emitted and self.image.record.definitions.winner[self.sym.row] == self.sym.row

    @property
    def rival(self) -> "Symbol | None":
        """Another definition that won its name."""
        row = self.image.symtab.rival(self.sym)
        return None if row == NO_ROW else self.image.symbol(row)

    @property
    def namesakes(self) -> list["Symbol"]:
        """Every definition of its linker name, itself included."""
        record = self.image.record
        return list(map(self.image.symbol, record.rows_named(record.definitions.name[self.sym.row])))

    @property
    def inlined_into(self) -> list["Symbol"]:
        """The functions of its file that the compiler copied it into. This is known only if it is marked."""
        names = map(self.image.symtab.readable, self.marked.callers if self.marked else ())
        return [each for name in names for each in self.object.symbols_called(name)]


class LinkedImage(Image):
    """What a rule is given."""

    def __init__(self, record: Record, names: Sequence[str] = ()) -> None:
        """`names` are the paths of the image and of its copies, the one that the user knows first."""
        super().__init__(record)
        paths = (each.removesuffix(SUFFIX) for each in (*names, record.image_path))
        self.names = list(dict.fromkeys(relative_path(each, ".") for each in paths))
        self.name = self.names[0]
        self.is_just_linked = False  # by the command that is being checked

    @property
    def path(self) -> str:
        return self.record.image_path

    @property
    def linker(self) -> Linker:
        return self.record.linker

    @property
    def is_lone(self) -> bool:
        """Whether the image is all there is, with no record of its link."""
        return self.record.evidence is EvidenceKind.IMAGE

    @property
    def lone_facts(self) -> ImageFacts | None:
        return self.record.part(codec.IMAGE_FACTS)

    @property
    def failure(self) -> Failure | None:
        return self.record.failure

    @property
    def is_first_format(self) -> bool:
        """Whether its record is of format 1, which has no addresses."""
        return bool(self.record.container.version == 1)

    @property
    def knows_exports(self) -> bool:
        table = self.record.part(codec.ADDRESSES)
        return table is not None and table.exported is not None

    @property
    def recorded_findings(self) -> list[Finding]:
        return self.record.findings

    @property
    def targets(self) -> Targets | None:
        """What its code was compiled for."""
        return self.record.part(codec.TARGETS)

    @property
    def wrapped(self) -> Sequence[str]:
        """The names that `--wrap` redirects."""
        return tuple(self.record.options.get("wrapped", ()))

    @property
    def script(self) -> Script:
        return self.symtab.script

    @property
    def own_script(self) -> str | None:
        return self.symtab.own_script

    @property
    def has_main_script(self) -> bool:
        return any(each.role == Role.MAIN for each in self.record.scripts)

    @property
    def has_version_script(self) -> bool:
        return any(each.role == Role.VERSION for each in self.record.scripts)

    @property
    def has_lto(self) -> bool:
        return any(each.path == LTO_OUTPUT for each in self.record.files)

    def script_line(self, place: ScriptLine) -> Place:
        return self.symtab.script_line(place)

    def shown(self, path: str) -> str:
        """A path of the link command, as it reads from the working folder."""
        return shown_path(path, self.record.directory)

    @property
    def total(self) -> int:
        return self.record.footprint.total

    def size_of(self, objects: Sequence[Object], region: str | None = None) -> int:
        """Their own bytes, in one region or in all."""
        return self.sizes.of_files([each.row for each in objects], region)

    @property
    def regions(self) -> list[Region]:
        return self.record.footprint.regions

    @property
    def outputs(self) -> list[Output]:
        return self.record.footprint.outputs

    @property
    def units(self) -> list[Unit]:
        return [unit for _, unit, _ in self.record.compiled]

    @property
    def objects(self) -> list[Object]:
        return [Object(self, row) for row in range(len(self.record.files))]

    @cached_property
    def marked(self) -> list[Symbol]:
        return [Symbol(self, each) for each in self.marks]

    @cached_property
    def tables(self) -> "Tables":
        from keepmark.query.tables import Tables

        return Tables(self)

    @property
    def is_shared(self) -> bool:
        return bool(self.record.options.get("shared"))

    @property
    def machine(self) -> int | None:
        """ELF's number for its architecture."""
        return self.record.options.get("machine")

    @cached_property
    def imports(self) -> list[str]:
        """With the data that a copy relocation brings in, which the image's own table lists as defined."""
        provided = chain.from_iterable((self.record.part(codec.PROVIDERS) or {}).values())
        copied = (each for each in provided if self.symtab.winner_named(each) == NO_ROW)
        return list(dict.fromkeys([*self.record.footprint.imports, *copied]))

    @property
    def unresolved(self) -> list[str]:
        """What an ELF shared library cannot load without, and no library in its link supplies."""
        if not (self.is_shared and self.record.has_image):
            return []
        from keepmark.objects.elf.image import LinkedElf  # It imports numpy.

        supplied = set(chain.from_iterable((self.record.part(codec.PROVIDERS) or {}).values()))
        needed = map(as_text, LinkedElf(open_contents(self.path)).unversioned_imports())
        return [each for each in needed if each not in supplied]

    def users_of(self, linker_name: str) -> list[Atom]:
        """What refers to an imported, undefined or wrapped name, whether or not it was kept."""
        return [Atom(self, node) for node in self.lines.users_of(linker_name)]

    def readable(self, linker_name: str) -> str:
        return self.symtab.readable(linker_name)

    def symbol(self, row: int) -> Symbol:
        return Symbol(self, self.symtab.sym(row))

    def winner(self, c_name: str) -> Symbol | None:
        """The global definition that references to this name lead to."""
        row = self.symtab.winner_named(self.symtab.symbol_prefix + c_name)
        return None if row == NO_ROW else self.symbol(row)

    def is_asked_for(self, linker_name: str) -> bool:
        return self.symtab.name_has(linker_name, NameTrait.REFERENCED)

    def named(self, linker_name: str) -> list[Symbol]:
        number = self.record.name_number(linker_name)
        return [] if number is None else list(map(self.symbol, self.record.rows_named(number)))

    def containing(self, text: str, at_start: bool = False) -> Iterator[Symbol]:
        """The definitions whose linker name holds this text."""
        start = f"\0{self.symtab.symbol_prefix}" * at_start
        for number in dict.fromkeys(self.record.names_holding(start + text)):
            yield from map(self.symbol, self.record.rows_named(number))

    def where(self, is_meant: Callable[[str], object]) -> Iterator[Symbol]:
        """The definitions whose C name passes a test. This reads every name of the link."""
        for number in range(len(self.record.names.offset)):
            if is_meant(self.symtab.without_prefix(self.record.name(number))):
                yield from map(self.symbol, self.record.rows_named(number))

    def matching(self, pattern: str) -> list[Symbol]:
        """The definitions that a name or a glob in the policy means."""
        return [Symbol(self, each) for each in self._names.matching(pattern)]

    def did_you_mean(self, name: str, otherwise: str) -> str:
        near = self._names.near_matches(name)
        return f"Did you mean `{near[0]}`?" if near else otherwise

    def neighbours(self, node: int, kind: Edge, is_reversed: bool) -> list[Atom]:
        import numpy as np

        from keepmark.graph.edges import Edges, Graph

        if kind not in (graphs := self._graphs[is_reversed]):
            sources, targets, kinds, _ = map(np.asarray, self.record.edges)
            edges = Edges(targets, sources, kinds) if is_reversed else Edges(sources, targets, kinds)
            graphs[kind] = Graph.of(len(self.record.nodes.section), edges.where(kinds == kind))
        graph = graphs[kind]
        found = graph.edges.targets[graph.offsets[node] : graph.offsets[node + 1]]
        return [Atom(self, each) for each in found.tolist()]

    @cached_property
    def _graphs(self) -> defaultdict[bool, dict[Edge, "Graph"]]:
        return defaultdict(dict)

    @cached_property
    def _names(self) -> lookup.PolicyNames:
        return lookup.PolicyNames(self.symtab)
