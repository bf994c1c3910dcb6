"""Evidence that the check needs, and that is missing, stale or contradictory."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from keepmark.link.facts import InputFile, State
from keepmark.model.evidence import EdgeSource, ImageFacts
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.units import Unit
from keepmark.objects.traits import NO_ROW, Trait
from keepmark.policy.model import Policy
from keepmark.query import lookup
from keepmark.query.catalogue import shown_path
from keepmark.query.image import Image
from keepmark.query.inferred import C_FAMILY, unwatched_files
from keepmark.query.placement import is_bare_metal
from keepmark.query.sources import files_under
from keepmark.record import codec

CODE = Code(
    "incomplete",
    Severity.ERROR,
    "Evidence that the check needs is missing, stale or contradictory.",
    "A compile was not watched or could not be read, an image was linked without keepmark, or the linker and "
    "keepmark's model disagree on a marked or listed definition. Assembly, the toolchain's libraries and "
    "objects whose source is not in the project are never incomplete. No baseline excuses this finding.",
    "Clean, and build again with `keepmark run -- COMMAND`.",
)
CODES = (CODE,)
BY_NAME = ("plugins", "require", "forbid", "ban", "handlers", "exports", "confine")  # keys of the policy
PROJECT_FILES = ("CMakeLists.txt", "meson.build", "configure")  # of those that build in another folder
DISPUTED = {State.KEPT_UNEXPLAINED: "kept", State.LOST_UNEXPLAINED: "dropped"}


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    for _, unit, _ in image.record.compiled:
        yield from unread(unit)
    yield from _unwatched(image)
    yield from _startup_unchecked(image)
    if facts := image.record.part(codec.IMAGE_FACTS):
        yield from _unreadable(image, policy, facts)
    elif image.section_counts.unexplained:
        yield from _disputed(image, policy)


def without_addresses(image: Image, what: str, severity: Severity) -> Iterator[Finding]:
    """A prediction for another linker has none either, and does not claim to."""
    record = image.record
    if record.container.version == 1:
        message = f"{record.path} is a version 1 record and lacks addresses, so {what} could not be checked"
        fix = "Link again with `keepmark run -- COMMAND`."
        yield CODE.finding(record.path, (record.path, None), message, fix)._replace(severity=severity)


def _startup_unchecked(image: Image) -> Iterator[Finding]:
    what = "placement and startup code"
    if image.catalogue.own_script and is_bare_metal(image.catalogue):
        yield from without_addresses(image, what, Severity.NOTE)
    if image.placement and (unknown := image.placement.bounds.unknown):
        message = f"the image does not show the value of `{unknown[0]}`, so {what} could not be checked"
        fix = "Link without stripping symbols, and strip a copy afterwards."
        finding = CODE.finding(unknown[0], (image.record.image_path, None), message, fix)
        yield finding._replace(severity=Severity.NOTE)


def unread(unit: Unit) -> Iterator[Finding]:
    if unit.unread:
        source = shown_path(unit.source, unit.directory)
        message = f"the marks of {source} could not be read: {unit.unread}"
        fix = "Mend that, delete its object, and build again with `keepmark run -- COMMAND`."
        group = f"sources have marks that could not be read: {unit.unread}"
        yield CODE.finding(source, (source, None), message, fix)._replace(group=group)


def unrecorded(image_path: str, is_stale: bool) -> Finding:
    how = "has changed since its record was written" if is_stale else "was not linked under keepmark"
    fix = f"Link it again: `rm {shlex.quote(image_path)}`, then `keepmark run -- COMMAND`."
    return CODE.finding(image_path, (image_path, None), f"{image_path} {how}, so it was not checked", fix)


def _unreadable(image: Image, policy: Policy, facts: ImageFacts) -> Iterator[Finding]:
    """An image with no record may lack what the policy asks about."""
    path, keys = image.record.image_path, [key for key in BY_NAME if getattr(policy, key)]
    if keys and not (facts.has_symbols and facts.has_locals):
        what = "local symbols" if facts.has_symbols else "symbols"
        message = f"{path} is stripped of its {what}, so `{'`, `'.join(keys)}` cannot be checked"
        yield CODE.finding(path, (path, None), message, "Check the file as it was before `strip`.")
    elif policy.confine and facts.edges is EdgeSource.NONE:
        message = f"the references in {path} cannot be decoded, so `confine` cannot be checked"
        yield CODE.finding(path, (path, None), message)


def _unwatched(image: Image) -> Iterator[Finding]:
    """An object is the project's to compile if the source that it names lies in the project."""
    record, catalogue = image.record, image.catalogue
    named = {file: names for file in unwatched_files(catalogue) if (names := _source_names(image, file))}
    if not named:
        return
    watched = {os.path.abspath(os.path.join(unit.directory, unit.source)) for _, unit, _ in record.compiled}
    files = (path for path in files_under(_project_folders(image, watched)) if path not in watched)
    paths: defaultdict[str, list[str]] = defaultdict(list)
    for path in files:
        paths[os.path.basename(path)].append(path)
    partly_watched = {record.files[file].path for file in catalogue.units}
    for row, names in named.items():
        if sources := [path for name in names for path in paths[name]]:
            file = record.files[row]
            # An archive of which nothing was watched may be a vendor's, shipped with its source.
            is_ours = file.member is None or file.path in partly_watched
            place = shown_path(sources[0], os.getcwd()) if len(sources) == 1 else file.label
            yield _not_watched(file, place, Severity.ERROR if is_ours else Severity.NOTE)


