"""What keepmark does not understand, or could not repeat harmlessly, runs once and as it was given."""

import os
import sys
from pathlib import Path

import pytest

from keepmark.model.units import Unit
from keepmark.record import cache
from keepmark.record.cache_lookup import Lookup
from keepmark.watch import journal
from samples import SPLIT
from spies import write_spy
from support import need

MARKED = '__attribute__((used)) const char stamp[] = "v1";\nint main(void) { return 0; }\n'
GC = "-Wl,--gc-sections"
COUNTER = """
    #include <stdio.h>
    int main(int count, char **words) { return fprintf(fopen("log", "a"), "%s\\n", words[count - 1]) < 0; }
"""


def lost(project):
    return [each["name"] for each in project.json("check app")["marks"] if each["fate"] == "lost"]


def script(project, name, text):
    project.write({name: "#!/bin/sh\n" + text})
    (project.path / name).chmod(0o755)


def noted(project, command):
    """The one warning that the command costs, and what the gate is told."""
    with journal.keeping() as folder:
        (warning,) = project.run(["timeout", "100", "bash", "-c", command]).stderr.splitlines()
        assert warning.startswith("keepmark: warning: ")
        return warning, journal.read(folder)


def test_random_options_change_nothing(project):
    need("gcc", "clang-22", "ld.lld-22", "ld.gold", "ld.mold")
    report = project.run(
        [sys.executable, Path(__file__).parents[2] / "fuzz/options.py", "--seeds", 40]
    ).stdout
    assert report.endswith("; 0 are changed by watching\n") and int(report.split("which ")[1].split()[0]) > 15


@pytest.mark.parametrize("launcher", ["keepmark run", "keepmark run env"])
def test_a_program_that_is_only_named_like_a_tool_runs_once(project, launcher):
    script(project, "gen-ld", 'echo "$*" >>log')
    project.write({"count.c": COUNTER, "in.c": ""}).run("gcc count.c -o gen-cc")
    project.run(f"{launcher} ./gen-ld in.c")
    project.run(f"{launcher} ./gen-cc -c in.c")
    assert (project.path / "log").read_text() == "in.c\nin.c\n"


def test_a_tool_that_is_not_known_costs_one_warning(project):
    script(project, "acme-cc", "touch app")
    warning, told = noted(project, "keepmark run ./acme-cc a.o -o app")
    assert "acme-cc is no compiler or linker that keepmark knows" in warning
    assert list(told.unrecorded) == [str(project.path / "app")]


@pytest.mark.parametrize("launcher", ["", "env"])
def test_a_wrapper_runs_once_and_the_tool_behind_it_is_watched(project, launcher):
    script(project, "board-gcc", f'echo ran >>log; exec gcc {SPLIT} "$@"')
    project.write({"a.c": MARKED}).build(f"{launcher} ./board-gcc a.c {GC} -o app")
    assert ((project.path / "log").read_text(), lost(project)) == ("ran\n", ["stamp"])


@pytest.mark.parametrize(
    "command",
    [
        "keepmark run gcc -include <(echo '#define V 7') -c a.c",
        "echo '#define V 7' | keepmark run env gcc -imacros /dev/stdin -c a.c",
        "mkfifo p; echo '#define V 7' >p & keepmark run env gcc -Wp,-include,p -c a.c",
        "mkfifo p; echo '#define V 7' >p & keepmark run gcc -DNAMED -c a.c",
        "keepmark run clang-22 @<(echo -DV=7) -c a.c",
    ],
)
def test_a_compile_that_reads_a_pipe(project, command):
    need("clang-22")
    source = '#ifndef V\n#ifdef NAMED\n#include "v"\n#endif\n#endif\nint main(void) { return V; }\n'
    project.write({"a.c": source.replace('"v"', '"p"' if "NAMED" in command else '"none"')})
    warning, told = noted(project, command)
    assert "cannot be read twice" in warning and "cannot be read twice" in told.units[0].unread
    project.run("sh -c 'gcc a.o -o app && ./app'", status=7)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (
            "gcc -shared a.o -Wl,--version-script -Xlinker <(echo '{ local: *; };') -o app",
            "cannot be read twice",
        ),
        ("ld a.o -T <(echo 'ENTRY(main)') -o app", "cannot be read twice"),
        ("ld.lld-22 -r app -o app", "overwrites one of its own inputs"),
        ("clang-22 --target=wasm32 -nostdlib w.o -Wl,--no-entry -o app", "WebAssembly is not supported"),
    ],
)
def test_a_link_that_runs_untouched_is_told_to_the_gate(project, command, reason):
    need("ld.lld-22", "wasm-ld-22")
    project.write({"a.c": MARKED}).run("sh -c 'gcc -fPIC -c a.c; clang-22 --target=wasm32 -c a.c -o w.o'")
    project.run(["bash", "-c", f"cp a.o app; {command} && mv app plain; cp a.o app"])
    warning, told = noted(project, f"keepmark run {command}")
    assert reason in warning and reason in told.unrecorded[str(project.path / "app")]
    assert (project.path / "app").read_bytes() == (project.path / "plain").read_bytes()


