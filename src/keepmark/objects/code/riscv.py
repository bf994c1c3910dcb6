"""RISC-V: `auipc` and `lui` with the instructions that complete them, and offsets from `gp`, `tp` and zero.

The forms are those of the RISC-V Instruction Set Manual, volume I. The letters of a scattered immediate are
in alphabetical order, from its highest bit down.
"""

import numpy as np

from keepmark.objects.code.effects import (
    NO_REGISTER,
    Action,
    Column,
    Effect,
    Fields,
    Flow,
    Forms,
    Instructions,
    branch,
    choose,
    decode,
    instruction_starts,
    only_if,
    spill,
    start,
    units,
)
from keepmark.objects.code.references import USES_THREAD_POINTER, Basis, References, Runs
from keepmark.objects.code.trace import CallRegisters, trace
from keepmark.objects.elf.memory import Memory

ZERO, RA, SP, GP, TP, T0, T1, A0, T3 = 0, 1, 2, 3, 4, 5, 6, 10, 28
CONVENTION = CallRegisters(first_result=A0, arguments=0xFF << A0, preserved=0x0FFC0300)  # s0 to s11
EF_RISCV_FLOAT_ABI_DOUBLE = 4


def references(memory: Memory, runs: Runs, global_pointer: int | None) -> References:
    address, run, halves = units(memory, runs, 2)
    is_wide = halves & 3 == 3
    starts = instruction_starts(run, is_wide)
    encodings = halves[starts] | np.append(halves, np.uint32(0))[starts + 1] * is_wide[starts] << 16
    # Zcmp takes the encodings that store a double.
    forms = {} if memory.flags & EF_RISCV_FLOAT_ABI_DOUBLE else ZCMP
    forms = forms | (RV64 if memory.word_size == 8 else RV32) | FORMS
    effect, address = decode(forms, encodings), address[starts]
    effect.change(effect.result == ZERO, result=NO_REGISTER)

    # The linker relaxes an address within 2 KiB of one of these into an offset from it (psABI, "Relaxation").
    for register, base in ((ZERO, 0), (TP, memory.thread_pointer), (GP, global_pointer)):
        if base is not None:
            is_offset = (effect.source == register) & (effect.result != register)
            for old, new in ((Action.ACCESS, Action.TOUCH), (Action.ADD, Action.ADDRESS)):
                rows = is_offset & (effect.action == old)
                effect.change(rows, action=new, source=NO_REGISTER, number=effect.number + base)
    adds_tp = (effect.action == Action.ADD_INDEX) & ((effect.source == TP) | (effect.other == TP))
    offsets = effect.source + effect.other - TP
    effect.change(adds_tp, action=Action.ADD_PART, source=offsets, number=memory.thread_pointer)
    threaded = References.of(address[adds_tp], address[adds_tp], USES_THREAD_POINTER, Basis.CERTAIN)
    code = Instructions(address, run[starts], np.zeros(len(starts), bool), effect)
    return References.join([trace(memory, runs, code, CONVENTION), threaded])


def _calls(link: Column, otherwise: Column) -> Column:
    """Through `t0` a function calls the routine that saves its registers, and that changes no others."""
    return np.select([link == ZERO, link == T0], [otherwise, Flow.ON], Flow.CALL)


def _jalr(link: Column, base: Column, offset: Column = 0) -> Effect:
    leaves = np.isin(base, (ZERO, RA, T1, T3))  # a return, a tail call or an entry of the PLT
    flow = _calls(link, np.where(leaves, Flow.STOP, Flow.SWITCH))
    return Effect(Action.ACCESS, source=base, number=offset, flow=flow)


def _access(is_load: Column, register: Column, base: Column, offset: Column) -> Effect:
    return Effect(
        Action.ACCESS, only_if(is_load, register), base, offset, stored=np.where(is_load, 0, 1 << register)
    )


def _wide_access(f: Fields, is_load: Column) -> Effect:
    offset = f.signed("i")
    is_spill = (f.n == SP) & (f.vz >> 1 == 1) & (offset >= 0)
    return choose(is_spill, spill(is_load, f.t, offset), _access(is_load, f.t, f.n, offset))


