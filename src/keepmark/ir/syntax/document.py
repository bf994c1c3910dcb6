"""The text of a module as a sequence of entities, each of which writes back exactly what was read."""

import re
from collections.abc import Iterator
from enum import IntEnum, auto
from itertools import count
from operator import attrgetter

from keepmark.ir.syntax.references import Rewrite

_ATTRIBUTES_COMMENT = re.compile(r"; Function Attrs:[^\n]*\n\Z")


class Kind(IntEnum):
    """The kinds of entity, in the order that LLVM prints them."""

    SOURCE_FILENAME = auto()
    DATA_LAYOUT = auto()
    TRIPLE = auto()
    ASM = auto()
    TYPE = auto()
    COMDAT = auto()
    VARIABLE = auto()
    ALIAS = auto()
    FUNCTION = auto()
    USE_LIST_ORDER = auto()
    GROUP = auto()
    NAMED_METADATA = auto()
    METADATA = auto()
    SUMMARY = auto()
    IGNORED = auto()


class Entity:
    """A top-level item. `lead` is the space and comments before it, `trail` the rest of its line."""

    __slots__ = ("kind", "lead", "position", "trail")

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.lead = self.trail = ""
        self.position = (0, 0)
        """Its offset in the source and 0; or, if it was added, the offset of what it follows and a serial."""

    def text(self) -> str:
        raise NotImplementedError

    def rewrite(self, change: Rewrite) -> None:
        raise NotImplementedError


class Statement(Entity):
    """An entity that is a `head`, such as `%T = type `, and a `value`."""

    __slots__ = ("head", "name", "value")

    def __init__(self, kind: Kind, name: str, head: str, value: str) -> None:
        super().__init__(kind)
        self.name, self.head, self.value = name, head, value

    def text(self) -> str:
        return self.head + self.value

    def rewrite(self, change: Rewrite) -> None:
        self.value = change(self.value)


class Lines(Entity):
    """Consecutive metadata nodes or comdats, each alone on its line and written as LLVM prints it."""

    __slots__ = ("_source", "_span")

    def __init__(self, kind: Kind, source: str, span: slice) -> None:
        super().__init__(kind)
        self._source, self._span = source, span

    def text(self) -> str:
        return self._source[self._span]

    def rewrite(self, change: Rewrite) -> None:
        if (new := change(old := self.text())) != old:
            self._source, self._span = new, slice(None)


class Document:
    def __init__(self, newline: str) -> None:
        self.newline = newline
        self.tail = ""
        self._entities: dict[Entity, None] = {}
        self._statements: dict[Kind, dict[str, list[Statement]]] = {kind: {} for kind in Kind}
        self._last: dict[Kind, int] = {}
        self._serials = count(1)

    def __iter__(self) -> Iterator[Entity]:
        return iter(sorted(self._entities, key=attrgetter("position")))

    def named(self, kind: Kind) -> dict[str, list[Statement]]:
        """The statements of a kind, by name. LLVM lets some be repeated, and joins them."""
        return self._statements[kind]

    def statements(self, kind: Kind) -> list[Statement]:
        return [statement for repeats in self._statements[kind].values() for statement in repeats]

    def append(self, entity: Entity) -> None:
        """Take an entity that was read, and so has its position."""
        self._entities[entity] = None
        self._last[entity.kind] = entity.position[0]
        if isinstance(entity, Statement):
            self._statements[entity.kind].setdefault(entity.name, []).append(entity)

    def insert(self, entity: Entity) -> None:
        """Add an entity after the last of its kind, or else where LLVM would print it."""
        earlier = [offset for kind, offset in self._last.items() if kind < entity.kind]
        anchor = self._last.get(entity.kind, max(earlier, default=-1))
        if entity.kind > Kind.TYPE:
            anchor = max(anchor, self._last.get(Kind.TYPE, -1))
        entity.position = (anchor, next(self._serials) + (entity.kind << 40))
        starts_paragraph = entity.kind not in self._last or entity.kind is Kind.FUNCTION
        entity.lead = self.newline if starts_paragraph and anchor >= 0 and entity.kind > Kind.TRIPLE else ""
        entity.trail = self.newline
        self.append(entity)

    def keep_after_types(self, entity: Entity) -> None:
        """Move an entity that may come to use a type defined below it. Only structures can be so used."""
        if entity.position[0] >= self._last.get(Kind.TYPE, -1):
            return
        later = (each for each in self.statements(Kind.TYPE) if each.position > entity.position)
        if any(not each.value.startswith(("{", "<{", "opaque")) for each in later):
            self.remove(entity)
            self.insert(entity)

    def end_of(self, *kinds: Kind) -> int | None:
        """An offset in the source after which there is nothing of these kinds; None for its end."""
        last = max(self._last.get(kind, -1) for kind in kinds)
        return min((offset for offset in self._last.values() if offset > last), default=None)

    def expand(self, run: Lines, statements: list[Statement]) -> None:
        """Put in the place of a run the statements that it is made of, each with its `trail`."""
        del self._entities[run]
        offset, last = run.position[0], self._last[run.kind]
        statements[0].lead, statements[-1].trail = run.lead, run.trail
        for statement in statements:
            statement.position = (offset, 0)
            offset += len(statement.text() + statement.trail)
            self.append(statement)
        self._last[run.kind] = max(last, statements[-1].position[0])

    def remove(self, entity: Entity) -> None:
        """Take an entity out. The comments above it stay, but for the one that LLVM wrote about it."""
        del self._entities[entity]
        if isinstance(entity, Statement):
            named = self._statements[entity.kind]
            named[entity.name].remove(entity)
            if not named[entity.name]:
                del named[entity.name]
        lead = _ATTRIBUTES_COMMENT.sub("", entity.lead)
        if lead.strip() or (lead and entity.kind is not Kind.FUNCTION and not entity.position[1]):
            remains = Statement(Kind.IGNORED, "", "", "")
            remains.lead, remains.position = lead, entity.position
            self._entities[remains] = None

    def pieces(self) -> Iterator[str]:
        line_is_open = False
        for entity in self:
            if line_is_open and entity.position[1]:
                yield self.newline
            yield f"{entity.lead}{(text := entity.text())}{entity.trail}"
            if text:
                line_is_open = not entity.trail.endswith("\n")
        yield self.tail
