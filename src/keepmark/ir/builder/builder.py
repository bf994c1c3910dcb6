"""A point in a function, and the instructions that can be put there."""

from collections import Counter
from copy import copy
from itertools import takewhile
from typing import Self

from keepmark.ir.body import Block, Call, Constant, Instruction, Local, Operand, Value, build
from keepmark.ir.body.words import PADS
from keepmark.ir.builder.alignment import stated_alignment
from keepmark.ir.builder.exceptions import catch_unwinding, tail_call_before
from keepmark.ir.builder.operands import Given, convert, double_type, int_width, promoted_type
from keepmark.ir.core.abi import call_text, passed_types
from keepmark.ir.core.effects import Change, note_change
from keepmark.ir.core.function import Function
from keepmark.ir.core.typed_pointers import add_casts, respell
from keepmark.ir.core.types import Types
from keepmark.ir.core.values import Global, Variable
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.syntax.keywords import is_pointer_type, words
from keepmark.ir.syntax.references import globals_in

_REPLACEABLE = words("br switch indirectbr ret resume unreachable")
_WITH_EFFECTS = words("call invoke callbr load store atomicrmw cmpxchg fence va_arg ptrtoint")


class Builder:
    """Puts instructions at a point in a function. It starts at the entry, after any `alloca`."""

    __slots__ = ("_body", "_function", "_location", "_module", "_next", "_placed")

    def __init__(self, function: Function) -> None:
        self._module: Module = function.module
        self._module._resolve(function)
        if "naked" in function.attributes:
            raise IRError(
                f"{function.ref} is naked: it has no frame, and new code would clobber its registers"
            )
        self._function, self._body = function, function.body
        self._placed: set[Instruction] = set()
        self._body._adopt_strays()
        self.at_start(self._body.blocks[0])

    # Moving

    def before(self, instruction: Instruction) -> Self:
        self._check(instruction)
        if instruction.opcode == "phi" or instruction.opcode in PADS:
            raise IRError(f"nothing can go before `{instruction}`, which must start its block")
        if call := tail_call_before(instruction):
            raise IRError(f"nothing can go between `{call}` and its `ret`")
        self._next = instruction
        self._location = instruction.metadata.get("dbg") or self._body._location(instruction.block)
        return self

    def after(self, instruction: Instruction) -> Self:
        """After an `invoke`, this is a new block on the edge that it returns by."""
        instructions = self._check(instruction).instructions
        if instruction.opcode == "invoke":
            self.at_start(self._body.split_edge(instruction.block, instruction.block.successors[0]))
        elif instruction.is_terminator:
            raise IRError(f"nothing can go after `{instruction}`, which ends its block")
        elif instruction.opcode == "phi":
            self.at_start(instruction.block)
        else:
            self.before(instructions[instructions.index(instruction) + 1])
        self._location = instruction.metadata.get("dbg") or self._location
        return self

    def at_start(self, block: Block) -> Self:
        """After the block's phis and its pad, or the entry's `alloca`s."""
        if block is not self._body.blocks[0]:
            skipped = ("phi", "landingpad", "catchpad", "cleanuppad")
            return self.before(next(each for each in block.instructions if each.opcode not in skipped))
        # An alloca that a split moved out of the entry would take its space at run time.
        leading = takewhile(lambda each: each.opcode == "alloca" or _is_debug_only(each), block.instructions)
        last = max((index for index, each in enumerate(leading) if each.opcode == "alloca"), default=-1)
        self.before(block.instructions[last + 1])
        self._location = self._body._location(block)  # the first instruction may come from an inlined call
        return self

    def at_end(self, block: Block) -> Self:
        """Before the block's terminator, or before a tail call that must stay with it."""
        return self.before(tail_call_before(block.terminator) or block.terminator)

    def exits(self, *, exceptions: bool = True) -> list[Self]:
        """A builder at each way out. For `exceptions`, calls that may throw become invokes of a cleanup."""
        # LLVM copies a coroutine's cleanups into the function that resumes it, which has no entry of ours.
        is_coroutine = "llvm.coro.begin" in self._function.references()
        exceptions = exceptions and "nounwind" not in self._function.attributes and not is_coroutine
        if exceptions:
            catch_unwinding(self._module, self._function, self._prologue())
        ways = ("ret", "resume") if exceptions else ("ret",)
        return [copy(self).at_end(block) for block in self._body.blocks if block.terminator.opcode in ways]

    def _prologue(self) -> set[Instruction]:
        """The calls that this builder put ahead of the function's own. The exits may use their results."""
        entry = (each for each in self._body.blocks[0].instructions if isinstance(each, Call))
        if self._placed.issuperset(self._body.calls()):  # It has built the whole function.
            return set()
        return set(takewhile(lambda each: each in self._placed or _is_debug_only(each), entry))

    def _check(self, instruction: Instruction) -> Block:
        block = instruction._home
        if not block or block._body is not self._body or instruction not in block.instructions:
            raise IRError(f"`{instruction}` is not in {self._function.ref}")
        return block

    # Blocks and uses

    def add_block(self, hint: str = "block") -> Block:
        """A new block after this one. It ends in `unreachable` until it is given another terminator."""
        end = self._located(build("unreachable"))
        return self._body.add_block(hint, [end], after=self._check(self._next))

    def split(self, hint: str = "rest") -> Block:
        """Move all after this point to a new block, and return it. The builder stays, before a `br` to it."""
        block = self._check(self._next)
        rest = self._body._split_block(self._next, hint)
        self._next = self._located(build("br label %rest", rest=rest))
        self._body._adopt(self._next, block)
        block.instructions.append(self._next)
        return rest

    def replace_uses(self, old: Local, new: Given) -> None:
        """Make the function use `new` for `old`, but for the instructions that `new` is computed by."""
        value = convert(self._module, new, type_ := self._module.type_of(old))
        if isinstance(value, Local) and is_pointer_type(type_) and self._module.type_of(value) != type_:
            value = self.cast("bitcast", value, type_)
        exempt, pending = set[Value](), [value]
        while pending:
            if isinstance(each := pending.pop(), Instruction) and each not in exempt and each._position < 0:
                exempt.add(each)
                pending += [operand.value for operand in each.operands if each is not old]
        for user, operand in self._body.uses().get(old, ()):
            if user not in exempt and user is not value:
                operand.value = value
        note_change(self._function, Change.RESULT)

    # Instructions

    def insert(self, text: str, /, **values: Given) -> Instruction:
        """Any instruction, in which `%x` stands for the value passed as `x`."""
        dialect = self._module._dialect
        dialect.check_words(text)
        for name in globals_in(text):
            self._module._resolve(name)
        stand_ins = {
            name: each if isinstance(each, Block) else Constant(f"%{name}") for name, each in values.items()
        }
        instruction = build(text, **stand_ins)
        self._check_place(instruction)
        callee = instruction.callee if isinstance(instruction, Call) else None
        for operand in instruction.operands:
            if isinstance(operand.value, Constant) and operand.value[0] == "%" and operand.type != "metadata":
                given = values[operand.value[1:]]
                wanted = promoted_type(self._module, given) if operand is callee else operand.type
                operand.value, operand._spelling = convert(self._module, given, wanted), None
        if instruction.ref:  # with a name, it leaves the numbers of other values as they are
            instruction.name = self._body.fresh_name(instruction.name or instruction.opcode)
        if dialect.lacks_ptr:
            respell(self._module, instruction)
        self._place(instruction)
        if dialect.lacks_ptr:
            add_casts(self._function, [instruction])
        self._note_effects(instruction)
        return instruction

    def call(self, callee: Function, *arguments: Given) -> Call:
        """A direct call, with the callee's calling convention and the attributes that its ABI needs."""
        if not isinstance(self._module._resolve(callee), Function):
            raise IRError(f"{callee.ref} is not a function: call it with `insert`")
        parameters = callee.parameters
        if len(arguments) < len(parameters) or (len(arguments) > len(parameters) and not callee.is_variadic):
            raise IRError(
                f"{callee.ref} is of type {callee.value_type}, but was given {len(arguments)} arguments"
            )
        arguments = (*arguments[: len(parameters)], *self._promoted(arguments[len(parameters) :]))
        types = passed_types(callee)
        types += [promoted_type(self._module, each) for each in arguments[len(parameters) :]]
        text = call_text(callee, [f"{type_} %a{index}" for index, type_ in enumerate(types)])
        values = {f"a{index}": each for index, each in enumerate(arguments)}
        call = self.insert(text, **values)
        assert isinstance(call, Call)
        return call

    def load(self, type_: str, pointer: Value | Operand | Global) -> Instruction:
        return self.insert(f"load {type_}, {self._access(pointer)}", pointer=pointer)

    def store(self, value: Given, pointer: Value | Operand | Global) -> Instruction:
        """A number takes the type of the variable, `alloca` or member that `pointer` leads to."""
        if isinstance(pointer, Variable) and pointer.is_constant:
            raise IRError(f"{pointer.ref} is constant, so LLVM would drop a store to it")
        types = Types(self._module)
        type_ = (isinstance(value, int | float | bytes) and types.pointee(pointer)) or types.of(value)
        return self.insert(f"store {type_} %value, {self._access(pointer)}", value=value, pointer=pointer)

    def binary(self, operator: str, left: Given, right: Given) -> Instruction:
        """`operator` is as in IR, with any flags: `add`, `mul nsw`, `icmp ult`."""
        types = Types(self._module)
        type_ = types.find(left) or types.of(right)
        return self.insert(f"{operator} {type_} %left, %right", left=left, right=right)

    def cast(self, operator: str, value: Given, type_: str) -> Instruction:
        """For `inttoptr`, a number is an address."""
        given = "i64" if operator == "inttoptr" and isinstance(value, int) else Types(self._module).of(value)
        return self.insert(f"{operator} {given} %value to {type_}", value=value)

    def branch(self, target: Block) -> Instruction:
        return self.insert("br label %target", target=target)

    def branch_if(self, condition: Given, then: Block, otherwise: Block) -> Instruction:
        return self.insert("br i1 %c, label %t, label %o", c=condition, t=then, o=otherwise)

    def ret(self, value: Given | None = None) -> Instruction:
        """A function that returns nothing takes None, or a call that returns nothing."""
        type_ = self._function.return_type
        if type_ == "void" and (value is None or Types(self._module).find(value) == "void"):
            return self.insert("ret void")
        if value is None or type_ == "void":
            raise IRError(f"{self._function.ref} returns {type_}, not {value!r}")
        return self.insert(f"ret {type_} %value", value=value)

    def _promoted(self, arguments: tuple[Given, ...]) -> list[Given]:
        """Variadic arguments, widened as C widens them, since that is how their callee reads them."""
        types, width = [promoted_type(self._module, each) for each in arguments], int_width(self._module)
        if narrow := next((each for each in types if each in ("i8", "i16") and each != f"i{width}"), None):
            raise IRError(
                f"a variadic argument cannot be an {narrow}: `cast` it to i{width} with sext or zext"
            )
        casts = {"i1": ("zext", f"i{width}")}
        if double_type(self._module) == "double":
            casts["float"] = "fpext", "double"
        return [
            self.cast(casts[type_][0], each, casts[type_][1]) if type_ in casts else each
            for each, type_ in zip(arguments, types, strict=True)
        ]

    def _access(self, pointer: Value | Operand | Global) -> str:
        """The end of a load or a store."""
        if not is_pointer_type(type_ := self._module.type_of(pointer)):
            raise IRError(f"expected a pointer, but {pointer!r} is of type {type_}")
        alignment = stated_alignment(self._module, pointer, self._next)
        return f"{type_} %pointer" + (f", align {alignment}" if alignment else "")

    def _located(self, instruction: Instruction) -> Instruction:
        if self._location and not instruction.is_debug_record:
            instruction.metadata.setdefault("dbg", self._location)
        return instruction

    def _check_place(self, instruction: Instruction) -> None:
        self._check(old := self._next)
        if instruction.is_terminator and old.opcode not in _REPLACEABLE:
            raise IRError(f"`{instruction.opcode}` cannot take the place of `{old}`: split the block first")

    def _place(self, instruction: Instruction) -> None:
        """A terminator takes the place of the block's own, and a phi goes with the others."""
        block = self._next.block
        self._placed.add(instruction)
        self._body._adopt(self._located(instruction), block)
        if instruction.is_terminator:
            losing = set(block.successors)
            self._body.splice({self._next: [instruction]})
            self._next = instruction
            _mend_phis(block, losing)
        elif instruction.opcode == "phi" or instruction.opcode in PADS:
            block.instructions.insert(len(block.phis), instruction)
        else:
            block.instructions.insert(block.instructions.index(self._next), instruction)

    def _note_effects(self, instruction: Instruction) -> None:
        self._module._uses_changed = True
        takes_pointer = any(
            isinstance(each.value, Local) and is_pointer_type(each.type) for each in instruction.operands
        )
        if instruction.is_terminator:  # It may leave early, with another result and with less done.
            note_change(self._function, Change.RESULT)
        elif instruction.opcode in _WITH_EFFECTS:
            note_change(self._function, Change.POINTERS if takes_pointer else Change.EFFECTS)


def _is_debug_only(instruction: Instruction) -> bool:
    callee = instruction.callee_name if isinstance(instruction, Call) else None
    return instruction.is_debug_record or (callee or "").startswith("llvm.dbg.")


def _mend_phis(block: Block, former_successors: set[Block]) -> None:
    """A phi needs one entry for each edge from `block`."""
    edges = Counter(block.successors)
    for successor in former_successors:
        for phi in successor.phis:
            own = [pair for pair in phi.incoming if pair[1] is block]
            if len(own) != edges[successor]:
                others = [pair for pair in phi.incoming if pair[1] is not block]
                phi.incoming = others + own[:1] * edges[successor]
