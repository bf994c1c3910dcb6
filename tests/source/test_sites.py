"""Finding marks in preprocessed text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepmark.source.sites import Syntax, find_sites
from keepmark.source.text import Preprocessed


def marks_in(text, system_headers=False):
    return [site.mark for site in find_sites(Preprocessed(text.encode(), lambda _: system_headers))]


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("int x __attribute__((used));", ["used"]),
        ("int x __attribute ( ( aligned(8), __retain__ , __used__ ) );", ["retain", "used"]),
        ('[[gnu::used, __gnu__::__section__("a")]] int x;', ["used", "section"]),
        ("[[using gnu: constructor(101), cold]] void f();", ["constructor"]),
        ('[[clang::annotate("a", 1)]] int x;', ["annotate"]),
        ('__declspec(align(4) allocate("a")) int x;', ["section"]),
        ('int x __attribute__((\n# 1 "a.c" 3 4\nused\n# 1 "a.c"\n));', ["used"]),
        ("int n = 1'000; int x __attribute__((used)); char c = 'a';", ["used"]),
        ("char q = '\"'; int x __attribute__((used)); char r = '\"';", ["used"]),
        ('\n#pragma clang attribute push(__attribute__((annotate("a"))), apply_to=function)', ["annotate"]),
    ],
)
def test_every_spelling_is_found(text, marks):
    assert marks_in(text) == marks


@pytest.mark.parametrize(
    "text",
    [
        "int used, section; void retain(void) __attribute__((unused, warn_unused_result));",
        'puts("__attribute__((used))");',
        'auto s = R"x(\n" __attribute__((used)) )" \n)x";',
        "void f(void) __attribute__((cleanup(destructor)));",
        "id x = [[Foo alloc] retain];",
        "[[other::used]] int x;",
        "\n#define KEEP __attribute__((used))\n",
    ],
)
def test_look_alikes_are_not_marks(text):
    assert marks_in(text) == []


def test_arguments_are_read():
    text = rb'__attribute__((section(".a" "\x2e" "b"), retain(1), used(), annotate(NAME))) [[used]]'
    section, retain, used, annotate, unscoped = find_sites(Preprocessed(text))
    assert (section.text, annotate.text) == (".a.b", None)
    assert (retain.has_argument, used.has_argument) == (True, False)
    assert unscoped.syntax is Syntax.UNSCOPED


def test_system_headers_are_left_out_unless_asked_for():
    text = (
        '# 1 "a.c"\n# 1 "/usr/include/s.h" 1 3 4\nint s __attribute__((retain));\n'
        '# 2 "a.c" 2\nint x __attribute__((used));\n'
    )
    assert marks_in(text) == ["used"]
    assert marks_in(text, system_headers=True) == ["retain", "used"]


def test_places_follow_line_markers():
    text = b'# 1 "a.c"\none\n# 40 "d\\\\ir/b \\"q\\".h" 1\n\ntwo\n'
    source = Preprocessed(text)
    assert source.main_file == "a.c"
    assert source.place(text.index(b"one")) == ("a.c", 1)
    assert source.place(text.index(b"two")) == ('d\\ir/b "q".h', 41)


PIECES = [
    "__attribute__",
    "__declspec",
    "[",
    "]",
    "(",
    ")",
    ",",
    "used",
    "section",
    "gnu",
    "::",
    "using",
    ":",
]
PIECES += ['"', "'", 'R"(', "\\", "\n", '\n# 1 "a" 1 3', '\n# 1 "a" 2', ";", " ", "/*"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_gives_sites_in_order(pieces):
    text = "".join(pieces).encode()
    sites = find_sites(Preprocessed(text))
    offsets = [offset for site in sites for offset in (site.start, site.end)]
    assert offsets == sorted(offsets)
    assert all(site.end < site.specifier_end <= len(text) for site in sites)


@pytest.mark.parametrize("hidden", ["/* a;\n{} */", 'R"(a;\n{})"'])
def test_a_line_that_ends_in_a_semicolon_may_end_no_statement(hidden):
    mark = "__attribute__((used))"
    assert marks_in(f"a;\n{hidden.format(mark)};\nint x __attribute__((retain));") == ["retain"]
