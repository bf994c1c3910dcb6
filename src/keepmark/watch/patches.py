"""Images that a whole build changes after linking them: it may patch in a CRC, strip them or delete them."""

import os
from contextlib import suppress

from keepmark.errors import KeepmarkError
from keepmark.record.cache import BUILD_VARIABLE
from keepmark.record.container import SUFFIX

LIST_NAME = "images"


def note_link(image: str) -> None:
    with suppress(KeyError, OSError), open(f"{os.environ[BUILD_VARIABLE]}/{LIST_NAME}", "ab") as stream:
        stream.write(os.fsencode(os.path.abspath(image)) + b"\0")


def accept_all(build_folder: str) -> None:
    """The build's links were watched, so an image that is newer than its record was patched."""
    listed = b""
    with suppress(FileNotFoundError), open(f"{build_folder}/{LIST_NAME}", "rb") as stream:
        listed = stream.read()
    for image in set(map(os.fsdecode, listed.split(b"\0")[:-1])):
        with suppress(OSError, KeepmarkError):  # Builds delete and overwrite what they link.
            if not os.path.exists(image) and os.path.exists(image + SUFFIX):
                from keepmark.record.stamps import accept_deletion

                accept_deletion(image + SUFFIX)
            elif os.stat(image).st_mtime_ns >= os.stat(image + SUFFIX).st_mtime_ns:
                from keepmark.record.stamps import accept_patch

                accept_patch(image + SUFFIX)
