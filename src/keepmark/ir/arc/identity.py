"""Which values are the same object.

A value's *root* is what is left after casts, forwarding calls and phis that can only be one thing. Roots that
a phi or select joins may be the same object, and form a *family*.
"""

import re
from functools import cached_property

from keepmark.ir.arc.draft import NULL, Draft
from keepmark.ir.arc.environment import Environment, is_zero_offset
from keepmark.ir.arc.intrinsics import BY_VALUE
from keepmark.ir.body import Block, Call, Constant, Instruction, Operand, Parameter, Phi, Value
from keepmark.ir.syntax.lexer import NAME

_CAST_GLOBAL = re.compile(rf'bitcast \([^@"]*(@{NAME}) to [^@]*')


def is_pointer(type: str | None) -> bool:
    return type == "ptr" or (type is not None and type.endswith("*"))


def uncast(value: Value) -> Value:
    while isinstance(value, Instruction) and value.opcode == "bitcast":
        value = value.operands[0].value
    return value


class Identity:
    def __init__(self, draft: Draft, environment: Environment) -> None:
        self.draft, self.environment = draft, environment
        self._roots: dict[Value, Value] = dict.fromkeys((Constant("undef"), Constant("poison")), NULL)
        self.incoming: dict[Phi, dict[Block, Value]] = {}
        """The roots that reach each phi that is a root itself."""
        selects = self._strip_copies()
        if self.incoming:
            self._merge_phis()
        self.sources: dict[Value, list[Value]] = {
            phi: list(each.values()) for phi, each in self.incoming.items()
        }
        self.sources |= {each: [self.root(arm.value) for arm in each.operands[1:]] for each in selects}

    def root(self, value: Value) -> Value:
        root = self._roots.get(value)
        if root is not None:
            return root
        if isinstance(value, Constant) and (cast := _CAST_GLOBAL.fullmatch(value)):
            return Constant(cast[1])
        return value

    def add_copy(self, value: Value, root: Value) -> None:
        self._roots[value] = root

    def _copied(self, instruction: Instruction) -> Value | None:
        if isinstance(instruction, Call):
            if intrinsic := BY_VALUE.get(instruction.callee.value):
                return instruction.arguments[0].value if intrinsic.forwards else None
            return self.environment.returned_argument(instruction) if is_pointer(instruction.type) else None
        if instruction.opcode == "bitcast" or is_zero_offset(instruction):
            return instruction.operands[0].value if is_pointer(instruction.operands[0].type) else None
        return None

    def _strip_copies(self) -> list[Instruction]:
        """Also gathers the phis, and returns the selects."""
        draft, phis, selects = self.draft, [], []
        for instruction in draft.reachable_code():
            if not instruction.ref:
                continue
            if (source := self._copied(instruction)) is not None:
                self._roots[instruction] = self.root(draft.value(source) if draft.replaced else source)
            elif isinstance(instruction, Phi) and is_pointer(instruction.type):
                phis.append(instruction)
            elif instruction.opcode == "select" and is_pointer(instruction.type):
                selects.append(instruction)
        for old in list(draft.replaced):
            self._roots[old] = self.root(draft.value(old))
        for phi in phis:
            pairs = phi.incoming
            self.incoming[phi] = {
                block: self.root(value) for value, block in pairs if block in draft.graph.rank
            }
        return selects

    def _merge_phis(self) -> None:
        same = self._constant_phis()
        twins: dict[tuple[Block, frozenset[tuple[Block, Value]]], Phi] = {}
        for phi, incoming in self.incoming.items():
            if phi not in same:
                key = phi.block, frozenset((block, same.get(root, root)) for block, root in incoming.items())
                if twins.setdefault(key, phi) is not phi:
                    same[phi] = twins[key]
        same = {phi: same.get(root, root) for phi, root in same.items()}
        self._roots = {value: same.get(root, root) for value, root in self._roots.items()} | same
        self.incoming = {
            phi: {block: same.get(root, root) for block, root in incoming.items()}
            for phi, incoming in self.incoming.items()
            if phi not in same
        }

    def _constant_phis(self) -> dict[Value, Value]:
        """Those that only one root reaches. Hoping for the best and retreating finds them in loops too."""
        found: dict[Value, Value] = {}
        changed = True
        while changed:
            changed = False
            self.draft.spend(len(self.incoming))
            for phi, incoming in self.incoming.items():
                if found.get(phi) is not phi:
                    seen = (root for root in incoming.values() if root in found or root not in self.incoming)
                    roots = {found.get(root, root) for root in seen if root is not phi}
                    only = roots.pop() if len(roots) == 1 else phi
                    changed |= found.get(phi) != only
                    found[phi] = only
        return {phi: root for phi, root in found.items() if root is not phi}

    @cached_property
    def _families(self) -> dict[Value, list[Value]]:
        families: dict[Value, list[Value]] = {}
        for merged, sources in self.sources.items():
            for source in sources:
                if not (isinstance(source, Constant) and self.environment.is_inert(source)):
                    pair = families.setdefault(merged, [merged]), families.setdefault(source, [source])
                    if pair[0] is not pair[1]:
                        smaller, larger = sorted(pair, key=len)
                        larger += smaller
                        families.update(dict.fromkeys(smaller, larger))
        return families

    def family(self, root: Value) -> list[Value]:
        return self._families.get(root) or [root]

    @cached_property
    def _countable_merges(self) -> set[Value]:
        merges: dict[Value, list[Value]] = {}
        for merged, sources in self.sources.items():
            for source in sources:
                merges.setdefault(source, []).append(merged)
        work = [source for source in merges if source not in self.sources and not self.is_inert(source)]
        countable = set()
        while work:
            fresh = [merged for merged in merges.get(work.pop(), ()) if merged not in countable]
            countable.update(fresh)
            work += fresh
        return countable

    def is_inert(self, root: Value) -> bool:
        if isinstance(root, Constant):
            return self.environment.is_inert(root)
        return root in self.sources and root not in self._countable_merges

    def is_immortal(self, root: Value) -> bool:
        """No release deallocates it, though its count may matter."""
        if not isinstance(root, Instruction):
            return isinstance(root, Constant) and root.global_name is not None
        if root.opcode == "load":
            return self.environment.holds_immortal(self.root(root.operands[0].value))
        return root.opcode == "alloca"

    @cached_property
    def _null_edges(self) -> dict[Value, dict[Block, Block]]:
        """For each root, the blocks that test it, with where they go if it is null."""
        edges: dict[Value, dict[Block, Block]] = {}
        for block, successors in self.draft.graph.successors.items():
            if len(successors) == 2 and block.terminator.opcode == "br":
                test = block.terminator.operands[0].value
                if isinstance(test, Instruction) and test.opcode == "icmp" and test.operands[1].value == NULL:
                    for word, target in zip(("eq", "ne"), successors, strict=True):
                        if word in test.keywords:
                            edges.setdefault(self.root(test.operands[0].value), {})[block] = target
        return edges

    def is_null_in(self, root: Value, block: Block) -> bool:
        if root not in self._null_edges:
            return False
        graph, targets = self.draft.graph, self._null_edges[root].values()
        if len(targets) > 16:  # looking at them all for every call would be quadratic
            return False
        return any(len(graph.predecessors[each]) == 1 and graph.dominates(each, block) for each in targets)

    def is_free_on(self, root: Value, source: Block, target: Block) -> bool:
        """Its count means nothing to a path along this edge."""
        tests = self._null_edges.get(root)
        if tests and (tests.get(source) is target or self.is_null_in(root, source)):
            return True
        return self.is_inert(root)

    def name_before(self, root: Value, block: Block, predecessor: Block) -> Value:
        """What `root`, as it is on entry to `block`, is called at the end of `predecessor`."""
        return self.incoming[root][predecessor] if isinstance(root, Phi) and root.block is block else root

    def typed(self, root: Value) -> tuple[str, Value] | None:
        """The root with its type, to make a new use of it; None where the text does not tell the type."""
        if not self.draft.typed_pointers:
            return "ptr", root
        type = root.type if isinstance(root, Instruction) else None
        if isinstance(root, Parameter):
            type = self.draft.function.parameters[self.draft.body.parameters.index(root)].type
        return (type, root) if type else None

    def base(self, address: Value) -> Value:
        """What an address is an offset from."""
        address = self.root(address)
        while isinstance(address, Instruction) and address.opcode == "getelementptr":
            self.draft.spend()
            address = self.root(address.operands[0].value)
        return address

    def may_overlap(self, first: Value, second: Value) -> bool:
        bases = self.base(first), self.base(second)
        return bases[0] == bases[1] or not all(map(self.is_variable, bases))

    def is_variable(self, base: Value) -> bool:
        if isinstance(base, Constant):
            return self.environment.variable(base) is not None
        return isinstance(base, Instruction) and base.opcode == "alloca"

    def users(self) -> dict[Value, list[tuple[Instruction, Operand]]]:
        """What does something with each root, as the draft is now. Copies and debug information do not."""
        users: dict[Value, list[tuple[Instruction, Operand]]] = {}
        roots = self._roots
        for instruction in self.draft.reachable_code():
            if isinstance(instruction, Call):
                if self.environment.is_codeless(instruction):
                    continue
            elif instruction in roots or instruction.opcode == "br" or instruction.is_debug_record:
                continue
            for operand in instruction.operands:
                if not isinstance(value := operand.value, Constant):
                    users.setdefault(roots.get(value, value), []).append((instruction, operand))
                elif instruction.opcode == "load":
                    users.setdefault(self.root(value), []).append((instruction, operand))
        return users


def is_defined_in(root: Value, block: Block) -> bool:
    """It has no value on entry to the block. A phi has: it is set on the edge."""
    return isinstance(root, Instruction) and root.block is block and not isinstance(root, Phi)
