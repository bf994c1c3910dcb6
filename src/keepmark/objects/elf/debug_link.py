"""Finds the separate file that holds a stripped image's symbols and debug information. Needs no numpy.

The places and the checksum are those of the GDB manual, "Debugging Information in Separate Files". Only local
files are read.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from keepmark.errors import KeepmarkError
from keepmark.objects.contents import Contents, Format, open_contents
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import SectionHeader, read_header, section_headers
from keepmark.objects.fingerprint import build_id


def debug_file(image: Contents) -> Contents:
    """The file with the image's debug information. That is the image, unless a separate one matches."""
    if image.format is not Format.ELF or _section(image, b".debug_info"):
        return image
    own_id, link = build_id(image), _section(image, b".gnu_debuglink")
    name = os.fsdecode(bytes(link).partition(b"\0")[0])
    checksum = int.from_bytes(link[-4:], "little" if read_header(image).target.order == "<" else "big")
    for path in filter(os.path.isfile, _places(Path(image.path), own_id, name)):
        with suppress(KeepmarkError):  # A file that cannot be read is passed over, like one of another build.
            found = open_contents(path)
            is_match = build_id(found) == own_id if own_id else zlib.crc32(found.data) == checksum
            if is_match and not os.path.samefile(path, image.path):
                return found
    return image


def is_debug_file(contents: Contents) -> bool:
    """`objcopy --only-keep-debug` keeps the header of each loaded section, and the bytes of notes alone."""
    loaded = [each for each in named_sections(contents).values() if each.flags & elf.SHF_ALLOC and each.size]
    is_empty = all(each.type in (elf.SHT_NOBITS, elf.SHT_NOTE) for each in loaded)
    return is_empty and any(each.flags & elf.SHF_EXECINSTR for each in loaded)


def refuse_debug_file(contents: Contents) -> None:
    if is_debug_file(contents):
        raise KeepmarkError(
            f"{contents.label}: this is a debug file, which holds no code; name the image that it was split "
            "from, and keepmark finds this file through the image's debug link or build ID"
        )


def named_sections(contents: Contents) -> dict[bytes, SectionHeader]:
    header = read_header(contents)
    headers = list(section_headers(contents, header))
    if not headers:
        return {}
    table = headers[header.names_index]
    names = bytes(contents.part(table.offset, table.size, "the table of section names"))
    return {names[each.name : names.find(b"\0", each.name)]: each for each in headers}


def _places(image: Path, build_id: str, name: str) -> Iterator[Path]:
    """Any folder above the image may be the root of its system, as that of an unpacked firmware is."""
    folder = image.resolve().parent
    roots = [folder, *folder.parents]
    if name:
        yield from (image.parent / name, folder / name, folder / ".debug" / name)
        yield from (root / "usr/lib/debug" / folder.relative_to(root) / name for root in roots)
    if build_id:
        stores = [folder, *(root / "usr/lib/debug" for root in roots)]
        yield from (store / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug" for store in stores)


def _section(contents: Contents, name: bytes) -> memoryview:
    found = named_sections(contents).get(name)
    is_stored = found is not None and found.type != elf.SHT_NOBITS
    return contents.part(found.offset, found.size, "a section") if found and is_stored else memoryview(b"")
