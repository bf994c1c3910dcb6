"""Many NUL-terminated strings in one block of bytes, handled as arrays."""

from collections.abc import Iterable
from functools import cached_property
from itertools import count, islice, repeat

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints, Mask, starts_of

WORD_SIZE = 8
PADDING = bytes(WORD_SIZE + 1)
MOST_SHARING = 64  # names may share their ends; real tables come to less than 2
HASH_FACTOR = 0x9E3779B97F4A7C15
ROWS_IN_CACHE = 4096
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

    def rows_holding(self, byte: bytes) -> Ints:
        """The strings must lie in order, and not overlap."""
        marks, position = [], -1
        while (position := self.data.find(byte, position + 1)) >= 0:
            marks.append(position)
        rows: Ints = np.searchsorted(self.offsets, marks, "right") - 1
        return rows[np.append(True, rows[1:] != rows[:-1])] if len(rows) else rows

    def without_most_repeats(self) -> tuple[list[bytes], Ints]:
        """The strings, few of them twice, and each row's place among them.

        A link names most symbols several times, and making an object of each mention is slow.
        """
        terminators = np.flatnonzero(np.frombuffer(self.data, np.uint8) == 0)
        lengths = terminators[np.searchsorted(terminators, self.offsets)] - self.offsets
        if lengths.sum() > MOST_SHARING * len(self.data):
            raise KeepmarkError(f"symbol names overlap in their table more than {MOST_SHARING} times over")
        widths = lengths // WORD_SIZE + 1
        order = np.argsort(widths.astype(np.uint16), kind="stable")  # numpy sorts 16 bits in linear time
        strings: list[bytes] = []
        places = np.empty(len(self), np.int64)
        for rows in np.split(order, np.flatnonzero(np.diff(widths[order])) + 1) if len(self) else ():
            words = self._words(rows, lengths[rows])
            firsts, twin = _alike(words)
            places[rows] = len(strings) + twin
            strings += words.take(firsts, axis=0).view(f"S{words.shape[1] * WORD_SIZE}").ravel().tolist()
        return strings, places

    def _words(self, rows: Ints, lengths: Ints) -> Ints:
        """Strings that fill the same number of words, as a matrix padded with NULs."""
        width = int(lengths[0]) // WORD_SIZE + 1
        shape = (len(self.data) - width * WORD_SIZE + 1, width)
        words: Ints = np.ndarray(shape, "<u8", self.data, strides=(1, WORD_SIZE))[self.offsets[rows]]
        words[:, -1] &= (np.uint64(1) << (lengths % WORD_SIZE * 8).astype(np.uint64)) - np.uint64(1)
        return words

    def where(self, rows: Ints | Mask) -> "Strings":
        return Strings(self.data, self.offsets[rows])

    def extended(self, more: list[bytes]) -> "Strings":
        if not more:
            return self
        if not any(more):  # no need to copy the text
            return Strings(self.data, np.append(self.offsets, [len(self.data) - len(PADDING)] * len(more)))
        added = Strings.of(more)
        return Strings(self.data + added.data, np.concatenate([self.offsets, added.offsets + len(self.data)]))

    @cached_property
    def _heads(self) -> Ints:
        """Each string's first eight bytes as a number, so that a prefix is one comparison."""
        windows = np.ndarray(len(self.data) - WORD_SIZE + 1, "<u8", self.data, strides=(1,))
        return windows[self.offsets]

    def start_with(self, *prefixes: bytes) -> Mask:
        found = np.zeros(len(self), bool)
        for prefix in prefixes:
            head = prefix[:WORD_SIZE]
            mask = np.uint64((1 << 8 * len(head)) - 1)
            rows = np.flatnonzero(self._heads & mask == int.from_bytes(head, "little"))
            if len(prefix) > WORD_SIZE:
                rest = Strings(self.data, self.offsets[rows] + WORD_SIZE)
                rows = rows[rest.start_with(prefix[WORD_SIZE:])]
            found[rows] = True
        return found

    def equal(self, *names: bytes) -> Mask:
        return self.start_with(*(name + b"\0" for name in names))


def _alike(words: Ints) -> tuple[Ints, Ints]:
    """Rows that stand for all, and for each row the place of an equal one among them."""
    hashes = words @ np.cumprod(np.full(words.shape[1], HASH_FACTOR, np.uint64))
    _, firsts, twin = np.unique(hashes, return_index=True, return_inverse=True)
    originals = firsts[twin]
    blocks = (slice(start, start + ROWS_IN_CACHE) for start in range(0, len(words), ROWS_IN_CACHE))
    differs = [(words[block] != words.take(originals[block], axis=0)).any(axis=1) for block in blocks]
    collided = np.flatnonzero(np.concatenate(differs))
    twin[collided] = len(firsts) + np.arange(len(collided))
    return np.append(firsts, collided), twin


class Names:
    """Distinct symbol names, each with a number. The empty name is number 0."""

    def __init__(self, names: Iterable[bytes] = (b"",)) -> None:
        self._numbers = dict(zip(names, count()))
        self._strings = Strings.of([])

    def __len__(self) -> int:
        return len(self._numbers)

    def find(self, name: bytes) -> int:
        return self._numbers.get(name, NO_NAME)

    def find_all(self, names: Iterable[bytes]) -> Ints:
        return np.fromiter(map(self._numbers.get, names, repeat(NO_NAME)), np.int64)

    def intern(self, names: list[bytes]) -> Ints:
        numbers = self._numbers
        return np.fromiter(map(numbers.setdefault, names, iter(numbers.__len__, None)), np.int32, len(names))

    def intern_all(self, strings: Strings) -> Ints:
        fewer, places = strings.without_most_repeats()
        return self.intern(fewer)[places]

    @property
    def strings(self) -> Strings:
        """The names, by number."""
        if not len(self._strings):
            self._strings = Strings.of(list(self._numbers))
        elif added := len(self) - len(self._strings):
            self._strings = self._strings.extended(list(islice(reversed(self._numbers), added))[::-1])
        return self._strings
