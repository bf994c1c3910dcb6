"""Every mark of a build with its fate, and the findings that follow."""

from collections import Counter
from collections.abc import Iterable, Iterator

from keepmark.explain.answers import KEPT, Check, Definition
from keepmark.explain.codes import ERROR, NOTE, UNNEEDED, Cause
from keepmark.explain.fates import Fates, remoteness
from keepmark.explain.handlers import missed_handlers
from keepmark.explain.inferred import inferred_subjects, unwatched_count
from keepmark.explain.losses import compiler_account, compiler_title
from keepmark.explain.subjects import Catalogue, Subject, shown_path
from keepmark.link.facts import State
from keepmark.model.findings import Finding
from keepmark.model.units import Marked, Unit
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.record.reader import Record

INSISTENT_MARKS = frozenset({"used", "retain", "constructor", "destructor"})


def check_record(record: Record) -> Check:
    catalogue = Catalogue(record)
    fates = Fates(catalogue)
    subjects = _distinct(fates, [*catalogue.marked, *inferred_subjects(catalogue)])
    marks = list(map(fates.describe, subjects))
    findings = [finding for _, unit, _ in record.compiled for finding in _source_findings(unit)]
    findings += [*record.findings, *missed_handlers(fates)]
    for subject, definition in zip(subjects, marks, strict=True):
        findings += _findings_about(fates, subject, definition)
    states = _section_states(record)
    kept = states[State.KEPT] + states[State.KEPT_UNEXPLAINED]
    return Check(
        marks,
        in_order(findings),
        kept_sections=kept,
        lost_sections=states.total() - kept - states[State.NOT_LOADED],
        unexplained=states[State.KEPT_UNEXPLAINED] + states[State.LOST_UNEXPLAINED],
        unwatched_objects=unwatched_count(catalogue),
    )


def check_units(units: Iterable[Unit]) -> list[Finding]:
    """What is known of compiles whose objects were not linked."""
    findings: list[Finding] = []
    for unit in units:
        findings += _source_findings(unit)
        for marked in unit.definitions:
            file = shown_path(marked.file, unit.directory)
            findings += _ignored_marks(marked, unit, file, ERROR)
            if marked.loss:
                cause = Cause(marked.loss)
                reason, fix = compiler_account(marked, cause).as_sentences()
                severity, message = _severity(marked, cause), _lost(marked, reason)
                findings.append(Finding(cause.value, severity, marked.name, file, marked.line, message, fix))
    return in_order(findings)


def merged(checks: Iterable[Check]) -> Check:
    marks, findings, *counts = zip(Check([], []), *checks, strict=True)
    return Check(
        [mark for each in marks for mark in each],
        in_order(f for each in findings for f in each),
        *map(sum, counts),
    )


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        set(findings), key=lambda each: (each.file or "", each.line or 0, each.name, each.code, each.message)
    )


def _distinct(fates: Fates, subjects: list[Subject]) -> list[Subject]:
    """An external definition from one place in the source is one, however many objects hold it."""
    copies: dict[object, list[Subject]] = {}
    for index, subject in enumerate(subjects):
        marked = subject.marked
        assert marked
        place = fates.catalogue.place(subject)
        copies.setdefault((marked.name, place) if marked.is_external else index, []).append(subject)
    distinct = []
    for each in copies.values():
        by_symbol: dict[str | None, Subject] = {}  # overloads and instantiations may share a name and a line
        for subject in sorted(each, key=lambda subject: remoteness(fates.loss(subject))):
            by_symbol.setdefault(subject.marked and subject.marked.symbol, subject)
        distinct += [subject for symbol, subject in by_symbol.items() if symbol or len(by_symbol) == 1]
    return distinct


def _findings_about(fates: Fates, subject: Subject, definition: Definition) -> Iterator[Finding]:
    marked = subject.marked
    assert marked
    if definition.cause != Cause.ATTRIBUTE_IGNORED and subject.unit:
        yield from _ignored_marks(marked, subject.unit, definition.file, NOTE)
    if definition.fate != KEPT:
        cause = Cause(definition.cause)
        is_intended = _yields_by_design(fates, subject, cause) or _went_with_its_function(fates, subject)
        severity = NOTE if is_intended else _severity(marked, cause)
        file, message = definition.file or definition.object, _lost(marked, definition.reason)
        yield Finding(
            cause.value, severity, marked.name, file, definition.line, message, definition.fix or ""
        )


def _yields_by_design(fates: Fates, subject: Subject, cause: Cause) -> bool:
    """A weak default that a strong definition replaced, or a spare copy of something that was kept."""
    record = fates.catalogue.record
    if subject.row == NO_ROW:  # after `ld -r`, which only weak definitions and spare copies lose
        return cause is Cause.OVERRIDDEN
    if cause not in (Cause.OVERRIDDEN, Cause.MEMBER_NOT_LOADED):
        return False
    winner, bindings = record.definitions.winner[subject.row], record.definitions.binding
    if winner in (NO_ROW, subject.row):
        return False
    if record.sections.is_duplicate[record.section_of(subject.row)]:
        return fates.loss(fates.catalogue.subject(winner)) is None
    return bindings[subject.row] == Binding.WEAK and bindings[winner] != Binding.WEAK


def _went_with_its_function(fates: Fates, subject: Subject) -> bool:
    """A static local that only has a `section` is placed there for as long as its function is wanted."""
    catalogue = fates.catalogue
    function = catalogue.name(subject).rpartition("::")[0]
    if not function or not INSISTENT_MARKS.isdisjoint(subject.marks) or catalogue.is_function(subject):
        return False
    owners = list(map(catalogue.subject, catalogue.rows_called(subject.file, function)))
    return bool(owners) and all(
        fates.loss(owner) in (Cause.UNREFERENCED, Cause.LTO_DROPPED) for owner in owners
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


def _source_findings(unit: Unit) -> Iterator[Finding]:
    for finding in unit.findings:
        yield finding._replace(file=finding.file and shown_path(finding.file, unit.directory))


def _section_states(record: Record) -> Counter[int]:
    """Counts the sections that take room in the program, and any other that is unexplained."""
    disputed = (State.KEPT_UNEXPLAINED, State.LOST_UNEXPLAINED)
    states: Counter[int] = Counter()
    for (state, traits), count in Counter(
        zip(record.sections.state, record.sections.traits, strict=True)
    ).items():
        if traits & Trait.ALLOC or state in disputed:
            states[state] += count
    return states
