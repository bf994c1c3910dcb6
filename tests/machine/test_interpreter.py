import pytest

from emulated import TARGETS, build, compare, program
from support import need


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize(("seed", "options"), [(1, "-Os"), (2, "-O2")])
def test_every_register_agrees_with_qemu_after_every_instruction(tmp_path, name, seed, options):
    target = TARGETS[name]
    need(target.compiler.split()[0], target.emulator.split()[0])
    assert compare(target, build(tmp_path, target, program(seed, 6), options)) > 200
