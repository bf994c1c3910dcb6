"""One small project that loses a definition at each stage of a link with LTO."""

from elf_links import why

SOURCES = {
    "main.c": """
        volatile int sink;
        int small(int), from_native(void);
        __attribute__((noinline)) static int helper(void) { return sink + 1; }
        int main(void) { return small(sink) + helper() + from_native(); }
    """,
    "part.c": """
        extern volatile int sink;
        __attribute__((used)) int stamp = 2;
        int small(int v) { return v * 3; }
        int dropped(int v) { return v * 5; }
        int wanted_by_dead_code(void) { return sink * 7; }
    """,
    "idle.c": "int idle(void) { return 9; }",
    "native.c": """
        int wanted_by_dead_code(void);
        int from_native(void) { return 4; }
        int dead_code(void) { return wanted_by_dead_code(); }
    """,
}


def assert_stages_are_told_apart(project, compiler, kind, link, image):
    """`link` has the word INPUTS, and may keep a cache in the folder `cache`."""
    project.write(SOURCES).build(
        f"{compiler} -flto={kind} -c main.c part.c idle.c", f"{compiler} -c native.c"
    )
    project.run("llvm-ar-22 qcs libpart.a part.o idle.o")
    link = link.replace("INPUTS", "main.o native.o libpart.a")

    def files():
        return {path: path.read_bytes() for path in project.path.rglob("*") if path.is_file()}

    project.run(link)
    plain = files()
    watched = project.build(link) and files()
    del watched[project.path / f"{image}.keepmark"]
    assert watched == plain

    assert project.json(f"check {image}")["unexplained"] == 0
    found = {each["name"]: (each["cause"], each["file"]) for each in why(project, "*", image)}
    assert {
        name: found[name] for name in ("helper", "stamp", "small", "dropped", "wanted_by_dead_code", "idle")
    } == {
        "helper": ("entry", "main.c"),
        "stamp": ("retain", "part.c"),
        # ThinLTO emits what another module imports, so there the linker removes the last copy.
        "small": ("inlined" if kind == "full" else "unreferenced", "part.c"),
        "dropped": ("lto-dropped", "part.c"),
        "wanted_by_dead_code": ("unreferenced", "part.c"),
        "idle": ("member-not-loaded", "idle.c"),
    }


def assert_conflict_is_reported(project, compiler, link):
    """`link` takes a.o and liba.a, and fails."""
    project.write(
        {"a.c": "int other(void); int main(void) { return other(); }", "b.c": "int other(void) { return 0; }"}
    )
    project.run(f"{compiler} -flto -c a.c -fshort-wchar")
    project.run(f"{compiler} -flto -c b.c -Xclang -fwchar-type=int")
    project.run("llvm-ar-22 qcs liba.a b.o")
    report = project.run(f"keepmark check -- {link}", status=None).stdout
    assert all(word in report for word in ("wchar_size", "a.o", "liba.a(b.o)")), report
