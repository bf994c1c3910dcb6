"""A stripped image, and the separate file with its symbols and debug information."""

import re

import pytest

SOURCE = """
    __attribute__((noinline)) static int helper(int n) { return n * FACTOR; }
    int main(int n) { return helper(n) + 1; }
"""


def split(project, options, factor=3):
    project.write({"a.c": SOURCE}).run(f"gcc -O1 -g -DFACTOR={factor} {options} a.c -o app")
    project.run("objcopy --only-keep-debug app app.debug")
    project.run("objcopy --strip-all --add-gnu-debuglink=app.debug app")


def move(project, name, place):
    (project.path / place).parent.mkdir(parents=True, exist_ok=True)
    (project.path / name).rename(project.path / place)


def is_answered(project, image="app"):
    told = project.run(f"keepmark why {image} helper", status=None).stdout
    return "main" in told and "a.c:2" in told


@pytest.mark.parametrize("options", ["", "-Wl,--build-id=none", "-Wl,--emit-relocs"])
def test_a_debug_link_is_followed_only_to_a_file_of_the_same_build(project, options):
    split(project, options, factor=12345)
    move(project, "app.debug", "stale")
    split(project, options)
    move(project, "app.debug", "fresh")
    move(project, "stale", "app.debug")
    assert not is_answered(project)
    move(project, "fresh", ".debug/app.debug")
    assert is_answered(project)


def test_a_build_id_is_looked_up_in_the_system_that_holds_the_image(project):
    split(project, "-Wl,--build-id")
    first, rest = re.search(r"Build ID: (..)(\w+)", project.run("readelf -n app").stdout).groups()
    move(project, "app", "root/usr/bin/app")
    move(project, "app.debug", f"root/usr/lib/debug/.build-id/{first}/{rest}.debug")
    assert is_answered(project, "root/usr/bin/app")


def test_a_debug_file_is_no_image(project):
    split(project, "")
    assert "this is a debug file" in project.run("keepmark why app.debug helper", status=2).stderr
