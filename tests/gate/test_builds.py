"""`check -- BUILD` accounts for every image: it skips none, and fails for none that the build no longer
makes.
"""

import json
import os
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest

from support import Project

MAIN = "int main(void) { return 0; }\n"
STAMP = '__attribute__((used)) const char stamp[] = "v1";\n'
FLAGS = "CFLAGS = -O1 -fdata-sections\nLDFLAGS = -Wl,--gc-sections\n"
LINK = "$(CC) $(CFLAGS) $(LDFLAGS)"


def check(project, subject="-- make", status=None):
    return json.loads(project.run(f"keepmark check --format json {subject}", status).stdout)


def errors(project, subject="-- make"):
    found = check(project, subject)["findings"]
    return {(each["code"], each["image"] or each["name"]) for each in found if each["severity"] == "error"}


def edit(project, files):
    time.sleep(0.02)  # The times of files advance in ticks.
    return project.write(files)


@pytest.mark.slow
def test_random_histories_agree_with_a_clean_build(project):
    generator = Path(__file__).parents[2] / "fuzz/histories.py"
    assert "agree" in project.run([sys.executable, generator, "--histories", "3", "--steps", "6"]).stdout


def test_a_plain_rebuild_that_changes_no_byte(project):
    project.write(
        {"Makefile": FLAGS + "app: app.o\n", "app.c": MAIN + STAMP.replace("__attribute__((used))", "")}
    )
    assert errors(project) == set()
    before = (project.path / "app").read_bytes()
    edit(project, {"app.c": MAIN + STAMP}).run("make")
    assert (project.path / "app").read_bytes() == before
    assert errors(project, "app") == errors(project) == {("incomplete", "app")}


def test_a_plain_link_with_other_inputs_and_the_same_bytes(project):
    plugin = "int puts(const char *); __attribute__((constructor)) static void enrol(void) { puts(0); }"
    project.write({"app.c": MAIN, "plugin.c": plugin}).build("gcc -c app.c plugin.c", "gcc app.o -o app")
    project.run("ar rcs lib.a plugin.o")
    project.run("gcc app.o lib.a -o app")
    assert errors(project, "app") == {("incomplete", "app")}


def test_an_image_that_the_build_or_a_person_strips_is_not_stale(project):
    project.write({"Makefile": "app: app.c\n\tgcc $< -o $@ && llvm-objcopy-22 $@\n", "app.c": MAIN})
    assert errors(project) == errors(project) == set()
    project.run("strip app")
    assert errors(project, "app") == set()


def test_an_image_of_the_same_size_and_time(project):
    source = "int public(int x) { return x; } int main(int count) { return public(count); }"
    project.write({"a.c": source, "b.c": source.replace("public", "secret")}).build("gcc a.c -o app")
    project.run(["sh", "-c", "gcc b.c -o next && touch -r app next && mv next app"])
    assert "[incomplete]" in project.run("keepmark check app", status=2).stderr


def test_an_intermediate_image_that_make_deletes(project):
    rules = f"all: a.hex b.hex\n%.hex: %.elf\n\tobjcopy -O ihex $< $@\n%.elf: %.c\n\t{LINK} $< -o $@\n"
    project.write({"Makefile": FLAGS + rules, "a.c": STAMP + MAIN, "b.c": MAIN})
    assert errors(project) == {("unreferenced", "a.elf")}
    assert errors(edit(project, {"b.c": MAIN + " "})) == {("unreferenced", "a.elf")}


def test_an_image_that_is_moved_away_from_its_record(project):
    rules = f"app: a.c\n\tmkdir -p tmp && {LINK} $< -o tmp/app && mv tmp/app app && rm -r tmp\n"
    project.write({"Makefile": FLAGS + rules, "a.c": STAMP + MAIN})
    assert errors(project) == errors(project) == {("unreferenced", "app")}


@pytest.mark.parametrize("out", ["link", "../elsewhere"])
def test_outputs_outside_the_project(project, tmp_path, out):
    (tmp_path / "elsewhere").mkdir()
    os.symlink(tmp_path / "elsewhere", project.path / "link")
    rules = f"all: {out}/a b\n{out}/a: a.c\n\t{LINK} $< -o $@\n"
    project.write({"Makefile": FLAGS + rules, "a.c": STAMP + MAIN, "b.c": MAIN})
    for _ in range(2):
        assert {code for code, _ in errors(edit(project, {"b.c": MAIN + " "}))} == {"unreferenced"}
    assert {code for code, _ in errors(project, "-- make all")} == {"unreferenced"}


def test_what_a_build_no_longer_makes_does_not_fail_it(project):
    project.write({"Makefile": FLAGS + "all: old\nold: a.o\n\t$(LINK.o) $^ -o $@\n", "a.c": STAMP + MAIN})
    assert errors(project) == {("unreferenced", "old")}
    edit(project, {"Makefile": FLAGS + "all: new\nnew: a.o\n\t$(LINK.o) $^ -o $@\n", "a.c": MAIN})
    report = check(project, status=0)
    assert (report["images"], report["left_behind"]) == (["new"], ["old"])


