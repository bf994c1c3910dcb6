"""`ext-to-range`: a parameter that was extended from a narrower type gets the `range` that this implies."""

import re
from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.core.function import Parameter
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
            for parameter in (
                function.parameters if "exted" in (function._entity.clause("parameters")) else ()
            ):
                for key in ("zexted", "sexted"):
                    if key in parameter.attributes:
                        report(function.name, f"parameter {parameter.index}: {_narrow(parameter, key)}")


def _narrow(parameter: Parameter, key: str) -> str:
    """Apply one attribute, and say what came of it."""
    attributes, function = parameter.attributes, parameter.function
    narrow = _INTEGER_TYPE.fullmatch(str(attributes[key]))
    if not narrow:
        raise IRError(
            f'{function.module.name}: "{key}" on parameter {parameter.index} of {function.ref} '
            'needs an integer type as its value, such as "i16"'
        )
    wide, bits = _INTEGER_TYPE.fullmatch(parameter.type), int(narrow[1])
    if not wide or int(wide[1]) <= bits:
        return f"no range, because {parameter.type} is not an integer wider than {narrow[0]}"
    function.module._dialect.require(_RANGE_SINCE, "the pass ext-to-range")
    modulus = 1 << int(wide[1])
    low, high = (0, 1 << bits) if key == "zexted" else (-(1 << bits - 1), 1 << bits - 1)
    if old := _RANGE.fullmatch(str(attributes.get("range"))):
        overlap = _overlap(low, high, int(old[1]), int(old[2]), modulus)
        if overlap is None:
            return f"kept range({old[0]}), because no single range is both that and {key}"
        low, high = overlap
    low, high = ((bound + modulus // 2) % modulus - modulus // 2 for bound in (low, high))
    attributes["range"] = f"{parameter.type} {low}, {high}"
    return f"range({attributes['range']})"


def _overlap(low: int, high: int, old_low: int, old_high: int, modulus: int) -> tuple[int, int] | None:
    """What two ranges share, if that is one range. Each runs up from its low end, and may wrap."""
    start = low + (old_low - low) % modulus
    length = (old_high - old_low) % modulus
    pieces = [(max(low, at), min(high, at + length)) for at in (start - modulus, start)]
    pieces = [piece for piece in pieces if piece[0] < piece[1]]
    return pieces[0] if len(pieces) == 1 else None
