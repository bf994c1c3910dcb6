"""Which definition each mark reaches, and its symbol in the object."""

import pytest

BOTH = pytest.mark.parametrize("cc", ["gcc", "clang-22"])
BOTH_CXX = pytest.mark.parametrize("cxx", ["g++", "clang++-22"])

LINKAGES = """
    #define PIN __attribute__((__retain__))
    PIN int tentative;
    PIN static int silent;
    __attribute__((used)) static int forced;
    int merged;
    int merged PIN;
    int merged = 7;
    void proto(void) PIN;
    void proto(void) {}
    void outer(void) { void inner(void) PIN; }
    void inner(void) {}
    __attribute__((section(".sig"))) const char first[] = "a", second[] = "b";
    int renamed __asm__("other_name") PIN = 1;
    void twin(void) __attribute__((alias("proto"), used));
    void elsewhere(void) PIN;
    _Thread_local int per_thread PIN = 1;
    int unmarked;
"""


@pytest.mark.parametrize(
    "cc", ["gcc", "clang-22", "clang-14", "gcc -flto", "clang-22 -flto=thin", "python -m ziglang cc -flto"]
)
def test_marks_merge_onto_definitions(compiled, cc):
    found = compiled(f"{cc} -O1 -c a.c", LINKAGES)
    assert {
        marked.name: (marked.symbol, marked.line, *marked.marks) for marked in found.unit.definitions
    } == {
        "tentative": ("tentative", 2, "retain"),
        "silent": (None, 3, "retain"),
        "forced": ("forced", 4, "used"),
        "merged": ("merged", 7, "retain"),
        "proto": ("proto", 9, "retain"),
        "inner": ("inner", 11, "retain"),
        "first": ("first", 12, "section"),
        "second": ("second", 12, "section"),
        "renamed": ("other_name", 13, "retain"),
        "twin": ("twin", 14, "used"),
        "per_thread": ("per_thread", 16, "retain"),
    }
    assert found["silent"].loss == "not-emitted"
    assert not any(marked.ignored for marked in found.unit.definitions)
    assert found.findings == []


@pytest.mark.parametrize(
    "cc", ["gcc -O2", "gcc -O0", "clang-22 -O2", "g++ -O2 -x c++", "clang++-22 -O2 -x c++"]
)
def test_static_locals_of_one_name_are_told_apart(compiled, project, cc):
    found = compiled(
        f"{cc} -c a.c",
        """
        void take(const void *);
        void f(void) { static char n[1] __attribute__((used)) = {1}; take(n); }
        void g(void) { static char n[2] = {1}; take(n); }
        void h(void) {
            static const char n[3] __attribute__((used, section("foo"))) = {1};
            { static char n[4] = {1}; take(n); }
            { static const char n[5] __attribute__((used)) = {1}; }
            { static const char n[6] __attribute__((section("foo"))) = {1}; take(n); }
        }
        """,
    )
    listing = map(str.split, project.run("nm -S a.o").stdout.splitlines())
    sizes = {fields[3]: int(fields[1], 16) for fields in listing if len(fields) == 4}
    assert [(marked.name, sizes[marked.symbol]) for marked in found.unit.definitions] == [
        ("f::n", 1),
        ("h::n", 3),
        ("h::n", 5),
        ("h::n", 6),
    ]


@BOTH_CXX
def test_members_and_templates(compiled, cxx):
    found = compiled(
        f"{cxx} -w -std=c++17 -O2 -c a.cpp",
        """
        #include <string>
        #define U __attribute__((used))
        template <int N> struct S {
            static const int v;
            U static void f() { static int z U; z++; }
            U void o(int) {}
            void o(char) {}
        };
        template <int N> U const int S<N>::v = N;
        template struct S<7>;
        template <class T> struct P { [[gnu::used]] static inline int id = 1; };
        template <class T> struct P<T *> { static inline int id = 2; };
        template <class T> [[gnu::used]] T variable = T();
        template <class T> [[using gnu: used, retain]] static void g(T) { variable<T>++; }
        template <class T> U void never(T) {}
        namespace { template <int N> struct A { static const int c; };
                    template <int N> U const int A<N>::c = N; template struct A<1>; }
        extern "C" { static int in_c U = 4; }
        struct K {
            U K(); U virtual ~K();
            struct In { [[gnu::used]] static void n() {} };
            U int operator+(int) { return 1; }
        };
        K::K() {} K::~K() {}
        U void text(std::string) {}
        void text(int) {}
        int main() { g(1); g('c'); return P<int>::id++ + P<int *>::id++; }
        """,
    )
    assert found.names == sorted(
        [
            *("S<7>::v", "S<7>::f", "S<7>::f::z", "S<7>::o", "P<int>::id", "variable<int>", "variable<char>"),
            *("g<int>", "g<char>", "never", "(anonymous namespace)::A<1>::c", "in_c"),
            *("K::K", "K::~K", "K::In::n", "K::operator+", "text"),
        ]
    )
    assert [marked.name for marked in found.unit.definitions if not marked.symbol] == ["never"]
    assert found["S<7>::o"].symbol == "_ZN1SILi7EE1oEi"
    assert found["g<int>"].marks == ("used", "retain")
    assert sorted([found["K::K"].symbol, *found["K::K"].variants]) == ["_ZN1KC1Ev", "_ZN1KC2Ev"]
    assert found.findings == []


