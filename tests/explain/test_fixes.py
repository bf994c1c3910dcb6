"""Each kind of fix is applied as it is worded, and then the definition survives."""

import json

import pytest

from elf_links import ARM, SPLIT, START, causes, why
from fixing import edit, is_kept, lost

NATIVE = f"gcc -O2 {SPLIT} -nostdlib -static -Wl,--gc-sections"
CLANG = f"clang-22 -O2 {SPLIT} -nostdlib -static -Wl,--gc-sections -fuse-ld=lld"
FIRMWARE = f"{ARM} -Os {SPLIT} -nostdlib -Wl,--gc-sections -T board.ld"
BOARD = "ENTRY(_start)\nSECTIONS {\n  .text : { *(.text*) *(.rodata*) }\n%s\n  .data : { *(.data*) }\n}\n"
READER = "extern int __start_table[] __attribute__((weak)); int _start(void) { return __start_table[0]; }\n"


@pytest.mark.parametrize(
    ("compiler", "definition", "cause", "added"),
    [
        (NATIVE, "MARKS(used) static int it = 1;", "unreferenced", "retain"),
        (CLANG, "MARKS(retain) static int it = 1;", "not-emitted", "used"),
        (CLANG, 'MARKS(section(".x")) static int it = 1;', "not-emitted", "used, retain"),
        (CLANG, 'MARKS(used, section("table")) static int it = 1;', "start-stop-gc", "retain"),
        (NATIVE, 'MARKS(section("table")) static int it = 1;', "not-emitted", "used"),
        (f"{NATIVE} -flto", "MARKS(retain) int it = 1;", "lto-dropped", "used"),
        (f"{CLANG} -flto", 'MARKS(section(".x")) int it = 1;', "lto-dropped", "used, retain"),
        (
            NATIVE,
            """
                MARKS(section(".ram")) static void it(void) { asm("nop"); }
                __attribute__((used, retain)) void user(void) { it(); }
            """,
            "inlined",
            "noinline",
        ),
    ],
)
def test_adding_a_mark(project, compiler, definition, cause, added):
    project.write({"a.c": f"#define MARKS(...) __attribute__((__VA_ARGS__))\n{READER}{definition.strip()}"})
    project.build(command := f"{compiler} a.c -o app")
    _, code = lost(project, "it", cause)
    assert code[0] == added
    edit(project, "a.c", "\nMARKS(", f"\nMARKS({code[0]}, ")
    assert is_kept(project, command, "it")


@pytest.mark.parametrize(
    ("compiler", "definition", "cause", "option"),
    [
        (FIRMWARE, "__attribute__((used)) int it = 1;", "unreferenced", "-Wl,-u,it"),
        (FIRMWARE, "__attribute__((used, retain)) int it = 1;", "attribute-ignored", "-Wl,-u,it"),
        (
            CLANG,
            '__attribute__((used, section("table"))) static int it = 1;',
            "start-stop-gc",
            "-Wl,-z,nostart-stop-gc",
        ),
        (
            f"{CLANG} -fno-integrated-as",
            "__attribute__((used, retain)) static int it = 1;",
            "attribute-ignored",
            "-fbinutils-version=2.36",
        ),
        (f"{NATIVE} -flto", "int it = 1;", "lto-dropped", "-Wl,-u,it"),
    ],
)
def test_adding_an_option(project, compiler, definition, cause, option):
    project.write({"a.c": READER + definition, "board.ld": BOARD % ""}).build(
        command := f"{compiler} a.c -o app"
    )
    fix, code = lost(project, "it", cause)
    assert option in code
    assert compiler != FIRMWARE or "retain" not in fix
    assert is_kept(project, f"{command} {option}", "it")


def test_wrapping_a_pattern_in_keep(project):
    source = START + '__attribute__((used, section(".vectors"))) static int it = 1;'
    project.write({"a.c": source, "board.ld": BOARD % "  .vectors : { *(.vectors) }"}).build(
        command := f"{FIRMWARE} a.c -o app"
    )
    fix, code = lost(project, "it", "unreferenced")
    assert "board.ld:4" in fix
    edit(project, "board.ld", "*(.vectors)", code[0])
    assert is_kept(project, command, "it")


