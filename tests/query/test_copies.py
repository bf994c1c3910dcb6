"""More evidence never gives a worse answer: a watched image against its copy with no record."""

import re
import shutil
from pathlib import Path

import pytest
from copies import differences, stripped_differences

import keepmark
from elf_links import ARM, chain
from support import Project

PROGRAM = {
    "lib.c": """
        int calls, limit = 3, spare = 4;
        void leaf(int);
        __attribute__((noinline)) static int inner(int v) { leaf(v + limit + spare); return calls++; }
        __attribute__((noinline)) static int outer(int v) {
            return inner(v) * 3;
        }
        int version(void) { return 7; }
        int unused(void) { return 9; }
        int open_it(int v) { return outer(v) + 2; }
    """,
    "leaf.c": "int open_it(int); void leaf(int v) { *(volatile int *)0x400 = v; }",
    "go.c": "int open_it(int); int go(int v) { return open_it(v) + 1; }",
    "main.c": "int version(void), go(int); int _start(int v) { return version() + go(v); }",
}
BUILD = "-O1 -g -nostdlib -static -Wl,--gc-sections main.c go.c lib.c leaf.c -o app"
CALLS = [("root", "_start"), *(("reference", name) for name in ("go", "open_it", "outer", "inner", "leaf"))]


def alone(project):
    """A copy in a folder of its own, since a copy beside the record would find that."""
    (project.path / "alone").mkdir()
    return keepmark.open(shutil.copy(project.path / "app", project.path / "alone"))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A program whose functions share their file's section."""
    return Project(tmp_path_factory.mktemp("shared")).write(PROGRAM).build(f"{ARM} {BUILD} -Wl,-Map=app.map")


@pytest.mark.parametrize(
    "compiler",
    [
        "gcc",
        ARM,
        "aarch64-linux-gnu-gcc",
        "clang-22 --target=riscv32 -fuse-ld=lld",
        "avr-gcc -mmcu=atmega8 -mrelax -e _start",
    ],
)
def test_a_chain_follows_the_calls_within_a_section(project, compiler):
    project.write(PROGRAM).build(f"{compiler} {BUILD}")
    assert chain(project, "leaf") == CALLS
    assert differences(project.path / "app") == []
    for level in ("-x", "-S") * ("avr" not in compiler):
        project.run(f"llvm-objcopy-22 {level} app")
        assert chain(project, "leaf") == CALLS


def test_such_a_call_has_its_line_and_is_a_referrer(shared):
    (inner,) = keepmark.open(shared.path / "app").why("inner", all=True)
    assert (Path(inner.chain[-1].file).name, inner.chain[-1].line) == ("lib.c", 5)
    assert ("outer", "reference") in [(each.name, each.edge) for each in inner.referrers]
    assert [(each.edge, each.name) for each in inner.roots[0].chain] == CALLS[:-1]


def test_a_variable_behind_a_section_anchor(shared):
    assert [chain(shared, name)[-2:] for name in ("limit", "spare")] == [
        [("reference", "inner"), ("reference", name)] for name in ("limit", "spare")
    ]


def test_the_cut_is_the_linkers_and_a_note_says_why(shared):
    answer = keepmark.open(shared.path / "app").why("inner")
    assert {each.target for each in answer[0].cut.references} == {"version", "open_it"}
    assert re.search(r"`inner` shares `.text` .* whatever refers to it.*-ffunction-sections", answer.notes[0])
    answer = keepmark.open(shared.path / "app").why("unused")
    assert answer[0].chain[-1].edge == "same-section"
    assert "-ffunction-sections" in answer.notes[0]
    assert keepmark.open(shared.path / "app").why("leaf").notes == []


def test_a_map_does_not_spoil_the_chain(shared, project):
    copy = keepmark.open(shutil.copy(shared.path / "app", project.path), map=shared.path / "app.map")
    assert [(each.edge, each.name) for each in copy.why("leaf")[0].chain] == CALLS
    assert differences(shared.path / "app", shared.path / "app.map") == []


def test_a_record_with_no_image_says_what_it_lacks(shared, project):
    answer = keepmark.open(shutil.copy(shared.path / "app.keepmark", project.path / "old.keepmark")).why(
        "inner"
    )
    assert answer[0].chain[-1].edge == "same-section"
    assert "not beside this record" in answer.notes[0]


