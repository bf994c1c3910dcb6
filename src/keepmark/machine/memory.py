"""The memory of a running image. A copy is cheap, since pages are shared until they are written."""

from collections.abc import Iterator, Sequence

from keepmark.machine.values import Guess, Value

PAGE_BITS = 12
PAGE = 1 << PAGE_BITS
LIMIT = 64 << 20  # the bytes that one run may touch
FOLLOWED = 4 << 20  # the bytes of one section of zeros that are marked as unwritten


class MemoryLimitError(Exception):
    pass


class Page:
    __slots__ = ("data", "is_ram", "owner", "unknown", "unwritten")

    def __init__(self, owner: object, like: "Page | None" = None) -> None:
        self.owner = owner
        self.data: bytearray = bytearray(like.data if like else PAGE)
        self.unknown: bytearray = bytearray(like.unknown if like else b"\xff" * PAGE)  # a mask for each byte
        # A byte of this is 1 if startup code is meant to set that byte, and has not written it yet.
        self.unwritten: bytearray = bytearray(like.unwritten if like else PAGE)
        self.is_ram: bool = like.is_ram if like else False


class Memory:
    """Outside `ram` lie peripherals and flash, where what is written is only a guess at what is read."""

    def __init__(self, ram: Sequence[range]) -> None:
        self._ram, self._owner = ram, object()
        self.pages: dict[int, Page] = {}

    def copy(self) -> "Memory":
        other = Memory(self._ram)
        other.pages, self._owner = dict(self.pages), object()
        return other

    @property
    def room(self) -> int:
        """How many bytes one more write is sure to have room for, wherever it starts."""
        return LIMIT - PAGE * (len(self.pages) + 2)

    def is_ram(self, address: int) -> bool:
        page = self.pages.get(address >> PAGE_BITS)
        return bool(page and page.is_ram) or any(address in each for each in self._ram)

    def load(self, address: int, size: int) -> Value:
        page, start = self.pages.get(address >> PAGE_BITS), address & PAGE - 1
        if page and start + size <= PAGE:
            data, mask = page.data[start : start + size], page.unknown[start : start + size]
        else:
            data, mask = self.read(address, size)
        value, unknown = int.from_bytes(data, "little"), int.from_bytes(mask, "little")
        return Guess(value, unknown) if unknown else value

    def read(self, address: int, size: int) -> tuple[bytearray, bytearray]:
        """The bytes, and the masks of their unknown bits."""
        data, unknown = bytearray(), bytearray()
        for number, part, _ in _parts(address, size):
            page = self.pages.get(number) or BLANK
            data += page.data[part]
            unknown += page.unknown[part]
        return data, unknown

    def write(self, address: int, data: bytes, unknown: bytes) -> int:
        """Returns how many of the bytes startup code had still to set, and got the value that they should."""
        right = 0
        for number, part, given in _parts(address, len(data)):
            page = self.writable(number)
            if count := page.unwritten.count(1, part.start, part.stop):
                right += count * (page.data[part] == data[given])
                page.unwritten[part] = bytes(part.stop - part.start)
            page.data[part], page.unknown[part] = data[given], unknown[given]
        return right

    def expect(self, address: int, data: bytes, is_known: bool) -> None:
        """Mark bytes for startup code to set. Until then they read as they should, so that a run goes on."""
        self.write(address, data, (b"\0" if is_known else b"\xff") * len(data))
        for number, part, _ in _parts(address, len(data)):
            self.pages[number].unwritten[part] = b"\1" * (part.stop - part.start)

    def is_unknown(self, address: int) -> bool:
        return bool(self.pages.get(address >> PAGE_BITS, BLANK).unknown[address & PAGE - 1])

    def is_unwritten(self, address: int) -> bool:
        return bool(self.pages.get(address >> PAGE_BITS, BLANK).unwritten[address & PAGE - 1])

    def writable(self, number: int) -> Page:
        page = self.pages.get(number)
        if page is None and len(self.pages) >= LIMIT // PAGE:
            raise MemoryLimitError
        if page is None or page.owner is not self._owner:
            page = self.pages[number] = Page(self._owner, page)
        return page


BLANK = Page(None)


def _parts(address: int, size: int) -> Iterator[tuple[int, slice, slice]]:
    """For each page of a range: its number, the part of it that is in the range, and the reverse."""
    done = 0
    while done < size:
        start = address + done & PAGE - 1
        count = min(PAGE - start, size - done)
        yield address + done >> PAGE_BITS, slice(start, start + count), slice(done, done + count)
        done += count
