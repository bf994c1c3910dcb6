"""From machine code to operations, by way of Ghidra's SLEIGH descriptions and their p-code.

P-code names bytes of a register file, so that `w0` and `x0` overlap. Here every operand is a whole register,
and a use of a part is an explicit EXTRACT or INSERT.
"""

import weakref
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, TypeAlias

import pypcode

from keepmark.machine.instructions import Do, Op, Operand
from keepmark.machine.values import operation

UNDECODED = (pypcode.BadDataError, pypcode.UnimplError, pypcode.LowlevelError, pypcode.DecoderError)
EXITS = {
    "BRANCH": Do.JUMP,
    "CBRANCH": Do.JUMP,
    "BRANCHIND": Do.JUMP,
    "CALL": Do.CALL,
    "CALLIND": Do.CALL,
    "RETURN": Do.RETURN,
}
# The descriptions use these registers only to hand values from one part of an instruction to another.
SCRATCH = ("$", "tmp", "shift_carry", "mult_addr", "ISAModeSwitch")
# Where AVR's toolchain puts the data memory in an ELF file, which has one space of addresses.
AVR_DATA = 0x800000
COMPUTE, LOAD, STORE, SKIP, JUMP, CALL, RETURN, SPECIAL = Do
Node: TypeAlias = tuple[str, int, int]  # a space, an offset and a size, which p-code calls a varnode


class Lifter:
    def __init__(self, language: str, **modes: int) -> None:
        context = pypcode.Context(language)
        # pypcode complains of any context that outlives Python, as one in a cycle may.
        self._held = [context]
        weakref.finalize(self, self._held.clear)
        for name, value in modes.items():
            context.setVariableDefault(name, value)
        registers = {_node(node): name for name, node in context.registers.items()}
        # AVR's registers lie in its data memory, and are used in pairs that are best kept as single bytes.
        self.mapped = {
            at: name for (space, at, size), name in registers.items() if (space, size) == ("mem", 1)
        }
        self._wholes: list[tuple[Node, str]] = []
        for node in sorted(registers, key=lambda each: (*each[:2], -each[2])):
            if node[0] != "mem" and not (self._wholes and _holds(self._wholes[-1][0], node)):
                self._wholes.append((node, registers[node]))
        self._starts = [node[:2] for node, _ in self._wholes]
        self.names = {node: name for node, name in self._wholes if name != "zero"}

    def lift(self, code: bytes, address: int) -> tuple[int, list[Op]] | None:
        """The size and the operations of the first instruction, or None if SLEIGH does not know it.

        An instruction that makes the next ones conditional, as Thumb's IT does, must be lifted before them.
        """
        try:
            mark, *ops = self._held[0].translate(code, address, max_instructions=1).ops
        except (*UNDECODED, ValueError):
            return None
        return mark.inputs[0].size, _Lowering(self, ops).ops

    def whole(self, node: Node) -> tuple[Node, str] | None:
        """The widest register that holds some bytes, or None if they are memory."""
        found = self._wholes[bisect_right(self._starts, node[:2]) - 1]
        if _holds(found[0], node):
            return found
        return None if node[0] in ("ram", "mem") else (node, f"{node[0]}{node[1]:x}")


def _node(varnode: Any) -> Node:
    return varnode.space.name, varnode.offset, varnode.size


def _holds(whole: Node, part: Node) -> bool:
    return whole[0] == part[0] and 0 <= part[1] - whole[1] <= whole[2] - part[2]


