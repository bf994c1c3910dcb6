"""Every name that a record stores; docs/record-format.md describes them.

A key never changes. When a Python field is renamed, write `key=new_name`. A new field needs a default, which
older records take.
"""

from typing import Any

from keepmark.link.coff.options import Options as CoffOptions
from keepmark.link.elf.options import Options as ElfOptions
from keepmark.link.facts import InputFile, Linker
from keepmark.link.macho.options import Options as MachoOptions
from keepmark.link.script.sources import Source
from keepmark.model.evidence import Driver, EdgeSource, EvidenceKind, ImageFacts
from keepmark.model.failures import Failure, Holder, Obstacle, Provider, Undefined
from keepmark.objects.contents import Format
from keepmark.record import schema
from keepmark.record.coders import TUPLE, Converted, JsonPart, TablePart, TupleCoder, each
from keepmark.record.file_facts import FileFacts
from keepmark.record.footprint import Footprint, Output, Region
from keepmark.record.inputs import BuildInputs, InputStamp
from keepmark.record.left_out import Crate, Hindrance, LeftOut, Library, MemberHooks
from keepmark.record.targets import AttributeChange, Leak, Targets
from keepmark.record.unit_codec import FINDING, UNIT

FOOTPRINT = TupleCoder(
    Footprint,
    "outputs regions own_bytes imports",
    as_list=True,
    outputs=each(
        TupleCoder(
            Output,
            "name size owned shared regions address load_address traits symbols is_mapped",
            as_list=True,
        )
    ),
    regions=each(TupleCoder(Region, "name origin length used skipped", as_list=True)),
)
# The digests of `image` stand near the start, where `container.peek_header` finds them.
HEADER = TupleCoder(
    schema.Header,
    """keepmark=written_by evidence format linker image directory files system_files has_folded_code footprint
    findings options scripts compiled""",
    evidence=Converted(str, EvidenceKind),
    format=Converted(str, Format),
    linker=TupleCoder(Linker, "name version", version=TUPLE),
    image=TupleCoder(
        schema.ImageStamp,
        "size modified fingerprint patched_fingerprint build_id identity symbols exports sections",
        symbols=TUPLE,
    ),
    files=each(TupleCoder(InputFile, "path member order", as_list=True)),
    footprint=FOOTPRINT,
    findings=each(FINDING),
    scripts=each(TupleCoder(Source, "role name path text")),
    compiled=each(TupleCoder(schema.BoundUnit, "file unit rows", unit=UNIT)),
)
OPTIONS: dict[Format, TupleCoder[Any]] = {
    Format.ELF: TupleCoder(
        ElfOptions,
        """gc_sections shared export_dynamic keep_exported discards_orphans start_stop_gc entry init fini
        undefined undefined_globs exported_globs excluded_libraries wrapped cpp_lists is_dynamic machine
        gnu_abi_files""",
    ),
    Format.MACHO: TupleCoder(
        MachoOptions,
        """gc_sections entry init undefined aliases exports_externals exported unexported merges_categories
        symbol_prefix""",
    ),
    Format.COFF: TupleCoder(
        CoffOptions,
        """gc_sections is_mingw has_gnu_options symbol_prefix entry usual_entry undefined optional exported
        exports_all wrapped aliases included replaced""",
    ),
}

# Every record has these.
NAME_TEXT = "name_text"
SECTION_NAMES = "section_names"
SECTIONS = TablePart(
    "sections",
    schema.SectionTable,
    "file name size traits type flags alignment group linked is_duplicate state folded_into output",
)
NODES = TablePart("nodes", schema.NodeTable, "section size definition cause parent edge weight")
DEFINITIONS = TablePart(
    "definitions", schema.DefinitionTable, "name file node size binding kind source position winner by_name"
)
NAMES = TablePart("names", schema.NameTable, "offset traits winner")
EDGES = TablePart("edges", schema.EdgeTable, "source target kind followed")
ROOTS = TablePart("roots", schema.RootTable, "node kind")
REFERRERS = TablePart("flow", schema.ReferrerTable, "first_referrer referrer kind first_child child")

# Optional parts: `Analysis.parts` writes one, and `Record.part` reads it or gives None.
ADDRESSES = TablePart("addresses", schema.AddressTable, "address output exported blank")
LOADING = TablePart(
    "loading",
    schema.LoadTable,
    """first_referrer referrer kind source definition first_child child first_need needed first_held
    held_source held_target""",
)
OVERHEADS = TablePart("overheads", schema.OverheadTable, "file output size")
NODE_OVERHEADS = TablePart("node_overheads", schema.NodeOverheadTable, "node output size")
SITES = TablePart(
    "sites", schema.SiteTable, "source target offset has_lines piece_start shadow=dropped_code_size"
)
NAME_USES = TablePart("name_uses", schema.NameUseTable, "name source offset")
CALLS = TablePart("calls", schema.CallTable, "cause parent edge source target offset")
# By shared library: the symbols that the image imports from it
PROVIDERS = JsonPart[dict[str, list[str]]]("providers", Converted(dict, dict))
REGION_ATTRIBUTES = JsonPart[dict[str, str]]("region_attributes", Converted(dict, dict))
IMAGE_FACTS = JsonPart(
    "image",
    TupleCoder(
        ImageFacts, "edges has_symbols has_locals has_map has_files", edges=Converted(str, EdgeSource)
    ),
)
LEFT_OUT = JsonPart(
    "left_out",
    TupleCoder(
        LeftOut,
        "initialisers libraries crates hindrances passed spare in_libraries unlinkable",
        hindrances=each(TupleCoder(Hindrance, "file symbol rival library", as_list=True)),
        passed=each(TUPLE),
        initialisers=each(
            TupleCoder(
                MemberHooks,
                """file objects is_implicit reaches state offers has_external_code has_external_data
                serves_offers""",
            )
        ),
        libraries=each(TupleCoder(Library, "path reaches offers replaces")),
        crates=each(
            TupleCoder(
                Crate, "name path statics reaches root statement is_for_tests named_by", statics=each(TUPLE)
            )
        ),
    ),
)
FILE = JsonPart("file", TupleCoder(FileFacts, "exports unloaded"))
INPUTS = JsonPart(
    "inputs",
    TupleCoder(
        BuildInputs,
        "image files folder is_deleted command driver goal is_outside_recipes started",
        files=each(TupleCoder(InputStamp, "path digest is_text is_direct is_generated", as_list=True)),
        command=TUPLE,
        driver=Converted(str, Driver),
    ),
)
FAILURE = JsonPart(
    "failure",
    TupleCoder(
        Failure,
        "message undefined duplicates overflows is_laid_out",
        undefined=each(
            TupleCoder(
                Undefined,
                "symbol is_late libraries needed_by holders",
                holders=each(TupleCoder(Holder, "label obstacle", obstacle=Converted(str, Obstacle))),
                libraries=each(TupleCoder(Provider, "path option")),
            )
        ),
    ),
)
TARGETS = JsonPart(
    "targets",
    TupleCoder(
        Targets,
        "usual unusual leaks changes inlined",
        unusual=each(TUPLE),
        leaks=each(TupleCoder(Leak, "node caller features instruction")),
        changes=each(TupleCoder(AttributeChange, "files attribute compiled linked missing is_label")),
        inlined=each(TUPLE),
    ),
)