@pytest.mark.parametrize(
    ("definition", "later", "cause"),
    [
        ("__attribute__((used)) static int it = 1;", "", "unreferenced"),
        (
            '__attribute__((used, section(".calibration"))) int it = 1;',
            "/DISCARD/ : { *(.cal*) }",
            "script-discard",
        ),
        ('__attribute__((constructor)) static void it(void) { asm("nop"); }', "", "unreferenced"),
    ],
)
def test_adding_keep_to_a_script(project, definition, later, cause):
    project.write({"a.c": START + definition, "board.ld": BOARD % f"  .kept : {{ }} {later}"})
    project.build(f"{ARM} -Os {SPLIT} -c a.c", command := f"{FIRMWARE} a.o -o app")
    _, code = lost(project, "it", cause)
    edit(project, "board.ld", ".kept : { }", f".kept : {{ {code[0]} }}")
    assert is_kept(project, command, "it")


def test_correcting_a_section_name(project):
    project.write({"a.c": READER + '__attribute__((used, section("tables"))) static int it = 1;'})
    project.build(command := f"{NATIVE} a.c -o app")
    _, code = lost(project, "it", "unreferenced")
    edit(project, "a.c", '"tables"', code[0])
    assert is_kept(project, command, "it")


WEAK_DEFAULT = "__attribute__((weak, noipa)) void on_tick(void) {} void _start(void) { on_tick(); }"


def test_a_handler_that_lacks_extern_c(project):
    project.write({"start.c": WEAK_DEFAULT, "tick.cpp": "[[gnu::used]] void on_tick() {}"})
    project.build(command := f"{NATIVE} start.c tick.cpp -o app")
    _, code = lost(project, "on_tick", "unreferenced")
    edit(project, "tick.cpp", "[[gnu::used]]", f"{code[0]} [[gnu::used]]")
    project.build(command)
    assert why(project, "on_tick")[0]["file"] == "tick.cpp"


@pytest.mark.parametrize("beside", ["", "void tick_init(void) {}"])
def test_a_strong_handler_left_in_its_archive(project, beside):
    project.write({"start.c": WEAK_DEFAULT, "tick.c": "__attribute__((used)) void on_tick(void) {}" + beside})
    project.build(f"{NATIVE} -c start.c tick.c").run("ar rcs libbsp.a tick.o")
    project.build(command := f"{NATIVE} start.o libbsp.a -o app")
    fix, code = lost(project, "on_tick", "member-not-loaded")
    assert "weak definition in start.c" in why(project, "on_tick")[1]["reason"]
    assert code == ["-Wl,-u,tick_init"] if beside else fix.endswith("or link tick.o itself.")
    project.build(f"{command} {code[0] if beside else 'tick.o'}")
    assert why(project, "on_tick")[0]["file"] == "tick.c"


def test_loading_a_member_by_one_of_its_names(project):
    plugin = '__attribute__((constructor)) static void enrol(void) { asm("nop"); } int plugin_id = 3;'
    project.write({"start.c": START, "plugin.c": plugin})
    project.build(f"{NATIVE} -c start.c plugin.c").run("ar rcs libplugin.a plugin.o")
    project.build(command := f"{NATIVE} start.o libplugin.a -o app")
    _, code = lost(project, "enrol", "member-not-loaded")
    assert code == ["-Wl,-u,plugin_id"]
    assert why(project, "enrol")[0]["reason"] == "nothing made the linker load libplugin.a(plugin.o)"
    assert is_kept(project, f"{command} {code[0]}", "enrol")


def test_making_the_second_weak_definition_strong(project):
    project.write({"start.c": WEAK_DEFAULT, "tick.c": "__attribute__((weak, used)) void on_tick(void) {}"})
    project.build(command := f"{NATIVE} start.c tick.c -o app")
    _, code = lost(project, "on_tick", "overridden")
    edit(project, "tick.c", f"{code[0]}, ", "")
    project.build(command)
    assert why(project, "on_tick")[0]["file"] == "tick.c"


