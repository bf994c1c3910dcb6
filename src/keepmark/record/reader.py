"""An open record. Needs no numpy, and reads only what a question touches."""

import copy
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from keepmark.errors import KeepmarkError
from keepmark.hosts import as_bytes, as_text
from keepmark.link.facts import LTO_OUTPUT
from keepmark.link.formats import FORMATS
from keepmark.model.failures import Failure
from keepmark.objects.traits import NO_ROW
from keepmark.record import codec
from keepmark.record.coders import Part
from keepmark.record.container import SUFFIX, Container

T = TypeVar("T")


class Record:
    def __init__(self, path: str) -> None:
        self.path, self.image_path = path, path.removesuffix(SUFFIX)
        self.container = container = Container(path)
        self._numbers: dict[str, int | None] = {}
        self._parts: dict[Part[Any], Any] = {}
        self.patched: list[str] = []  # the sections of its image that were changed after the link
        with container.decoding():
            header = codec.HEADER.decode(container.header)
            self.options: dict[str, Any] = codec.OPTIONS[header.format].decode(header.options)._asdict()
            self.sections = codec.SECTIONS.read(container)
            self.nodes = codec.NODES.read(container)
            self.definitions = codec.DEFINITIONS.read(container)
            self.names = codec.NAMES.read(container)
            self.edges = codec.EDGES.read(container)
            self.roots = codec.ROOTS.read(container)
            self.referrers = codec.REFERRERS.read(container)
            self._name_text = container.span(codec.NAME_TEXT)
            self._section_names = container.span(codec.SECTION_NAMES)
        self.evidence, self.format, self.linker = header.evidence, header.format, header.linker
        self.format_facts = FORMATS[header.format]
        self.image, self.directory = header.image, header.directory
        self.files, self.system_files = header.files, frozenset(header.system_files)
        self.has_folded_code, self.footprint = header.has_folded_code, header.footprint
        self.findings, self.scripts, self.compiled = header.findings, header.scripts, header.compiled

    def part(self, part: Part[T]) -> T | None:
        """One of the codec's optional parts, or None if this record lacks it."""
        if part not in self._parts:
            with self.container.decoding():
                self._parts[part] = part.read(self.container) if part.is_in(self.container) else None
        found: T | None = self._parts[part]
        return found

    def without(self, part: Part[Any]) -> "Record":
        """A shallow copy that lacks an optional part."""
        other = copy.copy(self)
        other._parts = {**self._parts, part: None}
        return other

    @property
    def has_image(self) -> bool:
        """Whether its image is at hand. Opening a record makes sure that a file at `image_path` is that."""
        return self.image_path != self.path and self.failure is None and os.path.isfile(self.image_path)

    @property
    def failure(self) -> Failure | None:
        return self.part(codec.FAILURE)

    @property
    def is_laid_out(self) -> bool:
        return self.failure is None or self.failure.is_laid_out

    def require_layout(self) -> None:
        if self.failure and not self.failure.is_laid_out:
            raise KeepmarkError(
                f"{self.image_path}: the link failed before it placed anything, so only `check` has an "
                f"answer: {self.failure.message}"
            )

    def name(self, number: int) -> str:
        return self._string(self._name_text[0] + self.names.offset[number])

    def all_names(self) -> list[bytes]:
        """By number. The text may have gaps between them."""
        text = bytes(self.container.array(codec.NAME_TEXT))
        return [text[start : text.find(0, start)] for start in self.names.offset]

    def symbol(self, row: int) -> str:
        return self.name(self.definitions.name[row])

    def symbols(self, rows: Iterable[int]) -> list[str]:
        """For many rows, much quicker than `symbol`."""
        data, first = self.container.data, self._name_text[0]
        starts = (first + self.names.offset[self.definitions.name[row]] for row in rows)
        return [as_text(data[start : data.find(b"\0", start)]) for start in starts]

    def section_name(self, section: int) -> str:
        return self._string(self._section_names[0] + self.sections.name[section])

    def section_of(self, row: int) -> int:
        return self.nodes.section[self.definitions.node[row]]

    def file_of(self, row: int) -> int:
        return self.definitions.file[row]

    def is_library(self, file: int) -> bool:
        """Whether it came with the toolchain or the machine. What LTO writes is the user's code."""
        return file in self.system_files and self.files[file].path != LTO_OUTPUT

    def names_holding(self, text: str, after: tuple[bytes, ...] = (b"",)) -> Iterator[int]:
        """The numbers of the names that contain some text, right `after` one of those short prefixes.

        A NUL stands for a name's start.
        """
        needle, (start, end) = as_bytes(text), self._name_text
        position = start
        while (position := self.container.data.find(needle, position, end)) >= 0:
            is_meant = self.container.data[max(position - 8, 0) : position].endswith(after)
            position += len(needle)
            if is_meant:
                yield bisect_right(self.names.offset, position - 1 - start) - 1

    def name_number(self, symbol: str) -> int | None:
        if symbol not in self._numbers:
            self._numbers[symbol] = self._search_for(symbol)
        return self._numbers[symbol]

    def _search_for(self, symbol: str) -> int | None:
        start, end = self._name_text
        position = self.container.data.find(b"\0" + as_bytes(symbol) + b"\0", start, end)
        return bisect_left(self.names.offset, position + 1 - start) if position >= 0 and symbol else None

    def rows_named(self, number: int) -> list[int]:
        rows, key = self.definitions.by_name, self.definitions.name.__getitem__
        return sorted(rows[bisect_left(rows, number, key=key) : bisect_right(rows, number, key=key)])

    def rows_of(self, symbol: str) -> list[int]:
        number = self.name_number(symbol)
        return [] if number is None else self.rows_named(number)

    def rows_at(self, node: int) -> range:
        first = self.nodes.definition[node]
        return range(0) if first == NO_ROW else range(first, bisect_right(self.definitions.node, node, first))

    @cached_property
    def rows_by_file(self) -> dict[int, list[int]]:
        import numpy as np

        files = np.asarray(self.definitions.file)
        order = np.argsort(files, kind="stable")
        found, starts = np.unique(files[order], return_index=True)
        return {
            file: rows.tolist()
            for file, rows in zip(found.tolist(), np.split(order, starts[1:]), strict=False)
        }

    def _string(self, start: int) -> str:
        data = self.container.data
        return as_text(data[start : data.find(b"\0", start)])
