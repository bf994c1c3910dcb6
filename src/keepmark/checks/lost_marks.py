"""Marked definitions that did not reach the image."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from keepmark.checks.victims import HARMLESS, IN_DOUBT, Harm, Verdict, Victims, by_marks_alone
from keepmark.explain import causes
from keepmark.explain.build_systems import way_to_link_whole
from keepmark.explain.definitions import describe
from keepmark.explain.fixes import would_stay
from keepmark.explain.losses import compiler_account, compiler_title
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding, Place, Severity
from keepmark.model.fixes import Account
from keepmark.model.units import Marked, Unit
from keepmark.policy.model import Policy
from keepmark.query.catalogue import shown_path
from keepmark.query.image import Image

CODES = causes.LOST
ERROR, NOTE = Severity.ERROR, Severity.NOTE


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    victims = Victims(image)
    unloaded: defaultdict[str, dict[Finding, int]] = defaultdict(dict)
    for subject in image.marks:
        marked, cause, file = subject.marked, image.loss(subject), image.record.files[subject.file]
        assert marked
        if cause != Cause.ATTRIBUTE_IGNORED and subject.unit:
            yield from _ignored_marks(marked, subject.unit, image.catalogue.place(subject)[0], NOTE)
        if not cause:
            continue
        lost, verdict = describe(image, subject), victims.of(subject, cause)
        place, account = (lost.file or lost.object, lost.line), Account(lost.reason, lost.fix or "")
        finding = _lost(marked, cause, place, account, verdict)
        is_for_one_flag = cause is Cause.MEMBER_NOT_LOADED and file.member and verdict.harm is Harm.CERTAIN
        if is_for_one_flag and would_stay(image.catalogue, subject):
            unloaded[file.path][finding] = subject.file
        else:
            yield finding
    for archive, findings in unloaded.items():
        yield from _as_one_archive(image, archive, findings)


def _as_one_archive(image: Image, archive: str, findings: dict[Finding, int]) -> Iterable[Finding]:
    """One member is best loaded by a name. Several, each with its file here, lack the same flag."""
    if len(set(findings.values())) == 1:
        return findings
    group = f"marked definitions are lost: nothing made the linker load their members of {archive}"
    fix = way_to_link_whole(image.catalogue, archive)
    return (each._replace(group=group, fix=fix) for each in findings)


def in_unlinked(unit: Unit) -> Iterator[Finding]:
    """What is known of a compile whose object was not linked."""
    for marked in unit.definitions:
        file = shown_path(marked.file, unit.directory)
        yield from _ignored_marks(marked, unit, file, ERROR)
        if marked.loss:
            cause = Cause(marked.loss)
            verdict = by_marks_alone(marked, cause) or (HARMLESS if marked.is_mentioned else IN_DOUBT)
            account = compiler_account(marked, cause).as_sentences()
            yield _lost(marked, cause, (file, marked.line), account, verdict)


def _lost(marked: Marked, cause: Cause, place: Place, account: Account, verdict: Verdict) -> Finding:
    reason = "; ".join(filter(None, (account.reason, verdict.victim)))
    message = f"`{marked.name}` ({', '.join(marked.marks)}) is lost: {reason}"
    group = f"marked definitions are lost, each because {account.reason}"
    return verdict.on(
        Finding(cause.value, ERROR, marked.name, *place, message, account.fix, group, marked.section)
    )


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
        group = f"definitions have `{mark}`, which {compiler_title(compiler)} ignored"
        yield Finding(
            Cause.ATTRIBUTE_IGNORED.value,
            weight,
            marked.name,
            file,
            marked.line,
            message,
            fix,
            group,
            marked.section,
        )
