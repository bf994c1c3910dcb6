"""Each linker's rules, held against the linker."""

import pytest

from elf_links import LINKERS, SPLIT, START, causes, chain, compile_plainly, gcc_with, ld, symbols, why
from spies import write_spy

each_linker = pytest.mark.parametrize("linker", LINKERS)


def link_namesakes(project, linker, main, members, options=""):
    """Each member of the one archive is called same.o."""
    project.write({"main.c": main} | {f"{index}/same.c": text for index, text in enumerate(members)})
    project.run(
        ["sh", "-c", "for f in main ?/same.c; do gcc -c ${f%.c}.c -o ${f%.c}.o; done; ar qcs lib.a ?/*.o"]
    )
    return project.build(f"{ld(linker)} {options} main.o lib.a -o app")


@each_linker
def test_wrap_and_defsym(project, linker):
    files = {
        "main.c": """
            void send(void), alias(void);
            void _start(void) { send(); alias(); }
            void aliased(void) {}
        """,
        "wrap.c": "void __real_send(void); void __wrap_send(void) { __real_send(); }",
        "send.c": "void send(void) {} void other(void) {}",
    }
    compile_plainly(project, files)
    project.build(
        f"{ld(linker)} --gc-sections --wrap=send --defsym alias=aliased main.o wrap.o send.o -o app"
    )
    assert causes(project)["other"] == "unreferenced"
    assert [name for _, name in chain(project, "send")] == ["_start", "__wrap_send", "send"]
    through_alias = [("reference", "alias"), ("script", "aliased")] * ("aliased" in symbols(project))
    assert chain(project, "aliased")[1:] == through_alias
    assert through_alias or linker == "mold"  # mold 1 collects it, and leaves `alias` undefined


@each_linker
def test_wrap_and_a_root_of_that_name(project, linker):
    compile_plainly(project, {"a.c": START + "void send(void) {} void __wrap_send(void) {}"})
    found = causes(project.build(f"{ld(linker)} --gc-sections --wrap=send -u send a.o -o app"))
    assert found["__wrap_send" if linker == "lld" else "send"] == "command-line"


@each_linker
def test_wrap_and_what_a_shared_library_needs(project, linker):
    files = {
        "main.c": "void use(void); void _start(void) { use(); } void send(void) {} void __wrap_send(void) {}",
        "use.c": "void send(void); void use(void) { send(); }",
    }
    compile_plainly(project, files, "gcc -fPIC -ffunction-sections")
    project.run("ld -shared use.o -o libuse.so")
    project.build(f"{ld(linker)} --gc-sections --wrap=send main.o libuse.so -o app")
    exported = {name for name, cause in causes(project).items() if cause == "exported"}
    assert exported == {"__wrap_send" if linker in ("bfd", "gold") else "send"}


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_a_discarded_root_still_keeps_what_it_refers_to(project, linker):
    source = 'void target(void) {} __attribute__((retain, section(".gone"))) void *root = target;'
    compile_plainly(project, {"a.c": source + "void _start(void) {}"})
    project.write({"a.ld": "ENTRY(_start) SECTIONS { /DISCARD/ : { *(.gone) } .text : { *(.text*) } }"})
    found = causes(project.build(f"{ld(linker)} --gc-sections -T a.ld a.o -o app"))
    assert (found["root"], found["target"]) == ("script-discard", "retain")


@pytest.mark.parametrize(("linker", "entry"), [("bfd", "start"), ("gold", "_start"), ("lld", "_start")])
def test_a_script_with_no_entry(project, linker, entry):
    compile_plainly(
        project, {"a.c": START + "void start(void) {}", "a.ld": "SECTIONS { .text : { *(.text*) } }"}
    )
    found = causes(project.build(f"{ld(linker)} --gc-sections -T a.ld a.o -o app"))
    assert found == {"start": "unreferenced", "_start": "unreferenced", entry: "entry"}


@each_linker
def test_a_member_that_only_its_namesake_needs(project, linker):
    members = (
        "int idle;",
        "int first(void) { return 2; }",
        "int first(void); int last(void) { return first(); }",
    )
    main = "int last(void); int _start(void) { return last(); }"
    found = causes(link_namesakes(project, linker, main, members, "--gc-sections"))
    assert found == {"_start": "entry", "last": "entry", "first": "entry", "idle": "member-not-loaded"}


