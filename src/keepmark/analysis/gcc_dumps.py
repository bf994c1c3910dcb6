"""What GCC's link-time optimiser says in its dumps: the statics that it read, their files, and inlining."""

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from keepmark.demangle import earlier_names
from keepmark.link.lto import UNKNOWN_ORIGIN, Mention
from keepmark.objects.contents import Contents
from keepmark.objects.intermediate import GccModule
from keepmark.objects.modules import ModuleSymbol
from keepmark.objects.traits import NO_ROW, Binding

DEBUG_OBJECT = ".debug.temp.o"
UNIT = re.compile(rb"^Creating file (.*) with sub id 0x([0-9a-f]+)$", re.MULTILINE)
ENTRY = re.compile(rb"^\*?(\S+)/(\d+) \(.*\n((?:  .*\n)+)", re.MULTILINE)
PRIVATE = re.compile(rb"\.lto_priv\.\d+$")
READ_FROM = re.compile(rb"  Read from file: (.*)")
REFERRER = re.compile(rb"  Referring: \S+/(\d+)")
UNIT_NUMBER = re.compile(rb"  Unit id: (\d+)")  # since GCC 10, and for functions alone
PARTITION = re.compile(
    rb"^Writing partition .*\.(ltrans\d+)\.o, .*\n  Symbols in partition: (.*)", re.MULTILINE
)
LISTED = re.compile(rb"\*?(\S+)/(\d+) ")
INLINED_INTO = re.compile(rb" is inline copy in .*/(\d+)$", re.MULTILINE)


class Entry(NamedTuple):
    number: int  # unique in its dump, and ascending from one input to the next
    name: bytes
    text: bytes

    @property
    def is_static(self) -> bool:
        return b" definition" in self.text and b" public" not in self.text

    @property
    def unit(self) -> int:
        return int(self.field(UNIT_NUMBER) or NO_ROW)

    def field(self, pattern: re.Pattern[bytes]) -> bytes:
        return found[1] if (found := pattern.search(self.text)) else b""