def test_a_program_that_only_tries_out_the_compiler_is_not_checked(project):
    probe = f"echo '{MAIN.strip()}' > try.c && gcc try.c -o try && rm try try.c"
    project.write({"Makefile": f"app: app.c\n\t{probe}\n\tgcc $< -o $@\n", "app.c": "int v;" + MAIN})
    project.write({"keepmark.toml": 'require = ["v"]'})
    assert [check(project, status=0)["images"] for _ in range(2)] == [["app"]] * 2


def test_a_link_that_leaves_no_record(project):
    project.write({"a.c": "int f(void) { return 1; }"})
    link = "clang-22 --target=wasm32 -nostdlib -Wl,--no-entry a.c -o a.wasm"
    assert errors(project, f"-- {link}") == {("incomplete", "a.wasm")}


def test_cargo_leaves_its_former_programs_behind(project):
    package = '[package]\nname = "my-app"\nversion = "0.1.%d"\nedition = "2021"\n'
    project.write({"Cargo.toml": package % 0, "src/main.rs": "fn main() {}", "build.rs": "fn main() {}"})
    project.write({"keepmark.toml": '[image."my-app"]\nrequire = ["main"]'})
    build = "-- cargo build -q --offline"
    assert check(project, build, status=0)["images"] == ["target/debug/my-app"]
    report = check(project.write({"Cargo.toml": package % 1}), build, status=0)
    assert (report["images"], len(report["left_behind"])) == (["target/debug/my-app"], 1)
    edit(project, {"src/main.rs": "fn main() { }"})
    assert errors(project, "target/debug/my-app") == {("incomplete", "target/debug/my-app")}


def test_each_finding_names_its_image(project):
    project.write({"a.c": STAMP + MAIN}).build("gcc -fdata-sections -c a.c", "gcc a.o -o server")
    project.build(*(f"gcc a.o -Wl,--gc-sections -o {name}" for name in ("client", "tool")))
    lines = project.run("keepmark check server client tool", status=1).stdout.splitlines()
    assert lines[1] == "    in: client, tool" and lines[3] == "Checked server, client, tool, with no policy."
    assert errors(project, "server client tool") == {("unreferenced", "client"), ("unreferenced", "tool")}


def test_a_policy_beside_the_build_applies_with_the_one_above(project):
    project.write({"fw/a.c": "int one, two;" + MAIN, "fw/Makefile": "a: a.o\n"})
    project.write({"keepmark.toml": 'forbid = ["one"]', "fw/keepmark.toml": 'forbid = ["two"]'})
    for subject in ("-- make -C fw", "fw/a"):
        report = check(project, subject, status=1)
        assert {each["name"] for each in report["findings"]} == {"one", "two"}
        assert report["policies"] == ["keepmark.toml", "fw/keepmark.toml"]


def test_a_policy_that_met_no_image(project):
    project.write({"a.c": MAIN, "keepmark.toml": 'forbid = ["gets"]'})
    assert errors(project, "-- gcc -c a.c") == {("incomplete", "keepmark.toml")}


def test_the_table_for_a_stripped_copy(project):
    project.write({"Makefile": "app: a.c\n\tgcc $< -o app.debug && strip app.debug -o $@\n", "a.c": MAIN})
    project.write({"keepmark.toml": '[image."app"]\nbudget.total = 10'})
    assert {code for subject in ("-- make", "app") for code, _ in errors(project, subject)} == {"over-budget"}


def test_a_prediction_names_the_budget_that_it_skips(project):
    project.write({"a.c": MAIN, "keepmark.toml": "budget.total = 10"}).build("gcc a.c -o app")
    assert check(project, "app --as-linker lld", status=0)["skipped"] == ["over-budget"]


def test_an_archive_with_its_objects_beside_it_is_the_projects_own(project):
    project.write({"a.c": MAIN, "own.c": "int own_and_unwatched;"}).run("gcc -c own.c")
    project.run("ar rcs lib.a own.o")
    assert errors(project, "-- gcc a.c lib.a -o app") == {("incomplete", "app")}


@pytest.mark.parametrize("option", ["--policy", "--baseline"])
def test_a_huge_file_or_a_pipe_is_refused_unread(firmware, tmp_path, option):
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "huge", "wb") as stream:
        stream.truncate(3 << 30)
    for name, complaint in (("pipe", "must be a regular file"), ("huge", "may have at most")):
        assert complaint in firmware.run(f"keepmark check fw.elf {option} {tmp_path / name}", status=2).stderr