@each_linker
@pytest.mark.parametrize("first", ["", "__attribute__((weak))"])
def test_which_of_two_namesakes_a_search_reaches_first(project, linker, first):
    members = [
        first + " int wanted(void) { return 1; } int from_a;",
        "int wanted(void); int middle(void) { return wanted(); }",
        "int wanted(void) { return 2; } int from_c;",
    ]
    main = "int middle(void); int _start(void) { return middle(); }"
    found = causes(link_namesakes(project, linker, main, members), "from_*")
    assert {name for name, cause in found.items() if cause == "no-gc"} == symbols(project) & found.keys()


@each_linker
def test_a_namesake_that_only_an_assignment_needs(project, linker):
    link_namesakes(project, linker, START, ["int idle;", "int aliased;"], "--defsym alias=aliased")
    found = causes(project)
    assert found["idle"] == "member-not-loaded"
    assert found["aliased"] == ("command-line" if linker in ("gold", "lld") else "no-gc")


@each_linker
def test_the_common_symbol_that_wins(project, linker):
    files = {"a.c": "char pool[8], spare[4]; void _start(void) { pool[0] = 1; }", "b.c": "char pool[64];"}
    compile_plainly(project, files, "gcc -O1 -fcommon")
    project.build(f"{ld(linker)} --gc-sections a.o b.o -o app")
    kept, lost = why(project, "pool")
    size = next(line for line in project.run("nm -S app").stdout.splitlines() if "pool" in line).split()[1]
    assert (kept["fate"], kept["size"], lost["cause"]) == ("kept", int(size, 16), "overridden")
    assert lost["reason"].startswith("it is a common symbol")
    assert (causes(project)["spare"] != "unreferenced") == ("spare" in symbols(project))


@each_linker
def test_version_script_and_symbol_versions(project, linker):
    source = """
        namespace api { void open() {} void close(int) {} }
        extern "C" { void lib_call() {} void lib_private() {} void other() {} void renamed() {} }
        __attribute__((visibility("hidden"))) void lib_hidden() asm("lib_hidden"); void lib_hidden() {}
        asm(".symver renamed, newest@@V1");
    """
    versions = '# exports\nV1 { global: lib_*; newest; extern "C++" { api::op*; }; local: lib_private; *; };'
    compile_plainly(project, {"a.cpp": source, "versions": versions}, f"gcc -O0 -fPIC {SPLIT}")
    project.build(f"{ld(linker)} -shared --gc-sections --version-script versions a.o -o app")
    exported = {name for name, cause in causes(project).items() if cause == "exported"}
    assert exported >= {"api::open", "lib_call", "newest"}
    assert exported.isdisjoint({"api::close", "other", "lib_hidden"})


@each_linker
def test_dynamic_list_of_an_executable(project, linker):
    compile_plainly(
        project,
        {"a.c": "int main(void) {} void plugin_api(void) {} void other(void) {}", "list": "{ plugin_*; };"},
    )
    project.build(f"{gcc_with(linker)} a.o -Wl,--gc-sections,--dynamic-list=list -o app")
    found = causes(project, "[po][lt]*")
    assert (found["plugin_api"], found["other"]) == ("exported", "unreferenced")


@each_linker
@pytest.mark.parametrize("flags", ['"", @note', '"R", @progbits'])
def test_references_out_of_a_section_that_is_not_loaded(project, linker, flags):
    probe = f".section .note.probe, {flags}\n.long 0, 8, 0\n.quad probed\n.section .note.GNU-stack\n"
    compile_plainly(project, {"a.c": START + "void probed(void) {}", "probe.s": probe})
    project.build(f"{ld(linker)} --gc-sections a.o probe.o -o app")
    assert (causes(project)["probed"] != "unreferenced") == ("probed" in symbols(project))


@each_linker
def test_exception_tables(project, linker):
    source = """
        struct Live {}; struct Dead {};
        void (*volatile risky)();
        void dead() { try { risky(); } catch (Dead) {} }
        int main() { try { risky(); } catch (Live) {} }
    """
    compile_plainly(project, {"a.cpp": source})
    project.build(f"{gcc_with(linker)} a.o -lstdc++ -Wl,--gc-sections -o app")
    found = causes(project, "typeinfo for *")
    assert found["typeinfo for Live"] == "entry"
    assert found["typeinfo for Dead"] == ("no-gc" if linker in ("gold", "lld") else "unreferenced")
    assert chain(project, "typeinfo for Live")[2][0] == "unwind"


