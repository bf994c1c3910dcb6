"""Parsing the outline of a C file gives what parsing all of it does."""

import subprocess

import pytest

from keepmark.source import parser
from keepmark.source.entities import Dialect
from keepmark.source.outline import outline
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
