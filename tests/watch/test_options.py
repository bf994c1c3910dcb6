"""Our tables of options agree with the compilers' own, and odd ways to give options change nothing."""

import re
import subprocess
from collections import Counter

import pytest

from keepmark.watch.command import Stage, parse
from keepmark.watch.options import read_options
from spies import write_spy
from support import need

SOURCE = "#ifdef WANT\n__attribute__((used)) int tag = 1;\n#endif\nint main(void) { return 0; }\n"
VALUES = ["v0.c", "v1.c", "v2.c", "v3.c"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Even with -###, clang writes the file that --serialize-diagnostics names."""
    monkeypatch.chdir(tmp_path)


def said(*argv):
    done = subprocess.run(
        argv, input="", capture_output=True, text=True, env={"PATH": "/usr/bin", "LC_ALL": "C"}
    )
    return done.stdout + done.stderr


def value_count(name, is_cl=False):
    return len(next(read_options([name, *VALUES], is_cl)).words) - 1


def marks(project, image="app"):
    return [mark["name"] for mark in project.json(f"check {image}")["marks"]]


@pytest.mark.parametrize("driver", ["clang-14", "clang-22", "clang-cl-22"])
def test_clangs_own_list(driver, tmp_path):
    """Each option is followed by files that do not exist. clang names those that it took for inputs."""
    need(driver)
    is_cl = "-cl" in driver
    listed = said(driver, "/?") if is_cl else said(driver, "--help-hidden") + said(driver, "--autocomplete=-")
    names = set(re.findall(r"(?m)^ {0,2}([-/][\w+:#.-]+)(?=\s)", listed))
    if not is_cl:
        names |= {"-" + name for name in names if name[1] not in "-Wf"}
        names = {name for name in names if name[0] == "-"}
    # These end the run, or change how the rest is read.
    apart = r"-*(help|version|print|dump|ccc-print|config|working-dir|autocomplete|x$|language)"
    apart += r"|/(help|link|T[cp])"
    names = sorted(name for name in names if not re.match(apart, name) and name.strip("-"))
    (tmp_path / "found.o").touch()

    def taken(names, count):
        """clang is slow to report a missing file, so only the first `count` are missing."""
        missing, found = VALUES[:count], ["found.o"] * (len(VALUES) - count)
        lines = ([name, *(f"{row}{value}" for value in missing), *found] for row, name in enumerate(names))
        (tmp_path / "all").write_text("\n".join(map(" ".join, lines)))
        inputs = Counter(re.findall(r"no such file or directory: '(\d+)v", said(driver, "-###", "@all")))
        return {name: count - inputs[str(row)] for row, name in enumerate(names)}

    theirs = taken(names, 1)
    theirs |= taken([name for name in names if theirs[name]], len(VALUES))
    assert sum(map(bool, theirs.values())) > 15
    assert {name: count for name, count in theirs.items() if count > value_count(name, is_cl)} == {}
    # Only GCC has these, and clang has other uses for their names.
    of_gcc = {"-J", "-R", "--undef", "-dumpdir", "-fxray-instruction-threshold"}
    assert {name for name, count in theirs.items() if count < value_count(name, is_cl)} <= of_gcc


def test_gccs_own_list():
    """Where an option at the end lacks its value, a word after it either supplies that or does not."""
    need("gcc")
    names = set(said("gcc", "--completion=-").split())
    long = {name for name in names if name.startswith("--") and "-f" + name[2:] not in names}
    short = {name for name in names if not re.match(r"-[-Wfm]", name)}
    names = {
        name for name in long | short if "=" not in name and not re.match("--(warn|no-|mach|param)", name)
    }
    names |= {
        name[:-1] for name in long & names if value_count(name) and name[:-1] not in names
    }  # abbreviations
    takers = {name for name in names if "missing" in said("gcc", "-###", name).partition("\n")[0]}
    takers = {name for name in takers if "missing" not in said("gcc", "-###", name, "c").partition("\n")[0]}
    assert {"-I", "--prefix", "--include-directory-afte"} <= takers
    assert {name for name in takers if not value_count(name)} == set()


@pytest.mark.parametrize(
    "command",
    ["gcc --include-directory-aft inc", "clang-22 -stdlib++-isystem inc", "clang-22 --stdlib libc++"],
)
def test_a_separate_value_does_not_swallow_the_next_option(project, command):
    project.write({"a.c": SOURCE, "inc/.keep": ""}).build(f"{command} -DWANT -c a.c", "gcc a.o -o app")
    assert marks(project) == ["tag"]


def test_an_unknown_options_value_stays_with_it(project):
    wrapper = '#!/bin/sh\n[ "$1 $2" = "-board one" ] || exit 1\nshift 2; exec gcc "$@"\n'
    write_spy(project.write({"a.c": SOURCE}), "new-gcc", wrapper)
    project.run("keepmark run ./new-gcc -board one -DWANT -c a.c")
    assert marks(project.build("gcc a.o -o app")) == ["tag"]


def test_gcc_abbreviates_long_options():
    assert parse(["gcc", "--prepro", "a.c"]).stage is Stage.PREPROCESS
    assert parse(["gcc", "--compi", "a.c", "--outp", "b.o"]).output == "b.o"


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--config ./x.cfg", "x.cfg"),
        ("--config-user-dir=. --config=x.cfg", "x.cfg"),
        ("--config-user-dir=.", "clang.cfg"),
    ],
)
def test_a_configuration_file_applies_to_private_runs_and_they_write_nothing(project, option, name):
    config = "# A comment\n-MD -MF deps.d \\\n -I<CFGDIR>/inc @more\n"
    project.write({name: config, "more": "-DWANT", "inc/h.h": "", "a.c": '#include "h.h"\n' + SOURCE})
    project.run(f"clang-22 {option} -O1 -c a.c")
    plain = (project.path / "deps.d").read_text()
    project.build(f"clang-22 {option} -O1 -c a.c", "gcc a.o -o app")
    assert (project.path / "deps.d").read_text() == plain
    assert marks(project) == ["tag"]


