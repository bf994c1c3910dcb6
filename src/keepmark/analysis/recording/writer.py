"""A link and its outcome to a record."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from keepmark.analysis.memory import (
    assigned_by,
    declared_regions,
    inferred_regions,
    with_mapped,
    with_regions,
)
from keepmark.analysis.recording.attribution import (
    Attribution,
    address_table,
    attribute_bytes,
    present_definitions,
    symbol_rows,
    with_linker_symbols,
)
from keepmark.analysis.recording.binding import bind
from keepmark.analysis.recording.loading import load_table
from keepmark.analysis.recording.overheads import node_overhead_table, overhead_table
from keepmark.analysis.recording.own_sizes import with_own_sizes
from keepmark.analysis.recording.referrers import index_referrers
from keepmark.analysis.recording.sites import name_use_table, site_table
from keepmark.graph.arrays import Ints
from keepmark.hosts import as_text
from keepmark.link.facts import Linker
from keepmark.link.located import LinkedSymbols
from keepmark.link.model import Link
from keepmark.link.script.sources import Source, parse_scripts
from keepmark.link.script.values import Bounds, region_bounds
from keepmark.link.verdict import Outcome
from keepmark.model.evidence import EvidenceKind
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.constants import SHF_ALLOC
from keepmark.objects.elf.debug_link import named_sections
from keepmark.objects.elf.merged import MergedConstants
from keepmark.objects.layout import Layout, read_layout
from keepmark.objects.traits import NO_ROW
from keepmark.record import codec, container, schema
from keepmark.record.coders import Part, TablePart
from keepmark.record.columns import column
from keepmark.record.file_facts import FileFacts
from keepmark.record.footprint import Footprint, Output
from keepmark.record.kept import kept_nodes
from keepmark.record.stamps import stamp
from keepmark.version import __version__


class Analysis(NamedTuple):
    link: Link
    linker: Linker
    outcome: Outcome
    units: Mapping[int, tuple[Unit, ...]]  # by file, where the cache is sure of them
    system_files: list[int]  # those that come with the toolchain or the machine
    constants: MergedConstants | None = None  # to count what merging leaves of them
    findings: Sequence[Finding] = ()  # about the link as a whole
    evidence: EvidenceKind = EvidenceKind.WATCHED
    parts: Mapping[Part[Any], Any] = {}  # the values of the codec's optional parts
    memory_scripts: Sequence[Source] = ()  # those that declare the regions, if not the link's own
    map_regions: Sequence[Bounds] = ()  # those that a map lists
    lazy_files: Sequence[int] = ()  # those that a linker loads only for a name that it needs
    outputs: Ints | None = None  # each section's row among the image's, where that need not be worked out
    symbols: LinkedSymbols | None = None  # of the image or its twin, if they have been read


def write_record(path: str, image_path: str, analysis: Analysis, twin_path: str | None) -> None:
    """`twin_path` is the image itself, or one linked just like it that is sure not to be a raw binary.

    After a failed link, `image_path` need not exist, and there may be no twin.
    """
    link, outcome = analysis.link, analysis.outcome
    twin = open_contents(twin_path) if twin_path else Contents(image_path, memoryview(b""))
    linked = (analysis.symbols if twin_path else None) or LinkedSymbols.read(twin, link)
    layout = read_layout(linked.image) if twin_path else Layout([], [])
    rows = symbol_rows(link, outcome, linked, analysis.evidence is EvidenceKind.IMAGE)
    if analysis.evidence is EvidenceKind.IMAGE:  # Its nodes were cut from the image in the first place.
        own_sizes = link.nodes.size
    else:
        is_folded = outcome.folded_into[link.nodes.section[link.definitions.node]] != NO_ROW
        has_bytes = present_definitions(link, outcome) & ~is_folded
        link, own_sizes = with_own_sizes(link, linked, rows, has_bytes)
    addresses = address_table(link, outcome, layout, linked.symbols, rows)
    attribution = attribute_bytes(
        link,
        outcome,
        analysis.linker.name,
        layout,
        analysis.constants,
        analysis.system_files,
        addresses,
        analysis.outputs,
        own_sizes,
    )
    footprint = with_linker_symbols(attribution.footprint, link, layout, linked)
    options = codec.OPTIONS[link.format]
    header = schema.Header(
        written_by=__version__,
        evidence=analysis.evidence,
        format=link.format,
        linker=analysis.linker,
        image=stamp(
            image_path, analysis.evidence, linked.symbols if linked.image.path == image_path else None
        ),
        directory=os.getcwd(),
        files=link.files,
        system_files=analysis.system_files,
        has_folded_code=bool((outcome.folded_into != NO_ROW).any()),
        footprint=_with_memory(footprint, analysis, layout, linked),
        findings=list(analysis.findings),
        options=options.encode(options.kind(**link.options)),
        scripts=link.scripts,
        compiled=[each._replace(unit=each.unit.without_command) for each in bind(link, analysis.units)],
    )
    draft = container.Draft()
    _add_tables(draft, link, outcome, attribution)
    codec.ADDRESSES.write(draft, addresses)
    if analysis.evidence is not EvidenceKind.FAILED_LINK:
        codec.FILE.write(draft, _file_facts(open_contents(image_path), linked))
    if link.sites:
        codec.SITES.write(draft, site_table(link, outcome, link.sites))
        codec.NAME_USES.write(draft, name_use_table(link.sites))
    if link.tables and (analysis.lazy_files or any(file.member for file in link.files)):
        loading = load_table(link, link.tables, outcome, analysis.lazy_files, analysis.system_files)
        codec.LOADING.write(draft, loading)
        codec.OVERHEADS.write(draft, overhead_table(link, kept_nodes(link, outcome), attribution))
    if analysis.evidence is not EvidenceKind.IMAGE:  # A lone image brings this among its own parts.
        overheads = node_overhead_table(link, kept_nodes(link, outcome), attribution, addresses, linked.image)
        codec.NODE_OVERHEADS.write(draft, overheads)
    for part, value in analysis.parts.items():
        part.write(draft, value)
    container.write(path, codec.HEADER.encode(header), draft)


def _with_memory(
    footprint: Footprint, analysis: Analysis, layout: Layout, linked: LinkedSymbols
) -> Footprint:
    options, failure = analysis.link.options, analysis.parts.get(codec.FAILURE)
    script = parse_scripts(analysis.memory_scripts or analysis.link.scripts)
    assigned, is_lld = assigned_by(script), analysis.linker.name == "lld"
    # lld takes room in the region after `AT>` even for a section with nothing to store. See
    # `expandMemoryRegions` in its LinkerScript.cpp.
    charged = {name: at for name, at in layout.unstored.items() if is_lld and (name, True) in assigned}
    if is_lld and script.regions:  # It finds a region even for a section that has an address.
        assigned = {(each.name, False): () for each in layout.sections} | dict(assigned)
    # A footprint counts sections of one name as one, although they need not be neighbours.
    apart = [
        Output(name, size, 0, 0, [], start, charged.get(name, stored), traits)
        for name, start, stored, size, traits in layout.sections
    ]
    apart = with_mapped(apart, options.get("machine"))
    footprint = footprint._replace(outputs=with_mapped(footprint.outputs, options.get("machine")))
    regions = []
    if script.regions:
        bounds = region_bounds(script, linked.symbols.absolute_values(), is_lld)
        regions = declared_regions(bounds, failure.overflows if failure else {})
    elif analysis.map_regions:
        regions = declared_regions(analysis.map_regions, {})
    elif options.get("is_dynamic") is False:
        regions = inferred_regions(apart, options["machine"])
    measured = with_regions(footprint._replace(outputs=apart), regions, assigned).regions
    return with_regions(footprint, regions, assigned)._replace(regions=measured)


def _file_facts(image: Contents, linked: LinkedSymbols) -> FileFacts:
    """The sections are those of the user's own file, since a twin is never stripped."""
    exports, unloaded = linked.symbols.exports, None
    if image.format is Format.ELF:
        # The table of section names only follows the other sections.
        sections = ((name, each) for name, each in named_sections(image).items() if name != b".shstrtab")
        unloaded = {
            as_text(name): each.size for name, each in sections if name and not each.flags & SHF_ALLOC
        }
    return FileFacts(None if exports is None else list(map(as_text, exports)), unloaded)


