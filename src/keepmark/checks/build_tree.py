"""The images of a build that its command left alone. An incremental build must not pass by skipping them."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise

from keepmark.checks.incomplete import unrecorded
from keepmark.errors import KeepmarkError
from keepmark.model.findings import Finding
from keepmark.objects.contents import Format, open_contents
from keepmark.query.sources import files_under
from keepmark.record.container import SUFFIX
from keepmark.record.locate import StaleRecordError, open_record
from keepmark.record.reader import Record

FOLDER_OPTIONS = ("-C", "--directory", "--build")  # of make, ninja, meson and cmake
SOURCE_NAME = re.compile(rb"\0([\w.+-]+\.(?:c|cc|cpp|cxx))(?=\0)")


def build_folder(command: Sequence[str]) -> str:
    words = [part for word in command for part in re.split(r"(?<=^-C)(?=.)|(?<=^--directory)=", word)]
    named = [value for option, value in pairwise(words) if option in FOLDER_OPTIONS and os.path.isdir(value)]
    return named[0] if named else "."


def left_alone(folder: str, linked: Sequence[Record]) -> tuple[list[Record], list[Finding]]:
    """The records of the other images under `folder`, and a finding for each image that has none to trust."""
    paths = list(files_under([folder]))
    seen = {os.path.realpath(record.path) for record in linked}
    recorded = {path.removesuffix(SUFFIX) for path in paths if path.endswith(SUFFIX)}
    records, findings = [], []
    for image in sorted(filter(os.path.isfile, recorded)):
        try:
            if os.path.realpath(image + SUFFIX) not in seen:
                records.append(open_record(image))
        except StaleRecordError:
            findings.append(unrecorded(image, is_stale=True))
    homes = {os.path.dirname(os.path.abspath(record.path)) for record in (*linked, *records)}
    neighbours = (
        path for path in paths if path not in recorded and os.path.dirname(os.path.abspath(path)) in homes
    )
    names = {os.fsencode(os.path.basename(path)) for path in (*paths, *files_under(["."] * (folder != ".")))}
    findings += (
        unrecorded(path, is_stale=False) for path in neighbours if _was_linked_unwatched(path, names)
    )
    return records, findings


def _was_linked_unwatched(path: str, file_names: set[bytes]) -> bool:
    """An executable that names one of the project's sources, and is no copy of a recorded image."""
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.X_OK):
        return False
    sources = _source_names(path)
    if file_names.isdisjoint(sources):
        return False
    try:  # programs that differ only in what was collected have the same contents
        return not sources <= _source_names(open_record(path).image_path)
    except (KeepmarkError, OSError):
        return True


def _source_names(path: str) -> set[bytes]:
    contents = open_contents(path)
    is_image = contents.format in (Format.ELF, Format.PE, Format.MACHO)
    return set(SOURCE_NAME.findall(contents.data)) if is_image else set()
