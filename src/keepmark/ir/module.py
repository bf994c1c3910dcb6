"""A module: its globals by name, and a view onto each thing that can be edited."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, MutableSet
from copy import copy
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from keepmark.ir.core import repairs
from keepmark.ir.core.arrays import ANNOTATIONS, COMPILER_USED, USED, UsedList
from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.function import Function
from keepmark.ir.core.values import Global
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.dialect import cast
from keepmark.ir.syntax.lexer import encode
from keepmark.ir.syntax.references import may_mention, substituting

if TYPE_CHECKING:
    from keepmark.ir.core.annotations import Annotations
    from keepmark.ir.core.flags import Flags

_LISTS = (USED, COMPILER_USED, ANNOTATIONS)
_PIECES_PER_WRITE = 20


class Module(BaseModule):
    """LLVM IR that writes back byte for byte all that was not edited. `name` is its file, for messages."""

    def __init__(self, text: str = "", name: str = "<text>") -> None:
        super().__init__(text, name)
        self._used, self._compiler_used = UsedList(self, USED), UsedList(self, COMPILER_USED)

    @property
    def used(self) -> MutableSet[str]:
        return self._used

    @used.setter
    def used(self, names: Iterable[str]) -> None:
        self._used._assign(names)

    @property
    def compiler_used(self) -> MutableSet[str]:
        return self._compiler_used

    @compiler_used.setter
    def compiler_used(self, names: Iterable[str]) -> None:
        self._compiler_used._assign(names)

    @cached_property
    def annotations(self) -> Annotations:
        from keepmark.ir.core.annotations import Annotations

        return Annotations(self)

    @cached_property
    def flags(self) -> Flags:
        from keepmark.ir.core.flags import Flags

        return Flags(self)

    def replace(self, old: str | Global, new: str | Global) -> None:
        """Make all that uses `old` use `new`, annotations and used lists included, and remove `old`."""
        old, new = self._resolve(old), self._resolve(new)
        if old is new:
            return
        value = cast(new.ref, new.pointer_type, old.pointer_type)
        for alias in self.aliases.values():
            if alias.target == old.name and (alias is new or not new.is_definition):
                reason = f"{alias.ref} must point to a definition"
                raise IRError(f"cannot replace {old.ref} with {new.ref}: {reason}")
        for used in (self.used, self.compiler_used):
            if old.name in used:
                used.add(new.name)
                used.discard(old.name)
        self.annotations._move_transient(old, new)
        self._discard([old])
        self._rewrite(substituting({old.name: value}))

    def remove(self, *values: str | Global) -> None:
        """Remove globals, with their annotations and places in used lists. Nothing else may refer to them."""
        chosen = list(dict.fromkeys(map(self._resolve, values)))
        doomed = {value.name for value in chosen}
        for user in self.globals.values():
            if user.name not in doomed and user.name not in _LISTS and may_mention(user.text(), doomed):
                for name in doomed.intersection(user.references()):
                    raise IRError(f"cannot remove {self._resolve(name).ref}: {user.ref} refers to it")
        self.annotations._forget(chosen)
        for value in chosen:
            self.used.discard(value.name)
            self.compiler_used.discard(value.name)
            if isinstance(value, Function):
                parts = filter(None, map(self.find, value.references()))
                self._release(part.name for part in parts if part.section == "llvm.metadata")
        self._discard([value for value in chosen if self.find(value.name) is value])
        self._forget_in_metadata(doomed)

    def text(self) -> str:
        return "".join(self._pieces())

    def _pieces(self) -> Iterable[str]:
        """The text, without the cost of one long string."""
        self._sweep_globals()
        self.comdats._sweep()
        self._groups.sweep()
        self.metadata._sweep()
        return repairs.write(self)

    __str__ = text

    def copy(self) -> Module:
        """An independent module with the same text, and without transient annotations."""
        twin = Module(self.text(), self.name)
        twin._dialect = copy(self._dialect)
        return twin

    def bitcode(self) -> bytes:
        """The module as LLVM 22 bitcode. It is verified first."""
        from keepmark.ir import llvm

        return llvm.check("assemble", self.name, self.text(), self._origin.source)

    def verify(self) -> None:
        """Raise an `IRError` unless LLVM's parser and verifier accept the module."""
        from keepmark.ir import llvm

        llvm.check("verify", self.name, self.text(), self._origin.source)

    def save(self, path: str | os.PathLike[str], *, bitcode: bool | None = None) -> None:
        """Write a file, all or nothing: bitcode if its name ends in `.bc`, `.o` or `.obj`, else text."""
        from keepmark.files import replacing

        if bitcode is None:
            bitcode = os.fspath(path).endswith((".bc", ".o", ".obj"))
        chunks = [self.bitcode()] if bitcode else _chunks(self._pieces())
        if path == "-":
            data = b"".join(chunks)  # all or nothing here too
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            return
        with replacing(path) as stream:
            stream.writelines(chunks)

    def __repr__(self) -> str:
        return f"<Module {self.name}>"


def _chunks(pieces: Iterable[str]) -> Iterator[bytes]:
    rest = iter(pieces)
    while batch := list(islice(rest, _PIECES_PER_WRITE)):
        yield encode("".join(batch))
