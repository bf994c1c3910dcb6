import pytest

from generated import generate, kept_functions
from macho_links import archive, clang, link
from optimised import assert_stages_are_told_apart


@pytest.mark.parametrize(("kind", "cpu"), [("full", "x86_64"), ("thin", "arm64")])
def test_stages_of_loss(project, kind, cpu):
    command = link(f"-flto={kind} -O2 INPUTS -Wl,-cache_path_lto,cache", cpu)
    assert_stages_are_told_apart(project, f"{clang(cpu)} -O2", kind, command, "app")


@pytest.mark.parametrize("kind", ["full", "thin"])
def test_generated_project(project, kind):
    stems, reached = generate(project, 2000)
    project.run(f"{clang()} -w -flto={kind} -c {' '.join(f'{stem}.cpp' for stem in stems[1:])}")
    project.run(f"{clang()} -c main.cpp")
    archive(project, "libparts.a", " ".join(f"{stem}.o" for stem in stems[3:]))
    project.build(link(f"-flto={kind} main.o part0.o part1.o libparts.a"))
    assert kept_functions(project, "app") == reached
