"""Initialisers, shared libraries and crates that would have registered themselves."""

import pytest
from fixes import with_options

from elf_links import SPLIT

HEADER = """
    struct Test { explicit Test(void (*body)()); };
    struct Colour { explicit Colour(int shade); int value; };
    struct Case { virtual void run() = 0; };
    int count_tests(), add_case(Case *(*make)());
    inline int &plugins() { static int count; return count; }
"""
FILES = {
    "harness.h": HEADER,
    "harness.cpp": """
        static int &tests() { static int count; return count; }
        Test::Test(void (*)()) { tests()++; }
        int add_case(Case *(*)()) { return tests()++; }
        int count_tests() { return tests() + plugins(); }
    """,
    "main.cpp": "int main(int count, char **) { return !count_tests() + Colour(count).value; }",
    "colour.cpp": "Colour::Colour(int shade) : value(shade / 2) {}",
    "plain.cpp": "static void body() {} static Test parses(body);",
    "fixture.cpp": """
        struct Reads : Case { void run() override; static int number; };
        int Reads::number = add_case([]() -> Case * { return new Reads; });
        void Reads::run() {}
    """,
    "helped.cpp": """
        int helper() { return 0; }
        #define CASE(N) struct N : Case { void run() override; }; void N::run() { plugins() += helper(); } \\
            static int number##N = add_case([]() -> Case * { return new N; });
        CASE(First) CASE(Second)
    """,
    "inline.cpp": "static int plugin = plugins()++;",
    "mixed.cpp": "static void body() {} static Test beside(body); int offered() { return 1; }",
    "constant.cpp": "extern const Colour red; const Colour red(2);",
    "stream.cpp": "#include <iostream>\nstatic int n() { return count_tests(); } int seen() { return n(); }",
    "own.cpp": '#include <iostream>\nstatic std::string name("x"); int length() { return name.size(); }',
}
MEMBERS = "plain fixture helped inline mixed constant stream own"


def severities(project, image="app"):
    return {each["file"]: each["severity"] for each in project.json(f"check {image}")["findings"]}


def build_archive(project, compiler, archiver="ar"):
    sources = " ".join(name for name in FILES if name.endswith(".cpp"))
    project.write(FILES).build(f"{compiler} -include harness.h -c {sources}")
    return project.run(f"{archiver} rcs libtests.a {MEMBERS.replace(' ', '.o ')}.o")


@pytest.mark.parametrize(
    "compiler",
    ["g++ -O0", f"g++ -O2 {SPLIT} -Wl,--gc-sections", "clang++-22 -O1 -w", "x86_64-w64-mingw32-g++ -O1"],
)
def test_an_initialiser_matters_if_it_reaches_the_programs_state(project, compiler):
    build_archive(project, compiler)
    project.build(f"{compiler} main.o harness.o colour.o libtests.a -o app.exe")
    expected = dict.fromkeys(["plain.cpp", "fixture.cpp", "helped.cpp", "inline.cpp"], "error") | {
        "mixed.cpp": "note"
    }
    assert severities(project, "app.exe") == expected
    names = {each["name"] for each in project.json("check app.exe")["findings"]}
    assert "Reads::number" in names
    whole = "-Wl,--whole-archive libtests.a -Wl,--no-whole-archive"
    assert (
        severities(project.build(f"{compiler} main.o harness.o colour.o {whole} -o app.exe"), "app.exe") == {}
    )


@pytest.mark.parametrize(
    ("compiler", "archiver"),
    [("g++ -O2 -flto", "gcc-ar"), ("clang++-22 -O2 -w -flto -fuse-ld=lld", "llvm-ar-22")],
)
def test_initialisers_before_lto(project, compiler, archiver):
    build_archive(project, compiler, archiver)
    found = severities(project.build(f"{compiler} main.o harness.o colour.o libtests.a -o app"))
    errors = {file for file, severity in found.items() if severity == "error"}
    assert {"plain.cpp", "fixture.cpp"} <= errors <= {"plain.cpp", "fixture.cpp", "inline.cpp"}