def test_an_unwatched_object_that_a_relocatable_link_merged(project):
    project.write({"a.c": MAIN, "seen.c": "int seen;", "unseen.c": STAMP}).run("gcc -c unseen.c")
    project.build("gcc -c seen.c", "ld -r seen.o unseen.o -o both.o", "gcc a.c both.o -o app")
    assert errors(project, "app") == {("incomplete", "app")}
    project.run("rm unseen.c")  # Now it is a vendor's.
    assert errors(project, "app") == set()


def test_marked_statics_whose_fate_lto_hides(project):
    source = '__attribute__((noinline, section(".f"))) static int s(void) { return *(volatile int *)%d; }'
    project.write({f"{n}.c": source % n + f"int f{n}(void) {{ return s(); }}" for n in (1, 2, 3)})
    project.write({"a.c": "int f1(void), f2(void); int main(void) { return f1() + f2(); }"})
    assert errors(project, "-- clang-22 -O2 -flto -fuse-ld=lld a.c 1.c 2.c 3.c -o app") == {
        ("incomplete", "app")
    }


def test_an_image_whose_object_came_out_the_same_is_not_left_behind(project):
    rules = """
        rule cc
          command = gcc -fdata-sections -c $in -o $out.new && (cmp -s $out.new $out || cp $out.new $out)
          restat = 1
        rule link
          command = gcc -Wl,--gc-sections $in -o $out
        build a.o: cc a.c
        build app: link a.o
        build other: link other.c
    """
    project.write({"build.ninja": dedent(rules), "a.c": STAMP + MAIN, "other.c": MAIN})
    assert errors(project, "-- ninja") == {("unreferenced", "app")}
    edit(project, {"a.c": STAMP + MAIN + "/* A comment changes no byte. */"})
    for _ in range(2):
        report = check(project, "-- ninja", status=1)
        assert (sorted(report["images"]), report["left_behind"]) == (["app", "other"], [])


def test_two_targets_that_write_one_object_in_turn(project):
    rule = f"%s: a.c\n\t$(CC) $(CFLAGS) %s -c a.c && {LINK} a.o -o $@\n"
    project.write({"Makefile": FLAGS + "all: one two\n" + rule % ("one", "-g") + rule % ("two", "-O0")})
    project.write({"a.c": STAMP + MAIN})
    assert errors(project) == errors(project) == {("unreferenced", "one"), ("unreferenced", "two")}


def test_a_target_that_cmake_no_longer_has(project):
    lists = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_executable(%s a.c)\n"
    project.write({"CMakeLists.txt": lists % "old", "a.c": MAIN}).run("cmake -G Ninja -B out")
    assert check(project, "-- cmake --build out")["images"] == ["out/old"]
    report = check(edit(project, {"CMakeLists.txt": lists % "new"}), "-- cmake --build out", status=0)
    assert (report["images"], report["left_behind"]) == (["out/new"], ["out/old"])


LOSING = {"app.c": STAMP + MAIN, "tool.c": MAIN}


def test_an_image_that_only_lacks_one_of_its_sources_is_still_checked(project):
    makefile = FLAGS + "all: app tool\napp: app.o $(patsubst %.c,%.o,$(wildcard old.c))\ntool: tool.o\n"
    project.write(LOSING | {"Makefile": makefile, "old.c": "int old;"})
    assert errors(project) == {("unreferenced", "app")}
    (project.path / "old.c").unlink()
    assert errors(project) == {("unreferenced", "app")}


def test_a_source_that_each_link_writes_leaves_no_image_stale_or_behind(project):
    recipe = f"\techo 'char name[] = \"$@\";' >version.c; $(CC) -c version.c; {LINK} $^ version.o -o $@\n"
    project.write(LOSING | {"Makefile": f"all: app tool\n{FLAGS}app tool: %: %.o\n{recipe}"})
    assert errors(project) == errors(project) == {("unreferenced", "app")}
    edit(project, {"version.c": STAMP})
    assert ("incomplete", "app") in errors(project, "app tool")


def test_a_debug_file_and_a_copy_from_before_stripping_are_no_other_programs(project):
    steps = f"{LINK} -g $^ -o $@; objcopy --only-keep-debug app app.debug; cp app app.full; strip app"
    assert errors(project.write({"Makefile": f"app: app.c\n\t{steps}\n", "app.c": MAIN})) == set()


