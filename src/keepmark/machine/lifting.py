"""From machine code to operations, by way of Ghidra's SLEIGH descriptions and their p-code.

P-code names bytes of a register file, so that `w0` and `x0` overlap. Here every operand is a whole register,
and a use of a part is an explicit EXTRACT or INSERT.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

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


class Node(NamedTuple):
    """What p-code calls a varnode."""

    space: str
    offset: int
    size: int


class Lifter:
    def __init__(self, language: str, **modes: int) -> None:
        self._context = pypcode.Context(language)
        for name, value in modes.items():
            self._context.setVariableDefault(name, value)
        registers = {_node(node): name for name, node in self._context.registers.items()}
        # AVR's registers lie in its data memory, and are used in pairs that are best kept as single bytes.
        self.mapped = {
            node.offset: name for node, name in registers.items() if node.space == "mem" and node.size == 1
        }
        self._wholes: list[tuple[Node, str]] = []
        for node in sorted(registers, key=lambda each: (each.space, each.offset, -each.size)):
            if node.space != "mem" and not (self._wholes and _holds(self._wholes[-1][0], node)):
                self._wholes.append((node, registers[node]))
        self._starts = [node[:2] for node, _ in self._wholes]

    def lift(self, code: bytes, address: int) -> tuple[int, list[Op]] | None:
        """The size and the operations of the first instruction, or None if SLEIGH does not know it.

        An instruction that makes the next ones conditional, as Thumb's IT does, must be lifted before them.
        """
        try:
            mark, *ops = self._context.translate(code, address, max_instructions=1).ops
        except (*UNDECODED, ValueError):
            return None
        return mark.inputs[0].size, _Lowering(self, ops).ops

    def whole(self, node: Node) -> tuple[Node, str] | None:
        """The widest register that holds some bytes, or None if they are memory."""
        found = self._wholes[bisect_right(self._starts, node[:2]) - 1]
        if _holds(found[0], node):
            return found
        return None if node.space in ("ram", "mem") else (node, f"{node.space}{node.offset:x}")


def _node(varnode: Any) -> Node:
    return Node(varnode.space.name, varnode.offset, varnode.size)


def _holds(whole: Node, part: Node) -> bool:
    return whole.space == part.space and 0 <= part.offset - whole.offset <= whole.size - part.size


class _Lowering:
    """The operations of one instruction."""

    def __init__(self, lifter: Lifter, pcode: Sequence[Any]) -> None:
        self._lifter, self._count = lifter, 0
        self._temporaries: list[tuple[Node, str]] = []
        self.ops: list[Op] = []
        starts = []
        for index, each in enumerate(pcode):
            starts.append(len(self.ops))
            self._lower(each, index)
        starts.append(len(self.ops))
        self._drop_unused(starts)

    def _lower(self, pcode: Any, index: int) -> None:
        name, output = pcode.opcode.name, pcode.output
        inputs, result = list(map(_node, pcode.inputs)), output and _node(output)
        if name in EXITS:
            condition = self._read(inputs[1]) if name == "CBRANCH" else 1
            target = inputs[0]
            if name in ("BRANCH", "CBRANCH") and target.space == "const":
                sign = 1 << 8 * target.size - 1
                self.ops.append(Op(Do.SKIP, "", condition, 0, index + (target.offset ^ sign) - sign))
            else:
                is_direct = name in ("BRANCH", "CBRANCH", "CALL")
                self.ops.append(
                    Op(EXITS[name], "", target.offset if is_direct else self._read(target), condition)
                )
        elif name in ("LOAD", "STORE"):
            self._access(pcode.inputs[0].getSpaceFromConst().name, inputs, result)
        elif name == "CALLOTHER":
            a, b = [*map(self._read, inputs[1:3]), 0, 0][:2]
            self._write(result, Op(Do.SPECIAL, "", a, b, pcode.inputs[0].getUserDefinedOpName()))
        elif name == "SUBPIECE":
            how = operation("EXTRACT", inputs[0].size, result.size, 8 * inputs[1].offset)
            self._write(result, Op(Do.COMPUTE, "", self._read(inputs[0]), 0, how))
        else:
            how = operation(name, inputs[0].size, result.size)
            a, b = [*map(self._read, inputs), 0][:2]
            self._write(result, Op(Do.COMPUTE if how else Do.SPECIAL, "", a, b, how or name))

    def _access(self, space: str, inputs: list[Node], result: Node | None) -> None:
        if space == "code":  # AVR's description loads this only to show a reference.
            return
        address = self._read(inputs[1])
        if space == "mem":
            address = self._compute("INT_ADD", 4, 4, address, AVR_DATA)
        if result:
            self._write(result, Op(Do.LOAD, "", address, 0, result.size))
        else:
            self.ops.append(Op(Do.STORE, "", address, self._read(inputs[2]), inputs[2].size))

    def _read(self, node: Node) -> Operand:
        if node.space == "const":
            return node.offset & (1 << 8 * node.size) - 1
        if node.space == "mem" and node.offset in self._lifter.mapped:
            value: Operand = self._lifter.mapped[node.offset]
            for at in range(1, node.size):
                value = self._compute(
                    "INSERT", 1, at + 1, self._lifter.mapped[node.offset + at], value, 8 * at
                )
            return value
        if not (found := self._whole(node)):
            self.ops.append(Op(Do.LOAD, loaded := self._temporary(), _address(node), 0, node.size))
            return loaded
        whole, name = found
        if name == "zero":
            return 0
        shift = 8 * (node.offset - whole.offset)
        return name if whole == node else self._compute("EXTRACT", whole.size, node.size, name, 0, shift)

    def _write(self, node: Node | None, op: Op) -> None:
        found = node and self._whole(node)
        if not node or (found and found[0] == node):
            self.ops.append(op._replace(out=found[1] if found else ""))
            return
        self.ops.append(op._replace(out=(value := self._temporary())))
        if found:
            whole, name = found
            how = operation("INSERT", node.size, whole.size, 8 * (node.offset - whole.offset))
            self.ops.append(Op(Do.COMPUTE, name, value, name, how))
        elif node.space != "mem" or node.offset not in self._lifter.mapped:
            self.ops.append(Op(Do.STORE, "", _address(node), value, node.size))
        elif node.size == 1:
            self.ops[-1] = op._replace(out=self._lifter.mapped[node.offset])
        else:
            for at in range(node.size):
                how = operation("EXTRACT", node.size, 1, 8 * at)
                self.ops.append(Op(Do.COMPUTE, self._lifter.mapped[node.offset + at], value, 0, how))

    def _whole(self, node: Node) -> tuple[Node, str] | None:
        if node.space != "unique":
            return self._lifter.whole(node)
        for found in reversed(self._temporaries):
            if _holds(found[0], node):
                return found
        self._temporaries.append((node, self._temporary()))
        return self._temporaries[-1]

    def _temporary(self) -> str:
        self._count += 1
        return f"${self._count}"

    def _compute(self, name: str, size: int, result_size: int, a: Operand, b: Operand, shift: int = 0) -> str:
        self.ops.append(
            Op(Do.COMPUTE, out := self._temporary(), a, b, operation(name, size, result_size, shift))
        )
        return out

    def _drop_unused(self, starts: list[int]) -> None:
        """Most Arm instructions work out flags that they then do not set."""
        ops = [op._replace(detail=starts[op.detail]) if op.do is Do.SKIP else op for op in self.ops]
        has_loop = any(op.do is Do.SKIP and op.detail <= index for index, op in enumerate(ops))
        used: set[Operand] = set()
        kept = []
        for index in reversed(range(len(ops))):
            do, out, a, b, detail = ops[index]
            is_unused = do is Do.COMPUTE and out.startswith(SCRATCH) and out not in used and not has_loop
            if not is_unused and not (do is Do.SPECIAL and detail == "setISAMode"):
                used.update((a, b))
                kept.append(index)
        kept.reverse()
        self.ops = [
            op._replace(detail=bisect_right(kept, op.detail - 1)) if op.do is Do.SKIP else op
            for op in map(ops.__getitem__, kept)
        ]


def _address(node: Node) -> int:
    return node.offset + AVR_DATA * (node.space == "mem")