class Dumps:
    def __init__(self, generated: Mapping[str, int]) -> None:
        """`generated` gives the row of each of the optimiser's objects, by path. The dumps lie there too."""
        folders = {Path(path).parent for path in generated}
        every = sorted(dump for folder in folders for dump in folder.glob("*.cgraph"))
        first = sorted(every, key=lambda path: ".ltrans" in path.name)[:1]
        self._text = b"".join(path.read_bytes() for path in first)
        # Every symbol as it was read, and as it was in each part that was compiled.
        entries = (each._replace(name=PRIVATE.sub(b"", each.name)) for each in reversed(_entries(self._text)))
        self._inputs = dict(sorted({entry.number: entry for entry in entries}.items()))
        self._outputs: dict[int, list[Entry]] = {}
        # Since GCC 15 each partition numbers its symbols afresh, so they are found in these lists by name.
        listed = {os.fsdecode(part): LISTED.findall(names) for part, names in PARTITION.findall(self._text)}
        self._first_numbers: dict[int, dict[bytes, int]] = {}
        for path, row in generated.items():
            if path.endswith(DEBUG_OBJECT):
                continue
            part = Path(path).name.partition(".")[2].partition(".")[0]  # such as `ltrans0`
            dumps = [dump for dump in every if f".{part}." in dump.name]
            self._outputs[row] = _entries(dumps[0].read_bytes() if dumps else self._text)
            if names := listed.get(part):
                self._first_numbers[row] = {name: int(number) for name, number in names}

    def inlined(self) -> list[tuple[Mention, Mention]]:
        pairs = []
        for row, entries in self._outputs.items():
            mentions = {str(entry.number).encode(): Mention(entry.name, row) for entry in entries}
            callers = ((entry, mentions.get(entry.field(INLINED_INTO))) for entry in entries)
            pairs += [(Mention(entry.name, row), caller) for entry, caller in callers if caller]
        return list(dict.fromkeys(pairs))

    def add_statics(
        self, modules: Mapping[int, GccModule], objects: Sequence[Contents]
    ) -> dict[Mention, int]:
        """Complete the modules. Returns the file that each symbol of the outputs came from."""
        files = self._files(modules, objects)
        known = {(file, symbol.name) for file, each in modules.items() for symbol in each.module.symbols}
        statics = [entry for entry in self._inputs.values() if entry.is_static]
        for number, name, text in statics:
            if number in files and (files[number], name) not in known:
                symbol = ModuleSymbol(name, Binding.LOCAL, True, b"Type: function" in text)
                modules[files[number]].module.symbols.append(symbol)
        namesakes = Counter(entry.name for entry in statics)
        files = {entry.number: UNKNOWN_ORIGIN for entry in statics if namesakes[entry.name] > 1} | files
        return dict(self._origins(files))

    def _origins(self, files: Mapping[int, int]) -> Iterator[tuple[Mention, int]]:
        units = self._unit_files(files)
        statics = {
            (files.get(n), os.fsdecode(each.name)) for n, each in self._inputs.items() if each.is_static
        }
        for row, entries in self._outputs.items():
            listed = self._first_numbers.get(row, {})
            for entry in entries:
                names = earlier_names(os.fsdecode(entry.name))
                # Inlined copies are not listed. Before GCC 10, which tells no units, they kept their numbers.
                number = listed.get(entry.name, NO_ROW if listed and units else entry.number)
                # A partition counts units from one further on (`unit_base` in GCC's lto-cgraph.cc).
                file = units.get(entry.unit - 1) if listed else None
                if number in files and os.fsdecode(self._inputs[number].name) in names:
                    yield Mention(entry.name, row), files[number]
                elif file is not None and any((file, name) in statics for name in names):
                    yield Mention(entry.name, row), file

    def _unit_files(self, files: Mapping[int, int]) -> dict[int, int]:
        """The file of each unit, where its functions whose files are known agree."""
        found: defaultdict[int, set[int]] = defaultdict(set)
        for number, file in files.items():
            if file != UNKNOWN_ORIGIN and self._inputs[number].unit != NO_ROW:
                found[self._inputs[number].unit].add(file)
        return {unit: min(each) for unit, each in found.items() if len(each) == 1}

    def _units(self, modules: Mapping[int, GccModule], objects: Sequence[Contents]) -> list[int]:
        """The file of each unit, in the order in which they were read.

        A unit's ID comes from `-frandom-seed`, which a build may give every file alike. The members of an
        archive that share one are then told apart by the symbols that only one of them defines.
        """
        candidates: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        by_id: defaultdict[int, list[int]] = defaultdict(list)
        for file, module in modules.items():
            for unit in module.unit_ids:
                candidates[os.path.realpath(objects[file].path), unit].append(file)
                by_id[unit].append(file)
        read = [(_real(path), int(digits, 16)) for path, digits in UNIT.findall(self._text)]
        in_order = {}
        for (path, unit), count in Counter(read).items():
            rivals = candidates[path, unit] or by_id[unit]
            loaded = rivals * count if len(rivals) == 1 else self._defining_alone(modules, rivals)
            in_order[path, unit] = iter(loaded if len(loaded) == count else ())
        return [next(in_order[each], NO_ROW) for each in read]

    def _defining_alone(self, modules: Mapping[int, GccModule], rivals: list[int]) -> list[int]:
        """Those that were read, as far as a symbol that no other file has shows that."""
        definers: defaultdict[bytes, list[int]] = defaultdict(list)
        for file, each in modules.items():
            for name in {symbol.name for symbol in each.module.symbols if symbol.is_defined}:
                definers[name].append(file)
        sole = (definers[each.name] for each in self._inputs.values() if b" definition" in each.text)
        wanted = set(rivals)
        return list(dict.fromkeys(files[0] for files in sole if len(files) == 1 and files[0] in wanted))

    def _anchors(
        self, modules: Mapping[int, GccModule], objects: Sequence[Contents], units: list[int]
    ) -> dict[int, int]:
        """The files of the definitions that can be placed by path or by name."""
        by_path = {
            os.path.realpath(objects[file].path): file
            for file in units
            if file in modules and objects[file].member is None
        }
        definers: defaultdict[bytes, list[int]] = defaultdict(list)
        for file in (file for file in units if file in modules):
            defined = {symbol.name for symbol in modules[file].module.symbols if symbol.is_defined}
            for name in defined | modules[file].orders.keys():
                definers[name].append(file)
        numbers: defaultdict[bytes, list[int]] = defaultdict(list)
        files = {}
        for entry in (entry for entry in self._inputs.values() if b" definition" in entry.text):
            numbers[entry.name].append(entry.number)
            if (path := _real(entry.field(READ_FROM))) in by_path:
                files[entry.number] = by_path[path]
        for name, each in numbers.items():
            if len(each) == len(definers[name]):
                files.update(
                    (number, file)
                    for number, file in zip(each, definers[name], strict=True)
                    if number not in files
                )
        return files

    def _files(self, modules: Mapping[int, GccModule], objects: Sequence[Contents]) -> dict[int, int]:
        """The file of each static. A dump names an archive, but not its member."""
        units = self._units(modules, objects)
        files = self._anchors(modules, objects, units)
        unit_files = self._unit_files(files)
        for number, entry in self._inputs.items():
            if entry.is_static and entry.unit in unit_files:
                files.setdefault(number, unit_files[entry.unit])
        starts = {
            (file, number - modules[file].orders[self._inputs[number].name])
            for number, file in files.items()
            if self._inputs[number].name in modules[file].orders
        }
        # Since GCC 15 the numbers do not follow the units' own order, and so give a unit several starts.
        first_numbers = dict(starts) if len(dict(starts)) == len(starts) else {}
        # Each unit's symbols are numbered on from those of the unit before.
        spans = [
            (range(first_numbers[file], sys.maxsize if later is None else first_numbers[later]), file)
            for file, later in pairwise([*units, None])
            if file in first_numbers and (later is None or later in first_numbers)
        ]
        for number, entry in self._inputs.items():
            if entry.is_static and number not in files:
                user = files.get(int(entry.field(REFERRER) or NO_ROW), NO_ROW)
                if (file := next((file for span, file in spans if number in span), user)) != NO_ROW:
                    files[number] = file
        return files


def _real(path: bytes) -> str:
    return os.path.realpath(os.fsdecode(path))


def _entries(text: bytes) -> list[Entry]:
    return [Entry(int(number), name, body) for name, number, body in ENTRY.findall(text)]
