import json

import pytest

from elf_links import ARM, SPLIT, causes, symbols, why
from keepmark.model.units import Marked, Unit
from keepmark.record import cache
from support import need

BARE = "-nostdlib -static -Wl,--gc-sections"
OPTIMISERS = [
    ("gcc -flto", "bfd"),
    ("gcc -flto -g", "bfd"),
    ("gcc -flto -g -flto-partition=max", "mold"),
    ("gcc -flto -flto-partition=max", "gold"),
    ("gcc -flto -flto-partition=none -ffat-lto-objects", "mold"),
    ("clang-22 -flto", "lld"),
    ("clang-22 -flto=thin", "lld"),
    ("clang-22 -flto=thin", "gold"),
    ("clang-22 -flto", "mold"),
    ("clang-14 -flto=thin", "lld"),
    ("clang-14 -flto", "bfd"),
]
FILES = {
    "main.c": """
        __attribute__((used, retain)) static int tag = 1;
        __attribute__((weak)) int hook(void) { return 1; }
        int small(int), heavy(int), native(void);
        volatile int sink;
        __attribute__((used)) void _start(void) { sink = small(sink) + heavy(sink) + hook() + native(); }
    """,
    "lib/main.c": """
        __attribute__((used)) static int tag = 2;
        int small(int v) { return v + 1; }
        __attribute__((noinline)) int hook(void) { return *(volatile int *)8; }
        __attribute__((noinline)) int heavy(int v) { return v * v; }
        int unused(int v) { return small(v); }
    """,
    "idle.c": "__attribute__((used)) int idle = 3;",
    "native.c": "int native(void) { return 4; } int native_spare(void) { return 5; }",
}


@pytest.mark.parametrize(("compiler", "linker"), OPTIMISERS)
def test_each_stage_is_told_apart_and_blamed_on_the_source(project, compiler, linker):
    archiver = "gcc-ar" if "gcc" in compiler else f"llvm-ar-{compiler[6:8]}"
    compile_ = f"{compiler} -O2 {SPLIT}"
    project.write(FILES).build(
        f"{compile_} -c main.c idle.c", f"{compile_} -c lib/main.c -o lib/main.o", f"gcc {SPLIT} -c native.c"
    )
    project.run(f"{archiver} qcs libmixed.a lib/main.o idle.o native.o")
    before = set(project.path.rglob("*"))
    project.build(f"{compile_} -fuse-ld={linker} {BARE} -Wl,-e,_start main.o libmixed.a -o app")
    assert {path.name for path in set(project.path.rglob("*")) - before} == {"app", "app.keepmark"}
    report = project.json("check app")
    assert (report["unexplained"], report["unwatched_objects"]) == (0, 0)
    found = {(each["name"], each["file"]): each["cause"] for each in why(project, "*")}
    # ThinLTO may still emit a function that it has inlined in another module, and leave it to the linker.
    assert found.pop(("small", "lib/main.c")) in ("inlined", *["unreferenced"] * ("thin" in compiler))
    assert found == {
        ("_start", "main.c"): "entry",
        ("sink", "main.c"): "entry",
        ("heavy", "lib/main.c"): "entry",
        ("tag", "main.c"): "retain",
        ("tag", "lib/main.c"): "unreferenced",
        ("hook", "main.c"): "overridden",
        ("hook", "lib/main.c"): "entry",
        ("unused", "lib/main.c"): "lto-dropped",
        ("native", "native.c"): "entry",
        ("native_spare", "native.c"): "unreferenced",
        ("idle", "idle.c"): "member-not-loaded",
    }


def test_a_member_that_the_plug_in_takes_unasked(project):
    project.write({"a.c": "void _start(void) {}", "idle.c": FILES["idle.c"]}).build(
        "clang-14 -flto -c a.c idle.c"
    )
    project.run("llvm-ar-14 rcs libidle.a idle.o")
    project.build("clang-14 -flto -fuse-ld=bfd -nostdlib -static a.o libidle.a -o app")
    (found,) = why(project, "idle")
    assert (found["file"], found["fate"] == "kept") == ("idle.c", "idle" in symbols(project))


