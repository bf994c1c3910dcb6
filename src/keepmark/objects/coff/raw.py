"""The section headers, symbol records and names of many COFF objects, joined and not yet interpreted."""

from base64 import b64decode
from binascii import Error as Base64Error
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from keepmark.graph.arrays import Ints, Mask, starts_of
from keepmark.objects.coff import constants as coff
from keepmark.objects.coff.header import read_header
from keepmark.objects.contents import Contents
from keepmark.objects.places import require_inside
from keepmark.objects.strings import PADDING, Names, Strings
from keepmark.objects.tables import gather, require

SECTION = np.dtype(
    {
        "names": ["name", "address", "size", "offset", "relocations", "count", "flags"],
        "formats": ["8u1", "<u4", "<u4", "<u4", "<u4", "<u2", "<u4"],
        "offsets": [0, 12, 16, 20, 24, 32, 36],
    }
)
# A record as /bigobj has it. The last four fields are those of the auxiliary records that share its bytes.
RECORD = np.dtype(
    {
        "names": [
            *("name", "name_offset", "value", "section", "type", "class", "auxiliaries"),
            *("tag", "parent", "selection", "parent_high"),
        ],
        "formats": ["8u1", "<u4", "<u4", "<i4", "<u2", "u1", "u1", "<u4", "<u2", "u1", "<u2"],
        "offsets": [0, 4, 8, 12, 16, 18, 19, 0, 12, 14, 16],
    }
)
SHORT_NAME = 8
SHORT_RECORD = 18


def _ends(width: int) -> np.dtype[np.void]:
    """What records of either width share. A section's number has its low half in the head."""
    return np.dtype({"names": ["head", "tail"], "formats": ["V16", "V4"], "offsets": [0, width - 4]})


