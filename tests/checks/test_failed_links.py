import re

import pytest

from boards import LLD, SCRIPT, STARTUP
from elf_links import ARM, LINKERS, SPLIT, START, compile_plainly, fate, gcc_with, ld

TABLES = """
    const char font[%d] = {1, 2}, logo[3000] = {1, 3}, digits[2000] = {1, 4};
    __attribute__((noinline)) int draw(int at) { return font[at]; }
    __attribute__((noinline)) int greet(int at) { return logo[at]; }
    __attribute__((noinline)) int show(int at) { return digits[at]; }
"""
USES = "+ (count = draw(seed) + greet(seed) + show(seed))"
LLD_14 = LLD.replace("-22", "-14")


def fail(project, command):
    """The findings of a link that fails, just as it does without keepmark."""
    plain = project.run(command, status=None)
    files = set(project.path.iterdir())
    watched = project.run(f"keepmark run -- {command}", status=plain.returncode)
    temporary = re.compile(r"/tmp/\S+")
    assert plain.returncode and temporary.sub("", watched.stderr) == temporary.sub("", plain.stderr)
    assert {path for path in project.path.iterdir() if path.suffix != ".keepmark"} <= files
    report = project.json("check app")
    assert report["evidence"] == "failed-link"
    errors = [each for each in report["findings"] if each["severity"] == "error"]
    return {(each["code"], each["name"]): each for each in errors}, plain.stderr


def firmware(project, driver, font, flash, uses=USES):
    script = SCRIPT.replace("len = 64K", f"len = {flash}\n CONFIG : org = 0x8000000 + {flash}, len = 1K")
    source = STARTUP.replace("/* definitions */", TABLES % font).replace("/* uses */", uses)
    project.write({"board.ld": script, "fw.c": source})
    return f"{driver} -w -Os {SPLIT} fw.c -T board.ld -nostdlib -Wl,--gc-sections -o app"


@pytest.mark.parametrize("driver", [ARM, f"{ARM} -flto", f"{LLD} -flto", LLD_14])
def test_an_overflow_and_what_grew(project, driver):
    project.build(firmware(project, driver, 100, "8K"))
    for _ in range(1 + (driver == ARM)):  # a second failure does not replace the last good record
        errors, messages = fail(project, firmware(project, driver, 4000, "8K"))
    (overflow,) = errors.values()
    excess = max(map(int, re.findall(r"overflowed by (\d+)", messages)))
    assert (overflow["code"], overflow["file"], overflow["line"]) == ("region-overflow", "board.ld", 3)
    assert f"FLASH overflowed by {excess:,} bytes" in overflow["message"]
    assert "`font` 4,000" in overflow["message"] and "it grew by 3,9" in overflow["message"]
    assert re.match(r"Remove the reference from `\w+` [^;]* to `(digits|show)`", overflow["fix"])
    sizes = project.json("size app --region FLASH")
    assert sizes["regions"][0]["used"] == 8192 + excess and sizes["total"] > 8192 + excess - 64
    assert project.json("why app seed")["definitions"][0]["load_region"] == "FLASH"
    assert project.json("diff app")["changed"][0]["name"] == "font"
    if driver == ARM:
        project.run("keepmark report app -o app.html")
        project.build(firmware(project, driver, 4000, "8K", USES.replace("+ show(seed)", "")))
        assert "name a second link" in project.run("keepmark diff app", status=2).stderr


def test_an_overflow_that_takes_several_cuts(project):
    (overflow,) = fail(project, firmware(project, ARM, 4000, "3K"))[0].values()
    assert all(name in overflow["fix"] for name in ("`draw`", "`greet`")) and "`show`" not in overflow["fix"]


def test_gold_names_only_the_region(project):
    script = "MEMORY { ROM : org = 0x1000, len = 2 } SECTIONS { .text : { *(.text*) } > ROM }"
    project.write({"a.c": "int _start(int a) { return a * 77; }", "a.ld": script}).build("gcc -c a.c")
    assert list(fail(project, f"{ld('gold')} a.o -T a.ld -o app")[0]) == [("region-overflow", "ROM")]