def test_a_compiler_that_refuses_our_dumps_still_compiles(project):
    project.write({"a.c": MARKED, "x.specs": "*cc1:\n+ %{fdump*:%eno dumps}\n\n"})
    assert lost(project.build(f"gcc -specs=x.specs {SPLIT} -c a.c", f"gcc a.o {GC} -o app")) == ["stamp"]


def test_gccs_wrapper_runs_no_more_often(project):
    script(project, "spy", 'echo ran >>log; exec "$@"')
    project.write({"a.c": MARKED}).build(
        f"gcc -wrapper ./spy {SPLIT} -c a.c", f"gcc -wrapper ./spy a.o {GC} -o app"
    )
    assert ((project.path / "log").read_text(), lost(project)) == (
        "ran\n" * 3,
        ["stamp"],
    )  # cc1, as, collect2


def test_a_map_may_go_to_a_pipe(project):
    project.write({"a.c": MARKED}).build(f"gcc {SPLIT} -c a.c")
    done = project.run(
        [
            "bash",
            "-c",
            f"keepmark run gcc -fuse-ld=gold a.o {GC} -Wl,-Map -Xlinker >(grep -c '^Memory map') -o app",
        ]
    )
    assert (done.stdout, done.stderr, lost(project)) == ("1\n", "", ["stamp"])


@pytest.mark.parametrize("linker", ["ld.bfd", "ld.gold", "ld.lld-22"])
def test_a_linker_that_refuses_our_options_gives_the_plain_result(project, linker):
    need(linker)
    refusing = (
        f'#!/bin/sh\ncase "$*" in *--print-gc*) echo unknown option >&2; exit 1;; esac\nexec {linker} "$@"'
    )
    write_spy(project.write({"a.c": MARKED}), "ld", refusing).run("gcc -c a.c")
    warning, told = noted(project, "keepmark run ./ld a.o -e main -o app")
    assert "private link failed" in warning and list(told.unrecorded) == [str(project.path / "app")]


@pytest.mark.parametrize("step", ["new-clang-22 -c a.c", "new-ld -s -e main a.o -o app"])
def test_an_unknown_option_that_writes_a_file_is_not_repeated(project, step):
    tool = step.split()[0]
    spy = f'#!/bin/sh\ncase "$1" in --log=*) echo ran >>"${{1#*=}}"; shift;; esac\nexec {tool[4:]} "$@"'
    write_spy(project.write({"a.c": MARKED}), tool, spy).run("gcc -c a.c")
    warning, _ = noted(project, f"keepmark run ./{step.replace(' ', ' --log=log ', 1)}")
    assert "does not know writes log" in warning and (project.path / "log").read_text() == "ran\n"


@pytest.mark.parametrize(
    "options",
    [
        "-Rpass=inline",
        "-Wl,--lto-emit-asm",
        "-Wl,--plugin-opt=emit-llvm",
        "-MJ entry.json -Wl,--thinlto-index-only",
        "-MJ entry.json c.c",
    ],
)
def test_what_an_lto_link_prints_and_writes(project, options):
    files = {
        "a.c": "int g(int); int main(int c, char **v) { return g(c); }",
        "b.c": "int g(int x) { return x * 3; }",
    }
    project.write(files | {"c.c": ""}).run("clang-22 -O2 -flto=thin -c a.c b.c")
    command, before, results = (
        f"clang-22 -w -O2 -flto=thin -fuse-ld=lld a.o b.o {options} -o app",
        set(project.path.iterdir()),
        [],
    )
    for launcher in ("", "keepmark run"):
        done = project.run(f"{launcher} {command}")
        made = set(project.path.iterdir()) - before
        results.append((done.stdout, done.stderr, {path for path in made if path.suffix != ".keepmark"}))
        list(map(os.unlink, made))
    assert results[0] == results[1]


