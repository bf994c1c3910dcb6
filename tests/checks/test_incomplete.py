"""The gate does not pass for want of evidence."""

import json
import shutil

import pytest

MAIN = "int main(void) { return 0; }"
STAMP = "__attribute__((used)) static const int stamp = 1;"
MAKEFILE = "CFLAGS = -O1 -fdata-sections\nLDFLAGS = -Wl,--gc-sections\nall: a b\n"


def findings(report):
    return [(each["code"], each["severity"], each["name"]) for each in report["findings"]]


def make(project, status, folder="."):
    return findings(
        json.loads(project.run(f"keepmark check --format json -- make -C {folder}", status).stdout)
    )


@pytest.mark.parametrize("options", ["", "-flto"])
def test_an_object_of_the_project_that_was_not_watched(project, options):
    project.write({"main.c": MAIN, "src/unseen.c": f"int unseen{len(options)};"}).run(
        f"gcc {options} -c src/unseen.c"
    )
    project.build("gcc main.c unseen.o -o app")
    assert findings(project.json("check app")) == [("incomplete", "error", "unseen.o")]
    project.run("keepmark check app --write-baseline known.json", status=1)
    project.build("gcc -c src/unseen.c", "gcc main.c unseen.o -o app").run("keepmark check app")


def test_what_was_never_ours_to_watch(project):
    project.write(
        {
            "main.c": MAIN,
            "blob/main.c": "int blob;",
            "vendor.c": "int vendor;",
            "start.s": ".data\n.globl s\ns:\n",
        }
    )
    project.run("gcc -c vendor.c start.s")
    project.run("gcc -c blob/main.c -o blob.o")
    project.run("ar rcs libvendor.a vendor.o")
    project.run("rm blob/main.c vendor.c vendor.o")
    project.build("gcc -static -z noexecstack main.c blob.o start.o -u vendor libvendor.a -o app")
    assert project.json("check app")["findings"] == []


def test_an_archive_is_ours_once_a_member_of_it_was_watched(project):
    project.write({"main.c": MAIN, "one.c": "int one_of_two;", "two.c": "int two_of_two;"}).run(
        "gcc -c one.c two.c"
    )
    for severity, names in (("note", ["one", "two"]), ("error", ["two"])):
        project.run("ar rcs lib.a one.o two.o")
        project.run("rm one.o two.o")  # A vendor ships no objects.
        found = findings(project.build("gcc main.c lib.a -o app").json("check app"))
        assert found == [("incomplete", severity, f"lib.a({name}.o)") for name in names]
        project.build("gcc -c one.c").run("gcc -c two.c")


def test_an_incremental_build_checks_the_images_that_it_left_alone(project):
    project.write({"src/Makefile": MAKEFILE, "src/a.c": STAMP + MAIN, "src/b.c": MAIN})
    lost = [("unreferenced", "error", "stamp")]
    assert make(project, 1, "src") == lost
    project.run("rm src/b")
    assert make(project, 1, "src") == lost
    assert make(project, 1, "src") == lost


def test_an_image_that_was_linked_without_keepmark(project):
    project.write({"Makefile": MAKEFILE, "a.c": STAMP + MAIN, "b.c": MAIN}).run("make a")
    assert make(project, 1) == [("incomplete", "error", "a")]
    project.write({"a.c": "int main(int count) { return count; }"})
    assert make(project, 0) == []
    project.run("cp b copy")
    project.write({"a.c": "int main(int count, char **words) { return count * **words; }"}).run("make")
    assert make(project, 1) == [("incomplete", "error", "a")]
    assert findings(json.loads(project.run("keepmark check a --format json", status=2).stdout)) == [
        ("incomplete", "error", "a")
    ]


def test_sarif_has_places_in_the_project_after_it_moves(project, tmp_path):
    table = '.section .table,"a"\n.globl vectors\nvectors: .quad _start\n'
    project.write({"src/a.c": STAMP + "void _start(void) {}", "out/t.s": table})
    project.run("as t.s -o t.o", cwd=project.path / "out")
    link = f"gcc -fdata-sections -nostdlib -static -Wl,--gc-sections {project.path}/src/a.c t.o -o app"
    project.run(f"keepmark run -- {link}", cwd=project.path / "out")
    moved = type(project)(shutil.move(project.path, tmp_path / "moved"))
    log = json.loads(moved.run("keepmark check out/app --format sarif", status=1).stdout)
    places = [result["locations"][0]["physicalLocation"] for result in log["runs"][0]["results"]]
    assert [(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in places] == [
        ("out/t.o", 1),
        ("src/a.c", 1),
    ]


def test_a_closed_standard_output_is_no_internal_error(firmware):
    assert firmware.run(["sh", "-c", "keepmark check fw.elf >&-"], status=1).stderr == ""
