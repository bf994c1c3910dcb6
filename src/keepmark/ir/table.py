"""A read-only mapping that can be looped over while the module behind it is edited."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TypeVar

_V = TypeVar("_V")


class Table(Mapping[str, _V]):
    def __init__(self, entries: dict[str, _V]) -> None:
        self._entries = entries

    def __getitem__(self, name: str) -> _V:
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._entries))

    def __len__(self) -> int:
        return len(self._entries)

    def values(self) -> ValuesView[_V]:
        return dict(self._entries).values()

    def items(self) -> ItemsView[str, _V]:
        return dict(self._entries).items()

    def __repr__(self) -> str:
        return repr(self._entries)
