"""The sections of a linked image, with where each is stored and where it runs. Needs no numpy."""

from collections.abc import Sequence
from typing import NamedTuple

PAGE = 0x1000
NEAR = 0x100000  # Sections no further apart than this are taken to share a memory.


class Section(NamedTuple):
    name: str
    address: int
    size: int
    stored: int  # the address that its bytes are loaded to
    has_contents: bool
    is_writable: bool
    is_code: bool
    lists_constructors: bool
    needs_setup: bool = False  # It holds junk until startup code copies or clears it.

    @property
    def end(self) -> int:
        return self.address + self.size

    def holds(self, address: int) -> bool:
        return self.address <= address < self.end


def is_near(one: Section, other: Section) -> bool:
    return one.address - NEAR < other.end and other.address - NEAR < one.end


def is_moved(section: Section, boot: Section | None) -> bool:
    """Whether it runs elsewhere than it is stored, and did not come there with the first instruction."""
    offset = section.stored - section.address
    return bool(offset and boot and offset != boot.stored - boot.address)


def with_needs(sections: Sequence[Section], boot: Section | None) -> list[Section]:
    """With `needs_setup` filled in. `boot` holds the first instruction."""

    def needs_setup(section: Section) -> bool:
        if not section.has_contents:
            return section.is_writable
        # Many chips show their flash at a second address too, a whole number of pages away.
        is_in_ram = any(each.is_writable and is_near(section, each) for each in sections)
        is_second_view = not is_in_ram and (section.stored - section.address) % PAGE == 0
        return is_moved(section, boot) and not is_second_view

    return [each._replace(needs_setup=needs_setup(each)) for each in sections]