def test_a_prebuilt_archive_counts(project):
    project.write(FILES).run("g++ -O1 -include harness.h -c plain.cpp")
    project.run("ar rcs libvendor.a plain.o")
    project.run("rm plain.cpp plain.o")
    project.build("g++ -include harness.h main.cpp harness.cpp colour.cpp libvendor.a -o app")
    (finding,) = project.json("check app")["findings"]
    assert (finding["name"], finding["code"], finding["severity"]) == ("parses", "member-not-loaded", "error")


CMAKE = """
    cmake_minimum_required(VERSION 3.24)
    project(p CXX)
    add_compile_options(-include ${CMAKE_SOURCE_DIR}/harness.h)
    add_library(tests STATIC plain.cpp)
    add_executable(app main.cpp harness.cpp colour.cpp)
    target_link_libraries(app %s)
"""
MESON = """
    project('p', 'cpp')
    add_project_arguments('-include', meson.current_source_dir() / 'harness.h', language: 'cpp')
    executable('app', 'main.cpp', 'harness.cpp', 'colour.cpp', %s static_library('tests', 'plain.cpp'))
"""


@pytest.mark.parametrize(
    ("file", "text", "configure", "broken", "mended"),
    [
        ("CMakeLists.txt", CMAKE, "cmake -GNinja -B out", "tests", "$<LINK_LIBRARY:WHOLE_ARCHIVE,tests>"),
        ("meson.build", MESON, "meson setup out", "link_with:", "link_whole:"),
    ],
    ids=["cmake", "meson"],
)
def test_the_fix_is_in_the_words_of_the_build_system(project, file, text, configure, broken, mended):
    project.write(FILES | {file: text % broken}).run(configure)
    (finding,) = project.build("ninja -C out").json("check out/app")["findings"]
    assert f"`{mended}`" in finding["fix"]
    project.write({file: text % mended}).build("ninja -C out").run("keepmark check out/app")
    project.run("out/app")


def test_a_constructor_that_only_prepares_its_member_is_harmless(project):
    constructor = "__attribute__((constructor)) static void %s(void) { %s; }"
    files = {
        "main.c": "int level; int main(void) { return level; }",
        "table.c": "static volatile int table; int look_up(void) { return table; }"
        + constructor % ("fill", "table = 1"),
        "raise.c": "extern int level;" + constructor % ("raise_level", "level++"),
        "banner.c": "int puts(const char *);" + constructor % ("greet", 'puts("")'),
    }
    project.write(files).build(f"gcc -O1 -c {' '.join(files)}").run("ar rcs lib.a table.o raise.o banner.o")
    assert severities(project.build("gcc main.o lib.a -o app")) == {"raise.c": "error", "banner.c": "error"}


def test_as_needed_drops_a_library_of_initialisers(project):
    shared = "g++ -O1 -include harness.h -fPIC -shared"
    project.write(FILES).run(f"{shared} harness.cpp colour.cpp -o libharness.so")
    for name in ("fixture", "mixed", "own"):
        project.run(f"{shared} {name}.cpp -L. -lharness -o lib{name}.so")
    link = (
        "g++ -include harness.h main.cpp -L. -Wl,-rpath,. -Wl,--as-needed %s -lmixed -lown -lharness -o app"
    )
    assert severities(project.build(link % "-lfixture")) == {
        "./libfixture.so": "error",
        "./libmixed.so": "note",
    }
    project.build(link % "-Wl,--push-state,--no-as-needed -lfixture -Wl,--pop-state").run("./app")
    assert severities(project) == {"./libmixed.so": "note"}


