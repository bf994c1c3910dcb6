"""Which encodings SLEIGH is believed on, and what the others can write.

SLEIGH describes most of the integer core and the plain loads and stores well. Elsewhere it misses writes, or
takes a new instruction for an old one, and a stale value would then rule out a branch that can be taken. So
each instruction set has a table, whose first match decides:

- An encoding in the *core* does what SLEIGH says. `fuzz/instructions.py` holds that against QEMU.
- Any other makes unknown all that its class can write, whether or not SLEIGH knows it.
- One that matches nothing is an unknown instruction.

In a pattern, `-` is any bit. The fields `d` and `e` name registers that are written, and `l` and `h` the even
and the odd one of two that are also read. `p` is both of a pair. `n` and `m` are read, `s` is the base of a
store, and `w` is such a base that is written back. Sources: each architecture's reference manual.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from keepmark.machine.instructions import Do, Op

UNMODELLED = "unmodelled"  # the name of the operation whose result is unknown
FLAGS = "flags"


class Trust(Enum):
    CORE = auto()
    PARTLY = auto()  # SLEIGH's operations run first.
    FIELDS = auto()  # SLEIGH is not asked.
    UNKNOWN = auto()


CORE, PARTLY, FIELDS, UNKNOWN = Trust


class Encoding(NamedTuple):
    mask: int
    value: int
    size: int
    trust: Trust
    fields: Mapping[str, tuple[int, int]]  # the lowest bit and the width of each
    implied: tuple[str, ...]  # the registers that it writes with no field for them

    def unknowns(self, word: int, registers: Sequence[str], flags: frozenset[str]) -> list[Op]:
        """`registers` has their names by number, and an empty one for any that holds nothing."""
        named = {}
        for letter, (shift, width) in self.fields.items():
            number = word >> shift & (1 << width) - 1
            if letter == "p":
                named["l"], named["h"] = registers[2 * number : 2 * number + 2]
                continue
            if letter in "lh":
                number = 2 * number + (letter == "h")
            elif width == 3:  # RISC-V's compressed instructions count from x8.
                number += 8
            named[letter] = "sp" if (letter, number) == ("s", 31) else registers[number]  # in AArch64
        # What it reads is shown to it, since that may be an address in a frame.
        read = [name for letter, name in named.items() if name and letter not in "de"]
        written = [name for letter, name in named.items() if name and letter in "delhw"]
        written += (name for each in self.implied for name in (sorted(flags) if each == FLAGS else [each]))
        ops = [Op(Do.SPECIAL, "", each, 0, UNMODELLED) for each in read]
        if named.keys() & "sw":
            ops += Op(Do.SPECIAL, "$anywhere", 0, 0, UNMODELLED), Op(Do.STORE, "", "$anywhere", 0, 1)
        return ops + [Op(Do.SPECIAL, each, 0, 0, UNMODELLED) for each in written]


class InstructionSet(NamedTuple):
    registers: tuple[str, ...]  # the general ones, by number
    encodings: tuple[Encoding, ...]
    is_in_halves: bool = False  # The first halfword is the upper one of a pattern.

    def word(self, code: bytes) -> int:
        return int.from_bytes(code[2:4] + code[:2] if self.is_in_halves else code[:4], "little")

    def match(self, word: int) -> Encoding | None:
        for each in self.encodings:
            if word & each.mask == each.value:
                return None if each.trust is UNKNOWN else each
        return None

    def preceded_by(self, encodings: tuple[Encoding, ...]) -> "InstructionSet":
        return self._replace(encodings=encodings + self.encodings)


def thumb_branch(address: int, code: bytes) -> tuple[bool, int] | None:
    """Whether a BL or an unconditional B.W links, and its target. Their offsets are encoded alike."""
    word = int.from_bytes(code[:4], "little")
    if word & 0x9000_F800 != 0x9000_F000:
        return None
    sign = word >> 10 & 1
    high = (~(word >> 29 ^ sign) & 1) << 23 | (~(word >> 27 ^ sign) & 1) << 22
    offset = (high | (word & 0x3FF) << 12 | (word >> 16 & 0x7FF) << 1) - (sign << 24)
    return bool(word >> 30 & 1), address + 4 + offset & 0xFFFF_FFFF


def _table(*rows: tuple[str, Trust] | tuple[str, Trust, str], short_at: int = 0) -> tuple[Encoding, ...]:
    """A pattern of 16 bits starts at the bit `short_at`."""
    found = []
    for pattern, trust, *implied in rows:
        bits = pattern.replace(" ", "")
        size, bits = len(bits) // 8, bits + "-" * short_at * (len(bits) == 16)
        mask, value = (int("".join("01"[each in ones] for each in bits), 2) for ones in ("01", "1"))
        fields = {each: (bits[::-1].index(each), bits.count(each)) for each in bits if each.isalpha()}
        found.append(Encoding(mask, value, size, trust, fields, tuple("".join(implied).split())))
    return tuple(found)


_ARM_REGISTERS = (*(f"r{number}" for number in range(13)), "sp", "lr", "")
# Arm and Thumb encode these alike, but for the first four bits.
_COPROCESSORS = (
    ("---- 110- ---- ---- ---- 101- ---- ----", CORE),  # the FPU's loads, stores and moves
    ("---- 1110 ---- ---- ---- 101- ---- ----", CORE),
    ("---- 1110 0001 ---- dddd 1001 ---1 ----", FIELDS),  # VMOV of a half
    ("---- 1110 ---- ---- ---- 100- ---- ----", CORE),
    ("---- 1110 ---1 ---- 1111 ---- ---1 ----", FIELDS, FLAGS),  # MRC
    ("---- 1110 ---- ---- ---- ---- ---1 ----", CORE),  # MCR and MRC
    ("---- 1110 ---- ---- dddd ---- ---0 ----", FIELDS, FLAGS),  # CDP, which Armv8-M's CX1 reuses
    ("---- 1100 010- ---- ---- ---- ---- ----", CORE),  # MCRR and MRRC
    ("---- 110- --1- wwww ---- ---- ---- ----", FIELDS),  # LDC and STC
    ("---- 110- --00 ssss ---- ---- ---- ----", FIELDS),
    ("---- 110- --01 ---- ---- ---- ---- ----", CORE),
)

A32 = InstructionSet(
    _ARM_REGISTERS,
    _table(
        ("---- 0001 1--0 nnnn dddd 1110 1001 ----", PARTLY),  # STLEX
        ("---- 0000 --10 wwww ---- ---- 1011 ----", FIELDS),  # STRHT
        ("1111 01-0 -101 ---- 1111 ---- ---- ----", FIELDS),  # PLI
        ("1111 0100 ---0 ---- ---- ---- ---- 11-1", CORE),
        ("1111 0100 ---0 wwww ---- ---- ---- ----", PARTLY),  # VLDn and VSTn that step by a register
        ("1111 0--- ---- ---- ---- ---- ---- ----", CORE),  # Neon and hints
        ("---- 0011 0-10 1--0 1111 ---- ---- ----", PARTLY, FLAGS),  # MSR
        ("---- 0001 0-10 1--0 1111 0000 0000 ----", PARTLY, FLAGS),
        ("---- 0111 00-1 ---- ---- ---- ---1 ----", CORE),  # SDIV and UDIV
        ("---- 0111 0100 dddd eeee ---- ---1 ----", FIELDS),  # multiplications for signal processing
        ("---- 0111 0--- dddd ---- ---- ---1 ----", FIELDS),
        ("---- 0111 1000 dddd ---- ---- 0001 ----", FIELDS),  # USAD8
        ("---- 0--- ---- ---- ---- ---- ---- ----", CORE),
        ("---- 10-- ---- ---- ---- ---- ---- ----", CORE),
        ("---- 1111 ---- ---- ---- ---- ---- ----", CORE),  # SVC
        ("1111 11-- ---- ---- ---- 1-0- ---- ----", CORE),  # later additions to Neon
        *_COPROCESSORS,
    ),
)

THUMB = InstructionSet(
    _ARM_REGISTERS,
    _table(
        ("0--- ---- ---- ----", CORE),
        ("10-- ---- ---- ----", CORE),
        # STM with its base in its list
        *((f"1100 0{n:03b} {'1'.rjust(8 - n, '-').ljust(8, '-')}", PARTLY, f"r{n}") for n in range(8)),
        ("110- ---- ---- ----", CORE),
        ("1110 0--- ---- ----", CORE),
        ("1110 1000 1100 nnnn ---- ---- 11-- dddd", PARTLY),  # STLEX
        ("1110 1000 1010 1101 ---- ---- ---- ----", FIELDS, "sp"),  # STM SP!, which SLEIGH takes for PUSH
        ("1110 1001 -101 1111 dddd eeee ---- ----", FIELDS),  # LDRD of a literal, whose words it swaps
        ("1110 1010 010- 1111 0000 dddd 0001 ----", FIELDS, FLAGS),  # LSR by 32
        # ANDS, BICS, MOVS and MVNS take the carry from their shift, or from a constant that is rotated.
        ("1110 1010 0001 ---- -000 ---- 0000 ----", CORE),
        ("1110 1010 0001 ---- ---- ---- ---- ----", PARTLY, "CY"),
        ("1110 1010 0111 1111 ---- ---- ---- ----", PARTLY, "CY"),
        ("1111 0000 0--1 ---- 00-- ---- ---- ----", CORE),
        ("1111 0-00 00-1 ---- 0--- ---- ---- ----", PARTLY, "CY"),
        ("1111 0-00 01-1 1111 0--- ---- ---- ----", PARTLY, "CY"),
        ("1111 1001 ---0 ---- ---- ---- ---- 11-1", CORE),
        ("1111 1001 ---0 wwww ---- ---- ---- ----", PARTLY),  # VLDn and VSTn that step by a register
        ("1110 10-- ---- ---- ---- ---- ---- ----", CORE),
        ("1111 0011 1000 ---- 1000 1--0 0000 00--", PARTLY, FLAGS),  # MSR
        ("1111 0--- ---- ---- ---- ---- ---- ----", CORE),
        ("1111 1011 0101 ---- ---- 1111 0001 ----", UNKNOWN),  # BXAUT
        ("1111 1011 000- ---- ---- ---- ---- ----", CORE),
        ("1111 1011 0--- ---- ---- dddd ---- ----", FIELDS),  # multiplications for signal processing
        ("1111 1011 110- ---- eeee dddd 110- ----", FIELDS),
        ("1111 10-- ---- ---- ---- ---- ---- ----", CORE),
        ("111- 1111 ---- ---- ---- ---- ---- ----", CORE),  # Neon
        ("1111 11-- ---- ---- ---- 1-0- ---- ----", CORE),
        *_COPROCESSORS,
        short_at=16,
    ),
    is_in_halves=True,
)
# MVE takes the encodings of Neon, and of the last two coprocessors.
M_PROFILE = THUMB.preceded_by(
    _table(
        ("1110 1010 0101 dddd ---- 1111 ---- 11-1", FIELDS),  # Armv8.1-M's shifts, which look like ORRS
        ("1110 1010 0101 lll- ---- hhh1 ---- 11-1", FIELDS),
        ("1110 1010 0101 nnnn 10-- dddd ---- mmmm", FIELDS),  # CSEL, CSINC, CSINV and CSNEG
        ("111- 11-- ---- ---- ---- 111- ---- ----", UNKNOWN),
        ("111- 1111 ---- ---- ---- ---- ---- ----", UNKNOWN),
        ("1111 110- ---- ---- ---- 1-0- ---- ----", UNKNOWN),
        ("1111 1110 ---- ---- ---- 110- ---- ----", UNKNOWN),
    )
)

A64 = InstructionSet(
    (*(f"x{number}" for number in range(31)), ""),
    _table(
        ("---1 0001 1--- ---- ---- ---- ---- ----", UNKNOWN),  # arithmetic on tags, minimum and maximum
        ("---1 00-- ---- ---- ---- ---- ---- ----", CORE),
        ("1101 0101 0001 1011 0100 0010 000- ----", FIELDS, FLAGS),  # MSR NZCV
        ("1101 0101 0000 0000 0100 ---- 0--1 1111", PARTLY, FLAGS),  # CFINV, XAFLAG and AXFLAG
        ("1101 0101 0011 1011 0010 0100 00-d dddd", FIELDS, FLAGS),  # MRS RNDR
        ("1101 0101 0000 0011 0010 0101 0001 1111", FIELDS, "x16"),  # CHKFEAT
        ("1101 0101 0010 ---- ---- ---- ---d dddd", FIELDS),  # SYSL
        ("1101 0100 010- ---- ---- ---- ---0 0000", PARTLY, "x0"),  # HLT, which a debugger answers
        ("---1 01-- ---- ---- ---- ---- ---- ----", CORE),
        ("0-00 1000 0-1p ppp- ---- --nn nnn- ----", PARTLY),  # CASP
        ("--00 1000 1-1d dddd ---- --nn nnn- ----", PARTLY),  # CAS
        ("--11 1000 --1- ---- 01-- 00ss sssd dddd", PARTLY),  # atomic minimum and maximum
        ("--11 1000 --1- ---- ---- 00nn nnnd dddd", PARTLY),  # the other atomic operations
        ("--01 1-01 --0e eeee ---- 01dd dddw wwww", FIELDS, FLAGS),  # CPY and SET
        ("1101 1001 --1- ---- ---- --ss sssd dddd", PARTLY),  # tags in memory
        ("0110 100- -1-- ---- -eee ee-- ---d dddd", PARTLY),  # LDPSW
        ("---- 1-0- ---- ---- ---- ---- ---- ----", CORE),
        ("1101 1010 1100 0001 ---- ---- ---1 1110", CORE),  # Signing a return address changes no target.
        ("1101 1010 1100 0001 ---- ---- ---d dddd", PARTLY),
        ("--11 1010 000- ---- ---0 01-- ---- ----", FIELDS, FLAGS),  # RMIF
        ("--11 1010 000- ---- --00 10-- ---- ----", FIELDS, FLAGS),  # SETF
        ("---- 101- ---- ---- ---- ---- ---- ----", CORE),
        ("0001 1110 0111 1110 0000 00-- ---d dddd", FIELDS, FLAGS),  # FJCVTZS
        ("-001 1110 --1- --0- 0000 00-- ---d dddd", FIELDS),  # from floating point to an integer
        ("-001 1110 --01 100- ---- ---- ---d dddd", FIELDS),
        ("0001 1110 --1- ---- --10 00-- ---- ----", FIELDS, FLAGS),  # FCMP
        ("0001 1110 --1- ---- ---- 01-- ---- ----", FIELDS, FLAGS),  # FCCMP
        ("---- 111- ---- ---- ---- ---- ---- ----", CORE),
        # SVE
        ("0000 0100 0-1- ---- 0101 ---- ---1 1111", PARTLY, "sp"),  # ADDVL
        ("0000 0100 --1- ---- 0101 ---- ---d dddd", PARTLY),
        ("0000 0100 --1- ---- 111- ---- ---d dddd", PARTLY),  # counts of elements
        ("0000 0101 --1- 000- 101- ---- ---d dddd", PARTLY),  # the last element
        ("0010 0101 --10 ---- 10-- ---- ---d dddd", PARTLY, FLAGS),  # counts of predicates
        ("0010 010- ---- ---- ---- ---- ---- ----", PARTLY, FLAGS),
        ("0100 0101 --1- ---- 100- ---- ---- ----", PARTLY, FLAGS),  # MATCH
        ("1110 010- ---- ---- ---- --ss sss- ----", PARTLY),
        ("---0 010- ---- ---- ---- ---- ---- ----", CORE),  # The rest write only vectors.
        ("0000 0000 0000 0000 ---- ---- ---- ----", CORE),  # UDF
    ),
)

RISCV = InstructionSet(
    (
        *("", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
        *(f"a{number}" for number in range(8)),
        *(f"s{number}" for number in range(2, 12)),
        *(f"t{number}" for number in range(3, 7)),
    ),
    _table(
        ("100111 ddd 11 001 01", FIELDS),  # Zcb's extensions of a sign
        ("100111 ddd 11 011 01", FIELDS),
        ("--- ----------- 0-", CORE),
        ("--- ----------- 10", CORE),
        # Whatever an extension adds to the four opcodes of arithmetic writes only its destination.
        ("000000- ----- ----- --- ----- 011-011", CORE),
        ("0100000 ----- ----- 000 ----- 011-011", CORE),
        ("0100000 ----- ----- 101 ----- 011-011", CORE),
        ("0010000 ----- ----- --0 ----- 011-011", CORE),  # Zba, which `RiscV` lifts
        ("0000100 ----- ----- 000 ----- 0111011", CORE),
        ("000010- ----- ----- 001 ----- 0011011", CORE),
        ("0000100 00000 ----- 100 ----- 011-011", CORE),  # ZEXT.H, likewise
        ("------- mmmmm nnnnn --- ddddd 011-011", FIELDS),
        ("0-0000- ----- ----- -01 ----- 001-011", CORE),
        ("------- ----- nnnnn -01 ddddd 001-011", FIELDS),
        ("------- ----- ----- --- ----- 001-011", CORE),
        ("10100-- ----- ----- --- ddddd 1010011", FIELDS),  # from floating point to an integer
        ("11-00-- ----- ----- --- ddddd 1010011", FIELDS),
        ("------- ----- ----- --- ----- 1010011", CORE),
        ("------- ----- ----- --- ----- 100--11", CORE),
        ("------- ----- ----- --- ----- 0-00-11", CORE),  # loads and stores
        ("------- ----- ----- --- ----- 0-01111", CORE),  # fences and atomic operations
        ("------- ----- ----- --- ----- 0-10111", CORE),  # AUIPC and LUI
        ("------- ----- ----- --- ----- 110--11", CORE),  # jumps
        ("------- ----- ----- 100 ddddd 1110011", FIELDS),  # a hypervisor's accesses, and Zimop
        ("------- ----- ----- --- ----- 1110011", CORE),
    ),
)
# With Zfinx, floating point is done in the general registers.
ZFINX = _table(
    ("------- ----- ----- --- ddddd 1010011", FIELDS), ("------- ----- ----- --- ddddd 100--11", FIELDS)
)
ZDINX = _table(
    ("-----01 ----- ----- --- pppp0 1010011", FIELDS), ("-----01 ----- ----- --- pppp0 100--11", FIELDS)
)  # On RV32 a double takes a pair.
# Zcmp and vendors' extensions reuse the encodings of C.FLD, C.FSD, C.FLDSP and C.FSDSP.
WITHOUT_DOUBLES = _table(("-01 ----------- -0", UNKNOWN))

AVR = InstructionSet(
    (*(f"R{number}" for number in range(26)), "Xlo", "Xhi", "Ylo", "Yhi", "Zlo", "Zhi"),
    _table(
        ("0000 0011 1--- ----", FIELDS, "R0 R1 Cflg Zflg"),  # FMULS and FMULSU
        ("0000 0011 0--- 1---", FIELDS, "R0 R1 Cflg Zflg"),  # FMUL
        ("1001 0100 ---- 1011", FIELDS, " ".join(f"R{number}" for number in range(16))),  # DES
        ("1001 001- ---- 0000 0000 0000 0011 1111", PARTLY, FLAGS),  # STS to SREG, on an XMEGA or another
        ("1001 001- ---- 0000 0000 0000 0101 1111", PARTLY, FLAGS),
        ("---- ---- ---- ----", CORE),
        short_at=16,
    ),
    is_in_halves=True,
)
