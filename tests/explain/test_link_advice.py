"""The cause of a failed or incomplete link is named, and the advice works as it is worded."""

import re

import pytest

from elf_links import ARM, gcc_with
from fixing import edit

MAIN = "int main(void) { return 0; }"


def errors(project, command):
    project.run(["keepmark", "run", "--", "sh", "-c", command], status=None)
    return [each for each in project.json("check app")["findings"] if each["severity"] == "error"]


@pytest.mark.parametrize(
    ("compile_", "holder"),
    [("-c b.cpp", "b.o"), ("-O2 -flto -c b.cpp", "b.o"), ("-shared -fPIC b.cpp -o b.so", "./b.so")],
)
def test_typeinfo_of_a_class_compiled_without_rtti(project, compile_, holder):
    base = "struct B { virtual void f(); };\n"
    project.write(
        {"b.cpp": base + "void B::f() {}", "m.cpp": base + "struct D : B { void f() {} } d;" + MAIN}
    )
    (finding,) = errors(project, f"g++ -fno-rtti {compile_} && g++ m.cpp {holder} -o app")
    assert "`-fno-rtti`" in finding["message"] and "`-frtti`" in finding["fix"]
    assert not errors(project, f"g++ -fno-rtti -frtti {compile_} && g++ m.cpp {holder} -o app")


@pytest.mark.parametrize("linker", ["bfd", "gold"])
def test_a_whole_archive_that_is_never_closed(project, linker):
    project.write({"x.c": "int x;", "m.c": MAIN}).build("gcc -c x.c m.c").run("ar rc libp.a x.o")
    link = f"{gcc_with(linker)} m.o -o app -Wl,--whole-archive libp.a"
    (finding,) = errors(project, link)
    assert not errors(project, f"{link} {re.search('`(.*?)`', finding['fix'])[1]}")


@pytest.mark.parametrize("options", ["-flto", "-s", "-ffunction-sections -Wl,--gc-sections"])
def test_a_hidden_function_that_left_no_trace_in_its_library(project, options):
    project.write({"l.c": "int f(void) { return 0; }", "m.c": "int f(void); int main(void) { return f(); }"})
    library = f"gcc -O2 {options} -fvisibility=hidden -fPIC -shared l.c -o libl.so"
    (finding,) = errors(project, f"{library} && gcc m.c -L. -ll -o app")
    assert finding["fix"].startswith("Export it from libl.so")


@pytest.mark.parametrize(("section", "count"), [(".tab", 1), ("TAB", 1), ("tab2", 0), ("tabs", 0)])
def test_an_entry_that_is_kept_beside_its_table(project, section, count):
    entry = '__attribute__((used, retain, section("%s"))) static const int entry = 1;\n'
    main = "extern const int __start_tab[], __stop_tab[]; int main(void) { return __stop_tab - __start_tab; }"
    project.write({"m.c": entry % "tab" + main, "b.c": entry % section})
    found = errors(project, "gcc m.c b.c -Wl,--gc-sections -o app")
    assert [each["fix"] for each in found] == ['Write `"tab"` at b.c:1.'] * count


def test_a_level_that_the_script_lacks(project):
    script = "SECTIONS { .calls : { first = .; KEEP(*(.call.1)) last = .; } } INSERT AFTER .data;"
    entry = '__attribute__((used, section(".call.%d"))) static int entry%d = 1;\n'
    main = "extern int first[], last[]; int main(void) { return last - first - 2; }"
    project.write({"l.ld": script, "m.c": entry % (1, 1) + entry % (2, 2) + main})
    (finding,) = errors(project, link := "gcc m.c -Wl,-T,l.ld,--gc-sections -o app")
    assert (
        "`KEEP(*(.call.2))` between the table's bounds, just after the rule for `.call.1`" in finding["fix"]
    )
    edit(project, "l.ld", " last", " KEEP(*(.call.2)) last")
    project.build(link).run("./app")


