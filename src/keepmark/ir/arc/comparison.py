"""A function before and after an edit, merged into one list of steps for each block, for the verifier."""

from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from keepmark.ir.arc.environment import Environment, is_zero_offset
from keepmark.ir.arc.intrinsics import Kind, attached_kind, intrinsic_of, kind_of
from keepmark.ir.arc.summaries import returns_owned
from keepmark.ir.arc.transfers import Convention, convention_of, may_hand_back, may_take
from keepmark.ir.body import Block, Call, Constant, FlowGraph, Instruction, Phi, Value
from keepmark.ir.core.function import Function
from keepmark.ir.syntax.references import globals_in

_WEAK_LOADS = (Kind.LOAD_WEAK, Kind.LOAD_WEAK_RETAINED)
_OBSERVABLE = ("load", "store", "cmpxchg", "atomicrmw", "ret")
_NULL = Constant("null")


class Side(Enum):
    BEFORE = auto()
    AFTER = auto()
    BOTH = auto()


class Step(NamedTuple):
    instruction: Instruction
    side: Side
    kind: Kind | None
    subject: Value | None
    """The object that it counts."""
    may_take: bool
    may_hand_back: bool
    convention: Convention | None
    releases: bool
    is_observable: bool
    """It could tell whether a dealloc has run."""
    claims: tuple[bool, bool]
    """Whether a bundle retains its result, before and after."""


class Snapshot:
    def __init__(self, function: Function) -> None:
        self.graph = FlowGraph(function.body)
        self.returns_owned = returns_owned(function)
        self.code = {block: list(block.instructions) for block in self.graph.order}
        instructions = [each for code in self.code.values() for each in code]
        self.operands = {each: [operand.value for operand in each.operands] for each in instructions}
        self.claiming = {each for each in instructions if attached_kind(each) is Kind.RETAIN_RV}