def test_a_raw_image_has_the_linkers_chain(project):
    project.write(PROGRAM).build(f"gcc {BUILD} -Wl,--oformat=binary")
    assert chain(project, "inner")[-1] == ("same-section", "inner")


def test_a_cache_that_cannot_be_written_stops_no_question(shared, project):
    project.write({"file": ""})
    shutil.copy(shared.path / "app", project.path)
    for image in shared.path / "app", "app":
        done = project.run(f"keepmark why {image} leaf", env={"KEEPMARK_CACHE_DIR": "file/cache"})
        assert "refers to outer" in done.stdout


@pytest.mark.parametrize(
    ("option", "said"), [("-s", "is stripped"), ("-x", "no local symbols"), ("-g", "no record")]
)
def test_diff_says_what_it_left_out(shared, project, option, said):
    project.run(f"arm-none-eabi-strip {option} {shared.path}/app -o copy")
    found = keepmark.open(project.path / "copy").diff(keepmark.open(shared.path / "app"))
    assert (found.appeared, found.vanished, found.changed) == ([], [], [])
    assert said in " ".join(found.left_out)


NAMESAKES = {
    "a.c": """
        #include <stdlib.h>
        __attribute__((noinline)) static int helper(int x) { static volatile int v; return v + x; }
        __attribute__((noinline)) static int twin(int x) { return rand() * x; }
        int work(int x) { if (x == 77) abort(); return rand() + helper(x) + twin(x); }
    """,
    "b.c": """
        int work(int);
        __attribute__((noinline)) static int helper(int x) { static volatile int v; return v * x; }
        __attribute__((noinline)) int twin(int x) { return x * 9; }
        int main(int n) { return work(n) + helper(n) + twin(n); }
    """,
}


@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_no_strip_level_is_a_change(project, compiler):
    project.write(NAMESAKES).build(f"{compiler} -g -O2 a.c b.c -o app")
    assert stripped_differences(project.path / "app") == []


def test_a_copy_that_lost_only_some_statics(project):
    source = """
        __attribute__((used)) static int spare(void) { return 1; }
        __attribute__((noinline)) static int named(int n) { return n * 3; }
        int _start(int n) { return named(n) + 1; }
    """
    project.write({"a.c": source}).build("gcc -O1 -nostdlib a.c -o app")
    assert stripped_differences(project.path / "app", ["--strip-symbol=spare"]) == []


def test_statics_of_one_name_that_the_linker_merged(project):
    source = '#include <stdio.h>\nint main(int n, char **v) { double d; return sscanf(*v, "%lf", &d); }'
    project.write({"a.c": source}).build("gcc -O2 -static a.c -o app")
    found = keepmark.open(project.path / "app").diff(alone(project))
    assert (found.appeared, found.vanished, found.changed) == ([], [], [])


def test_a_real_change_shows_against_an_image_alone(shared, project):
    project.write(
        PROGRAM | {"go.c": "int open_it(int), fresh[50]; int go(int v) { return open_it(fresh[v]); }"}
    )
    project.run(f"{ARM} {BUILD}")
    old = keepmark.open(shutil.copy(shared.path / "app.keepmark", project.path / "old.keepmark"))
    new = keepmark.open(project.path / "app")
    found = old.diff(new)
    assert [(each.name, each.size, each.via.source) for each in found.appeared] == [("fresh", 200, "go")]
    assert 200 + sum(each.delta for each in found.changed) == found.total.delta
    assert sum(each.delta for each in old.diff(new, "file").changed) == found.total.delta


def test_copied_variables_and_folded_code(project):
    source = """
        #include <stdio.h>
        static __thread int depth;
        __attribute__((noinline)) int one(int v) { return v * 7 + depth++; }
        __attribute__((noinline)) int two(int v) { return v * 7 + depth++; }
        int main(int v, char **words) { return fputs(words[one(v) + two(v)], stdout); }
    """
    options = "-O1 -fno-pic -no-pie -ffunction-sections -fuse-ld=lld -Wl,--icf=all"
    project.write({"a.c": source}).build(f"clang-22 {options} a.c -o app")
    assert ("stdout", 8) in [row[:2] for row in keepmark.open(project.path / "app").sizes().rows]
    assert differences(project.path / "app") == []


