"""Attributes, their immutable sets, and the editable view of a set in its place."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import lru_cache
from typing import ClassVar, NamedTuple
from weakref import WeakValueDictionary

from keepmark.ir.core import targets
from keepmark.ir.core.views import ShownAsDict
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.syntax.cursor import Cursor, tidy
from keepmark.ir.syntax.dialect import Dialect
from keepmark.ir.syntax.headers import skip_attribute
from keepmark.ir.syntax.keywords import (
    ATTRIBUTES,
    NEED_VALUE,
    NOT_ON_RETURNS,
    TAKE_VALUE_SINCE,
    is_bad_value,
    suits_type,
)
from keepmark.ir.syntax.lexer import quote, unquote

EXTENSIONS = ("zexted", "sexted")
"""These say from which narrower type an integer was extended. The pass `ext-to-range` reads them."""

_COUNTS = ("align", "alignstack", "dereferenceable", "dereferenceable_or_null")


class Attribute(NamedTuple):
    """A keyword such as `nounwind` or `memory(read)`, or a string such as `"target-cpu"="znver4"`."""

    name: str
    value: str | None = None
    is_string: bool = False

    def __str__(self) -> str:
        name, value, is_string = self
        if is_string:
            return quote(name) if value is None else f"{quote(name)}={quote(value)}"
        if value is None:
            return name
        return f"align {value}" if name == "align" else f"{name}({value})"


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
                name = attribute.name
                reads_like_keyword = attribute.is_string and (name in ATTRIBUTES or name in known._by_key)
                known._by_key[f'"{name}"' if reads_like_keyword else name] = attribute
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

    def _find(self, key: str) -> Attribute | None:
        if found := self._by_key.get(key):
            return found
        found = self._by_key.get(_unquoted(key))
        return found if found and found.is_string else None

    def adding(self, *attributes: Attribute) -> "AttributeSet":
        return _adding(self, attributes)

    def without(self, *keys: str) -> "AttributeSet":
        unwanted = [self._find(key) for key in keys]
        return AttributeSet(a for a in self.members if a not in unwanted)

    def __getitem__(self, key: str) -> str | bool:
        attribute = self._find(key)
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
        return " ".join(map(str, self.members))

    def __repr__(self) -> str:
        return f"AttributeSet.parse({str(self)!r})"


@lru_cache(maxsize=4096)
def _adding(original: AttributeSet, attributes: tuple[Attribute, ...]) -> AttributeSet:
    return AttributeSet(original.members + attributes)


@lru_cache(maxsize=4096)
def _new_keywords(old: AttributeSet, new: AttributeSet) -> list[Attribute]:
    return [each for each in new.members if not each.is_string and each not in old.members]


@lru_cache(maxsize=4096)
def _with_string(original: AttributeSet, key: str, value: str | None) -> AttributeSet | None:
    """None if `key` is a keyword: one of LLVM's, or one that the set already has."""
    known = original._find(key)
    if key in ATTRIBUTES or (known and not known.is_string):
        return None
    return original.adding(Attribute(_unquoted(key), value or None, is_string=True))