@pytest.mark.parametrize("cxx", ["g++", "clang++-22", "clang++-14"])
def test_inlining_is_traced_to_emitted_callers(compiled, cxx):
    found = compiled(
        f"{cxx} -O2 -c a.cpp",
        """
        #define FAST __attribute__((section(".fast")))
        extern volatile int port;
        FAST static void leaf() { port = 1; }
        static void middle() { leaf(); }
        FAST void both() { port = 2; }
        FAST static void unused() { port = 3; }
        template <class T> __attribute__((annotate("a"))) static void generic(T v) { port = v; }
        int main() { middle(); both(); generic(4); }
        """,
    )
    assert [(m.name, m.loss, m.callers) for m in found.unit.definitions] == [
        ("leaf", "inlined", ("main",)),
        ("both", None, ("main",)),
        ("unused", "not-emitted", ()),
        # clang takes the address of what is annotated, and so keeps it.
        ("generic<int>", "inlined" if cxx == "g++" else None, ("main",)),
    ]


def test_a_clone_stands_for_its_function(compiled):
    found = compiled(
        "gcc -O3 -c a.c",
        """
        extern volatile int port;
        __attribute__((noinline, annotate("a"))) static void put(int v, int unused) { port = v; }
        void f(int x) { put(3, x); }
        """,
    )
    assert found["put"].symbol.startswith("put.constprop")


def test_constructors_that_clang_ran(compiled):
    found = compiled(
        "clang-22 -O2 -c a.c",
        """
        int ready; void call(void);
        __attribute__((constructor)) static void hidden(void) { ready = 5; }
        __attribute__((constructor)) void visible(void) { ready = 6; }
        __attribute__((constructor)) void real(void) { call(); }
        """,
    )
    assert [(m.loss, m.is_folded) for m in found.unit.definitions] == [
        ("folded", False),
        (None, True),
        (None, False),
    ]


@pytest.mark.parametrize(
    ("cc", "honours", "option"),
    [
        ("arm-none-eabi-gcc", False, None),
        ("arm-none-eabi-gcc -flto", False, None),
        ("x86_64-w64-mingw32-gcc", False, None),
        ("clang-22 -fno-integrated-as", False, "-fbinutils-version=2.36"),
        ("clang-22 -fno-integrated-as -fbinutils-version=2.36", True, None),
        ("gcc -flto", True, None),
    ],
)
def test_an_ignored_retain_is_noticed(compiled, cc, honours, option):
    found = compiled(f"{cc} -w -c a.c", "__attribute__((used, retain)) int stamp = 1;")
    assert found["stamp"].ignored == (() if honours else ("retain",))
    assert (found.unit.compiler.honours_retain, found.unit.compiler.retain_option) == (honours, option)


@pytest.mark.parametrize(
    ("cc", "prefix", "section", "ignored"),
    [
        ("clang-22 -target arm64-apple-macos13 -c", "_", "__DATA,__cmds,regular", ()),
        ("clang-22 -target arm64-apple-macos13 -flto -c", "_", "__DATA,__cmds,regular", ()),
        ("clang-22 -target i686-pc-windows-msvc -c", "_", ".cmds$m", ("retain",)),
        ("clang-cl-22 /c", "", ".cmds$m", ("retain",)),
        ("clang-cl-22 -flto /c", "", ".cmds$m", ("retain",)),
    ],
)
def test_other_formats_spell_symbols_their_way(compiled, cc, prefix, section, ignored):
    found = compiled(
        f"{cc} a.c",
        f"""
        __attribute__((used, section("{section}"))) int placed = 1;
        __attribute__((used, retain)) static int inner = 1;
        int f(void) {{ static int n __attribute__((used)); {{ static int n; return n++; }} }}
        """,
    )
    assert [(m.symbol, m.ignored) for m in found.unit.definitions] == [
        (prefix + "placed", ()),
        (prefix + "inner", ignored),
        (prefix + "f.n", ()),
    ]


