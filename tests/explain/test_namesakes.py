"""A definition of the wanted name is blamed, and edited, only as far as it is the thing that was wanted."""

import json
import re

import pytest

from elf_links import ARM
from fixing import edit


def fixes(project, command, options=""):
    found = project.run(f"keepmark fix --format json {options} -- sh -c '{command}'", status=None)
    return [(each["state"], each["fix"]) for each in json.loads(found.stdout)["fixes"]]


def errors(project, command):
    project.run(["keepmark", "run", "--", "sh", "-c", command], status=None)
    return [each for each in project.json("check app")["findings"] if each["severity"] == "error"]


def caller(declaration, use):
    return f"{declaration}\nint main(void) {{ return {use}; }}\n"


@pytest.mark.parametrize("lto", ["", "-flto"])
@pytest.mark.parametrize(
    ("declaration", "use", "name", "definition"),
    [
        ("extern int n;", "n", "y.c", "int next(void)\n{\n    static int n = 3;\n    return n++;\n}"),
        ("extern int n;", "n", "y.cpp", "int n(int x) { return x; }"),
        ("int n(void);", "n()", "y.c", "static int n; int y(void) { return n++; }"),
        ("extern char *n;", "*n", "y.c", "static char n[4]; char *y(void) { return n; }"),
        ("int n(int);", "n(1)", "y.c", "static int n(char *p) { return *p; } void *y = n;"),
        ("int n(int, int);", "n(1, 2)", "y.cpp", "int n(const int &s) { return s; }"),
        ("int n(int);", "n(1)", "y.cpp", "int n(int *s) { return *s; }"),
        ("int n(int);", "n(1)", "y.cpp", "struct B { long a[9]; }; int n(B b) { return b.a[8]; }"),
        ("", "n(1)", "y.cpp", "int n(int &s) { return s; }"),
        ("", "({ extern int n; n; })", "y.c", "static int n(void) { return 0; } void *y = n;"),
        ("int n(void);", "n()", "y.cpp", "double n() { return 0; }"),
    ],
)
def test_another_thing_of_that_name_is_never_edited(project, lto, declaration, use, name, definition):
    project.write({"a.h": declaration, "a.c": caller('#include "a.h"', use), name: definition})
    [(state, _)] = fixes(project, f"gcc -std=gnu89 {lto} a.c {name} -o app", "--unsafe")
    assert (state, (project.path / name).read_text()) == ("manual", definition)


@pytest.mark.parametrize(
    ("declaration", "definition", "state"),
    [
        ("int n(const char *, unsigned);", "int n(const char text[], unsigned size) { return 0; }", "mended"),
        ("int n();", "int n(char *, int) { return 0; }", "unsafe"),
        ("typedef int T; int n(char *, T);", "int n(char *, int) { return 0; }", "unsafe"),
        ("#define D(x) int x(char *, int)\nD(n);", "int n(char *, int) { return 0; }", "unsafe"),
    ],
)
def test_extern_c_is_safe_where_the_types_are_seen_to_agree(project, declaration, definition, state):
    project.write({"a.c": caller(declaration, 'n("", 0)'), "y.cpp": definition})
    assert fixes(project, "gcc a.c y.cpp -o app") == [(state, 'Declare it `extern "C"`.')]


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("y.cpp", "static int n() { return 0; }\nint y() { return n(); }\n"),
        (
            "y.c",
            "static int n(void) { return 0; }\nint y(void)\n{\n    static int n = 1;\n    return n++;\n}\n",
        ),
    ],
)
def test_static_comes_off_the_definition_alone(project, name, definition):
    project.write({"a.c": caller("int n(void);", "n()"), name: definition})
    assert fixes(project, f"gcc a.c {name} -o app", "--unsafe")[0][0] == "mended"
    assert (project.path / name).read_text().count("static") == definition.count("static") - 1
    project.run("./app")


def test_a_static_inline_function(project):
    definition = "static inline int n(void) { return 0; } int y(void) { return n(); }"
    project.write({"a.c": caller("int n(void);", "n()"), "y.c": definition})
    assert fixes(project, "gcc a.c y.c -o app") == [("manual", "Remove `static` and `inline`.")]


def test_a_static_function_of_a_header(project):
    project.write({"a.c": caller("int n(void);", "n()"), "y.c": '#include "n.h"\nvoid *y = n;'})
    project.write({"n.h": "static inline int n(void) { return 0; }"})
    assert fixes(project, "gcc a.c y.c -o app")[0][1].startswith("Include n.h")


def test_a_c_file_that_was_compiled_as_cxx_stays_c(project):
    project.write({"a.c": caller("int n(void);", "n()"), "y.c": "int n(void) { return 0; }\n"})
    assert fixes(project, "g++ -c y.c && gcc a.c y.o -o app")[0][0] == "mended"
    project.run("gcc a.c y.c -o app")


