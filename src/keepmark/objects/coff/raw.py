"""The section headers, symbol records and names of many COFF objects, joined and not yet interpreted."""

from base64 import b64decode
from binascii import Error as Base64Error
from collections.abc import Sequence

import numpy as np

from keepmark.graph.arrays import Ints, Mask, starts_of
from keepmark.objects.coff import constants as coff
from keepmark.objects.coff.header import read_header
from keepmark.objects.contents import Contents
from keepmark.objects.places import require_inside
from keepmark.objects.strings import PADDING, Strings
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
        self._join_records(symbol_counts * widths)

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
        is_long = fields[:, 0] == ord("/")
        offsets = np.zeros(len(fields), np.int64)
        for digits in fields.T[1:]:
            is_digit = (digits >= ord("0")) & (digits <= ord("9"))
            offsets = np.where(is_digit, offsets * 10 + digits - ord("0"), offsets)
        for row in np.flatnonzero(is_long & (fields[:, 1] == ord("/"))):
            try:
                offsets[row] = int.from_bytes(b64decode(b"AA" + bytes(fields[row, 2:]), validate=True))
            except Base64Error:
                raise self.objects[self.file_of_section[row]].damaged("a section has no valid name") from None
        return self._names(self.file_of_section, fields, is_long, offsets)

    def symbol_names(self, records: Ints) -> Strings:
        raw = self.records[records]
        is_long = (raw["tag"] == 0) & (raw["name_offset"] != 0)
        return self._names(self.file_of_record[records], raw["name"], is_long, raw["name_offset"])

    def file_name(self, record: int) -> bytes:
        """The text after a `.file` symbol. GNU as puts a long one among the other names."""
        if self.records["tag"][record + 1] == 0:
            return self.symbol_names(np.array([record + 1]))[0]
        file = self.file_of_record[record]
        width = int(self._widths[file])
        start = int(self._symbol_starts[file] + (record + 1 - self.first_record[file]) * width)
        size = int(self.records["auxiliaries"][record]) * width
        return bytes(self.objects[file].part(start, size, "a file's name")).partition(b"\0")[0]

    def _names(self, files: Ints, fields: Ints, is_long: Mask, offsets: Ints) -> Strings:
        self.require(files, ~is_long | (offsets < self._text_sizes[files]), "a name lies outside its table")
        short = np.pad(fields[~is_long], ((0, 0), (0, 1)))
        starts = self._text_bases[files] + offsets
        starts[~is_long] = len(self._text) + np.arange(len(short)) * (SHORT_NAME + 1)
        return Strings(b"".join([self._text, short.tobytes(), PADDING]), starts)

    def _join_records(self, table_sizes: Ints) -> None:
        """Widen every record to the /bigobj layout, and find those that are symbols."""
        cells = np.zeros((len(self.file_of_record), RECORD.itemsize), np.uint8)
        is_big = self._widths == RECORD.itemsize
        is_short = ~is_big[self.file_of_record]
        for chosen, rows, width in ((is_big, ~is_short, 20), (~is_big, is_short, 18)):
            data = gather(
                self.objects, np.flatnonzero(chosen), self._symbol_starts[chosen], table_sizes[chosen]
            )
            table = np.frombuffer(data, np.uint8).reshape(-1, width)
            cells[rows, :16], cells[rows, 16:] = table[:, :16], table[:, -4:]
        self.records = records = cells.view(RECORD)[:, 0]
        self.symbols = _symbol_records(records["auxiliaries"], self.first_record[self.file_of_record + 1])
        files = self.file_of_record[self.symbols]
        ends = self.symbols + records["auxiliaries"][self.symbols]
        self.require(files, ends < self.first_record[files + 1], "the symbol table ends within a symbol")
        is_symbol = np.zeros(len(records), bool)
        is_symbol[self.symbols] = True
        records["parent_high"][is_short & ~is_symbol] = 0
        numbers = records["parent"][is_short & is_symbol].astype(np.int32)
        records["section"][is_short & is_symbol] = numbers - ((numbers > coff.MOST_SHORT_SECTIONS) << 16)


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


def _symbol_records(counts: Ints, file_ends: Ints) -> Ints:
    """Each symbol counts the auxiliary records after it. In those, that byte is mostly 0, but not always."""
    claims = np.flatnonzero(counts)
    ends = np.minimum(claims + counts[claims] + 1, file_ends[claims])
    is_doubtful = np.append(False, claims[1:] < np.maximum.accumulate(ends)[:-1])[: len(claims)]
    is_true, end = ~is_doubtful, 0
    for index in np.flatnonzero(is_doubtful).tolist():
        if is_true[index - 1]:
            end = ends[index - 1]
        is_true[index] = claims[index] >= end
    steps = np.zeros(len(counts) + 1, np.int8)
    steps[claims[is_true] + 1] += 1
    steps[ends[is_true]] -= 1
    return np.flatnonzero(np.cumsum(steps[:-1]) == 0)
