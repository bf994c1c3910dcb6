"""Instructions, with what a walk asks of each worked out once.

Most encodings stand many times in an image, and lifting is slow, so each is lifted at most a few times.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from keepmark.machine.arm import AArch64, Arm
from keepmark.machine.avr import Avr
from keepmark.machine.cortex_m import CortexM
from keepmark.machine.encodings import UNMODELLED, thumb_branch
from keepmark.machine.instructions import Do, Op, Operand
from keepmark.machine.lifting import SCRATCH
from keepmark.machine.processor import COPY, LONGEST_INSTRUCTION, Processor

COMPUTE, LOAD, STORE, SKIP, JUMP, CALL, RETURN, SPECIAL = Do
Flags = frozenset[str]
NO_FLAGS: Flags = frozenset()
TRAP_VECTORS = ("mtvec", "stvec")
RESUMES = ("mepc", "sepc", "uepc")
LINKS = ("elr_el1", "elr_el2", "elr_el3")
LOCAL = (*SCRATCH, "pc", "PC", "TB", "SKIP")  # These mean nothing after their instruction.
# The system registers that only hold what they are given
STEADY = (*TRAP_VECTORS, *RESUMES, *LINKS, "mscratch", "sscratch", "uscratch", "SP", "EIND", "RAMPZ")
THUMB_REACH = 8192  # bytes


class Decoded(NamedTuple):
    """It has no address, so that one serves for every place where the bytes mean the same."""

    ops: tuple[Op, ...]
    size: int
    is_plain: bool  # It only computes, loads and stores, and leaves the stack pointer alone.
    has_accesses: bool
    is_special: bool  # It has an operation that is not modelled, or sets a trap vector.
    is_call: bool
    is_conditional: bool  # It may skip itself, or it branches on the flags.
    goes_on: bool  # to the next instruction, if calls return
    reads: Flags
    sets: Flags  # if it is plain
    slices: dict[Flags, tuple[Op, ...]]

    def setting_only(self, wanted: Flags) -> tuple[Op, ...]:
        """Its operations, less those that serve only the other flags. They are most of all operations."""
        if (found := self.slices.get(wanted)) is None:
            kept, used = [], set[Operand](wanted)
            for op in reversed(self.ops):
                do, out, a, b, _ = op
                if do is not COMPUTE or out in used or not (out in self.sets or out.startswith(SCRATCH)):
                    used.discard(out)
                    used.update((a, b))
                    kept.append(op)
            found = self.slices[wanted] = tuple(reversed(kept))
        return found


class _Sample(NamedTuple):
    address: int
    decoded: Decoded
    relative: Sequence[tuple[int, int]] = ()  # the operations and fields that move with the address


class Decoder:
    def __init__(self, processor: Processor) -> None:
        self._processor, self._read = processor, processor.firmware.read
        self._is_thumb = isinstance(processor, CortexM), isinstance(processor, Arm)  # by a location's low bit
        self._has_context = isinstance(processor, Avr)  # A skip's target depends on the next instruction.
        self._page = 4096 if isinstance(processor, AArch64) else 1  # ADRP sees only its page.
        self._steady = general_registers(processor).union(STEADY)
        self._fixed: tuple[dict[bytes, Decoded], ...] = {}, {}  # by the same bit
        # By the two low bits, since Thumb rounds its address down to a word.
        self._samples: tuple[dict[bytes, _Sample], ...] = {}, {}, {}, {}
        self._conditional: dict[int, int] = {}  # how many instructions from there on a Thumb IT governs

    def decode(self, location: int) -> Decoded | None:
        address, mode = location & ~1, location & 1
        code = self._read(address, 2 * LONGEST_INSTRUCTION)
        if self._has_context:
            return self._lift(location, code)
        governed = self._conditional.get(location)
        if governed is None:
            short, long, fixed, samples = code[:2], code[:4], self._fixed[mode], self._samples[location & 3]
            if found := fixed.get(short) or fixed.get(long):
                return found
            # Nearly every one of these is another encoding, and they would be half of all that is lifted.
            if self._is_thumb[mode] and (branch := thumb_branch(address, long)):
                return _branch(address, *branch)
            if (sample := samples.get(short) or samples.get(long)) and sample.relative:
                return self._moved(sample, address)
            if not (self._is_thumb[mode] and short[1:] == b"\xbf" and (mask := code[0] & 15)):
                return self._learn(location, code, sample)
            governed = 6 - (mask & -mask).bit_length()  # with the IT itself
        # SLEIGH must see an IT and each instruction that it governs, in order.
        if (found := self._lift(location, code)) and governed > 1:
            self._conditional[location + found.size] = governed - 1
        return found

    def _learn(self, location: int, code: bytes, earlier: _Sample | None) -> Decoded | None:
        """Two samples of an encoding show which of its constants depend on its address."""
        if not (found := self._lift(location, code)):
            return None
        address, encoding, relative = location & ~1, code[: found.size], None
        if self._is_thumb[location & 1] and found.is_plain and not _has_constant_near(found.ops, address):
            self._fixed[location & 1][encoding] = found
            return found
        earlier = earlier or self._samples[location & 3 ^ 2].get(encoding)
        distance = address - earlier.address if earlier else 0
        if earlier and abs(distance) >= max(self._page, 4) and (self._page == 1 or distance % self._page):
            if found.ops == earlier.decoded.ops:
                self._fixed[location & 1][encoding] = found
            elif not found.sets:
                relative = _relative(earlier.decoded.ops, found.ops, distance)
        if relative or encoding not in self._samples[location & 3]:
            self._samples[location & 3][encoding] = _Sample(address, found, relative or ())
        return found

    def _moved(self, sample: _Sample, address: int) -> Decoded:
        ops, limit = list(sample.decoded.ops), 1 << 8 * self._processor.firmware.word_size
        for index, field in sample.relative:
            fields: list[Any] = list(ops[index])
            fields[field] = (fields[field] + address - sample.address) % limit
            ops[index] = Op._make(fields)
        return Decoded._make((tuple(ops), *sample.decoded[1:]))

    def _lift(self, location: int, code: bytes) -> Decoded | None:
        processor, address = self._processor, location & ~1
        if not (lifted := processor.operations(address, bool(location & 1), code)):
            return None
        size, ops = lifted[0], self._with_fresh_reads(lifted[1])
        flags, reads, sets = processor.flags, NO_FLAGS, NO_FLAGS
        is_plain = goes_on = True
        has_accesses = is_special = is_call = is_conditional = is_skippable = False
        for do, out, a, b, detail in ops:
            if a in flags or b in flags:
                reads |= flags.intersection((a, b)) - sets
            if out in flags and not is_skippable:
                sets |= {out}
            elif out == processor.stack_pointer:
                is_plain = False
            if do is LOAD or do is STORE:
                has_accesses = True
            elif (do is not COMPUTE and detail is not UNMODELLED) or out in TRAP_VECTORS:
                is_plain = False
                is_special |= do is SPECIAL or do is COMPUTE
                is_call |= do is CALL
                is_skippable |= do is SKIP
                is_conditional |= do is JUMP and (a == address + size or (bool(reads) and not sets))
                goes_on &= not (do in (JUMP, RETURN) and b == 1 and not is_skippable)
        traits = is_plain, has_accesses, is_special, is_call, is_conditional, goes_on
        return Decoded(tuple(ops), size, *traits, reads, sets if is_plain else NO_FLAGS, {})

    def _with_fresh_reads(self, ops: list[Op]) -> list[Op]:
        """Hardware changes system registers, and SLEIGH is unsure of vectors, so no value lasts in those."""
        steady, written, stale = self._steady, set[str](), {}
        for _, out, a, b, _ in ops:
            for each in a, b:
                if type(each) is str and each not in steady and each not in written:
                    stale[each] = Op(SPECIAL, each, 0, 0, UNMODELLED)
            written.add(out)
        if not (fresh := [op for name, op in stale.items() if not name.startswith(LOCAL)]):
            return ops
        return fresh + [op._replace(detail=op.detail + len(fresh)) if op.do is SKIP else op for op in ops]


def general_registers(processor: Processor) -> frozenset[str]:
    """With the flags."""
    return processor.flags.union(processor.instruction_sets[0].registers, (processor.stack_pointer,))


def _branch(address: int, is_call: bool, target: int) -> Decoded:
    link = (Op(COMPUTE, "lr", address + 4 | 1, 0, COPY),) if is_call else ()
    ops, is_next = (
        (*link, Op(CALL if is_call else JUMP, "", target, 1)),
        not is_call and target == address + 4,
    )
    return Decoded(ops, 4, False, False, False, is_call, is_next, is_call, NO_FLAGS, NO_FLAGS, {})


def _has_constant_near(ops: Sequence[Op], address: int) -> bool:
    """Other than to jump, a Thumb instruction can make only such an address from its own."""
    for op in ops:
        for each in op.a, op.b:
            if isinstance(each, int) and (each - address + THUMB_REACH) & 0xFFFF_FFFF <= 2 * THUMB_REACH:
                return True
    return False


def _relative(old: Sequence[Op], new: Sequence[Op], distance: int) -> list[tuple[int, int]] | None:
    """Where they differ, if each difference is a constant that has moved by the distance."""
    if len(old) != len(new):
        return None
    found = []
    for index, pair in enumerate(zip(old, new, strict=True)):
        for field, (was, now) in enumerate(zip(*pair, strict=True)):
            if was != now:
                if field not in (2, 3) or type(was) is not int or now != was + distance:
                    return None
                found.append((index, field))
    return found
