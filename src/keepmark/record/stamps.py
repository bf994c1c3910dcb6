"""Binds a record to its image, and tells later whether the two still belong together. Needs no numpy."""

import os

from keepmark.model.evidence import EvidenceKind
from keepmark.objects.contents import open_contents
from keepmark.objects.fingerprint import fingerprint
from keepmark.record.reader import Record
from keepmark.record.schema import ImageStamp


def stamp(image: str, evidence: EvidenceKind) -> ImageStamp:
    """A failed link may leave an earlier image in place. Its record holds only until that is replaced."""
    is_failed = evidence is EvidenceKind.FAILED_LINK
    if is_failed and not os.path.exists(image):
        return ImageStamp(0, 0, "")
    status = os.stat(image)
    return ImageStamp(
        status.st_size, status.st_mtime_ns, "" if is_failed else fingerprint(open_contents(image))
    )


def describes(record: Record, image: str) -> bool:
    status = os.stat(image)
    if (status.st_size, status.st_mtime_ns) == (record.image.size, record.image.modified):
        return True
    return fingerprint(open_contents(image)) == record.image.fingerprint