@pytest.mark.parametrize("driver", ["gold", "mold", "bfd -flto", "clang-22 -fuse-ld=lld -flto"])
def test_the_chain_to_an_undefined_symbol_and_the_library_that_has_it(project, driver):
    linker, _, options = driver.partition(" ")
    driver = f"{gcc_with(linker)} {options}" if linker in LINKERS else driver
    compile_plainly(
        project, {"curve.c": "double cbrt(double); double curve(double x) { return cbrt(x) + 1; }"}
    )
    project.run("ar rcs libcurve.a curve.o")
    project.write({"a.c": "double curve(double); int main(int count) { return curve(count); }"})
    command = f"{driver} -w -g -O1 a.c libcurve.a -Wl,--gc-sections -o app"
    finding = fail(project, command)[0]["undefined-symbol", "cbrt"]
    assert "libcurve.a(curve.o)" in finding["message"] and "main -> curve -> cbrt" in finding["message"]
    assert finding["fix"] == "Link with `-lm`."
    assert fate(project, "curve") == ("kept", "entry")


def test_newlibs_system_calls_come_by_a_spec_file(project):
    project.write({"a.c": "#include <stdlib.h>\nvoid *block;\nvoid _start(void) { block = malloc(4); }"})
    project.build(f"{ARM} -g -c a.c")
    command = f"{ARM} a.o -nostartfiles --specs=nano.specs -Wl,--gc-sections -o app"
    finding = fail(project, command)[0]["undefined-symbol", "_sbrk"]
    assert (finding["file"], finding["line"]) == ("a.c", 3) and "_start -> malloc" in finding["message"]
    project.build(f"{command} {re.search('`(.*?)`', finding['fix'])[1]}")


def test_a_declaration_that_differs_from_the_definition(project):
    project.write({"a.cpp": "int f(int); int main() { return f(1); }", "b.cpp": "int f(long) { return 0; }"})
    finding = fail(project, "g++ a.cpp b.cpp -o app")[0]["undefined-symbol", "f"]
    assert finding["file"] == "b.cpp" and "`f(int)`, and this defines `f(long)`" in finding["message"]


@pytest.mark.parametrize("holder", ["libtiny.a", "copy.o"])
def test_a_call_that_only_ltos_code_generator_makes(project, holder):
    project.write(
        {
            "a.c": "__attribute__((used)) struct { char x[16384]; } a, b; void _start(void) { a = b; }",
            "copy.c": "void *memcpy(char *a, const char *b, long n) { while (n--) a[n] = b[n]; return a; }",
        }
    )
    gcc = "gcc -w -O2 -ffreestanding -flto"
    project.build(f"{gcc} -c a.c copy.c").run("gcc-ar rcs libtiny.a copy.o")
    finding = fail(project, link := f"{gcc} -nostdlib -static a.o {holder} -o app")[0][
        "undefined-symbol", "memcpy"
    ]
    assert "created by LTO's code generator" in finding["message"]
    assert finding["fix"] == "Compile copy.c with `-fno-lto`" + ", or add `used`" * (holder == "copy.o") + "."
    project.build(f"{gcc} -fno-lto -c copy.c").run("gcc-ar rcs libtiny.a copy.o")
    project.build(link)


def test_archive_order_is_not_blamed_on_lto(project):
    compile_plainly(
        project, {"a.c": "void b(void); void _start(void) { b(); }", "b.c": "void b(void) {}"}, "gcc -flto"
    )
    project.run("gcc-ar rcs libb.a b.o")
    finding = fail(project, "gcc -flto -nostdlib libb.a a.o -o app")[0]["undefined-symbol", "b"]
    assert "LTO" not in finding["message"] and finding["fix"].startswith("Put the archive after")