class RawCoff:
    """A *record* is a row of the joined symbol tables: a symbol, or auxiliary data of the symbol before."""

    def __init__(self, objects: Sequence[Contents]) -> None:
        self.objects = objects
        facts = np.zeros((len(objects), 7), np.int64)
        for file, contents in enumerate(objects):
            if contents.data:
                facts[file] = _facts(contents)
        starts, counts, symbol_starts, symbol_counts, widths, text_starts, self._text_sizes = facts.T
        owners = np.arange(len(objects), dtype=np.int32)
        require_inside(objects, owners, starts, counts * SECTION.itemsize, "the section table")
        self.headers = np.frombuffer(gather(objects, owners, starts, counts * SECTION.itemsize), SECTION)
        self.first_section, self.file_of_section = starts_of(counts), np.repeat(owners, counts)
        self.first_record, self.file_of_record = starts_of(symbol_counts), np.repeat(owners, symbol_counts)
        self._text = gather(objects, owners, text_starts, self._text_sizes, PADDING)
        self._text_bases = starts_of(self._text_sizes)
        self._symbol_starts, self._widths = symbol_starts, widths
        self._records = self._joined_records()
        self.symbols = self._find_symbols()

    def field(self, name: str, records: Ints) -> Ints:
        values: Ints = self._records[name][records]
        return values

    def section_numbers(self, symbols: Ints) -> Ints:
        numbers = self.field("section", symbols)
        is_short = self._is_short(symbols)
        numbers[is_short] &= 0xFFFF
        numbers[is_short & (numbers > coff.MOST_SHORT_SECTIONS)] -= 1 << 16
        return numbers

    def parent_numbers(self, auxiliaries: Ints) -> Ints:
        """The sections that those which these records describe are associated with."""
        high = self.field("parent_high", auxiliaries).astype(np.int64) * ~self._is_short(auxiliaries)
        return high << 16 | self.field("parent", auxiliaries)

    def forget_symbols(self) -> None:
        """Once they are read, their records and names only take memory."""
        del self._records, self._text

    def section_at(self, files: Ints, numbers: Ints) -> Ints:
        """The rows that these section numbers, which start at 1, mean in these files."""
        rows: Ints = self.first_section[files] + numbers - 1
        valid = (numbers > 0) & (rows < self.first_section[files + 1])
        self.require(files, valid, "a section number is out of range")
        return rows

    def require(self, files: Ints, valid: Mask, cause: str) -> None:
        require(self.objects, files, valid, cause)

    def section_names(self) -> Strings:
        """A long name is `/` and its offset in decimal, or `//` and its offset in base 64."""
        fields = self.headers["name"]
        long = np.flatnonzero(fields[:, 0] == ord("/"))
        files, digits = self.file_of_section[long], fields[long, 1:]
        offsets = np.zeros(len(long), np.int64)
        for digit in digits.T:
            offsets = np.where(
                (digit >= ord("0")) & (digit <= ord("9")), offsets * 10 + digit - ord("0"), offsets
            )
        for index in np.flatnonzero(digits[:, 0] == ord("/")):
            try:
                offsets[index] = int.from_bytes(b64decode(b"AA" + bytes(digits[index, 1:]), validate=True))
            except Base64Error:
                raise self.objects[files[index]].damaged("a section has no valid name") from None
        # Long ones are copied out, so that a record does not store every symbol's name along with them.
        names = _short_names(fields).extended(self._long_names(files, offsets).pick(slice(None)))
        rows = np.arange(len(fields))
        rows[long] = len(fields) + np.arange(len(long))
        return names.where(rows)

    def name_numbers(self, records: Ints, names: Names) -> Ints:
        offsets = self.field("name_offset", records)
        is_long = (self.field("tag", records) == 0) & (offsets != 0)
        long = self._long_names(self.file_of_record[records[is_long]], offsets[is_long])
        short = _short_names(self.field("name", records[~is_long]))
        starts = np.empty(len(records), np.int64)
        starts[is_long], starts[~is_long] = long.offsets, short.offsets + len(long.data)
        return names.intern_all(Strings(long.data + short.data, starts))

    def file_name(self, record: int) -> bytes:
        """The text after a `.file` symbol. GNU as puts a long one among the other names."""
        file, after = self.file_of_record[record], np.array([record + 1])
        if self.field("tag", after) == 0 and (offsets := self.field("name_offset", after)):
            return self._long_names(self.file_of_record[after], offsets)[0]
        width = int(self._widths[file])
        start = int(self._symbol_starts[file] + (record + 1 - self.first_record[file]) * width)
        size = int(self._records["auxiliaries"][record]) * width
        return bytes(self.objects[file].part(start, size, "a file's name")).partition(b"\0")[0]

    def _long_names(self, files: Ints, offsets: Ints) -> Strings:
        self.require(files, offsets < self._text_sizes[files], "a name lies outside its table")
        return Strings(self._text, self._text_bases[files] + offsets)

    def _is_short(self, records: Ints) -> Mask:
        is_short: Mask = self._widths == SHORT_RECORD
        return is_short[self.file_of_record[records]]

    def _joined_records(self) -> np.ndarray:
        """Each is widened to the /bigobj layout."""
        wide = np.empty(len(self.file_of_record), _ends(RECORD.itemsize))
        layouts = {width: _ends(width) for width in (SHORT_RECORD, RECORD.itemsize)}
        for file, (first, end) in enumerate(pairwise(self.first_record.tolist())):
            if end > first:
                layout, start = layouts[int(self._widths[file])], int(self._symbol_starts[file])
                wide[first:end] = np.frombuffer(self.objects[file].data, layout, end - first, start)
        return wide.view(RECORD)

    def _find_symbols(self) -> Ints:
        """Each symbol counts the auxiliary records after it. In those, that byte is mostly 0."""
        counts = self._records["auxiliaries"].copy()
        claims = np.flatnonzero(counts)
        files = self.file_of_record[claims]
        claimed_ends, file_ends = claims + counts[claims] + 1, self.first_record[files + 1]
        ends = np.minimum(claimed_ends, file_ends)
        is_doubtful = np.append(False, claims[1:] < np.maximum.accumulate(ends)[:-1])[: len(claims)]
        is_true, end = ~is_doubtful, 0
        for index in np.flatnonzero(is_doubtful).tolist():
            if is_true[index - 1]:
                end = ends[index - 1]
            is_true[index] = claims[index] >= end
        self.require(files, ~is_true | (claimed_ends <= file_ends), "the symbol table ends within a symbol")
        steps = np.zeros(len(counts) + 1, np.int8)
        steps[claims[is_true] + 1] += 1
        steps[ends[is_true]] -= 1
        return np.flatnonzero(np.cumsum(steps[:-1], dtype=np.int8) == 0).astype(np.int32)


def _short_names(fields: Ints) -> Strings:
    """Eight bytes each, which end with a NUL only if there is room for one."""
    cells = np.zeros((len(fields), SHORT_NAME + 1), np.uint8)
    cells[:, :SHORT_NAME] = fields
    return Strings(cells.tobytes() + PADDING, np.arange(len(fields)) * (SHORT_NAME + 1))


def _facts(contents: Contents) -> tuple[int, ...]:
    header = read_header(contents)
    symbols = contents.part(
        header.symbols_offset, header.symbol_count * header.symbol_size, "the symbol table"
    )
    text_start, text_size = header.symbols_offset + len(symbols), 0
    if header.symbols_offset and text_start < len(contents.data):
        text_size = int.from_bytes(contents.part(text_start, 4, "the table of names"), "little")
        contents.part(text_start, text_size, "the table of names")
    return (*header[1:5], header.symbol_size, text_start, text_size)