def _add_tables(draft: container.Draft, link: Link, outcome: Outcome, attribution: Attribution) -> None:
    def add(table: TablePart[Any], **columns: ArrayLike) -> None:
        table.write(draft, table.kind(**{name: column(values) for name, values in columns.items()}))

    add(
        codec.SECTIONS,
        **link.sections._asdict(),
        name=link.section_names.offsets,
        is_duplicate=link.is_duplicate,
        state=outcome.states,
        folded_into=outcome.folded_into,
        output=attribution.outputs,
    )
    add(codec.NODES, **link.nodes._asdict(), **outcome.marking._asdict(), weight=attribution.weights)
    add(codec.DEFINITIONS, **link.definitions._asdict(), by_name=np.argsort(link.definitions.name))
    add(codec.NAMES, offset=link.names.strings.offsets, traits=link.name_traits, winner=link.name_winners)
    sources, targets, kinds = link.edges
    add(codec.EDGES, source=sources, target=targets, kind=kinds, followed=outcome.plan.follows)
    roots, root_kinds = outcome.plan.root_columns()
    add(codec.ROOTS, node=roots, kind=root_kinds)
    codec.REFERRERS.write(draft, index_referrers(link, outcome))
    draft.add(codec.NAME_TEXT, link.names.strings.data)
    draft.add(codec.SECTION_NAMES, link.section_names.data)
