"""From the name of an image to a record: that of its link, or else one made from the image and then cached.

Needs no numpy unless a record must be made.
"""

import os
from collections.abc import Sequence
from functools import partial

from xxhash import xxh3_128

from keepmark.analysis.memory import misfits
from keepmark.errors import KeepmarkError
from keepmark.files import MIB, read_limited, require_limited
from keepmark.link.script.sources import Role, Source, parse_scripts
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.constants import ET_DYN, ET_EXEC
from keepmark.objects.elf.debug_link import debug_file, refuse_debug_file
from keepmark.objects.elf.header import read_header
from keepmark.record import cache
from keepmark.record.locate import NoRecordError, open_record
from keepmark.record.reader import Record
from keepmark.version import __version__

MOST_MAP_BYTES = 1024 * MIB
MOST_SCRIPT_BYTES = 64 * MIB


def open_image(path: str, link_map: str | None = None, script: str | None = None) -> Record:
    """A map or a script is only of use to an image with no record, and a stale record is an error."""
    try:
        return open_record(path)
    except NoRecordError:
        if not is_linked_elf(path):
            raise
    return open_alone(path, link_map, script)


def open_alone(path: str, link_map: str | None = None, script: str | None = None) -> Record:
    """The record of what an ELF image shows by itself, even if its link was watched."""
    if link_map:
        require_limited(link_map, "a map", MOST_MAP_BYTES)
    sources = _script_sources(script) if script else []
    record = _record_of(path, link_map, sources)
    record.image_path, record.directory = path, os.getcwd()  # The cache's copy may be from another folder.
    if script and not any(each.used for each in record.footprint.declared_regions):
        raise KeepmarkError(
            f"{script}: it has no MEMORY region that holds a section of {path}; give its own script"
        )
    if script and (misfit := next(misfits(record.footprint, parse_scripts(sources)), None)):
        raise KeepmarkError(f"{script}: {path} was not linked with it, since {misfit}; give its own script")
    return record


def is_linked_elf(path: str) -> bool:
    contents = open_contents(path)
    return contents.format is Format.ELF and read_header(contents).type in (ET_EXEC, ET_DYN)


def _script_sources(path: str) -> list[Source]:
    """A script with those that it includes, which are looked for beside it and in the working folder."""
    from keepmark.link.gnu.scripts import ScriptFile, SearchPath

    search = SearchPath()
    search.folders.append(os.path.dirname(path))
    text = os.fsdecode(read_limited(path, "a linker script", MOST_SCRIPT_BYTES))
    return ScriptFile(Source(Role.MAIN, path, path, text), search).sources


def _record_of(path: str, link_map: str | None, scripts: list[Source]) -> Record:
    from keepmark.query.symboliser import symbolisers  # with `subprocess`, which is slow to import

    refuse_debug_file(contents := open_contents(path))
    tools = symbolisers(read_header(contents).target.machine)
    digest = xxh3_128(f"{__version__} {link_map!a} {scripts!a} {tools!a}".encode())
    for each in dict.fromkeys(filter(None, (path, debug_file(contents).path, link_map))):
        digest.update(open_contents(each).data)
    entry = cache.image_entry(digest.hexdigest())
    try:
        os.utime(entry)
        return Record(entry)
    except (OSError, KeepmarkError):  # It is missing or damaged.
        pass
    from keepmark.analysis.driver import record_image
    from keepmark.analysis.evidence import ImageEvidence

    evidence = ImageEvidence(path, link_map, partial(_sources, path), scripts)
    try:
        os.makedirs(os.path.dirname(entry), exist_ok=True)
        cache.trim(cache.limit())
        record_image(evidence, entry)
    except (OSError, KeepmarkError):  # If the fault is not the cache's, it shows again.
        record_image(evidence, entry := _temporary(entry))
    return Record(entry)


def _sources(path: str, machine: int, functions: Sequence[int]) -> list[str]:
    from keepmark.query.symboliser import symbolise, symbolisers

    for program in symbolisers(machine):
        if any(answers := symbolise(program, path, [(hex(address), True) for address in functions])):
            return [frames[-1].file if frames else "" for frames in answers]
    return [""] * len(functions)


def _temporary(entry: str) -> str:
    """Where the cache cannot be written, the record lasts as long as this process."""
    import atexit
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="keepmark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return os.path.join(folder, os.path.basename(entry))