class Comparison:
    def __init__(self, before: Snapshot, after: Snapshot, environment: Environment) -> None:
        self._before, self._after, self._environment = before, after, environment
        self.graph = before.graph
        self._operands = after.operands | before.operands
        self._same: dict[Value, Value] = {}
        self._live: dict[Value, set[Block]] = {}
        self.faults: list[str] = []
        self.steps: dict[Block, list[Step]] = {}
        if before.graph.successors != after.graph.successors:
            self.faults.append("the control flow has changed")
            return
        self._merged = {block: self._merge(block) for block in before.code}
        for block, merged in self._merged.items():
            self.steps[block] = [self._step(instruction, side) for instruction, side in merged]
        for step in (step for steps in self.steps.values() for step in steps):
            self._check_unchanged(step)

    def _merge(self, block: Block) -> list[tuple[Instruction, Side]]:
        """Between two instructions that stay: new retains, then what was removed, then other new ones."""
        old, new = self._before.code[block], self._after.code[block]
        kept = set(old) & set(new)
        if [each for each in old if each in kept] != [each for each in new if each in kept]:
            self.faults.append(f"instructions of {block.ref} have changed places")
        merged: list[tuple[Instruction, Side]] = []
        removed, fresh = [], iter(new)
        for instruction in old:
            if instruction not in kept:
                removed.append((instruction, Side.BEFORE))
                continue
            added = list(iter(lambda: None if (each := next(fresh)) in kept else each, None))
            merged += [(each, Side.AFTER) for each in added if kind_of(each) is Kind.RETAIN] + removed
            merged += [(each, Side.AFTER) for each in added if kind_of(each) is not Kind.RETAIN]
            merged.append((instruction, Side.BOTH))
            removed = []
        return merged

    @cached_property
    def returning(self) -> set[Block]:
        """The blocks from which some path leaves the function."""
        work = [block for block, successors in self.graph.successors.items() if not successors]
        found = set(work)
        while work:
            fresh = [each for each in self.graph.predecessors[work.pop()] if each not in found]
            found.update(fresh)
            work += fresh
        return found

    def resolve(self, value: Value) -> Value:
        """Past casts, forwarding calls, and removed calls whose result is known."""
        while isinstance(value, Instruction) and value in self._operands:
            if value not in self._same:
                self._same[value] = self._source(value)
            if self._same[value] is value:
                break
            value = self._same[value]
        if isinstance(value, Constant) and value.startswith("bitcast") and "getelementptr" not in value:
            return next((Constant("@" + name) for name in globals_in(value)), value)
        return _NULL if value in ("undef", "poison") else value

    def _source(self, instruction: Instruction) -> Value:
        operands, is_removed = self._operands[instruction], instruction not in self._after.operands
        if intrinsic := intrinsic_of(instruction):
            if is_removed and intrinsic.kind in _WEAK_LOADS:
                return self._known_weak_value(instruction)
            is_inert = is_removed and intrinsic.kind is Kind.RETAIN_BLOCK and self.is_inert(operands[1])
            return operands[1] if intrinsic.forwards or is_inert else instruction
        if isinstance(instruction, Call):
            returned = self._environment.returned_argument(instruction)
            return instruction if returned is None else returned
        return operands[0] if instruction.opcode == "bitcast" or is_zero_offset(instruction) else instruction

    def _known_weak_value(self, load: Instruction) -> Value:
        """The one load or store of the slot that every path back meets before any possible release."""
        slot, sources, seen = self.resolve(self._operands[load][1]), set[Value](), set[Block]()
        work = [(load.block, [each for each, _ in self._merged[load.block]].index(load))]
        while work:
            block, end = work.pop()
            for each, side in reversed(self._merged[block][:end]):
                kind = kind_of(each)
                is_source = kind is Kind.STORE_WEAK or (kind in _WEAK_LOADS and side is Side.BOTH)
                if is_source and self.resolve(self._operands[each][1]) == slot:
                    stores_null = kind is Kind.STORE_WEAK and self.resolve(self._operands[each][2]) == _NULL
                    sources.add(_NULL if stores_null else each)
                    break
                if side is not Side.BEFORE and self._environment.effects(each).releases:
                    return load
            else:
                predecessors = self.graph.predecessors[block]
                if not predecessors:
                    return load
                work += [(each, len(self._merged[each])) for each in predecessors if each not in seen]
                seen.update(predecessors)
        return sources.pop() if len(sources) == 1 else load

    def _base(self, value: Value) -> Value:
        value = self.resolve(value)
        while isinstance(value, Instruction) and value.opcode == "getelementptr":
            value = self.resolve(self._operands[value][0])
        return value

    def _step(self, instruction: Instruction, side: Side) -> Step:
        kind, operands = kind_of(instruction), self._operands[instruction]
        subject = instruction if kind in _WEAK_LOADS else operands[1] if kind and operands[1:] else None
        if instruction.opcode == "ret" and operands and self._before.returns_owned:
            subject = operands[0]
        may_act = isinstance(instruction, Call) or instruction.opcode in _OBSERVABLE
        acts = may_act and not self._environment.is_codeless(instruction)
        return Step(
            instruction,
            side,
            kind,
            None if subject is None else self.resolve(subject),
            may_take=may_take(instruction, self._environment),
            may_hand_back=may_hand_back(instruction, self._environment),
            convention=convention_of(instruction, self._environment, self.resolve),
            releases=self._environment.effects(instruction).releases,
            is_observable=acts,
            claims=(instruction in self._before.claiming, instruction in self._after.claiming),
        )

    def _check_unchanged(self, step: Step) -> None:
        instruction = step.instruction
        if step.side is Side.BOTH:
            old, new = (each.operands[instruction] for each in (self._before, self._after))
            is_same = all(self.resolve(a) == self.resolve(b) for a, b in zip(old, new, strict=False))
            if not is_same and not self._environment.is_codeless(instruction):
                self.faults.append(f"`{instruction}` has other operands than before")
        elif not step.kind and not self._environment.is_codeless(instruction):
            self.faults.append(f"`{instruction}` is no intrinsic, and was added or removed")

    def _leaves(self, value: Value, through: tuple[str, ...]) -> list[Value]:
        seen, work, leaves = {self.resolve(value)}, [self.resolve(value)], []
        for each in work:
            if isinstance(each, Instruction) and each.opcode in through and each in self._operands:
                operands = self._operands[each]
                arms = map(self.resolve, operands[::2] if each.opcode == "phi" else operands[1:])
                fresh = [arm for arm in dict.fromkeys(arms) if arm not in seen]
                seen.update(fresh)
                work += fresh
            elif not isinstance(each, Instruction) or each in self._operands:
                leaves.append(each)
        return leaves

    def is_inert(self, value: Value) -> bool:
        leaves = self._leaves(value, ("phi", "select"))
        return all(isinstance(each, Constant) and self._environment.is_inert(each) for each in leaves)

    def changed_objects(self) -> list[Value]:
        """Where each object comes from whose retains or releases are not as they were."""
        changed: dict[Value, None] = {}
        for step in (step for steps in self.steps.values() for step in steps):
            if step.side is not Side.BOTH and step.subject is not None:
                changed[step.subject] = None
            elif step.claims[0] != step.claims[1]:
                changed[step.instruction] = None
        origins = {leaf: None for value in changed for leaf in self._leaves(value, ("phi",))}
        return [origin for origin in origins if not self.is_inert(origin)]

    def is_new(self, value: Value) -> bool:
        """It comes with a reference."""
        return kind_of(value) in (Kind.RETAIN_BLOCK, Kind.LOAD_WEAK_RETAINED) or self._environment.allocates(
            value
        )

    def is_immortal(self, value: Value) -> bool:
        if isinstance(value, Instruction) and value.opcode == "load":
            return self._environment.holds_immortal(self.resolve(self._operands[value][0]))
        return isinstance(value, Constant) or (isinstance(value, Instruction) and value.opcode == "alloca")

    def null_on(self, source: Block, target: Block) -> Value | None:
        """The value that is null whenever this edge is taken."""
        if source.terminator.opcode != "br" or len(set(source.successors)) != 2:
            return None
        test = source.terminator.operands[0].value
        if isinstance(test, Instruction) and test.opcode == "icmp" and self._operands[test][1] == _NULL:
            wanted = "eq" if target is source.successors[0] else "ne"
            return self.resolve(self._operands[test][0]) if wanted in test.keywords else None
        return None

    def arms(self, select: Instruction) -> list[Value]:
        return [self.resolve(each) for each in self._operands[select][1:]]

    def phis(self, source: Block, target: Block) -> dict[Value, Value]:
        return {
            phi: self.resolve(value)
            for phi in target.phis
            for value, block in phi.incoming
            if block is source
        }

    def is_live(self, value: Value, block: Block) -> bool:
        """Either side mentions it after the phis of `block`, before it is defined anew."""
        if value not in self._live:
            self._live[value] = self._live_blocks(value)
        return block in self._live[value]

    def _live_blocks(self, value: Value) -> set[Block]:
        work = []
        for block, steps in self.steps.items():
            for step in steps:
                if isinstance(phi := step.instruction, Phi):
                    work += [source for each, source in phi.incoming if self.resolve(each) == value]
                elif step.subject == value or value in map(self._base, self._operands[step.instruction]):
                    work.append(block)
        home = value.block if isinstance(value, Instruction) else None
        live = set()
        while work:
            if (block := work.pop()) not in live and block in self.steps:
                live.add(block)
                work += self.graph.predecessors[block] if block is not home else []
        return live if isinstance(value, Phi) else live - {home}
