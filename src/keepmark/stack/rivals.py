"""The other tables of functions that a read with an unchecked index may be meant for.

A compiler can fold the `N` of `table[i - N]` or `table[i + N]` into the address, which then names another
table. Nothing in the image tells the two apart.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby

from keepmark.machine.firmware import Symbol
from keepmark.stack.code import Code
from keepmark.stack.targets import TableRead


class Rivals:
    def __init__(self, code: Code) -> None:
        self._code = code

    def of(self, read: TableRead, file: str) -> Iterator[int]:
        """Their entries, for code in a file. A table that is static in another cannot be named there."""
        code, (first, stride, reach, is_named) = self._code, read
        own = code.variable_at(first)
        if not own or own.address in code.labels:  # What the linker gathers has been read to its end.
            return
        for table in self._tables:
            is_hidden = is_named and file and code.static_files.get(table.address, file) != file
            if table == own or is_hidden or table.end <= reach.start or reach.stop <= table.address:
                continue
            slots = range(table.address + (first - table.address) % abs(stride), table.end, abs(stride))
            pointers = map(code.firmware.word, slots)
            # An array may be one member among others.
            for is_entry, run in groupby(pointers, lambda each: not each or code.is_function(each)):
                if is_entry and len(entries := list(run)) > 1:
                    yield from filter(None, entries)

    @cached_property
    def _tables(self) -> list[Symbol]:
        code, vectors = self._code, self._code.processor.table
        return [
            each
            for each in code.firmware.symbols
            if not each.is_function
            and not each.name.startswith("_ZT")
            and not (vectors and each.address <= vectors.address < each.end)
            and code.is_constant(each.address)
            and any(map(code.is_function, code.words(each.address, each.end)))
        ]