@pytest.mark.parametrize("profile", ["debug", "release"])
def test_a_crate_that_no_source_names(project, profile):
    entry = '#[used] #[link_section = "ids"] static %s: u32 = 1;'
    package = '[package]\nname = "%s"\nversion = "0.1.0"\nedition = "2021"\n'
    main = """
        extern "C" { static __start_ids: u32; static __stop_ids: u32; }
        fn main() { assert_eq!(&raw const __stop_ids as usize - &raw const __start_ids as usize, 8); }
    """
    project.write(
        {
            "Cargo.toml": package % "app" + '[dependencies]\ngreeter.path = "greeter"\nidle.path = "idle"',
            "src/main.rs": entry % "HELP" + main,
            "greeter/Cargo.toml": package % "greeter",
            "greeter/src/lib.rs": entry % "GREET",
            "idle/Cargo.toml": package % "idle",
            "idle/src/lib.rs": "pub static IDLE: u32 = 1;",
        }
    )
    build, image = f"cargo build -q --offline {'--release' * (profile == 'release')}", f"target/{profile}/app"
    (finding,) = project.build(build).json(f"check {image}")["findings"]
    assert (finding["code"], finding["severity"], finding["name"]) == (
        "crate-not-linked",
        "error",
        "greeter::GREET",
    )
    assert "`use greeter as _;`" in finding["fix"]
    project.write({"src/main.rs": "use greeter as _;" + entry % "HELP" + main}).build(build).run(image)
    assert severities(project, image) == {}


@pytest.mark.parametrize("lto", ["false", "true"])
def test_a_crate_that_a_library_does_not_name(project, lto):
    package = '[package]\nname = "%s"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\n'
    main = """
        #[used] #[link_section = "ids"] static HELP: u32 = 1;
        extern "C" { static __start_ids: u32; static __stop_ids: u32; }
        fn main() {
            mid::run();
            assert_eq!(&raw const __stop_ids as usize - &raw const __start_ids as usize, 8);
        }
    """
    project.write(
        {
            "Cargo.toml": package % "app" + f'mid.path = "mid"\n[profile.dev]\nlto = {lto}',
            "src/main.rs": main,
            "mid/Cargo.toml": package % "mid" + 'plug.path = "../plug"',
            "mid/src/lib.rs": "pub fn run() {}\n",
            "plug/Cargo.toml": package % "plug",
            "plug/src/lib.rs": '#[used] #[link_section = "ids"] static GREET: u32 = 1;',
        }
    )
    assert "1 mended" in project.run("keepmark fix -- cargo build -q --offline").stdout
    assert "use plug as _;" in (project.path / "mid/src/lib.rs").read_text()
    project.run("target/debug/app")
    project.write({"plug/src/lib.rs": ""})
    assert "plug/src/lib.rs" in project.run("keepmark check target/debug/app", status=1).stdout


@pytest.mark.parametrize("lto", ["", "-flto"])
def test_a_weak_helper_that_the_program_has_too_is_no_offer(project, lto):
    header = "extern int tests; __attribute__((weak)) int count(void) { return tests; }\n"
    files = {
        "t.c": header + "__attribute__((constructor)) static void add(void) { tests++; }",
        "m.c": header + "int tests; int main(void) { return !tests; }",
    }
    project.write(files).build(f"gcc -O2 {lto} -c t.c m.c").run("gcc-ar rcs libt.a t.o")
    assert severities(project.build(f"gcc {lto} m.o libt.a -o app")) == {"t.c": "error"}


@pytest.mark.parametrize("lto", ["", "-flto"])
def test_a_member_whose_object_is_also_linked_by_itself(project, lto):
    files = {
        "p.c": "extern int tests; __attribute__((constructor)) static void add(void) { tests++; }",
        "q.cpp": 'extern "C" int tests; static int added = ++tests;',
        "m.c": "int tests; int main(void) { return tests != 2; }",
    }
    project.write(files).build(f"gcc {lto} -c p.c q.cpp m.c").run("gcc-ar rcs lib.a p.o q.o")
    assert list(severities(project.build(f"gcc {lto} m.o p.o lib.a -o app")).values()) == ["error"]
    assert severities(project.build(f"gcc {lto} m.o p.o q.o lib.a -o app")) == {}
    project.run("./app")


