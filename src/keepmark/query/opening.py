"""From the name of an image to a record: that of its link, or else one made from the image and then cached.

Needs no numpy unless a record must be made.
"""

import os
from collections.abc import Sequence
from functools import partial

from xxhash import xxh3_128

from keepmark.errors import KeepmarkError
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.constants import ET_DYN, ET_EXEC
from keepmark.objects.elf.header import read_header
from keepmark.record import cache
from keepmark.record.locate import NoRecordError, open_record
from keepmark.record.reader import Record
from keepmark.version import __version__


def open_image(path: str, link_map: str | None = None) -> Record:
    """A map is only of use to an image with no record, and a stale record is an error."""
    try:
        return open_record(path)
    except NoRecordError:
        if not is_linked_elf(path):
            raise
    record = _record_of(path, link_map)
    record.image_path = path
    return record


def is_linked_elf(path: str) -> bool:
    contents = open_contents(path)
    return contents.format is Format.ELF and read_header(contents).type in (ET_EXEC, ET_DYN)


def _record_of(path: str, link_map: str | None) -> Record:
    from keepmark.query.symboliser import symbolisers  # with `subprocess`, which is slow to import

    tools = symbolisers(read_header(open_contents(path)).target.machine)
    digest = xxh3_128(f"{__version__} {link_map!a} {tools!a}".encode())
    for each in filter(None, (path, link_map)):
        digest.update(open_contents(each).data)
    entry = cache.image_entry(digest.hexdigest())
    try:
        os.utime(entry)
        return Record(entry)
    except (OSError, KeepmarkError):  # It is missing or damaged.
        pass
    from keepmark.analysis.driver import record_image
    from keepmark.analysis.evidence import ImageEvidence

    entry = _writable(entry)
    record_image(ImageEvidence(path, link_map, partial(_sources, path)), entry)
    return Record(entry)


def _sources(path: str, machine: int, places: Sequence[tuple[int, bool]]) -> list[str]:
    from keepmark.query.symboliser import symbolise, symbolisers

    asked = [(hex(address), is_code) for address, is_code in places]
    # LLVM may take one variable to fill all memory, so a line that the byte before has too is not believed.
    before = {
        at: (hex(max(address - 1, 0)), False) for at, (address, is_code) in enumerate(places) if not is_code
    }
    for program in symbolisers(machine):
        if any(answers := symbolise(program, path, [*asked, *before.values()])):
            for at, frames in zip(before, answers[len(asked) :], strict=True):
                if [each[1:] for each in frames] == [each[1:] for each in answers[at]]:
                    answers[at] = []
            return [frames[-1].file if frames else "" for frames in answers[: len(asked)]]
    return [""] * len(places)


def _writable(entry: str) -> str:
    """Where the cache cannot be written, the record lasts as long as this process."""
    import atexit
    import shutil
    import tempfile

    try:
        os.makedirs(os.path.dirname(entry), exist_ok=True)
        cache.trim(cache.limit())
        if os.access(os.path.dirname(entry), os.W_OK):
            return entry
    except OSError:
        pass
    folder = tempfile.mkdtemp(prefix="keepmark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return os.path.join(folder, os.path.basename(entry))