@pytest.mark.parametrize("generator", ["Ninja", "'Unix Makefiles'"])
def test_a_cmake_target_with_another_output_name(project, generator):
    lists = """
        cmake_minimum_required(VERSION 3.24)
        project(p C)
        add_library(plugs STATIC plug.c)
        set_target_properties(plugs PROPERTIES OUTPUT_NAME other)
        add_executable(app app.c)
        target_link_libraries(app plugs)
    """
    plug = "extern int n; __attribute__((constructor)) static void enrol(void) { n++; }"
    project.write({"CMakeLists.txt": lists, "app.c": f"int n; {MAIN}", "plug.c": plug})
    project.run(f"cmake -G {generator} -B out")
    for _ in range(2):
        (finding,) = check(project, "-- cmake --build out", status=1)["findings"]
        assert "WHOLE_ARCHIVE,plugs>" in finding["fix"]
    renamed = lists.replace("STATIC", "OBJECT") + "set_target_properties(app PROPERTIES OUTPUT_NAME app-2)"
    report = check(edit(project, {"CMakeLists.txt": renamed}), "-- cmake --build out", status=0)
    assert (report["images"], report["left_behind"]) == (["out/app-2"], ["out/app"])


def test_a_deleted_library_has_no_converted_copy_in_its_next_version(project):
    makefile = "libs.so.$(V): s.c\n\trm -f libs.so.1.?; $(CC) -shared s.c -o $@\n"
    check(project.write({"Makefile": makefile, "s.c": "int f;"}), "-- make V=1.3", status=0)
    assert check(edit(project, {"s.c": "int g;"}), "-- make V=1.4", status=0)["images"] == ["libs.so.1.4"]


def test_a_header_that_the_build_changes_after_its_link(project):
    makefile = f"app: app.c\n\t{LINK} $< -o $@; sleep 0.02; echo '// built' >>count.h\n"
    project.write({"Makefile": makefile, "app.c": f'#include "count.h"\n{STAMP}{MAIN}', "count.h": ""})
    assert errors(project) == set()
    assert errors(project, "app") == {("incomplete", "app")}


def test_what_make_looks_at_decides_whether_a_stale_image_is_part_of_the_build(project, tmp_path):
    rules = f"all: app\napp: app.c\n\t{LINK} app.c util.c -o $@\ntest: test.c\n\t{LINK} $< -o $@\n"
    sources = {"app.c": MAIN, "util.c": "", "test.c": f'#include "test.h"\n{MAIN}', "test.h": ""}
    check(project.write({"Makefile": rules} | sources), "-- make all test", status=0)
    assert check(edit(project, {"test.h": "int n;"}), status=0)["left_behind"] == ["test"]
    assert errors(edit(project, {"util.c": STAMP})) == {("incomplete", "app")}


def test_an_image_outside_the_builds_folder_is_found_with_an_empty_cache(project, tmp_path):
    rules = f"{FLAGS}all: ../app tool\n../app: app.c\n\t{LINK} $< -o $@\n"
    project.write({"src/Makefile": rules, "src/app.c": STAMP + MAIN, "src/tool.c": MAIN})
    for cache in "ab":
        project.run("keepmark check -- make -C src", 1, env={"KEEPMARK_CACHE_DIR": str(tmp_path / cache)})


def test_a_program_that_was_cleaned_and_dropped_fails_no_build(project):
    assert errors(project.write(LOSING | {"Makefile": FLAGS + "all: app tool"})) == {("unreferenced", "app")}
    (project.path / "app").unlink()
    assert errors(edit(project, {"Makefile": FLAGS + "all: tool"})) == set()


def test_one_stale_object_beside_a_fresh_one(project):
    files = {
        "Makefile": "app: app.o b.o",
        "app.c": f'#include "h.h"\n{MAIN}',
        "b.c": '#include "h.h"',
        "h.h": "",
    }
    check(project.write(files), status=0)
    edit(project, {"h.h": "extern int n;", "app.c": files["app.c"]})
    time.sleep(0.02)
    assert errors(project) == {("incomplete", "app")}


def test_ldd_lists_no_library_of_keepmarks(project):
    assert "keepmark" not in project.run("keepmark run -- sh -c 'ldd /bin/sh'").stdout


def test_an_image_that_a_rule_links_on_its_way_is_not_left_behind(project):
    rules = f"{FLAGS}all: a.bin tool\na.bin: app.c\n\t{LINK} $< -o a.elf; objcopy -O binary a.elf $@\n"
    project.write({"Makefile": rules, "app.c": f'#include "h.h"\n{STAMP}{MAIN}', "tool.c": MAIN, "h.h": ""})
    assert errors(project) == {("unreferenced", "a.elf")}
    assert ("incomplete", "a.elf") in errors(edit(project, {"h.h": "int n;"}), "-- make -j 2")


def test_each_variant_that_is_linked_under_one_name_is_checked(project):
    steps = f"for n in 1 2; do {LINK} -DN=$$n app.c -o fw; mv fw fw-$$n; done"
    project.write({"Makefile": f"{FLAGS}all:\n\t{steps}\n", "app.c": f"#if N == 1\n{STAMP}#endif\n{MAIN}"})
    assert {code for code, _ in errors(project)} == {"unreferenced"}


