"""The one way from evidence to a record, for every format and every kind of evidence."""

from collections.abc import Iterable, Sequence

from keepmark.analysis.crates import Dependency, given_crates, unlinked_crates
from keepmark.analysis.evidence import Evidence, Flavor, ImageEvidence, TooLittleEvidenceError
from keepmark.analysis.initialisers import unloaded_members
from keepmark.analysis.provenance import system_rows, unwatched_units
from keepmark.analysis.reader import LinkReader
from keepmark.analysis.recording.binding import merged_units
from keepmark.analysis.recording.writer import Analysis, write_record
from keepmark.analysis.targets import follow_targets
from keepmark.analysis.tools import Tools
from keepmark.analysis.twins import spare_members
from keepmark.analysis.unused import hindrances_to_loading, mark_declared_hidden, passed_archives
from keepmark.link.facts import LTO_OUTPUT, State
from keepmark.model.findings import Finding
from keepmark.model.units import LEFT_BY_PARTIAL_LINK, Unit
from keepmark.objects.contents import Format, open_contents
from keepmark.record import codec
from keepmark.record.inputs import stamp_inputs
from keepmark.record.left_out import LeftOut


def reader_for(evidence: Evidence) -> LinkReader:
    """Each format is imported on demand, since every link of a build pays for the imports."""
    if evidence.flavor is Flavor.ELF:
        from keepmark.analysis.elf import ElfReader

        return ElfReader(evidence)
    if evidence.flavor is Flavor.DARWIN:
        from keepmark.analysis.macho import MachReader

        return MachReader(evidence)
    from keepmark.analysis.coff import GnuCoffReader, LldCoffReader

    return GnuCoffReader(evidence) if evidence.linker.name == "bfd" else LldCoffReader(evidence)


def record_link(evidence: Evidence, image: str, path: str, tools: Tools) -> None:
    """Write the record of `image` to `path`."""
    reader = reader_for(evidence)
    crates = given_crates(evidence.crates, evidence.crate_root, image)
    analysis = _analyse(evidence, reader, tools, crates)
    link = analysis.link
    inputs = stamp_inputs(
        image,
        link.files,
        analysis.system_files,
        analysis.units,
        link.scripts,
        evidence.crate_root,
        [each.rlib for each in crates],
    )
    command = tuple(each for each in evidence.given if each not in evidence.shown_paths)
    inputs = inputs._replace(command=command, driver=evidence.driver)
    analysis = analysis._replace(parts={**analysis.parts, codec.INPUTS: inputs})
    if evidence.errors is not None:
        from keepmark.analysis.failed import as_failed

        write_record(path, image, as_failed(analysis, evidence, reader), evidence.image)
    else:
        # The private image is for one architecture, as the record is.
        is_twin = reader.links_alike or open_contents(image).format is Format.UNIVERSAL
        write_record(path, image, analysis, evidence.image if is_twin else image)


def record_abandoned_link(evidence: Evidence, image: str, path: str, findings: Iterable[Finding]) -> None:
    """Of a link that failed, and that the linker could not be made to finish."""
    from keepmark.analysis.failed import as_abandoned

    write_record(path, image, as_abandoned(evidence, list(findings)), None)


def record_image(evidence: ImageEvidence, path: str) -> None:
    """Write to `path` the record of an image that is all there is to go by."""
    from keepmark.analysis.lone.assemble import analyse_image

    write_record(path, evidence.image, analyse_image(evidence), evidence.image)


def relocatable_units(evidence: Evidence) -> list[Unit]:
    """The output of `ld -r` holds the units of all that it loaded."""
    reader = reader_for(evidence)
    units = [unit for each in reader.files.units.values() for unit in each]
    # If every input is loaded and none has a mark, nothing depends on which symbols win.
    if any(unit.definitions for unit in units) or reader.lazy_files() or reader.files.modules:
        analysis = _analyse(evidence, reader, None)
        units = merged_units(analysis.link, analysis.outcome.states, analysis.units)
        unloaded = (each for row, each in analysis.units.items() if not analysis.link.files[row].is_loaded)
        units += [
            Unit(unit.source, unit.directory, unread=LEFT_BY_PARTIAL_LINK)
            for each in unloaded
            for unit in each
            # `section` only places a function, so no program misses one that it does not call.
            if any(not marked.is_function or marked.marks != ("section",) for marked in unit.definitions)
        ]
    files, system = reader.files, system_rows(reader.files.objects, evidence.given)
    unwatched = (
        each for row, each in enumerate(files.objects) if row not in files.units and row not in system
    )
    units += unwatched_units([each for each in unwatched if each.member is None]) if units else ()
    return units if reader.passes_retain_on else list(map(_without_retain, units))


def _analyse(
    evidence: Evidence, reader: LinkReader, tools: Tools | None, crates: Sequence[Dependency] = ()
) -> Analysis:
    """Without `tools`, only what becomes of the inputs is worked out."""
    inputs, shown = reader.files, evidence.shown_paths
    if evidence.generated is None and not evidence.cached and inputs.needs_optimiser:
        raise TooLittleEvidenceError
    link = reader.assemble()
    outcome = reader.judge(link)
    unexplained = (outcome.states == State.KEPT_UNEXPLAINED) | (outcome.states == State.LOST_UNEXPLAINED)
    if evidence.is_provisional and unexplained.any():
        raise TooLittleEvidenceError

    files = [
        file._replace(path=LTO_OUTPUT if row in inputs.generated else shown.get(file.path, file.path))
        for row, file in enumerate(link.files)
    ]
    # An output of the optimiser can equal, byte for byte, some unrelated object in the cache.
    compiled = {row: each for row, each in inputs.units.items() if row not in inputs.generated}
    system_files = sorted({*system_rows(inputs.objects, evidence.given), *inputs.generated})
    left_out = LeftOut([], [], [])
    if tools:
        mark_declared_hidden(link, inputs.modules)
        members = unloaded_members(link, reader, outcome.marking.live, system_files)
        hooked = [each.file for each in members]
        spare = spare_members(link, compiled, inputs.objects, hooked)
        left_out = LeftOut(
            members,
            reader.dropped_libraries(link),
            list(unlinked_crates(link, crates)),
            hindrances_to_loading(
                link, set(system_files), set(hooked) - set(spare), reader.passed_libraries()
            ),
            passed_archives(link, system_files) if evidence.linker.name in ("bfd", "gold") else (),
            spare,
            reader.members_in_libraries(link, hooked),
        )
    findings, targets = follow_targets(link, outcome, reader, evidence, tools) if tools else ([], None)
    return Analysis(
        link._replace(files=files),
        evidence.linker,
        outcome,
        compiled,
        system_files,
        reader.constants,
        findings,
        parts={codec.PROVIDERS: reader.providers(), codec.LEFT_OUT: left_out, codec.TARGETS: targets},
        lazy_files=reader.lazy_files(),
        symbols=reader.symbols,
    )


def _without_retain(unit: Unit) -> Unit:
    """The linker dropped the flag, so no fix may suggest it."""
    return unit._replace(
        compiler=unit.compiler and unit.compiler._replace(honours_retain=False, retain_option=None)
    )