def test_statics_of_one_name_in_the_members_of_an_archive(project):
    sources = {
        f"{name}.c": f"static int tag[{size}] __attribute__(({marks})) = {{1}};"
        for name, size, marks in [("x", 2, "unused"), ("y", 3, "used, retain"), ("z", 4, "used")]
    }
    compiler = f"gcc -O0 -flto -flto-partition=max {SPLIT}"
    project.write(sources | {"a.c": "void _start(void) {}"}).build(f"{compiler} -c a.c x.c y.c z.c")
    project.run("gcc-ar rcs libtags.a x.o y.o z.o")
    project.build(f"{compiler} {BARE} a.o -Wl,--whole-archive libtags.a -o app")
    found = {each["file"]: (each["size"], each["fate"]) for each in why(project, "tag")}
    assert found == {"x.c": (8, "lost"), "y.c": (12, "kept"), "z.c": (16, "lost")}


def test_an_output_that_equals_a_cached_object_does_not_take_its_marks(project):
    source = "__attribute__((used, retain)) int tag = 1; void _start(void) {}"
    project.write({"a.c": source}).build(f"clang-22 -O2 -flto=thin {SPLIT} -c a.c")
    project.run(f"clang-22 -flto=thin -fuse-ld=lld {BARE} a.o -o plain -Wl,--lto-obj-path=output")
    unrelated = Marked("stranger", "stranger", "other.c", 1, False, True, ("used",))
    cache.store(project.path / "output1", [Unit("other.c", "/", None, (unrelated,))])
    report = project.build(f"clang-22 -flto=thin -fuse-ld=lld {BARE} a.o -o app").json("check app")
    assert [each["name"] for each in report["marks"]] == ["tag"]


def test_gold_loads_a_module_before_a_native_member_that_defines_the_same_name(project):
    weak = "__attribute__((weak, noinline)) int hook(void) { return *(volatile int *)8; }"
    project.write({"a.c": "int hook(void), other(void); int _start(void) { return hook() + other(); }"})
    project.write({"first.c": weak, "second.c": weak + "int other(void) { return 1; }"})
    project.build("clang-22 -O1 -flto -c a.c first.c", f"clang-22 {SPLIT} -c second.c").run(
        "llvm-ar-22 rcs libboth.a first.o second.o"
    )
    project.build(f"clang-22 -flto -fuse-ld=gold {BARE} a.o libboth.a -o app")
    assert causes(project)["hook"] == "entry"
    assert [each["file"] for each in why(project, "hook")] == ["first.c", "second.c"]


@pytest.mark.parametrize(("compiler", "linker"), [("gcc", "bfd"), ("clang-22", "lld"), ("clang-22", "mold")])
def test_common_symbols_on_both_sides_of_the_optimiser(project, compiler, linker):
    files = {
        "a.c": "__attribute__((used)) char pool[64]; __attribute__((used)) void _start(void) { pool[0]++; }",
        "b.c": "char pool[8];",
    }
    project.write(files).build(f"{compiler} -fcommon -flto -c a.c", f"{compiler} -fcommon -c b.c")
    project.build(f"{compiler} -flto -fuse-ld={linker} {BARE} a.o b.o -o app")
    found = why(project, "pool")
    assert [each["cause"] for each in found] == ["entry", "overridden"]
    assert {each["file"] for each in found} == {"a.c", "b.c"}


def test_an_inline_function_that_gcc_inlines_before_lto(project):
    source = 'int v; [[gnu::retain]] inline void bump() { v++; } extern "C" void _start() { bump(); }'
    project.write({"a.cpp": source}).build(f"{ARM} -w -O2 -flto {BARE} a.cpp -o app")
    assert causes(project)["bump"] == "inlined"