class Attributes(MutableMapping[str, str | bool]):
    """The attributes of a function, call, parameter, return value or variable. Edits change the IR."""

    __slots__ = ("_dialect", "_has_code", "_read", "_subject", "_type", "_write")

    def __init__(
        self,
        read: Callable[[], AttributeSet],
        write: Callable[[AttributeSet], None],
        subject: str,
        dialect: Dialect,
        type_: str = "",
        has_code: bool = False,
    ) -> None:
        """`subject` is `function`, `call`, `parameter`, `return value` or `variable`. Values have a type.

        `has_code` is true of a function's definition, and false of its declaration.
        """
        self._read, self._write, self._subject, self._dialect = read, write, subject, dialect
        self._type, self._has_code = type_, has_code

    @property
    def frozen(self) -> AttributeSet:
        return self._read()

    @frozen.setter
    def frozen(self, attributes: AttributeSet) -> None:
        old = self.frozen
        for attribute in _new_keywords(old, attributes):
            self._check(attribute)
        if attributes is not old:
            self._write(attributes)

    @property
    def features(self) -> MutableMapping[str, bool]:
        """`target-features`, one at a time: True is `+name` and False is `-name`."""
        return _Features(self)

    def add(self, text: str) -> None:
        """Add attributes as they are written in IR, keywords that keepmark does not know included."""
        try:
            attributes = AttributeSet.parse(text).members
        except ParseError as error:
            raise IRError(f"bad attribute {text!r}: {error.message}") from None
        options = [each for each in attributes if targets.as_llvm_reads(each.name, each.value)]
        for each in attributes:
            if each.name in EXTENSIONS:
                self._check_extension(each.name, each.value)
        for each in options:
            self[each.name] = each.value
        self.frozen = self.frozen.adding(*(each for each in attributes if each not in options))

    def __setitem__(self, key: str, value: str | bool | int | None) -> None:
        if value is False:
            if key not in self and (feature := targets.switched_feature(key)):
                self._set_option(key, targets.FEATURES, "-+"[feature[0] == "-"] + feature[1:])
            self.pop(key, None)
            return
        text = None if value is True or value is None else str(value)
        if option := targets.as_llvm_reads(key, text):
            self._set_option(key, *option)
            return
        old = self._read()
        new = _with_string(old, key, text)
        if new is None:
            self.add(str(Attribute(key, text)))
        elif new is not old:
            if key in EXTENSIONS:
                self._check_extension(key, text)
            else:
                self._check_target(key, text)
            self._write(new)

    def _check_target(self, key: str, value: str | None) -> None:
        if self._subject == "function":
            targets.check(self._dialect, key, value)
        elif key in targets.READ_BY_BACK_END:
            raise IRError(f"LLVM ignores {key} on a {self._subject}: set it on a function's definition")

    def _set_option(self, option: str, key: str, value: str) -> None:
        """Set the attribute `key`, which the compiler's `option` stands for."""
        if not self._has_code:
            raise IRError(
                f"{option} decides how a function's own code is made, so only a definition takes it"
            )
        if key != targets.FEATURES:
            self[key] = value
            return
        targets.check(self._dialect, key, value)
        self.features.update({word[1:]: word[0] == "+" for word in value.split(",") if word})

    def _check_extension(self, key: str, value: str | None) -> None:
        wide, narrow = (re.fullmatch("i([1-9][0-9]{0,6})", each or "") for each in (self._type, value))
        if not narrow:
            raise IRError(f'"{key}" needs an integer type as its value, such as "i16"')
        if not wide or int(wide[1]) <= int(narrow[1]):
            raise IRError(f'"{key}"="{value}" is an attribute of a parameter or result wider than {value}')

    def __delitem__(self, key: str) -> None:
        if key not in self.frozen:
            raise KeyError(key)
        self._write(self.frozen.without(key))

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

    def _check(self, keyword: Attribute) -> None:
        """Refuse what is known to be wrong. Nothing is known about newer keywords."""
        name, known = keyword.name, ATTRIBUTES.get(keyword.name)
        if known is None:
            return
        is_misplaced = self._subject == "return value" and name in NOT_ON_RETURNS
        is_misplaced |= (name, self._subject) == ("builtin", "function")
        if is_misplaced or not (known.on_values if self._type else known.on_functions):
            raise IRError(f"{name} is not an attribute of a {self._subject}")
        if self._type and not suits_type(name, keyword.value, self._type):
            raise IRError(f"{name} is not an attribute of a {self._subject} of type {self._type}")
        _check_value(name, keyword.value)
        if since := max(known.since, 0 if keyword.value is None else TAKE_VALUE_SINCE.get(name, 0)):
            self._dialect.require(since, f"the attribute {keyword}")


def _check_value(name: str, value: str | None) -> None:
    if value is None and name in NEED_VALUE:
        raise IRError(f"the attribute {name} needs a value")
    if value is not None and name not in NEED_VALUE and name not in TAKE_VALUE_SINCE:
        raise IRError(f"the attribute {name} takes no value")
    if is_bad_value(name, value):
        raise IRError(f"the attribute {name} cannot be {value}")
    if name in _COUNTS and not (value and value.isdecimal() and len(value) < 20 and int(value) > 0):
        raise IRError(f"the attribute {name} needs a positive number, not {value!r}")
    if name in ("align", "alignstack") and int(value or 0).bit_count() != 1:
        raise IRError(f"the attribute {name} needs a power of two, not {value}")


class _Features(ShownAsDict[bool], MutableMapping[str, bool]):
    def __init__(self, attributes: Attributes) -> None:
        self._attributes = attributes

    def _words(self) -> list[str]:
        text = self._attributes.get("target-features")
        return [word for word in text.split(",") if word] if isinstance(text, str) else []

    def _store(self, name: str, words: list[str]) -> None:
        """Features imply one another and the last word wins, so what is set goes last."""
        words = [word for word in self._words() if word.lstrip("+-") != name] + words
        attributes = self._attributes
        kept = attributes.frozen.without(targets.FEATURES)
        features = Attribute(targets.FEATURES, ",".join(words), is_string=True)
        attributes.frozen = kept.adding(features) if words else kept

    def _states(self) -> dict[str, bool]:
        return {word.lstrip("+-"): not word.startswith("-") for word in self._words()}

    def __getitem__(self, name: str) -> bool:
        return self._states()[name]

    def __setitem__(self, name: str, enabled: bool) -> None:
        if not name or name[0] in "+-" or "," in name:
            raise IRError(f"{name!r} is not the name of one target feature")
        word = ("+" if enabled else "-") + name
        self._attributes._check_target(targets.FEATURES, word)
        self._store(name, [word])

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._store(name, [])

    def __iter__(self) -> Iterator[str]:
        return iter(self._states())

    def __len__(self) -> int:
        return len(self._states())
