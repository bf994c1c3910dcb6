"""A record's link, marked again under another linker's rules."""

import re
from collections.abc import Iterable

import numpy as np

from keepmark.analysis.recording.referrers import index_referrers
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints
from keepmark.graph.edges import Edges
from keepmark.link.elf.gc import plan_gc
from keepmark.link.facts import Linker
from keepmark.link.model import Definitions, Link, Nodes
from keepmark.link.script.sources import DEFAULT_PATH, Role, Source
from keepmark.link.verdict import predict
from keepmark.objects.strings import Names, Strings
from keepmark.objects.tables import Sections
from keepmark.record.codec import ADDRESSES, LOADING, SECTION_NAMES
from keepmark.record.columns import column
from keepmark.record.reader import Record
from keepmark.record.schema import RootTable

# What GNU ld's built-in scripts keep and discard. The other linkers have it in their rules.
GNU_DEFAULTS = """ENTRY(_start)
SECTIONS {
  .init : { KEEP(*(.init)) }
  .fini : { KEEP(*(.fini)) }
  .preinit_array : { KEEP(*(.preinit_array)) }
  .init_array : { KEEP(*(.init_array .init_array.* .ctors .ctors.*)) }
  .fini_array : { KEEP(*(.fini_array .fini_array.* .dtors .dtors.*)) }
  .jcr : { KEEP(*(.jcr)) }
  /DISCARD/ : { *(.note.GNU-stack .gnu_debuglink .gnu.lto_*) }
}"""


def as_linked_by(record: Record, linker: Linker) -> Record:
    """A record of what `linker` would keep. The files that load, and all sizes, stay as recorded."""
    if not record.format_facts.has_several_linkers:
        raise KeepmarkError(f"{record.path}: only an ELF link can be predicted for another linker")
    link = load_link(record)._replace(scripts=_scripts_for(record, linker))
    outcome = predict(link, plan_gc(link, linker))
    predicted = record.without(ADDRESSES).without(LOADING)
    predicted.linker, predicted.scripts, predicted.has_folded_code = linker, link.scripts, False
    predicted.sections = record.sections._replace(
        state=column(outcome.states), folded_into=column(outcome.folded_into)
    )
    cause, parent, edge = map(column, outcome.marking)
    predicted.nodes = record.nodes._replace(cause=cause, parent=parent, edge=edge)
    predicted.edges = record.edges._replace(followed=column(outcome.plan.follows))
    predicted.roots = RootTable(*map(column, outcome.plan.root_columns()))
    predicted.referrers = index_referrers(link, outcome)
    return predicted


def load_link(record: Record) -> Link:
    """The link as it was before any linker's rules were applied."""

    def arrays(table: object, names: Iterable[str]) -> list[Ints]:
        return [np.array(getattr(table, name), np.int64) for name in names]

    return Link(
        format=record.format,
        files=record.files,
        sections=Sections(*arrays(record.sections, Sections._fields)),
        section_names=Strings(
            bytes(record.container.array(SECTION_NAMES)), np.array(record.sections.name, np.int64)
        ),
        names=Names(record.all_names()),
        name_traits=np.array(record.names.traits, np.int64),
        name_winners=np.array(record.names.winner, np.int64),
        definitions=Definitions(*arrays(record.definitions, Definitions._fields)),
        nodes=Nodes(*arrays(record.nodes, Nodes._fields)),
        is_duplicate=np.array(record.sections.is_duplicate, bool),
        edges=Edges(*arrays(record.edges, ("source", "target", "kind"))),
        options=record.options,
        scripts=record.scripts,
    )


def _scripts_for(record: Record, linker: Linker) -> list[Source]:
    if linker.name == record.linker.name:
        return record.scripts
    given = [source for source in record.scripts if source.role != Role.DEFAULT]
    is_replaced = any(
        source.role == Role.MAIN and not re.search(r"\bINSERT\s+(AFTER|BEFORE)\b", source.text)
        for source in given
    )
    if linker.name != "bfd" or is_replaced:
        return given
    return [*given, Source(Role.DEFAULT, DEFAULT_PATH, DEFAULT_PATH, GNU_DEFAULTS)]
