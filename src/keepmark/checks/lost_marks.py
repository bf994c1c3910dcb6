"""A marked definition did not reach the image.

A mark says that a definition matters although nothing refers to it, and each stage of a build may ignore
that. The finding's code is the cause of the loss. It is an error only where the mark can mean nothing else,
or the build shows something that depends on it.

Bad:

    __attribute__((used)) const char stamp[] = "v1";

Good:

    __attribute__((used, retain)) const char stamp[] = "v1";
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from keepmark.checks.rule import rule
from keepmark.checks.victims import HARMLESS, IN_DOUBT, Harm, Verdict, Victims, by_marks_alone
from keepmark.explain.build_systems import way_to_link_whole
from keepmark.explain.causes import LOST
from keepmark.explain.findings import diagnosis_of
from keepmark.explain.fixes import ENFORCE, would_stay
from keepmark.explain.losses import OUTSIDE_TEMPLATE, compiler_title, diagnose_compile
from keepmark.explain.members import can_load_whole
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding, Place
from keepmark.model.fixes import CompileOption, Diagnosis, Fix
from keepmark.model.stack import STACK_REQUESTS
from keepmark.model.units import Marked, Unit
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Object
from keepmark.query.symtab import shown_path


@rule(*LOST.values())
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    victims = Victims(image)
    unloaded: defaultdict[str, dict[Finding, Object]] = defaultdict(dict)
    for symbol in image.marked:
        marked, cause, unit = symbol.marked, symbol.loss, symbol.sym.unit
        assert marked
        if marked.ignored and cause != Cause.ATTRIBUTE_IGNORED and unit:
            yield from map(victims.of_ignored_marks(symbol).on, _ignored_marks(marked, unit, symbol.place))
        if not cause:
            continue
        verdict = victims.of(symbol, cause)
        finding = _lost(marked, cause, symbol.place, diagnosis_of(symbol), verdict)
        is_unloaded = cause is Cause.MEMBER_NOT_LOADED and symbol.object.member
        if is_unloaded and verdict.harm is Harm.CERTAIN and would_stay(image.symtab, symbol.sym):
            unloaded[symbol.object.path][finding] = symbol.object
        else:
            yield finding
    for archive, findings in unloaded.items():
        yield from _as_one_archive(image, archive, findings)


def _as_one_archive(image: LinkedImage, archive: str, findings: dict[Finding, Object]) -> Iterable[Finding]:
    """One member is best loaded by a name. Several all lack the same option."""
    if len(set(findings.values())) == 1 or not can_load_whole(image.symtab, archive):
        return findings
    group = f"marked definitions are lost: nothing made the linker load their members of {archive}"
    fix = Fix.of(way_to_link_whole(image.symtab, archive))
    return (each._replace(group=group).with_fix(fix) for each in findings)


def in_unlinked(unit: Unit) -> Iterator[Finding]:
    """What is known of a compile whose object was not linked."""
    for marked in unit.definitions:
        place = shown_path(marked.file, unit.directory), marked.line
        yield from _ignored_marks(marked, unit, place)
        if marked.loss:
            cause = Cause(marked.loss)
            verdict = by_marks_alone(marked, cause) or (HARMLESS if marked.is_mentioned else IN_DOUBT)
            yield _lost(marked, cause, place, diagnose_compile(marked, cause, place[0]), verdict)


def _lost(marked: Marked, cause: Cause, place: Place, diagnosis: Diagnosis, verdict: Verdict) -> Finding:
    message = f"`{marked.name}` ({', '.join(marked.marks)}) is lost: {diagnosis.reason}"
    group = f"marked definitions are lost, each because {diagnosis.reason}"
    return verdict.on(
        LOST[cause].finding(marked.name, place, message, diagnosis.fix, group=group, section=marked.section)
    )


def _ignored_marks(marked: Marked, unit: Unit, place: Place) -> Iterator[Finding]:
    compiler = compiler_title(unit.compiler)
    is_only_for_stack = all(each.partition("=")[0] in STACK_REQUESTS for each in marked.annotations)
    for mark in marked.ignored:
        if mark == "annotate" and is_only_for_stack:  # keepmark has read these from the source.
            continue
        finding = LOST[Cause.ATTRIBUTE_IGNORED].finding(
            marked.name,
            place,
            f"{compiler} ignored `{mark}` on `{marked.name}`",
            _way_to_honour(mark, unit),
            group=f"definitions have `{mark}`, which {compiler} ignored",
            section=marked.section,
        )
        yield finding.error_if(mark != "annotate")  # An annotation keeps nothing.


def _way_to_honour(mark: str, unit: Unit) -> Fix:
    compiler = unit.compiler
    if mark == "annotate":
        return Fix.of("build with clang, if a tool reads the annotation")
    if mark != "retain":
        return Fix.of(OUTSIDE_TEMPLATE.replace("section", mark))
    if compiler and compiler.retain_option:
        return Fix.of(CompileOption(unit.source, (compiler.retain_option,)))
    if compiler and "msvc" in compiler.target:
        return Fix.of("give it external linkage").or_else(ENFORCE)
    if compiler and compiler.family == "clang" and "windows" in compiler.target:
        return Fix.of("link with `-Wl,--require-defined`").or_else(ENFORCE)
    return Fix.of("use KEEP in a linker script").or_else("`-Wl,-u`", ENFORCE)
