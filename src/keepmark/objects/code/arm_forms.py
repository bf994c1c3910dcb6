"""The Arm and Thumb instructions that write a general register, use an address or change the flow.

The forms are those of the Arm Architecture Reference Manual for Armv7-A and Armv7-M, chapters A5 and A6. A
distance from the program counter is given as it is encoded, and a write to that register is a jump.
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
    branch,
    choose,
    only_if,
    spill,
)

IP, SP, LR, PC = 12, 13, 14, 15


def _signed(is_up: Column, distance: Column) -> Column:
    return np.where(is_up, distance, -distance)


def _writes(register: Column) -> Effect:
    """Many forms name the program counter where they mean no register."""
    return Effect(result=only_if(register != PC, register))


def _access(result: Column, base: Column, offset: Column, clobbers: Column = 0) -> Effect:
    literal = Effect(Action.TOUCH, result, number=offset, anchor=-4, clobbers=clobbers)
    return choose(base == PC, literal, Effect(Action.ACCESS, result, base, offset, clobbers=clobbers))


def _loaded(f: Fields, is_word: Column) -> Column:
    """The register `t`, if `l` marks a load. A load of less than a word into `pc` is a prefetch."""
    return only_if(f.l & (is_word | (f.t != PC)), f.t)


def _single(f: Fields, is_word: Column, base: Column, offset: Column, moves_base: Column = 0) -> Effect:
    access = _access(_loaded(f, is_word), base, offset, moves_base << base)
    access = access._replace(stored=(f.l == 0) << f.t)
    literal = access._replace(action=Action.LITERAL)
    is_spill = is_word & (base == SP) & (moves_base == 0) & (offset >= 0)
    return choose(is_spill, spill(f.l, f.t, offset), choose(is_word & f.l & (base == PC), literal, access))


def _indexed(result: Column, f: Fields, moves_base: Column = 0) -> Effect:
    """An access at `n` plus `m`, which is shifted by `s`."""
    return Effect(
        Action.INDEX,
        result,
        f.n,
        other=only_if(f.s == 0, f.m),
        clobbers=moves_base << f.n,
        stored=(result == NO_REGISTER) << f.t,
    )


def _sum(f: Fields) -> Effect:
    return Effect(Action.ADD_INDEX, f.d, f.n, other=only_if(f.s == 0, f.m))


def _move_half(f: Fields) -> Effect:
    """`movw` clears the upper half, so `movt` adds to it."""
    return Effect(np.where(f.t, Action.ADD, Action.PART), f.d, only_if(f.t, f.d), f.ai << 16 * f.t)


def _multiple(f: Fields) -> Effect:
    return Effect(source=f.n, clobbers=f.l * f.r | f.w << f.n, stored=(1 - f.l) * f.r)


def _vector(f: Fields) -> Effect:
    return _access(NO_REGISTER, f.n, 0, (f.m != PC) << f.n)


def _rotated(value: Column, by: Column) -> Column:
    return (value >> by | value << 32 - by) & 0xFFFFFFFF


def _arm_add(f: Fields, sign: int) -> Effect:
    number = sign * _rotated(f.i, 2 * f.r)
    # An entry of the PLT sums its slot's address in `ip`, from whole pages and a last offset.
    return Effect(
        np.where((f.d == IP) & (number % 0x1000 == 0), Action.ADD_PART, Action.ADD), f.d, f.n, number
    )


def _arm_extra(f: Fields) -> Effect:
    """A halfword, a signed byte, or two words. Bit `k` tells an immediate offset from a register."""
    is_pair = f.lo == 0b010
    result, clobbers = only_if(f.l | is_pair, f.t), is_pair << f.t + 1 | (f.pw != 0b10) << f.n
    indexed = Effect(Action.INDEX, result, f.n, other=f.m, clobbers=clobbers)
    return choose(f.k, _access(result, f.n, _signed(f.u, f.im) * f.p, clobbers), indexed)


def _expanded(field: Column) -> Column:
    """This is the manual's ThumbExpandImm."""
    spread = np.array([1, 0x00010001, 0x01000100, 0x01010101])[field >> 8 & 3] * (field & 0xFF)
    return np.where(field >> 10, _rotated(field & 0x7F | 0x80, field >> 7), spread)


def _exclusive(f: Fields) -> Effect:
    """A store writes its status to `d`."""
    return _access(np.where(f.l, f.t, only_if(f.d != PC, f.d)), f.n, f.i * 4)


def _thumb_call(f: Fields) -> Effect:
    distance = (f.signed("sji") ^ (1 - f.s) * 3 << 21) * 2
    return branch(np.where(f.l, Flow.CALL, Flow.JUMP), distance, np.where(f.x, -1, -4))


def _thumb_pair(f: Fields) -> Effect:
    access = _access(only_if(f.l, f.t), f.n, _signed(f.u, f.i * 4) * f.p, f.l << f.s | f.w << f.n)
    return access._replace(stored=(1 - f.l) * (1 << f.t | 1 << f.s))


