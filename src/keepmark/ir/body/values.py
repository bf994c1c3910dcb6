"""What a body is made of. Each object keeps the text it was read from, around the values it names."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from keepmark.ir.body.words import FAST_MATH, TERMINATORS
from keepmark.ir.errors import IRError
from keepmark.ir.readonly import FixedList, read_only
from keepmark.ir.syntax.keywords import is_pointer_type
from keepmark.ir.syntax.lexer import is_numbered, quote, quote_name, unquote_name

# Each one's letter in IR, and the bits of its exponent and of its fraction
_FLOAT_FORMATS = {
    "half": ("H", 5, 10),
    "bfloat": ("R", 8, 7),
    "x86_fp80": ("K", 15, 63),
    "fp128": ("L", 15, 112),
    "ppc_fp128": ("M", 11, 52),
}


class Constant(str):
    """Any value that is not local, as its text: a literal, a global, an expression, metadata or assembly."""

    __slots__ = ()

    @property
    def ref(self) -> str:
        return self

    @property
    def global_name(self) -> str | None:
        """The name of the global, if this is just a global."""
        return unquote_name(self[1:]) if self[0] == "@" else None


def literal(number: float, type_: str) -> Constant:
    """A Python number as a constant of this type. Zero is also the null pointer."""
    if isinstance(number, int) and (integer := re.fullmatch("i([0-9]{1,7})", type_)):
        bits = int(integer[1])
        if -(1 << bits) <= 2 * number < 2 << bits:
            return Constant(str(bool(number)).lower() if bits == 1 else str(int(number)))
    elif type_ in ("float", "double"):
        code = type_[0]  # A float is written as the double of the same value.
        (rounded,) = struct.unpack(code, struct.pack(code, number))
        return Constant("0x" + struct.pack(">d", rounded).hex().upper())
    elif type_ in _FLOAT_FORMATS:
        return Constant(_hexadecimal(float(number), type_))
    elif number == 0 and is_pointer_type(type_):
        return Constant("null")
    raise IRError(f"{number!r} is not a value of type {type_}")


def _hexadecimal(number: float, type_: str) -> str:
    """The bits of the nearest value, behind the letter by which IR names the format."""
    letter, exponent_bits, precision = _FLOAT_FORMATS[type_]
    if type_ == "ppc_fp128":  # It is the sum of two doubles.
        return f"0xM{struct.pack('>dd', number, 0).hex().upper()}"
    bias, one = (1 << exponent_bits - 1) - 1, 1 << precision
    if math.isfinite(number):
        exponent = max(math.frexp(number)[1] - 1, 1 - bias) if number else 1 - bias
        significand = round(abs(Fraction(number)) * one / Fraction(2) ** exponent)
        # The significand's leading one carries into the exponent, which also serves subnormal numbers.
        bits = min((exponent + bias - 1) * one + significand, (2 * bias + 1) * one)
    else:
        bits = (2 * bias + 1) * one + math.isnan(number) * one // 2
    if type_ == "x86_fp80":  # It stores the leading one.
        bits = (bits >> precision << 1 | (bits >= one)) << precision | bits % one
    width = 1 + exponent_bits + precision + (type_ == "x86_fp80")
    digits = f"{bits | (math.copysign(1, number) < 0) << width - 1:0{width // 4}X}"
    return f"0x{letter}{digits[16:] + digits[:16] if type_ == 'fp128' else digits}"


class Local:
    """A value of one function. `ref` is how it is written: `%name` or `%7`."""

    __slots__ = ("ref",)
    ref: str

    @property
    def name(self) -> str | None:
        """None for an unnamed value, whose number is settled when the body is written."""
        spelling = self.ref[1:]
        return None if not spelling or is_numbered(spelling) else unquote_name(spelling)

    @name.setter
    def name(self, name: str | None) -> None:
        if not self.ref:
            raise IRError("an instruction without a result cannot have a name")
        self.ref = "%" + ("" if not name else quote(name) if is_numbered(name) else quote_name(name))


Value = Local | Constant


class Parameter(Local):
    __slots__ = ("_type",)

    def __init__(self, ref: str) -> None:
        self.ref, self._type = ref, ""

    def __repr__(self) -> str:
        return f"<Parameter {self.ref}>"


class Operand:
    """One use of a value. Assign to `value` to use another of the same type."""

    __slots__ = ("_spelling", "_type", "value")
    type: str = read_only("_type")

    def __init__(self, type: str, value: Value | float) -> None:
        self._type = type
        self.value: Value = value if isinstance(value, (Constant, Local)) else as_value(value, type)
        self._spelling: tuple[str, str] | None = None  # (usual, as written), where they differ

    def __str__(self) -> str:
        try:
            ref = self.value.ref
        except AttributeError:  # A number was assigned to `value`, which is a plain slot for speed.
            self.value = as_value(self.value, self._type)
            ref = self.value.ref
        return self._spelling[1] if self._spelling and self._spelling[0] == ref else ref

    def __repr__(self) -> str:
        return f"<Operand {self.type} {self.value.ref}>"


Parts = list[str | Operand]


def as_value(given: object, type_: str) -> Value:
    """What a user gave as an operand of this type."""
    if isinstance(given, Constant | Local):
        return given
    if isinstance(given, int | float):
        return literal(given, type_)
    raise IRError(f"expected a Local, a Constant or a number of type {type_}, not {given!r}")


def _spaced(text: str) -> str:
    return " " + text.strip() if text.strip() else ""


class Argument(Operand):
    """An operand that a call passes to its callee."""

    __slots__ = ("_attributes",)
    _attributes: str  # with the space before and after

    @property
    def attributes(self) -> str:
        """The text between the type and the value, such as `noundef align 8`."""
        return self._attributes.strip()

    @attributes.setter
    def attributes(self, text: str) -> None:
        self._attributes = _spaced(text) + " "

    def __str__(self) -> str:
        return self._attributes + Operand.__str__(self)


class Instruction(Local):
    """An instruction or debug record. `ref` is empty if it has no result.

    `operands` are in the order written. `type` is the result's type where the text gives it away, else None.
    """

    __slots__ = (
        "_attachments",
        "_head",
        "_home",
        "_lead",
        "_metadata",
        "_opcode",
        "_operands",
        "_parts",
        "_position",
        "_trail",
        "_type",
        "_written_ref",
        "block",
    )
    opcode: str = read_only("_opcode")
    type: str | None = read_only("_type")
    operands: list[Operand] = read_only("_operands")
    block: Block
    _opcode: str
    _type: str | None
    _operands: FixedList[Operand]
    _home: Block | None  # the block that it was last put in, whatever was assigned to `block`
    _position: int  # where it began in the text that was parsed
    _lead: str  # comment lines and indentation
    _head: str  # `%x = `
    _written_ref: str
    _parts: Parts
    _attachments: tuple[tuple[str, str, str], ...]  # kind, node and text, as they were read
    _metadata: dict[str, str] | None
    _trail: str  # the rest of the line

    @property
    def is_terminator(self) -> bool:
        return self._opcode in TERMINATORS

    @property
    def is_debug_record(self) -> bool:
        return self._opcode[0] == "#"

    @property
    def keywords(self) -> list[str]:
        """The words before the first operand, such as `volatile` and `inbounds`."""
        return FixedList(str(self._parts[0]).split())

    @property
    def targets(self) -> list[Operand]:
        """A terminator's operands that name its successors."""
        return FixedList([each for each in self._operands if each._type == "label" and type(each) is Operand])

    @property
    def metadata(self) -> dict[str, str]:
        """The attachments, such as `{"dbg": "!7"}`. Edits change the IR."""
        if self._metadata is None:
            self._metadata = {kind: node for kind, node, _ in self._attachments}
        return self._metadata

    def _set_parts(self, parts: Parts) -> None:
        self._parts = parts
        self._operands = FixedList(part for part in parts if isinstance(part, Operand))

    def __str__(self) -> str:
        head = self._head
        if self.ref != self._written_ref and (head or self.name):
            head = self.ref + " = "
        text = head + "".join(map(str, self._parts))
        if self._metadata is None or self._metadata == {kind: node for kind, node, _ in self._attachments}:
            for attachment in self._attachments:
                text += attachment[2]
            return text
        return text + "".join(f", !{kind} {node}" for kind, node in self._metadata.items())

    def __repr__(self) -> str:
        return f"<Instruction {self}>"


