"""Compilers and linkers are caught in builds that know nothing of keepmark."""

import sys

import pytest

from keepmark.watch import intercept, journal
from keepmark.watch.run import run_command
from support import need

SOURCES = {
    "main.c": "int main(void) { return 0; }\n",
    "stamp.c": '__attribute__((used)) static const char stamp[] = "1.0";\n',
}
MAKEFILE = """
    CFLAGS = -fdata-sections
    app: main.o stamp.o
    \t$(CC) $^ -Wl,--gc-sections -o $@
"""
CMAKE = """
    cmake_minimum_required(VERSION 3.21)
    project(app C)
    add_executable(app main.c stamp.c)
    target_compile_options(app PRIVATE -fdata-sections)
    target_link_options(app PRIVATE -Wl,--gc-sections)
"""


def lost(project, image):
    return [(finding["name"], finding["code"]) for finding in project.json(f"check {image}")["findings"]]


@pytest.mark.parametrize("cc", ["/usr/bin/gcc", "keepmark run gcc", "env -i PATH=/usr/bin ./wrapper"])
def test_each_step_of_make_is_watched_once(project, monkeypatch, cc):
    need("make", "gcc")
    project.write(SOURCES | {"Makefile": MAKEFILE, "wrapper": '#!/bin/sh\nexec gcc "$@"\n'})
    (project.path / "wrapper").chmod(0o755)
    monkeypatch.chdir(project.path)
    with journal.keeping() as folder:
        assert run_command(["make", "-j2", f"CC={cc}"]) == 0
        noted = journal.read(folder)
    assert sorted(unit.source for unit in noted.units) == ["main.c", "stamp.c"]
    assert [path for path, _ in noted.records] == [str(project.path / "app.keepmark")]
    assert lost(project, "app") == [("stamp", "unreferenced")]


def test_cmake_and_ninja(project):
    need("ninja")
    project.write(SOURCES | {"CMakeLists.txt": CMAKE}).build("cmake -G Ninja -B 'out put'")
    assert "keepmark-" not in (project.path / "out put/CMakeCache.txt").read_text()
    assert not list(project.path.rglob("*.keepmark"))
    project.build("cmake --build 'out put'")
    assert lost(project, "'out put/app'") == [("stamp", "unreferenced")]
    assert "no work to do" in project.run("ninja -C 'out put'").stdout


def test_a_tool_started_behind_the_hooks_hands_itself_over(project):
    starter = '#include <unistd.h>\nint main() { execlp("gcc", "gcc", "-c", "stamp.c", (char *)0); }'
    project.write(SOURCES | {"start.c": starter}).run("gcc start.c -o start")
    assert project.run("keepmark run -- ./start").stderr == ""
    project.build("gcc main.c stamp.o -o app")
    assert [each["name"] for each in project.json("check app")["marks"]] == ["stamp"]


def test_a_missing_tool_fails_as_it_always_did(project):
    script = (
        "import subprocess\ntry: subprocess.run(['no-such-gcc'])\nexcept FileNotFoundError: print('missing')"
    )
    assert project.run(["keepmark", "run", sys.executable, "-c", script]).stdout == "missing\n"


def test_a_process_may_outlive_the_build(project):
    server = "(read go <signal; /bin/true; env) >log 2>&1 &"
    done = project.run(
        ["sh", "-c", f"mkfifo signal log; cat log & keepmark run sh -c '{server}'; echo >signal"]
    )
    assert "PATH=" in done.stdout and "LD_PRELOAD" not in done.stdout


def test_a_sanitised_program_still_runs_within_a_build(project):
    own = 'const char *__asan_default_options(void) { return "detect_leaks=0:help=1"; }'
    project.write(SOURCES | {"own.c": own}).run("gcc -fsanitize=address main.c -o app")
    project.run("keepmark run sh -c ./app", env={"ASAN_OPTIONS": "detect_leaks=0"})
    project.run("gcc -fsanitize=address main.c own.c -o app")
    assert "Available flags" in project.run("keepmark run sh -c ./app").stderr


def test_stand_ins_on_path_serve_where_no_library_can_be_built(project, monkeypatch, tmp_path, capfd):
    need("make", "gcc")
    project.write(SOURCES | {"Makefile": MAKEFILE})
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(intercept, "HOST_COMPILERS", ())
    monkeypatch.setattr("keepmark.watch.process._warned", False)
    assert run_command(["make", "CC=gcc"]) == 0
    assert 'CC="keepmark run cc"' in capfd.readouterr().err
    assert lost(project, "app") == [("stamp", "unreferenced")]


def test_enforce_reaches_every_step(project):
    files = {"Makefile": MAKEFILE, "stamp.c": '__attribute__((used, retain)) static char s[] = "pinned 1.0";'}
    need("clang-22")
    project.write(SOURCES | files).build("make 'CC=clang-22 -fno-integrated-as'", options="--enforce")
    assert b"pinned 1.0" in (project.path / "app").read_bytes()


def test_a_launcher_needs_no_interposer(project, tmp_path):
    need("make", "gcc")
    project.write(SOURCES | {"Makefile": MAKEFILE})
    project.run("make 'CC=keepmark run -- gcc'", env={"KEEPMARK_CACHE_DIR": str(tmp_path / "cache")})
    assert lost(project, "app") == [("stamp", "unreferenced")]
    assert not list(tmp_path.glob("cache/tools/*.so"))