READER = """
    extern const long __start_tab[] __attribute__((weak)), __stop_tab[] __attribute__((weak));
    int main(void) { return __stop_tab - __start_tab; }
"""


@pytest.mark.parametrize("label", ["", "entry:"])
def test_an_entry_in_assembly_with_no_symbol_of_its_own(project, label):
    project.write({"a.S": f'.section tab,"a"\n{label} .quad 1\n', "m.c": READER}).build("gcc -c a.S m.c")
    project.run("ar rcs lib.a a.o")
    for link in ("gcc m.o lib.a", "clang-22 -fuse-ld=lld -Wl,--gc-sections m.o a.o"):
        assert list(severities(project.build(f"{link} -o app")).values()) == ["error"]
        project.run("./app", status=0)
    assert severities(project.build("gcc m.o a.o lib.a -o app")) == {}


def test_an_entry_whose_section_gcc_ignores(project):
    entry = """
        template <int N> struct E { __attribute__((used, section("tab"))) static inline const long v = N; };
        template struct E<1>;
    """
    project.write({"e.cpp": entry, "m.c": READER}).build("gcc -std=c++17 -c e.cpp", "gcc m.c e.o -o app")
    assert list(severities(project).values()) == ["error"]


@pytest.mark.parametrize("compiler", ["clang-22", "g++"])
def test_a_used_static_in_a_headers_function_that_is_not_called(project, compiler):
    header = 'static inline void log(void) { __attribute__((used, section("tab"))) static const long a = 1; }'
    project.write({"log.h": header.replace("log", "say"), "m.c": '#include "log.h"\n' + READER})
    assert severities(project.build(f"{compiler} -O2 m.c -o app")) == {}


TWINS = {
    "p.c": "extern int tests; __attribute__((constructor)) static void add(void) { tests++; }",
    "q.cpp": 'extern "C" int tests; static int added = ++tests;',
    "x.c": "int tests; int count(void) { return tests; }",
    "m.c": "int count(void); int main(void) { return count() != 2; }",
}


@pytest.mark.parametrize(
    ("options", "watched"), [("", True), ("", False), ("-O2 -flto", True), ("-O2 -s", True)]
)
def test_a_member_whose_twin_is_in_a_loaded_shared_library(project, options, watched):
    project.write(TWINS).build(f"gcc -fPIC {options} -c {' '.join(TWINS)}").run("gcc-ar rcs lib.a p.o q.o")
    for objects, lost in (("p.o x.o", {"q.cpp": "error"}), ("p.o q.o x.o", {})):
        project.run("keepmark run -- " * watched + f"gcc -shared {options} {objects} -o libs.so")
        assert severities(project.build(f"gcc {options} m.o -L. -ls lib.a -Wl,-rpath,. -o app")) == lost
        project.run("./app", status=len(lost))


def test_a_twin_cannot_fill_the_programs_own_table_or_hidden_state(project):
    entry = '__attribute__((used, section("tab"))) static const long entry = 1;'
    project.write(TWINS | {"e.c": entry, "r.c": READER})
    project.build("gcc -fPIC -fvisibility=hidden -c p.c x.c e.c r.c", "gcc -shared p.o x.o e.o -o libs.so")
    project.run("ar rcs lib.a p.o e.o")
    project.build("gcc r.o x.o -L. -Wl,--no-as-needed -ls lib.a -o app")
    assert severities(project) == {"p.c": "error", "e.c": "error"}


def test_a_dropped_library_whose_objects_are_in_the_program(project):
    project.write(TWINS).build(f"gcc -fPIC -c {' '.join(TWINS)}", "gcc -shared p.o q.o -o libs.so")
    link = "gcc m.o x.o p.o %s -L. -Wl,--as-needed -ls -o app"
    assert severities(project.build(link % "")) == {"./libs.so": "error"}
    assert severities(project.build(link % "q.o")) == {}