def test_a_copied_tree_is_judged_by_its_own_sources(project):
    files = {"Makefile": FLAGS + "app: app.o b.o", "app.c": MAIN, "b.c": '#include "h.h"\nint b;', "h.h": ""}
    project.write({f"old/{name}": text for name, text in files.items()}).build("make -C old")
    project.run("cp -a old new")
    new = Project(project.path / "new")
    edit(project, {"old/h.h": "int n;", "new/app.c": f"int a; {MAIN}"})
    assert errors(new) == set()
    assert errors(edit(new, {"h.h": STAMP})) == {("incomplete", "app")}


def test_a_program_under_qemu_hears_nothing_of_the_preloaded_library(project):
    project.write({"a.c": MAIN}).run("aarch64-linux-gnu-gcc a.c -o app")
    assert project.run("keepmark run -- sh -c 'qemu-aarch64 -L /usr/aarch64-linux-gnu app'").stderr == ""


def test_a_variant_that_is_kept_only_as_a_bin_is_checked_on_every_run(project):
    steps = f'echo "#define N $$n" > board.h; {LINK} app.c -o fw.elf; objcopy -O binary fw.elf fw-$$n.bin'
    source = f'#include "board.h"\n#if N == 1\n{STAMP}#endif\nint main(void) {{ return N; }}\n'
    project.write(
        {"Makefile": f"{FLAGS}fw-2.bin: app.c\n\tfor n in 1 2; do {steps}; done\n", "app.c": source}
    )
    assert errors(project) == errors(project) == {("unreferenced", "fw-1.bin")}
    assert errors(edit(project, {"app.c": source.replace(STAMP, "")})) == errors(project) == set()


def test_an_earlier_link_to_one_path_is_checked_whatever_was_made_of_it(project):
    steps = f"for n in 1 2; do {LINK} -DN=$$n app.c -o fw; gzip < fw > fw-$$n.gz; done"
    source = f"#if N == 1\n{STAMP}#endif\nint main(void) {{ return N; }}\n"
    project.write({"Makefile": f"{FLAGS}all:\n\t{steps}\n", "app.c": source})
    assert errors(project) == {("unreferenced", "fw")}


def test_an_image_whose_folder_the_build_removes(project):
    steps = f"mkdir tmp; {LINK} app.c -o tmp/fw.elf; objcopy -O binary tmp/fw.elf fw.bin; rm -r tmp"
    rules = f"{FLAGS}all: other fw.bin\nother: other.o\nfw.bin: app.c\n\t{steps}\n"
    project.write({"Makefile": rules, "app.c": STAMP + MAIN, "other.c": MAIN})
    assert errors(project) == errors(project) == {("unreferenced", "fw.bin")}


def test_a_goal_beside_the_builds_folder_that_was_never_watched(project):
    rules = "all: ../bin/app other\nother: other.o\n../bin/app: app.c\n\t$(CC) $^ -o $@\n"
    project.write({"src/Makefile": rules, "src/app.c": MAIN, "src/other.c": MAIN, "bin/README": ""})
    project.run("git init -q")
    project.run("make -C src ../bin/app")
    assert errors(Project(project.path / "src")) == {("incomplete", "../bin/app")}


@pytest.mark.parametrize("options", ["-flto", "-s"])
def test_an_unwatched_goal_that_names_no_source(project, options):
    rules = f"all: tool other\nother: other.o\ntool: main.c\n\t$(CC) {options} $^ -o $@\n"
    project.write({"Makefile": rules, "main.c": f"int n = 1; {MAIN}", "other.c": MAIN}).run("make tool")
    assert errors(project) == {("incomplete", "tool")}


def test_a_vendors_library_and_an_earlier_release_are_not_the_builds(project):
    project.write({"Makefile": "app: app.o ./libv.so\n", "app.c": MAIN, "release/README": ""})
    project.run("gcc -shared -s -xc - -o libv.so", stdin="int v;")
    project.run("gcc -O2 app.c -o release/app")
    assert errors(project) == set()
    project.run("sh -c 'git init -q && git add release'")
    assert errors(project, "-- sh -c 'cc app.c -o app'") == set()


def test_a_program_that_plain_cargo_built(project):
    package = '[package]\nname = "two"\nversion = "0.1.0"\nedition = "2021"\n'
    project.write({"Cargo.toml": package, "src/main.rs": "fn main() {}", "src/bin/tool.rs": "fn main() {}"})
    project.run("cargo build -q --offline")
    edit(project, {"src/main.rs": "fn main() { }"})
    assert errors(project, "-- cargo build -q --offline") == {("incomplete", "target/debug/tool")}


def test_a_stripped_copy_of_a_path_that_is_linked_twice(project):
    rules = "app: full\n\tstrip $< -o $@\nfull: app.o\n\t$(CC) $^ -lm -o $@\n\t$(CC) $^ -o $@\n"
    assert errors(project.write({"Makefile": rules, "app.c": MAIN})) == set()
    assert errors(edit(project, {"app.c": f"int n; {MAIN}"})) == errors(project) == set()


