"""Calls that go without a search of the graph: those on inert values, and the halves of a handshake."""

from functools import partial

from keepmark.ir.arc.identity import Identity, uncast
from keepmark.ir.arc.intrinsics import ATTACHED_CALL, Kind, argument, attached_kind, kind_of
from keepmark.ir.arc.neighbours import Neighbours
from keepmark.ir.arc.remarks import Remarks
from keepmark.ir.body import Call, Instruction

_COUNTING = frozenset(
    {
        Kind.RETAIN,
        Kind.RETAIN_RV,
        Kind.UNSAFE_CLAIM,
        Kind.RETAIN_BLOCK,
        Kind.RELEASE,
        Kind.AUTORELEASE,
        Kind.AUTORELEASE_RV,
        Kind.RETAIN_AUTORELEASE,
    }
)

MAX_JOIN = 8
"""How many other retains and releases may stand between a release and the retain that cancels it."""

Calls = list[tuple[Call, Kind]]


def remove_inert(calls: Calls, identity: Identity, remarks: Remarks) -> bool:
    """Returns whether that changed any value's root."""
    has_new_roots = False
    for call, kind in calls:
        root = identity.root(argument(call)) if kind in _COUNTING else None
        if kind is Kind.CAST:
            why = "it only returns its argument"
        elif root is not None and (root == "null" or identity.is_null_in(root, call.block)):
            why = "the object is null"
        elif root is not None and identity.is_inert(root):
            why = "the object is a constant that is not counted"
        else:
            continue
        remarks.removed([call], why)
        identity.draft.remove(call)
        has_new_roots |= kind is Kind.RETAIN_BLOCK
    return has_new_roots


def cancel_inlined_returns(calls: Calls, identity: Identity, remarks: Remarks) -> None:
    """Do at compile time the handshake between an inlined callee's autorelease and its caller's claim."""
    draft, neighbours = identity.draft, Neighbours(identity)
    missed = _missed_by_inliner(calls, identity)
    for give, kind in calls:
        if kind is not Kind.AUTORELEASE_RV or give in draft.removed:
            continue
        claim = neighbours.after(give, past_computation=True)
        claim_kind = kind_of(claim)
        is_claim = claim_kind in (Kind.RETAIN_RV, Kind.UNSAFE_CLAIM) or (
            claim_kind is Kind.RETAIN and give in missed
        )
        if claim and is_claim and identity.root(argument(claim)) == identity.root(argument(give)):
            remarks.removed([give, claim], "the callee was inlined, so the object is handed over directly")
            draft.remove(give)
            if claim_kind is Kind.UNSAFE_CLAIM:
                draft.insert(draft.call("release", claim, (claim.operands[1].type, argument(claim))), claim)
            draft.remove(claim)
        elif missed.get(give) is False:
            remarks.removed([give], "the callee was inlined and its result is not kept, so it is released")
            draft.insert(draft.call("release", give, (give.operands[1].type, argument(give))), give)
            draft.remove(give)


def _missed_by_inliner(calls: Calls, identity: Identity) -> dict[Instruction, bool]:
    """Inlined autoreleases whose result a bundle claimed, with whether the inliner put a retain after them.

    With its ARC passes off, LLVM 14 cancels none, since their results are in use. The caller's
    `clang.arc.noop.use` of that result shows where the bundle was.
    """
    missed: dict[Instruction, bool] = {}
    for block in {call.block for call, kind in calls if kind is Kind.AUTORELEASE_RV}:
        give, is_retained = None, False
        for each in block.instructions:
            kind = kind_of(each)
            if kind is Kind.AUTORELEASE_RV:
                give, is_retained = each, False
            elif kind is Kind.RETAIN:
                is_retained = True
            elif give and kind is Kind.NOTE and any(uncast(use.value) is give for use in each.operands):
                missed[give] = is_retained
            elif not identity.environment.is_codeless(each):
                if give and is_retained and _is_noted_after_merge(give, each):
                    missed[give] = True
                give = None
    return missed


def _is_noted_after_merge(give: Instruction, jump: Instruction) -> bool:
    """Where both arms of `?:` claim a result, LLVM joins their notes into one of a phi."""
    if jump.opcode != "br" or len(jump.block.successors) != 1:
        return False
    merge = jump.block.successors[0]
    names = {phi for phi in merge.phis for value, _ in phi.incoming if uncast(value) is give}
    notes = (each for each in merge.instructions if kind_of(each) is Kind.NOTE)
    return any(uncast(use.value) in names for note in notes for use in note.operands)


def join_lifetimes(calls: Calls, identity: Identity, remarks: Remarks) -> None:
    """A release that is sure to be followed by a retain cannot have been the last one."""
    draft, neighbours = identity.draft, Neighbours(identity)
    for release, kind in calls:
        if kind is not Kind.RELEASE or draft.is_precise(release):
            continue
        root, following = identity.root(argument(release)), neighbours.after(release, past_computation=True)
        for _ in range(MAX_JOIN):
            if not following or kind_of(following) not in (Kind.RETAIN, Kind.RELEASE):
                break
            if kind_of(following) is Kind.RETAIN and identity.root(argument(following)) == root:
                remarks.removed([release, following], "the object is retained again at once")
                draft.remove(release)
                draft.remove(following)
                break
            following = neighbours.after(following, past_computation=True)


def forward_results(calls: Calls, identity: Identity, remarks: Remarks) -> None:
    """In `return f()`, leave the handshake to `f` and our caller, if `f` is known to autorelease."""
    draft, neighbours = identity.draft, Neighbours(identity)
    for give, kind in calls:
        if kind is not Kind.AUTORELEASE_RV or give in draft.removed or give.tail == "musttail":
            continue
        root, end, take = identity.root(argument(give)), neighbours.after(give), neighbours.before(give)
        if not (take and end and end.opcode == "ret" and end.operands):
            continue
        if identity.root(end.operands[0].value) != root or identity.root(take) != root:
            continue
        is_attached = attached_kind(take) is Kind.RETAIN_RV
        producer = neighbours.producer(take) if kind_of(take) is Kind.RETAIN_RV else None
        call = take if is_attached else producer
        if not isinstance(call, Call) or (not is_attached and attached_kind(call)):
            continue
        is_pooled = call.callee.value in identity.environment.returns_autoreleased
        if is_pooled and _make_tail_call(call, give, identity):
            remarks.removed([give, take], "the callee autoreleases its result, which is returned as it came")
            draft.remove(give)
            if is_attached:
                draft.defer(partial(_detach, call))
                draft.detached.add(call)
            else:
                draft.remove(take)


def _make_tail_call(call: Call, give: Instruction, identity: Identity) -> bool:
    """Only after a tail call does the callee see our caller's claim. Also removes what would prevent one."""
    draft = identity.draft
    if call.opcode != "call" or call.block is not give.block or call.tail == "notail":
        return False
    if not call.tail and (
        draft.has_stack_variables or draft.function.attributes.get("disable-tail-calls") == "true"
    ):
        return False
    code = draft.code(call.block)
    for each in code[code.index(call) : code.index(give)]:
        if kind_of(each) is Kind.NOTE or identity.environment.is_marker(each):
            draft.remove(each)
    draft.defer(lambda: setattr(call, "tail", "tail"))
    return True


def _detach(call: Call) -> None:
    call.bundles = tuple(bundle for bundle in call.bundles if bundle.tag != ATTACHED_CALL)
