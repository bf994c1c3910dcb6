"""Moving a pair into the branches that need it, so that the other paths lose it.

The region starts at one retain and stops short of any release. Where a path leaves it early, the retain is
put back on that edge; where another path joins it, that path gets its own copy of the release. Each path that
gains a call loses the same call, so none runs more, in a loop or otherwise.
"""

import math
from typing import NamedTuple

from keepmark.ir.arc.identity import is_defined_in, is_pointer
from keepmark.ir.arc.regions import Matcher, first_release
from keepmark.ir.arc.timeline import Timeline
from keepmark.ir.body import Block, Constant, Instruction, Phi
from keepmark.ir.body.words import BINARY, CASTS

MAX_BLOCKS = 48
MAX_HOIST = 64
_PURE = BINARY | CASTS | {"getelementptr", "select", "fcmp", "fneg", "freeze", "extractvalue", "insertvalue"}


class Move(NamedTuple):
    releases: list[Instruction]
    retain_at_start: list[Block]
    retain_at_end: list[Block]
    release_at_end: list[tuple[Block, Instruction]]


def is_pure(instruction: Instruction, timeline: Timeline) -> bool:
    """No dealloc can tell whether it has run, and it needs no object."""
    if instruction.opcode == "icmp":
        first, second = instruction.operands
        return not is_pointer(first.type) or isinstance(second.value, Constant)
    return instruction.opcode in _PURE or timeline.identity.environment.is_codeless(instruction)


def is_plain(instruction: Instruction, opcode: str) -> bool:
    return instruction.opcode == opcode and not {"volatile", "atomic"} & set(instruction.keywords)


def can_hoist(release: Instruction, timeline: Timeline) -> bool:
    """The release could run first in its block, since only what is pure comes before it."""
    first, position = math.ceil(timeline.span[release.block][0]), timeline.position[release]
    if position - first > MAX_HOIST or position != round(position) or release.block in timeline.prefixed:
        return False
    passed = (timeline.at[each] for each in range(first, round(position)))
    return all(each in timeline.draft.removed or is_pure(each, timeline) for each in passed)


def is_jump(terminator: Instruction) -> bool:
    return terminator.opcode == "br" and len(terminator.operands) == 1


class Sinker:
    def __init__(self, matcher: Matcher, retain: Instruction) -> None:
        self._matcher = matcher
        self._timeline, self._graph = matcher.timeline, matcher.graph
        self._first = matcher.opened_by(retain)
        self._root = self._first.root
        self._segments = {retain.block: self._first}

    def plan(self) -> Move | None:
        if self._first.closer or first_release(self._timeline, [self._first]) or not self._explore():
            return None
        while self._first.block in self._segments:
            self._timeline.draft.spend(len(self._segments))
            move = Move([], [], [], [])
            unwanted = (
                self._cut_off() or self._useless() or self._place_retains(move) or self._place_releases(move)
            )
            if not unwanted:
                added = len(move.retain_at_start) + len(move.retain_at_end) + len(move.release_at_end)
                return move if added <= 1 + len(move.releases) else None
            for block in unwanted:
                del self._segments[block]
        return None

    def _explore(self) -> bool:
        work = [self._first]
        for segment in work:
            for block in () if segment.closer else self._graph.successors[segment.block]:
                is_renamed = isinstance(self._root, Phi) and self._root.block is block
                if block in self._segments or is_renamed or is_defined_in(self._root, block):
                    continue
                if len(work) < MAX_BLOCKS and self._root in self._matcher.awaited(self._root, block):
                    following = self._matcher.segment(block, self._root)
                    if not first_release(self._timeline, [following]):
                        self._segments[block] = following
                        work.append(following)
        return any(segment.closer for segment in work)

    def _is_open(self, block: Block) -> bool:
        """The region runs to the end of this block."""
        return block in self._segments and not self._segments[block].closer

    def _is_entered(self, block: Block) -> bool:
        return block in self._segments and block is not self._first.block

    def _cut_off(self) -> set[Block]:
        reached, work = {self._first.block}, [self._first.block]
        for block in filter(self._is_open, work):
            fresh = [each for each in self._graph.successors[block] if self._is_entered(each)]
            work += [each for each in fresh if each not in reached]
            reached.update(fresh)
        return self._segments.keys() - reached

    def _useless(self) -> set[Block]:
        useful = {block for block, segment in self._segments.items() if segment.closer}
        work = list(useful)
        while work:
            if self._is_entered(block := work.pop()):
                fresh = [
                    each
                    for each in self._graph.predecessors[block]
                    if self._is_open(each) and each not in useful
                ]
                useful.update(fresh)
                work += fresh
        return self._segments.keys() - useful

    def _place_retains(self, move: Move) -> set[Block]:
        """Returns a block that cannot be left early, if there is one."""
        for block in filter(self._is_open, self._segments):
            for successor in self._graph.successors[block]:
                if self._is_entered(successor) or self._timeline.identity.is_free_on(
                    self._root, block, successor
                ):
                    continue
                if all(map(self._can_leave, self._graph.predecessors[successor])):
                    if successor not in move.retain_at_start:
                        move.retain_at_start.append(successor)
                elif self._can_leave(block) and is_jump(block.terminator):
                    move.retain_at_end.append(block)
                else:
                    return {block}
        return set()

    def _can_leave(self, block: Block) -> bool:
        return self._is_open(block) and block.terminator.opcode in ("br", "switch")

    def _place_releases(self, move: Move) -> set[Block]:
        """Returns a block that other paths cannot join, if there is one."""
        for block in filter(self._is_entered, self._segments):
            release = self._segments[block].closer
            move.releases.extend([release] if release else [])
            for other in self._graph.predecessors[block]:
                if self._is_open(other) or self._timeline.identity.is_free_on(self._root, other, block):
                    continue
                if not (release and is_jump(other.terminator) and can_hoist(release, self._timeline)):
                    return {block}
                move.release_at_end.append((other, release))
        return set()
