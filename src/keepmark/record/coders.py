"""The building blocks of the record's codec, which turn values to JSON or arrays and back."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:  # Every watched compile imports this module, and has no use for a container.
    from keepmark.record.container import Container, Draft

T = TypeVar("T")


class Coder(Protocol[T]):
    def encode(self, value: T, /) -> Any: ...
    def decode(self, stored: Any, /) -> T: ...


class Converted(NamedTuple):
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


TUPLE = Converted(list, tuple)


def each(coder: Coder[Any], collect: Callable[[Iterable[Any]], Any] = list) -> Converted:
    return Converted(
        lambda values: list(map(coder.encode, values)), lambda stored: collect(map(coder.decode, stored))
    )


class TupleCoder(Generic[T]):
    """A named tuple as a JSON object, or with `as_list` as a list in the order of `keys`.

    `keys` lists what is stored: `key`, or `key=field` where the Python field has another name. `coders` has,
    by key, those values that are not plain JSON. A key that an older record lacks takes the field's default,
    as do the fields in `unstored`.
    """

    def __init__(
        self, kind: type[T], keys: str, *, as_list: bool = False, unstored: str = "", **coders: Coder[Any]
    ) -> None:
        self.kind, self._as_list, self._coders = kind, as_list, coders
        self._fields = {word.partition("=")[0]: word.rpartition("=")[2] for word in keys.split()}
        if unmatched := {*self._fields.values(), *unstored.split()} ^ set(kind._fields):  # type: ignore[attr-defined]
            raise TypeError(f"record/codec.py and {kind.__name__} disagree on {sorted(unmatched)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def encode(self, value: T, /) -> Any:
        stored = {key: getattr(value, field) for key, field in self._fields.items()}
        stored |= {key: by.encode(stored[key]) for key, by in self._coders.items() if stored[key] is not None}
        return list(stored.values()) if self._as_list else stored

    def decode(self, stored: Any, /) -> T:
        if self._as_list:
            stored = dict(zip(self._fields, stored, strict=False))
        values = {field: stored[key] for key, field in self._fields.items() if key in stored}
        for key, coder in self._coders.items():
            if stored.get(key) is not None:
                values[self._fields[key]] = coder.decode(stored[key])
        return self.kind(**values)


class Part(Protocol[T]):
    """Something that a record stores under a name of its own."""

    def write(self, draft: "Draft", value: T) -> None: ...
    def read(self, container: "Container") -> T: ...
    def is_in(self, container: "Container") -> bool: ...


class TablePart(Generic[T]):
    """A named tuple of columns, as the arrays `name.key`. `keys` is as for `TupleCoder`."""

    def __init__(self, name: str, kind: type[T], keys: str) -> None:
        self.kind, self._fields = kind, TupleCoder(kind, keys)
        self._arrays = {key: f"{name}.{key}" for key in self._fields}

    def write(self, draft: "Draft", value: T) -> None:
        for key, column in self._fields.encode(value).items():
            if column is not None:
                draft.add(self._arrays[key], column)

    def read(self, container: "Container") -> T:
        return self._fields.decode(
            {key: container.array(name) for key, name in self._arrays.items() if container.has(name)}
        )

    def is_in(self, container: "Container") -> bool:
        return any(map(container.has, self._arrays.values()))


class JsonPart(Generic[T]):
    """JSON that lies outside the header, so that only a question that needs it parses it."""

    def __init__(self, name: str, coder: Coder[T]) -> None:
        self._name, self._coder = f"{name}.json", coder

    def write(self, draft: "Draft", value: T) -> None:
        draft.add_json(self._name, self._coder.encode(value))

    def read(self, container: "Container") -> T:
        return self._coder.decode(container.json(self._name))

    def is_in(self, container: "Container") -> bool:
        return container.has(self._name)