@pytest.mark.parametrize("linkage", ["static", ""])
def test_a_member_that_needs_an_earlier_archive(project, linkage):
    hook = f"void q(void); __attribute__((constructor)) {linkage} void hook(void) {{ q(); }}"
    project.write({"keepmark.toml": 'require = ["hook"]'})
    sources = {
        "p.c": hook,
        "q.c": "void e(void); void q(void) { e(); }",
        "e.c": "void e(void) {}",
        "m.c": MAIN,
    }
    project.write(sources).build("gcc -c p.c q.c e.c m.c").run("ar rc libp.a p.o q.o")
    project.run("ar rc libe.a e.o")
    finding = errors(project, "gcc m.o libe.a libp.a -o app")[0]
    assert "name `libe.a` again after" in finding["fix"]
    fix = project.json("fix --diff app")["fixes"][0]
    words = ["m.o", "libe.a", "libp.a"]
    for change in fix["link"]:
        words[2 if change["replace"] else len(words) :] = change["with"]
    assert not errors(project, f"gcc {' '.join(words)} -o app")
    finding = errors(project, "gcc m.o -Wl,--start-group libe.a libp.a -Wl,--end-group -o app")[0]
    assert "again" not in finding["fix"]


@pytest.mark.parametrize("order", ["liba.a libb.a", "libb.a liba.a"])
def test_archives_that_need_each_other(project, order):
    call = "int {1}(void); int {0}(void) {{ return {1}(); }}".format
    project.write(
        {
            "m.c": call("main", "a"),
            "a.c": call("a", "b"),
            "b.c": call("b", "c"),
            "c.c": "int c(void) { return 0; }",
        }
    )
    project.build("gcc -c m.c a.c b.c c.c").run("ar rc liba.a a.o c.o")
    project.run("ar rc libb.a b.o")
    (finding,) = errors(project, f"gcc m.o {order} -o app")
    opening, closing = re.findall(r"`(\S+-group)`", finding["fix"])
    assert not errors(project, f"gcc m.o {opening} {order} {closing} -o app")


def test_overloads_are_one_choice(project):
    overloads = "int on(int) { return 1; }\nint on(double) { return 0; }\n"
    project.write({"s.cpp": overloads, "t.c": "int on(double); int main(void) { return on(1); }"})
    (finding,) = errors(project, "gcc s.cpp t.c -o app")
    assert "the one overload" in finding["fix"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("int level;", "In h.h, declare it `extern`"),
        ("int level[] = {1};", "In h.h, declare it `extern`"),
        ("int level(void) { return 1; }", "In h.h, make it `static inline`"),
        ("extern int level; struct s { int level; };", "Keep one"),
    ],
)
def test_a_definition_in_a_header(project, text, advice):
    source = '#include "h.h"\n' + "int level = 1;\n" * text.startswith("extern")
    project.write({"h.h": text + "\n", "a.c": source + MAIN, "b.c": source})
    (finding,) = errors(project, "gcc a.c b.c -o app")
    assert finding["fix"].startswith(advice)


@pytest.mark.parametrize("linker", ["bfd", "gold"])
def test_a_variable_that_is_thread_local_on_one_side(project, linker):
    project.write({"t.c": "__thread int v = 1;", "u.c": "extern int v; int main(void) { return v; }"})
    found = errors(project, f"{gcc_with(linker)} u.c t.c -o app")
    assert ["`thread_local`" in each["fix"] for each in found if each["code"] == "link-failed"] == [True]


def test_a_name_that_a_version_script_lists_as_local(project):
    script = "{ global: g; local: f; *; };"
    project.write({"l.c": "int f, g;", "v.map": script, "keepmark.toml": 'exports = ["f"]'})
    (finding,) = errors(project, "gcc -shared -fPIC l.c -Wl,--version-script=v.map -o app")
    assert finding["fix"].startswith("Move `f;` from `local:` to `global:`")


@pytest.mark.parametrize(
    "definition", ["int S::n = 0;", "int S::m() { return 1; }", "template <> int f<int>() { return 1; }"]
)
def test_a_cxx_definition_in_a_header(project, definition):
    header = f"struct S {{ static int n; int m(); }};\ntemplate <class T> int f();\n{definition}\n"
    project.write({"h.h": header, "a.cpp": '#include "h.h"\n' + MAIN, "b.cpp": '#include "h.h"'})
    (finding,) = errors(project, link := "g++ a.cpp b.cpp -o app")
    assert "In h.h, make it `inline`" in finding["fix"]
    edit(project, "h.h", definition, definition.replace("int ", "inline int ", 1))
    project.run(link)


