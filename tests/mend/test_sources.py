"""Where an edit lands in C and C++ as people write them. Each result is compiled."""

import pytest

from keepmark.mend.c_source import Editor
from keepmark.mend.text import NotEditableError, Text
from keepmark.model.fixes import Action, Edit

HEADER = """
#define USED __attribute__((used))
#define SECTION(name) __attribute__((section(name)))
#ifdef __ICCARM__
#define ENTRY(name) __root const int entry_##name = 1
#else
#define ENTRY(name) \\
    USED SECTION("table") const int entry_##name = 1
#endif
#define PAIR(name) USED int name##_a; USED int name##_b
"""
RETAIN = Action.ADD_ATTRIBUTE, "retain"


def edited(project, source, action, text, name="it", language="c", section=None):
    """`»` stands on the line that the compiler gives for the definition, if it gives one."""
    line = source[: source.index("»")].count("\n") + 1 if "»" in source else None
    files = [Text("a.c", source.replace("»", "")), Text("h.h", HEADER)]
    editor, edit = Editor(lambda: files), Edit(action, "a.c", line, name, text, section)
    found = getattr(editor, action.name.lower())(files[0], edit)
    new = {each.path: each.changed(one for one in found if one.path == each.path) for each in files}
    project.write({name: each.encode() for name, each in new.items()})
    project.run(f"gcc -x {language} -Werror -include h.h -fsyntax-only a.c")
    return new["a.c"] if new["h.h"] == HEADER else new["h.h"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("»__attribute__((used)) int it;", "__attribute__((used, retain)) int it;"),
        ('»int it __attribute__ (( section("a;b") )) = 1;', 'section("a;b"), retain ))'),
        ("int x; /* it; */ »static int it = 1;", "/* it; */ __attribute__((retain)) static int it"),
        ("static const char *\n»it(void) { return 0; }", "__attribute__((retain)) static const char *\nit"),
        ("#if 1\n»void (*const it[])(void) = {0};\n#endif", "#if 1\n__attribute__((retain)) void (*const"),
        ("»USED int it = 1, b;", "it __attribute__((retain)) = 1, b;"),
        ("»int it, b USED;", "it __attribute__((retain)), b USED;"),
        ("»int a[] USED = {1, 2}, it USED = 3;", "2}, it __attribute__((retain)) USED = 3;"),
        ("»USED void (*a)(int, int), (*it)(int, int);", "(*it)(int, int) __attribute__((retain));"),
        ("»USED int it(int a, int b) { return a, b; }\nint c, d;", "__attribute__((retain)) USED int it("),
        ("»USED int it;", "__attribute__((retain)) USED int it;"),
        ("const struct {\n int a;\n»} it __attribute__((used)) = {1};", "((used, retain)) = {1}"),
        ("»USED static enum { A, B } it[] = {B};", "it[] __attribute__((retain)) = {B}"),
        (
            "void it(void);\nvoid f(void) { it(); }\nvoid it(void) {}",
            "\n__attribute__((retain)) void it(void) {}",
        ),
        ("»__attribute__((used)) int it;\r\nint b;\r\n", "retain)) int it;\r\nint b;\r\n"),
    ],
)
def test_an_attribute_joins_the_definition(project, source, expected):
    assert expected in edited(project, source, *RETAIN)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("»[[gnu::used]] int it;", "[[gnu::used, gnu::retain]]"),
        ('»extern "C" void it() {}', 'extern "C" __attribute__((retain)) void'),
        ("template <class T>\n»T it(T x) { return x; }", "\n__attribute__((retain)) T it"),
        ("struct A { static int it; };\n»int A::it = 1;", "\n__attribute__((retain)) int A::it"),
    ],
)
def test_an_attribute_in_cxx(project, source, expected):
    assert expected in edited(project, source, *RETAIN, language="c++")


def test_a_macro_that_makes_entries_is_edited_and_not_the_general_ones_in_it(project):
    header = edited(project, "ENTRY(a);\n»ENTRY(c); ENTRY(b);", *RETAIN, name="entry_b")
    assert header == HEADER.replace("USED SECTION", "USED __attribute__((retain)) SECTION")


def test_linkage_and_names_change_in_every_declaration(project):
    source = "static void it();\nvoid other() {}\nstatic void it() {}\n"
    assert "static" not in edited(project, source, Action.REMOVE_SPECIFIER, "static")
    plain = source.replace("static ", "")
    assert edited(project, plain, Action.ADD_EXTERN_C, "", language="c++").count('"C"\n#endif\nvoid it') == 2
    assert edited(project, plain, Action.RENAME, "It") == plain.replace(" it", " It")
    weak = "__attribute__((weak, used)) void it() {}"
    assert edited(project, weak, Action.REMOVE_SPECIFIER, "weak") == weak.replace("weak, ", "")


@pytest.mark.parametrize(
    ("source", "name", "action", "text", "complaint"),
    [
        ("»PAIR(x);", "x_a", *RETAIN, "marks several"),
        ("»ISR(TIMER_vect) {}", "__vector_7", *RETAIN, "cannot edit"),
        ("int other;", "it", *RETAIN, "cannot find"),
        ("static inline void it(void) {}", "it", Action.REMOVE_SPECIFIER, "static", "inline"),
        ("void it(void) {}\nvoid It(void) {}", "it", Action.RENAME, "It", "already"),
    ],
)
def test_what_is_not_sure_is_left_alone(project, source, name, action, text, complaint):
    with pytest.raises(NotEditableError, match=complaint):
        edited(project, source, action, text, name)


def test_only_the_definition_of_a_macro_that_the_build_used_is_edited(project):
    source = """
#ifdef __APPLE__
#define INFO(n) __attribute__((used, section("__DATA,.ver"))) int n
#else
#define INFO(n) __attribute__((used, section(".ver"))) int n
#endif
»INFO(it);
"""
    new = edited(project, source, *RETAIN, section=".ver")
    assert new.count("retain") == 1 and '(".ver"), retain' in new
    with pytest.raises(NotEditableError, match="which `#define INFO`"):
        edited(project, source.replace("__DATA,", ""), *RETAIN, section=".ver")