@pytest.mark.parametrize("compiler", ["gcc", "clang-22 -fuse-ld=lld"])
@pytest.mark.parametrize("linkage", ["static", "extern"])
def test_a_function_that_was_inlined_before_lto(project, compiler, linkage):
    source = f"""
        volatile int v;
        __attribute__((section(".fast"))) {linkage} int twice(int n) {{ return n * 2; }}
        __attribute__((section(".fast"))) int thrice(int n) {{ return n * 3; }}
        void dead(void) {{ v = thrice(v); }}
        void _start(void) {{ v = twice(v); }}
    """
    project.write({"a.c": source}).build(f"{compiler} -O2 -flto {BARE} -Wl,-e,_start a.c -o app")
    found = causes(project)
    assert (found["twice"], found["thrice"]) == ("inlined", "lto-dropped")


def test_a_unit_that_thin_lto_splits_in_two(project):
    source = """
        struct Base { virtual void run() {} } base, *volatile chosen = &base;
        __attribute__((constructor)) static void prepare() { chosen->run(); }
        extern "C" void _start() {}
    """
    flags = "-O2 -flto=thin -fsanitize=cfi -fno-sanitize-ignorelist -fvisibility=hidden -fno-rtti"
    project.write({"a.cpp": source}).build(f"clang-22 {flags} -fuse-ld=lld {BARE} a.cpp -o app")
    report = project.json("check app")
    assert [mark["cause"] for mark in report["marks"]] == ["init-fini"]
    assert [each["code"] for each in report["findings"]] == ["never-read"]  # nothing here runs constructors


def test_mold_maps_no_defsym_and_the_optimiser_runs_again(project):
    source = "__attribute__((used)) void target(void) {} int main(void) { return 0; }"
    options = "-fuse-ld=mold -Wl,--gc-sections,--defsym=alias=target,-u,alias"
    project.write({"a.c": source}).build(f"gcc -O2 -flto {SPLIT} {options} a.c -o app")
    assert causes(project)["main"] == "entry"


def test_gold_loads_no_module_for_a_common_symbol(project):
    project.write({"a.c": "int pool; int _start(void) { return pool; }", "b.c": "int pool = 1;"})
    project.build("gcc -flto -fcommon -c a.c b.c").run("gcc-ar qcs lib.a b.o")
    project.build(f"gcc -flto -fuse-ld=gold {BARE} -Wl,-e,_start a.o lib.a -o app")
    found = {each["file"]: each["cause"] for each in why(project, "pool")}
    assert found == {"a.c": "entry", "b.c": "member-not-loaded"}


@pytest.mark.parametrize(
    ("inputs", "cause"), [("lib.a use.so", "member-not-loaded"), ("use.so lib.a", "exported")]
)
def test_gold_loads_a_module_only_for_a_library_that_comes_before_it(project, inputs, cause):
    project.write({"a.c": "int a;", "b.c": "int asked = 1;", "use.c": "extern int asked; int *use = &asked;"})
    project.build("gcc -fPIC -flto -c a.c b.c").run("gcc-ar qcs lib.a b.o")
    project.run("gcc -shared -fPIC -nostdlib use.c -o use.so")
    project.build(f"gcc -flto -fuse-ld=gold -shared -nostdlib -Wl,--gc-sections a.o {inputs} -o app")
    assert causes(project)["asked"] == cause


def test_of_merged_statics_the_one_marked_used_is_the_survivor(project):
    files = {
        "a.c": "static int tag; int unused(void) { return tag++; } void _start(void) {}",
        "b.c": "__attribute__((used, retain)) static int tag = 2;",
    }
    project.write(files).build(f"clang-22 -O2 -flto -fuse-ld=lld {BARE} a.c b.c -o app")
    assert {each["file"]: each["cause"] for each in why(project, "tag")} == {
        "a.c": "lto-dropped",
        "b.c": "retain",
    }


def test_a_clone_stands_for_its_original(project):
    files = {
        "a.c": "int scale(int, int); volatile int v; void _start(void) { v = scale(v, 3); v = scale(v, 3); }",
        "b.c": '__attribute__((noinline, section(".fast"))) int scale(int v, int by) { return v * by; }',
    }
    project.write(files).build(f"gcc -O2 -flto {BARE} a.c b.c -o app")
    (found,) = project.json("check app")["marks"]
    assert (found["name"], found["fate"], found["file"]) == ("scale", "kept", "b.c")


