"""Where the bytes of an image lie, as a record stores it. Needs no numpy."""

from collections.abc import Mapping
from typing import NamedTuple

from keepmark.objects.traits import Trait

TLS_PADDING = 64  # the most by which a script rounds up the room for a thread's variables


class Region(NamedTuple):
    """A linker script's MEMORY region, or a memory that the image's addresses show."""

    name: str
    origin: int
    length: int | None  # None unless a script or a map declares it
    used: int  # from its origin to the end of its last section, less what is `skipped`
    skipped: int = 0  # the large holes before sections that the linker is not known to have counted

    @property
    def extent(self) -> int:
        return self.used + self.skipped


class Output(NamedTuple):
    """A section of the image. What is neither `owned` nor `shared` is padding, or the linker's own work."""

    name: str
    size: int
    owned: int  # the weights of the nodes in it
    shared: int  # constants that several input sections hold
    regions: list[int]  # the rows of those that it takes room in
    # A version 1 record lacks these.
    address: int | None = None
    load_address: int | None = None  # where its bytes are stored
    traits: int = 0
    # By name, the sizes of the symbols that no input defines, such as a shared library's copied variable
    symbols: Mapping[str, int] = {}
    is_mapped: bool = False  # The hardware shows the stored bytes at `address`, so they take no room there.

    @property
    def start(self) -> int:
        return self.address or 0

    @property
    def end(self) -> int:
        return self.start + self.size

    def holds(self, address: int) -> bool:
        return self.start <= address < self.end

    @property
    def is_thread_template(self) -> bool:
        """`.tbss` is only a size for each thread, and overlaps what follows it."""
        return not ~self.traits & (Trait.THREAD_LOCAL | Trait.ZERO_FILL)

    @property
    def load_offset(self) -> int:
        """How far from where it runs it is stored."""
        return (self.load_address or 0) - self.start


class Footprint(NamedTuple):
    outputs: list[Output]
    regions: list[Region]
    own_bytes: int  # the weight of the nodes that are not the system's
    imports: list[str]

    @property
    def total(self) -> int:
        return sum(output.size for output in self.outputs)

    @property
    def declared_regions(self) -> list[Region]:
        """Those of a script or a map, and not those that were worked out from the addresses."""
        return [each for each in self.regions if each.length is not None]

    def charged_regions(self) -> list[list[int]]:
        """By output, the regions that its bytes count in.

        `.tbss` takes no addresses. If the script sets room aside for it, its variables count for that room.
        """
        charged = [[] if each.is_thread_template else each.regions for each in self.outputs]
        for row, template in enumerate(self.outputs):
            for other, room in enumerate(self.outputs) if template.is_thread_template else ():
                is_empty = room.traits & Trait.ZERO_FILL and not room.owned and other != row
                if is_empty and room.start <= template.start and 0 <= room.end - template.end < TLS_PADDING:
                    charged[row], charged[other] = room.regions, []
        return charged

    def region_at(self, address: int, output: Output | None = None) -> str | None:
        """The name of the declared region that holds an address. One that overflowed holds more.

        Of several it is that of `output`, or else of the section that lies there, or else the smallest.
        """
        holders = [output] if output else [each for each in self.outputs if each.holds(address)]
        own = [self.regions[row] for each in holders for row in each.regions]
        around = [each for each in own if each.length and 0 <= address - each.origin < each.extent]
        around = around or [each for each in self.regions if 0 <= address - each.origin < (each.length or 0)]
        return min(around, key=lambda each: each.length or 0).name if around else None
