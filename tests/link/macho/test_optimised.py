import pytest

from elf_links import why
from generated import generate, kept_functions, named
from macho_links import MAIN, archive, clang, link
from optimised import assert_conflict_is_reported, assert_stages_are_told_apart


@pytest.mark.parametrize(("kind", "cpu"), [("full", "x86_64"), ("thin", "arm64")])
def test_stages_of_loss(project, kind, cpu):
    command = link(f"-flto={kind} -O2 INPUTS -Wl,-cache_path_lto,cache", cpu)
    assert_stages_are_told_apart(project, f"{clang(cpu)} -O2", kind, command, "app")


@pytest.mark.parametrize("kind", ["full", "thin"])
def test_generated_project(project, kind):
    stems, reached = generate(project, 2000)
    project.run(f"{clang()} -w -flto={kind} -c {named(stems[1:], 'cpp')}")
    project.run(f"{clang()} -c main.cpp")
    archive(project, "libparts.a", named(stems[3:], "o"))
    project.build(link(f"-flto={kind} main.o part0.o part1.o libparts.a"))
    assert kept_functions(project, "app") == reached


def test_thin_outputs_are_traced_to_their_modules(project):
    """A Mach-O object does not name its source."""
    files = {
        "a.c": f"{MAIN} static int it(void) {{ return 1; }} int (*unused)(void) = it;",
        "b.c": "__attribute__((used)) static int it(void) { return 2; }",
    }
    project.write(files).build(link("-O2 -flto=thin a.c b.c"))
    assert [(each["file"], each["cause"]) for each in why(project, "it")] == [
        ("b.c", "retain"),
        ("a.c", "lto-dropped"),
    ]


def test_module_flags_that_conflict(project):
    assert_conflict_is_reported(project, clang(), link("-flto a.o liba.a"))


def test_a_common_symbol_of_a_hidden_archive_is_exported_after_lto(project):
    project.write(
        {"a.c": "extern int pool; int *get(void) { return &pool; }", "b.c": "__attribute__((used)) int pool;"}
    )
    project.build(f"{clang()} -flto -fcommon -c a.c b.c")
    archive(project, "libb.a", "b.o")
    project.build(link("-flto -bundle a.o -Wl,-load_hidden,libb.a,-exported_symbol,_none*"))
    assert [each["cause"] for each in why(project, "pool")] == ["exported"]
