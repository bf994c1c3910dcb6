"""x86-64, where one instruction holds a whole address."""

from collections.abc import Iterator

import numpy as np

from keepmark.graph.arrays import Ints, Mask
from keepmark.objects.code.references import Basis, References, Runs
from keepmark.objects.code.x86_operands import NO_BASE, RBP, REGISTER_ONLY, RIP, RSP, Field, Operands
from keepmark.objects.elf.memory import THREAD_LOCAL, Memory

MOV, ADD, ADD_RAX, NOP = 0xC7, 0x81, 0x05, 0x0F1F  # The first three take an immediate.
SMALLEST_ADDRESS = 0x1000  # No system maps the first page.

Kind = tuple[Field, Mask, Ints, Basis]  # a field, the instructions in which it refers, and their targets


def references(memory: Memory, runs: Runs, got: int) -> References:
    code = Operands(memory, runs)
    kinds = [*_addresses(memory, runs, code, got), *_thread_variables(memory, code)]
    return References.join(
        References.of(code.address[rows], field.site[rows], target[rows], basis)
        for field, rows, target, basis in kinds
    )


def _addresses(memory: Memory, runs: Runs, code: Operands, got: int) -> Iterator[Kind]:
    displacement, immediate = code.displacement, code.immediate
    jump = code.end + immediate.value
    leaves = (jump < runs.start[code.run]) | (jump >= runs.end[code.run])
    yield immediate, code.is_branch & leaves, jump, Basis.BRANCH
    relative, is_relative = code.end + displacement.value, (code.base == RIP) & (displacement.size == 4)
    yield displacement, is_relative, relative, Basis.CERTAIN

    # In the large code model, position-independent code adds 64-bit offsets to the address of the GOT. It
    # finds that by adding one such offset to its own address.
    is_offset = (immediate.size == 8) & (np.abs(immediate.value) < 1 << 31)
    distances = (code.function << 32 ^ got - relative)[is_relative]
    finds_got = is_offset & np.isin(code.function << 32 ^ immediate.value, distances)
    is_offset &= code.in_function_with(finds_got | (is_relative & (relative == got)))
    yield immediate, is_offset & ~finds_got, got + immediate.value, Basis.CERTAIN

    if not memory.is_relocated:
        for field, is_other in ((displacement, is_relative), (immediate, code.is_branch | is_offset)):
            yield field, ~is_other & (np.abs(field.value) >= SMALLEST_ADDRESS), field.value, Basis.OPERAND


def _thread_variables(memory: Memory, code: Operands) -> Iterator[Kind]:
    """The sequences are those of Drepper's "ELF Handling For Thread-Local Storage", for x86-64."""
    displacement, immediate, pointer = code.displacement, code.immediate, memory.thread_pointer
    in_frame = (code.base == RSP) | ((code.base == RBP) & np.isin(code.function, code.framed_functions))
    # A linker fills in four bytes, where an assembler would give a small number only one.
    displaces = (displacement.size == 4) & (code.base != RIP) & (code.opcode != NOP)
    sets_register = code.is_wide & (code.modrm >> 3 == REGISTER_ONLY >> 3) & (immediate.size == 4)
    adds = sets_register & np.isin(code.opcode, (ADD, ADD_RAX)) & (code.base != RSP)

    # An executable's variables lie just below the thread pointer. Code goes through `fs`, or adds to `fs:0`.
    # At other positive offsets from `fs` lie the C library's own fields, such as the stack's canary.
    uses_fs = code.in_function_with(code.has_fs & ((displacement.value <= 0) | (code.base != NO_BASE)))
    reads_pointer = code.in_function_with(code.has_fs & displaces & (displacement.value == 0))
    is_indexed = code.has_fs | (reads_pointer & ~in_frame) | (uses_fs & (code.base == NO_BASE))
    is_held = uses_fs & (adds | (sets_register & (code.opcode == MOV)))
    for field, rows, basis in (
        (displacement, displaces & is_indexed, Basis.CERTAIN),
        (immediate, is_held, Basis.OPERAND),
    ):
        variable = pointer + field.value
        yield field, rows & (variable >= THREAD_LOCAL) & (variable < pointer), variable, basis

    if memory.is_relocated:  # A library adds to the start of its own block.
        for field, rows in ((displacement, displaces & ~in_frame), (immediate, adds | (immediate.size == 8))):
            variable = THREAD_LOCAL + field.value
            yield field, rows & (field.value >= 0) & (variable < pointer), variable, Basis.MODULE_OFFSET