def test_a_moved_image_whose_rule_comes_to_copy_it(project):
    rules = "out: app.o Makefile\n\t$(CC) $< -o app\n\t%s app out\n"
    assert errors(project.write({"Makefile": rules % "mv", "app.c": MAIN})) == set()
    assert errors(edit(project, {"Makefile": rules % "cp", "app.c": f"int n = 1; {MAIN}"})) == set()


def test_a_helper_from_a_source_named_like_a_trial(project):
    project.write({"Makefile": "gen: conftest.c\n\t$(CC) $^ -o $@\n", "conftest.c": MAIN})
    assert check(project, status=0)["images"] == ["gen"]


CONVERTING = "%.hex: %.elf\n\tobjcopy -O ihex $< $@\n%.elf: %.c\n\t$(CC) $^ -o $@\n"


def test_a_raw_image_that_a_plain_build_made_from_an_image_that_is_gone(project):
    project.write({"Makefile": f"all: a.hex b.hex\n{CONVERTING}", "a.c": MAIN, "b.c": MAIN}).run("make b.hex")
    assert errors(project) == {("incomplete", "b.hex")}
    project.run("rm b.hex")
    assert errors(project) == errors(project) == set()
    edit(project, {}).run("make -B a.hex")
    assert errors(project) == {("incomplete", "a.hex")}


def test_a_stripped_goal_that_a_plain_build_made_again(project):
    rules = "app: app.c\n\t$(CC) $(X) $^ -o app.full && strip app.full -o $@ && rm app.full\n"
    assert errors(project.write({"Makefile": rules, "app.c": MAIN})) == errors(project) == set()
    project.run("make -B X=-O2")
    assert errors(project) == {("incomplete", "app")}


def test_unwatched_goals_of_a_second_makefile_and_outside_the_checkout(project):
    rules = "all: app ../out\n\t$(MAKE) -C sub\n../out: own.c\n\t$(CC) $^ -o $@\n"
    files = {"p/Makefile": rules, "p/app.c": MAIN, "p/sub/Makefile": "tool: ../own.c\n\t$(CC) -s $^ -o $@\n"}
    inner = Project(project.write(files | {"p/own.c": MAIN.replace("0", "1")}).path / "p")
    inner.run(["sh", "-c", "git init -q && make && rm app"])
    assert errors(inner) == {("incomplete", "../out"), ("incomplete", "sub/tool")}


def test_an_image_on_the_way_to_a_raw_one_is_not_left_behind(project):
    rules = "fw.hex: fw.c\n\t$(CC) $^ -o fw.elf && objcopy -O ihex fw.elf $@\n"
    project.write({"Makefile": rules, "fw.c": '#include "fw.h"\n' + MAIN, "fw.h": ""})
    assert errors(project) == set()
    edit(project, {"Makefile": rules + "# edited\n", "fw.h": STAMP})
    assert errors(project) == {("incomplete", "fw.elf")}


def test_deleting_is_advised_only_for_a_target(project):
    rules = "all: app stamp\nstamp: lib.c\n\t$(CC) -shared $^ -o libx.so && touch $@\n"
    project.write({"Makefile": rules, "app.c": MAIN, "lib.c": "int x;"}).run("make stamp")
    (finding,) = check(project)["findings"]
    assert finding["name"] == "libx.so" and finding["fix"].startswith("Clean")


def test_an_unwatched_object_is_not_blamed_on_another_checkout(project, tmp_path_factory):
    other = Project(tmp_path_factory.mktemp("other")).write({"f.c": STAMP})
    other.build("gcc -c f.c").run("keepmark cache clear")
    project.write({"f.c": STAMP, "app.c": MAIN}).run("gcc -c f.c")
    project.run("ar rcs lib.a f.o")
    project.run("rm f.o")
    (finding,) = check(project, "-- gcc app.c lib.a -o app", status=1)["findings"]
    assert (finding["code"], finding["file"]) == ("incomplete", "f.c")
    assert "no compile of it was watched here" in finding["message"]


@pytest.mark.parametrize(
    "probe",
    [
        "HAS := $(shell cc has.c -o probe && echo 1)",
        "HAS := $(shell cc has.c -o probe && rm probe)",
        f"HAS := $(shell echo '{MAIN.strip()}' | cc -xc - -o probe)",
        f"app: config\nconfig:\n\techo '{MAIN.strip()}' > try.c && cc try.c -o probe && touch $@",
    ],
)
def test_a_makefiles_probe_is_not_held_to_the_policy(project, probe):
    files = {"app.c": "int v;" + MAIN, "has.c": MAIN, "keepmark.toml": 'require = ["v"]'}
    project.write(files | {"Makefile": f"app: app.c\n\tcc app.c -o $@\n{probe}\n"})
    for _ in range(2):
        report = check(project, status=0)
        assert (report["images"], report["probes"]) == (["app"], ["probe"])