class Phi(Instruction):
    __slots__ = ("_opening",)
    _opening: str  # `phi i32`

    @property
    def incoming(self) -> list[tuple[Value, Block]]:
        """The (value, predecessor) pairs. Change the list, or assign another."""
        pairs = zip(self.operands[::2], self.operands[1::2], strict=True)
        found = _Incoming((one.value, block.value) for one, block in pairs if isinstance(block.value, Block))
        found.phi = self
        return found

    @incoming.setter
    def incoming(self, pairs: Iterable[tuple[Value, Block]]) -> None:
        parts: Parts = [self._opening]
        for value, block in pairs:
            opening = ", [ " if len(parts) > 1 else " [ "
            parts += [opening, Operand(self.type or "", value), ", ", Operand("label", block), " ]"]
        self._set_parts(parts)


class _Incoming(FixedList[tuple[Value, "Block"]]):
    __slots__ = ("phi",)
    phi: Phi

    def _change(self, method: str, *arguments: Any, **options: Any) -> Any:
        result = getattr(list, method)(self, *arguments, **options)
        self.phi.incoming = self
        return result


@dataclass(frozen=True, slots=True)
class Bundle:
    """An operand bundle, such as `"funclet"(token %pad)`."""

    tag: str
    operands: tuple[Operand, ...]


