"""A digest of what an image loads, which stripping leaves unchanged. Needs no numpy."""

from collections.abc import Iterator

from xxhash import xxh3_128

from keepmark.objects.coff import header as coff
from keepmark.objects.coff.constants import SCN_MEM_DISCARDABLE
from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import read_header, section_headers
from keepmark.objects.macho import header as macho
from keepmark.objects.macho.constants import SECTION_TYPE, ZERO_FILL_TYPES

# Dynamic tables and notes are left out, since installing an image may rewrite them.
ELF_TYPES = (elf.SHT_PROGBITS, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)


def fingerprint(image: Contents) -> str:
    digest = xxh3_128()
    for part in PARTS[image.format](image) if image.format in PARTS else [image.data]:
        digest.update(part)
    return digest.hexdigest()


def _elf_parts(image: Contents) -> Iterator[memoryview]:
    for section in section_headers(image, read_header(image)):
        if section.flags & elf.SHF_ALLOC and section.type in ELF_TYPES:
            yield image.part(section.offset, section.size, "a section")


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