def _not_watched(file: InputFile, place: str, severity: Severity) -> Finding:
    unseen = "compiled under `keepmark run`, so marks such as `used` cannot be seen"
    finding = CODE.finding(file.label, (place, None), f"{file.label} was not {unseen}")
    return finding._replace(severity=severity, group=f"objects were not {unseen}")


def _source_names(image: Image, file: int) -> list[str]:
    """What its source may be called. GCC's intermediate code does not say, so its own name must."""
    record, catalogue = image.record, image.catalogue
    rows = record.rows_by_file.get(file, ())
    if stated := next(filter(None, map(catalogue.source_name, rows)), None):
        return [os.path.basename(stated)] if C_FAMILY.fullmatch(stated) else []
    homes = (record.section_of(row) for row in rows)
    if not any(
        catalogue.has(each, Trait.PLACEHOLDER) or record.sections.file[each] != file for each in homes
    ):
        return []
    stem = os.path.splitext(os.path.basename(record.files[file].member or record.files[file].path))[0]
    return list(filter(C_FAMILY.fullmatch, (stem + suffix for suffix in ("", ".c", ".cc", ".cpp", ".cxx"))))


def _project_folders(image: Image, sources: set[str]) -> list[str]:
    """Where the check and the link ran, the top of the project around that, and where its sources lie."""
    link = Path(image.record.directory)
    tops = (each for each in link.parents if any((each / name).exists() for name in PROJECT_FILES))
    return [os.getcwd(), str(link), *map(str, islice(tops, 1)), *sorted(set(map(os.path.dirname, sources)))]


def _disputed(image: Image, policy: Policy) -> Iterator[Finding]:
    record, catalogue = image.record, image.catalogue
    listed = (each for name in (*policy.require, *policy.forbid) for each in lookup.matching(catalogue, name))
    for subject in (*image.marks, *listed):
        state = (
            None if subject.row == NO_ROW else State(record.sections.state[record.section_of(subject.row)])
        )
        if state in DISPUTED:
            name, title = catalogue.name(subject), record.linker.title
            message = f"{title} {DISPUTED[state]} `{name}`, and keepmark's model of it does not agree"
            fix = "See what it did in its map (`-Wl,-Map=FILE`), then `allow` this finding with a reason."
            yield CODE.finding(name, catalogue.place(subject), message, fix)
