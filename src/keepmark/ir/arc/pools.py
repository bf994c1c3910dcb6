"""Autorelease pools that nothing can be put in."""

from keepmark.ir.arc.draft import UNDEFINED
from keepmark.ir.arc.identity import Identity
from keepmark.ir.arc.intrinsics import Kind, argument, kind_of
from keepmark.ir.arc.remarks import Remarks
from keepmark.ir.arc.simplify import Calls
from keepmark.ir.body import Block, Instruction

MAX_STEPS = 2000
"""How many instructions of one pool are looked at."""


def remove_empty_pools(calls: Calls, identity: Identity, remarks: Remarks) -> None:
    draft, users = identity.draft, identity.users()
    code = {block: draft.code(block) for block in draft.graph.order}
    index = {instruction: at for instructions in code.values() for at, instruction in enumerate(instructions)}
    for push, kind in reversed(calls):
        pops = [user for user, _ in users.get(push, ())] if kind is Kind.POOL_PUSH else []
        is_local = pops and all(kind_of(pop) is Kind.POOL_POP for pop in pops)
        if is_local and _is_empty(push, code, index[push] + 1, identity):
            remarks.removed([push, *pops], "nothing in the pool can autorelease or run a dealloc")
            for call in (push, *pops):
                draft.remove(call, UNDEFINED)


def _is_empty(
    push: Instruction, code: dict[Block, list[Instruction]], start: int, identity: Identity
) -> bool:
    """What happens in an inner pool stays there, as long as every path pops that first."""
    draft, steps = identity.draft, 0
    work: list[tuple[Block, int, Instruction | None]] = [(push.block, start, None)]
    seen = set(work)
    while work:
        block, start, inner = work.pop()
        for at in range(start, len(code[block])):
            instruction, steps = code[block][at], steps + 1
            if steps > MAX_STEPS:
                return False
            if instruction in draft.removed:
                continue
            kind = kind_of(instruction)
            popped = identity.root(argument(instruction)) if kind is Kind.POOL_POP else None
            if popped is push and not inner:
                break
            if popped is push or instruction is push:
                return False
            if inner:
                inner = None if popped is inner else inner
            elif kind is Kind.POOL_PUSH:
                inner = instruction
            elif identity.environment.effects(instruction).autoreleases:
                return False
        else:
            fresh = {(each, 0, inner) for each in draft.graph.successors[block]} - seen
            seen |= fresh
            work += fresh
    return True