@pytest.mark.parametrize("start", ["", "env -i PATH=$$PATH "])
def test_a_small_program_that_a_phony_recipe_links_is_no_probe(project, start):
    project.write(
        {"Makefile": f"all: app\n\t{start}cc tool.c -o tool\napp: app.c\n", "app.c": MAIN, "tool.c": MAIN}
    )
    assert sorted(check(project, status=0)["images"]) == ["app", "tool"]


def test_a_probe_that_fails_is_not_why_the_build_failed(project):
    project.write({"Makefile": "HAS := $(shell cc has.c -o probe)\napp: app.c\n"})
    project.write({"has.c": "int f(); int main() { f(); }", "app.c": "int g(); int main() { g(); }"})
    assert errors(project) == {("undefined-symbol", "app")}


def test_a_target_that_meson_no_longer_has(project):
    kept = "project('p', 'c')\nexecutable('new', 'a.c')\n"
    project.write({"meson.build": kept + "executable('old', 'a.c')", "a.c": MAIN}).run("meson setup out")
    assert len(check(project, "-- ninja -C out", status=0)["images"]) == 2
    report = check(edit(project, {"meson.build": kept}), "-- ninja -C out", status=0)
    assert (report["images"], report["left_behind"]) == (["out/new"], ["out/old"])


HEAP = "#include <stdlib.h>\nvoid *volatile p;\nint main(void) { p = malloc(3); return 0; }\n"


@pytest.mark.parametrize("build", ["source/build", "beside"])
def test_a_check_in_the_build_folder_finds_an_unwatched_program(project, build):
    rules = "project(x C)\nadd_executable(app programs/first.c)\nadd_executable(tool tools/tool.c)\n"
    project.write(
        {"source/CMakeLists.txt": rules, "source/programs/first.c": HEAP, "source/tools/tool.c": MAIN}
    )
    project.run(f"cmake -S source -B {build} -G Ninja")
    project.run(f"ninja -C {build}")
    edit(project, {"source/tools/tool.c": MAIN + "int x;"})
    done = project.run("keepmark check -- ninja", 1, cwd=project.path / build)
    assert "app was not linked under keepmark" in done.stdout


def test_a_makefile_in_a_folder_of_its_own_has_its_sources_found(project):
    rules = "all: app tool\napp: ../programs/first.c\n\tcc $< -o $@\ntool: ../tools/tool.c\n\tcc $< -o $@\n"
    project.write({"out/Makefile": rules, "programs/first.c": HEAP, "tools/tool.c": MAIN}).run("git init -q")
    project.run("make -C out app")
    assert "app was not linked" in project.run("keepmark check -- make", 1, cwd=project.path / "out").stdout


@pytest.mark.parametrize(
    ("source", "line"),
    [
        ("f.S", '#include "x.h"'),
        ("f.S", '.include "x.h"'),
        ("f.s", '.include "x.h"'),
        ("f.s", '.incbin "x.h"'),
    ],
)
def test_a_file_that_assembly_includes_makes_the_record_stale(project, source, line):
    rules = f"app: app.o f.o\nf.o: {source}\n\tcc -Iinc -c $<\n"
    project.write({"Makefile": rules, "app.c": MAIN, source: f".data\n{line}\n", "inc/x.h": ".byte 1\n"})
    assert errors(project) == errors(project) == set()
    assert errors(edit(project, {"inc/x.h": ".byte 2\n"})) == {("incomplete", "app")}


def test_an_image_that_is_named_after_its_version(project):
    rules = "all: fw-$(shell cat version).elf\nfw-%.elf: app.c\n\tcc $< -o $@\n"
    assert errors(project.write({"Makefile": rules, "app.c": MAIN, "version": "1"})) == set()
    edit(project, {"app.c": MAIN + "int x;", "version": "2"})
    for _ in range(2):
        found = check(project, status=0)
        assert (found["images"], found["left_behind"]) == (["fw-2.elf"], ["fw-1.elf"])


def test_a_failed_compile_is_not_explained_by_another_images_finding(project):
    project.write({"Makefile": "all: app other\n", "app.c": HEAP, "other.c": "syntax error"})
    done = project.write({"keepmark.toml": 'forbid = ["malloc"]'}).run(
        "keepmark check --exit-zero -- make", 2
    )
    assert "`malloc` is forbidden" in done.stdout
    assert "The build failed" in done.stdout


