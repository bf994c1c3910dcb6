"""A digest of what an image loads, which stripping leaves unchanged. Needs no numpy."""

from collections.abc import Iterator

from xxhash import xxh3_128

from keepmark.objects.contents import Contents, Format
from keepmark.objects.elf import constants as elf
from keepmark.objects.elf.header import read_header, section_headers

# Dynamic tables and notes are left out, since installing an image may rewrite them.
ELF_TYPES = (elf.SHT_PROGBITS, elf.SHT_INIT_ARRAY, elf.SHT_FINI_ARRAY, elf.SHT_PREINIT_ARRAY)


def fingerprint(image: Contents) -> str:
    digest = xxh3_128()
    for part in _elf_parts(image) if image.format is Format.ELF else [image.data]:
        digest.update(part)
    return digest.hexdigest()


def _elf_parts(image: Contents) -> Iterator[memoryview]:
    for section in section_headers(image, read_header(image)):
        if section.flags & elf.SHF_ALLOC and section.type in ELF_TYPES:
            yield image.part(section.offset, section.size, "a section")
