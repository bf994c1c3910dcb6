"""Following through a link what each file was compiled for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeVar

import numpy as np

from keepmark.analysis.codegen import target_options, unrepeated
from keepmark.analysis.evidence import Evidence
from keepmark.analysis.leaks import LeakSearch
from keepmark.analysis.provenance import Bitcode
from keepmark.analysis.reader import LinkReader
from keepmark.analysis.tools import Tools
from keepmark.analysis.wrapped import inlined_wrapped
from keepmark.errors import KeepmarkError
from keepmark.link.facts import State
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Unit
from keepmark.objects.contents import Format
from keepmark.objects.elf.attributes import ABI, FPU
from keepmark.objects.traits import SymbolKind, Trait
from keepmark.record.targets import AttributeChange, Targets

T = TypeVar("T")
Groups = Mapping[tuple[str, ...], list[int]]  # files, by their target options


def follow_targets(
    link: Link, outcome: Outcome, reader: LinkReader, evidence: Evidence, tools: Tools
) -> tuple[list[Finding], Targets]:
    inputs = reader.files
    loaded = {row: each for row, each in inputs.units.items() if link.files[row].is_loaded}
    bitcode = [
        row
        for row in inputs.modules
        if link.files[row].is_loaded and inputs.objects[row].format is Format.BITCODE
    ]
    shown = [Bitcode.of(inputs.objects[row], loaded.get(row, ()), evidence.shown_paths) for row in bitcode]
    findings = list(tools.check_bitcode(shown))
    findings += unrepeated(
        [unit for row in bitcode for unit in loaded.get(row, ())], evidence.arguments, reader.llvm_option
    )

    def attempt(what: str, found: Iterator[T]) -> list[T]:
        try:
            return list(found)
        except KeepmarkError as error:
            message, fix = f"{what} could not be checked: {error}", "Link where the compiles ran."
            findings.append(Finding("incomplete", Severity.NOTE, what, evidence.output, None, message, fix))
            return []

    # After `ld -r` an object has several units, and nothing tells which of them a function came from.
    units = {
        row: each[0]
        for row, each in loaded.items()
        if len(each) == 1 and each[0].command and row not in inputs.generated
    }
    groups = defaultdict(list)
    for row, unit in units.items():
        groups[tuple(target_options(unit.command))].append(row)
    usual = min(groups, key=lambda options: (-len(groups[options]), len(options)), default=())
    leaks = (
        LeakSearch(link, outcome, reader, units, tools).among(list(groups.values()))
        if len(groups) > 1
        else iter(())
    )
    return findings, Targets(
        list(usual),
        [(files, list(options)) for options, files in groups.items() if options != usual],
        attempt("CPU features", leaks),
        attempt("the target of LTO", _changes(link, outcome, reader, evidence, units, groups, tools)),
        attempt(
            "--wrap",
            inlined_wrapped(
                link, {row: each for row, each in units.items() if row not in inputs.modules}, tools
            ),
        ),
    )


def _changes(
    link: Link,
    outcome: Outcome,
    reader: LinkReader,
    evidence: Evidence,
    units: Mapping[int, Unit],
    groups: Groups,
    tools: Tools,
) -> Iterator[AttributeChange]:
    """The compiler itself shows what a file's options mean, and LTO's output what became of them."""
    inputs = reader.files
    with_code = np.intersect1d(
        link.sections.file[link.sections.has(Trait.CODE) & (link.sections.size > 0)], inputs.generated
    )
    linked = reader.build_attributes(inputs.objects[with_code[0]]) if len(with_code) else {}
    if not linked:
        return
    homes = link.nodes.section[link.definitions.node]
    lives = np.isin(outcome.states[homes], (State.KEPT, State.LTO_INLINED))
    alive = (
        set(link.definitions.file[lives & (link.definitions.kind == SymbolKind.FUNCTION)].tolist())
        & inputs.modules.keys()
    )
    compiled = [
        (options, rows, reader.build_attributes(tools.native_object(units[rows[0]])))
        for options, files in groups.items()
        if (rows := [row for row in files if row in alive])
    ]
    given = target_options(["", *evidence.given])
    for attribute, value in linked.items():
        # One header covers files for several CPUs, and each function keeps its own.
        if attribute != ABI and any(each.get(attribute) == value for _, _, each in compiled):
            continue
        for options, rows, attributes in compiled:
            is_llvm = inputs.objects[rows[0]].format is Format.BITCODE
            if attributes.get(attribute, value) != value and not (is_llvm and attribute == FPU):
                # For RISC-V, LLVM reads the ABI from a module flag, whatever it puts in the header.
                is_label = attribute != ABI or (is_llvm and "riscv" in tools.macros(units[rows[0]]))
                missing = [each for each in options if each not in given]
                yield AttributeChange(
                    rows, attribute, attributes[attribute], value, missing, is_label and attribute != FPU
                )