@pytest.mark.parametrize("driver", ["bfd", "mold", "bfd -flto", "clang-22 -fuse-ld=lld -flto"])
def test_a_duplicate_and_why_its_member_was_loaded(project, driver):
    linker, _, options = driver.partition(" ")
    driver = f"{gcc_with(linker)} {options}" if linker in LINKERS else driver
    project.write(
        {
            "a.c": "void drop(void), take(void); void _start(void) { take(); drop(); }",
            "mine.c": "void take(void) {}",
            "heap.c": "void take(void) {} void drop(void) {}",
        }
    )
    project.build(f"{driver} -c a.c mine.c heap.c").run(
        f"{'gcc-ar' if 'gcc' in driver else 'llvm-ar-22'} rcs libh.a heap.o"
    )
    (finding,) = fail(project, f"{driver} -nostdlib a.o mine.o libh.a -o app")[0].values()
    assert (finding["code"], finding["name"], finding["file"]) == ("duplicate-symbol", "take", "mine.c")
    assert re.search(
        r"heap.c \(libh.a\(heap.o\)\); the linker loaded libh.a.*`drop`.* a.o", finding["message"]
    )


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_any_other_failure_fails_the_gate(project, linker):
    compile_plainly(project, {"a.c": START, "a.ld": 'ASSERT(0, "the stack is too small");'})
    project.build(f"{ld(linker)} a.o -o app")
    finding = fail(project, f"{ld(linker)} a.o -lnowhere -o app")[0]["link-failed", "app"]
    assert "-lnowhere" in finding["message"]
    assert "before it placed anything" in project.run("keepmark size app", status=2).stderr
    assert "too small" in fail(project, f"{ld(linker)} a.o a.ld -o app")[0]["link-failed", "app"]["message"]


def test_a_link_that_the_build_expects_to_fail_is_no_finding(project):
    project.write({"a.c": "int main(void) {}", "build": "gcc a.c -lnowhere -o probe; gcc a.c -o app"})
    project.run("keepmark check -- sh build")


def test_a_flag_conflict_names_sources_and_options(project):
    project.write({"a.c": "void b(void); void _start(void) { b(); }", "b.c": "void b(void) {}", "c.c": ""})
    project.build("clang-22 -flto -fno-common -c a.c c.c", "clang-22 -flto -fshort-wchar -c b.c")
    (finding,) = fail(project, "clang-22 -flto -fuse-ld=lld -nostdlib a.o b.o c.o -o app")[0].values()
    assert (finding["code"], finding["file"]) == ("flag-conflict", "b.c")
    assert "b.c was compiled with `-fshort-wchar` and without `-fno-common`" in finding["message"]


def test_dead_code_needs_its_symbols_where_nothing_is_collected(project):
    project.write({"a.c": "void log_to(void); void spare(void) { log_to(); }" + START})
    compile_plainly(project, {"log.c": "void put(void); void log_to(void) { put(); }"})
    project.build(f"gcc {SPLIT} -c a.c").run("ar rcs liblog.a log.o")
    message = fail(project, "ld a.o liblog.a -o app")[0]["undefined-symbol", "put"]["message"]
    assert re.search(r"the linker loaded liblog.a.*`log_to`.*`spare`", message)


def test_an_overflow_of_a_built_in_region(project):
    project.write({"a.c": "volatile char frame[600]; int main(void) { return frame[1]; }"})
    finding = fail(project, "avr-gcc -mmcu=attiny85 a.c -o app")[0]["region-overflow", "data"]
    assert (
        finding["message"]
        == "region data overflowed by 88 bytes: it needs 600 and has 512; most is retained by `frame` 600"
    )


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_a_symbol_that_a_shared_library_needs(project, linker):
    project.write(
        {"s.c": "void hook(void); void run(void) { hook(); }", "a.c": "void run(void); int main() { run(); }"}
    )
    project.run("gcc -shared -fPIC s.c -o libs.so")
    finding = fail(project, f"{gcc_with(linker)} a.c libs.so -o app")[0]["undefined-symbol", "hook"]
    assert "needed by the shared library libs.so;" in finding["message"]


API = {"l.c": "int api(void) { return 0; }", "m.c": "int api(void); int main(void) { return api(); }"}
LIBRARY = "gcc -fPIC -shared l.c -o libl.so"


@pytest.mark.parametrize(
    ("steps", "link", "reason", "mended"),
    [
        ([f"{LIBRARY} -fvisibility=hidden"], "gcc m.o -L. -ll", "does not export it", None),
        ([f"{LIBRARY} -Wl,--version-script=v.map"], "gcc m.o libl.so", "does not export it", None),
        ([LIBRARY], "gcc -Wl,--as-needed -L. -ll m.o", "`--as-needed` dropped", "-ll"),
        (["gcc -flto -c l.c"], "clang-22 -fuse-ld=lld m.o l.o", "intermediate code", None),
        (["gcc -flto -c l.c"], "gcc -fno-lto m.o l.o", "intermediate code", None),
        (["gcc -flto -c l.c", "ar --plugin /dev/null rcs l.a l.o"], "gcc m.o l.a", "index", None),
        ([], "gcc m.o", "found no definition", None),
    ],
)
def test_why_an_inputs_definition_did_not_serve(project, steps, link, reason, mended):
    project.write({**API, "v.map": "{ local: *; };"}).build("gcc -c m.c")
    for step in steps:
        project.run(step)
    finding = fail(project, f"{link} -o app")[0]["undefined-symbol", "api"]
    assert reason in finding["message"]
    if mended:
        assert f"`{mended}` after" in finding["fix"]
        project.run(f"{link} {mended} -o app")


