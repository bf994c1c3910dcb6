"""What a PE image exports."""

import struct

from keepmark.objects.coff.header import EXPORT_DIRECTORY, directory, read_header, section_headers
from keepmark.objects.contents import Contents

EXPORT_TABLE = struct.Struct("<24xI4xI")  # the count of names, and the address of their table


def exported_names(image: Contents) -> list[bytes]:
    header = read_header(image)
    sections = list(section_headers(image, header))

    def onwards_from(address: int) -> Contents:
        for section in sections:
            if 0 <= (offset := address - section.address) < section.size:
                return image._replace(data=image.part(section.offset, section.size, "a section")[offset:])
        raise image.damaged("the export table lies in no section")

    start, size = directory(image, header, EXPORT_DIRECTORY)
    if not size:
        return []
    table = onwards_from(start)
    count, names = EXPORT_TABLE.unpack(table.part(0, EXPORT_TABLE.size, "the export table"))
    if not count:
        return []
    text = bytes(table.data[:size]) + b"\0"
    pointers = struct.iter_unpack("<I", onwards_from(names).part(0, 4 * count, "the export table"))
    return [text[address - start : text.find(b"\0", address - start)] for (address,) in pointers]
