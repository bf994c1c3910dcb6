"""Of random encodings that LLVM knows, none that is lifted leaves its destination as it was."""

import random
import re
import subprocess

import pytest

from keepmark.machine.firmware import Firmware
from keepmark.machine.processors import processor_for
from keepmark.objects.contents import open_contents
from single_steps import CORES, NAMES, differences
from support import need

RISCV = "gcv_zba_zbb_zbs_zbc_zbkb_zicond_zcb_zfh_zfa_zacas_zknd"
SETS = {
    "arm": ("armv8.4a-none-eabi", "-march=armv8.4a+fp16+crc+crypto -mfpu=crypto-neon-fp-armv8"),
    "thumb": ("thumbv8.4a-none-eabi", "-march=armv8.4a+fp16+crc+crypto -mfpu=crypto-neon-fp-armv8 -mthumb"),
    "cortex-m85": ("thumbv8.1m.main-none-eabi", "-mcpu=cortex-m85 -mfloat-abi=hard"),
    "aarch64": ("aarch64-none-elf", "-march=armv9.3-a+memtag+mops+ls64"),
    "rv32": ("riscv32", f"-march=rv32{RISCV}"),
    "rv64": ("riscv64", f"-march=rv64{RISCV}"),
    "zfinx": ("riscv32", "-march=rv32imac_zfinx_zdinx"),
}
# The first operand of these is no destination.
ONLY_READ = re.compile(
    r"st(?!l?r?ex|l?x)|s[bhwd]$|sfence|sinval|hfence|b(?!ic|f[icxm]|set|clr|inv|ext|rev)|cb|tb|j|ret|push|pop"
    r"|cmp|cmn|ccm|tst|teq|ldm|v(ld|st|l[sl])|f(ld|st)m|rfe|srs|ld(add|clr|eor|set|[su]m)|swp|setf|rmif|cterm"
    r"|wf|wrs|autg|amo|hsv|hinval"
)
WRITTEN_BACK = re.compile(r"\[(\w+)[^]]*\]!|\[(\w+)(?::\d+)?\], [^{]|^(\w+)!")


@pytest.mark.parametrize("name", SETS)
def test_no_write_to_a_destination_is_missed(project, name):
    need("clang-22", "llvm-objdump-22")
    (triple, options), draw, is_thumb = SETS[name], random.Random(name), SETS[name][0].startswith("thumb")
    # Real encodings have long runs of equal bits, which an even draw seldom gives.
    bits = draw.getrandbits
    words = [
        draw.choice((bits(32), bits(32) & ~(bits(20) & bits(20)), bits(32) | bits(20))) for _ in range(30_000)
    ]
    if is_thumb:
        lines = [f".inst.w {each | 0xE000_0000 | (each >> 27 & 3 == 0) << 27:#x}" for each in words]
    elif triple.startswith("riscv"):
        lines = [f".insn {each if each & 3 == 3 else each & 0xFFFF:#x}" for each in words if each & 31 != 31]
    else:
        lines = [f".inst {each:#x}" for each in words]
    project.write(
        {"a.s": "\n".join([".thumb" * is_thumb, ".globl _start", "_start:", *lines, ""]), "attributes.c": ""}
    )
    project.run(f"clang-22 --target={triple} {options} -fuse-ld=lld -nostdlib a.s attributes.c -o a.elf")
    listing = subprocess.check_output(["llvm-objdump-22", "-d", "a.elf"], cwd=project.path, text=True)
    processor = processor_for(Firmware(open_contents(str(project.path / "a.elf"))))
    registers, checked, missed = processor.instruction_sets[0].registers, 0, {}
    for address, mnemonic, operands in re.findall(r"(?m)^ *(\w+):[^\t]*\t(\S+)\t(.*)", listing):
        named = [] if ONLY_READ.match(mnemonic) else re.findall(r"^\w+", operands)
        named += filter(None, (each for found in WRITTEN_BACK.findall(operands) for each in found))
        written = {re.sub(r"^w", "x", each) for each in named}.intersection((*registers, "sp")) - {"gp"}
        if written and (found := processor.decode(int(address, 16), is_thumb)):
            checked += 1
            if written - {op.out for op in found.ops}:
                missed[mnemonic] = operands
    assert not missed
    assert checked > 2000


@pytest.mark.parametrize("name", NAMES)
def test_random_encodings_do_what_qemu_does(tmp_path, name):
    need(
        *(
            ("clang-22", "llvm-mc-22", CORES[name].emulator)
            if name in CORES
            else ("avr-gcc", "qemu-system-avr")
        )
    )
    compared, found = differences(tmp_path, name, 1, 4000)
    assert compared > 1000 and not found


def test_zcb_does_what_its_long_forms_do(project):
    need("clang-22")
    lines = ["lbu a0,1(a1)", "lbu s0,2(a5)", "lhu a2,2(s1)", "lh a3,2(a4)", "sb a0,3(a1)", "sh a5,2(s0)"]
    lines += ["mul a0,a0,a3", "zext.b a1,a1", "zext.h a2,a2", "zext.w s1,s1", "not a4,a4"]
    project.write({"a.s": "\n".join([".globl _start", "_start:", *lines, ".option norvc", *lines, ""])})
    project.run(f"clang-22 --target=riscv64 -march=rv64{RISCV} -fuse-ld=lld -nostdlib a.s -o a.elf")
    processor = processor_for(Firmware(open_contents(str(project.path / "a.elf"))))
    start = processor.firmware.entry
    for at in range(len(lines)):
        short, long = processor.decode(start + 2 * at), processor.decode(start + 2 * len(lines) + 4 * at)
        assert (short.size, long.size, short.ops) == (2, 4, long.ops)
