import pytest

from emulated import TARGETS, build, compare, program
from support import need


@pytest.mark.parametrize(("seed", "name"), list(enumerate(TARGETS)))
def test_every_register_agrees_with_qemu_after_every_instruction(tmp_path, name, seed):
    target = TARGETS[name]
    need(target.compiler.split()[0], target.emulator.split()[0])
    assert compare(target, build(tmp_path, target, program(seed, 6), ("-Os", "-O2")[seed % 2])) > 200