def test_the_users_cache_and_image_are_as_they_would_have_been(project):
    project.write(FILES).build(
        "clang-22 -flto=thin -O2 -c main.c native.c", "clang-22 -flto=thin -O2 -c lib/main.c -o lib.o"
    )
    link = f"clang-22 -flto=thin -fuse-ld=lld {BARE} main.o lib.o native.o -o app -Wl,--thinlto-cache-dir="
    project.run(link + "plain")
    image = (project.path / "app").read_bytes()
    project.build(link + "watched", link + "watched")
    assert (project.path / "app").read_bytes() == image
    plain, watched = (
        {path.name for path in (project.path / name).iterdir()} for name in ("plain", "watched")
    )
    assert plain == watched
    assert causes(project)["unused"] == "lto-dropped"


def test_every_flag_conflict_is_reported_when_the_link_fails_on_one(project):
    project.write({"a.c": "void b(void); void _start(void) { b(); }", "b.c": "void b(void) {}"})
    project.run("clang-22 -flto -fshort-wchar -mcmodel=large -c a.c")
    project.run("clang-22 -flto -mcmodel=medium -c b.c")
    project.run("llvm-ar-22 rcs libb.a b.o")
    done = project.run(
        f"keepmark check --format json -- clang-22 -flto -fuse-ld=lld {BARE} a.o libb.a -o app", status=1
    )
    report = json.loads(done.stdout)
    conflicts = {each["name"]: each for each in report["findings"] if each["severity"] == "error"}
    assert conflicts.keys() >= {"wchar_size", "Code Model"}
    assert "a.o" in conflicts["wchar_size"]["message"]
    assert "libb.a(b.o)" in conflicts["wchar_size"]["message"]


def test_an_option_that_the_link_has_to_repeat(project):
    project.write({"a.c": "void _start(void) {}"}).build("clang-22 -flto -O1 -fstack-size-section -c a.c")
    (finding,) = project.build(link := f"clang-22 -flto -fuse-ld=lld {BARE} a.o -o app").json("check app")[
        "findings"
    ]
    assert (finding["code"], finding["name"]) == ("option-not-carried", "-fstack-size-section")
    assert ".stack_sizes" not in project.run("readelf -SW app").stdout
    assert project.build(f"{link} {finding['fix'].split('`')[1]}").json("check app")["findings"] == []
    assert ".stack_sizes" in project.run("readelf -SW app").stdout


@pytest.mark.parametrize(
    ("marker", "code"),
    [
        ("", "arc-marker-missing"),
        (
            """
                !clang.arc.retainAutoreleasedReturnValueMarker = !{!0}
                !0 = !{!"mov\\09fp, fp\\09\\09# marker for objc_retainAutoreleaseReturnValue"}
            """,
            "arc-marker-legacy",
        ),
    ],
)
def test_arc_markers(project, marker, code):
    need("ld.lld-22")
    module = f"""
        target datalayout = "e-m:e-i8:8:32-i16:16:32-i64:64-i128:128-n32:64-S128"
        target triple = "aarch64-unknown-linux-gnu"
        declare ptr @llvm.objc.retainAutoreleasedReturnValue(ptr)
        define ptr @objc_retainAutoreleasedReturnValue(ptr %p) noinline {{ ret ptr %p }}
        define void @_start(ptr %p) {{ call ptr @llvm.objc.retainAutoreleasedReturnValue(ptr %p) ret void }}
        {marker}
    """
    project.write({"a.ll": module}).run("llvm-as-22 a.ll -o a.o")
    report = project.build("ld.lld-22 -u objc_retainAutoreleasedReturnValue a.o -o app").json("check app")
    assert [(each["code"], each["file"]) for each in report["findings"]] == [(code, "a.o")]
