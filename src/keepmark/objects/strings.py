"""Many NUL-terminated strings in one block of bytes, handled as arrays."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count

import numpy as np

from keepmark.graph.arrays import Ints, Mask, starts_of

HEAD_SIZE = 8
PADDING = bytes(HEAD_SIZE + 1)
CHUNK = 1 << 16
NO_NAME = -1


class Strings:
    """One string for each row: `data[offsets[row]:]` up to a NUL. `data` ends with `PADDING`."""

    def __init__(self, data: bytes, offsets: Ints) -> None:
        self.data = data
        self.offsets = offsets

    @classmethod
    def of(cls, strings: list[bytes]) -> "Strings":
        lengths = np.fromiter(map(len, strings), np.int64, len(strings))
        return cls(b"\0".join([*strings, PADDING]), starts_of(lengths + 1)[:-1])

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, row: int) -> bytes:
        start = int(self.offsets[row])
        return self.data[start : self.data.index(0, start)]

    def pick(self, rows: Ints | slice) -> list[bytes]:
        data, find = self.data, self.data.index
        return [data[start : find(0, start)] for start in self.offsets[rows].tolist()]

    def chunks(self) -> Iterator[list[bytes]]:
        for start in range(0, len(self), CHUNK):
            yield self.pick(slice(start, start + CHUNK))

    def where(self, rows: Ints | Mask) -> "Strings":
        return Strings(self.data, self.offsets[rows])

    def extended(self, more: list[bytes]) -> "Strings":
        if not more:
            return self
        added = Strings.of(more)
        return Strings(self.data + added.data, np.concatenate([self.offsets, added.offsets + len(self.data)]))

    @cached_property
    def _heads(self) -> Ints:
        """Each string's first eight bytes as a number, so that a prefix is one comparison."""
        windows = np.ndarray(len(self.data) - HEAD_SIZE + 1, "<u8", self.data, strides=(1,))
        return windows[self.offsets]

    def start_with(self, *prefixes: bytes) -> Mask:
        found = np.zeros(len(self), bool)
        for prefix in prefixes:
            head = prefix[:HEAD_SIZE]
            mask = np.uint64((1 << 8 * len(head)) - 1)
            rows = np.flatnonzero(self._heads & mask == int.from_bytes(head, "little"))
            if len(prefix) > HEAD_SIZE:
                starts = self.offsets[rows].tolist()
                rows = rows[np.array([self.data.startswith(prefix, start) for start in starts], bool)]
            found[rows] = True
        return found

    def equal(self, *names: bytes) -> Mask:
        return self.start_with(*(name + b"\0" for name in names))


class Names:
    """Distinct symbol names, each with a number. The empty name is number 0."""

    def __init__(self, names: Iterable[bytes] = (b"",)) -> None:
        self._numbers = dict(zip(names, count()))

    def __len__(self) -> int:
        return len(self._numbers)

    def find(self, name: bytes) -> int:
        return self._numbers.get(name, NO_NAME)

    def intern(self, names: list[bytes]) -> Ints:
        self.__dict__.pop("strings", None)
        numbers = self._numbers
        return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)

    def intern_all(self, strings: Strings) -> Ints:
        return np.concatenate([np.empty(0, np.int32), *map(self.intern, strings.chunks())])

    @cached_property
    def strings(self) -> Strings:
        """The names, by number."""
        return Strings.of(list(self._numbers))
