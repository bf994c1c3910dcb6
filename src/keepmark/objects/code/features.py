"""The optional CPU features that some machine code needs, named as the compilers' macros name them."""

import re
from collections.abc import Collection, Iterator

import capstone

MACHINES = {
    "x86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "i386": (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    "aarch64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
# What is not here is told by capstone's groups.
X86_MNEMONICS = {
    "popcnt": "POPCNT",
    "lzcnt": "LZCNT",
    "movbe": "MOVBE",
    "crc32": "SSE4_2",
    "v(?!err|erw|m[clprwx]).*": "AVX",
    "vfn?m(add|sub).*[1-3]{3}.*": "FMA",
    "vcvt(ph2ps|ps2ph)": "F16C",
    "k[a-z]+": "AVX512F",
}
X86_GROUPS = {"sse41": "SSE4_1", "sse42": "SSE4_2", "avx512": "AVX512F", "vlx": "AVX512VL", "bwi": "AVX512BW"}
X86_GROUPS |= {"dqi": "AVX512DQ", "cdi": "AVX512CD", "sse1": "SSE"}
EVEX = 0x62
AARCH64_MNEMONICS = {
    "(cas|swp|(ld|st)(add|clr|eor|set|[su]m(ax|in))).*": "ARM_FEATURE_ATOMICS",
    "[su]dot": "ARM_FEATURE_DOTPROD",
    "crc32.*": "ARM_FEATURE_CRC32",
    "sqrdml[as]h": "ARM_FEATURE_QRDMX",
    "ldapr[bh]?": "ARM_FEATURE_RCPC",
    "aes.*": "ARM_FEATURE_AES",
    "eor3|bcax|rax1|xar": "ARM_FEATURE_SHA3",
}
SVE_MASK, SVE_BITS = 0b1111 << 25, 0b0010 << 25


def needed_features(code: bytes, macros: Collection[str]) -> dict[str, str] | None:
    """Each feature, with an instruction that needs it. None if `macros` name another machine."""
    if (decoder := _decoder(macros)) is None:
        return None
    uses = _x86(decoder, code) if decoder.arch == capstone.CS_ARCH_X86 else _aarch64(decoder, code)
    return dict(reversed(list(uses)))


def branch_targets(code: bytes, start: int, macros: Collection[str]) -> Iterator[int]:
    """Where code at offset `start` calls or jumps, other than by a relocation that is still to be applied."""
    if (decoder := _decoder(macros)) is None:
        return
    decoder.detail = True
    for each in decoder.disasm(code, start):
        is_direct = (
            each.group(capstone.CS_GRP_BRANCH_RELATIVE) and each.operands[-1].type == capstone.CS_OP_IMM
        )
        if is_direct and each.operands[-1].imm not in (each.address, each.address + each.size):
            yield each.operands[-1].imm


def _decoder(macros: Collection[str]) -> capstone.Cs | None:
    return next((capstone.Cs(*kind) for macro, kind in MACHINES.items() if macro in macros), None)


def _x86(decoder: capstone.Cs, code: bytes) -> Iterator[tuple[str, str]]:
    end = 0
    decoder.detail = True
    for instruction in decoder.disasm(code, 0):
        mnemonic, end = instruction.mnemonic, instruction.address + instruction.size
        # GCC writes tzcnt for any CPU, since older ones run it as bsf.
        for group in map(instruction.group_name, instruction.groups if mnemonic != "tzcnt" else ()):
            yield X86_GROUPS.get(group, group.upper()), mnemonic
        yield from (
            (feature, mnemonic) for each, feature in X86_MNEMONICS.items() if re.fullmatch(each, mnemonic)
        )
        if instruction.bytes[0] == EVEX and mnemonic != "bound":
            yield "AVX512F", mnemonic
    if code[end : end + 1] == bytes([EVEX]):  # capstone does not know them all
        yield "AVX512F", "an EVEX instruction"


def _aarch64(decoder: capstone.Cs, code: bytes) -> Iterator[tuple[str, str]]:
    decoder.skipdata = True
    for at, _, mnemonic, _ in decoder.disasm_lite(code, 0):
        if mnemonic != ".byte" and int.from_bytes(code[at : at + 4], "little") & SVE_MASK == SVE_BITS:
            yield "ARM_FEATURE_SVE", mnemonic
        yield from (
            (feature, mnemonic) for each, feature in AARCH64_MNEMONICS.items() if re.fullmatch(each, mnemonic)
        )
