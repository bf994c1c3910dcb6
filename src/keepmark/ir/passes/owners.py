"""Finding the globals that a name in the source stands for."""

import re
from collections.abc import Iterator
from functools import cached_property

from keepmark.demangle import readable
from keepmark.ir.core.callees import behind_alias
from keepmark.ir.core.values import Global
from keepmark.ir.module import Module

UNWRITTEN_SCOPE = re.compile(r"(\(anonymous namespace\)|`anonymous namespace')::")


class Owners:
    def __init__(self, module: Module) -> None:
        self._module = module

    def named(self, name: str, beside: Global) -> list[Global]:
        """Every overload and instantiation of `name`, looked up from the scope of the global `beside`."""
        wanted = re.sub(r"\s+", "", name)
        scopes = [] if wanted.startswith("::") else _source_name(beside).split("::")[:-1]
        for depth in range(len(scopes), -1, -1):
            if found := self._by_source_name.get("::".join([*scopes[:depth], wanted.removeprefix("::")])):
                return list(dict.fromkeys(map(behind_alias, found)))
        exact = self._module.find(name)
        return [behind_alias(exact)] if exact else []

    @cached_property
    def _by_source_name(self) -> dict[str, list[Global]]:
        found: dict[str, list[Global]] = {}
        for value in self._module.globals.values():
            for name in dict.fromkeys(_with_fewer_arguments(_source_name(value))):
                found.setdefault(name, []).append(value)
        return found


def _source_name(value: Global) -> str:
    return UNWRITTEN_SCOPE.sub("", readable(value.name)).replace(" ", "")


def _with_fewer_arguments(name: str) -> Iterator[str]:
    """The name, and then the name of its template."""
    yield name
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    yield name
