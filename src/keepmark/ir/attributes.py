"""Attributes, their immutable sets, and the editable view of a set in its place."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import ClassVar, NamedTuple
from weakref import WeakValueDictionary

from keepmark.ir.cursor import Cursor, tidy
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.headers import skip_attribute
from keepmark.ir.keywords import ATTRIBUTES, EXCLUSIVE, NEED_VALUE, TAKE_VALUE_SINCE
from keepmark.ir.lexer import quote, unquote

__all__ = ["Attribute", "AttributeSet", "Attributes", "Features"]

_COUNTS = ("align", "alignstack", "dereferenceable", "dereferenceable_or_null")


class Attribute(NamedTuple):
    """A keyword such as `nounwind` or `memory(read)`, or a string such as `"target-cpu"="znver4"`."""

    name: str
    value: str | None = None
    is_string: bool = False

    @property
    def key(self) -> str:
        """Its key in a set: its name, in quotes if it is a string that reads like one of LLVM's keywords."""
        return f'"{self.name}"' if self.is_string and self.name in ATTRIBUTES else self.name

    @classmethod
    def of(cls, key: str, value: str | None = None) -> "Attribute":
        """A keyword if LLVM has one of this name, or else a string."""
        if key in ATTRIBUTES:
            return cls(key, value)
        return cls(_unquoted(key), value or None, is_string=True)

    def spelling(self, in_group: bool = False) -> str:
        name, value, is_string = self
        if is_string:
            return quote(name) if value is None else f"{quote(name)}={quote(value)}"
        if value is None:
            return name
        if in_group and name in ("align", "alignstack"):
            return f"{name}={value}"
        return f"align {value}" if name == "align" else f"{name}({value})"

    def __str__(self) -> str:
        return self.spelling()


def _unquoted(key: str) -> str:
    return key[1:-1] if len(key) > 1 and key[0] == key[-1] == '"' else key


def read_attribute(cursor: Cursor) -> Attribute:
    if cursor.kind not in ("word", "string") or cursor.at_type():
        raise cursor.expected("an attribute")
    kind, name, start = cursor.kind, cursor.token, cursor.start
    skip_attribute(cursor)
    rest = tidy(cursor.text[start + len(name) : cursor.end]) if cursor.end > start + len(name) else ""
    if kind == "string":
        return Attribute(unquote(name), (rest and unquote(rest)) or None, is_string=True)
    return Attribute(name, rest[1:-1] if rest.startswith("(") else rest.lstrip("= ") or None)


class AttributeSet(Mapping[str, str | bool]):
    """An immutable set that maps each key to its value or to True. Equal sets are one object."""

    __slots__ = ("__weakref__", "_by_key")
    _interned: ClassVar[WeakValueDictionary[frozenset[Attribute], "AttributeSet"]] = WeakValueDictionary()
    _by_key: dict[str, Attribute]

    def __new__(cls, attributes: Iterable[Attribute] = ()) -> "AttributeSet":
        members = frozenset({(a.is_string, a.name): a for a in attributes}.values())
        known = cls._interned.get(members)
        if known is None:
            known = cls._interned[members] = super().__new__(cls)
            known._by_key = {}
            for attribute in sorted(members, key=lambda a: (a.is_string, a.name)):
                taken = attribute.key in known._by_key  # by a keyword that is newer than our list
                known._by_key[f'"{attribute.name}"' if taken else attribute.key] = attribute
        return known

    @staticmethod
    @lru_cache(maxsize=4096)
    def parse(text: str) -> "AttributeSet":
        """The set that is written `text` in IR, such as `nounwind "a"="b"`."""
        cursor = Cursor(text)
        attributes = []
        while cursor.kind != "end":
            attributes.append(read_attribute(cursor))
        return AttributeSet(attributes)

    @property
    def members(self) -> tuple[Attribute, ...]:
        return tuple(self._by_key.values())

    def find(self, key: str) -> Attribute | None:
        if found := self._by_key.get(key):
            return found
        found = self._by_key.get(_unquoted(key))
        return found if found and found.is_string else None

    def adding(self, *attributes: Attribute) -> "AttributeSet":
        return _adding(self, attributes)

    def without(self, *keys: str) -> "AttributeSet":
        unwanted = [self.find(key) for key in keys]
        return AttributeSet(a for a in self.members if a not in unwanted)

    def contradictions(self) -> list[str]:
        """What LLVM's verifier would refuse about these attributes together."""
        found = [f"{a} and {b} exclude each other" for a, b in EXCLUSIVE if a in self and b in self]
        return found + (["optnone needs noinline"] if "optnone" in self and "noinline" not in self else [])

    def spelling(self, in_group: bool = False) -> str:
        return " ".join(attribute.spelling(in_group) for attribute in self.members)

    def __getitem__(self, key: str) -> str | bool:
        attribute = self.find(key)
        if attribute is None:
            raise KeyError(key)
        return True if attribute.value is None else attribute.value

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_key)

    def __len__(self) -> int:
        return len(self._by_key)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other if isinstance(other, AttributeSet) else super().__eq__(other)

    def __reduce__(self) -> tuple[type["AttributeSet"], tuple[tuple[Attribute, ...]]]:
        return AttributeSet, (self.members,)

    def __str__(self) -> str:
        return self.spelling()

    def __repr__(self) -> str:
        return f"AttributeSet.parse({self.spelling()!r})"


