"""An open record. Needs no numpy, and reads only what a question touches."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property

from keepmark.link.facts import InputFile, Linker
from keepmark.link.script.sources import Source
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects.traits import NO_ROW
from keepmark.record.container import SUFFIX, Container
from keepmark.record.footprint import Footprint
from keepmark.record.schema import (
    Column,
    Compiled,
    DefinitionTable,
    EdgeTable,
    FlowTable,
    Image,
    NameTable,
    NodeTable,
    RootTable,
    SectionTable,
)


class Record:
    def __init__(self, path: str) -> None:
        self.path, self.image_path = path, path.removesuffix(SUFFIX)
        self.container = Container(path)
        self._numbers: dict[str, int | None] = {}
        try:
            self._read_header()
            self.sections = SectionTable(*self._columns("sections", SectionTable._fields))
            self.nodes = NodeTable(*self._columns("nodes", NodeTable._fields))
            self.definitions = DefinitionTable(*self._columns("definitions", DefinitionTable._fields))
            self.names = NameTable(*self._columns("names", NameTable._fields))
            self.edges = EdgeTable(*self._columns("edges", EdgeTable._fields))
            self.roots = RootTable(*self._columns("roots", RootTable._fields))
            self.flow = FlowTable(*self._columns("flow", FlowTable._fields))
            self._name_text = self.container.span("name_text")
            self._section_names = self.container.span("section_names")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self.container.damaged(f"its header is incomplete ({error})") from error

    def _read_header(self) -> None:
        header = self.container.header
        self.format: str = header["format"]
        self.linker = Linker(header["linker"]["name"], tuple(header["linker"]["version"]))
        self.image = Image(**header["image"])
        self.directory: str = header["directory"]
        self.files = [InputFile(*fields) for fields in header["files"]]
        self.system_files = frozenset(header["system_files"])
        self.has_folded_code: bool = header["has_folded_code"]
        self.footprint = Footprint.from_json(header["footprint"])
        self.findings = [Finding(**fields) for fields in header["findings"]]
        self.options = dict(header["options"])
        self.scripts = [Source(**fields) for fields in header["scripts"]]
        self.compiled = [
            Compiled(**each | {"unit": Unit.from_json(each["unit"])}) for each in header["compiled"]
        ]

    def _columns(self, table: str, names: tuple[str, ...]) -> list[Column]:
        return [self.container.array(f"{table}.{name}") for name in names]

    def name(self, number: int) -> str:
        return self._string(self._name_text[0] + self.names.offset[number])

    def all_names(self) -> list[bytes]:
        """By number. The text may have gaps between them."""
        text = bytes(self.container.array("name_text"))
        return [text[start : text.find(0, start)] for start in self.names.offset]

    def symbol(self, row: int) -> str:
        return self.name(self.definitions.name[row])

    def section_name(self, section: int) -> str:
        return self._string(self._section_names[0] + self.sections.name[section])

    def section_of(self, row: int) -> int:
        return self.nodes.section[self.definitions.node[row]]

    def file_of(self, row: int) -> int:
        return self.definitions.file[row]

    def names_holding(self, text: str) -> Iterator[int]:
        """The numbers of the names that contain some text. A leading NUL stands for a name's start."""
        needle, (start, end) = os.fsencode(text), self._name_text
        position = start
        while (position := self.container.data.find(needle, position, end)) >= 0:
            position += len(needle)
            yield bisect_right(self.names.offset, position - 1 - start) - 1

    def name_number(self, symbol: str) -> int | None:
        if symbol not in self._numbers:
            self._numbers[symbol] = self._search_for(symbol)
        return self._numbers[symbol]

    def _search_for(self, symbol: str) -> int | None:
        start, end = self._name_text
        position = self.container.data.find(b"\0" + os.fsencode(symbol) + b"\0", start, end)
        return bisect_left(self.names.offset, position + 1 - start) if position >= 0 and symbol else None

    def rows_named(self, number: int) -> list[int]:
        rows, key = self.definitions.by_name, self.definitions.name.__getitem__
        return sorted(rows[bisect_left(rows, number, key=key) : bisect_right(rows, number, key=key)])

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
        return os.fsdecode(data[start : data.find(b"\0", start)])
