"""Module flags: the operands of `!llvm.module.flags`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from keepmark.ir.core.base import BaseModule
from keepmark.ir.core.literals import Verbatim, integer_of
from keepmark.ir.core.metadata import Node, string_of
from keepmark.ir.core.views import ShownAsDict
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.syntax.cursor import tidy
from keepmark.ir.syntax.lexer import MAX_NESTING, quote

FLAGS = "llvm.module.flags"
_MIN_SINCE = 15
# LLVM reads these as integers without asking, and may crash on anything else. Source: llvm/lib/IR/Module.cpp.
_INTEGERS = (
    *(
        "wchar_size",
        "min_enum_size",
        "PIC Level",
        "PIE Level",
        "Code Model",
        "Large Data Threshold",
        "uwtable",
    ),
    *("Dwarf Version", "DWARF64", "Debug Info Version", "CodeView", "SemanticInterposition", "RtLibUseGOT"),
    *("frame-pointer", "direct-access-external-data", "override-stack-alignment", "NumRegisterParameters"),
    *("stack-protector-guard-offset", "MaxTLSAlign", "EnableSplitLTOUnit", "ThinLTO", "cfguard", "kcfi"),
    *("branch-target-enforcement", "sign-return-address", "cf-protection-branch", "cf-protection-return"),
)
_LONGEST_VALUE = 64 << 20


class Behaviour(IntEnum):
    """What linking does with two flags of one key."""

    ERROR = 1
    WARNING = 2
    REQUIRE = 3
    OVERRIDE = 4
    APPEND = 5
    APPEND_UNIQUE = 6
    MAX = 7
    MIN = 8

    @property
    def label(self) -> str:
        return self.name.title().replace("_", "")


FlagValue = int | str | Verbatim | tuple["FlagValue", ...]


@dataclass(frozen=True)
class Flag:
    key: str
    behaviour: Behaviour
    value: FlagValue
    text: str
    """The value as IR, with its type and with tuples written in place: `i32 4`, `!{!"a", i8 1}`."""


def show(value: FlagValue) -> str:
    """A value as people read it."""
    if isinstance(value, tuple):
        return "{" + ", ".join(map(show, value)) + "}"
    return quote(value) if isinstance(value, str) else str(value)


class Flags(ShownAsDict[Flag]):
    """The flags by key. Several `Require` flags may share a key: `all` gives every one."""

    def __init__(self, module: BaseModule) -> None:
        self._module = module

    def all(self) -> list[Flag]:
        return [flag for _, flag in self._entries()]

    def _entries(self) -> list[tuple[str, Flag]]:
        """Each flag with its node."""
        return [(node, self._read(node)) for node in self._module.named_metadata.get(FLAGS, ())]

    def _read(self, node: str) -> Flag:
        operands = self._module.metadata.node(node).operands
        if len(operands) == 3:
            behaviour, key = integer_of(operands[0]), string_of(operands[1])
            if behaviour and min(Behaviour) <= behaviour <= max(Behaviour) and key is not None:
                return Flag(key, Behaviour(behaviour), *self._value(operands[2], (), {}))
        raise self._module._origin.error_at(
            f"{node} =", "expected a module flag: a behaviour from 1 to 8, a key, a value"
        )

    def _value(
        self, operand: str, within: tuple[str, ...], known: dict[str, tuple[FlagValue, str]]
    ) -> tuple[FlagValue, str]:
        if (text := string_of(operand)) is not None:
            return text, "!" + quote(text)
        operand = tidy(operand)
        if (number := integer_of(operand)) is not None:
            return number, operand
        if not operand.startswith("!") or operand in within:
            return Verbatim(operand), operand
        if len(within) >= MAX_NESTING:
            raise IRError(f"{self._module.name}: a flag nests deeper than the limit of {MAX_NESTING}")
        if operand not in known:
            node = self._module.metadata.node(operand)
            if node.kind:
                return Verbatim(operand), operand
            parts = [self._value(part, (*within, operand), known) for part in node.operands]
            known[operand] = tuple(value for value, _ in parts), str(Node("", tuple(t for _, t in parts)))
            if len(known[operand][1]) > _LONGEST_VALUE:
                raise IRError(f"{self._module.name}: a flag's value is longer than the limit of 64 MiB")
        return known[operand]

    def set(
        self, key: str, value: FlagValue | Sequence[FlagValue], behaviour: Behaviour | str | None = None
    ) -> None:
        """Add or change a flag. It keeps its behaviour and the width of its integer; a new one is `Error`."""
        entries = self._entries()
        old = self.get(key)
        chosen = _behaviour(behaviour) if behaviour else old.behaviour if old else Behaviour.ERROR
        if chosen is Behaviour.MIN and not any(flag.behaviour is chosen for _, flag in entries):
            self._module._dialect.require(_MIN_SINCE, "the behaviour Min")
        width = int(old.text.split()[0][1:]) if old and isinstance(old.value, int) else 32
        operand = _operand(value, width)
        try:
            Node.parse(f"!{{{operand}}}")
            check_value(key, chosen, self._value(operand, (), {})[0])
        except ParseError as error:
            raise IRError(f"bad value for the flag {quote(key)}: {error.message}") from None
        node = str(Node("", (f"i32 {chosen.value}", "!" + quote(key), operand)))
        nodes = [reference for reference, _ in entries]
        flags = [flag for _, flag in entries]
        if old is None or (old.behaviour is Behaviour.REQUIRE) != (chosen is Behaviour.REQUIRE):
            nodes.append(node)
        else:
            index, is_same = flags.index(old), (old.behaviour, old.text) == (chosen, operand)
            if is_same or self._module.metadata._replace_if_unshared(nodes[index], node):
                return
            nodes[index] = node
        self._module.named_metadata[FLAGS] = tuple(nodes)

    def remove(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        if kept := tuple(node for node, flag in self._entries() if flag.key != key):
            self._module.named_metadata[FLAGS] = kept
        else:
            del self._module.named_metadata[FLAGS]

    __setitem__ = set
    __delitem__ = remove

    def _by_key(self) -> dict[str, Flag]:
        flags = self.all()
        return {flag.key: flag for flag in flags} | {
            flag.key: flag for flag in flags if flag.behaviour is not Behaviour.REQUIRE
        }

    def __getitem__(self, key: str) -> Flag:
        return self._by_key()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_key())

    def __len__(self) -> int:
        return len(self._by_key())


def _behaviour(spelling: Behaviour | str) -> Behaviour:
    """From its number or its name, in any case: `7`, `max`, `AppendUnique`, `append-unique`."""
    for behaviour in Behaviour:
        if re.sub("[-_]", "", str(spelling)).lower() in (behaviour.label.lower(), str(behaviour.value)):
            return behaviour
    raise IRError(
        f"unknown behaviour {spelling!r}: choose from {', '.join(each.label for each in Behaviour)}"
    )


def _operand(value: FlagValue | Sequence[FlagValue], width: int = 32) -> str:
    if isinstance(value, int):
        while not -(1 << width - 1) <= value < 1 << width:
            width = max(32, width * 2)
        return f"i{width} {int(value)}"
    if isinstance(value, str):
        return "!" + quote(value)
    if isinstance(value, Verbatim):
        return value.text
    if not isinstance(value, Sequence):
        raise IRError(f"a flag holds integers, strings and tuples of them, not {value!r}")
    return str(Node("", tuple(map(_operand, value))))


def check_value(key: str, behaviour: Behaviour, value: FlagValue) -> None:
    """Raise unless the value suits the behaviour."""
    needed = None
    if behaviour in (Behaviour.MAX, Behaviour.MIN) and not (isinstance(value, int) and value >= 0):
        needed = "an integer that is not negative"
    elif behaviour in (Behaviour.APPEND, Behaviour.APPEND_UNIQUE) and not isinstance(value, tuple):
        needed = "a tuple"
    elif behaviour is Behaviour.REQUIRE and not (
        isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str)
    ):
        needed = "a pair of another flag's key and its value"
    elif key in _INTEGERS and not isinstance(value, int):
        needed = "an integer"
    if needed:
        raise IRError(f"the {behaviour.label} flag {quote(key)} needs {needed}, not {show(value)}")
