"""An entry of a baseline excuses that finding in that image, and nothing else."""

import json

import pytest

from elf_links import SPLIT

LINK = f"gcc -O1 {SPLIT} -Wl,--gc-sections"
MAIN = "int main(void) { return 0; }\n"
USED = "__attribute__((used)) const int %s = 1;\n"


def new_findings(project, subject="app"):
    return [
        (each["image"], each["name"])
        for each in project.json(f"check {subject} --baseline known")["findings"]
    ]


def test_digits_tell_names_apart_unless_a_macro_took_them_from_the_line(project):
    project.write({"a.c": "\n" * 3 + USED % "md4" + USED % "uart5" + MAIN}).build(f"{LINK} a.c -o app")
    project.run("keepmark check app --write-baseline known")
    project.write({"a.c": "\n" * 4 + USED % "md5" + USED % "uart5" + MAIN}).build(f"{LINK} a.c -o app")
    assert new_findings(project) == [("app", "md5")]


def test_the_same_loss_in_another_image_is_new(project):
    project.write({"a.c": USED % "stamp" + MAIN}).build(f"{LINK} a.c -o tests", f"{LINK} a.c -o fw")
    project.run("keepmark check tests --write-baseline known")
    assert new_findings(project, "tests fw") == [("fw", "stamp")]


def test_a_second_caller_of_a_banned_function_is_new(project):
    user = "__attribute__((noipa)) void *%s(void) { return malloc(4); }\n"
    source = "#include <stdlib.h>\n" + user % "old" + user % "new" + "int main(void) { return !old() %s; }"
    project.write({"keepmark.toml": 'ban = ["heap"]', "a.c": source % ""}).build(f"{LINK} a.c -o app")
    project.run("keepmark check app --write-baseline known")
    project.write({"a.c": source % "&& new()"}).build(f"{LINK} a.c -o app")
    assert "does not list `new`" in project.run("keepmark check app --baseline known", 1).stdout


def test_a_baseline_of_version_1_excuses_what_it_did(project):
    """Its entries name no image, and have `#` for a number that equals the line."""
    entries = [
        {"file": "a.c", "name": name, "code": "unreferenced", "severity": "error"}
        for name in ("uart#", "stamp")
    ]
    project.write({"known": json.dumps({"version": 1, "findings": entries})})
    project.write({"a.c": USED % "uart1" + USED % "stamp" + USED % "fresh" + MAIN})
    project.build(f"{LINK} a.c -o one", f"{LINK} a.c -o two")
    assert new_findings(project, "one two") == [("one", "fresh"), ("two", "fresh")]


@pytest.mark.parametrize(
    ("flags", "specifier", "listed"), [("-O0", "static", "init in b.c"), ("-O2 -g -flto", "", "init_b")]
)
def test_a_new_caller_that_is_inlined_or_has_a_known_name(project, flags, specifier, listed):
    def user(file):
        name = "init" if specifier else f"init_{file}"
        return f"{specifier} void {name}(void) {{ kept = malloc(4); }} void {file}(void) {{ {name}(); }}\n"

    head = "#include <stdlib.h>\nextern void *volatile kept; void b(void);\n"
    main = "void *volatile kept; int main(void) { a(); b(); }"
    project.write(
        {"keepmark.toml": 'ban = ["heap"]', "a.c": head + user("a") + main, "b.c": "void b(void) {}"}
    )
    project.run(f"keepmark check --write-baseline known -- gcc {flags} a.c b.c -o app")
    project.write({"b.c": head + user("b")})
    shown = project.run(f"keepmark check --baseline known -- gcc {flags} a.c b.c -o app", 1).stdout
    assert f"does not list `{listed}`" in shown


OVERLOADS = """
    #include <stdlib.h>
    void *volatile p;
    void f(int) { p = malloc(1); }
    void f(long) { p = %s; }
    void g() { p = %s; }
    int main() { f(1); f(1L); g(); }
"""


@pytest.mark.parametrize("options", ["", "-g", "-g -O2 -fwhole-program", "-g -O2 -flto"])
def test_an_overload_of_a_listed_caller_is_new(project, options):
    project.write({"keepmark.toml": 'forbid = ["malloc"]', "a.cc": OVERLOADS % (0, 0)})
    project.build(f"g++ {options} a.cc -o app").run("keepmark check app --write-baseline known")
    project.write({"a.cc": OVERLOADS % ("malloc(2)", 0)}).build(f"g++ {options} a.cc -o app")
    shown = project.run("keepmark check app --baseline known", 1).stdout
    assert "does not list `f" in shown
    assert "no longer finds" not in shown


def test_a_baseline_of_version_2_excuses_every_overload_of_the_names_that_it_lists(project):
    entry = {"image": "app", "file": "", "name": "malloc", "code": "forbidden-present", "severity": "error"}
    project.write({"known": json.dumps({"version": 2, "findings": [entry | {"users": ["f"]}]})})
    project.write({"keepmark.toml": 'forbid = ["malloc"]', "a.cc": OVERLOADS % ("malloc(2)", 0)})
    assert new_findings(project.build("g++ -g a.cc -o app")) == []
    project.write({"a.cc": OVERLOADS % (0, "malloc(2)")})
    assert new_findings(project.build("g++ -g a.cc -o app")) == [("app", "malloc")]


def test_the_entries_of_an_image_that_was_not_checked_are_not_called_gone(project):
    project.write({"a.c": USED % "stamp" + MAIN}).build(f"{LINK} a.c -o tests", f"{LINK} a.c -o fw")
    project.run("keepmark check tests fw --write-baseline known")
    assert "no longer finds" not in project.run("keepmark check fw --baseline known").stdout