@pytest.mark.parametrize("compiler", ["g++ -O0", "g++ -O2 -flto", "clang++-22 -O2", "g++ -isystem ."])
def test_a_member_that_only_includes_what_the_program_does(project, compiler):
    header = """
        int enter(const char *);
        static const int reset = enter("");
        #ifdef WITH_SELF_TEST
        static const int self_test = enter("self");
        #endif
    """
    members = {
        "idle.cpp": "#include <t.h>\nnamespace n {\n#ifdef _WIN32\n#define L\nint a = enter(0);\n#endif\n}",
        "types.cpp": "#include <t.h>\ntypedef int T; struct S { int a; }; static inline void f() {}",
        "test.cpp": '#include <t.h>\nstatic const int one = enter("one");',
        "unity.cpp": '#include "test.cpp"',
        "switch.cpp": "#define WITH_SELF_TEST\n#include <t.h>",
    }
    main = "#include <t.h>\nint n; int enter(const char *) { return n++; } int main() { return n; }"
    project.write(members | {"t.h": header, "m.cpp": main})
    project.build(f"{compiler} -I. -c m.cpp {' '.join(members)}")
    project.run("gcc-ar rcs lib.a idle.o types.o test.o unity.o switch.o")
    found = severities(project.build(f"{compiler} m.o lib.a -o app"))
    assert found == dict.fromkeys(["test.cpp", "unity.cpp", "switch.cpp"], "error")


@pytest.mark.parametrize(("compiler", "is_read"), [("arm-none-eabi-gcc", True), ("avr-gcc", False)])
def test_data_for_a_debugger_that_lacks_the_processor(project, compiler, is_read):
    source = '__attribute__((used, section(".openocd"))) const char max_threads = 4; void start(void) {}'
    project.write({"a.c": source}).build(f"{compiler} -nostdlib -Wl,--gc-sections,-e,start a.c -o app")
    assert severities(project) == ({"a.c": "error"} if is_read else {})


POOL = """
    static char pool[1 << 20]; static __SIZE_TYPE__ used;
    void *malloc(__SIZE_TYPE__ size) { used += (size + 15) & -16; return pool + sizeof pool - used; }
    void free(void *at) {}
"""
IS_POOLED = '#include <string.h>\nextern char end; int main(void) { return strdup("a") > &end; }'
NEW = """
    static char pool[1 << 20];
    void *operator new(__SIZE_TYPE__) { return pool; }
    void operator delete(void *) noexcept {}
    void operator delete(void *, __SIZE_TYPE__) noexcept {}
"""
IS_NEW_POOLED = 'extern "C" char end; int main() { return new char > &end; }'


@pytest.mark.parametrize(
    ("suffix", "member", "main", "link"),
    [
        ("c", POOL, IS_POOLED, "gcc m.o lib.a"),
        ("c", POOL, IS_POOLED, "gcc -fuse-ld=gold m.o lib.a"),
        ("cpp", NEW, IS_NEW_POOLED, "g++ lib.a m.o"),
        ("cpp", NEW, IS_NEW_POOLED, "g++ -static-libstdc++ lib.a m.o"),
    ],
    ids=["malloc", "gold", "new", "static new"],
)
def test_an_allocator_that_was_not_loaded(project, suffix, member, main, link):
    project.write({f"a.{suffix}": member, f"m.{suffix}": main}).build(f"gcc -c a.{suffix} m.{suffix}")
    project.run("ar rcs lib.a a.o")
    assert severities(project.build(f"{link} -o app")) == {f"a.{suffix}": "error"}
    project.run("./app", status=1)
    (fix,) = project.json("fix app --diff")["fixes"]
    assert severities(project.build(f"{link} {fix['link'][0]['with'][0]} -o app")) == {}
    project.run("./app")


