"""Where the bytes of an image lie, as a record stores it. Needs no numpy."""

from typing import NamedTuple


class Region(NamedTuple):
    """A linker script's MEMORY region."""

    name: str
    origin: int
    length: int
    used: int


class Output(NamedTuple):
    """A section of the image. What is neither `owned` nor `shared` is padding, or the linker's own work."""

    name: str
    size: int
    owned: int  # the weights of the nodes in it
    shared: int  # constants that several input sections hold
    regions: list[int]  # the rows of those that it takes room in


class Footprint(NamedTuple):
    outputs: list[Output]
    regions: list[Region]
    own_bytes: int  # the weight of the nodes that are not the system's
    imports: list[str]

    @property
    def total(self) -> int:
        return sum(output.size for output in self.outputs)
