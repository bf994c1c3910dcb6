"""Findings about a link's bitcode inputs: module flags in conflict, and the ARC return-value marker."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby

from keepmark.analysis.codegen import code_options
from keepmark.analysis.provenance import Bitcode, find_units
from keepmark.errors import KeepmarkError
from keepmark.ir import llvm
from keepmark.ir.linker.flags import flag_problems
from keepmark.ir.linker.problems import Problem
from keepmark.ir.marker import MARKER
from keepmark.ir.module import Module
from keepmark.ir.storage import from_llvm
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Unit
from keepmark.objects import archive
from keepmark.objects.bitcode import first_module
from keepmark.objects.contents import Contents, Format, open_contents

MOST_NAMED = 5
BATCH_BYTES = 16 << 20  # text is many times the size of bitcode, so only this much is held at once
OUTLINE = re.compile(r"^(?:!\S+ = (?:distinct )?!\{.*|target .*)\n", re.MULTILINE)
NEEDS_MARKER = re.compile(r'^target triple = "(?:arm|thumb|aarch64)', re.MULTILINE)
RETURN_VALUE_CALL = re.compile(r"@(?:llvm\.objc\.|objc_)(?:retain|unsafeClaim)AutoreleasedReturnValue\b")
MARKER_COMMENT = "marker for objc_retainAutorelease"


def bitcode_findings(inputs: Sequence[Bitcode], has_failed: bool) -> list[Finding]:
    """A conflict is an error if the link failed. ThinLTO can link in spite of one, since it merges little."""
    modules, findings, units = [], [], {each.contents.label: each.unit for each in inputs}
    try:
        for label, text in _texts([each.contents for each in inputs]):
            modules.append(from_llvm("".join(OUTLINE.findall(text)), label))
            if (
                NEEDS_MARKER.search(text)
                and RETURN_VALUE_CALL.search(text)
                and MARKER_COMMENT not in text
                and MARKER not in text
            ):
                findings.append(_missing_marker(label))
        findings += (_flag_finding(problem, units, has_failed) for problem in flag_problems(modules))
    except KeepmarkError as error:
        return [
            Finding(
                "unexplained", Severity.NOTE, "", None, None, f"module flags were not checked: {error}", ""
            )
        ]
    return findings + list(_legacy_markers(modules, has_failed))


def bitcode_in(files: Iterable[tuple[str, str | None]], shown_paths: Mapping[str, str]) -> list[Bitcode]:
    """The bitcode among these paths and members, for a link that made no image at all."""
    members: dict[str, set[str | None]] = {}
    for path, member in files:
        members.setdefault(path, set()).add(member)
    found = []
    for path, names in members.items():
        contents = open_contents(path)
        parts = archive.members(contents) if contents.format is Format.ARCHIVE else [contents]
        found += [each for each in parts if each.member in names and each.format is Format.BITCODE]
    units = find_units(found)
    return [Bitcode.of(each, units.get(row, ()), shown_paths) for row, each in enumerate(found)]


def _texts(inputs: Sequence[Contents]) -> Iterator[tuple[str, str]]:
    ends = accumulate(len(contents.data) for contents in inputs)
    for _, group in groupby(zip(ends, inputs, strict=True), lambda pair: pair[0] // BATCH_BYTES):
        batch = [(contents.label, first_module(contents)) for _, contents in group]
        yield from zip((label for label, _ in batch), llvm.disassemble(batch), strict=True)


def _flag_finding(problem: Problem, units: Mapping[str, Unit | None], has_failed: bool) -> Finding:
    def named(labels: Sequence[str]) -> str:
        names = [
            f"{unit.source} ({each})" if (unit := units.get(each)) else each for each in labels[:MOST_NAMED]
        ]
        return ", ".join(names) + f" and {len(labels) - MOST_NAMED:,} more" * (len(labels) > MOST_NAMED)

    values = "; ".join(f"{value} in {named(labels)}" for value, labels in problem.values)
    severity = Severity.ERROR if has_failed and problem.severity == "error" else Severity.NOTE
    rarest, *others = sorted((labels for _, labels in problem.values), key=len)
    odd = units.get(rarest[0])
    message = f"{problem.message}: {values}"
    message += _differing(
        [units.get(each) for each in rarest], [units.get(each) for labels in others for each in labels]
    )
    fix = f"Compile every file with the same setting of {problem.option or 'the option behind it'}."
    place = os.path.relpath(os.path.join(odd.directory, odd.source)) if odd else rarest[0]
    return Finding(problem.code, severity, problem.subject, place, None, message, fix)


def _differing(odd: Sequence[Unit | None], usual: Sequence[Unit | None]) -> str:
    """A clause on the options that every compile on one side has, and none on the other."""
    sides = [[code_options(unit.command) for unit in side if unit and unit.command] for side in (odd, usual)]
    if not all(sides):
        return ""
    only, lacking = (
        sorted(set(ours[0]).intersection(*ours).difference(*theirs)) for ours, theirs in (sides, sides[::-1])
    )
    clauses = [f"{word} `{' '.join(each)}`" for word, each in (("with", only), ("without", lacking)) if each]
    source = next(unit.source for unit in odd if unit)
    return f"; unlike the others, {source} was compiled {' and '.join(clauses)}" * bool(clauses)


def _missing_marker(label: str) -> Finding:
    message = "it takes over autoreleased return values but has no ARC marker, so each goes through the pool"
    fix = f"Compile it again with a current clang, or give it the module flag `{MARKER}`."
    return Finding("arc-marker-missing", Severity.NOTE, MARKER, label, None, message, fix)


def _legacy_markers(modules: Iterable[Module], has_failed: bool) -> Iterator[Finding]:
    """LLVM upgrades a legacy marker as it reads it, to a comment that no current clang writes."""
    markers = {module.name: str(flag.value) for module in modules if (flag := module.flags.get(MARKER))}
    current = [label for label, marker in markers.items() if "//" in marker]
    for label in markers.keys() - current:
        message = "its ARC marker is of the legacy form"
        if current:
            message += f", and LLVM takes it to conflict with the one in {current[0]}"
        fix = "Compile it again with a current clang, or merge the modules with `keepmark ir link`."
        yield Finding(
            "arc-marker-legacy",
            Severity.ERROR if current and has_failed else Severity.NOTE,
            MARKER,
            label,
            None,
            message,
            fix,
        )