def test_microsoft_cxx(compiled):
    found = compiled(
        "clang-cl-22 /O2 /std:c++17 /c a.cpp",
        """
        #pragma section(".reg$m", read)
        namespace n { __declspec(allocate(".reg$m")) extern const int entry = 1; }
        template <int N> struct S { [[gnu::used]] static void f() {} };
        template struct S<1>;
        """,
    )
    assert (found["n::entry"].symbol, found["n::entry"].section) == ("?entry@n@@3HB", ".reg$m")
    assert found["S<1>::f"].symbol == "?f@?$S@$00@@SAXXZ"


@pytest.mark.parametrize(
    ("options", "symbol"),
    [("-target arm64-apple-macos13", "-[Foo bar]"), ("-fobjc-runtime=gnustep-2.0", "_i_Foo__bar")],
)
def test_objective_c_methods(compiled, options, symbol):
    found = compiled(
        f"clang-22 {options} -c a.m",
        """
        __attribute__((objc_root_class)) @interface Foo
        - (void)bar __attribute__((used));
        @end
        @implementation Foo
        - (void)bar {}
        - (void)plain {}
        @end
        @implementation Foo (More)
        + (int)sum:(int)x with:(int)y __attribute__((annotate("hot"))) { return x + y; }
        @end
        """,
    )
    assert found.names == ["+[Foo(More) sum:with:]", "-[Foo bar]"]
    assert (found["-[Foo bar]"].symbol, found["-[Foo bar]"].line) == (symbol, 5)
    assert found["+[Foo(More) sum:with:]"].annotations == ("hot",)


@BOTH
def test_a_system_macro_marks_the_users_definition(compiled, cc):
    header = "#define KEEP __attribute__((used))\nstatic int theirs KEEP;\n"
    found = compiled(
        f"{cc} -g3 --sysroot=sdk -c a.c",
        "#include <s.h>\nstatic int ours KEEP;\n",
        **{"sdk/usr/include/s.h": header},
    )
    assert [(m.name, m.file, m.line) for m in found.unit.definitions] == [("ours", "a.c", 2)]


@BOTH
def test_sources_as_people_save_them(compiled, cc):
    text = b'\xef\xbb\xbf/* caf\xe9 */\r\nconst char *s = "\xe9";\r\n'
    text += b"static int gr\xc3\xb6\xc3\x9fe __attribute__((used));"
    found = compiled(f"{cc} -w -c 'данные 1.c'", text)
    assert [(m.name, m.symbol, m.file, m.line) for m in found.unit.definitions] == [
        ("größe", "größe", "данные 1.c", 3)
    ]


def test_gcc_extensions_that_clang_lacks(compiled):
    found = compiled(
        "gcc -std=gnu89 -O2 -fcommon -c a.c",
        """
        #define _GNU_SOURCE
        #include <math.h>
        #include <stdlib.h>
        __attribute__((used)) static _Float128 wide;
        __attribute__((used)) static old(a) int a; { int nested(int b) { return b; } return nested(a); }
        __attribute__((used)) int common;
        """,
    )
    assert [m.symbol for m in found.unit.definitions] == ["wide", "old", "common"]


def test_statics_that_a_split_module_renames(compiled):
    source = """
        __attribute__((section(".fast"))) static int twice(int v) { return v * 2; }
        static int outer(int v) { return twice(v); }
        int (*volatile hook)(int) = outer;
        __attribute__((constructor)) static void boot(void) { hook = 0; }
    """
    cfi = "-flto=thin -fsanitize=cfi -fno-sanitize-ignorelist -fvisibility=hidden"
    unit = compiled(f"clang-22 -O2 {cfi} -c a.c", source)
    assert unit["boot"].symbol.startswith("boot.") and not unit["boot"].is_folded
    (caller,) = unit["twice"].callers
    assert caller.startswith("outer.")


def test_whether_the_source_names_a_placed_definition_again(compiled):
    found = compiled(
        "gcc -c a.c",
        """
        extern int alone;
        __attribute__((section("s"))) int alone = 1, named = 2;
        int get(void) { int alone_too = named; return alone_too; }
        """,
    )
    assert (found["alone"].is_mentioned, found["named"].is_mentioned) == (False, True)