@pytest.mark.parametrize(
    ("member", "main", "options", "expected"),
    [
        (POOL + "int in_use(void) { return used; }", IS_POOLED, "", ["note"]),
        (POOL, "int main(void) { return 0; }", "", []),
        (POOL, IS_POOLED, "-fsanitize=address", []),
        (POOL, IS_POOLED, "-shared", []),
        (POOL, POOL + IS_POOLED, "", []),
    ],
    ids=["offers more", "no heap", "sanitizer", "library", "replaced already"],
)
def test_an_allocator_that_may_not_be_wanted(project, member, main, options, expected):
    project.write({"a.c": member, "m.c": main}).build("gcc -fPIC -c a.c m.c").run("ar rcs lib.a a.o")
    assert list(severities(project.build(f"gcc {options} m.o lib.a -o app")).values()) == expected


@pytest.mark.parametrize("member", ["int _write(void) { return 0; }", "void *_sbrk(void) { return 0; }"])
def test_a_system_call_that_lost_to_a_stub(project, member):
    project.write({"a.c": member, "m.c": 'int puts(const char *); int main(void) { puts(""); }'})
    project.build("arm-none-eabi-gcc -c a.c m.c").run("ar rcs lib.a a.o")
    link = "arm-none-eabi-gcc --specs=nosys.specs m.o lib.a -o app"
    assert severities(project.build(link)) == {"a.c": "error"}
    (fix,) = project.json("fix app --diff")["fixes"]
    assert severities(project.build(f"{link} {fix['link'][0]['with'][0]}")) == {}


HOOK = "extern int n; int handle; __attribute__((constructor)) static void add(void) { n += %s; }"
COUNTS = "int n; int main(void) { return n != 1; }"


def archived(project, members, main, link="gcc m.o lib.a"):
    suffix = next(iter(members)).partition(".")[2]
    project.write(members | {f"m.{suffix}": main}).build(f"gcc -w -c m.{suffix} {' '.join(members)}")
    project.run(["ar", "rcs", "lib.a", *(each.partition(".")[0] + ".o" for each in members)])
    return project.run(f"keepmark run -- {link} -o app", status=None)


@pytest.mark.parametrize(
    ("members", "main", "link", "advice"),
    [
        ({"p.c": HOOK % "ext()"}, COUNTS, "m.o lib.a", "supply `ext`"),
        ({"p.c": HOOK % "q()", "q.c": "int q() { return ext(); }"}, COUNTS, "m.o lib.a", "supply `ext`"),
        ({"p.c": HOOK % "q()", "q.c": "int v = 1; int q() {}"}, COUNTS + "int v;", "m.o lib.a", "one `v`"),
        ({"p.c": "int f() { return ext(); }"}, "int main() { f(); }", "lib.a m.o", "supply `ext`"),
    ],
    ids=["undefined", "undefined further on", "duplicate further on", "failed link"],
)
def test_advice_to_load_a_member_says_what_would_then_fail(project, members, main, link, advice):
    archived(project, members, main, f"gcc {link}")
    (fix,) = project.json("fix app --diff --strict")["fixes"]
    assert advice in fix["fix"] and (fix["state"], fix["link"]) == ("manual", [])


@pytest.mark.parametrize(
    ("members", "main", "link"),
    [
        ({"p.c": "double cos(double);" + HOOK % "cos(handle)"}, COUNTS, "gcc m.o -Wl,--as-needed -lm lib.a"),
        ({"p.c": (HOOK % 1).replace("int handle;", "")}, COUNTS, "gcc m.o -Xlinker lib.a"),
        ({"p.c": "int n = 1;"}, "__attribute__((weak)) " + COUNTS, "gcc m.o lib.a"),
        (
            {"p.cpp": "int f() { return 0; }"},
            "[[gnu::weak]] int f() { return 1; } int main() { return f(); }",
            "g++ m.o lib.a",
        ),
        (
            {"p.c": "int f() { return 0; }"},
            "__attribute__((weak)) int f(); int main() { return !f; }",
            "gcc m.o lib.a",
        ),
    ],
    ids=["dropped library", "-Xlinker", "weak variable", "weak C++ function", "weak reference"],
)
def test_advice_to_load_a_member_works(project, members, main, link):
    archived(project, members, main, link)
    project.run("./app", status=1)
    (words,) = with_options([link.split()], project.json("fix app --diff --strict")["fixes"])
    assert severities(project.build(f"{' '.join(words)} -o app")) == {}
    project.run("./app")


