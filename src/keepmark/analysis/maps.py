"""Reading the maps of symbols that ld64.lld, Apple's linker and lld-link write."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import repeat
from operator import itemgetter

import numpy as np

from keepmark.analysis.files import LinkFiles
from keepmark.analysis.labels import label_text
from keepmark.graph.arrays import Ints
from keepmark.link.symbol_map import SymbolMap
from keepmark.objects.places import place_keys
from keepmark.objects.strings import NO_NAME, Names

OPTIMISED = 0  # the number of every file that goes into the optimiser or comes out of it
STRETCH = 1 << 20  # bytes of a map that are read at a time
MACHO_SYMBOLS = b"\n# Symbols:"
MACHO_FILE = re.compile(rb"^\[ *(\d+)\] (.*)$", re.MULTILINE)
MACHO_SYMBOL = re.compile(
    rb"^(?:0x(\w+)|<<dead>>)\s[^\[\n]*\[ *(\d+)\] (?!literal string: )(.*)$", re.MULTILINE
)
COFF_SYMBOL = re.compile(rb"\n \w{4}:\w{8}       ([^ ]++(?: [^ ]++)*?) ++([0-9a-f]{16})     (.*)")
# Older releases list a weak external as a second line for its default.
WEAK_EXTERNAL = re.compile(rb"^( \S+ +)\.weak\.([^.\s]+)(\.\S*)( .*)\n\1\.weak\.\2\3\4$", re.MULTILINE)


def short_name(path: str) -> str:
    """What is left of a file's or member's name in the most sparing of linkers' listings."""
    return re.split(r"[/\\:]", path)[-1]


def read_macho_map(text: bytes, files: LinkFiles, names: Names) -> SymbolMap:
    file_numbers, start = _FileNumbers(files), text.index(MACHO_SYMBOLS)
    numbers = {ordinal: file_numbers.number(label) for ordinal, label in MACHO_FILE.findall(text, 0, start)}
    numbers[b"0"] = len(file_numbers.by_file)  # what the linker made itself
    addresses, ordinals, symbols = _columns(MACHO_SYMBOL.findall(text, start))
    keys = _keys(map(numbers.get, ordinals, repeat(numbers[b"0"])), symbols, names)
    places = np.array(addresses, bytes)
    return SymbolMap(file_numbers.by_file, keys[places != b""], places[places != b""], keys[places == b""])


def read_coff_map(text: bytes, files: LinkFiles, names: Names) -> SymbolMap:
    file_numbers = _FileNumbers(files)
    text = WEAK_EXTERNAL.sub(rb"\1\2\4", text) if b" .weak." in text else text
    number, keys, places = cache(file_numbers.number), [], []
    for start, end in _stretches(text):
        symbols, addresses, labels = _columns(COFF_SYMBOL.findall(text, start, end))
        keys.append(_keys(map(number, labels), symbols, names))
        places.append(np.array(addresses, bytes))
    return SymbolMap(file_numbers.by_file, np.concatenate(keys), np.concatenate(places), None)


def _stretches(text: bytes) -> Iterator[tuple[int, int]]:
    """Whole lines, each with the newline before it. As objects, a map's rows take several times its size."""
    start = 0
    while (end := text.find(b"\n", start + STRETCH)) >= 0:
        yield start, end
        start = end
    yield start, len(text)


class _FileNumbers:
    """Numbers for the files in a map. Files of one short name share a number."""

    def __init__(self, files: LinkFiles) -> None:
        names = [short_name(each.member or each.path) for each in files.objects]
        self._numbers = {name: number for number, name in enumerate(names, OPTIMISED + 1)}
        self._numbers |= {names[row]: OPTIMISED for row in (*files.modules, *files.generated)}
        self.by_file = np.array([*map(self._numbers.get, names), len(names) + 1])  # the linker's own is last

    def number(self, label: bytes) -> int:
        """A label is a path, `archive(member)` or `archive:member`. Either name may hold brackets."""
        text = label_text(label)
        readings = [text, *(text[bracket.end() : -1] for bracket in re.finditer(r"\(", text))]
        known = (self._numbers[name] for name in map(short_name, readings) if name in self._numbers)
        return next(known, OPTIMISED)


def _columns(rows: Sequence[tuple[bytes, bytes, bytes]]) -> list[list[bytes]]:
    return [list(map(itemgetter(index), rows)) for index in range(3)]


def _keys(file_numbers: Iterable[int], symbols: Iterable[bytes], names: Names) -> Ints:
    """The keys of `SymbolMap`. One whose name no input has is negative."""
    numbers = names.find_all(symbols)
    return np.where(numbers == NO_NAME, NO_NAME, place_keys(np.fromiter(file_numbers, np.int64), numbers))
