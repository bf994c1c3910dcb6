"""Many NUL-terminated strings in one block of bytes, handled as arrays."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import count, repeat
from typing import NamedTuple

import numpy as np

from keepmark.errors import KeepmarkError
from keepmark.graph.arrays import Ints, Mask, starts_of

WORD_SIZE = 8
PADDING = bytes(WORD_SIZE + 1)
MOST_SHARING = 64  # names may share their ends; real tables come to less than 2
HASH_FACTOR = 0x9E3779B97F4A7C15
ROWS_IN_CACHE = 4096
BYTES_IN_CACHE = 1 << 18
FEW = 500  # names that are quicker to look up one by one
NO_NAME = -1


class WordBlock(NamedTuple):
    """Strings that fill the same number of words."""

    rows: Ints
    words: Ints  # a row for each, padded with NULs
    hashes: Ints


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

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.pick(slice(None)))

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

    def in_blocks(self) -> Iterator[WordBlock]:
        """Those that are not empty, the shortest first."""
        text, starts = np.frombuffer(self.data, np.uint8), range(0, len(self.data), BYTES_IN_CACHE)
        terminators = np.concatenate(
            [np.flatnonzero(text[at : at + BYTES_IN_CACHE] == 0) + at for at in starts]
        )
        lengths = terminators[np.searchsorted(terminators, self.offsets)] - self.offsets
        if lengths.sum() > MOST_SHARING * len(self.data):
            raise KeepmarkError(f"symbol names overlap in their table more than {MOST_SHARING} times over")
        widths = lengths // WORD_SIZE + (lengths > 0)
        # numpy sorts 16 bits in linear time.
        order = np.argsort(widths.astype(np.min_scalar_type(widths.max(initial=0))), kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(widths[order])) + 1) if len(self) else ():
            if lengths[rows[0]]:
                words = self._words(rows, lengths[rows])
                yield WordBlock(rows, words, words @ _weights(words.shape[1]))

    @cached_property
    def blocks(self) -> list[WordBlock]:
        return list(self.in_blocks())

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


@cache
def _weights(width: int) -> Ints:
    return np.cumprod(np.full(width, HASH_FACTOR, np.uint64))


def _differ(words: Ints, table: Ints, places: Ints) -> Mask:
    parts = (slice(start, start + ROWS_IN_CACHE) for start in range(0, len(words), ROWS_IN_CACHE))
    return np.concatenate([(words[part] != table.take(places[part], axis=0)).any(axis=1) for part in parts])


class _Index(NamedTuple):
    """The names of one width that came in bulk. They are numbered, and stored, in order of hash."""

    first: int
    hashes: Ints


class Names:
    """Distinct symbol names, each with a number. The empty name is number 0.

    A large link has a million, and making an object of each is slow. So the first table stays in arrays, and
    only later names, and any whose hash collides, go in a dictionary.
    """

    def __init__(self, names: Iterable[bytes] = (b"",)) -> None:
        self._added = list(names)  # not yet in `_strings`
        self._numbers = dict(zip(self._added, count()))
        self._indices: dict[int, _Index] = {}  # by width
        self._strings = Strings.of([])

    def __len__(self) -> int:
        return len(self._strings) + len(self._added)

    def find(self, name: bytes) -> int:
        width = len(name) // WORD_SIZE + 1
        if name in self._numbers or width not in self._indices:
            return self._numbers.get(name, NO_NAME)
        first, hashes = self._indices[width]
        place = int(hashes.searchsorted(np.frombuffer(name + PADDING, "<u8", width) @ _weights(width)))
        return first + place if place < len(hashes) and self._strings[first + place] == name else NO_NAME

    def find_all(self, names: Iterable[bytes]) -> Ints:
        if isinstance(names, Strings):
            return self._find_strings(names)
        listed = list(names)
        if not self._indices:
            return np.fromiter(map(self._numbers.get, listed, repeat(NO_NAME)), np.int64, len(listed))
        if len(listed) < FEW:
            return np.fromiter(map(self.find, listed), np.int64, len(listed))
        return self._find_strings(Strings.of(listed))

    def _find_strings(self, strings: Strings) -> Ints:
        numbers = np.full(len(strings), NO_NAME)
        for rows, words, hashes in strings.blocks:
            if index := self._indices.get(width := words.shape[1]):
                places = np.minimum(index.hashes.searchsorted(hashes), len(index.hashes) - 1)
                start, size = int(self._strings.offsets[index.first]), len(index.hashes) * width
                table = np.frombuffer(self._strings.data, "<u8", size, start).reshape(-1, width)
                numbers[rows] = np.where(_differ(words, table, places), NO_NAME, index.first + places)
        rest = np.flatnonzero(numbers == NO_NAME)
        numbers[rest] = list(map(self._numbers.get, strings.pick(rest), repeat(NO_NAME)))
        return numbers

    def intern(self, names: list[bytes]) -> Ints:
        numbers = self.find_all(names).astype(np.int32)
        missing = np.flatnonzero(numbers == NO_NAME)
        numbers[missing] = self._add([names[row] for row in missing.tolist()])
        return numbers

    def _add(self, names: list[bytes]) -> list[int]:
        """None of them has a number yet."""
        new = dict(zip(dict.fromkeys(names), count(len(self))))
        self._numbers |= new
        self._added += new
        return list(map(new.__getitem__, names))

    def intern_all(self, strings: Strings) -> Ints:
        if len(self) > 1:
            return self.intern(strings.pick(slice(None)))
        numbers, collided = np.zeros(len(strings), np.int32), []
        text: list[bytes | memoryview] = [bytes(WORD_SIZE)]
        sizes, first = [np.array([WORD_SIZE])], 1
        for rows, words, hashes in strings.in_blocks():
            distinct, places = np.unique(hashes, return_inverse=True)
            chosen = np.empty(len(distinct), np.int64)
            chosen[places] = np.arange(len(places))
            table = words.take(chosen, axis=0)
            numbers[rows] = first + places
            collided += rows[_differ(words, table, places)].tolist()
            self._indices[words.shape[1]] = _Index(first, distinct)
            text.append(table.data)
            sizes.append(np.full(len(distinct), words.shape[1] * WORD_SIZE))
            first += len(distinct)
        self._strings, self._added = (
            Strings(b"".join([*text, PADDING]), starts_of(np.concatenate(sizes))[:-1]),
            [],
        )
        numbers[collided] = self._add([strings[row] for row in collided])
        return numbers

    @property
    def strings(self) -> Strings:
        """The names, by number. NULs may fill the room between them."""
        if self._added:
            self._strings = (
                self._strings.extended(self._added) if len(self._strings) else Strings.of(self._added)
            )
            self._added = []
        return self._strings
