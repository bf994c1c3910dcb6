"""The options of a COFF link that bear on which sections stay, however the linker spells them."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keepmark.link.arguments import INPUT, Argument, last_value, values_of
from keepmark.link.coff.arguments import split_arguments
from keepmark.link.elf.options import read_options as read_gnu_options
from keepmark.objects.coff.constants import MACHINE_I386
from keepmark.objects.contents import open_contents

DEFINITION_TOKEN = re.compile(r';[^\n]*|"([^"]*)"|(==?|[^\s=;,"]+)')
STATEMENTS = ("NAME", "LIBRARY", "HEAPSIZE", "STACKSIZE", "VERSION", "SECTIONS", "IMPORTS", "DESCRIPTION")
EXPORT_SYNTAX = re.compile(r"==?|EXPORTAS|@\d*|\d+|NONAME|DATA|CONSTANT|PRIVATE")
GNU_ENTRIES = {"windows": "WinMainCRTStartup", "native": "NtProcessStartup", "posix": "__PosixProcessStartup"}


class Options(NamedTuple):
    gc_sections: bool
    is_mingw: bool
    has_gnu_options: bool
    symbol_prefix: str
    entry: str | None
    usual_entry: str  # unless a script or a directive names another; empty for none
    undefined: list[str]
    optional: list[str]  # MinGW's -u: lld makes each a root only if a member has to be loaded for it
    exported: list[str]
    exports_all: bool | None  # None does so unless something is exported by name
    wrapped: list[str]
    aliases: list[tuple[str, str]]  # a name, and what it means if nothing defines it
    # Not given, but seen in the files and the linker's log:
    included: Sequence[str] = ()  # by a directive
    replaced: Sequence[str] = ()  # MinGW's pointers to imported data, which the import table stands in for


def from_link_arguments(arguments: Sequence[Argument], machine: int) -> Options:
    prefix = "_" * (machine == MACHINE_I386)

    def choices(name: str) -> list[str]:
        return [word for value in values_of(arguments, name) for word in value.lower().split(",")]

    is_debugging = False
    for level in choices("debug"):
        is_debugging = is_debugging if level in ("nodwarf", "nosymtab") else level != "none"
    references = [choice == "ref" for choice in choices("opt") if choice in ("ref", "noref")]
    is_dll, is_mingw = bool(values_of(arguments, "dll")), bool(values_of(arguments, "lldmingw"))
    has_dll_entry = is_dll and not values_of(arguments, "noentry")
    exported = [*map(exported_symbol, values_of(arguments, "export"))]
    exported += (name for path in values_of(arguments, "def") for name in _read_definitions(path))
    return Options(
        gc_sections=[not is_debugging, *references][-1],
        is_mingw=is_mingw,
        has_gnu_options=False,
        symbol_prefix=prefix,
        entry=[None, *(decorated(name, prefix) for name in values_of(arguments, "entry"))][-1],
        usual_entry=_dll_entry(prefix, "_") if has_dll_entry else "",
        undefined=values_of(arguments, "include"),
        optional=values_of(arguments, "includeoptional"),
        exported=[decorated(name, prefix) for name in exported],
        exports_all=_exports_all(arguments, is_dll) if is_mingw else False,
        wrapped=[prefix + name for name in values_of(arguments, "wrap")],
        aliases=[alias_pair(value) for value in values_of(arguments, "alternatename")],
    )


def from_gnu_arguments(arguments: Sequence[Argument], machine: int) -> Options:
    """Options that -Xlink hands to lld-link count too."""
    given = read_gnu_options(arguments)
    passed = from_link_arguments(list(split_arguments(values_of(arguments, "Xlink"))), machine)
    prefix, is_dll = passed.symbol_prefix, bool(values_of(arguments, "shared", "dll"))
    subsystem = last_value(arguments, "subsystem").partition(":")[0]
    usual = _dll_entry(prefix, "") if is_dll else prefix + GNU_ENTRIES.get(subsystem, "mainCRTStartup")
    paths = [path for path in values_of(arguments, INPUT) if path.lower().endswith(".def")]
    return passed._replace(
        gc_sections=given.gc_sections,
        is_mingw=True,
        has_gnu_options=True,
        entry=given.entry or passed.entry,
        usual_entry=usual,
        undefined=passed.undefined + values_of(arguments, "require-defined"),
        optional=passed.optional + values_of(arguments, "undefined"),
        exported=passed.exported
        + [decorated(name, prefix) for path in paths for name in _read_definitions(path)],
        exports_all=_exports_all(arguments, is_dll),
        wrapped=[prefix + name for name in given.wrapped],
    )


def exported_symbol(export: str) -> str:
    """The symbol behind `name[=symbol][,attributes]`."""
    return export.partition(",")[0].rpartition("=")[2]


def alias_pair(value: str) -> tuple[str, str]:
    name, _, meaning = value.partition("=")
    return name, meaning


def decorated(name: str, prefix: str) -> str:
    return name if name.startswith(("?", "@")) else prefix + name


def _dll_entry(prefix: str, underscore: str) -> str:
    return f"{prefix}{underscore}DllMainCRTStartup{'@12' if prefix else ''}"


def _exports_all(arguments: Sequence[Argument], is_dll: bool) -> bool | None:
    if values_of(arguments, "export-all-symbols"):
        return True
    return None if is_dll and not values_of(arguments, "exclude-all-symbols") else False


def _read_definitions(path: str) -> Iterator[str]:
    """The symbols that a module-definition file exports."""
    text = os.fsdecode(bytes(open_contents(path).data))
    tokens = [
        (quoted or bare, bool(quoted)) for quoted, bare in DEFINITION_TOKEN.findall(text) if quoted or bare
    ]
    is_exporting, before = False, ""
    for (word, is_quoted), (after, _) in zip(tokens, [*tokens[1:], ("", False)], strict=False):
        is_syntax = not is_quoted and EXPORT_SYNTAX.fullmatch(word)
        if not is_quoted and word in ("EXPORTS", *STATEMENTS):
            is_exporting = word == "EXPORTS"
        elif is_exporting and not is_syntax and after != "=" and before not in ("==", "EXPORTAS"):
            yield word
        before = word
