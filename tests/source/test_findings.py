"""Marks that stand where they do nothing."""

import pytest

BOTH = pytest.mark.parametrize("cc", ["gcc", "clang-22"])


@BOTH
def test_wrong_subjects(compiled, cc):
    found = compiled(
        f"{cc} -w -c a.c",
        """
        struct __attribute__((retain)) record { int id; };
        typedef int word __attribute__((used));
        struct other { int field __attribute__((retain)); };
        int f(int parameter __attribute__((used))) {
            int scratch __attribute__((retain)) = 0;
            int noted __attribute__((annotate("fine"))) = 0;
            return scratch + noted;
        }
        """,
    )
    assert found.findings == [(line, "mark-on-wrong-subject", "error") for line in (1, 2, 3, 4, 5)]
    assert "a type" in found.unit.findings[0].message
    assert "an automatic variable" in found.unit.findings[4].message
    assert found.names == []


DECLARATIONS = """
    extern int elsewhere __attribute__((used));
    extern int early __attribute__((retain));
    int early = 1;
    int late = 1;
    extern int late __attribute__((used));
    void late_function(void) {}
    void late_function(void) __attribute__((used));
    __attribute__((used)) int repeated = 1;
    extern int repeated __attribute__((used));
    extern int placed __attribute__((section(".fine")));
    static int again = 1;
    static int again __attribute__((used, retain));
"""


def test_clang_drops_marks_on_declarations(compiled):
    found = compiled("clang-22 -w -c a.c", DECLARATIONS)
    assert {code for _, code, _ in found.findings} == {"mark-on-declaration"}
    assert [line for line, _, severity in found.findings if severity == "error"] == [1, 2, 5, 7, 12, 12]
    assert found.unit.findings[1].fix == "Move `retain` to the definition of `early` at a.c:3."
    assert found.names == ["repeated"]


def test_gcc_merges_what_clang_drops_unless_it_is_extern(compiled):
    found = compiled("gcc -w -O2 -c a.c", DECLARATIONS)
    assert [line for line, _, severity in found.findings if severity == "error"] == [1, 2, 5]
    assert [line for line, _, severity in found.findings if severity == "note"] == [7, 9, 12, 12]
    assert found.names == ["again", "late_function", "repeated"]
    assert (found["again"].symbol, found["again"].ignored) == ("again", ())


@pytest.mark.parametrize(
    ("cxx", "severity", "names"), [("g++", "note", ["K::m"]), ("clang++-22", "error", [])]
)
def test_a_mark_on_a_members_declaration(compiled, cxx, severity, names):
    found = compiled(f"{cxx} -w -c a.cpp", "struct K { [[gnu::retain]] static int m; };\nint K::m = 1;")
    assert (found.findings, found.names) == ([(1, "mark-on-declaration", severity)], names)


@BOTH
def test_retain_with_an_argument_is_explained_although_the_compile_fails(compiled, cc):
    found = compiled(f"{cc} -c a.c", "\n/**/\nint x __attribute__((retain(1)));\n", status=1)
    assert found.findings == [(2, "mark-on-wrong-subject", "error")]
    assert "takes none" in found.unit.findings[0].message


def test_an_unscoped_attribute_is_ignored(compiled):
    found = compiled("g++ -w -c a.cpp", "[[used]] static int x;")
    assert found.findings == [(1, "attribute-ignored", "error")]
    assert found.unit.findings[0].fix == "Write `[[gnu::used]]`."


@pytest.mark.parametrize("stage", ["-c", "-S", "-fsyntax-only"])
def test_check_reports_on_a_compile_with_no_link(project, stage):
    project.write({"a.c": "int ok;\n__attribute__((retain)) static int silent;\n"})
    done = project.run(f"keepmark check -- gcc -w -O1 {stage} a.c", status=1)
    assert done.stdout.startswith("a.c:2:")
    assert "not-emitted" in done.stdout


def test_an_annotation_that_gcc_ignores_is_only_a_note(project):
    project.write({"a.c": '__attribute__((annotate("a"))) int x;'})
    assert "note: gcc" in project.run("keepmark check -- gcc -w -c a.c").stdout
