"""Digests of what an image loads, which stripping leaves unchanged. Needs no numpy."""

import mmap
import struct
import sys
from collections.abc import Iterator

from xxhash import xxh3_64, xxh3_128

from keepmark.hosts import as_text
from keepmark.objects.coff import header as coff
from keepmark.objects.coff.constants import SCN_MEM_DISCARDABLE
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import SectionHeader, read_header, section_headers
from keepmark.objects.macho import header as macho
from keepmark.objects.macho.constants import SECTION_TYPE, ZERO_FILL_TYPES

# Dynamic tables and notes are left out, since installing an image may rewrite them.
ELF_TYPES = (elf.SHT_PROGBITS, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)
NT_GNU_BUILD_ID = 3
NOTE_HEADER_SIZE = 12
MOST_RESIDENT = 16 << 20


def fingerprint(image: Contents) -> str:
    digest = xxh3_128()
    for part in PARTS[image.format](image) if image.format in PARTS else [image.data]:
        _add(digest, part)
    return digest.hexdigest()


def section_digests(image: Contents) -> dict[str, str]:
    """For an ELF image, a digest of each section that `fingerprint` covers."""
    if image.format is not Format.ELF or not (headers := _elf_sections(image, *ELF_TYPES)):
        return {}
    header = read_header(image)
    (table,) = section_headers(image, header, header.names_index, 1)
    names = bytes(_data(image, table)) + b"\0"
    digests: dict[str, xxh3_64] = {}
    for section in headers:
        name = as_text(names[section.name : names.find(0, section.name)])
        _add(digests.setdefault(name, xxh3_64()), _data(image, section))
    return {name: digest.hexdigest() for name, digest in digests.items()}


def _add(digest: xxh3_64 | xxh3_128, data: memoryview) -> None:
    """The pages of a mapped image are let go as they are read, or they would be a link's peak of memory."""
    for start in range(0, len(data), MOST_RESIDENT):
        if start and isinstance(data.obj, mmap.mmap) and sys.platform != "win32":
            data.obj.madvise(mmap.MADV_DONTNEED)
        digest.update(data[start : start + MOST_RESIDENT])


def build_id(image: Contents) -> str:
    """An ELF image's GNU build ID, or nothing. Scripts may gather all notes in one section."""
    if image.format is not Format.ELF:
        return ""
    order = read_header(image).target.order
    for section in _elf_sections(image, elf.SHT_NOTE):
        data, start = _data(image, section), 0
        while start + NOTE_HEADER_SIZE <= len(data):
            name_size, size, kind = struct.unpack_from(order + "III", data, start)
            name = start + NOTE_HEADER_SIZE
            value = name + name_size + -name_size % 4
            if kind == NT_GNU_BUILD_ID and bytes(data[name : name + name_size]) == b"GNU\0":
                return data[value : value + size].hex()
            start = value + size + -size % 4
    return ""


def _elf_sections(image: Contents, *types: int) -> list[SectionHeader]:
    headers = section_headers(image, read_header(image))
    return [each for each in headers if each.flags & elf.SHF_ALLOC and each.type in types]


def _data(image: Contents, section: SectionHeader) -> memoryview:
    return image.part(section.offset, section.size, "a section")


def _elf_parts(image: Contents) -> Iterator[memoryview]:
    return (_data(image, section) for section in _elf_sections(image, *ELF_TYPES))


def _macho_parts(image: Contents) -> Iterator[memoryview]:
    for part in macho.slices(image).values() if image.format is Format.UNIVERSAL else [image]:
        for section in macho.read_header(part).section_headers():
            if section.flags & SECTION_TYPE not in ZERO_FILL_TYPES:
                yield part.part(section.offset, section.size, "a section")


def _pe_parts(image: Contents) -> Iterator[memoryview]:
    """Stripping may rewrite the debug directory, wherever that lies."""
    for section in coff.section_headers(image, header := coff.read_header(image)):
        if not section.flags & SCN_MEM_DISCARDABLE and section.size:
            data = image.part(section.offset, min(section.size, section.memory_size), "a section")
            start, size = coff.directory(image, header, coff.DEBUG_DIRECTORY)
            offset = start - section.address
            yield from (data[:offset], data[offset + size :]) if 0 <= offset < len(data) else (data,)


PARTS = {
    Format.ELF: _elf_parts,
    Format.MACHO: _macho_parts,
    Format.UNIVERSAL: _macho_parts,
    Format.PE: _pe_parts,
}
