"""The record of the link before this one.

It must not outlive its link: the image may come out the same from other marks, and we may be killed before
we write the next record. It is kept under another name until then, for `diff` after a link that fails.
"""

import os
from contextlib import suppress

from keepmark.model.evidence import EvidenceKind
from keepmark.record.container import LAST_GOOD, MAGIC, SUFFIX, peek_header


class PreviousRecord:
    def __init__(self, image: str) -> None:
        """Sets it aside."""
        self.image, self._before = image, identity(image)
        self._is_set_aside = False
        if _is_record(image + SUFFIX):
            if f'"{EvidenceKind.FAILED_LINK}"'.encode() in peek_header(image + SUFFIX):
                os.unlink(image + SUFFIX)
            else:
                os.replace(image + SUFFIX, image + LAST_GOOD)
                self._is_set_aside = True

    def drop(self) -> None:
        """After a link that worked."""
        if _is_record(self.image + LAST_GOOD):
            os.unlink(self.image + LAST_GOOD)
        self._is_set_aside = False

    def restore_if_untouched(self) -> None:
        """As when the command failed in a compile, before it came to link."""
        is_untouched = self._before is not None and identity(self.image) == self._before
        if self._is_set_aside and is_untouched and not os.path.exists(self.image + SUFFIX):
            os.replace(self.image + LAST_GOOD, self.image + SUFFIX)


def _is_record(path: str) -> bool:
    """A file of the user's may have a record's name."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return MAGIC.startswith(stream.read(len(MAGIC)))


def identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_ctime_ns
    return None
