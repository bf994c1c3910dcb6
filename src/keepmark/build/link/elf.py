"""Analysing one ELF link, from its command line and the linker's own listing."""

import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from keepmark.build.link.listing import Listing, Section
from keepmark.build.link.provenance import find_units, system_rows
from keepmark.build.link.spellings import Spellings
from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints
from keepmark.link.elf.arguments import Argument
from keepmark.link.elf.assemble import SharedLibrary, assemble
from keepmark.link.elf.inputs import Inputs
from keepmark.link.elf.members import choose_members
from keepmark.link.elf.options import Options, read_options
from keepmark.link.elf.rules import rules_of
from keepmark.link.elf.ruling import rule
from keepmark.link.elf.witness import witness
from keepmark.link.facts import NOT_LOADED, InputFile, Linker
from keepmark.link.verdict import Observed, Printed, judge
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf.header import Target, read_header
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.reader import ElfObjects
from keepmark.record.writer import Analysis

UNKNOWN_SPELLING = -1


def analyse(
    linker: Linker, arguments: Sequence[Argument], listing: Listing, image_path: str, given: Sequence[str]
) -> Analysis:
    """`given` are the arguments as the user wrote them."""
    image = LinkedElf(open_contents(image_path))
    target, rules = image.header.target, rules_of(linker)
    inputs = Inputs(lambda contents: _fits(contents, target))
    inputs.read_arguments(arguments, listing.default_script)
    spellings = Spellings(inputs)
    loads = [rows for rows in map(spellings.files, listing.loaded) if rows]
    _refuse_lto(inputs.objects, loads)
    options = read_options(arguments)._replace(is_dynamic=image.is_dynamic)

    readable = [
        each if _fits(each, target) else each._replace(data=memoryview(b"")) for each in inputs.objects
    ]
    objects = ElfObjects(readable, target)
    order = _load_order(objects, loads, options, is_listed_in_order=linker.name != "mold")
    files = [
        InputFile(each.path, each.member, order.get(row, NOT_LOADED))
        for row, each in enumerate(inputs.objects)
    ]
    link = assemble(objects, files, _libraries(inputs, listing, image), options, inputs.scripts, rules)
    del objects

    def printed(section: Section) -> Printed:
        return next(iter(spellings.files(section[0])), UNKNOWN_SPELLING), section[1]

    ruling = rule(link, linker)
    observed = Observed(
        _first_namesakes(len(link.files), loads),
        Counter(map(printed, listing.collected)),
        rules.reports_duplicates,
        [(printed(copy), printed(original)) for copy, original in listing.folded],
        *witness(link, arguments, image),
    )
    outcome = judge(link, ruling, observed)
    return Analysis(link, linker, outcome, find_units(inputs.objects), system_rows(inputs.objects, given))


def _fits(contents: Contents, target: Target) -> bool:
    return contents.format is Format.ELF and read_header(contents).target == target


def _refuse_lto(objects: Sequence[Contents], loads: list[list[int]]) -> None:
    for rows in loads:
        if objects[rows[0]].format is Format.BITCODE:
            raise KeepmarkError(f"{objects[rows[0]].label}: links with LTO are not followed yet")


def _load_order(
    objects: ElfObjects, loads: list[list[int]], options: Options, is_listed_in_order: bool
) -> dict[int, int]:
    wanted = map(os.fsencode, [*options.undefined, options.entry or "_start"])
    chosen = choose_members(objects.tables, loads, wanted, is_listed_in_order)
    return {row: position for position, row in enumerate(chosen if is_listed_in_order else sorted(chosen), 1)}


def _first_namesakes(file_count: int, loads: list[list[int]]) -> Ints:
    first = np.arange(file_count)
    for rows in loads:
        if len(rows) > 1:
            first[rows] = rows[0]
    return first


def _libraries(inputs: Inputs, listing: Listing, image: LinkedElf) -> list[SharedLibrary]:
    needed = set(image.needed)
    libraries = []
    for library in map(LinkedElf, inputs.shared_libraries):
        is_needed = not needed.isdisjoint((library.soname, library.contents.path))
        symbols = library.dynamic_symbols()
        libraries.append(SharedLibrary(symbols.defined + symbols.undefined, is_needed))
    for path in listing.indirect_libraries:
        symbols = LinkedElf(open_contents(path)).dynamic_symbols()
        libraries.append(SharedLibrary(symbols.defined + symbols.undefined, is_needed=True))
    return libraries
