"""The one kind of pair whose removal can shorten an object's life: the kind that `clang -O2` removes too.

A program that works with `clang -O2` cannot depend on such a pair. The conditions are a subset of those of
LLVM's ObjCARCOpts.cpp and PtrState.cpp. They are tested on the function as it came, which is what LLVM sees.
"""

from collections.abc import Sequence
from functools import cached_property

from keepmark.ir.arc.identity import Identity, is_pointer
from keepmark.ir.arc.intrinsics import Kind, argument, kind_of
from keepmark.ir.arc.regions import Region
from keepmark.ir.body import Block, Call, Constant, Instruction, Operand, Value

MAX_STEPS = 200
"""How many instructions of one pair are looked at."""
MAX_PATHS = 2**24
"""LLVM counts a function's paths in 32 bits, and removes nothing where that overflows."""

_POOLS = (Kind.POOL_PUSH, Kind.POOL_POP)
_NEVER_RELEASE = (Kind.RETAIN, Kind.RETAIN_RV, Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.USE, Kind.NOTE)
_COPIES = ("bitcast", "getelementptr", "phi", "select")


class EarlyRelease:
    def __init__(self, identity: Identity) -> None:
        self._identity, self._draft, self._environment = identity, identity.draft, identity.environment

    def is_allowed(self, region: Region) -> bool:
        retains = [each.opener for each in region if each.opener]
        releases = {each.closer for each in region if each.closer}
        root = region[0].root
        if len(retains) != 1 or retains[0] not in self._places or any(each.root != root for each in region):
            return False
        if any(map(self._draft.is_precise, releases)) or self._has_too_many_paths:
            return False
        paths = self._paths(retains[0], releases)
        return {path[-1] for path in paths} == releases and all(self._is_quiet(path, root) for path in paths)

    @cached_property
    def _places(self) -> dict[Instruction, int]:
        return {each: at for block in self._draft.graph.order for at, each in enumerate(block.instructions)}

    @cached_property
    def _has_too_many_paths(self) -> bool:
        graph = self._draft.graph
        paths: dict[Block, int] = {}
        for block in graph.order:
            paths[block] = min(sum(paths.get(each, 0) for each in graph.predecessors[block]) or 1, MAX_PATHS)
        return sum(paths.values()) >= MAX_PATHS

    def _paths(self, retain: Instruction, releases: set[Instruction]) -> list[list[Instruction]]:
        """From the retain to a release. Empty if there are over two: LLVM gives up on a second merge."""
        graph, paths = self._draft.graph, list[list[Instruction]]()
        edges: set[tuple[Block, Block]] = set()
        work = [(retain.block, self._places[retain] + 1, list[Instruction]())]
        for block, start, path in work:
            for instruction in block.instructions[start : start + MAX_STEPS]:
                path.append(instruction)
                if instruction in releases:
                    paths.append(path)
                    break
            else:
                following = graph.successors[block]
                is_forward = following and all(graph.rank[each] > graph.rank[block] for each in following)
                if not is_forward or len(path) >= MAX_STEPS or len(following) > 2:
                    return []
                edges.update((block, each) for each in following)
                work += [(each, 0, path.copy()) for each in following]
            if len(work) > 8 or len(paths) > 2:
                return []
        is_closed = all((other, block) in edges for _, block in edges for other in graph.predecessors[block])
        return paths if is_closed else []

    def _is_quiet(self, path: list[Instruction], root: Value) -> bool:
        """After the first call, nothing touches a pointer: LLVM takes almost any for the object."""
        has_called = is_lent = False
        for instruction in path[:-1]:
            kind = kind_of(instruction)
            if kind in (Kind.RETAIN, Kind.RELEASE) and instruction in self._draft.removed:
                if self._identity.root(argument(instruction)) == root:
                    continue
            elif kind is None and self._environment.is_codeless(instruction):
                continue
            if kind in _POOLS or (has_called and any(map(self._may_be_object, _used(instruction)))):
                return False
            if not isinstance(instruction, Call):
                is_lent |= instruction.opcode != "icmp" and root in self._roots(instruction.operands)
            elif kind not in _NEVER_RELEASE:
                # A pointer into the object, or a copy in memory, is not a reference that a callee can retain.
                if (is_lent and kind is not Kind.RELEASE) or not self._is_trusted(instruction, root):
                    return False
                has_called = True
            has_called |= self._environment.effects(instruction).releases
        return True

    def _roots(self, operands: Sequence[Operand]) -> list[Value]:
        return [self._identity.root(each.value) for each in operands]

    def _may_be_object(self, operand: Operand) -> bool:
        value = operand.value
        is_variable = isinstance(value, Instruction) and value.opcode == "alloca"
        return is_pointer(operand.type) and not (is_variable or isinstance(value, Constant))

    def _is_trusted(self, call: Call, root: Value) -> bool:
        """`clang -O2` cannot have inlined the callee, and it is not known to need our reference."""
        callee = self._environment.function(call.callee.value)
        if callee is None or not callee.is_definition:
            return True
        effects = self._environment.effects(call)
        given = {at for at, each in enumerate(self._roots(call.arguments)) if each == root}
        return "noinline" in callee.attributes and not (effects.releases and given & effects.borrowed)


def _used(instruction: Instruction) -> Sequence[Operand]:
    if instruction.opcode == "store":
        return instruction.operands[1:]
    return () if instruction.opcode in _COPIES else instruction.operands
