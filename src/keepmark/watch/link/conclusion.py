"""What becomes of a captured link: a record, a cache entry, or findings about why it failed."""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from keepmark.link.elf.rules import rules_of
from keepmark.link.facts import LTO_OUTPUT, InputFile
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects import archive
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.traits import Trait
from keepmark.record import cache
from keepmark.record.binding import merged_units
from keepmark.record.container import SUFFIX
from keepmark.record.reader import Record
from keepmark.record.writer import Analysis, write_record
from keepmark.watch import journal
from keepmark.watch.link.capture import Captured
from keepmark.watch.link.codegen import unrepeated


def completed(
    captured: Captured, linker_arguments: Sequence[str], shown_paths: Mapping[str, str], has_failed: bool
) -> Analysis:
    """With the findings about its bitcode, and with private files under the names that the user knows."""
    analysis, link = captured.analysis, captured.analysis.link
    modules = np.unique(link.sections.file[link.sections.has(Trait.PLACEHOLDER) & link.is_loaded]).tolist()
    bitcode = _bitcode_in([link.files[row] for row in modules], shown_paths)
    units = [unit for row in modules for unit in analysis.units.get(row, ())] if bitcode else []
    findings = [*_bitcode_findings(bitcode, has_failed), *unrepeated(units, linker_arguments, link.format)]
    files = [file._replace(path=shown_paths.get(file.path, file.path)) for file in link.files]
    # An output of the optimiser can equal, byte for byte, some unrelated object in the cache.
    compiled = {row: each for row, each in analysis.units.items() if files[row].path != LTO_OUTPUT}
    return analysis._replace(
        link=link._replace(files=files), units=compiled, findings=[*analysis.findings, *findings]
    )


def store_record(analysis: Analysis, captured: Captured, output: str) -> None:
    is_as_linked = open_contents(output).format not in (Format.OTHER, Format.UNIVERSAL)
    write_record(output + SUFFIX, output, analysis, output if is_as_linked else captured.image)
    journal.note_record(output + SUFFIX)


def store_object(analysis: Analysis, output: str) -> None:
    """The output of `ld -r` holds the units of all that it loaded."""
    units = merged_units(analysis.link, analysis.outcome.states, analysis.units)
    if analysis.link.format == "elf" and not rules_of(analysis.linker).passes_retain_on:
        units = list(map(_without_retain, units))
    cache.store(output, units)


def _without_retain(unit: Unit) -> Unit:
    """So that no fix suggests it."""
    return unit._replace(
        compiler=unit.compiler and unit.compiler._replace(honours_retain=False, retain_option=None)
    )


def note_undefined(analysis: Analysis, captured: Captured, folder: str) -> None:
    from keepmark.explain.undefined import explain_undefined

    path = os.path.join(folder, SUFFIX)
    write_record(path, captured.image, analysis, captured.image)
    journal.note_findings([*explain_undefined(Record(path), captured.undefined), *analysis.findings])


def note_conflicts(files: Iterable[InputFile], shown_paths: Mapping[str, str]) -> None:
    """For a link that made no image at all."""
    journal.note_findings(_bitcode_findings(_bitcode_in(files, shown_paths), has_failed=True))


def _bitcode_in(files: Iterable[InputFile], shown_paths: Mapping[str, str]) -> list[Contents]:
    members: dict[str, set[str | None]] = {}
    for file in files:
        members.setdefault(file.path, set()).add(file.member)
    found = []
    for path, names in members.items():
        contents = open_contents(path)
        parts = archive.members(contents) if contents.format is Format.ARCHIVE else [contents]
        found += [each for each in parts if each.member in names and each.format is Format.BITCODE]
    return [each._replace(path=shown_paths.get(each.path, each.path)) for each in found]


def _bitcode_findings(inputs: Sequence[Contents], has_failed: bool) -> list[Finding]:
    if not inputs:
        return []
    from keepmark.watch.link.bitcode import bitcode_findings

    return bitcode_findings(inputs, has_failed)
