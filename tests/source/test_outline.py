"""Parsing the outline of a C file gives what parsing all of it does."""

import subprocess

import pytest

from keepmark.source import parser
from keepmark.source.entities import Dialect
from keepmark.source.outline import may_be_in_bodies, outline, without_idle
from keepmark.source.sites import find_sites
from keepmark.source.text import Preprocessed
from support import need

DIALECT = Dialect("c", "x86_64-linux-gnu", ("-std=gnu17",))
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "signal", "pthread", "sys/socket"))
SOURCE = r"""
#define USED __attribute__((used))
typedef int T; typedef void handler(void); typedef int (maker)(void);
static inline int unrelated(int x) { return x + '}' + sizeof "{;"; }
static inline T helper(void) { return 1; }
static void renamed(void) __asm__("other_name");
USED static void renamed(void) { unrelated(2); }
static T (bracketed); USED static T bracketed;
static T (*pointer)(void); USED static T (*pointer)(void) = helper;
USED static handler typed; static void typed(void) {}
USED static __typeof__(helper) alike; static T alike(void) { return 2; }
static int labelled __asm__("label"); USED static int labelled;
void late(void) {} void late(void) USED;
struct __attribute__((packed)) s { int a; } USED packed = { 1 }, second;
struct s *literal = &(struct s){ 2 }; USED struct s after_literal;
int old(a, b) int a; char *b; { return a; } USED void after_old(void) {}
void (*chooser(int which))(void) { return typed; } USED int after_chooser;
int first(void), USED also(void); int also(void) { return 0; }
int host(struct s *p) {
    if (({ static int once __attribute__((section("once"))); once++; }) + helper() + p->a) { USED int stack; }
    static int once USED; return once + puts("");
}
void takes(int USED parameter);
__attribute__((annotate("keepmark.retain_with=owner"))) int follower; void owner(void) {}
"""


@pytest.fixture(scope="module")
def source():
    need("gcc")
    return Preprocessed(subprocess.check_output(["gcc", "-O2", "-E", "-"], input=(HEADERS + SOURCE).encode()))


def test_the_same_entities_are_found(source, monkeypatch):
    sites, texts = find_sites(source), []
    real = parser._translation_unit
    monkeypatch.setattr(
        parser, "_translation_unit", lambda text, *rest: texts.append(text) or real(text, *rest)
    )
    from_outline = parser.parse(source, sites, DIALECT)
    text = texts[-1]
    assert b"unrelated" not in text and b"pthread_create" not in text and b"puts" in text
    monkeypatch.setattr(parser, "outline", lambda *_: None)
    assert from_outline == parser.parse(source, sites, DIALECT)
    assert len(from_outline.entities) == 18


@pytest.mark.parametrize("odd", ["/* } */", 'R"(\n})"', "void f(void) <% %>", "#pragma redefine_extname a b"])
def test_text_that_hides_its_structure_is_parsed_whole(odd):
    assert outline(Preprocessed(f"int x;\n{odd}\n".encode()), [0], set(), is_deep=True) is None


PLACED = '__attribute__((section("s")))'


@pytest.mark.parametrize(
    ("text", "is_idle"),
    [
        ("int @ f(void);", True),
        ("struct s *@ f(int a); struct s *f(int b);", True),
        ("extern @ __typeof__(struct f) f[2] __attribute__((aligned((((1)))))); struct f { int a; };", True),
        ("int @ f(void); int f(void) { return 0; }", False),
        ("int @ f(void); int f(a) int a; { return 0; }", False),
        ("extern int f @; struct f { int a; } f;", False),
        ("extern int f @ = 1;", False),
        ("int f @;", False),
        ("int @ emitted(void);", False),
        ('int @ f(void) __asm__("emitted");', False),
        ("int f(int @ a);", False),
        ("typedef int @ f(void);", False),
        ("extern struct @ s f;", False),
        ("extern @ struct s;", False),
        ("void g(void) { extern int f @; }", False),
    ],
)
def test_a_section_is_idle_only_on_what_is_merely_declared(text, is_idle):
    source = Preprocessed(text.replace("@", PLACED).encode() + b"\n")
    assert len(sites := find_sites(source)) == 1
    assert without_idle(source, sites, {b"emitted"}) == ([] if is_idle else sites)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int x @ = { 1 }; @ int f(void) { return x; }", False),
        ("int f(void) { static int x @; return x; }", True),
        ("int (*f(void))(void) { static int x @; return 0; }", True),
        ("int f(a) int a; { static int x @; return x; }", True),
    ],
)
def test_marks_in_bodies(text, expected):
    source = Preprocessed(text.replace("@", PLACED).encode() + b"\n")
    assert may_be_in_bodies(source, [site.start for site in find_sites(source)]) == expected


def test_files_with_one_outline_are_parsed_once_and_keep_their_own_places(monkeypatch):
    real, texts = parser._translation_unit, []
    monkeypatch.setattr(parser, "_translation_unit", lambda *given: texts.append(given) or real(*given))
    for before in ("int a;", "int longer, and_more;"):
        text = f"{before} static int parsed_once(void) __attribute__((used)); int b;".encode()
        source = Preprocessed(text)
        (entity,) = parser.parse(source, find_sites(source), DIALECT).entities
        assert entity.declarations[0].offset == text.index(b"parsed_once")
    assert len(texts) == 1


def test_like_outlines_differ_in_which_declarations_are_the_systems():
    for flags, count in (("", 2), (" 3", 1)):
        text = (
            f'# 1 "a.c"\n# 1 "h" 1{flags}\nint f(void);\n# 2 "a.c" 2\n{PLACED} int f(void) {{ return 0; }}\n'
        )
        source = Preprocessed(text.encode())
        assert len(parser.parse(source, find_sites(source), DIALECT).entities[0].declarations) == count


def test_a_scope_with_no_mark_is_entered_where_it_declares_a_marked_name():
    text = b"""
        namespace n { struct Other { void idle(); }; struct S { S(); void f(); bool operator ==(S); }; }
        __attribute__((used)) n::S::S() {}
        __attribute__((used)) void n::S::f() {}
        __attribute__((used)) bool n::S::operator==(S) { return true; }
        namespace m { void f(); } namespace m { __attribute__((used)) void f() {} } namespace m { void f(); }
    """
    source = Preprocessed(text)
    entities = parser.parse(source, find_sites(source), Dialect("c++", DIALECT.target)).entities
    assert {each.name: [declared.defines for declared in each.declarations] for each in entities} == {
        **{name: [False, True] for name in ("n::S::S", "n::S::f", "n::S::operator==")},
        "m::f": [False, True, False],
    }