@pytest.mark.parametrize(
    ("section", "marks", "rule", "options"),
    [
        (".tab", "used", "KEEP(*(SORT(.tab.*)))", "-Wl,--gc-sections"),
        (".tab", "used, retain", "KEEP(*(SORT(.tab.*)))", "-Wl,--gc-sections"),
        (".tab", "used", "KEEP(*(SORT(.tab.*)))", ""),
        ("tab.1", "used", "KEEP(*(SORT(.tab.*)))", "-Wl,--gc-sections"),
        (".tab_1", "used", "KEEP(*(.tab.*))", "-Wl,--gc-sections"),
        ("tab", "used", "*(.tab)", "-Wl,--gc-sections"),
    ],
)
def test_an_entry_that_its_tables_rule_just_misses(project, section, marks, rule, options):
    project.write(
        {
            "l.ld": f"SECTIONS {{ .tab : {{ first = .; {rule} last = .; }} }} INSERT AFTER .rodata;",
            "e.c": f'__attribute__(({marks}, section("{section}"))) static const int entry = 1;\n',
            "m.c": "extern const int first[], last[]; int main(void) { return last - first - 1; }",
        }
    )
    link = f"gcc m.c e.c -Wl,-T,l.ld {options} -o app"
    project.run(f"keepmark fix -- {link}", status=1)
    project.run(f"keepmark fix --unsafe -- {link}")
    project.run("./app")


def test_a_cxx_handler_in_an_archive(project):
    start = """
        void Reset_Handler(void) { for (;;); }
        void Default_Handler(void) { for (;;); }
        void SysTick_Handler(void) __attribute__((weak, alias("Default_Handler")));
        __attribute__((used, section(".vectors"))) void (*const vectors[16])(void) = {
            (void (*)(void))0x20001000, Reset_Handler, Default_Handler, Default_Handler,
            [15] = SysTick_Handler};
    """
    script = "ENTRY(Reset_Handler) SECTIONS { .text 0x8000000 : { KEEP(*(.vectors)) *(.text*) } }"
    project.write({"s.c": start, "h.cpp": "void SysTick_Handler() {}", "l.ld": script})
    build = f"{ARM} -fno-exceptions -c s.c h.cpp && ar rc libh.a h.o && {ARM} -nostdlib -Tl.ld s.o -o app"
    (finding,) = errors(project, f"{build} libh.a")
    assert finding["fix"].startswith('Declare it `extern "C"`, and put libh.a between')
    edit(project, "h.cpp", "void", 'extern "C" void')
    assert not errors(project, f"{build} -Wl,--whole-archive libh.a -Wl,--no-whole-archive")


def test_no_spec_file_under_nostdlib(project):
    project.write({"a.c": '#include <unistd.h>\nint main(void) { return write(1, "x", 1); }'})
    finding = errors(project, link := f"{ARM} a.c -nostdlib -e main -lc -lgcc -o app")[0]
    project.run(f"{link} {re.search('`(.*?)`', finding['fix'])[1]}")


def test_a_static_link_takes_no_shared_library(project):
    project.write({"f.c": "int f(void) { return 0; }", "a.c": "int f(void); int main(void) { return f(); }"})
    project.run("gcc -shared -fPIC f.c -o libf.so")
    (finding,) = errors(project, link := "gcc -static a.c -L. -o app")
    assert finding["fix"].startswith("Build or install libf.a")
    project.run("sh -c 'gcc -c f.c && ar rc libf.a f.o'")
    (finding,) = errors(project, link)
    assert "libf.a defines it" in finding["message"] and finding["fix"] == "Link with `-lf`."


@pytest.mark.parametrize("option", ["-fno-pic", "-fPIE", "-fPIC"])
def test_a_member_for_a_shared_library_must_be_pic(project, option):
    hook = "extern int count; __attribute__((constructor)) static void hook(void) { count++; }"
    project.write({"p.c": hook, "l.c": "int count;", "keepmark.toml": 'require = ["hook"]'})
    link = "gcc -shared -fPIC l.c -o app"
    finding = errors(project, f"gcc -g {option} -c p.c && ar rc libp.a p.o && {link} libp.a")[0]
    links = project.run(f"{link} p.o", status=None).returncode == 0
    assert links == (option == "-fPIC") == ("compile p.c with `-fPIC`" not in finding["fix"])
