"""The inputs of a failed link that do define what it left undefined, and why that did not serve."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from keepmark.analysis.evidence import Evidence, Flavor, Optimiser
from keepmark.analysis.failures import read_failure
from keepmark.analysis.provenance import system_rows
from keepmark.analysis.reader import LinkReader
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import values_of
from keepmark.link.gnu.inputs import Inputs
from keepmark.link.model import Link
from keepmark.model.failures import Holder, Obstacle
from keepmark.objects.archive import indexed_symbols
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.intermediate import read_gcc_module
from keepmark.objects.traits import UNDEFINED, Binding
from keepmark.record.locate import open_record

HIDDEN_UNDEFINED = re.compile(rb"(?:hidden|protected|internal) symbol [`']([^'\n]+)' isn't defined")

Found = Iterator[tuple[bytes, Holder]]


def holders_of(
    symbols: Collection[str], link: Link, reader: LinkReader, evidence: Evidence
) -> dict[str, list[Holder]]:
    wanted, found = set(map(os.fsencode, symbols)), defaultdict(list)
    if not wanted:
        return {}
    for name, holder in (
        *_in_objects(wanted, link, reader, evidence),
        *_in_libraries(wanted, reader, evidence),
    ):
        found[os.fsdecode(name)].append(holder)
    return found


def holders_of_hidden(evidence: Evidence) -> dict[str, list[Holder]]:
    """GNU ld cannot be made to go past an undefined name that is hidden, so only its arguments are left."""
    errors = evidence.errors or b""
    if evidence.flavor is not Flavor.ELF or not (hidden := set(HIDDEN_UNDEFINED.findall(errors))):
        return {}
    wanted = {os.fsencode(each.symbol) for each in read_failure(errors).undefined}
    found, inputs = defaultdict(list), Inputs(lambda _: True)
    with suppress(KeepmarkError, OSError):
        inputs.read_arguments(evidence.arguments, None)
        for path in dict.fromkeys(each.path for each in inputs.objects if each.member is not None):
            for name in wanted.intersection(indexed_symbols(open_contents(path))):
                found[os.fsdecode(name)].append(Holder(path, Obstacle.PASSED))
        for library in inputs.shared_libraries:
            for name in hidden.intersection(LinkedElf(library).dynamic_symbols().defined):
                found[os.fsdecode(name)].append(Holder(library.path, Obstacle.HIDDEN))
    return found


def _in_libraries(wanted: set[bytes], reader: LinkReader, evidence: Evidence) -> Found:
    # Only GNU ld decides whether it needs a library as it passes it.
    drops_early = evidence.linker.name == "bfd" and values_of(evidence.arguments, "as-needed")
    installed = system_rows(reader.shared_libraries(), evidence.given)
    for row, contents in enumerate(reader.shared_libraries()):
        library = LinkedElf(contents)
        offered = set(library.dynamic_symbols().defined)
        exported = wanted & offered
        old = wanted.intersection(_defined(library, elf.SHT_DYNSYM, True)) - exported
        # A private name in the system's libraries is a coincidence.
        private = [] if row in installed else _defined(library, elf.SHT_SYMTAB, False)
        local = wanted.intersection(private) | (
            set() if row in installed else _recorded(wanted, contents.path)
        )
        local -= exported | old
        untyped = {each for each in wanted - offered if each[:4] == b"_ZTI" and b"_ZTV" + each[4:] in offered}
        passed = Obstacle.NOT_NEEDED if drops_early else Obstacle.SHARED
        for names, obstacle in (
            (exported, passed),
            (old, Obstacle.OLD_VERSION),
            (local, Obstacle.LOCAL),
            (untyped, Obstacle.NO_RTTI),
        ):
            yield from ((name, Holder(os.path.normpath(contents.path), obstacle)) for name in names)


def _recorded(wanted: set[bytes], library: str) -> set[bytes]:
    """LTO, garbage collection and `strip` leave no trace of a private name, but the library's record does."""
    with suppress(KeepmarkError, OSError):
        record = open_record(library)
        rows = {name: record.rows_of(os.fsdecode(name)) for name in wanted}
        return {
            name for name in wanted if any(record.files[record.file_of(row)].is_loaded for row in rows[name])
        }
    return set()


def _defined(library: LinkedElf, table: int, is_global: bool) -> list[bytes]:
    symbols, names = library.symbol_table(table)
    fits = (symbols["info"] >> 4 != elf.STB_LOCAL) == is_global
    fits &= (symbols["section"] != elf.SHN_UNDEF) & (symbols["info"] & 0xF != elf.STT_FILE)
    return names.pick(np.flatnonzero(fits))


def _in_objects(wanted: set[bytes], link: Link, reader: LinkReader, evidence: Evidence) -> Found:
    reads_gcc = Optimiser.of(evidence.linker, evidence.arguments) is Optimiser.GCC_PLUGIN
    # lld and mold read an archive's members, and not its index.
    trusts_index = evidence.linker.name in ("bfd", "gold")
    index = cache(lambda path: frozenset(indexed_symbols(open_contents(path))))
    linkable = _linkable(wanted, link)
    for row, contents in enumerate(reader.files.objects):
        with suppress(KeepmarkError, OSError):  # The linker had no need to read it.
            unread = set() if row in reader.files.modules else wanted.intersection(_gcc_definitions(contents))
            unread -= linkable[row]
            for name in unread | linkable[row]:
                is_searched = trusts_index and contents.member and not link.files[row].is_loaded
                if name in unread and not reads_gcc:
                    yield name, Holder(link.files[row].label, Obstacle.UNREAD)
                elif is_searched and name not in index(contents.path):
                    yield name, Holder(link.files[row].label, Obstacle.UNINDEXED)


def _linkable(wanted: set[bytes], link: Link) -> defaultdict[int, set[bytes]]:
    """By file, which of the names it offers in a form that this link reads."""
    found = defaultdict(set)
    if link.tables:
        symbols = link.tables.symbols
        is_offered = (symbols.binding != Binding.LOCAL) & (symbols.section != UNDEFINED)
        rows = np.flatnonzero(is_offered & np.isin(symbols.name, link.names.find_all(wanted)))
        for file, name in zip(
            symbols.file[rows].tolist(), link.names.strings.pick(symbols.name[rows]), strict=True
        ):
            found[file].add(name)
    return found


def _gcc_definitions(contents: Contents) -> Iterable[bytes]:
    found = read_gcc_module(contents) if contents.format in (Format.ELF, Format.COFF) else None
    return [each.name for each in found.module.symbols if each.is_defined] if found else []
