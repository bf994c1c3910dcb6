"""What differs between object formats once a link is a graph. Other modules ask here. Needs no numpy."""

from collections.abc import Mapping
from typing import NamedTuple

from keepmark.objects.contents import Format


class FormatFacts(NamedTuple):
    # The inputs that an output section takes under other names, unless the image has those too.
    also_takes: Mapping[str, tuple[str, ...]]
    lines_need: str  # what the look-up of a reference's line reads
    name_separators: tuple[bytes, ...] = (b".",)  # `.text.f` goes to `.text`
    has_notes: bool = False
    imports_what_is_undefined: bool = False  # and the record has no list of the image's imports
    has_categories: bool = False  # those of Objective-C, as Apple's runtime lays them out
    has_plain_symbols: bool = False  # a C name has no prefix, and a C++ name is mangled as on Itanium
    has_several_linkers: bool = False  # whose rules keepmark can apply to each other's links
    has_version_scripts: bool = False  # and the other options by which GNU linkers choose exports
    takes_roots_by_option: bool = False  # every linker keeps what `-u` names


FORMATS = {
    Format.ELF: FormatFacts(
        {".bss": ("COMMON",), ".init_array": (".ctors",), ".fini_array": (".dtors",)},
        "They are read from the image's debug information, or from the objects as they were linked.",
        has_notes=True,
        has_version_scripts=True,
        has_plain_symbols=True,
        has_several_linkers=True,
        takes_roots_by_option=True,
    ),
    Format.COFF: FormatFacts(
        {
            ".text": (".ctors", ".dtors"),
            ".rdata": (".xdata", ".CRT", ".idata", ".edata", ".didat"),
            ".data": (".bss", "COMMON"),
            ".bss": ("COMMON",),
        },
        "They are read by `addr2line` from the image's DWARF and symbols; a PDB is not read.",
        name_separators=(b".", b"$"),
    ),
    Format.MACHO: FormatFacts(
        {
            "__TEXT,__text": ("__TEXT,__StaticInit",),
            "__TEXT,__init_offsets": ("__DATA,__mod_init_func",),
            "__TEXT,__literals": ("__TEXT,__literal4", "__TEXT,__literal8", "__TEXT,__literal16"),
        },
        "They are read by `llvm-symbolizer` from the image's dSYM bundle, which `dsymutil` makes.",
        has_categories=True,
        imports_what_is_undefined=True,
    ),
}
