"""What runs just before and after an instruction, which the return-value handshake depends on."""

from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import argument, intrinsic_of
from keepmark.ir.body import Block, Call, Instruction


class Neighbours:
    """Of the draft as it was when this was made. Jumps and codeless instructions are passed over."""

    def __init__(self, identity: Identity) -> None:
        self._identity, self._graph = identity, identity.draft.graph
        self._blocks: dict[Block, list[Instruction]] = {}
        self._places: dict[Instruction, int] = {}

    def _code(self, block: Block) -> list[Instruction]:
        if block not in self._blocks:
            code = self._blocks[block] = self._identity.draft.code(block)
            self._places.update(zip(code, range(len(code)), strict=True))
        return self._blocks[block]

    def _counts(self, instruction: Instruction) -> bool:
        if instruction.opcode == "br":
            return len(instruction.operands) > 1
        identity = self._identity
        identity.draft.spend()
        return instruction not in identity.draft.removed and not identity.environment.is_codeless(instruction)

    def _is_computation(self, instruction: Instruction) -> bool:
        if instruction.is_terminator or self._identity.environment.effects(instruction).releases:
            return False
        if isinstance(instruction, Call):
            return instruction.callee.value.ref.startswith("@llvm.") and not intrinsic_of(instruction)
        return True

    def before(self, instruction: Instruction) -> Instruction | None:
        block = instruction.block
        code, end = self._code(block), self._places[instruction]
        while True:
            for index in range(end - 1, -1, -1):
                if self._counts(code[index]):
                    return code[index]
            if len(self._graph.predecessors[block]) != 1:
                return None
            [block] = self._graph.predecessors[block]
            code = self._code(block)
            end = len(code)

    def after(self, instruction: Instruction, past_computation: bool = False) -> Instruction | None:
        """`past_computation` also passes over what neither calls the program nor synchronises."""
        block = instruction.block
        code, start = self._code(block), self._places[instruction] + 1
        while True:
            for index in range(start, len(code)):
                if self._counts(code[index]) and not (past_computation and self._is_computation(code[index])):
                    return code[index]
            if len(self._graph.successors[block]) != 1:
                return None
            [block] = self._graph.successors[block]
            if len(self._graph.predecessors[block]) != 1:
                return None
            code, start = self._code(block), 0

    def producer(self, claim: Instruction) -> Call | None:
        """The call that has only just returned the argument of `claim`."""
        call, root = self.before(claim), self._identity.root
        if isinstance(call, Call) and not intrinsic_of(call) and root(call) == root(argument(claim)):
            return call
        return None
