"""`ext-to-range`: an integer that was extended from a narrower type gets the `range` that this implies."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.core.attributes import EXTENSIONS, Attributes
from keepmark.ir.core.function import Function
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report

_RANGE_SINCE = 19
_INTEGER_TYPE = re.compile(r"i([1-9][0-9]{0,3})")
_RANGE = re.compile(r"i[0-9]+ (-?[0-9]+), ?(-?[0-9]+)")


@dataclass(frozen=True)
class ExtToRange:
    name: ClassVar[str] = "ext-to-range"

    def apply(self, module: Module, report: Report) -> None:
        for function in module.functions.values():
            for place, attributes in _values(function) if "exted" in function.text() else ():
                for key in EXTENSIONS:
                    if key in attributes:
                        report(function.name, f"{place}: {_narrow(function, place, attributes, key)}")


def _values(function: Function) -> Iterator[tuple[str, Attributes]]:
    """The attributes of each value that enters or leaves the function or one of its calls."""
    yield "the result", function.return_attributes
    for parameter in function.parameters:
        yield f"parameter {parameter.index}", parameter.attributes
    for site in function.call_sites if "exted" in function._entity.body_text() else ():
        call = f"a call of {site.call.callee.value.ref}"
        yield f"the result of {call}", site.return_attributes
        for index in range(len(site.call.arguments)):
            yield f"argument {index} of {call}", site.argument_attributes(index)


def _narrow(function: Function, place: str, attributes: Attributes, key: str) -> str:
    """Apply one attribute, and say what came of it."""
    type_ = attributes._type
    narrow = _INTEGER_TYPE.fullmatch(str(attributes[key]))
    if not narrow:
        raise IRError(
            f'{function.module.name}: "{key}" on {place} in {function.ref} '
            'needs an integer type as its value, such as "i16"'
        )
    wide, bits = _INTEGER_TYPE.fullmatch(type_), int(narrow[1])
    if not wide or int(wide[1]) <= bits:
        return f"no range, because {type_} is not an integer wider than {narrow[0]}"
    function.module._dialect.require(_RANGE_SINCE, "the pass ext-to-range")
    modulus = 1 << int(wide[1])
    low, high = (0, 1 << bits) if key == "zexted" else (-(1 << bits - 1), 1 << bits - 1)
    if old := _RANGE.fullmatch(str(attributes.get("range"))):
        overlap = _overlap(low, high, int(old[1]), int(old[2]), modulus)
        if overlap is None:
            return f"kept range({old[0]}), because no single range is both that and {key}"
        low, high = overlap
    low, high = ((bound + modulus // 2) % modulus - modulus // 2 for bound in (low, high))
    attributes["range"] = f"{type_} {low}, {high}"
    return f"range({attributes['range']})"


def _overlap(low: int, high: int, old_low: int, old_high: int, modulus: int) -> tuple[int, int] | None:
    """What two ranges share, if that is one range. Each runs up from its low end, and may wrap."""
    start = low + (old_low - low) % modulus
    length = (old_high - old_low) % modulus
    pieces = [(max(low, at), min(high, at + length)) for at in (start - modulus, start)]
    pieces = [piece for piece in pieces if piece[0] < piece[1]]
    return pieces[0] if len(pieces) == 1 else None
