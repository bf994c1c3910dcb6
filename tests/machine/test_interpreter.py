import pytest

from emulated import TARGETS, build, compare, program
from support import need


@pytest.mark.parametrize(("seed", "name"), list(enumerate(TARGETS)))
def test_every_register_agrees_with_qemu_after_every_instruction(tmp_path, name, seed):
    target = TARGETS[name]
    need(target.compiler.split()[0], target.emulator.split()[0])
    assert compare(target, build(tmp_path, target, program(seed, 6), ("-Os", "-O2")[seed % 2])) > 200


@pytest.mark.parametrize("name", ["riscv32", "riscv64"])
def test_risc_vs_bit_manipulation_agrees_with_qemu(tmp_path, name):
    target = TARGETS[name]._replace(compiler=TARGETS[name].compiler.replace("imac", "imac_zba_zbb"))
    need(target.compiler.split()[0], target.emulator.split()[0])
    names = ["sh1add", "sh2add", "sh3add"] + ["add.uw", "sh1add.uw", "sh3add.uw"] * (name == "riscv64")
    lines = (
        [f"{each} a0,a1,a2" for each in names] + ["zext.h a0,a1"] + ["slli.uw a0,a1,9"] * (name == "riscv64")
    )
    text = "; ".join(["li a1,-123456789", "li a2,987654321", *lines])
    source = "int result = 1; __attribute__((noipa)) void done(void) { for (;;); }"
    source += f'int main(void) {{ __asm__ volatile("{text}" ::: "a0", "a1", "a2"); done(); }}'
    assert compare(target, build(tmp_path, target, source, "-O2")) > len(lines)