def _table_branch(f: Fields) -> Effect:
    """`tbb` and `tbh`. Their number is the size of an entry."""
    return Effect(source=f.n, number=1 + f.h, flow=Flow.SWITCH)


def _exchange(f: Fields) -> Effect:
    return choose(f.l, Effect(source=f.m, flow=Flow.CALL), Effect(Action.COPY, PC, f.m))


COPROCESSOR: Forms = {
    "....1101 u.0. nnnn .... 101. i*8": lambda f: _access(NO_REGISTER, f.n, _signed(f.u, f.i * 4)),  # vldr
    "....1100 0101 ssss tttt .*12": lambda f: Effect(result=f.t, clobbers=1 << f.s),  # vmov
    "....110. ..w. nnnn .*16": lambda f: _access(NO_REGISTER, f.n, 0, f.w << f.n),  # vldm
    "....1110 0001 1101 tttt 1111 0111 0000": lambda f: Effect(Action.THREAD, f.t),
    "....1110 ...1 .... tttt .*7 1 ....": lambda f: _writes(f.t),  # mrc, vmov
}
ARM: Forms = {
    "1111 101 h i*24": lambda f: branch(Flow.CALL, f.signed("ih") * 2),  # blx
    "1111 0100 ...0 nnnn .*12 mmmm": _vector,
    "1111 .*28": lambda f: Effect(),
    "....101 l i*24": lambda f: branch(np.where(f.l, Flow.CALL, Flow.JUMP), f.signed("i") * 4),
    "....0011 0010 0000 1111 0*12": lambda f: Effect(Action.NOP),
    "....0001 1010 0*20": lambda f: Effect(Action.NOP),  # mov r0, r0
    "....0001 0010 1*12 00l1 mmmm": _exchange,
    "1110 0111 1111 .*12 1111 ....": lambda f: Effect(flow=Flow.STOP),  # udf
    "....0011 0t00 aaaa dddd i*12": _move_half,
    "....0000 w... dddd eeee .... 1001 ....": lambda f: Effect(result=f.d, clobbers=f.w << f.e),  # mul
    "....0001 .... nnnn dddd .... 1001 ....": lambda f: _access(only_if(f.d != PC, f.d), f.n, 0),  # ldrex
    "....000p ukwl nnnn tttt iiii 1oo1 mmmm": _arm_extra,
    "....0001 0..0 dddd .*8 1..0 ....": lambda f: _writes(f.d),  # smulbb
    "....0001 0..0 .... dddd .*12": lambda f: _writes(f.d),  # mrs, clz
    "....00.1 0... .*20": lambda f: Effect(),  # cmp
    "....0010 100. nnnn dddd rrrr i*8": lambda f: _arm_add(f, 1),
    "....0010 010. nnnn dddd rrrr i*8": lambda f: _arm_add(f, -1),
    "....0000 100. nnnn dddd s*7 0 mmmm": _sum,
    "....0001 101. 0000 dddd 0*8 mmmm": lambda f: Effect(Action.COPY, f.d, f.m),
    "....00 .*10 dddd .*12": lambda f: Effect(result=f.d),  # other arithmetic
    "....010p ubwl nnnn tttt i*12": lambda f: _single(f, f.b == 0, f.n, _signed(f.u, f.i) * f.p, f.pw != 2),
    "....011p ..wl nnnn tttt s*7 0 mmmm": lambda f: _indexed(only_if(f.l, f.t), f, f.pw != 2),
    "....0111 0... dddd .*11 1 ....": lambda f: _writes(f.d),  # sdiv
    "....011. .*8 dddd .*12": lambda f: _writes(f.d),  # uxtb, ubfx
    "....100. ..wl nnnn r*16": _multiple,
    **COPROCESSOR,
}
THUMB: Forms = {
    "0000000000 mmm ddd": lambda f: Effect(Action.COPY, f.d, f.m),
    "0001100 mmm nnn ddd": _sum,
    "000111 s iii nnn ddd": lambda f: Effect(Action.ADD, f.d, f.n, _signed(f.s == 0, f.i)),
    "000 .*10 ddd": lambda f: Effect(result=f.d),
    "00100 ddd .*8": lambda f: Effect(result=f.d),
    "0011 s ddd i*8": lambda f: Effect(Action.ADD, f.d, f.d, _signed(f.s == 0, f.i)),
    "010000 oooo ... ddd": lambda f: Effect(result=only_if(~np.isin(f.o, (8, 10, 11)), f.d)),  # not tst, cmp
    "01000100 d mmmm ddd": lambda f: Effect(Action.ADD_INDEX, f.d, f.d, other=f.m),
    "01000110 1 1000 000": lambda f: Effect(Action.NOP),  # mov r8, r8
    "01000110 d mmmm ddd": lambda f: Effect(Action.COPY, f.d, f.m),
    "01000111 0 1111 000": lambda f: branch(Flow.STOP, 0, -4),  # With `bx pc`, a stub goes on in Arm code.
    "01000111 l mmmm ...": _exchange,
    "01001 ttt i*8": lambda f: Effect(Action.LITERAL, f.t, number=f.i * 4, anchor=-4),
    "0101 ooo mmm nnn ttt": lambda f: _indexed(only_if(f.o >= 3, f.t), f),
    "011 b l iiiii nnn ttt": lambda f: _single(f, f.b == 0, f.n, f.i * (4 - 3 * f.b)),
    "1000 l iiiii nnn ttt": lambda f: _single(f, False, f.n, f.i * 2),
    "1001 l ttt i*8": lambda f: spill(f.l, f.t, f.i * 4),
    "1010 s ddd i*8": lambda f: Effect(Action.ADD, f.d, np.where(f.s, SP, PC), f.i * 4),
    "1011 .0i1 iiiii ...": lambda f: branch(Flow.BRANCH, f.i * 2),  # cbz
    "1011 .010 ..... ddd": lambda f: Effect(result=f.d),  # uxtb, rev
    "1011 110 p r*8": lambda f: Effect(clobbers=f.p << PC | f.r),  # pop
    "1011 1111 0*8": lambda f: Effect(Action.NOP),
    "1100 l nnn r*8": lambda f: Effect(
        source=f.n, clobbers=f.l * f.r | 1 << f.n, stored=(1 - f.l) * f.r
    ),  # ldm, stm
    "1101 111 s .*8": lambda f: Effect(flow=np.where(f.s, Flow.ON, Flow.STOP)),  # svc, udf
    "1101 .... i*8": lambda f: branch(Flow.BRANCH, f.signed("i") * 2),
    "11100 i*11": lambda f: branch(Flow.JUMP, f.signed("i") * 2),
    # The wide forms
    "1110100. .0wl nnnn r*16": _multiple,
    "11101000 1101 nnnn 1111 0000 000h ....": _table_branch,
    "11101000 010l nnnn tttt dddd i*8": _exclusive,
    "11101000 110l nnnn tttt .*8 dddd": _exclusive,
    "1110100p u1wl nnnn tttt ssss i*8": _thumb_pair,
    "11101010 010. 1111 0000 dddd 0000 mmmm": lambda f: Effect(Action.COPY, f.d, f.m),
    "1110101. .*8 .... 1111 .*8": lambda f: Effect(),  # cmp
    "11101011 000. nnnn 0sss dddd ssss mmmm": _sum,
    "1110101. .*8 .... dddd .*8": lambda f: Effect(result=f.d),
    "11110. .*10 0... 1111 .*8": lambda f: Effect(),  # cmp
    "11110 i 0 1000 . nnnn 0 iii dddd i*8": lambda f: Effect(Action.ADD, f.d, f.n, _expanded(f.i)),
    "11110 i 0 1101 . nnnn 0 iii dddd i*8": lambda f: Effect(Action.ADD, f.d, f.n, -_expanded(f.i)),
    "11110 i 10 s0.0 nnnn 0 iii dddd i*8": lambda f: Effect(Action.ADD, f.d, f.n, _signed(f.s == 0, f.i)),
    "11110 i 10 t100 aaaa 0 iii dddd i*8": _move_half,
    "11110. .*10 0... dddd .*8": lambda f: Effect(result=f.d),
    "11110011 1010 1111 1000 0*12": lambda f: Effect(Action.NOP),
    "11110011 111. .... 10.0 dddd .*8": lambda f: _writes(f.d),  # mrs
    "11110111 1111 .... 1010 .*12": lambda f: Effect(flow=Flow.STOP),  # udf
    "11110.11 1... .... 10.0 .*12": lambda f: Effect(),  # msr, dmb
    "11110 s .... c*6 10 b 0 a d*11": lambda f: branch(Flow.BRANCH, f.signed("sabcd") * 2),
    "11110 s i*10 1 l j x j i*11": _thumb_call,
    "11111001 ...0 nnnn .*12 mmmm": _vector,
    "1111100. uzzl 1111 tttt i*12": lambda f: _single(f, f.z == 2, PC, _signed(f.u, f.i)),
    "1111100. 1zzl nnnn tttt i*12": lambda f: _single(f, f.z == 2, f.n, f.i),
    "1111100. 0zzl nnnn tttt 1puw i*8": lambda f: _single(f, f.z == 2, f.n, _signed(f.u, f.i) * f.p, f.w),
    "1111100. 0zzl nnnn tttt 0*6 ss mmmm": lambda f: _indexed(_loaded(f, f.z == 2), f),
    "11111011 1... .... eeee dddd .*8": lambda f: Effect(result=f.d, clobbers=(f.e != PC) << f.e),  # umull
    "1111101. .*12 dddd .*8": lambda f: _writes(f.d),  # shifts, mul
    **COPROCESSOR,
}