@pytest.mark.parametrize(
    ("linker", "option", "cause"),
    [
        ("bfd", "-z start-stop-gc", "start-stop-gc"),
        ("lld", "-z nostart-stop-gc", "start-stop"),
        ("gold", "", "start-stop"),
    ],
)
def test_start_stop_options(project, linker, option, cause):
    source = """
        extern int __start_table[] __attribute__((weak));
        int entry __attribute__((section("table"))) = 1;
        int _start(void) { return __start_table[0]; }
    """
    compile_plainly(project, {"a.c": source})
    project.build(f"{ld(linker)} --gc-sections {option} a.o -o app")
    assert causes(project)["entry"] == cause


@pytest.mark.parametrize(
    ("reader", "options"),
    [
        ("int _start(void) { sink = __start_table; return *__start_table; }", "-z start-stop-gc"),
        ("__attribute__((used)) static void dead(void) { sink = __start_table; }", "-shared"),
    ],
)
def test_gnu_ld_can_keep_just_the_first_section_of_a_table(project, reader, options):
    files = {
        f"{name}.c": f'static int {name} __attribute__((used, section("table"))) = 1;'
        for name in ("first", "second")
    }
    files["a.c"] = f"extern int __start_table[]; int *volatile sink; {reader}"
    compile_plainly(project, files, f"gcc -O0 -fPIC {SPLIT}")
    project.build(f"{ld('bfd')} --gc-sections {options} a.o first.o second.o -o app")
    assert causes(project)["first"] == "start-stop"
    assert symbols(project) & {"first", "second"} == {"first"}


@each_linker
@pytest.mark.parametrize("mode", ["qcs", "qcsT"])
def test_members_that_share_a_name(project, linker, mode):
    project.write(
        {f"{name}/util.c": f"void {name}(void) {{}} void {name}_spare(void) {{}}" for name in ("x", "y", "z")}
    )
    for name in ("x", "y", "z"):
        project.run(f"gcc {SPLIT} -c {name}/util.c -o {name}/util.o")
    compile_plainly(project, {"main.c": "void y(void), z(void); void _start(void) { z(); y(); }"})
    project.run(f"ar {mode} libutil.a x/util.o y/util.o z/util.o")
    project.build(f"{ld(linker)} --gc-sections main.o -L. -lutil -o app")
    assert causes(project, "[xyz]*") == {
        "x": "member-not-loaded",
        "y": "entry",
        "z": "entry",
        "x_spare": "member-not-loaded",
        "y_spare": "unreferenced",
        "z_spare": "unreferenced",
    }
    project.build(f"{ld(linker)} --gc-sections main.o --whole-archive libutil.a -o app")
    assert causes(project)["x"] == "unreferenced"


@pytest.mark.parametrize("linker", ["gold", "lld", "mold"])
def test_a_folded_twin_is_kept_under_both_names(project, linker):
    source = """
        volatile int v;
        void left(void) { v = 1; }
        void right(void) { v = 1; }
        void _start(void) { left(); right(); }
    """
    compile_plainly(project, {"a.c": source}, f"gcc -O0 {SPLIT}")
    project.build(f"{ld(linker)} --gc-sections --icf=all a.o -o app")
    found = {name: why(project, name)[0] for name in ("left", "right")}
    assert [(each["fate"], each["aliases"]) for each in found.values()] == [
        ("kept", ["right"]),
        ("kept", ["left"]),
    ]


def test_gold_keeps_an_exported_weak_definition_that_a_later_one_overrides(project):
    files = {
        "a.c": "static void helper(void) {} __attribute__((weak)) void hook(void) { helper(); }",
        "b.c": "void hook(void) {}",
    }
    compile_plainly(project, files, f"gcc -O0 -fPIC {SPLIT}")
    project.build(f"{ld('gold')} -shared --gc-sections a.o b.o -o app")
    assert causes(project)["helper"] == "exported"
    assert "helper" in symbols(project)


