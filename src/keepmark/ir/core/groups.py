"""Attribute groups. A group is never edited: whoever changes moves to another, so the rest are untouched."""

import re
from collections.abc import Iterator

from keepmark.ir.core.attributes import AttributeSet
from keepmark.ir.syntax.document import Document, Kind, Statement
from keepmark.ir.syntax.entities import FunctionEntity, GlobalEntity
from keepmark.ir.syntax.lexer import INERT

_GROUP = re.compile(rf"{INERT}|#0*([0-9]{{1,20}})")
_MAYBE_GROUP = re.compile(r"#0*([0-9]+)")
_EMPTY = AttributeSet()


def group_text(attributes: AttributeSet) -> str:
    """As it follows `attributes #N = `."""
    texts = (
        f"{each.name}={each.value}"
        if each.name in ("align", "alignstack") and not each.is_string
        else str(each)
        for each in attributes.members
    )
    return f"{{ {' '.join(texts)} }}"


class AttributeGroups:
    """The module's `attributes #N`."""

    def __init__(self, document: Document, source: str) -> None:
        self._document, self._source = document, source
        self.sets = {
            int(name): AttributeSet.parse("\n".join(statement.value[1:-1] for statement in repeats))
            for name, repeats in document.named(Kind.GROUP).items()
        }
        self._numbers = {attributes: number for number, attributes in reversed(self.sets.items())}
        self._next: int | None = None
        self._released: set[str] = set()

    def resolve(self, texts: tuple[str, ...]) -> AttributeSet:
        """What a row of attributes and `#N` stands for. As in LLVM, a group with no definition is empty."""
        if len(texts) == 1 and texts[0][0] == "#":
            return self.sets.get(int(texts[0][1:20]), _EMPTY)
        grouped = [self.resolve((text,)) for text in texts if text[0] == "#"]
        inline = AttributeSet.parse(" ".join(text for text in texts if text[0] != "#"))
        return inline.adding(*(attribute for group in grouped for attribute in group.members))

    def exchange(self, texts: tuple[str, ...], attributes: AttributeSet) -> tuple[str, ...]:
        """What to write for `attributes` in the place of `texts`: one group, or nothing."""
        self._released.update(texts)
        if attributes is _EMPTY:
            return ()
        if attributes not in self._numbers:
            self._define(attributes)
        return (f"#{self._numbers[attributes]}",)

    def release(self, text: str) -> None:
        """Note that `text` is gone from the module, so that its groups may be unused now."""
        self._released.update(f"#{number}" for number in _GROUP.findall(text) if number)

    def _define(self, attributes: AttributeSet) -> None:
        if self._next is None:  # a number that is used but not defined must stay empty
            end = self._document.end_of(Kind.VARIABLE, Kind.FUNCTION) or len(self._source)
            used = (
                int(digits) for digits in set(_MAYBE_GROUP.findall(self._source, 0, end)) if len(digits) < 7
            )
            self._next = max([-1, *self.sets, *used]) + 1
        number, self._next = self._next, self._next + 1
        self.sets[number], self._numbers[attributes] = attributes, number
        self._document.insert(
            Statement(Kind.GROUP, str(number), f"attributes #{number} = ", group_text(attributes))
        )

    def sweep(self) -> None:
        """Remove the groups that edits have left without a user."""
        unused = {each[1:] for each in self._released if each[0] == "#" and int(each[1:20]) in self.sets}
        unused &= self._document.named(Kind.GROUP).keys()
        self._released.clear()
        for text in self._users() if unused else ():
            if not unused.isdisjoint(_MAYBE_GROUP.findall(text)):
                unused.difference_update(_GROUP.findall(text))
        for name in unused:
            del self.sets[int(name)]
            for statement in list(self._document.named(Kind.GROUP)[name]):
                self._document.remove(statement)
        if unused:
            self._numbers = {attributes: number for number, attributes in reversed(self.sets.items())}

    def _users(self) -> Iterator[str]:
        """All the text that can name a group."""
        texts: set[str] = set()
        for entity in self._document:
            if isinstance(entity, GlobalEntity):
                texts.update(entity.attribute_texts())
            if isinstance(entity, FunctionEntity) and "#" in (text := entity.body_text()):
                yield text
        yield from texts
