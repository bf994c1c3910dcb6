"""The tables of instruction forms, against capstone's reading of real libraries."""

import re

import capstone
import numpy as np
import pytest

from keepmark.analysis.lone.extents import Content, Extents
from keepmark.analysis.lone.references import decoded_references
from keepmark.analysis.lone.symbols import SymbolTable
from keepmark.objects.code import aarch64, arm_forms
from keepmark.objects.code.effects import decode
from keepmark.objects.code.features import branch_targets
from keepmark.objects.contents import open_contents
from keepmark.objects.elf.image import LinkedElf
from keepmark.objects.elf.memory import Memory

SOURCE = '#include <stdio.h>\nint main(int n) { return printf("%f %lld", 1.0 / n, 99LL / n); }'
NEWLIB = "arm-none-eabi-gcc --specs=nosys.specs -mfloat-abi=hard"
ARM_NAMES = {f"r{n}": n for n in range(9)} | {"sb": 9, "sl": 10, "fp": 11, "ip": 12}
A64_NAMES = {f"{width}{n}": n for width in "xw" for n in range(29)}
# capstone 5 has the wrong registers for the first line. The tables leave out those of the second.
MISREAD = (
    r"(cmp|cmn|tst|adds) [xw].*|mov r0, r0|(gmi|irg|cas|swp|ldadd|ldset).*"
    r"|stz?2g .*|auti[ab]1716 "
)
MACHINES = {
    "thumb": (f"{NEWLIB} -mcpu=cortex-m7", capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB, ARM_NAMES),
    "arm": (f"{NEWLIB} -march=armv5te+fp", capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM, ARM_NAMES),
    "aarch64": ("aarch64-linux-gnu-gcc -static", capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM, A64_NAMES),
}


def linked(project, driver):
    project.write({"a.c": SOURCE}).run(f"{driver} -O2 a.c -o app")
    memory = Memory(LinkedElf(open_contents(project.path / "app")))
    symbols = SymbolTable(memory)
    return memory, symbols, Extents(memory, symbols)


@pytest.mark.parametrize("machine", MACHINES)
def test_each_instruction_writes_the_registers_that_capstone_says(project, machine):
    driver, architecture, mode, names = MACHINES[machine]
    memory, _, extents = linked(project, driver)
    runs = extents.runs(Content.THUMB if machine == "thumb" else Content.CODE)
    decoder, found = capstone.Cs(architecture, mode), {}
    decoder.detail = True
    for start, size in zip(
        memory.offsets(runs.start).tolist(), (runs.end - runs.start).tolist(), strict=True
    ):
        for each in decoder.disasm(memory.bytes[start : start + size].tobytes(), 0):
            data = each.bytes[2:] + each.bytes[:2] if machine == "thumb" else each.bytes
            found[int.from_bytes(data, "little")] = each
    forms = {"thumb": arm_forms.THUMB, "arm": arm_forms.ARM}.get(machine) or aarch64.forms(memory)
    effect, wrong = decode(forms, np.array(list(found), np.uint32)), {}
    for each, result, clobbers in zip(found.values(), effect.result, effect.clobbers, strict=True):
        ours = {n for n in names.values() if n == result or clobbers >> n & 1}
        theirs = {names[name] for name in map(each.reg_name, each.regs_access()[1]) if name in names}
        if ours != theirs and not re.fullmatch(MISREAD, f"{each.mnemonic} {each.op_str}"):
            wrong[each.mnemonic] = each.op_str, ours, theirs
    assert len(found) > 3000
    assert not wrong, str(wrong)


@pytest.mark.parametrize("driver", ["gcc -static", MACHINES["thumb"][0]])
def test_one_function_alone_gives_what_it_gives_among_all(project, driver):
    memory, symbols, extents = linked(project, driver)
    start = np.array([symbols.start_of(b"main")])
    every, alone = (decoded_references(memory, symbols, extents, only) for only in (None, start))
    own = every.where(extents.at(every.source) == extents.at(start))
    assert sorted(zip(*alone, strict=True)) == sorted(zip(*own, strict=True)) != []


def test_a_call_through_a_register_has_no_known_target():
    assert list(branch_targets(bytes.fromhex("04000094 00003fd6"), 0, ["aarch64"])) == [16]  # bl, blr
    assert list(branch_targets(bytes.fromhex("e810000000 ffd0"), 0, ["x86_64"])) == [21]  # call, call rax