@pytest.mark.parametrize(
    ("compiler", "linker"),
    [
        ("clang-22 --target=powerpc-linux-gnu", "powerpc-linux-gnu-ld"),
        ("clang-22 --target=riscv64-linux-gnu", "riscv64-linux-gnu-ld"),
        ("clang-22 --target=aarch64_be-linux-gnu", "ld.lld-22"),
        ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-ld.gold"),
    ],
)
def test_other_machines(project, compiler, linker):
    source = """
        int data = 1, spare = 2;
        int used(void) { return data; }
        void unused(void) {}
        int _start(void) { return used(); }
    """
    compile_plainly(project, {"a.c": source}, f"{compiler} -O0 {SPLIT}")
    project.build(f"{linker} --gc-sections a.o -o app")
    assert causes(project) == dict.fromkeys(["_start", "used", "data"], "entry") | dict.fromkeys(
        ["spare", "unused"], "unreferenced"
    )


def test_a_chain_passes_no_weak_label_that_was_overridden(project):
    start = ".globl _start\n_start: call setup\n.weak setup\nsetup: call work\n.section .note.GNU-stack\n"
    compile_plainly(project, {"start.s": start, "a.c": "void setup(void) {} void work(void) {}"})
    project.build(f"{ld('bfd')} --gc-sections start.o a.o -o app")
    assert chain(project, "work") == [("root", "_start"), ("reference", "work")]
    assert [each["cause"] for each in why(project, "setup")] == ["entry", "overridden"]


def test_a_rule_that_the_model_lacks_is_unexplained_and_not_guessed(project):
    compile_plainly(
        project, {"a.c": START + "void helper(void) {} void secret(void) { helper(); }"}, f"gcc -O0 {SPLIT}"
    )
    write_spy(project, "ld", f'#!/bin/sh\nexec {ld("lld")} -u secret "$@"\n')
    project.build("./ld --gc-sections a.o -o app")
    assert project.json("check app")["unexplained"] == 2
    (found,) = why(project, "helper")
    assert (found["fate"], found["cause"], found["chain"]) == ("kept", "unexplained", [])


@pytest.mark.parametrize(
    ("option", "kept_by"),
    [
        ("-init=_Znwm", {"bfd": "init-fini", "gold": "init-fini", "lld": "init-fini", "mold": None}),
        ("--undefined-glob=_Zn*", {"lld": None}),
        ("--export-dynamic-symbol=_Zn*", {"bfd": "exported", "gold": None, "lld": "exported"}),
        ("--dynamic-list-cpp-new", {"bfd": "exported", "gold": None}),
    ],
)
def test_options_that_only_some_linkers_make_roots_of(project, option, kept_by):
    compile_plainly(project, {"a.c": START + "void _Znwm(void) {}"}, "gcc -fPIC -ffunction-sections")
    for linker, cause in kept_by.items():
        project.build(f"{ld(linker)} --gc-sections -pie {option} a.o -o app")
        assert causes(project)["operator new"] == (cause or "unreferenced")


def test_mold_is_silent_about_a_common_symbol_that_an_unloaded_member_defines(project):
    compile_plainly(project, {"a.c": START + "int pool;", "b.c": "int pool = 1;"}, "gcc -fcommon")
    project.run("ar qcs lib.a b.o")
    assert causes(project.build(f"{ld('mold')} --gc-sections a.o lib.a -o app"))["pool"] == "unreferenced"
    assert "pool" not in symbols(project)


@each_linker
def test_a_librarys_use_of_what_a_version_script_hides(project, linker):
    files = {
        "a.c": "void hidden(void) {}",
        "use.c": "extern char hidden[]; void *use = hidden;",
        "v": "{ local: *; };",
    }
    compile_plainly(project, files, "gcc -fPIC -ffunction-sections")
    project.run("ld -shared use.o -o libuse.so")
    project.build(f"{ld(linker)} -shared --gc-sections --version-script v a.o libuse.so -o app")
    assert causes(project)["hidden"] == ("exported" if linker in ("bfd", "gold") else "unreferenced")


def test_for_mold_a_dynamic_list_beats_a_version_script(project):
    files = {"a.c": START + "void listed(void) {}", "v": "{ local: *; };", "list": "{ listed; };"}
    compile_plainly(project, files, "gcc -fPIC -ffunction-sections")
    project.build(f"{ld('mold')} -pie --gc-sections --version-script v --dynamic-list list a.o -o app")
    assert causes(project)["listed"] == "exported"
