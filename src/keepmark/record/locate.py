"""From an image to its record, making sure that the two still belong together."""

import os
from contextlib import suppress

from keepmark.errors import KeepmarkError
from keepmark.model.evidence import EvidenceKind
from keepmark.names import RAW_IMAGES
from keepmark.objects.contents import Format, open_contents
from keepmark.record.container import LAST_GOOD, SUFFIX, is_record, peek_header
from keepmark.record.reader import Record

# An image may have been renamed or stripped into a copy; Cargo links in `deps` and then copies upwards.
NEARBY = (".", "deps")


class NoRecordError(KeepmarkError):
    pass


class StaleRecordError(KeepmarkError):
    def __init__(self, message: str, image: str) -> None:
        super().__init__(message)
        self.image = image


def open_record(path: str) -> Record:
    """`path` is an image or a record."""
    if not os.path.exists(path) and os.path.exists(path + SUFFIX):
        record = Record(path + SUFFIX)
        if record.evidence is EvidenceKind.FAILED_LINK:
            return record
    if path.endswith(SUFFIX) or is_record(path):
        record, image = Record(path), path.removesuffix(SUFFIX)
        return _matched(record, image) if image != path and os.path.isfile(image) else record
    for own in (path + SUFFIX, os.path.realpath(path) + SUFFIX):
        if os.path.exists(own):
            return _matched(Record(own), path)
    folder, name = os.path.split(path)
    form, real = open_contents(path).format, os.path.join(folder, ".libs", name)
    if form is Format.OTHER and os.path.exists(real + SUFFIX):  # a script of libtool's stands for the image
        return open_record(real)
    if form is Format.ARCHIVE:
        raise KeepmarkError(f"{path}: an archive has no record; name an image that it is linked into")
    open_contents(path).refuse_if_unsupported()
    return _nearby(path)


def _difference(record: Record, image: str) -> str | None:
    status = os.stat(image)
    # Anyone can set the time of modification, but not the time at which the file's status last changed.
    is_untouched = status.st_ctime_ns <= os.stat(record.path).st_mtime_ns
    is_same_file = record.image.identity.startswith(f"{status.st_ino}:") or not record.image.identity
    is_alike = (status.st_size, status.st_mtime_ns) == (record.image.size, record.image.modified)
    if is_alike and ((is_untouched and is_same_file) or not record.image.fingerprint):
        return None
    from keepmark.record.stamps import difference  # It imports numpy.

    return difference(record, image)


def describes(record: Record, image: str) -> bool:
    return _difference(record, image) is None


def _matched(record: Record, image: str) -> Record:
    if difference := _difference(record, image):
        raise StaleRecordError(
            f"{record.path}: the record is older than the contents of {image}: {difference}; link again with "
            "`keepmark run`, or copy the record to another name to ask about the old image",
            image,
        )
    if record.patched:
        import logging

        note = "keepmark: note: %s was patched after the link, in %s; the answers are about it as linked"
        logging.getLogger("keepmark").warning(note, image, ", ".join(record.patched))
    return record


def _nearby(image: str) -> Record:
    from keepmark.objects.fingerprint import build_id, fingerprint  # few questions need it

    contents = open_contents(image)
    # A folder may hold hundreds of large records, so only those that mention a digest are opened.
    digests = [f'"{each}"'.encode() for each in (fingerprint(contents), build_id(contents)) if each]
    found = []
    for folder in (os.path.normpath(os.path.join(os.path.dirname(image), each)) for each in NEARBY):
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            path = f"{folder}/{name}"
            with suppress(KeepmarkError, OSError):
                is_current = name.endswith(SUFFIX) and not name.endswith(LAST_GOOD)
                if is_current and any(map(peek_header(path).__contains__, digests)):
                    found.append(_matched(Record(path), image))
    if len(found) > 1:  # equal images can come from builds that lost different marks
        found = [each for each in found if each.image.modified == os.stat(image).st_mtime_ns] or found
    if len(found) > 1:
        raise KeepmarkError(
            f"{image}: several records fit it; name one: {', '.join(each.path for each in found)}"
        )
    if not found and contents.format is Format.OTHER and image.endswith(RAW_IMAGES):
        raise NoRecordError(
            f"{image}: this holds only bytes to load; name the ELF file that it was made from"
        )
    if not found:
        raise NoRecordError(
            f"{image}: no record of its link ({image}{SUFFIX}); link it with `keepmark run -- COMMAND`, "
            "or, if this is a copy, name the image where it was built"
        )
    return found[0]
