"""A whole build's workers change nothing that a step does, end with the build, and can be done without."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from spies import write_spy
from support import need

FILES = {"a.c": '__attribute__((used)) static const char stamp[] = "1";\nint main(void) { return 0; }\n'}
BUILD = "./spy-gcc -c a.c && gcc a.o -o app"


def spy(project, private="", real=""):
    """A compiler that first runs some shell: one piece in private runs, and another in the user's."""
    need("gcc")
    script = f'#!/bin/sh\ncase "$*" in "-c a.c"*) {real};; *) {private};; esac\nexec gcc "$@"\n'
    write_spy(project.write(FILES), "spy-gcc", script)


def watched(project, script, **settings):
    return project.run(["keepmark", "run", "sh", "-c", script], **settings)


def marks(project):
    return [mark["name"] for mark in project.json("check app")["marks"]]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_one_private_worker_serves_each_compile_and_ends_with_the_build(project):
    spy(project, private="echo $PPID >>workers")
    done = watched(project, f'./spy-gcc -c a.c -o b.o && {BUILD} && stat -c %a "$KEEPMARK_BUILD/.."')
    workers = (project.path / "workers").read_text().split()
    assert len(workers) >= 2 and len(set(workers)) == 1
    assert not any(map(is_running, workers))
    assert (done.stdout, done.stderr, marks(project)) == ("700\n", "", ["stamp"])


def test_links_have_a_worker_of_their_own(project):
    spy(project, private='case "$*" in -###*) echo $PPID >>links;; *" -E "*) echo $PPID >>compiles;; esac')
    watched(project, "./spy-gcc -c a.c && ./spy-gcc -c a.c && ./spy-gcc a.o -o b && ./spy-gcc a.o -o app")
    links, compiles = (set((project.path / name).read_text().split()) for name in ("links", "compiles"))
    assert (len(links), len(compiles), len(links | compiles), marks(project)) == (1, 1, 2, ["stamp"])


def test_an_idle_worker_ends_and_the_next_step_gets_another(project):
    spy(project, private="echo $PPID >>workers")
    until_gone = "timeout 60 sh -c 'while [ -e /proc/$(head -1 workers) ]; do sleep 0.05; done'"
    done = watched(project, f"./spy-gcc -c a.c -o b.o && {until_gone} && {BUILD}")
    workers = set((project.path / "workers").read_text().split())
    assert (done.stderr, len(workers), marks(project)) == ("", 2, ["stamp"])


@pytest.mark.parametrize(("macro", "asked"), [("__NAME", 1), ("__NO_INLINE__", 3)])
def test_a_compiler_is_asked_what_it_is_again_only_if_a_macro_could_change_that(project, macro, asked):
    spy(project, private='case "$*" in *-dM*) echo asked >>log;; esac')
    watched(project, " && ".join(f"./spy-gcc -c a.c -D{macro}={number}" for number in range(3)))
    assert (project.path / "log").read_text() == "asked\n" * asked


@pytest.mark.parametrize("language", ["-x c", "-xc"])
def test_a_probe_on_an_empty_source_is_no_step_and_leaves_no_record(project, language):
    spy(project, private="cat /proc/$PPID/cmdline >>parents")
    watched(project, f"./spy-gcc -shared {language} /dev/null -o probe.so; true")
    assert "keepmark" not in (project.path / "parents").read_text() and not list(
        project.path.glob("*.keepmark")
    )
    watched(project, "gcc -c a.c && gcc a.o -x c /dev/null -o app")
    assert marks(project) == ["stamp"]


def test_the_command_keeps_all_that_its_parent_gave_it(project):
    spy(project, real='{ umask; ulimit -n; nice; cat; env | grep -v "^KEEPMARK" | sort; } >&7')
    script = "umask 027; ulimit -n 99; echo typed | ODD='a\nb=' nice ./spy-gcc -c a.c 7>&1"
    script = f"GONE=1 ./spy-gcc -c a.c </dev/null 7>/dev/null; {script}"
    assert watched(project, script).stdout == project.run(["sh", "-c", script]).stdout


def test_a_record_is_written_with_the_steps_umask(project):
    watched(project.write(FILES), "umask 077; gcc a.c -o app")
    assert (project.path / "app.keepmark").stat().st_mode & 0o777 == 0o600


def test_a_killed_worker_costs_nothing_and_no_command_runs_twice(project):
    spy(project, private="[ -e killed ] || { touch killed; kill -9 $PPID; }", real="echo ran >>log")
    done = watched(project, BUILD)
    assert (done.stderr, (project.path / "log").read_text(), marks(project)) == ("", "ran\n", ["stamp"])


def test_a_worker_that_is_killed_while_the_command_runs(project):
    spy(project, private="echo $PPID >worker", real="echo ran >>log; [ ! -e armed ] || kill -9 $(cat worker)")
    done = watched(project, f"./spy-gcc -c a.c -o b.o && touch armed && {BUILD}")
    assert (done.stderr, (project.path / "log").read_text(), marks(project)) == ("", "ran\nran\n", ["stamp"])


def test_workers_end_when_keepmark_is_killed(project):
    spy(project, private="echo $PPID >worker")
    script = "./spy-gcc -c a.c; touch built; read line"
    with subprocess.Popen(
        ["keepmark", "run", "sh", "-c", script], cwd=project.path, stdin=subprocess.PIPE
    ) as job:
        until((project.path / "built").exists)
        worker = (project.path / "worker").read_text().strip()
        assert is_running(worker)
        job.kill()
        until(lambda: not is_running(worker))


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_a_step_ends_as_its_command_did(project, ending, status):
    spy(project, real=ending)
    watched(project, "exec ./spy-gcc -c a.c", status=status)


def test_a_signal_to_a_step_reaches_its_command(project):
    spy(project, real="trap 'exit 42' TERM; kill $PPID; while :; do sleep 0.05; done")
    watched(project, "./spy-gcc -c a.c", status=42)


def test_files_that_only_the_step_can_open(project):
    watched(
        project.write(FILES),
        "gcc -xc -c /dev/fd/7 -o a.o 7<a.c && gcc -xc -c - -o b.o <a.c && gcc b.o -o app",
    )
    assert marks(project) == ["stamp"]


def test_a_temporary_folder_too_deep_for_a_socket(project):
    os.mkdir(deep := project.path / ("d" * 120))
    spy(project)
    assert watched(project, BUILD, env={"TMPDIR": str(deep)}).stderr == ""
    assert marks(project) == ["stamp"]
