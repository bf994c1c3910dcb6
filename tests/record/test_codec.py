from typing import NamedTuple

import pytest

from keepmark.record import container
from keepmark.record.coders import TUPLE, JsonPart, TablePart, TupleCoder, each
from keepmark.record.columns import column


class Before(NamedTuple):
    place: int
    kinds: tuple


class After(NamedTuple):
    kinds: tuple
    address: int
    note: str = "none"


@pytest.mark.parametrize("as_list", [False, True])
def test_fields_can_be_renamed_reordered_and_added(as_list):
    stored = TupleCoder(Before, "place kinds", as_list=as_list, kinds=TUPLE).encode(Before(8, (1, 2)))
    coder = TupleCoder(After, "place=address kinds note", as_list=as_list, kinds=TUPLE)
    assert coder.decode(stored) == After((1, 2), 8, "none")


def test_a_field_without_a_key_is_refused():
    with pytest.raises(TypeError, match="note"):
        TupleCoder(After, "place=address kinds")


def test_optional_parts(tmp_path):
    table, absent = TablePart("t", Before, "place kinds"), TablePart("other", Before, "place kinds")
    document = JsonPart("d", each(TupleCoder(Before, "place kinds", kinds=TUPLE)))
    draft, path = container.Draft(), str(tmp_path / "a.keepmark")
    table.write(draft, Before(column([0, 2**40]), column([-1, 3, 5])))
    document.write(draft, [Before(2**64 - 1, ("a",))])
    container.write(path, {}, draft)
    stored = container.Container(path)
    assert list(map(list, table.read(stored))) == [[0, 2**40], [-1, 3, 5]]
    assert document.read(stored) == [Before(2**64 - 1, ("a",))]
    assert (table.is_in(stored), document.is_in(stored), absent.is_in(stored)) == (True, True, False)
