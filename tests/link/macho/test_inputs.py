import pytest

from elf_links import causes, compile_plainly, fate, why
from macho_links import MAIN, archive, clang, link
from spies import write_spy

PLUGIN = "__attribute__((used)) int plugin = 1;\n"


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("-L 'my libs' -lplug", "member-not-loaded"),
        ("-F 'my libs' -framework Plug", "member-not-loaded"),
        ("-Wl,-syslibroot,. '-L/my libs' -Wl,-hidden-lplug", "member-not-loaded"),
        ("-Wl,-filelist,list", "member-not-loaded"),
        ("-Wl,--start-lib plug.o -Wl,--end-lib", "member-not-loaded"),
        ("-Wl,-all_load 'my libs/libplug.a'", "retain"),
    ],
)
def test_archives_are_found_as_the_linker_finds_them(project, inputs, cause):
    compile_plainly(
        project,
        {"main.c": MAIN, "plug.c": PLUGIN, "my libs/Plug.framework/x": "", "list": "my libs/libplug.a\n"},
        clang(),
    )
    for name in ("libplug.a", "Plug.framework/Plug"):
        archive(project, f"'my libs/{name}'", "plug.o")
    project.build(link(f"main.o {inputs}"))
    assert causes(project)["plugin"] == cause


def test_members_of_one_name(project):
    project.write({"main.c": "int wanted(int); int main(void) { return wanted(1); }"})
    for name in ("spare", "wanted"):
        project.write(
            {f"{name}/x.cpp": f"__attribute__((weak)) int shared; int {name}(int v) {{ return shared; }}"}
        )
        project.run(f"{clang()} -c {name}/x.cpp -o {name}/x.o")
    project.run(f"{clang()} -xc++ -c main.c")
    archive(project, "liba.a", "spare/x.o wanted/x.o")
    project.build(link("liba.a main.o -mlinker-version=700"))
    assert causes(project) == {
        "main": "entry",
        "wanted": "entry",
        "shared": "entry",
        "spare": "member-not-loaded",
    }


def test_universal_inputs_and_images(project):
    source = "#ifdef __arm64__\nint on_arm;\n#else\nint on_intel;\n#endif\n"
    source += "__attribute__((used)) static int stamp = 1;\n"
    project.write({"main.c": MAIN, "a.c": source, "plug.c": PLUGIN})
    both = f"{clang()} -arch x86_64 -arch arm64 -fuse-lipo=llvm-lipo"
    project.run(f"{both} -c main.c plug.c")
    project.build(f"{both} -c a.c")
    project.run("llvm-libtool-darwin-22 -static plug.o -o libplug.a")
    for cpu, own in (("x86_64", "on_intel"), ("arm64", "on_arm")):
        project.build(link("main.o a.o libplug.a", cpu))
        assert causes(project) == {
            "main": "entry",
            own: "unreferenced",
            "stamp": "retain",
            "plugin": "member-not-loaded",
        }
        assert why(project, "stamp")[0]["line"] == 6
    size = project.json("size app")["total"]
    project.build(link("main.o a.o libplug.a").replace(clang(), both))
    assert fate(project, "stamp") == ("kept", "retain")
    assert project.json("size app")["total"] == size


@pytest.mark.parametrize("options", ["", "-Wl,-map,own.map,-t,-why_live,_main"])
def test_watching_changes_nothing(project, options):
    compile_plainly(project, {"main.c": MAIN, "plug.c": PLUGIN}, f"{clang()} -g")
    archive(project, "libplug.a", "plug.o")

    def outcome(launcher):
        done = project.run(f"{launcher} {link(f'main.o -Wl,-force_load,libplug.a {options}')}")
        return done.stdout, done.stderr, {path.name: path.read_bytes() for path in project.path.iterdir()}

    plain, watched = outcome(""), outcome("keepmark run --")
    del watched[2]["app.keepmark"]
    assert watched == plain
    project.run("llvm-strip-22 app")
    assert fate(project, "plugin") == ("kept", "retain")
    project.write(
        {"app": plain[2]["app"].replace(b"\xc0\x03\x5f\xd6", b"\x1f\x20\x03\xd5")}
    )  # ret becomes nop
    assert "app" in project.run("keepmark why app plugin", status=2).stderr


def test_a_link_that_fails_for_want_of_extern_c(project):
    compile_plainly(
        project,
        {"main.c": "void handler(void); int main(void) { handler(); }", "a.cpp": "void handler() {}"},
        clang(),
    )
    command = link("main.o a.o").replace(",-undefined,dynamic_lookup", "")
    assert 'extern "C"' in project.run(f"keepmark check -- {command}", status=None).stdout


def test_apples_linker_gets_only_documented_flags(project):
    """A stand-in, which gives its version as Apple's linker does, and lets ld64.lld link."""
    script = """
        #!/bin/sh
        case "$1" in
            --version) echo "ld: unknown option: --version" >&2; exit 1;;
            -v) echo "@(#)PROGRAM:ld PROJECT:ld-1167.5" >&2; exit 0;;
        esac
        echo "$@" >> calls
        case " $* " in *" -t "*) echo "lib.a(spare.o)";; esac  # it lists members that it does not load
        exec ld64.lld-22 "$@"
    """
    write_spy(project, "bin/ld", script)
    compile_plainly(project, {"main.c": MAIN + PLUGIN, "spare.c": "int spare;"}, clang())
    archive(project, "lib.a", "spare.o")
    arguments = "-arch arm64 -platform_version macos 13 13 -dead_strip main.o lib.a -o app"
    project.build(f"bin/ld {arguments}")
    own, private = (project.path / "calls").read_text().splitlines()
    assert own == arguments
    added = {word for word in private.split() if word.startswith("-")} - set(own.split())
    assert added == {"-t", "-why_load", "-map", "-object_path_lto"}
    assert causes(project) == {"main": "entry", "plugin": "retain", "spare": "member-not-loaded"}