@pytest.mark.parametrize("is_edited", [False, True])
def test_findings_name_this_checkout_and_not_one_with_the_same_object(project, is_edited):
    for name in ("one", "two"):
        rules = (
            "app: app.o\napp.o: app.c\n\tcc -fdata-sections -c $(CURDIR)/app.c\nLDFLAGS = -Wl,--gc-sections\n"
        )
        project.write({f"{name}/Makefile": rules, f"{name}/app.c": MAIN + STAMP})
    project.run("keepmark run -- make", cwd=project.path / "one")
    if is_edited:
        edit(project, {"one/app.c": MAIN}).run("keepmark run -- make", cwd=project.path / "one")
    edit(project, {}).run("make -C two app.o")
    done = project.run("keepmark check -- make", 1, cwd=project.path / "two")
    assert done.stdout.startswith("app.c:")
    assert "one/" not in done.stdout


def test_an_old_installed_copy_is_named_for_removal(project):
    project.write({"Makefile": "app: app.c\n", "app.c": MAIN})
    project.run(["sh", "-c", "make && install -D app stage/bin/app && rm app"])
    project.write({"Makefile": "app: app.c extra.c\n", "extra.c": "int extra(void) { return 7; }"})
    (finding,) = check(project)["findings"]
    assert "`rm stage/bin/app`" in finding["fix"]


@pytest.mark.parametrize("text", [r'".incbin \"x.h\""', r'".data\n\t.include \"" NAME "\"\n"'])
def test_a_file_that_inline_assembly_includes_makes_the_record_stale(project, text):
    source = f'#define NAME "x.h"\n__asm__({text});\n{MAIN}'
    project.write({"Makefile": "app: app.o\n", "app.c": source, "x.h": ".byte 1\n"})
    assert errors(project) == set()
    assert errors(edit(project, {"x.h": ".byte 2\n"})) == {("incomplete", "app")}


@pytest.mark.parametrize("goal", ["e.o", "lib.a", "lib.a\n.INTERMEDIATE: e.o"])
def test_a_retry_still_fails_for_what_no_image_holds(project, goal):
    rules = f"all: app {goal}\nlib.a: e.o\n\tar rcs $@ $^\n"
    project.write({"Makefile": rules, "app.c": MAIN, "e.c": "extern int y __attribute__((used));"})
    assert errors(project) == errors(project) == {("mark-on-declaration", "y")}
    assert errors(edit(project, {"e.c": "int y;"})) == errors(project) == set()


def test_a_header_that_each_link_writes_leaves_no_image_stale(project):
    rules = "all: a b\na b: app.c\n\techo 'char name[] = \"$@\";' >version.h; cc app.c -o $@\n"
    project.write({"Makefile": rules, "app.c": f'#include "version.h"\n{MAIN}'})
    assert errors(project) == errors(project) == set()
    assert ("incomplete", "a") in errors(edit(project, {"version.h": STAMP}))


def test_a_marked_member_that_a_relocatable_link_left_out(project):
    entry = 'static const int entry __attribute__((used, section("table"))) = 1;'
    project.write({"app.c": MAIN, "f.c": entry}).build("gcc -c app.c f.c").run("ar rcs lib.a f.o")
    project.build("ld -r app.o lib.a -o all.o", "gcc all.o -o app")
    assert errors(project, "app") == {("incomplete", "app")}
    project.build("gcc all.o -Wl,--whole-archive lib.a -Wl,--no-whole-archive -o app")
    assert errors(project, "app") == set()


def test_the_fix_for_a_required_static_needs_no_retain(project):
    source = "volatile int x; static int tick(void) { return x; } int main(void) { return tick(); }"
    project.write({"keepmark.toml": 'require = ["tick"]', "app.c": source})
    build = "-- gcc -O2 -g -ffunction-sections -Wl,--gc-sections app.c -o app"
    assert "-Wl,-u,tick" in check(project, build)["findings"][0]["fix"]
    assert errors(edit(project, {"app.c": source.replace("static", "")}), f"{build} -Wl,-u,tick") == set()
    assert "inlined into `main`" in check(project, f"{build} -flto")["findings"][0]["message"]


def test_a_finding_does_not_name_a_caller_that_is_excused(project):
    source = "#include <stdlib.h>\nvoid *%s(void) { return malloc(3); }\n"
    policy = 'forbid = ["malloc"]\nallow = [{code = "forbidden-present", file = "g.c", reason = "x"}]\n'
    project.write({"keepmark.toml": policy, "app.c": MAIN, "g.c": source % "first", "h.c": source % "second"})
    (finding,) = check(project, "-- gcc -g app.c g.c h.c -o app")["findings"]
    assert "second" in finding["message"]
    assert "first" not in json.dumps(finding)


def test_the_summary_names_a_failed_link_that_the_build_hid(project):
    rules = "all: app\n\tcc bad.c -o bad || true\n"
    project.write({"Makefile": rules, "app.c": MAIN, "bad.c": "int f(void); int main(void) { return f(); }"})
    assert "although a link failed: bad." in project.run("keepmark check -- make").stdout
