"""Inlined calls, as DWARF tells them."""

import pytest

from elf_links import SPLIT
from keepmark.errors import KeepmarkError
from keepmark.query.inlined import inlined_calls

SOURCES = {
    "a.h": """\
        extern volatile int sink;
        static inline __attribute__((always_inline)) void put(int n) { sink = n; }
        static inline __attribute__((always_inline)) void debug_log(int n) { put(n); sink++; }
    """,
    "a.c": """\
        #include "a.h"
        void elsewhere(void);
        void dropped(void) { debug_log(2); }
        void _start(void) { debug_log(1); elsewhere(); }
    """,
    "b.c": "volatile int sink; void elsewhere(void) { sink = 7; }",
}
LINK = f"-O2 {SPLIT} -nostdlib -static -Wl,--gc-sections a.c b.c -o app"
THUMB = "arm-none-eabi-gcc -mcpu=cortex-m3 -Wl,-Ttext=0"


def calls(project, *words):
    found = inlined_calls(str(project.path / "app"), *([words] if words else []))
    return {
        (each.name, each.callers, each.file.removeprefix(f"{project.path}/"), each.line) for each in found
    }


@pytest.mark.parametrize(
    "driver",
    ["gcc -g", "gcc -gdwarf-3 -gz", "clang-22 -g -fuse-ld=lld", "gcc -g -fuse-ld=gold", f"{THUMB} -g"],
)
def test_only_calls_in_kept_code_are_listed(project, driver):
    project.write(SOURCES).run(f"{driver} {LINK}")
    outer, inner = ("debug_log", ("_start",), "a.c", 4), ("put", ("debug_log", "_start"), "a.h", 3)
    assert calls(project) == {outer, inner}
    assert [calls(project, word) for word in ("g_lo", "put", "absent")] == [{outer}, {inner}, set()]


@pytest.mark.parametrize("driver", ["gcc", "clang-22 -fuse-ld=lld"])
def test_a_call_that_lto_inlined_from_another_file(project, driver):
    project.write(SOURCES).run(f"{driver} -g -flto {LINK}")
    assert calls(project, "elsewhere") == {("elsewhere", ("_start",), "a.c", 4)}


def test_a_method_is_found_by_its_linkage_name(project):
    source = "volatile int v; struct log { void put() { v++; } }; int main() { log().put(); }"
    project.write({"a.cpp": source}).run("g++ -O2 -g -w a.cpp -o app")
    [found] = inlined_calls(str(project.path / "app"), ["3log3put"])
    assert (found.name, found.symbol, found.callers) == ("put", "_ZN3log3putEv", ("main",))


def test_no_debug_information_is_no_error_but_damage_is(project):
    project.write(SOURCES).run(f"gcc {LINK}")
    assert calls(project) == set()
    project.run(f"gcc -g {LINK}")
    project.run("objcopy --update-section .debug_abbrev=b.c app")
    with pytest.raises(KeepmarkError, match="cannot read its debug information"):
        calls(project)
