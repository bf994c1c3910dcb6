"""Refusing the edits that would change an object and not the IR."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

_T = TypeVar("_T")


def read_only(slot: str) -> Any:
    """A property that shows a private slot. It calls no Python code, as passes read these all the time."""
    return property(attrgetter(slot))


class FixedList(list[_T]):
    """A list that cannot be changed. Unlike a tuple, it is equal to a list and can be added to one."""

    __slots__ = ()

    def _change(self, method: str, *arguments: Any, **options: Any) -> Any:
        raise TypeError("this list only shows the IR, and cannot be changed; list(...) makes a copy")

    def __iadd__(self, more: Iterable[_T]) -> list[_T]:  # type: ignore[override, misc]
        return [*self, *more]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _changing(method: str) -> Any:
    return lambda self, *arguments, **options: self._change(method, *arguments, **options)


for _method in ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"):
    setattr(FixedList, _method, _changing(_method))
for _method in ("__setitem__", "__delitem__", "__imul__"):
    setattr(FixedList, _method, _changing(_method))
