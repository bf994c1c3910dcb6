"""What the answers about an image with no record rest on, and what they lack. Needs no numpy."""

from keepmark.model.evidence import EdgeSource
from keepmark.objects.elf.constants import EM_AVR
from keepmark.record import codec
from keepmark.record.reader import Record

STRIPPED = "it is stripped, so it has no symbols, chains or files; only the sizes of its sections are known"
AVR_DOUBT = (
    " An AVR's addresses look like other numbers, so a few references may be missed or made up;"
    " `-Wl,--emit-relocs` makes them exact."
)
SOURCES = {
    EdgeSource.RELOCATIONS: "its symbols and relocations",
    EdgeSource.DECODING: "its symbols, and references decoded from its code and data",
    EdgeSource.NONE: "its symbols. keepmark cannot decode this architecture, so there are no chains, and "
    "a retained size is only the symbol's own",
}


def is_stripped(record: Record) -> bool:
    facts = record.part(codec.IMAGE_FACTS)
    return facts is not None and not facts.has_symbols


def has_references(record: Record) -> bool:
    facts = record.part(codec.IMAGE_FACTS)
    return facts is None or facts.edges is not EdgeSource.NONE


def basis(record: Record) -> str | None:
    """None for the record of a link."""
    facts = record.part(codec.IMAGE_FACTS)
    if facts is None:
        return None
    if not facts.has_symbols:
        return f"From the image alone: {STRIPPED}. Ask about the file as it was before `strip`."
    locals_ = "" if facts.has_locals else " Its local symbols were stripped, so statics have no names."
    if facts.edges is EdgeSource.DECODING and record.options.get("machine") == EM_AVR:
        locals_ += AVR_DOUBT
    more = "" if facts.has_map else "`--map FILE` adds archives; "
    if record.footprint.regions and not record.footprint.declared_regions:
        more += "`--script FILE` adds the regions' own names and lengths; "
    return (
        f"From the image{' and its map' if facts.has_map else ' alone'}: {SOURCES[facts.edges]}.{locals_}\n"
        f"{more}`keepmark run -- BUILD` adds marks, losses and KEEP rules."
    )
