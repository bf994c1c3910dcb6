"""Mappings that show a part of a module."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import TypeVar

_V = TypeVar("_V")


class ShownAsDict(Mapping[str, _V]):
    def __repr__(self) -> str:
        return repr(dict(self.items()))


class Table(ShownAsDict[_V]):
    """The globals of one class, by name. It can be looped over while the module is edited."""

    def __init__(self, everything: Mapping[str, object], wanted: type[_V]) -> None:
        self._everything, self._wanted = everything, wanted

    def _snapshot(self) -> dict[str, _V]:
        return {name: value for name, value in self._everything.items() if isinstance(value, self._wanted)}

    def __getitem__(self, name: str) -> _V:
        if not isinstance(value := self._everything[name], self._wanted):
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._snapshot())

    def __len__(self) -> int:
        return len(self._snapshot())

    def values(self) -> ValuesView[_V]:
        return self._snapshot().values()

    def items(self) -> ItemsView[str, _V]:
        return self._snapshot().items()
