"""Marked definitions that did not reach the image."""

from collections.abc import Iterator

from keepmark.explain import causes
from keepmark.explain.definitions import describe
from keepmark.explain.losses import compiler_account, compiler_title
from keepmark.model.fates import UNNEEDED, Cause
from keepmark.model.findings import Finding, Severity
from keepmark.model.units import Marked, Unit
from keepmark.objects.traits import NO_ROW, Binding
from keepmark.policy.model import Policy
from keepmark.query.catalogue import Subject, shown_path
from keepmark.query.image import Image

CODES = causes.LOST
INSISTENT_MARKS = frozenset({"used", "retain", "constructor", "destructor"})
ERROR, NOTE = Severity.ERROR, Severity.NOTE


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for subject in image.marks:
        marked, cause = subject.marked, image.loss(subject)
        assert marked
        if cause != Cause.ATTRIBUTE_IGNORED and subject.unit:
            yield from _ignored_marks(marked, subject.unit, image.catalogue.place(subject)[0], NOTE)
        if cause:
            lost = describe(image, subject)
            is_intended = _yields_by_design(image, subject, cause) or _went_with_its_function(image, subject)
            severity = NOTE if is_intended else _severity(marked, cause)
            file, message = lost.file or lost.object, _lost(marked, lost.reason)
            yield Finding(cause.value, severity, marked.name, file, lost.line, message, lost.fix or "")


def in_unlinked(unit: Unit) -> Iterator[Finding]:
    """What is known of a compile whose object was not linked."""
    for marked in unit.definitions:
        file = shown_path(marked.file, unit.directory)
        yield from _ignored_marks(marked, unit, file, ERROR)
        if marked.loss:
            cause = Cause(marked.loss)
            reason, fix = compiler_account(marked, cause).as_sentences()
            severity, message = _severity(marked, cause), _lost(marked, reason)
            yield Finding(cause.value, severity, marked.name, file, marked.line, message, fix)


def _yields_by_design(image: Image, subject: Subject, cause: Cause) -> bool:
    """A weak default that a strong definition replaced, or a spare copy of something that was kept."""
    record = image.record
    if subject.row == NO_ROW:  # after `ld -r`, which only weak definitions and spare copies lose
        return cause is Cause.OVERRIDDEN
    if cause not in (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED):
        return False
    winner, bindings = record.definitions.winner[subject.row], record.definitions.binding
    if winner in (NO_ROW, subject.row):
        return False
    if record.sections.is_duplicate[record.section_of(subject.row)]:
        return image.loss(image.catalogue.subject(winner)) is None
    return bindings[subject.row] == Binding.WEAK and bindings[winner] != Binding.WEAK


def _went_with_its_function(image: Image, subject: Subject) -> bool:
    """A static local that only has a `section` is placed there for as long as its function is wanted."""
    catalogue = image.catalogue
    function = catalogue.name(subject).rpartition("::")[0]
    if not function or not INSISTENT_MARKS.isdisjoint(subject.marks) or catalogue.is_function(subject):
        return False
    owners = list(map(catalogue.subject, catalogue.rows_called(subject.file, function)))
    return bool(owners) and all(
        image.loss(owner) in (Cause.UNREFERENCED, Cause.LTO_DROPPED) for owner in owners
    )


def _severity(marked: Marked, cause: Cause) -> str:
    if cause is Cause.FOLDED or (marked.lowered and cause in UNNEEDED):
        return NOTE
    if cause is Cause.INLINED and {"used", "retain"}.isdisjoint(marked.marks):  # a constructor still runs
        return NOTE
    is_placed_data = "section" in marked.marks and not marked.is_function
    return ERROR if is_placed_data or not INSISTENT_MARKS.isdisjoint(marked.marks) else NOTE


def _lost(marked: Marked, reason: str) -> str:
    return f"`{marked.name}` ({', '.join(marked.marks)}) is lost: {reason}"


def _ignored_marks(marked: Marked, unit: Unit, file: str | None, severity: str) -> Iterator[Finding]:
    compiler = unit.compiler
    for mark in marked.ignored:
        if mark == "annotate":
            fix = "Build with clang, if a tool reads the annotation."
        elif mark != "retain":
            fix = f"Define it outside the template, or as an explicit specialisation, where `{mark}` works."
        elif compiler and compiler.retain_option:
            fix = f"Compile with `{compiler.retain_option}`."
        elif compiler and "msvc" in compiler.target:
            fix = "Give it external linkage, or build with `keepmark run --enforce`."
        elif compiler and compiler.family == "clang" and "windows" in compiler.target:
            fix = "Link with `-Wl,--require-defined`, or build with `keepmark run --enforce`."
        else:
            fix = "Use KEEP in a linker script, or `-Wl,-u`, or build with `keepmark run --enforce`."
        message = f"{compiler_title(compiler)} ignored `{mark}` on `{marked.name}`"
        weight = NOTE if mark == "annotate" else severity  # it keeps nothing
        yield Finding(Cause.ATTRIBUTE_IGNORED.value, weight, marked.name, file, marked.line, message, fix)