STRING = "#include <string>\n"
OLD_STRING = f"#define _GLIBCXX_USE_CXX11_ABI 0\n{STRING}"


@pytest.mark.parametrize(
    ("definition", "declaration", "use", "advice"),
    [
        ("const int limit = 3; const int *p = &limit;", "extern const int limit;", "limit", "Add `extern`"),
        ("namespace { int f() { return 1; } } int n = f();", "int f();", "f()", "out of the unnamed"),
        ("static const int n = 3; const int *p = &n;", "extern const int n;", "n", "in place of `static`"),
        ("static const char *n; void *p = &n;", "extern const char *n;", "!n", "Remove `static`"),
        ("namespace io { int f() { return 1; } }", "int f();", "f()", "same scope"),
        ("int f() { return 1; }", "namespace io { int f(); }", "io::f()", "same scope"),
        (
            "struct A { static int f(); }; int A::f() { return 1; }",
            "struct B { static int f(); };",
            "B::f()",
            "if there is one",
        ),
        (
            "template <class T> T f(T x) { return x; }",
            "template <class T> T f(T);",
            "f(1)",
            "template in its",
        ),
        (
            OLD_STRING + "int f(std::string) { return 1; }",
            STRING + "int f(std::string);",
            'f("")',
            "CXX11_ABI",
        ),
        (OLD_STRING + "std::string f() { return {}; }", STRING + "std::string f();", "f()[0]", "CXX11_ABI"),
    ],
)
def test_a_cxx_definition_that_is_not_quite_the_one(project, definition, declaration, use, advice):
    project.write({"s.cpp": definition, "m.cpp": f"{declaration} int main() {{ return {use}; }}"})
    (finding,) = fail(project, "g++ m.cpp s.cpp -o app")[0].values()
    assert advice in finding["fix"]


@pytest.mark.parametrize(
    ("source", "flags", "option"),
    [
        ("int __real_f(void); int f(void) {} int main(void) { __real_f(); }", "", "-Wl,--wrap=f"),
        ("int main(void) {}", "-fsanitize=address", "-fsanitize=address"),
    ],
)
def test_an_option_that_defines_the_name(project, source, flags, option):
    project.write({"a.c": source}).build(f"gcc {flags} -c a.c")
    errors, _ = fail(project, "gcc a.o -o app")
    assert all(each["fix"].startswith(f"Link with `{option}`") for each in errors.values())
    project.run(f"gcc a.o {option} -o app")


def test_a_c_inline_function_has_no_symbol(project):
    project.write(
        {
            "a.h": "int n;\ninline int sq(int x) { return x * x; }",
            "a.c": '#include "a.h"\nint main(int n) { return sq(n); }',
        }
    )
    finding = fail(project, "gcc a.c -o app")[0]["undefined-symbol", "sq"]
    assert (finding["file"], finding["line"]) == ("a.h", 2) and "`static inline`" in finding["fix"]


def test_a_neighbour_in_a_section_is_no_callee(project):
    project.write({"a.c": "void missing(void); void spare(void) { missing(); } int main(void) {}"})
    message = fail(project, "gcc a.c -o app")[0]["undefined-symbol", "missing"]["message"]
    assert "main, whose section also holds spare -> missing" in message


def test_an_object_that_is_listed_twice(project):
    project.write({"a.c": "int main(void) {}"}).build("gcc -c a.c")
    assert fail(project, "gcc a.o ./a.o -o app")[0]["duplicate-symbol", "main"]["fix"] == "List a.o once."


def test_a_section_below_its_region_is_no_overflow(project):
    project.write({"a.c": "volatile int v = 5, c; int main(void) { for (;;) c += v; }"})
    (finding,) = fail(project, "avr-gcc -mmcu=atmega328p -Wl,-Tdata=0x800060 a.c -o app")[0].values()
    assert "`.data` starts at 0x00800060, below its region data" in finding["message"]
