"""AArch64: `adrp` or `movz`, and the instructions that complete them.

The forms are those of the Arm Architecture Reference Manual, "A64 instruction set encoding".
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
    only_if,
    spill,
    start,
    units,
)
from keepmark.objects.code.references import References, Runs
from keepmark.objects.code.trace import CallRegisters, trace
from keepmark.objects.elf.memory import Memory

SP = 31  # or the zero register; neither holds an address that we follow
PAGE = -0x1000
CONVENTION = CallRegisters(first_result=0, arguments=0xFF, preserved=0x3FF80000)  # x19 to x29


def references(memory: Memory, runs: Runs) -> References:
    address, run, encodings = units(memory, runs, 4)
    effect = decode(forms(memory), encodings)
    effect.change(effect.result == SP, result=NO_REGISTER)
    return trace(memory, runs, Instructions(address, run, np.zeros(len(run), bool), effect), CONVENTION)


def forms(memory: Memory) -> Forms:
    # The large code model builds an address from `movz` and three `movk`, starting at either end.
    movz = Action.NONE if memory.is_relocated else Action.PART
    thread = memory.thread_pointer
    return {
        "l00101 i*26": lambda f: branch(np.where(f.l, Flow.CALL, Flow.JUMP), f.signed("i") * 4),
        "01010100 i*19 .....": lambda f: branch(Flow.BRANCH, f.signed("i") * 4),  # b.cond
        ".011010. i*19 .....": lambda f: branch(Flow.BRANCH, f.signed("i") * 4),  # cbz
        ".011011. ..... i*14 .....": lambda f: branch(Flow.BRANCH, f.signed("i") * 4),  # tbz
        "1101011. 00l .*21": lambda f: Effect(flow=np.where(f.l, Flow.CALL, Flow.SWITCH)),
        "1101011. .*24": lambda f: Effect(flow=Flow.STOP),  # ret
        "11010100001 .*21": lambda f: Effect(flow=Flow.STOP),  # brk
        "0*16 .*16": lambda f: Effect(flow=Flow.STOP),  # udf
        "1101010100000011001 0*8 11111": lambda f: Effect(Action.NOP),
        "110101010011101111010000010 ddddd": lambda f: start(Action.THREAD, f.d, thread),  # tpidr_el0
        "11010101001 .*16 ddddd": lambda f: Effect(result=f.d),  # mrs
        "0 ll 10000 h*19 ddddd": lambda f: start(Action.ADDRESS, f.d, f.signed("hl"), -1),
        "1 ll 10000 h*19 ddddd": lambda f: start(Action.PART, f.d, f.signed("hl") << 12, PAGE),
        "1s.100010 h i*12 nnnnn ddddd": _add_immediate,
        # A linker turns the offset of a thread's variable into `movz x0, #0, lsl #16` and `movk x0, #OFFSET`.
        "110100101 01 0*16 ddddd": lambda f: start(Action.PART, f.d, thread),
        "110100101 hh i*16 ddddd": lambda f: start(movz * (f.h % 3 == 0), f.d, f.i << 16 * f.h),
        "111100101 hh i*16 ddddd": _movk,
        "10101010000 mmmmm 000000 11111 ddddd": lambda f: Effect(Action.COPY, f.d, f.m),
        "10001011 ..x mmmmm iiiiii nnnnn ddddd": _add_register,
        "..111010010 .*21": lambda f: Effect(),  # ccmp
        "...100. .*20 ddddd": lambda f: Effect(result=f.d),  # other arithmetic
        "....101 .*20 ddddd": lambda f: Effect(result=f.d),
        ".0011110..1 .. ooo 000000 ..... ddddd": _convert,
        "0.001110000 ..... 001.11 ..... ddddd": lambda f: Effect(result=f.d),  # umov
        "oo011v00 i*19 ttttt": _literal,
        "zz111v01 oo i*12 nnnnn ttttt": lambda f: _single(f, f.i << np.where(f.v & f.o >> 1, 4, f.z), 0),
        "zz111v00 oo0 i*9 pw nnnnn ttttt": lambda f: _single(f, f.signed("i") * (f.pw != 1), f.w),
        "..111000 ..1 .*9 00 nnnnn ttttt": lambda f: Effect(Action.ACCESS, f.t, f.n),  # atomics
        "zz111v00 oo1 .*11 nnnnn ttttt": _indexed,
        "oo101v0 pw l i*7 uuuuu nnnnn ttttt": _pair,
        "..001000 1.1 sssss ...... nnnnn .....": lambda f: Effect(Action.ACCESS, f.s, f.n),  # cas
        "..001000 .l. sssss ...... nnnnn ttttt": _exclusive,
        "0.00110. w .*13 nnnnn .....": lambda f: Effect(
            Action.ACCESS, source=f.n, clobbers=f.w << f.n
        ),  # ld1
    }


def _add_immediate(f: Fields) -> Effect:
    return Effect(np.where(f.h, Action.ADD_PART, Action.ADD), f.d, f.n, (1 - 2 * f.s) * f.i << 12 * f.h)


def _add_register(f: Fields) -> Effect:
    return Effect(Action.ADD_INDEX, f.d, f.n, other=only_if(f.xi == 0, f.m))


def _convert(f: Fields) -> Effect:
    """`scvtf`, `ucvtf` and one `fmov` write a floating-point register, and the rest a general one."""
    return Effect(result=only_if(~np.isin(f.o, (2, 3, 7)), f.d))


def _exclusive(f: Fields) -> Effect:
    return Effect(Action.ACCESS, only_if(f.l, f.t), f.n, clobbers=1 << f.s)


def _movk(f: Fields) -> Effect:
    return Effect(np.where(f.h % 3, Action.ADD_PART, Action.ADD), f.d, f.d, f.i << 16 * f.h)


def _literal(f: Fields) -> Effect:
    action = np.where(f.vo == 1, Action.LITERAL, Action.TOUCH)
    return Effect(action, only_if(f.vo < 3, f.t), number=f.signed("i") * 4, anchor=-1)


def _loads(f: Fields) -> Column:
    """Whether it loads a general register, and is neither a store nor a prefetch."""
    return (f.v == 0) & (f.o != 0) & (f.zo != 0b1110)


def _single(f: Fields, offset: Column, moves_base: Column) -> Effect:
    is_spill = (f.n == SP) & (f.vo < 2) & (f.z >= 2) & (moves_base == 0) & (offset >= 0)
    access = Effect(Action.ACCESS, only_if(_loads(f), f.t), f.n, offset, clobbers=moves_base << f.n)
    return choose(is_spill, spill(f.o, f.t, offset), access._replace(stored=(f.vo == 0) << f.t))


def _indexed(f: Fields) -> Effect:
    return Effect(Action.INDEX, only_if(_loads(f), f.t), f.n, stored=(f.vo == 0) << f.t)


def _pair(f: Fields) -> Effect:
    offset = (f.signed("i") << 2 + np.where(f.v, f.o, f.o >> 1)) * (f.pw != 1)
    return Effect(
        Action.ACCESS,
        only_if(f.vl == 1, f.t),
        f.n,
        offset,
        clobbers=(f.vl == 1) << f.u | f.w << f.n,
        stored=(f.vl == 0) * (1 << f.t | 1 << f.u),
    )