def test_a_copied_variable_goes_with_its_reference(project):
    source = '#include <stdio.h>\nint main(void) { return fputs("x", stderr); }'
    project.write({"a.c": source}).build("gcc -O2 a.c -o app")
    (found,) = alone(project).why("stderr")
    assert [each.source for each in found.cut.references] == ["main"]
    assert found.exported


def test_an_address_in_a_cold_part_counts_from_that_part(project):
    project.write(NAMESAKES).build("gcc -O2 a.c b.c -o app")
    address = re.search(r"(\w+) t work.cold", project.run("nm app").stdout)[1]
    for image in keepmark.open(project.path / "app"), alone(project):
        assert "is `work.cold`+0x0" in image.why(f"0x{address}").notes[0]


def test_a_cold_part_is_no_step_of_its_own(project):
    source = """
        __attribute__((cold, noinline)) int fail(int n) { return n * 5; }
        __attribute__((noinline)) int work(int n) { if (n == 77) return fail(n + 1) + 3; return n * 9; }
        int main(int n) { return work(n) + 1; }
    """
    project.write({"a.c": source}).build("gcc -O2 -fno-ipa-cp -Wl,--gc-sections a.c -o app")
    assert "work.cold" in project.run("nm app").stdout
    for image in keepmark.open(project.path / "app"), alone(project):
        assert [each.name for each in image.why("fail")[0].chain] == ["_start", "main", "work", "fail"]


def test_the_callers_of_a_folded_twin(project):
    source = """
        __attribute__((noinline)) int one(int v) { return v * 7; }
        __attribute__((noinline)) int two(int v) { return v * 7; }
        __attribute__((noinline)) int first(int v) { return one(v) + 1; }
        __attribute__((noinline)) int second(int v) { return two(v) + 2; }
        int main(int v) { return first(v) * second(v); }
    """
    options = "-O1 -ffunction-sections -fuse-ld=lld -Wl,--icf=all"
    project.write({"a.c": source}).build(f"clang-22 {options} a.c -o app")
    for image in keepmark.open(project.path / "app"), alone(project):
        assert {each.name for each in image.why("one", all=True)[0].referrers} >= {"first", "second"}


HOSTED = '#include <stdio.h>\nint main(void) { return puts("a"); }'


@pytest.mark.parametrize("compiler", ["gcc", "gcc -no-pie -fuse-ld=mold", "aarch64-linux-gnu-gcc"])
def test_the_runtimes_symbols_of_no_size(project, compiler):
    aligned = "_Alignas(32) int after[8] = {1};"
    project.write({"a.c": f"{HOSTED} {aligned}"}).build(f"{compiler} -O2 a.c -o app")
    assert differences(project.path / "app") == []
    copy = keepmark.open(shutil.copy(project.path / "app", project.path / "copy"))
    assert {row.name: row.size for row in copy.sizes().rows}["__dso_handle"] == 8
    for image in copy, keepmark.open(project.path / "app"):
        (completed,) = image.why("completed*", all=True)
        assert [each.name for each in completed.referrers if each.edge == "reference"] == [
            "__do_global_dtors_aux"
        ]


def test_assembly_with_wrong_sizes_in_a_relaxed_link(project):
    source = "volatile float a, b; volatile long n; int main(void) { a = a * b + n / b; return n / 7; }"
    project.write({"a.c": source}).build("avr-gcc -mmcu=atmega328p -Os -mrelax a.c -lm -o app")
    assert differences(project.path / "app") == []


def test_a_label_ends_where_another_files_bytes_start(project):
    label = ".section .rodata\n.balign 4\n.globl table\ntable: .word 1, 2, 3, 0\n"
    source = f'extern char table[]; const char *_start(int n) {{ return n ? table : "{"x" * 200}"; }}'
    project.write({"a.s": label, "b.c": source}).build(f"{ARM} -O2 -nostdlib a.s b.c -o app")
    assert differences(project.path / "app") == []
    assert ("table", 16) in [row[:2] for row in keepmark.open(project.path / "app").sizes().rows]


