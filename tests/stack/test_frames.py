"""Frames are those that the compilers report."""

import re
import subprocess

import pytest

import keepmark
from emulated import TARGETS, build
from painted import program
from support import need

LEVELS = ["-O0", "-Os", "-O2"]
CLANG = {
    "cortex-m0": "thumbv6m-none-eabi",
    "cortex-m4": "thumbv7em-none-eabi",
    "arm": "armv7a-none-eabi",
    "aarch64": "aarch64-none-elf",
    "riscv32": "riscv32-unknown-elf",
    "riscv64": "riscv64-unknown-elf -mcmodel=medany",
}


def source(name, level):
    """Compilers leave out of their figures what aligning a frame may skip."""
    return program(f"{name} {level}", name).replace("__attribute__((aligned(32)))", "")


def frames(path, names):
    return {row.name: row.frame for row in keepmark.open(path).stack(*names).rows if row.name in names}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", TARGETS)
def test_frames_are_gccs(tmp_path, name, level):
    need(TARGETS[name].compiler.split()[0])
    path = build(
        tmp_path, TARGETS[name], source(name, level), f"{level} -fstack-usage -fno-ipa-cp -fno-ipa-sra"
    )
    (usage,) = tmp_path.glob("*.su")
    reported = {each: int(size) for each, size in re.findall(r":(\w+)\t(\d+)\tstatic\n", usage.read_text())}
    if "arm" in TARGETS[name].compiler:
        reported["sum"] += 16  # GCC leaves out the four registers that a variadic function pushes first.
    assert len(reported) > 10
    assert frames(path, reported) == reported


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", CLANG)
def test_frames_are_clangs(tmp_path, name, level):
    need("clang-22", "ld.lld-22", "llvm-readobj-22")
    compiler = f"clang-22 --target={CLANG[name]} -fuse-ld=lld -Wl,--unresolved-symbols=ignore-all"
    (tmp_path / "libgcc.a").write_text("!<arch>\n")
    target = TARGETS[name]._replace(compiler=f"{compiler} -L.", start="void _start(void) { main(); }")
    target = target._replace(
        origin=0x1000, compiler=target.compiler + " -fno-unwind-tables -Wl,--no-check-sections"
    )
    text = re.sub(r"x \+= \(int\)\(\(\(int64_t\).*?;", "", source(name, level))
    path = build(tmp_path, target, text, f"{level} -fstack-size-section")
    listed = subprocess.check_output(["llvm-readobj-22", "--stack-sizes", path], text=True)
    reported = {each: int(size, 16) for each, size in re.findall(r"\[(\w+)\]\s+Size: (\w+)", listed)}
    assert len(reported) > 10
    assert frames(path, reported) == reported
