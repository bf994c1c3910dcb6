"""The values in a script that do not depend on the layout."""

from collections.abc import Mapping
from typing import NamedTuple

from keepmark.link.script.model import Script

MOST_PASSES = 16  # each follows one more use of a name that is assigned further on


class Bounds(NamedTuple):
    name: str
    origin: int
    length: int


def region_bounds(script: Script, known: Mapping[str, int], is_lld: bool = False) -> list[Bounds]:
    """The script's memory regions, but for any whose bounds cannot be worked out.

    `known` has the values of the image's absolute symbols. An object or `--defsym` may have given them, as
    AVR's startup file gives the size of each memory.
    """
    evaluator = _Evaluator(script, known, is_lld)
    for _ in range(MOST_PASSES):
        before = evaluator.values.copy()
        evaluator.run_pass()
        if evaluator.values == before:
            break
    values = evaluator.values
    found = ((each.name, values["ORIGIN", each.name], values["LENGTH", each.name]) for each in script.regions)
    return [
        Bounds(name, origin, length)
        for name, origin, length in found
        if origin is not None and length is not None
    ]


class _Evaluator:
    """Like a linker, it runs the assignments in order, and again for those that look ahead."""

    def __init__(self, script: Script, known: Mapping[str, int], is_lld: bool) -> None:
        self._script, self._known, self._is_lld = script, known, is_lld
        self._assigned = {each.name for each in script.assignments if not each.is_provided}
        self._defined: set[str] = set()
        self.values: dict[tuple[str, str], int | None] = {}  # by `symbol`, ORIGIN or LENGTH, and name

    def run_pass(self) -> None:
        self._defined = set(self._known) - {each.name for each in self._script.assignments}
        for each in self._script.assignments:
            if not (each.is_provided and (each.name in self._assigned or each.name in self._defined)):
                self.values["symbol", each.name] = each.value.value(self._look_up, self._is_lld)
                self._defined.add(each.name)
        for region in self._script.regions:
            self.values["ORIGIN", region.name] = region.origin.value(self._look_up, self._is_lld)
            self.values["LENGTH", region.name] = region.length.value(self._look_up, self._is_lld)

    def _look_up(self, operation: str, name: str) -> int | None:
        if operation == "DEFINED":
            return name in self._defined
        if operation == "symbol" and name in self._known:
            return self._known[name]
        if operation in ("ORIGIN", "LENGTH"):
            name = self._script.region_aliases.get(name, name)
        return self.values.get((operation, name))