@pytest.mark.parametrize("compiler", [f"{ARM} -mcpu=cortex-m3", "aarch64-linux-gnu-gcc -static"])
def test_each_user_behind_an_anchor_and_no_other(project, compiler):
    source = """
        volatile char buffer[3000]; volatile int flag, *volatile kept;
        __attribute__((noinline)) void tick(void) { flag++; }
        __attribute__((noinline)) void keep(void) { kept = &flag; }
        void _start(void) { for (keep();;) { tick(); buffer[7]++; } }
    """
    project.write({"a.c": source}).build(f"{compiler} -Os -ffunction-sections -nostdlib a.c -o app")
    for path in project.path / "app", shutil.copy(project.path / "app", project.path / "copy"):
        image = keepmark.open(path)
        users = [image.without(name).users for name in ("buffer", "flag", "kept")]
        assert users == [["_start"], ["keep", "tick"], ["keep"]]


@pytest.mark.parametrize("options", ["", "-Wl,--emit-relocs"])
def test_an_anchor_is_no_use_of_the_variable_at_it(project, options):
    source = """
        static volatile long first[2]; static volatile char next[16]; volatile int last;
        __attribute__((noinline)) int idle(int n) { return n + 1; }
        __attribute__((noinline)) long use_first(int n) { return first[n]; }
        __attribute__((noinline)) volatile char *give_next(void) { return next; }
        __attribute__((noinline)) int index_next(int n) { return next[n]; }
        __attribute__((noinline)) int call(int n) { last++; return idle(n) * 3; }
        void _start(int n) { for (;;) n = use_first(n) + *give_next() + index_next(n) + call(n); }
    """
    project.write({"a.c": source}).build(f"aarch64-linux-gnu-gcc -O1 -static -nostdlib {options} a.c -o app")
    for image in keepmark.open(project.path / "app"), alone(project):
        found = (image.why(name, all=True)[0].referrers for name in ("first", "next", "last"))
        users = [sorted(each.name for each in steps if each.edge == "reference") for steps in found]
        assert users == [["use_first"], ["give_next", "index_next"], ["call"]]


def test_without_all_the_variables_behind_an_anchor(project):
    source = "volatile int one[8], two[8]; void _start(int n) { for (;;) one[n] = two[n]; }"
    project.write({"a.c": source}).build(f"{ARM} -O2 -nostdlib -Wl,--gc-sections a.c -o app")
    image = keepmark.open(project.path / "app")
    assert image.without("one").rows == []
    assert sorted(each[:2] for each in image.without("one", "two").rows) == [("one", 32), ("two", 32)]


def test_small_addresses_in_a_literal_pool(project):
    source = "#include <ctype.h>\nvolatile int c; int main(void) { return isalpha(c); }"
    specs = "--specs=nano.specs --specs=nosys.specs"
    project.write({"a.c": source}).build(f"{ARM} -Os -mcpu=cortex-m4 {specs} -Wl,--gc-sections a.c -o app")
    image = alone(project)
    assert [image.why(name)[0].chain[-2].name for name in ("_ctype_", "completed")] == [
        "main",
        "__do_global_dtors_aux",
    ]


def test_an_unused_library_function_came_with_its_neighbour(project):
    library = """
        int work(int);
        int __read_it(int n) { return work(n) + 1; }
        int read_all(int n) { return work(n) * 3; }
    """
    program = "int __read_it(int); int _start(int n) { return __read_it(n); }"
    project.write({"a.c": program, "lib.c": library, "work.c": "int work(int n) { return n * n; }"})
    project.build("gcc -O1 -nostdlib -static -Wl,--gc-sections lib.c a.c work.c -o app")
    copy = keepmark.open(shutil.copy(project.path / "app", project.path / "copy"))
    assert copy.why("read_all")[0].chain[-1].edge == "same-section"


def test_a_named_constant_that_was_merged_with_a_literal(project):
    """As glibc's `_nl_POSIX_name` is. Its bytes have a user, and its name has none."""
    names = """.section .rodata.str1.1, "aMS", @progbits, 1
        .globl used, spare; .type used, @object; .type spare, @object
        spare: .asciz "POSIX"; .size spare, 6; used: .asciz "C"; .size used, 2"""
    source = 'extern char used[]; const char *_start(int n) { return n ? used : "POSIX"; }'
    project.write({"a.c": source, "b.s": names + "\n"})
    project.build("gcc -O1 -nostdlib -static -Wl,--gc-sections a.c b.s -o app")
    assert chain(project, "spare")[-1] == ("same-section", "spare")
    assert differences(project.path / "app") == []
