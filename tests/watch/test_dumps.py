"""GCC's dumps come from the user's own compile, which stays the same."""

import os
import shutil

import pytest

from keepmark.record.cache_lookup import Lookup
from support import need

SOURCE = """
    #define PLACED __attribute__((section(".placed")))
    int use(int *);
    static inline int never(void) { static int x PLACED; return use(&x); }
    __attribute__((section(".fast"))) static int once(void) { static int x PLACED = 1; return use(&x); }
    int outer(void) { static int x PLACED = 2; return use(&x) + once(); }
    int plain(void) { static int x __attribute__((used)) = 3; { static int x = 4; return use(&x); } }
    int dead(void) { static int x PLACED = 5; return 0 ? use(&x) : 0; }
"""


def definitions(project):
    path = project.path / "a.o"
    return Lookup().find(memoryview(path.read_bytes()), str(path))[0].definitions


@pytest.mark.parametrize("cc", ["gcc", "arm-none-eabi-gcc"])
@pytest.mark.parametrize(
    "flags", ["-O0", "-O2 -g3", "-O2 -frecord-gcc-switches", "-O2 -flto -frandom-seed=1"]
)
def test_the_object_and_its_marks_are_those_of_private_runs(project, cc, flags):
    need(cc)
    project.write({"a.c": SOURCE}).build(f"{cc} {flags} -wrapper env -c a.c")  # a wrapper would see the dumps
    expected = (project.path / "a.o").read_bytes(), definitions(project)
    project.build(f"{cc} {flags} -c a.c")
    assert ((project.path / "a.o").read_bytes(), definitions(project)) == expected
    assert sorted(os.listdir(project.path)) == ["a.c", "a.o"]


def test_the_source_is_compiled_once(project):
    """gcc runs the assembler that -B shows it, once for each compile."""
    need("as")
    spy = f'#!/bin/sh\nfor s; do :; done; cat "$s" >>log\nexec {shutil.which("as")} "$@"\n'
    project.write({"a.c": SOURCE.replace("(used)", '(used, section(".b"))'), "bin/as": spy})
    (project.path / "bin/as").chmod(0o755)
    project.build("gcc -Bbin -O2 -c a.c")
    assert (project.path / "log").read_text().count("\nouter:") == 1
    assert [marked.callers for marked in definitions(project) if marked.name == "once"] == [("outer",)]
