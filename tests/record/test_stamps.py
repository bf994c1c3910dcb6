"""When a record still describes the file at its image's path."""

import sys

import pytest

from elf_links import ARM, SPLIT, fate, gcc_with

SOURCE = """
    __attribute__((section(".crc"))) const volatile unsigned crc = VALUE;
    volatile char buffer[SIZE];
    int spare = 1;
    int _start(void) { return crc + buffer[0]; }
"""
PATCH = """
    import sys
    with open(sys.argv[1], "r+b") as image:
        image.seek(image.read().index(b"AAAA"))
        image.write(b"CRC!")
"""
IN_PLACE = f"{sys.executable} patch.py app"
NOTE = "app was patched after the link, in .crc"


def link(driver=ARM, size=16, value="0x41414141"):
    return f"{driver} {SPLIT} -nostdlib -Wl,--gc-sections -DSIZE={size} -DVALUE={value} a.c -o app"


@pytest.fixture
def project(project):
    return project.write({"a.c": SOURCE, "patch.py": PATCH, "crc.bin": b"CRC!"})


def refusal(project):
    return project.run("keepmark why app spare", status=2).stderr


def test_a_relink_that_only_grows_bss_is_noticed(project):
    project.build(link()).run(link(size=1000))
    assert ".bss has 1,000 bytes, not 16" in refusal(project)


def test_a_relink_that_only_changes_an_import_is_noticed(project):
    project.write({"a.c": "int NAME(const char *); int main(void) { return NAME(0); }"})
    project.build("gcc -w -DNAME=chdir a.c -o app").run("gcc -w -DNAME=rmdir a.c -o app")
    assert "its imports differ" in refusal(project)


def test_a_relink_that_only_renames_is_noticed(project):
    project.build(link()).run(link(f"{ARM} -Dbuffer=other"))
    assert "its symbols differ" in refusal(project)


@pytest.mark.parametrize("patch", [IN_PLACE, "arm-none-eabi-objcopy --update-section .crc=crc.bin app"])
def test_a_patched_image_keeps_its_record(project, patch):
    project.build(link()).run(patch)
    assert NOTE in project.run("keepmark check app").stderr
    assert fate(project, "spare") == ("lost", "unreferenced")


@pytest.mark.parametrize("linker", ["bfd", "lld", "mold"])
@pytest.mark.parametrize("build_id", ["none", "sha1"])
def test_the_same_change_by_a_relink_is_refused(project, linker, build_id):
    driver = f"{gcc_with(linker)} -static -Wl,--build-id={build_id}"
    project.build(link(driver)).run(link(driver, value="7"))
    assert ".crc changed, and nothing shows that it is a patch" in refusal(project)


def test_a_build_id_follows_a_patched_copy(project):
    project.build(link(f"{ARM} -Wl,--build-id")).run(IN_PLACE)
    project.run("cp app signed")
    assert "signed was patched" in project.run("keepmark check signed").stderr


def test_a_patch_within_the_watched_build_survives_copying(project):
    project.write({"build.sh": f"{link()} && {IN_PLACE}", "out/keep": ""}).build("sh build.sh")
    project.run("cp app app.keepmark out")
    assert NOTE in project.run("keepmark check out/app").stderr
    project.run(link(value="7"))
    assert ".crc changed" in refusal(project)
