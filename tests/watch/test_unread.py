"""A link gets an object's true marks, or is told that they are not known. A vendor's object is neither."""

import shutil

import pytest

from keepmark.record.cache_lookup import AMBIGUOUS, EVICTED, REWRITTEN
from keepmark.record.locate import open_record

FILES = {
    "main.c": "int api(void); int main(void) { return api(); }\n",
    "lib.c": '#include "lib.h"\nATTRIBUTE const int stamp = 1; int api(void) { return 0; }\n',
    "lib.h": "#ifdef MARK\n#define ATTRIBUTE __attribute__((used))\n#else\n#define ATTRIBUTE\n#endif\n",
}
MARKING_HEADER = {"lib.h": "#define ATTRIBUTE __attribute__((used))\n"}


@pytest.fixture(autouse=True)
def sources(project, tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", str(tmp_path / "cache"))
    project.write(FILES).run("gcc -c main.c")


def linked(project, inputs="lib.o"):
    """The marked names of lib.c, or why they are not known. None if the link knows of no compile."""
    project.build(f"gcc {project.path}/main.o {inputs} -o app")
    units = [unit for _, unit, _ in open_record(str(project.path / "app")).compiled]
    return next((unit.unread or [marked.name for marked in unit.definitions] for unit in units), None)


@pytest.mark.parametrize("flags", ["-DMARK", "-DMARK -O2"])
def test_compiled_again_without_keepmark(project, flags):
    project.build("gcc -c lib.c").run(f"gcc {flags} -c lib.c")
    project.run("ar rcs lib.a lib.o")
    assert linked(project) == linked(project, "lib.a") == REWRITTEN
    assert linked(project.build(f"gcc {flags} -c lib.c")) == ["stamp"]


def test_a_member_is_held_against_its_headers_once_its_object_is_gone(project):
    project.build("gcc -c lib.c").write(MARKING_HEADER).run(
        "sh -c 'gcc -c lib.c; ar rcs lib.a lib.o; rm lib.o'"
    )
    assert linked(project, "lib.a").startswith(f"{project.path}/lib.h changed")


def test_editing_a_source_does_not_outdate_the_objects_marks(project):
    project.build("gcc -DMARK -c lib.c").run("ar rcs lib.a lib.o")
    project.write({"lib.h": "/* Not yet built. */"})
    assert linked(project) == linked(project, "lib.a") == ["stamp"]


def test_a_cleared_cache(project):
    project.build("gcc -DMARK -c lib.c").run("keepmark cache clear")
    assert linked(project) == EVICTED
    project.run("sh -c 'ar rcs lib.a lib.o; rm lib.o'")
    assert linked(project, "lib.a") == EVICTED


def test_a_cache_that_cannot_be_written(project, monkeypatch):
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", str(project.path / "lib.c/cache"))
    project.run("keepmark run gcc -DMARK -c lib.c")
    assert linked(project).endswith("cannot be written: Not a directory")


def test_a_vendors_library_and_assembly_are_not_unread(project):
    project.write({"vendor/lib.c": "int api(void) { return 7; }", "x.s": ".data\n"})
    project.build("gcc -DMARK -c lib.c").run(
        "sh -c 'cd vendor; gcc -c lib.c; ar rcs lib.a lib.o; rm lib.[co]'"
    )
    assert linked(project, "vendor/lib.a") is None
    project.build("gcc -c x.s").run("gcc -c x.s")
    assert linked(project, "x.o vendor/lib.a") == []


def test_a_failed_compile_leaves_the_earlier_objects_marks(project):
    project.build("gcc -DMARK -c lib.c").run("keepmark run gcc -Dstamp=+ -c lib.c", status=1)
    assert linked(project) == ["stamp"]


@pytest.mark.parametrize(("flags", "names"), [("-DMARK", ["stamp"]), ("", [])])
def test_each_checkout_has_its_own_marks(project, tmp_path, flags, names):
    other = type(project)(shutil.copytree(project.path, tmp_path / "other"))
    for each, own in ((other, "-DMARK"), (project, flags)):
        each.write({"objects/.keep": ""}).build(f"gcc {own} -c {each.path}/lib.c -o objects/lib.o")
        each.run("ar rcs lib.a objects/lib.o")
    assert (linked(other, "lib.a"), linked(project, "lib.a")) == (["stamp"], names)


def test_another_checkouts_entry_does_not_pass_for_an_unwatched_compile(project, tmp_path):
    other = type(project)(shutil.copytree(project.path, tmp_path / "other"))
    project.build("gcc -c lib.c")
    other.write(MARKING_HEADER).run("gcc -c lib.c")
    assert linked(other).startswith("no compile of it was watched here")


def test_a_member_that_either_of_two_compiles_could_have_made(project):
    project.write({"a/.keep": "", "b/.keep": ""}).build(
        "gcc -c lib.c -o a/lib.o", "gcc -DMARK -c lib.c -o b/lib.o"
    )
    project.run("ar rcs lib.a b/lib.o")
    assert linked(project, "lib.a") == AMBIGUOUS


def test_an_object_that_its_build_patches_keeps_its_marks(project):
    project.build("sh -c 'gcc -g -DMARK -c lib.c && strip -g lib.o && gcc main.o lib.o -o first'")
    assert [mark["name"] for mark in project.json("check first")["marks"]] == ["stamp"]
    assert linked(project) == ["stamp"]


def test_a_partial_link_passes_the_reason_on(project):
    project.build("gcc -c lib.c").run("gcc -DMARK -c lib.c")
    assert linked(project.build("ld -r lib.o -o all.o"), "all.o") == REWRITTEN


@pytest.mark.parametrize(("limit", "warns"), [("1.5G", False), ("lots", True)])
def test_the_limits_spelling_costs_no_marks(project, limit, warns):
    done = project.run("keepmark run gcc -DMARK -c lib.c", env={"KEEPMARK_CACHE_LIMIT": limit})
    assert ("not a size" in done.stderr) == warns
    assert linked(project) == ["stamp"]
