"""`why` and `diff` answer the question that was meant."""

import shutil

import pytest

import keepmark
from samples import FIRMWARE, firmware_commands
from support import Project

LIBRARY = {
    "lib.c": "__attribute__((noinline)) int inner(int n) { return n * 3; } int outer() { return inner(2); }",
    "old.map": "V1 { global: inner; outer; local: *; };",
    "new.map": "V1 { global: outer; local: *; };",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """old.so exports `inner` and is stripped; new.so hides it and has debug information."""
    command = "gcc -O1 -shared -fPIC lib.c -Wl,--version-script={0}.map -o {0}.so {1}".format
    return (
        Project(tmp_path_factory.mktemp("library"))
        .write(LIBRARY)
        .build(command("old", "-s"), command("new", "-g"))
    )


def test_a_toolchains_function_that_nothing_asks_for_is_not_lost(project):
    """With -g, GCC searches both libg and libc."""
    project.write(FIRMWARE).build(*firmware_commands("fw.elf", "-g"))
    image = keepmark.open(project.path / "fw.elf")
    assert [each.fate for each in image.why("_malloc_r")] == ["kept"]
    (absent,) = answer = image.why("malloc")
    assert absent.fix is None
    assert "/../" not in absent.object
    assert "`_malloc_r`" in answer.notes[0]
    assert "`malloc` is not in the image" in project.run("keepmark why fw.elf malloc").stdout
    assert image.why("_printf_float")[0].fix  # printf refers to it weakly


def test_a_hidden_function_is_not_called_exported(library):
    headlines = [
        library.run(f"keepmark why new.so {name}").stdout.splitlines()[0] for name in ("inner", "outer")
    ]
    assert ["not itself exported" in each for each in headlines] == [True, False]


@pytest.mark.parametrize("is_watched", [True, False])
def test_diff_names_exports_and_what_is_not_loaded(library, project, is_watched):
    old = library.path / "old.so" if is_watched else shutil.copy(library.path / "old.so", project.path)
    found = project.json(f"diff {old} {library.path}/new.so")
    assert (found["exports_added"], found["exports_removed"]) == ([], ["inner"])
    grown = {each["name"] for each in found["unloaded"] if each["old"] == 0 < each["new"]}
    assert grown == {"debug information", "symbol table"}
    for form in "text", "markdown":
        text = project.run(f"keepmark diff {library.path}/new.so {old} --format {form}").stdout
        assert "Newly exported: inner." in text.replace("`", "")
        assert "debug information" in text


def test_a_rust_chain_names_crates(project):
    project.write({"tool.rs": 'fn main() { println!("{}", std::env::args().count()); }'}).build(
        "rustc tool.rs"
    )
    text = project.run("keepmark why tool std::env::args").stdout
    assert ("crate tool" in text, "crate std" in text, "rcgu" in text) == (True, True, False)