@pytest.mark.parametrize("enforce", ["", "--enforce"])
@pytest.mark.parametrize("steps", [["a.c -o app"], ["-c a.c", "a.o -o app"]])
def test_clangs_working_directory(project, steps, enforce):
    project.write({"sub/a.c": SOURCE.replace("used", "used, retain"), "flags": "-DWANT"})
    project.build(
        *(f"clang-22 -working-directory={project.path}/sub @flags {step}" for step in steps), options=enforce
    )
    assert marks(project, "sub/app") == ["tag"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_response_file_in_utf16(project, encoding):
    project.write({"é.c": SOURCE, "flags": "\ufeff-DWANT é.c -o app\r\n".encode(encoding)})
    assert marks(project.build("clang-22 @flags")) == ["tag"]


@pytest.mark.parametrize("cc", ["gcc", "clang-22"])
def test_a_label_that_is_not_utf8(project, cc):
    project.write({"a.c": SOURCE.replace("tag", 'tag __asm__("caf\\351")')}).build(f"{cc} -DWANT a.c -o app")
    assert [mark["fate"] for mark in project.json("check app")["marks"]] == ["kept"]


@pytest.mark.parametrize("inputs", ["-- a.o", "@inputs"])
def test_all_after_two_dashes_is_an_input(project, inputs):
    project.write({"a.c": SOURCE, "inputs": "-- a.o"})
    project.build("clang-22 -DWANT -c -- a.c", f"clang-22 -fuse-ld=lld -o app {inputs}")
    assert marks(project) == ["tag"]


def test_lto_that_a_spec_file_turns_on(project):
    project.write({"a.c": SOURCE, "x.specs": "*cc1:\n+ -flto\n\n"})
    project.build("gcc -specs=x.specs -DWANT -O1 -c a.c", "gcc -flto a.o -o app")
    assert [mark["fate"] for mark in project.json("check app")["marks"]] == ["kept"]
