"""What GCC's link-time optimiser says in its dumps: the statics that it read, their files, and inlining."""

import os
import re
from bisect import bisect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from keepmark.link.lto import Mention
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
    def __init__(self, folder: str, generated: Mapping[str, int]) -> None:
        """`generated` gives the row of each of the optimiser's objects, by path."""
        first = sorted(Path(folder).glob("*.cgraph"), key=lambda path: ".ltrans" in path.name)[:1]
        self._text = b"".join(path.read_bytes() for path in first)
        # Every symbol as it was read, and as it was in each part that was compiled.
        self._inputs = {entry.number: entry for entry in reversed(_entries(self._text))}
        self._outputs: dict[int, list[Entry]] = {}
        for path, row in generated.items():
            dumps = list(Path(folder).glob(f"{Path(path).stem}.*.cgraph"))
            self._outputs[row] = _entries(dumps[0].read_bytes() if dumps else self._text)

    def inlined(self) -> list[tuple[Mention, Mention]]:
        pairs = []
        for row, entries in self._outputs.items():
            mentions = {str(entry.number).encode(): Mention(entry.name, row) for entry in entries}
            callers = ((entry, mentions.get(entry.field(INLINED_INTO))) for entry in entries)
            pairs += [(Mention(entry.name, row), caller) for entry, caller in callers if caller]
        return list(dict.fromkeys(pairs))

    def add_statics(
        self, modules: Mapping[int, Module], objects: Sequence[Contents], unit_files: Mapping[int, int]
    ) -> dict[Mention, int]:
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
            Mention(name, row): files[number]
            for row, entries in self._outputs.items()
            for number, name, _ in entries
            if number in files and os.fsdecode(self._inputs[number].name) in earlier_names(os.fsdecode(name))
        }

    def _files(
        self, modules: Mapping[int, Module], objects: Sequence[Contents], unit_files: Mapping[int, int]
    ) -> dict[int, int]:
        """A dump names an archive but not its member, and gives the unit of a function only."""
        units = [unit_files.get(int(digits, 16)) for digits in UNIT.findall(self._text)]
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


def _entries(text: bytes) -> list[Entry]:
    return [Entry(int(number), name, body) for name, number, body in ENTRY.findall(text)]
