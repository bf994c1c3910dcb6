"""The control-flow graph of a body, as it is at one moment."""

from functools import cached_property

from keepmark.ir.body.body import Body
from keepmark.ir.body.values import Block


class FlowGraph:
    """The blocks that the entry reaches, with their edges. Make a new one after changing a terminator.

    `order` is reverse post-order: a block comes after its predecessors, back edges aside.
    """

    def __init__(self, body: Body) -> None:
        entry = body.blocks[0]
        self.successors: dict[Block, list[Block]] = {entry: list(dict.fromkeys(entry.successors))}
        self.order: list[Block] = []
        stack = [(entry, reversed(self.successors[entry]))]
        while stack:
            block, remaining = stack[-1]
            for successor in remaining:
                if successor not in self.successors:
                    self.successors[successor] = list(dict.fromkeys(successor.successors))
                    stack.append((successor, reversed(self.successors[successor])))
                    break
            else:
                self.order.append(block)
                stack.pop()
        self.order.reverse()
        self.rank = {block: index for index, block in enumerate(self.order)}
        self.predecessors: dict[Block, list[Block]] = {block: [] for block in self.order}
        for block in self.order:
            for successor in self.successors[block]:
                self.predecessors[successor].append(block)

    @cached_property
    def has_cycle(self) -> bool:
        rank = self.rank
        return any(rank[each] <= rank[block] for block in self.order for each in self.successors[block])

    @cached_property
    def immediate_dominators(self) -> dict[Block, Block]:
        """By Cooper, Harvey and Kennedy's iteration. The entry is its own."""
        rank, parent = self.rank, {self.order[0]: self.order[0]}
        changed = True
        while changed:
            changed = False
            for block in self.order[1:]:
                common, *others = (each for each in reversed(self.predecessors[block]) if each in parent)
                for other in others:
                    while other is not common:
                        if rank[other] > rank[common]:
                            other = parent[other]
                        else:
                            common = parent[common]
                changed |= parent.get(block) is not common
                parent[block] = common
        return parent

    def dominates(self, first: Block, second: Block) -> bool:
        """Does every path from the entry to `second` pass `first`? A block dominates itself."""
        start, size = self._subtrees[first]
        return start <= self._subtrees[second][0] < start + size

    @cached_property
    def _subtrees(self) -> dict[Block, tuple[int, int]]:
        """Each block's place in a pre-order walk of the dominator tree, and how many blocks it dominates."""
        parent, size = self.immediate_dominators, dict.fromkeys(self.order, 1)
        for block in reversed(self.order[1:]):
            size[parent[block]] += size[block]
        start, free = {self.order[0]: 0}, {self.order[0]: 1}
        for block in self.order[1:]:
            start[block] = free[parent[block]]
            free[parent[block]] += size[block]
            free[block] = start[block] + 1
        return {block: (start[block], size[block]) for block in self.order}