def test_cxx_linkage_in_an_archive_that_comes_too_early(project):
    project.write({"a.c": caller("int n(void);", "n()"), "y.cpp": "int n() { return 0; }"})
    (finding,) = errors(project, "gcc -c a.c y.cpp && ar rc liby.a y.o && gcc liby.a a.o -o app")
    assert finding["fix"].startswith('Declare it `extern "C"`, and put the archive after')


def test_the_projects_system_call_comes_before_the_stub(project):
    main = '#include <unistd.h>\nint main(void) { return write(1, "", 0); }'
    project.write({"a.c": main, "y.cpp": "int _write(int, char *, int n) { return n; }"})
    found = errors(project, f"{ARM} -fno-exceptions a.c y.cpp -nostartfiles -e main -o app")
    assert next(each for each in found if each["name"] == "_write")["fix"].startswith(
        'Declare it `extern "C"`'
    )


@pytest.mark.parametrize("other", ["y.cpp", "liby.so"])
def test_a_namesake_of_a_standard_function_does_not_hide_its_library(project, other):
    project.write(
        {
            "a.c": caller("#include <math.h>\nvolatile double x;", "cbrt(x)"),
            "y.cpp": "struct V {}; V cbrt(V v) { return v; }",
            "y.c": "static int cbrt(void) { return 0; } int y(void) { return cbrt(); }",
        }
    )
    (finding,) = errors(project, f"gcc -w -shared -fPIC y.c -o liby.so && gcc a.c ./{other} -o app")
    assert finding["fix"] == "Link with `-lm`."


def test_an_unexported_definition_comes_before_another_librarys(project):
    project.write({"a.c": caller("int n(void);", "n()"), "y.c": "int n(void) { return 0; }"})
    project.run("gcc -shared -fPIC y.c -o libother.so")
    project.run("gcc -shared -fPIC -fvisibility=hidden y.c -o liby.so")
    (finding,) = errors(project, "gcc a.c -L. -ly -o app")
    assert re.match("Export it from liby.so.*`-lother` if", finding["fix"])


@pytest.mark.parametrize(
    ("link", "advice"), [("liby.a a.o", "Name liby.a after"), ("a.o ./liby.so", "Declare it with default")]
)
def test_a_hidden_name_that_stops_the_linker(project, link, advice):
    hidden = '__attribute__((visibility("hidden"))) int n(void);'
    project.write({"a.c": caller(hidden, "n()"), "y.c": "int n(void) { return 0; }"})
    project.build("gcc -fPIC -c a.c y.c", "gcc -shared y.o -o liby.so").run("ar rc liby.a y.o")
    (finding,) = errors(project, f"gcc {link} -o app")
    assert finding["fix"].startswith(advice)


@pytest.mark.parametrize(
    ("declaration", "use", "other", "advice"),
    [
        ("struct S { int m() { return 0; } static int n; };", "S::n", "", "Define `S::n` in one"),
        ("struct S { int n(); };", "S().n()", "inline int S::n() { return 0; }", "Remove `inline`"),
        ("int n();", "n()", "inline int n() { return 0; }", "Remove `inline`"),
        ("int __real_n();", "__real_n()", 'extern "C" int n() { return 0; }', 'Declare it `extern "C"`, and'),
    ],
)
def test_what_only_the_cxx_source_shows(project, declaration, use, other, advice):
    project.write({"a.cpp": caller(declaration, use), "y.cpp": f"{declaration}\n{other}"})
    (finding,) = errors(project, "g++ a.cpp y.cpp -o app")
    assert finding["fix"].startswith(advice)


def test_a_rust_function_that_is_mangled(project):
    manifest = '[package]\nname = "y"\nversion = "0.1.0"\n[lib]\ncrate-type = ["staticlib"]'
    source = 'pub extern "C" fn n() -> i32 { 0 }'
    project.write({"a.c": caller("int n(void);", "n()"), "Cargo.toml": manifest, "src/lib.rs": source})
    (finding,) = errors(project, build := "cargo build -q --offline && gcc a.c target/debug/liby.a -o app")
    assert finding["fix"].startswith("Add `#[no_mangle]`")
    edit(project, "src/lib.rs", "pub", "#[no_mangle] pub")
    assert not errors(project, build)


def test_what_the_start_files_would_define(project):
    project.write({"a.c": "void __libc_init_array(void); void _start(void) { __libc_init_array(); }\n"})
    (finding,) = errors(project, link := f"{ARM} a.c -nostartfiles -o app")
    edit(project, "a.c", "\n", re.search("`(.*?)`", finding["fix"])[1])
    project.run(link)


@pytest.mark.parametrize("options", ["", "-ffunction-sections -Wl,--gc-sections"])
def test_a_stub_that_took_the_place_of_the_projects_system_call(project, options):
    main = '#include <unistd.h>\nint main(void) { return write(1, "", 0); }'
    project.write({"a.c": main, "y.cpp": "int _write(int, char *, int n) { return n; }"})
    link = f"{ARM} {options} -fno-exceptions a.c y.cpp --specs=nosys.specs -o app"
    assert fixes(project, link, "--unsafe") == [("mended", 'Declare it `extern "C"`.')]
