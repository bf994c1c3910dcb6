"""The one kind of pair whose removal can shorten an object's life: the kind that `clang -O2` removes too.

A program that works with `clang -O2` cannot depend on such a pair. The conditions are a subset of those of
LLVM's ObjCARCOpts.cpp, PtrState.cpp and ProvenanceAnalysis.cpp. They are tested on the function as it came.
"""

from collections.abc import Sequence
from functools import cached_property

from keepmark.ir.arc.identity import Identity, is_pointer
from keepmark.ir.arc.intrinsics import Kind, argument, attached_kind, kind_of
from keepmark.ir.arc.regions import Region
from keepmark.ir.body import Block, Call, Constant, Instruction, Operand, Parameter, Value
from keepmark.ir.core.function import Function

MAX_STEPS = 200
"""How many instructions of one pair are looked at."""
MAX_PATHS = 2**24
"""LLVM counts a function's paths in 32 bits, and removes nothing where that overflows."""

_POOLS = (Kind.POOL_PUSH, Kind.POOL_POP)
_NEVER_RELEASE = (Kind.RETAIN, Kind.RETAIN_RV, Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.NOTE)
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
        if any(map(self._draft.is_precise, releases)) or self._has_too_many_paths or self._may_have_lost_uses:
            return False
        paths = self._paths(retains[0], releases)
        return {path[-1] for path in paths} == releases and all(
            self._is_revisited(path, root) and self._is_quiet(path, root) for path in paths
        )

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

    @cached_property
    def _may_have_lost_uses(self) -> bool:
        """LLVM removes dead arguments and results after its ARC pass, which still saw what they used."""
        calls = [call for call in self._draft.body.calls() if not kind_of(call)]
        callees = (self._environment.function(call.callee.value) for call in calls)
        if any(each and _may_be_retyped(each) for each in (self._draft.function, *callees)):
            return True
        calls = [call for call in calls if not self._environment.is_codeless(call)]
        return any(each.value in ("poison", "undef") for call in calls for each in call.arguments)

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

    def _counts(self, instruction: Instruction, root: Value) -> bool:
        is_counting = kind_of(instruction) in (Kind.RETAIN, Kind.RELEASE)
        return is_counting and self._identity.root(argument(instruction)) == root

    @cached_property
    def _retain_count(self) -> int:
        return sum(kind_of(each) is Kind.RETAIN for each in self._places)

    def _is_revisited(self, path: list[Instruction], root: Value) -> bool:
        """LLVM reaches an outer pair only in a second round (`OptimizeSequences`).

        That takes two retains in a row, two releases in a row, and no other pair that it only moved.
        """
        code = [each for each in path[:-1] if not self._environment.is_codeless(each)]
        inner = [each for each in code if self._counts(each, root)]
        if not inner:
            return True
        depth = len(inner) // 2
        return (
            self._draft.removed.issuperset(inner)
            and self._retain_count == depth + 1
            and [kind_of(each) for each in inner] == [Kind.RETAIN] * depth + [Kind.RELEASE] * depth
            and inner == code[:depth] + code[-depth:]
        )

    def _is_quiet(self, path: list[Instruction], root: Value) -> bool:
        """After the first call, nothing uses a pointer that LLVM could take for the object."""
        has_called = is_lent = False
        for instruction in path[:-1]:
            kind = kind_of(instruction)
            if self._counts(instruction, root) or (
                kind is None and self._environment.is_codeless(instruction)
            ):
                continue
            if kind in _POOLS or (
                has_called and any(self._is_related(each, root) for each in _used(instruction))
            ):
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

    def _is_related(self, operand: Operand, root: Value) -> bool:
        value = operand.value
        if not is_pointer(operand.type) or isinstance(value, Constant) or _opcode(value) == "alloca":
            return False
        other = self._identity.base(value)
        if other == root or self._may_point_into(other, root):
            return True
        if self._is_identified(root) and self._is_identified(other):
            return False
        identified, load = (root, other) if self._is_identified(root) else (other, root)
        return not (
            self._is_identified(identified) and _opcode(load) == "load" and self._is_unstored(identified)
        )

    @cached_property
    def _uses(self) -> dict[Value, list[Instruction]]:
        """By root, because LLVM gives the users of a retain's result its argument (ObjCARCExpand.cpp)."""
        uses: dict[Value, list[Instruction]] = {}
        for instruction in self._places:
            if instruction.opcode != "bitcast":
                for root in self._roots(instruction.operands):
                    uses.setdefault(root, []).append(instruction)
        return uses

    def _users(self, root: Value) -> list[Instruction]:
        users = self._uses.get(root, [])
        self._draft.spend(len(users) // 16)
        return users

    def _may_point_into(self, value: Value, root: Value) -> bool:
        """A call made it from the object, and it has no reference count of its own."""
        if not isinstance(value, Call) or root not in self._roots(value.arguments):
            return False
        return not (attached_kind(value) or any(map(kind_of, self._users(value))))

    def _is_identified(self, value: Value) -> bool:
        """LLVM takes two such values for different objects (`IsObjCIdentifiedObject`)."""
        if isinstance(value, Call):
            return kind_of(value) is None and not self._may_be_inlined(value)
        return isinstance(value, Parameter)

    def _is_unstored(self, value: Value) -> bool:
        """It is only passed, returned and tested, so LLVM takes no load for it (`IsStoredObjCPointer`)."""
        return all(
            user.opcode in ("call", "ret")
            or (user.opcode == "icmp" and all(each.opcode == "br" for each in self._users(user)))
            for user in self._users(value)
        )

    def _may_be_inlined(self, call: Call) -> bool:
        """In clang's own build the callee is smaller, having lost its ARC calls first."""
        callee = self._environment.function(call.callee.value)
        return callee is not None and callee.is_definition and "noinline" not in callee.attributes

    def _is_trusted(self, call: Call, root: Value) -> bool:
        """`clang -O2` cannot have inlined the callee, and it is not known to need our reference."""
        effects = self._environment.effects(call)
        given = {at for at, each in enumerate(self._roots(call.arguments)) if each == root}
        return not self._may_be_inlined(call) and not (effects.releases and given & effects.borrowed)


def _may_be_retyped(function: Function) -> bool:
    """Once LLVM knows all of a function's callers, it gives it `fastcc` or `coldcc`."""
    return function.is_local and bool(function._entity.clause("convention"))


def _opcode(value: Value) -> str | None:
    return value.opcode if isinstance(value, Instruction) else None


def _used(instruction: Instruction) -> Sequence[Operand]:
    if instruction.opcode == "store":
        return instruction.operands[1:]
    return () if instruction.opcode in _COPIES else instruction.operands
