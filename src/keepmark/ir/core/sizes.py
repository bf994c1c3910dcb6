"""The sizes of types, under a data layout."""

import re
from functools import cache

from keepmark.ir.core.base import BaseModule
from keepmark.ir.errors import IRError
from keepmark.ir.syntax.cursor import items_of, tidy
from keepmark.ir.syntax.dialect import address_space_of
from keepmark.ir.syntax.keywords import is_pointer_type
from keepmark.ir.syntax.lexer import MAX_NESTING, unquote_name

_DEFAULTS = "i1:8-i8:8-i16:16-i32:32-i64:32-f16:16-f32:32-f64:64-f128:128-v64:64-v128:128-p:64:64"
_FLOAT_BITS = {
    "half": 16,
    "bfloat": 16,
    "float": 32,
    "double": 64,
    "x86_fp80": 80,
    "fp128": 128,
    "ppc_fp128": 128,
}
_SEQUENCE = re.compile(r"[\[<]([0-9]{1,20}) ?x ?(.*)[\]>]", re.DOTALL)


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


class Sizes:
    def __init__(self, module: BaseModule, layout: str | None) -> None:
        self._module, self._types = module, module.types
        self._specs = {
            (letter, int(number or 0)): [int(bits) for bits in rest.split(":")[1:]]
            for letter, number, rest in re.findall(
                r"(?:\A|-)([ifvp])([0-9]*)((?::[0-9]+)+)", f"{_DEFAULTS}-{layout}"
            )
        }
        self._depth = 0
        self._measure = cache(self._measure_within_limit)

    def of(self, type_: str) -> int:
        """In bytes, with the padding at its end."""
        return self._measure(tidy(type_))[0]

    def _measure_within_limit(self, type_: str) -> tuple[int, int]:
        if self._depth >= MAX_NESTING:
            raise IRError(f"{self._module.name}: types nest deeper than the limit of {MAX_NESTING}")
        self._depth += 1
        size, alignment = self._size_and_alignment(type_)
        self._depth -= 1
        return _round_up(size, alignment), alignment

    def _size_and_alignment(self, type_: str) -> tuple[int, int]:
        if is_pointer_type(type_):
            return self._pointer(type_)[0] // 8, max(self._pointer(type_)[-1] // 8, 1)
        if type_.startswith("%"):
            return self._measure(tidy(self._types.get(unquote_name(type_[1:]), "opaque")))
        if type_.startswith(("{", "<{")):
            size, widest = 0, 1
            for field in items_of(type_):
                field_size, alignment = self._measure(field)
                alignment = alignment if type_[0] == "{" else 1
                size, widest = _round_up(size, alignment) + field_size, max(widest, alignment)
            return size, widest
        sequence = _SEQUENCE.fullmatch(type_)
        if sequence and type_[0] == "[":
            size, alignment = self._measure(sequence[2])
            return size * int(sequence[1]), alignment
        if sequence:
            return self._scalar("v", int(sequence[1]) * self._bits(sequence[2]))
        return self._scalar("f" if type_ in _FLOAT_BITS else "i", self._bits(type_))

    def _pointer(self, type_: str) -> list[int]:
        return self._specs.get(("p", address_space_of(type_)), self._specs["p", 0])[:2]

    def _bits(self, type_: str) -> int:
        if is_pointer_type(type_):
            return self._pointer(type_)[0]
        if bits := _FLOAT_BITS.get(type_) or (re.fullmatch("i[0-9]{1,8}", type_) and int(type_[1:])):
            return bits
        raise IRError(f"{self._module.name}: the type {type_} has no size")

    def _scalar(self, letter: str, bits: int) -> tuple[int, int]:
        size = _round_up(bits, 8) // 8
        if letter == "i":  # an integer is aligned as the next wider one that is listed, or else as the widest
            widths = sorted(width for kind, width in self._specs if kind == "i")
            bits = next((width for width in widths if width >= bits), widths[-1])
        spec = self._specs.get((letter, bits))
        return size, max(spec[0] // 8, 1) if spec else 1 << max(size - 1, 0).bit_length()