def test_an_archive_with_a_start_file_of_its_own_is_not_to_be_loaded_whole(project):
    archived(project, {"p.c": (HOOK % 1).replace("int handle;", ""), "q.c": "void _start() {}"}, COUNTS)
    assert [each["fix"] for each in project.json("check app")["findings"]] == ["Link p.o itself."]


def test_the_entry_of_a_back_end_that_was_not_chosen(project):
    member = '__attribute__((used, section("tab"))) static const long entry = 1; void open_port() {}'
    archived(project, {"a.c": member, "b.c": member}, "void open_port(); void *port = open_port;" + READER)
    assert severities(project) == {"b.c": "note"}


def test_a_member_that_a_unity_build_includes(project):
    archived(project, {"p.c": HOOK % "1 + handle"}, '#include "p.c"\n' + COUNTS).check_returncode()
    assert severities(project) == {}


def test_a_prebuilt_member_that_two_archives_have(project):
    project.write({"q.cpp": "extern int n; static int added = ++n;", "m.c": COUNTS}).run("g++ -c q.cpp")
    for command in ("ar rcs one.a q.o", "ar rcs two.a q.o", "rm q.cpp q.o"):
        project.run(command)
    project.build("gcc m.c -Wl,--whole-archive one.a -Wl,--no-whole-archive two.a -o app").run("./app")
    assert severities(project) == {}


def test_an_explicit_instantiation_is_an_offer(project):
    source = (
        "extern int n; static int id = ++n; template <class T> T f(T) { return id; } template int f(int);"
    )
    archived(project, {"p.cpp": source}, COUNTS)
    assert severities(project) == {"p.cpp": "note"}


def test_the_constructor_of_an_optional_part(project):
    member = HOOK % "handle" + "int part() { return handle; }"
    archived(
        project, {"p.c": member}, "__attribute__((weak)) int part(); int n; int main() { return !part; }"
    )
    assert severities(project) == {"p.c": "note"}


def test_a_name_that_a_shared_library_has_loads_no_member(project):
    project.write({"s.c": "int handle;"}).run("gcc -shared -fPIC s.c -o libs.so")
    link = "gcc m.o -L. -Wl,-rpath,.,--no-as-needed -ls lib.a"
    archived(project, {"p.c": HOOK % "1 + handle"}, COUNTS, link)
    (words,) = with_options([link.split()], project.json("fix app --diff")["fixes"])
    project.build(f"{' '.join(words)} -o app").run("./app")


def test_advice_for_two_members_holds_together(project):
    members = {f"{name}.c": f"int {name};" + HOOK % f"handle + {name}" for name in "pq"}
    archived(project, members, COUNTS)
    first, second = project.json("fix app --diff")["fixes"]
    assert first["link"] and not second["link"] and "only one `handle`" in second["fix"]


def test_advice_for_two_archives_holds_together(project):
    hook = (HOOK % 1).replace("int handle;", "")
    project.write({"p.c": hook, "q.c": hook, "u.c": "void util() {}", "m.c": COUNTS})
    project.build("gcc -c p.c q.c u.c m.c", "ar rcs one.a p.o u.o", "ar rcs two.a p.o q.o u.o")
    findings = project.build("gcc m.o one.a two.a -o app").json("check app")["findings"]
    assert [each["fix"] for each in findings] == ["Link p.o itself.", "Link q.o itself."]
