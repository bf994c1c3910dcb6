"""`exports` in keepmark.toml, and what `--plugin` needs of the image that loads it."""

import os
from collections.abc import Iterator, Sequence

from keepmark.checks import incomplete
from keepmark.errors import KeepmarkError
from keepmark.explain.definitions import describe
from keepmark.explain.hiding import why_not_exported
from keepmark.hosts import as_text
from keepmark.link.elf.libraries import needed_by
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.traits import NO_ROW
from keepmark.policy.model import Policy
from keepmark.query import lookup
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image
from keepmark.record import codec

CODE = Code(
    "not-exported",
    Severity.ERROR,
    "A plugin or `exports` needs a symbol that is not in the image's dynamic symbol table.",
    "The finding says what hid it: its visibility, a version script, `--exclude-libs`, or a program's link "
    "that does not ask for it. A name that a plugin looks up with `dlsym` is seen only if `exports` lists "
    "it, and one that the image does not define at all is taken to come from elsewhere.",
)
CODES = (CODE,)
FEW = 3  # more are better exported all at once


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    if not (policy.exports or policy.plugins):
        return
    located = image.record.part(codec.ADDRESSES)
    if located is None or located.exported is None:
        path = image.record.image_path
        message = f"the record of {path} does not say what it exports, so that was not checked"
        fix = "Link it again under `keepmark run`. Only ELF and Mach-O exports are read."
        yield incomplete.CODE.finding(path, (path, None), message, fix)
        return
    for pattern in policy.exports:
        yield from _listed(image, pattern, policy)
    yield from _for_plugins(image, policy.plugins)


def _listed(image: Image, pattern: str, policy: Policy) -> Iterator[Finding]:
    catalogue, record = image.catalogue, image.record
    subjects = [each for each in lookup.matching(catalogue, pattern) if each.row != NO_ROW]
    named = [each for each in subjects if pattern in (catalogue.name(each), record.symbol(each.row))]
    # A glob means the user's external definitions, and not the static helpers that share their prefix.
    meant = [
        each
        for each in subjects
        if catalogue.is_external(each) and (named or each.file not in record.system_files)
    ]
    for subject in _one_of_each_symbol(image, meant or named):
        if not image.addresses.is_exported(subject.row):
            yield _finding(image, subject, f"`{pattern}` in `exports`", len(meant))
    if not (meant or named or image.addresses.is_exported(catalogue.winner_named(pattern))):
        near = lookup.near_matches(catalogue, pattern)
        fix = f"Did you mean `{near[0]}`?" if near else "Link what defines it, or correct the name."
        message = f"`exports` lists `{pattern}`, and {image.title} has no such external definition"
        yield CODE.finding(pattern, policy.place("exports", pattern), message, fix)


def _for_plugins(image: Image, paths: Sequence[str]) -> Iterator[Finding]:
    record, plugins = image.record, list(map(_open_plugin, paths))
    if os.path.realpath(record.image_path) in map(os.path.realpath, paths):
        return
    for plugin in plugins:
        hidden = {
            name: subject
            for name in plugin.unversioned_imports()
            if (subject := _definition(image, name)) and not image.addresses.is_exported(subject.row)
        }
        if not hidden:
            continue
        host = [LinkedElf(open_contents(record.image_path))] if os.path.exists(record.image_path) else []
        elsewhere, not_found = needed_by([plugin, *host])
        elsewhere.update(name for each in plugins for name in each.dynamic_symbols().defined)
        for name in sorted(hidden.keys() - elsewhere):
            finding = _finding(image, hidden[name], plugin.contents.path, len(hidden))
            if not_found:
                doubt = f"; {', '.join(not_found)} may define it, but was not found"
                finding = finding._replace(
                    severity=Severity.NOTE, message=finding.message + doubt, group=None
                )
            yield finding


def _open_plugin(path: str) -> LinkedElf:
    contents = open_contents(path)
    if contents.format is not Format.ELF or not (plugin := LinkedElf(contents)).is_dynamic:
        raise KeepmarkError(f"{path}: --plugin needs an ELF shared library")
    return plugin


def _definition(image: Image, name: bytes) -> Subject | None:
    record, catalogue = image.record, image.catalogue
    number = record.name_number(as_text(name))
    subjects = map(catalogue.subject, () if number is None else record.rows_named(number))
    offered = [
        each
        for each in subjects
        if catalogue.is_external(each)
        and (record.files[each.file].is_loaded or each.file not in record.system_files)
    ]
    return next(iter(_one_of_each_symbol(image, offered)), None)


def _one_of_each_symbol(image: Image, subjects: list[Subject]) -> list[Subject]:
    """The one that won the name, or else the first that could have."""
    chosen: dict[str, Subject] = {}
    for subject in sorted(subjects, key=lambda each: image.record.definitions.winner[each.row] != each.row):
        chosen.setdefault(image.record.symbol(subject.row), subject)
    return list(chosen.values())


def _finding(image: Image, subject: Subject, needer: str, count: int) -> Finding:
    """`count` is how many definitions are needed together."""
    found, (reason, fix) = describe(image, subject), why_not_exported(image.catalogue, subject, count > FEW)
    if found.cause in (Cause.MEMBER_NOT_LOADED, Cause.SCRIPT_DISCARD):
        reason, fix = found.reason, found.fix or ""
    fault = f"needed by {needer}, and not exported from {image.title}: {reason}"
    finding = CODE.finding(
        found.name, (found.file or found.object, found.line), f"`{found.name}` is {fault}", fix
    )
    return finding._replace(group=f"definitions are {fault}")