def test_a_section_on_an_explicit_specialisation(project):
    template = "template <int N> struct Id { static int it; };\n"
    marked = '__attribute__((used, section("table")))'
    project.write(
        {
            "start.c": READER,
            "a.cpp": f"{template}template <int N> {marked} int Id<N>::it = N; template struct Id<7>;",
        }
    )
    project.build(command := f"{NATIVE} start.c a.cpp -o app")
    assert "explicit specialisation" in lost(project, "Id<7>::it", "attribute-ignored")[0]
    project.write({"a.cpp": f"{template}template <> {marked} int Id<7>::it = 7;"}).build(command)
    assert causes(project)["Id<7>::it"] == "start-stop"


@pytest.mark.parametrize("compiler", [NATIVE, CLANG])
def test_a_common_symbol_needs_a_section_to_be_retained(project, compiler):
    project.write({"a.c": f"{START}__attribute__((used)) int it;"})
    project.build(command := f"{compiler} -fcommon a.c -o app")
    assert lost(project, "it", "unreferenced")[0] == "Give it an initialiser, and add `retain`."
    edit(project, "a.c", "used)) int it;", "used, retain)) int it = 0;")
    assert is_kept(project, command, "it")


def test_a_definition_that_a_later_stage_would_lose_too(project):
    member = 'int handle; __attribute__((section(".gone"))) static int it = 1;'
    project.write({"a.c": START, "b.c": member, "board.ld": BOARD % "  /DISCARD/ : { *(.gone) }"})

    def build(options=""):
        project.build(f"{NATIVE} -c a.c b.c").run("ar rcs lib.a b.o")
        return f"{NATIVE} -T board.ld a.o lib.a {options} -o app"

    project.build(build())
    mark, keep, option = lost(project, "it", "not-emitted")[1]
    edit(project, "b.c", "section", f"{mark}, section")
    edit(project, "board.ld", "/DISCARD/", f".kept : {{ {keep} }} /DISCARD/")
    assert is_kept(project, build(option), "it")


def test_retain_is_no_fix_where_a_relocatable_link_drops_it(project):
    project.write({"a.c": f"{START}__attribute__((used)) int it = 1;"})
    project.build(f"{NATIVE} -c a.c", "ld.gold -r a.o -o all.o", command := f"{NATIVE} all.o -o app")
    (option,) = lost(project, "it", "unreferenced")[1]
    assert is_kept(project, f"{command} {option}", "it")


def test_a_script_that_names_the_object_does_not_keep_what_lto_makes_of_it(project):
    source = f'{START}__attribute__((section(".x"))) int it = 1;'
    project.write({"a.c": source, "board.ld": BOARD % "  .x : { KEEP(*a.o(.x)) }"})
    commands = f"{NATIVE} -flto -c a.c", f"{NATIVE} -flto -T board.ld a.o -o app"
    (marks,) = lost(project.build(*commands), "it", "lto-dropped")[1]
    edit(project, "a.c", "section", f"{marks}, section")
    assert is_kept(project.build(commands[0]), commands[1], "it")


@pytest.mark.parametrize("linker", ["lld", "gold", "mold"])
def test_a_lazy_object(project, linker):
    project.write({"a.c": START, "b.c": "__attribute__((used, retain)) static int it = 1;"})
    compiler = f"{CLANG} -w -flto -fuse-ld={linker} -Wl,-e,_start"
    project.build(f"{compiler} -c a.c b.c", f"{compiler} a.o -Wl,--start-lib b.o -Wl,--end-lib -o app")
    assert lost(project, "it", "member-not-loaded")[0].startswith("Move b.o out")
    assert is_kept(project, f"{compiler} a.o b.o -o app", "it")


