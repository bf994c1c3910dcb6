"""Weak loads whose value is known, and weak variables that nothing reads."""

from keepmark.ir.arc.draft import NULL, UNDEFINED
from keepmark.ir.arc.identity import Identity, is_pointer
from keepmark.ir.arc.intrinsics import Kind, argument, kind_of
from keepmark.ir.arc.remarks import Remarks
from keepmark.ir.arc.simplify import Calls
from keepmark.ir.arc.stack_blocks import may_be_stack_block
from keepmark.ir.body import Block, Call, Instruction, Value

WEAK = frozenset({Kind.LOAD_WEAK, Kind.LOAD_WEAK_RETAINED, Kind.STORE_WEAK})
MAX_SLOTS = 32

Known = dict[Value, Instruction]
"""For each slot, the weak load or store whose result it still holds."""


def forward_weak_loads(identity: Identity, remarks: Remarks) -> None:
    """A slot changes only by a weak store, or by a dealloc, which takes a release."""
    draft, graph = identity.draft, identity.draft.graph
    leaving: dict[Block, Known] = {}
    for block in graph.order:
        first, *others = [leaving.get(each, {}) for each in graph.predecessors[block]] or [{}]
        known = {
            slot: source for slot, source in first.items() if all(each.get(slot) is source for each in others)
        }
        for instruction in draft.code(block):
            kind = kind_of(instruction)
            if kind in (Kind.LOAD_WEAK, Kind.LOAD_WEAK_RETAINED):
                slot = identity.root(argument(instruction))
                if slot in known:
                    _forward(known[slot], instruction, identity, remarks)
                else:
                    known[slot] = instruction
            elif known:
                _invalidate(known, instruction, identity)
            if kind is Kind.STORE_WEAK and not _may_read_as_null(instruction, identity):
                known[identity.root(argument(instruction))] = instruction
            if len(known) > MAX_SLOTS:
                del known[next(iter(known))]
        leaving[block] = known


def _may_read_as_null(store: Instruction, identity: Identity) -> bool:
    """GNUstep's weak store returns a stack block, and its weak load then gives null."""
    stored = argument(store, 1)
    return identity.root(stored) != NULL and may_be_stack_block(stored, identity)


def _invalidate(known: Known, instruction: Instruction, identity: Identity) -> None:
    written = []
    if kind_of(instruction) in (Kind.STORE_WEAK, Kind.DESTROY_WEAK):
        written = [argument(instruction)]
    elif kind_of(instruction) is Kind.COPY_WEAK:
        written = [argument(instruction), argument(instruction, 1)]
    elif identity.environment.effects(instruction).changes_weak:
        known.clear()
    elif instruction.opcode == "store" and is_pointer(instruction.operands[0].type):
        written = [instruction.operands[1].value]
    elif isinstance(instruction, Call) and (instruction.callee_name or "").startswith("llvm.mem"):
        written = [instruction.arguments[0].value]
    for slot in [slot for address in written for slot in known if identity.may_overlap(slot, address)]:
        known.pop(slot, None)


def _forward(source: Instruction, load: Instruction, identity: Identity, remarks: Remarks) -> None:
    draft = identity.draft
    is_null = kind_of(source) is Kind.STORE_WEAK and identity.root(argument(source, 1)) == NULL
    if is_null or kind_of(source) is kind_of(load) is Kind.LOAD_WEAK:
        draft.remove(load, NULL if is_null else source)
    else:
        name = "retain" if kind_of(load) is Kind.LOAD_WEAK_RETAINED else "retainAutorelease"
        draft.replace(load, draft.call(name, load, (source.type or "", source)))
    remarks.removed([load], f"the weak variable has not changed since {remarks.quote(source)}")


def remove_unread_weak(calls: Calls, identity: Identity, remarks: Remarks) -> None:
    draft = identity.draft
    slots = [identity.root(argument(call)) for call, kind in calls if kind is Kind.STORE_WEAK]
    variables = [each for each in slots if isinstance(each, Instruction) and each.opcode == "alloca"]
    if not variables:
        return
    users = identity.users()
    for slot in dict.fromkeys(variables):
        uses = [(user, operand) for user, operand in users.get(slot, ()) if user not in draft.removed]
        if uses and all(
            kind_of(user) in (Kind.STORE_WEAK, Kind.DESTROY_WEAK)
            and operand is user.operands[1]
            and user not in users
            for user, operand in uses
        ):
            remarks.removed([user for user, _ in uses], "nothing reads the weak variable")
            for user, _ in uses:
                draft.remove(user, UNDEFINED)