class Call(Instruction):
    """A `call`, `invoke` or `callbr`. Attributes are text, as written: `noundef nonnull`, `#3`."""

    __slots__ = ("_arguments", "_bundles", "_bundles_end", "_callee", "_function_slot")
    callee: Operand = read_only("_callee")
    arguments: list[Argument] = read_only("_arguments")
    _callee: Operand  # its `type` is what the call spells out: the result's type, or the function's
    _arguments: FixedList[Argument]
    _bundles: tuple[Bundle, ...]
    # _parts is: tail kind, opcode and convention, return attributes, ..., function attributes, bundles, ...
    _function_slot: int
    _bundles_end: int

    @property
    def callee_name(self) -> str | None:
        """The name of the function, if the call is direct."""
        callee = self._callee.value
        return callee.global_name if isinstance(callee, Constant) else None

    @property
    def tail(self) -> str:
        """`tail`, `musttail`, `notail` or empty."""
        return "".join(str(self._parts[0]).replace(";", " ").split()[:1])

    @tail.setter
    def tail(self, kind: str) -> None:
        if kind and self._opcode != "call":
            raise IRError(f"`{self._opcode}` cannot be `{kind}`")
        self._parts[0] = kind and kind + " "

    def _set_convention(self, convention: str) -> None:
        opcode, *rest = str(self._parts[1]).split()
        flags = [word for word in rest if word in FAST_MATH]
        self._parts[1] = " ".join([opcode, *flags, *[convention] * (convention != "ccc")])

    @property
    def return_attributes(self) -> str:
        return str(self._parts[2]).strip()

    @return_attributes.setter
    def return_attributes(self, text: str) -> None:
        self._parts[2] = _spaced(text) + " "

    @property
    def function_attributes(self) -> str:
        return str(self._parts[self._function_slot]).strip()

    @function_attributes.setter
    def function_attributes(self, text: str) -> None:
        self._parts[self._function_slot] = _spaced(text)

    @property
    def bundles(self) -> tuple[Bundle, ...]:
        """Assign to change them."""
        return self._bundles

    @bundles.setter
    def bundles(self, bundles: Iterable[Bundle]) -> None:
        self._bundles = tuple(
            Bundle(bundle.tag, tuple(Operand(each.type, each.value) for each in bundle.operands))
            for bundle in bundles
        )
        parts: Parts = []
        for bundle in self._bundles:
            parts.append(f"{', ' if parts else ' [ '}{quote(bundle.tag)}(")
            for index, operand in enumerate(bundle.operands):
                parts += [f"{', ' if index else ''}{operand.type} ", operand]
            parts.append(")")
        if parts:
            parts.append(" ]")
        self._parts[self._function_slot + 1 : self._bundles_end] = parts
        self._bundles_end = self._function_slot + 1 + len(parts)
        self._set_parts(self._parts)

    def bundle(self, tag: str) -> Bundle | None:
        for bundle in self._bundles:
            if bundle.tag == tag:
                return bundle
        return None


class Block(Local):
    """A basic block. Its last instruction is its terminator."""

    __slots__ = ("_body", "_head", "_lead", "_trail", "_written_ref", "instructions")

    def __init__(self, ref: str) -> None:
        self.ref = self._written_ref = ref
        self.instructions: list[Instruction] = []
        self._lead = self._head = self._trail = ""
        self._body: object = None

    @property
    def terminator(self) -> Instruction:
        return self.instructions[-1]

    @property
    def successors(self) -> list[Block]:
        """One for each edge, so a block may be there twice."""
        return FixedList([each.value for each in self.terminator.targets if isinstance(each.value, Block)])

    @property
    def phis(self) -> list[Phi]:
        phis = []
        for instruction in self.instructions:
            if not isinstance(instruction, Phi):
                break
            phis.append(instruction)
        return FixedList(phis)

    def __repr__(self) -> str:
        return f"<Block {self.ref}>"