def test_an_archive_that_defines_a_name_again_is_not_to_be_linked_whole(project):
    plugin = '__attribute__((constructor)) static void enrol(void) { asm("nop"); }'
    project.write({"start.c": START, "tool.c": START, "plugin.c": plugin})
    project.build(f"{NATIVE} -c start.c tool.c plugin.c").run("ar rcs lib.a tool.o plugin.o")
    project.build(f"{NATIVE} start.o lib.a -o app")
    assert lost(project, "enrol", "member-not-loaded")[0] == "Link plugin.o itself."


@pytest.mark.parametrize(("option", "code"), [("", "left-undefined"), ("-Wl,-z,defs", "undefined-symbol")])
def test_a_label_of_inline_assembly_that_lto_dropped(project, option, code):
    source = """
        void entry(void); void *agent(void) { return entry; }
        void holder(void) { __asm__(".globl entry\\nentry: ret"); }
    """
    command = f"gcc -O2 -fPIC -shared -flto {option} a.c -Wl,--version-script=v.map -o a.so"
    project.write({"a.c": source, "v.map": "{ global: agent; local: *; };"})
    (finding,) = json.loads(project.run(f"keepmark check --format json -- {command}", 1).stdout)["findings"]
    assert (finding["code"], finding["line"], finding["fix"]) == (code, 2, "Compile a.c with `-fno-lto`.")
    project.run(f"{command} -fno-lto -Wl,-z,defs")


@pytest.mark.parametrize("compiler", ["gcc", "gcc -flto", "clang-22 -flto -fuse-ld=lld"])
@pytest.mark.parametrize("holder", ["l.o", "l.a"])
def test_the_fix_for_an_export_covers_every_stage(project, compiler, holder):
    files = {
        "l.c": "int api(void) { return 0; }",
        "m.c": "int main(void) {}",
        "keepmark.toml": 'exports = ["api"]',
    }
    compile_ = f"{compiler} -O2 -fvisibility=hidden -c l.c m.c"
    archive = f"{'gcc-ar' if 'gcc' in compiler else 'llvm-ar-22'} rcs l.a l.o"
    project.write(files).build(compile_, archive, f"{compiler} m.o {holder} -o app")
    (fix,) = project.json("fix app")["fixes"]
    options = " ".join(word for each in fix["link"] for word in each["with"])
    project.build(compile_, archive, f"{compiler} m.o {holder} {options} -o app")
    assert " api\n" in project.run("nm -D app").stdout


def test_an_archive_is_not_loaded_whole_if_that_leaves_a_name_undefined(project):
    project.write(
        {
            "m.cpp": "struct R { R(); }; int n; R::R() { n++; } int main() { return n; }",
            "p.cpp": "struct R { R(); }; static R r;",
            "q.cpp": "int absent(); int optional() { return absent(); }",
        }
    )
    project.build("g++ -c m.cpp p.cpp q.cpp", "ar rcs x.a p.o q.o", "g++ m.o x.a -o app")
    assert [each["fix"] for each in project.json("check app")["findings"]] == ["Link p.o itself."]


def test_a_weak_reference_that_nothing_met_is_no_import(project):
    main = "void hook(void) __attribute__((weak)); int main(void) { if (hook) hook(); }"
    project.write({"m.c": main, "h.c": "void hook(void) {}"})
    project.build("gcc -c m.c h.c", "ar rcs h.a h.o", "gcc m.o h.a -o app")
    answer = project.json("why app hook")
    assert [each["cause"] for each in answer["definitions"]] == ["member-not-loaded"]
    assert "a weak reference to it is null" in answer["notes"][0]


def test_a_vector_is_no_place_for_a_cut(project):
    source = """
        __attribute__((noipa)) void work(void) {}
        void tick(void) { work(); }
        void _start(void) {}
        __attribute__((used, retain, section(".isr_vector"))) void (*const vectors[])(void) = {_start, tick};
    """
    project.write({"a.c": source}).build(
        "gcc -ffunction-sections -nostdlib -static -Wl,--gc-sections a.c -o app"
    )
    cuts = [project.json(f"why app {name}")["definitions"][0]["cut"] for name in ("tick", "work")]
    assert cuts[0] is None and [each["source"] for each in cuts[1]["references"]] == ["tick"]
