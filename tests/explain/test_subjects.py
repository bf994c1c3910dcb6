"""`why` for imports, wrapped symbols, addresses, objects and archives."""

import pytest

from samples import SPLIT
from support import Project

SOURCES = {
    "main.c": """
        #include <stdio.h>
        const char *folder(void); int seed(void);
        int main(void) {
            fputs(folder(), stderr);
            return seed();
        }
    """,
    "paths.c": """
        #include <stdlib.h>
        const char *editor(void) { return getenv("EDITOR"); }
        const char *folder(void) { return getenv("CACHE") ?: "cache"; }
        int quit(void) { return system("halt"); }
    """,
    "seed.c": """
        #include <stdlib.h>
        int seed(void) { return rand() + 1; }
    """,
    "spare.c": "int spare(void) { return 2; }",
    "wrap.c": """
        int __real_rand(void);
        int __wrap_rand(void) { return __real_rand() & 7; }
    """,
}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("subjects")).write(SOURCES)
    project.build(f"gcc -g -O1 {SPLIT} -c {' '.join(SOURCES)}").run("ar rc libutil.a paths.o seed.o spare.o")
    return project.build("gcc main.o wrap.o libutil.a -Wl,--gc-sections,--wrap=rand -o app")


def answer(project, question):
    [found] = project.json(f"why {question}")["definitions"]
    return found


def cut(found):
    return [
        (each["source"], each["target"], each["file"], each["line"]) for each in found["cut"]["references"]
    ]


def test_an_import_has_the_chain_of_its_live_caller(app):
    found = answer(app, "app getenv --all")
    assert (found["kind"], found["fate"], found["object"]) == ("import", "kept", "libc.so.6")
    assert [step["name"] for step in found["chain"]][-3:] == ["main", "folder", "getenv"]
    assert [step["name"] for step in found["referrers"]] == ["folder"]
    assert cut(found) == [("folder", "getenv", "paths.c", 3)]
    assert cut(answer(app, "app stderr")) == [("main", "stderr", "main.c", 4)]
    assert {"getenv", "fputs"} < {each["name"] for each in app.json("why app libc.so.6")["definitions"]}


def test_a_name_that_only_collected_code_wants(app):
    done = app.run("keepmark why app system", status=None)
    assert "`quit`" in done.stdout + done.stderr
    assert "is imported" not in done.stdout


def test_a_forbidden_import_is_reported_at_its_call(app):
    app.write({"rules.toml": 'forbid = ["getenv"]'})
    [finding] = app.json("check app --policy rules.toml")["findings"]
    assert (finding["file"], finding["line"]) == ("paths.c", 3)


@pytest.mark.parametrize("name", ["rand", "__real_rand"])
def test_a_wrapped_symbol_is_told_with_its_wrapper(app, name):
    found = app.json(f"why app {name}")
    chains = {
        each["name"]: [(step["name"], step["line"]) for step in each["chain"]]
        for each in found["definitions"]
    }
    assert chains["rand"][-3:] == [("seed", 5), ("__wrap_rand", 2), ("rand", 2)]
    assert chains["__wrap_rand"] == chains["rand"][:-1]
    assert "--wrap=rand" in found["notes"][0]


def test_an_address(app):
    symbols = {line.split()[-1]: line.split() for line in app.run("nm -S app").stdout.splitlines()}
    start, size = (int(each, 16) for each in symbols["folder"][:2])
    found = app.json(f"why app {start + size - 1:#x}")
    assert [each["name"] for each in found["definitions"]] == ["folder"]
    assert (found["site"]["file"], found["site"]["line"]) == ("paths.c", 3)
    assert "outside the image" in app.run("keepmark why app 0x55550000deadbeef00", status=1).stderr


@pytest.mark.parametrize("name", ["paths.o", "libutil.a(paths.o)", "paths.c"])
def test_an_object(app, name):
    found = answer(app, f"app '{name}'")
    rows = {row["name"]: row["size"] for row in app.json("size app --by file")["rows"]}
    assert (found["kind"], found["size"]) == ("object", rows["libutil.a(paths.o)"])
    assert cut(found) == [("main", "folder", "main.c", 4)]
    assert found["cut"]["frees"] >= found["size"]


def test_an_archive_and_a_member_that_was_not_loaded(app):
    found = answer(app, "app libutil.a --all")
    assert sorted(cut(found)) == [("main", "folder", "main.c", 4), ("main", "seed", "main.c", 5)]
    assert [[site["line"] for site in step["sites"]] for step in found["referrers"]] == [[4, 5]]
    assert answer(app, "app spare.o")["cause"] == "member-not-loaded"