class _Lowering:
    """The operations of one instruction."""

    def __init__(self, lifter: Lifter, pcode: Sequence[Any]) -> None:
        self._lifter, self._count, self._has_skips = lifter, 0, False
        self._temporaries: list[tuple[Node, str]] = []
        self.ops: list[Op] = []
        starts = []
        for index, each in enumerate(pcode):
            starts.append(len(self.ops))
            self._lower(each, index)
        starts.append(len(self.ops))
        self._drop_unused(starts)

    def _lower(self, pcode: Any, index: int) -> None:
        name, output = pcode.opcode._name_, pcode.output  # An enum's `name` is several times slower.
        inputs, result = list(map(_node, pcode.inputs)), output and _node(output)
        space, offset, size = first = inputs[0]
        if name in EXITS:
            condition = self._read(inputs[1]) if name == "CBRANCH" else 1
            if name in ("BRANCH", "CBRANCH") and space == "const":
                sign, self._has_skips = 1 << 8 * size - 1, True
                self.ops.append(Op(SKIP, "", condition, 0, index + (offset ^ sign) - sign))
            else:
                is_direct = name in ("BRANCH", "CBRANCH", "CALL")
                self.ops.append(Op(EXITS[name], "", offset if is_direct else self._read(first), condition))
        elif name in ("LOAD", "STORE"):
            self._access(pcode.inputs[0].getSpaceFromConst().name, inputs, result)
        elif name == "CALLOTHER":
            a, b = [*map(self._read, inputs[1:3]), 0, 0][:2]
            self._write(result, SPECIAL, a, b, pcode.inputs[0].getUserDefinedOpName())
        elif name == "SUBPIECE":
            how = operation("EXTRACT", size, result[2], 8 * inputs[1][1])
            self._write(result, COMPUTE, self._read(first), 0, how)
        else:
            how = operation(name, size, result[2])
            a, b = self._read(first), self._read(inputs[1]) if len(inputs) > 1 else 0
            self._write(result, COMPUTE if how else SPECIAL, a, b, how or name)

    def _access(self, space: str, inputs: list[Node], result: Node | None) -> None:
        if space == "code":  # AVR's description loads this only to show a reference.
            return
        address = self._read(inputs[1])
        if space == "mem":
            address = self._compute("INT_ADD", 4, 4, address, AVR_DATA)
        if result:
            self._write(result, LOAD, address, 0, result[2])
        else:
            self.ops.append(Op(STORE, "", address, self._read(inputs[2]), inputs[2][2]))

    def _read(self, node: Node) -> Operand:
        space, offset, size = node
        if space == "const":
            return offset & (1 << 8 * size) - 1
        if name := self._lifter.names.get(node):
            return name
        if space == "mem" and offset in self._lifter.mapped:
            value: Operand = self._lifter.mapped[offset]
            for at in range(1, size):
                value = self._compute("INSERT", 1, at + 1, self._lifter.mapped[offset + at], value, 8 * at)
            return value
        if not (found := self._whole(node)):
            self.ops.append(Op(LOAD, loaded := self._temporary(), _address(node), 0, size))
            return loaded
        whole, name = found
        if name == "zero":
            return 0
        shift = 8 * (offset - whole[1])
        return name if whole == node else self._compute("EXTRACT", whole[2], size, name, 0, shift)

    def _write(self, node: Node | None, do: Do, a: Operand, b: Operand, detail: Any) -> None:
        if not node or node in self._lifter.names:
            self.ops.append(Op(do, self._lifter.names[node] if node else "", a, b, detail))
            return
        (space, offset, size), found, mapped = node, self._whole(node), self._lifter.mapped
        is_mapped = space == "mem" and offset in mapped
        if (found and found[0] == node) or (is_mapped and size == 1):
            self.ops.append(Op(do, found[1] if found else mapped[offset], a, b, detail))
            return
        self.ops.append(Op(do, value := self._temporary(), a, b, detail))
        if found:
            whole, name = found
            how = operation("INSERT", size, whole[2], 8 * (offset - whole[1]))
            self.ops.append(Op(COMPUTE, name, value, name, how))
        elif is_mapped:
            for at in range(size):
                how = operation("EXTRACT", size, 1, 8 * at)
                self.ops.append(Op(COMPUTE, mapped[offset + at], value, 0, how))
        else:
            self.ops.append(Op(STORE, "", _address(node), value, size))

    def _whole(self, node: Node) -> tuple[Node, str] | None:
        if node[0] != "unique":
            return self._lifter.whole(node)
        for found in reversed(self._temporaries):
            if found[0] == node or _holds(found[0], node):
                return found
        self._temporaries.append((node, self._temporary()))
        return self._temporaries[-1]

    def _temporary(self) -> str:
        self._count += 1
        return f"${self._count}"

    def _compute(self, name: str, size: int, result_size: int, a: Operand, b: Operand, shift: int = 0) -> str:
        self.ops.append(
            Op(COMPUTE, out := self._temporary(), a, b, operation(name, size, result_size, shift))
        )
        return out

    def _drop_unused(self, starts: list[int]) -> None:
        """Most Arm instructions work out flags that they then do not set."""
        ops, has_loop = self.ops, False
        if self._has_skips:
            ops = [op._replace(detail=starts[op.detail]) if op.do is SKIP else op for op in ops]
            has_loop = any(op.do is SKIP and op.detail <= index for index, op in enumerate(ops))
        used: set[Operand] = set()
        kept = []
        for index in reversed(range(len(ops))):
            do, out, a, b, detail = ops[index]
            is_unused = do is COMPUTE and out not in used and out.startswith(SCRATCH) and not has_loop
            if not is_unused and not (do is SPECIAL and detail == "setISAMode"):
                used.add(a)
                used.add(b)
                kept.append(index)
        kept.reverse()
        self.ops = [
            op._replace(detail=bisect_right(kept, op.detail - 1)) if op.do is SKIP else op
            for op in map(ops.__getitem__, kept)
        ]


def _address(node: Node) -> int:
    return node[1] + AVR_DATA * (node[0] == "mem")