ZCMP: Forms = {
    "101 111.0 ...... 10": lambda f: Effect(flow=Flow.STOP),  # cm.popret
    "101 011 ... 11 ... 10": lambda f: Effect(clobbers=3 << A0),  # cm.mva01s
}
RV32: Forms = {
    "001 a g cc b e d hhh f 01": lambda f: branch(Flow.CALL, f.signed("abcdefgh") * 2),  # c.jal
    ".11 bbb nnn c a ... 00": lambda f: Effect(Action.ACCESS, source=f.n + 8, number=f.abc * 4),  # c.flw
}
RV64: Forms = {
    "s11 bbb nnn aa ttt 00": lambda f: _access(f.s == 0, f.t + 8, f.n + 8, f.ab * 8),  # c.ld, c.sd
    "011 b ttttt cc aaa 10": lambda f: spill(True, f.t, f.abc * 8),
    "111 bbb aaa ttttt 10": lambda f: spill(False, f.t, f.ab * 8),
}
FORMS: Forms = {
    "i*20 ddddd 0a10111": lambda f: start(Action.PART, f.d, f.signed("i") << 12, f.a - 1),
    "a e*10 c b*8 ddddd 1101111": lambda f: branch(_calls(f.d, Flow.JUMP), f.signed("abce") * 2),  # jal
    "i*12 nnnnn 000 ddddd 1100111": lambda f: _jalr(f.d, f.n, f.signed("i")),
    "a cccccc .*13 dddd b 1100011": lambda f: branch(Flow.BRANCH, f.signed("abcd") * 2),
    "i*12 nnnnn zzz ttttt 0000v11": lambda f: _wide_access(f, f.v == 0),
    "i*7 ttttt nnnnn zzz iiiii 0100v11": lambda f: _wide_access(f, False),
    ".*12 nnnnn ... ddddd 0101111": lambda f: Effect(Action.ACCESS, f.d, f.n),  # atomics
    "0*12 00000 000 00000 0010011": lambda f: Effect(Action.NOP),
    "i*12 nnnnn 000 ddddd 0010011": lambda f: Effect(Action.ADD, f.d, f.n, f.signed("i")),
    "0*7 mmmmm nnnnn 000 ddddd 0110011": lambda f: Effect(Action.ADD_INDEX, f.d, f.n, other=f.m),
    "0010000 mmmmm ..... ..0 ddddd 011.011": lambda f: Effect(Action.ADD_INDEX, f.d, f.m),  # sh2add
    "00..000 00010 00000 000 00000 1110011": lambda f: Effect(flow=Flow.STOP),  # mret
    "1oo00.. .*13 ddddd 1010011": lambda f: Effect(result=only_if(f.o != 0, f.d)),  # from a float
    ".*20 ddddd 0.1.011": lambda f: Effect(result=f.d),  # other arithmetic
    ".*20 ddddd 1110011": lambda f: Effect(result=f.d),  # csrr
    # The compressed forms
    "000 0*8 000 00": lambda f: Effect(flow=Flow.STOP),
    "000 .*8 ddd 00": lambda f: Effect(result=f.d + 8),
    "s10 bbb nnn c a ttt 00": lambda f: _access(f.s == 0, f.t + 8, f.n + 8, f.abc * 4),  # c.lw, c.sw
    ".01 bbb nnn aa ... 00": lambda f: Effect(Action.ACCESS, source=f.n + 8, number=f.ab * 8),  # c.fld
    "100 0sh nnn b a ttt 00": lambda f: _access(f.s == 0, f.t + 8, f.n + 8, f.ab & ~f.h),  # c.lbu, c.sh
    "000 0 00000 00000 01": lambda f: Effect(Action.NOP),
    "000 i ddddd iiiii 01": lambda f: Effect(Action.ADD, f.d, f.d, f.signed("i")),
    "011 . 00010 ..... 01": lambda f: Effect(result=SP),
    "011 i ddddd iiiii 01": lambda f: start(Action.PART, f.d, f.signed("i") << 12),  # c.lui
    "0.. . ddddd ..... 01": lambda f: Effect(result=f.d),
    "100 ... ddd ..... 01": lambda f: Effect(result=f.d + 8),
    "101 a g cc b e d hhh f 01": lambda f: branch(Flow.JUMP, f.signed("abcdefgh") * 2),
    "11. a dd ... bb ee c 01": lambda f: branch(Flow.BRANCH, f.signed("abcde") * 2),
    "000 . ddddd ..... 10": lambda f: Effect(result=f.d),
    "010 b ttttt ccc aa 10": lambda f: spill(True, f.t, f.abc * 4),
    "110 bbbb aa ttttt 10": lambda f: spill(False, f.t, f.ab * 4),
    "100 1 00000 00000 10": lambda f: Effect(),  # c.ebreak
    "100 l nnnnn 00000 10": lambda f: _jalr(f.l, f.n),
    "100 0 ddddd mmmmm 10": lambda f: Effect(Action.COPY, f.d, f.m),
    "100 1 ddddd mmmmm 10": lambda f: Effect(Action.ADD_INDEX, f.d, f.d, other=f.m),
}
