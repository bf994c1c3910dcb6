import shlex

import pytest

from cost.samples import FIRMWARE, ODD_FILE, ODD_PROJECT, SPLIT, firmware_commands
from support import Project


@pytest.fixture(scope="session")
def firmware(tmp_path_factory):
    """fw.elf, whose one assert() brings in the heap; and quiet.elf, built with -DNDEBUG."""
    project = Project(tmp_path_factory.mktemp("firmware")).write(FIRMWARE)
    return project.build(*firmware_commands("quiet.elf", "-DNDEBUG"), *firmware_commands("fw.elf"))


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """`app`, with markup in the names of a symbol and a file; and `plain`, which lacks them."""
    project = Project(tmp_path_factory.mktemp("odd")).write(ODD_PROJECT)
    driver = f"clang-22 -O1 {SPLIT} -fuse-ld=lld -Wl,--gc-sections"
    return project.build(f"{driver} plain.c -o plain", f"{driver} {shlex.quote(ODD_FILE)} -o app")
