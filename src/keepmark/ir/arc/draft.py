"""Edits to one function, held back until it is known that they are all wanted."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain

from keepmark.ir.arc.intrinsics import IMPRECISE, INTRINSICS, argument
from keepmark.ir.body import Block, Call, Constant, FlowGraph, Instruction, Value
from keepmark.ir.core.function import Function

STEPS_PER_INSTRUCTION = 30
STEPS_PER_FUNCTION = 100_000
NULL = Constant("null")
UNDEFINED = Constant("undef")


class TooComplex(Exception):
    """The function cannot be analysed. The message says why."""


class Draft:
    """The function as it would be. New instructions are made here, and belong to no block until `commit`."""

    def __init__(self, function: Function, is_limited: bool = True) -> None:
        self.function, self.body = function, function.body
        self.typed_pointers = function.module.has_typed_pointers
        self.replaced: dict[Value, Value] = {}
        self.removed: set[Instruction] = set()
        self.detached: set[Instruction] = set()
        """The calls that lose their `clang.arc.attachedcall` bundle."""
        self.edit_count = 0
        self._inserted: dict[Instruction, list[Instruction]] = {}  # by what they go before
        self._code: dict[Block, list[Instruction]] = {}
        self._edited: set[Block] = set()
        self._precise: set[Instruction] = set()
        self._deferred: list[Callable[[], object]] = []
        size = sum(len(block.instructions) for block in self.body.blocks)
        self._steps = STEPS_PER_FUNCTION + STEPS_PER_INSTRUCTION * size if is_limited else math.inf

    @cached_property
    def graph(self) -> FlowGraph:
        """No edit changes it."""
        return FlowGraph(self.body)

    @cached_property
    def has_stack_variables(self) -> bool:
        return self.function._has_frame()

    def spend(self, steps: int = 1) -> None:
        """Count work that could grow faster than the function does."""
        self._steps -= steps
        if self._steps < 0:
            raise TooComplex("too many objects are live across too many blocks")

    def code(self, block: Block) -> list[Instruction]:
        if block not in self._edited:
            return block.instructions
        if block not in self._code:
            self._code[block] = self._expanded(block.instructions)
        return self._code[block]

    def reachable_code(self) -> Iterator[Instruction]:
        return chain.from_iterable(map(self.code, self.graph.order))

    def _expanded(self, instructions: list[Instruction]) -> list[Instruction]:
        result = []
        for instruction in instructions:
            if instruction in self._inserted:
                result += self._expanded(self._inserted[instruction])
            if instruction not in self.removed:
                result.append(instruction)
        return result

    def value(self, value: Value) -> Value:
        """What a use of `value` will use."""
        passed = []
        while value in self.replaced:
            passed.append(value)
            value = self.replaced[value]
        self.replaced.update(dict.fromkeys(passed, value))
        return value

    def _touch(self, block: Block) -> None:
        self.edit_count += 1
        self._edited.add(block)
        self._code.pop(block, None)

    def remove(self, instruction: Instruction, result: Value | None = None) -> None:
        """Uses of its result get `result`, or by default the argument of what must then be an intrinsic."""
        self._touch(instruction.block)
        self.removed.add(instruction)
        if instruction.ref:
            self.replaced[instruction] = argument(instruction) if result is None else result

    def insert(self, new: list[Instruction], before: Instruction, first: bool = False) -> None:
        """`first` puts them ahead of what was inserted at the same place."""
        self._touch(before.block)
        others = self._inserted.get(before, [])
        self._inserted[before] = new + others if first else others + new
        for instruction in new:
            instruction.block = before.block

    def replace(self, old: Instruction, new: list[Instruction], result: Value | None = None) -> None:
        self.insert(new, old)
        self.remove(old, new[-1] if result is None and new[-1].ref else result)
        if result is None and new[-1].ref and old.name:
            new[-1].name = old.name

    def defer(self, change: Callable[[], object]) -> None:
        self._deferred.append(change)

    def is_precise(self, release: Instruction) -> bool:
        return release in self._precise or IMPRECISE not in release.metadata

    def make_precise(self, release: Instruction) -> None:
        self._precise.add(release)

    def call(self, name: str, model: Instruction, *arguments: tuple[str, Value]) -> list[Instruction]:
        """A call of an intrinsic, after any casts that it needs, with the place and funclet of `model`."""
        intrinsic = INTRINSICS[name]
        *casts, call = intrinsic.call(self.typed_pointers, arguments)
        self.defer(lambda: intrinsic.declare(self.function.module))
        return [*casts, placed_like(call, model)]

    def commit(self) -> None:
        for change in self._deferred:
            change()
        for release in self._precise:
            release.metadata.pop(IMPRECISE, None)
        changed = (each for block in self._edited for each in block.instructions)
        self.body.splice(
            {
                each: self._expanded([each])
                for each in changed
                if each in self.removed or each in self._inserted
            }
        )
        if self.replaced:
            self.body.replace_uses({old: self.value(old) for old in list(self.replaced)})


def placed_like(new: Instruction, model: Instruction) -> Instruction:
    new._position = model._position
    if location := model.metadata.get("dbg"):
        new.metadata["dbg"] = location
    if isinstance(new, Call) and isinstance(model, Call) and (funclet := model.bundle("funclet")):
        new.bundles = (funclet,)
    return new
