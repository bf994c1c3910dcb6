"""The pass `arc`."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from keepmark.ir.arc import simplify
from keepmark.ir.arc.draft import Draft, TooComplex
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import Kind, argument, attached_kind, kind_of
from keepmark.ir.arc.pairs import Pairs
from keepmark.ir.arc.pools import remove_empty_pools
from keepmark.ir.arc.regions import Unmatched
from keepmark.ir.arc.remarks import Places, Remarks
from keepmark.ir.arc.stack_blocks import loses_copies, release_copies
from keepmark.ir.arc.summaries import callees_first
from keepmark.ir.arc.timeline import Timeline
from keepmark.ir.arc.typecheck import checked_functions
from keepmark.ir.arc.verify import Verifier
from keepmark.ir.arc.weak import WEAK, forward_weak_loads, remove_unread_weak
from keepmark.ir.body import Call, Instruction, Operand, Value
from keepmark.ir.collector import collection_paused
from keepmark.ir.core.function import Function
from keepmark.ir.errors import IRError
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report

MAX_ROUNDS = 4


@dataclass(frozen=True)
class Optimise:
    name: ClassVar[str] = "arc"
    verify: bool = False
    """Check the result with the verifier, which is slow."""

    @collection_paused()
    def apply(self, module: Module, report: Report) -> None:
        functions = dict.fromkeys(checked_functions(module, report))
        environment, places = Environment(module), Places(module)
        verifier = Verifier(module) if self.verify else None
        for function in callees_first(list(functions), environment):
            if function in functions:
                _optimise(function, environment, Remarks(function, places, report))
        if verifier and (faults := verifier.faults()):
            raise IRError(f"{module.name}: the pass arc failed its own check: {'; '.join(map(str, faults))}")


def _optimise(function: Function, environment: Environment, remarks: Remarks) -> None:
    draft = Draft(function)
    try:
        if "optnone" in function.attributes:
            raise TooComplex("it is `optnone`")
        if any(map(environment.returns_twice, draft.body.calls())):
            raise TooComplex("it calls a function that returns twice, so it has paths that do not show")
        _Optimiser(draft, environment, remarks).run()
    except TooComplex as reason:
        remarks.give_up(f"left as it is: {reason}")
    else:
        draft.commit()
        if loses_copies(function.module):
            release_copies(function, environment)
        remarks.send()


class _Optimiser:
    def __init__(self, draft: Draft, environment: Environment, remarks: Remarks) -> None:
        self._draft, self._environment, self._remarks = draft, environment, remarks
        self._identity = Identity(draft, environment)
        self._listed: tuple[int, simplify.Calls] = -1, []
        self._kinds = {kind for _, kind in self._calls()}

    def _calls(self) -> simplify.Calls:
        if self._listed[0] != self._draft.edit_count:
            calls = [each for each in self._draft.reachable_code() if isinstance(each, Call)]
            self._listed = self._draft.edit_count, [(call, kind) for call in calls if (kind := kind_of(call))]
        return self._listed[1]

    def run(self) -> None:
        """Removing pairs removes releases, which are what stops weak loads and pools from going, and back."""
        self._simplify()
        for remaining in reversed(range(MAX_ROUNDS)):
            timeline = Timeline(self._identity)
            before = self._draft.edit_count
            pairs = Pairs(timeline, self._remarks)
            pairs.run()
            after = self._draft.edit_count
            if before == after or not remaining or self._kinds.isdisjoint({*WEAK, Kind.POOL_PUSH}):
                break
            self._simplify()
            if self._draft.edit_count == after:
                break
        calls = self._calls()
        simplify.join_lifetimes(calls, self._identity, self._remarks)
        simplify.forward_results(calls, self._identity, self._remarks)
        if self._remarks.are_wanted:
            self._explain(timeline, pairs)

    def _simplify(self) -> None:
        draft, remarks = self._draft, self._remarks
        if not self._kinds.isdisjoint(WEAK):
            before = draft.edit_count
            forward_weak_loads(self._identity, remarks)
            if draft.edit_count != before:
                self._identity = Identity(draft, self._environment)
            remove_unread_weak(self._calls(), self._identity, remarks)
        for _ in range(MAX_ROUNDS):
            if not simplify.remove_inert(self._calls(), self._identity, remarks):
                break
            self._identity = Identity(draft, self._environment)
        if Kind.AUTORELEASE_RV in self._kinds:
            simplify.cancel_inlined_returns(self._calls(), self._identity, remarks)
        if Kind.POOL_PUSH in self._kinds:
            remove_empty_pools(self._calls(), self._identity, remarks)

    def _explain(self, timeline: Timeline, pairs: Pairs) -> None:
        remarks = self._remarks
        for call in self._draft.reachable_code():
            if not isinstance(call, Call):
                continue
            if call in timeline.claims:
                why = f"it takes over the result of {remarks.quote(timeline.claims[call])}"
            elif call.bundles and attached_kind(call) is Kind.RETAIN_RV and call not in self._draft.detached:
                why = f"it takes over the result of {remarks.quote(call)}"
            elif call in pairs.obstacles:
                why = self._reason(call, pairs.obstacles[call], timeline)
            elif kind_of(call) is Kind.RETAIN_BLOCK:
                why = f"{remarks.quote(call)} may copy a block to the heap"
            else:
                continue
            remarks.say(call, f"kept retain: {why}")

    def _reason(self, retain: Instruction, obstacle: Instruction | Unmatched, timeline: Timeline) -> str:
        quote, root = self._remarks.quote, self._identity.root(argument(retain))
        if isinstance(obstacle, Instruction):
            user = self._next_user(root, obstacle, timeline)
            if user and kind_of(user) is not Kind.RELEASE:
                return f"{quote(obstacle)} may release the object, and {quote(user)} uses it"
            return f"{quote(obstacle)} may release the object before its lifetime ends"
        if obstacle.has_release:
            return f"its release is shared with a path through {quote(obstacle.at)}, which does not match it"
        if heir := self._next_user(root, retain, timeline):
            return f"no release matches it: {quote(heir)} may take the reference over"
        return f"no release matches it on the path through {quote(obstacle.at)}"

    def _next_user(self, root: Value, after: Instruction, timeline: Timeline) -> Instruction | None:
        """The next thing in the same block that uses the object."""
        users = self._users.get(root, [])
        index = bisect_right(users, timeline.position[after], key=lambda use: timeline.position[use[0]])
        return next((user for user, _ in users[index : index + 1] if user.block is after.block), None)

    @cached_property
    def _users(self) -> dict[Value, list[tuple[Instruction, Operand]]]:
        return self._identity.users()