@lru_cache(maxsize=4096)
def _adding(original: AttributeSet, attributes: tuple[Attribute, ...]) -> AttributeSet:
    return AttributeSet(original.members + attributes)


@lru_cache(maxsize=4096)
def _new_keywords(old: AttributeSet, new: AttributeSet) -> list[Attribute]:
    return [each for each in new.members if not each.is_string and each not in old.members]


@lru_cache(maxsize=4096)
def _with_string(original: AttributeSet, key: str, value: str | None) -> AttributeSet | None:
    """None if `key` is a keyword: one of LLVM's, or one that the set already has."""
    known = original.find(key)
    if key in ATTRIBUTES or (known and not known.is_string):
        return None
    return original.adding(Attribute.of(key, value))


class Place(NamedTuple):
    """Where a set of attributes is kept."""

    read: Callable[[], AttributeSet]
    write: Callable[[AttributeSet], None]
    subject: str
    """`function`, `parameter`, `return value` or `variable`."""
    require_llvm: Callable[[int, str], None]


class Attributes(MutableMapping[str, str | bool]):
    """The attributes of a function, call, parameter, return value or variable. Edits change the IR."""

    __slots__ = ("_place",)

    def __init__(self, place: Place) -> None:
        self._place = place

    @property
    def frozen(self) -> AttributeSet:
        return self._place.read()

    @frozen.setter
    def frozen(self, attributes: AttributeSet) -> None:
        old = self.frozen
        for attribute in _new_keywords(old, attributes):
            _check(attribute, self._place)
        if attributes is not old:
            self._place.write(attributes)

    @property
    def features(self) -> "Features":
        return Features(self)

    def add(self, text: str) -> None:
        """Add attributes as they are written in IR, keywords that keepmark does not know included."""
        try:
            attributes = AttributeSet.parse(text).members
        except ParseError as error:
            raise IRError(f"bad attribute {text!r}: {error.message}") from None
        for attribute in attributes:
            _check(attribute, self._place)
        old = self._place.read()
        if (new := old.adding(*attributes)) is not old:
            self._place.write(new)

    def __setitem__(self, key: str, value: str | bool | int | None) -> None:
        if value is False:
            self.pop(key, None)
            return
        text = None if value is True or value is None else str(value)
        old = self._place.read()
        new = _with_string(old, key, text)
        if new is None:
            self.add(Attribute(key, text).spelling())
        elif new is not old:
            self._place.write(new)

    def __delitem__(self, key: str) -> None:
        if key not in self.frozen:
            raise KeyError(key)
        self._place.write(self.frozen.without(key))

    def __getitem__(self, key: str) -> str | bool:
        return self.frozen[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.frozen)

    def __len__(self) -> int:
        return len(self.frozen)

    def __str__(self) -> str:
        return str(self.frozen)

    def __repr__(self) -> str:
        return f"<Attributes {self}>"


def _check(attribute: Attribute, place: Place) -> None:
    """Refuse what is known to be wrong. Nothing is known about strings and newer keywords."""
    name, value, is_string = attribute
    keyword = None if is_string else ATTRIBUTES.get(name)
    if keyword is None:
        return
    if not (keyword.on_values if place.subject in ("parameter", "return value") else keyword.on_functions):
        raise IRError(f"{name} is not an attribute of a {place.subject}")
    if value is None and name in NEED_VALUE:
        raise IRError(f"the attribute {name} needs a value")
    if value is not None and name not in NEED_VALUE and name not in TAKE_VALUE_SINCE:
        raise IRError(f"the attribute {name} takes no value")
    if name in _COUNTS and not (value and value.isdecimal() and len(value) < 20 and int(value) > 0):
        raise IRError(f"the attribute {name} needs a positive number, not {value!r}")
    if name in ("align", "alignstack") and int(value or 0).bit_count() != 1:
        raise IRError(f"the attribute {name} needs a power of two, not {value}")
    if since := max(keyword.since, 0 if value is None else TAKE_VALUE_SINCE.get(name, 0)):
        place.require_llvm(since, f"the attribute {attribute}")


class Features(MutableMapping[str, bool]):
    """`target-features`, one at a time: True is `+name` and False is `-name`."""

    def __init__(self, attributes: Attributes) -> None:
        self._attributes = attributes

    def _words(self) -> list[str]:
        text = self._attributes.get("target-features")
        return [word for word in text.split(",") if word] if isinstance(text, str) else []

    def _store(self, name: str, words: list[str]) -> None:
        """Features imply one another and the last word wins, so what is set goes last."""
        words = [word for word in self._words() if word.lstrip("+-") != name] + words
        self._attributes["target-features"] = ",".join(words) or False

    def _states(self) -> dict[str, bool]:
        return {word.lstrip("+-"): not word.startswith("-") for word in self._words()}

    def __getitem__(self, name: str) -> bool:
        return self._states()[name]

    def __setitem__(self, name: str, enabled: bool) -> None:
        if not name or name[0] in "+-" or "," in name:
            raise IRError(f"{name!r} is not the name of one target feature")
        self._store(name, [("+" if enabled else "-") + name])

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._store(name, [])

    def __iter__(self) -> Iterator[str]:
        return iter(self._states())

    def __len__(self) -> int:
        return len(self._states())
