"""What GCC's link-time optimiser says in its dumps: the statics that it read, their files, and inlining."""

import os
import re
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keepmark.objects.contents import Contents
from keepmark.objects.demangle import earlier_names
from keepmark.objects.modules import Module, ModuleSymbol
from keepmark.objects.traits import Binding

UNIT = re.compile(rb"^Creating file .* with sub id 0x([0-9a-f]+)$", re.MULTILINE)
ENTRY = re.compile(rb"^\*?(\S+)/(\d+) \(.*\n((?:  .*\n)+)", re.MULTILINE)
READ_FROM = re.compile(rb"  Read from file: (.*)")
UNIT_NUMBER = re.compile(rb"  Unit id: (\d+)")
REFERRER = re.compile(rb"  Referring: \S+/(\d+)")
INLINED_INTO = re.compile(rb" is inline copy in .*/(\d+)$", re.MULTILINE)


class Entry(NamedTuple):
    number: int  # unique in the link, and ascending from one input to the next
    name: bytes
    text: bytes

    def field(self, pattern: re.Pattern[bytes]) -> bytes:
        return found[1] if (found := pattern.search(self.text)) else b""


class Dumps:
    def __init__(self, folder: str) -> None:
        paths = sorted(Path(folder).glob("*.cgraph"), key=lambda path: ".ltrans" in path.name)
        self._texts = [path.read_bytes() for path in paths]
        # Every symbol as it was read, and as it was in each part that was compiled.
        self._inputs = {entry.number: entry for entry in reversed(list(_entries(self._texts[:1])))}
        self._outputs = list(_entries(self._texts[1:] or self._texts))

    def inlined(self) -> list[tuple[bytes, bytes]]:
        names = {str(entry.number).encode(): entry.name for entry in self._outputs}
        pairs = ((entry.name, names.get(entry.field(INLINED_INTO))) for entry in self._outputs)
        return list(dict.fromkeys((callee, caller) for callee, caller in pairs if caller))

    def add_statics(
        self, modules: Mapping[int, Module], objects: Sequence[Contents], unit_files: Mapping[int, int]
    ) -> dict[bytes, int]:
        """Complete the modules. Returns the file that each renamed symbol came from."""
        files = self._files(modules, objects, unit_files)
        known = {(file, symbol.name) for file, module in modules.items() for symbol in module.symbols}
        for number, file in files.items():
            _, name, text = self._inputs[number]
            if (file, name) not in known and b" definition" in text and b" public" not in text:
                modules[file].symbols.append(
                    ModuleSymbol(name, Binding.LOCAL, True, b"Type: function" in text)
                )
        return {
            name: files[number]
            for number, name, _ in self._outputs
            if number in files and os.fsdecode(self._inputs[number].name) in earlier_names(os.fsdecode(name))
        }

    def _files(
        self, modules: Mapping[int, Module], objects: Sequence[Contents], unit_files: Mapping[int, int]
    ) -> dict[int, int]:
        """A dump names an archive but not its member, and gives the unit of a function only."""
        units = [unit_files.get(int(digits, 16)) for text in self._texts[:1] for digits in UNIT.findall(text)]
        by_path = {
            os.path.realpath(objects[file].path): file for file in modules if objects[file].member is None
        }
        files = {}
        for number, entry in self._inputs.items():
            unit = int(entry.field(UNIT_NUMBER) or 0)
            file = by_path.get(os.path.realpath(os.fsdecode(entry.field(READ_FROM))))
            if (file := units[unit - 1] if file is None and 0 < unit <= len(units) else file) is not None:
                files[number] = file
        anchors = sorted(
            number
            for number in files
            if b" public" not in self._inputs[number].text or b" definition" in self._inputs[number].text
        )
        offers = {
            (file, symbol.name)
            for file, module in modules.items()
            for symbol in module.symbols
            if symbol.binding is Binding.LOCAL
        }
        for number, entry in sorted(self._inputs.items()):
            if number in files or b" public" in entry.text:
                continue
            after = bisect(anchors, number)
            first = (
                units.index(files[anchors[after - 1]]) if after and files[anchors[after - 1]] in units else 0
            )
            offering = [each for each in units[first:] if (each, entry.name) in offers]
            file = files.get(int(entry.field(REFERRER) or -1), offering[0] if offering else None)
            if file is not None:
                files[number] = file
                offers.discard((file, entry.name))
        return files


def _entries(texts: list[bytes]) -> Iterator[Entry]:
    for text in texts:
        for name, number, body in ENTRY.findall(text):
            yield Entry(int(number), name, body)