def test_a_compile_outlives_its_worker_and_leaves_nothing(project, tmp_path):
    need("gcc")
    real = project.run("gcc -print-prog-name=cc1").stdout.strip()
    pause = "touch started; until test -f go; do sleep 0.05; done"
    script(project, "slow/cc1", f'case " $* " in *" -E "*) ;; *) {pause};; esac\nexec {real} "$@"')
    (tmp_path / "tmp").mkdir()
    build = "(gcc -Bslow/ -O1 -c a.c; echo $? >status) >log 2>&1 & until test -f started; do sleep 0.05; done"
    project.write({"a.c": MARKED}).run(
        ["keepmark", "run", "sh", "-c", build], env={"TMPDIR": str(tmp_path / "tmp")}
    )
    done = project.run(
        ["timeout", "60", "sh", "-c", "touch go; until test -s status; do sleep 0.05; done; cat status log"]
    )
    assert (done.stdout, os.listdir(tmp_path / "tmp")) == ("0\n", [])


def test_a_python_without_memfd_create(project):
    project.write({"a.c": MARKED, "site/sitecustomize.py": "import os; del os.memfd_create"})
    path = os.pathsep.join(filter(None, [str(project.path / "site"), os.environ.get("PYTHONPATH")]))
    done = project.run(f"keepmark run env /usr/bin/gcc {SPLIT} a.c {GC} -o app", env={"PYTHONPATH": path})
    assert (done.stderr, lost(project)) == ("", ["stamp"])


def test_a_librarys_warnings_do_not_reach_the_build(project):
    noisy = "import numpy, warnings\nreal = numpy.append\n"
    noisy += "numpy.append = lambda *given: warnings.warn('soon', FutureWarning) or real(*given)\n"
    project.write({"a.c": MARKED, "site/sitecustomize.py": noisy})
    path = os.pathsep.join(filter(None, [str(project.path / "site"), os.environ.get("PYTHONPATH")]))
    done = project.run(f"keepmark run gcc {SPLIT} a.c {GC} -o app", env={"PYTHONPATH": path})
    assert (done.stderr, lost(project)) == ("", ["stamp"])


def test_a_response_file_quoted_as_on_windows(project):
    project.write({"a.c": MARKED, "words": "it's.o -e main --gc-sections -o app"})
    project.build(f'gcc {SPLIT} -c a.c -o "it\'s.o"', "ld.lld-22 --rsp-quoting=windows @words")
    assert lost(project) == ["stamp"]


@pytest.mark.parametrize("linker", ["mold", "lld"])
def test_a_path_and_a_section_that_look_like_the_listings_own_brackets(project, linker):
    odd = '__attribute__((used, section("s:(t)"))) int odd = 1;'
    project.write({"a.c": odd + MARKED, "a:(b)/.keep": ""})
    project.build(
        f"clang-22 {SPLIT} -c a.c -o 'a:(b)/a.o'", f"clang-22 -fuse-ld={linker} 'a:(b)/a.o' {GC} -o app"
    )
    assert (project.json("check app")["unexplained"], sorted(lost(project))) == (0, ["odd", "stamp"])


def test_passes_leave_a_feature_named_like_an_option(project):
    project.write({"a.c": "int f(int a, int b) { return a / b; }"})
    command = "clang-22 --target=riscv32-unknown-elf -march=rv32imac -O2 -c a.c"
    assert project.run(f"keepmark run --passes strip-annotations -- {command}").stderr == ""


def test_a_users_file_with_the_name_of_an_old_record_stays(project):
    project.write({"a.c": MARKED, "app.last-good.keepmark": "notes"}).build("gcc a.c -o app")
    assert (project.path / "app.last-good.keepmark").read_text() == "notes"


def test_objects_of_one_name_cost_a_reading_of_each_claim(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPMARK_CACHE_DIR", str(tmp_path / "cache"))
    for number in range(50):
        (path := tmp_path / f"{number}/init.o").parent.mkdir()
        path.write_text(f"{number:02}")
        cache.store(path, [Unit(f"{number}.c", str(tmp_path))])
    read, real, lookup = [], cache.read_claim, Lookup()
    monkeypatch.setattr(cache, "read_claim", lambda path: read.append(path) or real(path))
    for number in range(50):
        data = memoryview(b"%02d" % number)
        found = (
            lookup.find(data, f"{tmp_path}/{number}/init.o"),
            lookup.find(data, f"{tmp_path}/lib.a", "init.o"),
        )
        assert [unit.source for (unit,) in found] == [f"{number}.c"] * 2
    assert len(read) <= 100
