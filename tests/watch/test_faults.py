"""Whatever happens to keepmark or its cache, the build is unharmed and no answer is wrong."""

import os
import signal
import subprocess
import time

import pytest

from keepmark.record.cache_lookup import EVICTED, INTERRUPTED, Lookup
from keepmark.record.locate import open_record
from spies import write_spy
from support import need

MARKED = "__attribute__((used)) int x = 1;\n"
MAIN = "int main(void) { return 0; }\n"


def entry_of(path):
    return Lookup().find(memoryview(path.read_bytes()), str(path))


def why_unread(path):
    (unit,) = entry_of(path)
    return unit.unread


def start(project, *command, **variables):
    environment = os.environ | variables
    # Under nohup, or in a shell's background, the tests inherit signals as ignored.
    argv = ["env", "--default-signal", "keepmark", "run", *command]
    return subprocess.Popen(argv, cwd=project.path, env=environment, start_new_session=True)


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def write_script(project, name, text):
    write_spy(project, name, "#!/bin/sh\n" + text)


def test_a_cache_that_cannot_be_written_costs_a_build_one_warning(project):
    project.write({"a.c": MARKED, "b.c": MAIN, "file": ""})
    done = project.run(
        "keepmark run sh -c 'gcc -c a.c && gcc -c b.c && gcc a.o b.o -o app && ./app'",
        env={"KEEPMARK_CACHE_DIR": str(project.path / "file/cache")},
    )
    assert (
        done.stderr
        == f"keepmark: warning: {project.path}/file/cache: cannot write to the cache: Not a directory; "
        "set KEEPMARK_CACHE_DIR to another folder\n"
    )


def test_the_cache_may_be_deleted_during_a_build(project, tmp_path):
    project.write({"a.c": MARKED, "b.c": MAIN})
    build = f"gcc -c a.c && rm -r {tmp_path}/cache && gcc -c b.c && gcc a.o b.o -o app"
    done = project.run(
        ["keepmark", "run", "sh", "-c", build], env={"KEEPMARK_CACHE_DIR": f"{tmp_path}/cache"}
    )
    assert done.stderr == ""
    record = open_record(str(project.path / "app"))
    assert {unit.source: unit.unread for _, unit, _ in record.compiled} == {"a.c": EVICTED, "b.c": None}


def test_a_full_disk_leaves_no_half_entry(project, tmp_path, monkeypatch):
    # A limit on file size fails writes as a full disk does. The object fits under it; its entry does not.
    project.write({"a.c": "".join(f"__attribute__((retain)) static int x{n};\n" for n in range(100))})
    done = project.run(
        "prlimit --fsize=8192 keepmark run gcc -O2 -c a.c", env={"KEEPMARK_CACHE_DIR": f"{tmp_path}/cache"}
    )
    assert done.stderr.count("keepmark: warning") == 1 and "File too large" in done.stderr
    assert not [path for path in (tmp_path / "cache/objects").rglob("*") if path.is_file()]
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", f"{tmp_path}/cache")
    assert why_unread(project.path / "a.o") == INTERRUPTED


def test_sixteen_jobs_share_one_cache(project):
    need("gcc")
    project.write({"a.c": "#ifdef MARK\n__attribute__((used))\n#endif\nint x = 1;\n"})
    jobs = [start(project, "gcc", "-c", "a.c", *["-DMARK"] * (n % 4 == 0), "-o", f"{n}.o") for n in range(16)]
    assert [job.wait() for job in jobs] == [0] * 16
    assert len({(project.path / f"{n}.o").read_bytes() for n in range(16)}) == 1
    assert [len(entry_of(project.path / f"{n}.o")[0].definitions) for n in range(16)] == [1, 0, 0, 0] * 4


def test_being_killed_leaves_no_older_entry_to_pass_for_the_new_one(project):
    project.write({"a.c": MARKED}).build("gcc -c a.c")
    write_script(project, "slow-clang", 'case "$*" in *-E*) touch reading; sleep 60;; esac\nexec gcc "$@"\n')
    project.write({"a.c": "int x = 1;\n"})
    job = start(project, "./slow-clang", "-c", "a.c")
    wait_for(project.path / "reading")
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    assert why_unread(project.path / "a.o") == INTERRUPTED
    project.run("ar rcs lib.a a.o")
    contents = memoryview((project.path / "a.o").read_bytes())
    (project.path / "a.o").unlink()
    assert Lookup().find(contents, str(project.path / "lib.a"), "a.o")[0].unread == INTERRUPTED


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_reach_the_command(project, tmp_path, number):
    write_script(
        project, "build", "trap 'exit 42' INT TERM HUP\ntouch started\nwhile :; do sleep 0.05; done\n"
    )
    (tmp_path / "temporary").mkdir()
    job = start(project, "./build", TMPDIR=str(tmp_path / "temporary"))
    wait_for(project.path / "started")
    job.send_signal(number)
    assert job.wait() == 42
    assert not list((tmp_path / "temporary").iterdir())


def test_a_signal_that_ends_the_command_ends_keepmark_too(project):
    write_script(project, "crashing-gcc", "kill -SEGV $$\n")
    project.run("keepmark run ./crashing-gcc -c a.c", status=-signal.SIGSEGV)


def test_a_compiler_that_refuses_private_runs_costs_a_warning(project):
    need("gcc")
    write_script(
        project, "picky-gcc", 'case "$*" in *-E*) echo "error: no" >&2; exit 1;; esac\nexec gcc "$@"\n'
    )
    done = project.write({"a.c": MARKED}).run("keepmark run ./picky-gcc -c a.c")
    assert done.stderr == "keepmark: warning: a.c: a private run of ./picky-gcc failed: error: no\n"
    assert why_unread(project.path / "a.o") == "a private run of ./picky-gcc failed: error: no"
    done = project.run("keepmark run --enforce ./picky-gcc -c a.c", status=2)
    assert done.stderr.startswith("keepmark: error: a.c:")
    assert not (project.path / "a.o").exists()


def test_a_link_whose_standard_error_is_closed(project):
    project.write({"a.c": "int main(void) { return 0; }"}).build("gcc -c a.c")
    for line in ("keepmark run -- gcc a.o -o app 2>&-", "keepmark run -- bash -c 'gcc a.o -o app 2>&-; :'"):
        assert project.run(["bash", "-c", line]).stdout == ""
        project.run("rm app.keepmark")


def test_the_archive_that_lld_is_asked_for_by_a_variable(project):
    link, env = "clang-22 -fuse-ld=lld a.o -o app", {"LLD_REPRODUCE": "r.tar"}
    project.write({"a.c": "int main(void) { return 0; }"}).build("gcc -c a.c").run(link, env=env)
    plain = (project.path / "r.tar").read_bytes()
    project.run(f"keepmark run -- {link}", env=env)
    assert (project.path / "r.tar").read_bytes() == plain
    project.run("keepmark check app")
