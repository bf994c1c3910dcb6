"""Where the definitions of a record lie in memory. Needs no numpy."""

from typing import NamedTuple

from keepmark.objects.traits import NO_ROW
from keepmark.record import codec
from keepmark.record.footprint import Output
from keepmark.record.reader import Record


class Location(NamedTuple):
    """Where something runs, and where it is stored if startup code has to copy it. None is unknown."""

    output: Output | None  # the image's section
    address: int | None
    load_address: int | None
    region: str | None
    load_region: str | None


NOWHERE = Location(None, None, None, None, None)


class Addresses:
    """A version 1 record has no addresses: `are_known` is false, and every answer is None."""

    def __init__(self, record: Record) -> None:
        self._record, self._table = record, record.part(codec.ADDRESSES)
        self.are_known = self._table is not None

    def of_definition(self, row: int) -> Location:
        if self._table is None or row == NO_ROW:
            return NOWHERE
        output = self._table.output[row]
        if output == NO_ROW:
            is_winner = self._record.definitions.winner[row] == row
            return self.of_section(self._record.section_of(row)) if is_winner else NOWHERE
        address = self._table.address[row]
        return self._located(self._record.footprint.outputs[output] if output >= 0 else None, address)

    def address_of(self, row: int) -> int | None:
        """As `of_definition` has it, with less work."""
        is_known = self._table is not None and row != NO_ROW and self._table.output[row] != NO_ROW
        return self._table.address[row] if self._table and is_known else None

    def of_section(self, section: int) -> Location:
        """An input section's output section and regions. Its addresses are those of its definitions."""
        row = self._record.sections.output[section]
        if self._table is None or row == NO_ROW:
            return NOWHERE
        return self.of_output(self._record.footprint.outputs[row])._replace(address=None, load_address=None)

    def of_output(self, output: Output) -> Location:
        return NOWHERE if output.address is None else self._located(output, output.address)

    def value(self, symbol: str) -> int | None:
        """Of a global symbol, such as one that the linker script assigns."""
        number = self._record.name_number(symbol)
        return None if number is None else self.of_definition(self._record.names.winner[number]).address

    def is_exported(self, row: int) -> bool | None:
        if self._table is None or row == NO_ROW or self._table.exported is None:
            return None
        return bool(self._table.exported[row])

    def is_blank(self, row: int) -> bool:
        """Whether it is a variable whose stored bytes are all zero."""
        return self._table is not None and self._table.blank is not None and bool(self._table.blank[row])

    def _located(self, output: Output | None, address: int) -> Location:
        stored = address + output.load_offset if output else address
        footprint = self._record.footprint
        return Location(
            output, address, stored, *(footprint.region_at(each, output) for each in (address, stored))
        )
