"""What an image's file holds beside the program's code and data. Needs no numpy."""

from typing import NamedTuple


class FileFacts(NamedTuple):
    exports: list[str] | None  # None where they are not known
    unloaded: dict[str, int] | None  # of an ELF file: the size of each section that takes no room in memory
