"""Attribute groups. A group is never edited: whoever changes moves to another, so the rest are untouched."""

import re
from collections.abc import Iterator, Mapping

from keepmark.ir.attributes import AttributeSet
from keepmark.ir.document import Document, Kind, Statement
from keepmark.ir.references import GROUP, numbers_in

_MAYBE_GROUP = re.compile(r"#0*([0-9]+)")
_EMPTY = AttributeSet()


class AttributeGroups(Mapping[int, AttributeSet]):
    """The module's `attributes #N`, by number."""

    def __init__(self, document: Document, source: str) -> None:
        self._document, self._source = document, source
        self._sets = {
            int(name): AttributeSet.parse("\n".join(statement.value[1:-1] for statement in repeats))
            for name, repeats in document.named(Kind.GROUP).items()
        }
        self._numbers = {attributes: number for number, attributes in reversed(self._sets.items())}
        self._next: int | None = None
        self._released: set[str] = set()

    def resolve(self, spellings: tuple[str, ...]) -> AttributeSet:
        """What a row of attributes and `#N` stands for. As in LLVM, a group with no definition is empty."""
        if len(spellings) == 1 and spellings[0][0] == "#":
            return self._sets.get(int(spellings[0][1:20]), _EMPTY)
        grouped = [self.resolve((spelling,)) for spelling in spellings if spelling[0] == "#"]
        inline = AttributeSet.parse(" ".join(spelling for spelling in spellings if spelling[0] != "#"))
        return inline.adding(*(attribute for group in grouped for attribute in group.members))

    def exchange(self, spellings: tuple[str, ...], attributes: AttributeSet) -> tuple[str, ...]:
        """What to write for `attributes` in the place of `spellings`: one group, or nothing."""
        self._released.update(spellings)
        if attributes is _EMPTY:
            return ()
        if attributes not in self._numbers:
            self._define(attributes)
        return (f"#{self._numbers[attributes]}",)

    def release(self, text: str) -> None:
        """Note that `text` is gone from the module, so that its groups may be unused now."""
        self._released.update(f"#{number}" for number in numbers_in(GROUP, text))

    def _define(self, attributes: AttributeSet) -> None:
        if self._next is None:  # a number that is used but not defined must stay empty
            end = self._document.end_of(Kind.VARIABLE, Kind.FUNCTION) or len(self._source)
            used = (
                int(digits) for digits in set(_MAYBE_GROUP.findall(self._source, 0, end)) if len(digits) < 7
            )
            self._next = max([-1, *self._sets, *used]) + 1
        number, self._next = self._next, self._next + 1
        self._sets[number], self._numbers[attributes] = attributes, number
        body = f"{{ {attributes.spelling(in_group=True)} }}"
        self._document.insert(Statement(Kind.GROUP, str(number), f"attributes #{number} = ", body))

    def sweep(self) -> None:
        """Remove the groups that edits have left without a user."""
        unused = {each[1:] for each in self._released if each[0] == "#" and int(each[1:20]) in self._sets}
        unused &= self._document.named(Kind.GROUP).keys()
        self._released.clear()
        for entity in self._document if unused else ():
            for text in entity.attribute_texts():
                if "#" in text and not unused.isdisjoint(_MAYBE_GROUP.findall(text)):
                    unused.difference_update(GROUP.findall(text))
        for name in unused:
            del self._sets[int(name)]
            for statement in list(self._document.named(Kind.GROUP)[name]):
                self._document.remove(statement)
        if unused:
            self._numbers = {attributes: number for number, attributes in reversed(self._sets.items())}

    def __getitem__(self, number: int) -> AttributeSet:
        self.sweep()
        return self._sets[number]

    def __iter__(self) -> Iterator[int]:
        self.sweep()
        return iter(list(self._sets))

    def __len__(self) -> int:
        self.sweep()
        return len(self._sets)
