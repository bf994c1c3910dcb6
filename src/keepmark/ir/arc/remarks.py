"""Saying what was done and what stood in the way, by source line where the module has debug information."""

import re
from bisect import bisect_right
from operator import itemgetter

from keepmark.ir.arc.intrinsics import intrinsic_of
from keepmark.ir.body import Body, Instruction
from keepmark.ir.core.function import Function
from keepmark.ir.core.metadata import node_number
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report, unheard
from keepmark.ir.syntax.lexer import unquote

_LINE = re.compile(r"[(, ]line: *([0-9]+)")
_SCOPE = re.compile(r"[(, ]scope: *(![0-9]+)")
_FILE = re.compile(r"[(, ]file: *(![0-9]+)")
_FILENAME = re.compile(r'filename: *("[^"]*")')
_NOISE = re.compile(r", ![-\w.]+ !.*| #[0-9]+| noundef| \[ \"clang\.arc.*?\) \]", re.DOTALL)
_LONGEST = 140


class Places:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._line_starts: dict[int, list[int]] = {}  # by the identity of the text
        self._files: dict[str, str | None] = {}

    def in_source(self, node: str) -> str | None:
        """`file:line` of a location or a subprogram."""
        text = self._node(node)
        line, scope = _LINE.search(text), _SCOPE.search(text)
        file = self._file(node) if _FILE.search(text) else scope and self._file(scope[1])
        return f"{file}:{line[1]}" if file and line and line[1] != "0" else None

    def in_module(self, instruction: Instruction, body: Body) -> str:
        origin = body._origin
        if not (starts := self._line_starts.get(id(origin.source))):
            starts = [0, *(each.end() for each in re.finditer("\n", origin.source))]
            self._line_starts[id(origin.source)] = starts
        return f"{origin.file}:{bisect_right(starts, origin.offset + max(instruction._position, 0))}"

    def _node(self, operand: str) -> str:
        number = node_number(operand)
        return operand if number is None else self._module.metadata._texts.get(number, "")

    def _file(self, scope: str) -> str | None:
        if scope not in self._files:
            file = _FILE.search(self._node(scope))
            name = file and _FILENAME.search(self._node(file[1]))
            self._files[scope] = unquote(name[1]) if name else None
        return self._files[scope]


class Remarks:
    """Those about one function. They are given in the order of its text, and only if its edits are kept."""

    def __init__(self, function: Function, places: Places, report: Report) -> None:
        self._function, self._places, self._report = function, places, report
        self.are_wanted = report is not unheard
        self._subprogram = function.metadata.get("dbg") if self.are_wanted else None
        self._said: list[tuple[int, str]] = []

    def place(self, instruction: Instruction) -> str:
        """clang gives the retain of a parameter no line, so that is the function's."""
        node = self._subprogram and instruction.metadata.get("dbg", self._subprogram)
        in_source = node and self._places.in_source(node)
        return in_source or self._places.in_module(instruction, self._function.body)

    def quote(self, instruction: Instruction) -> str:
        if not self.are_wanted:
            return ""
        text = " ".join(_NOISE.sub("", str(instruction)).split()).removeprefix("% = ")
        return f"`{text if len(text) <= _LONGEST else text[:_LONGEST] + '...'}` at {self.place(instruction)}"

    def say(self, instruction: Instruction, message: str) -> None:
        if self.are_wanted:
            self._said.append((instruction._position, f"{self.place(instruction)}: {message}"))

    def _did(self, verb: str, calls: list[Instruction], rest: str) -> None:
        if not self.are_wanted:
            return
        first, *names = [
            intrinsic.name if (intrinsic := intrinsic_of(call)) else "the claim" for call in calls
        ]
        others = ", ".join(
            f"{name} at {self.place(call)}" for name, call in zip(names, calls[1:], strict=True)
        )
        self.say(calls[0], f"{verb} {first}{others and ' and '}{others}{rest}")

    def removed(self, calls: list[Instruction], why: str) -> None:
        self._did("removed", calls, f": {why}")

    def moved(self, calls: list[Instruction], where: str) -> None:
        self._did("moved", calls, f" {where}")

    def fused(self, calls: list[Instruction], result: str) -> None:
        self._did("fused", calls, f" into {result}")

    def send(self) -> None:
        for _, message in sorted(self._said, key=itemgetter(0)):
            self._report(self._function.name, message)
        self._said.clear()

    def give_up(self, message: str) -> None:
        """Say this in the place of all that was said about edits."""
        self._said.clear()
        self.say(next(self._function.body.instructions()), message)
        self.send()
