"""Reading command lines and response files."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keepmark.errors import KeepmarkError
from keepmark.watch import response
from keepmark.watch.command import Stage, Tool, parse


def read(line):
    return parse(shlex.split(line))


@pytest.mark.parametrize(
    ("line", "tool", "launcher", "driver"),
    [
        ("/opt/bin/arm-none-eabi-gcc-12.2.1 a.c", Tool.COMPILER, "", "/opt/bin/arm-none-eabi-gcc-12.2.1"),
        ("x86_64-w64-mingw32-g++-posix a.c", Tool.COMPILER, "", "x86_64-w64-mingw32-g++-posix"),
        ("ccache distcc clang++-22 a.c", Tool.COMPILER, "ccache distcc", "clang++-22"),
        ("ccache debug=true zig c++ a.c", Tool.COMPILER, "ccache debug=true", "zig c++"),
        ("python3 -m ziglang cc a.c", Tool.COMPILER, "", "python3 -m ziglang cc"),
        ("zig ld.lld a.o", Tool.LINKER, "", "zig ld.lld"),
        ("aarch64-linux-gnu-ld.gold a.o", Tool.LINKER, "", "aarch64-linux-gnu-ld.gold"),
        ("lld-link-22 a.obj", Tool.LINKER, "", "lld-link-22"),
        ("mold -run make", Tool.OTHER, "", "mold"),
        ("gcc-ar rcs a.a", Tool.OTHER, "", "gcc-ar"),
        ("clang-tidy a.c", Tool.OTHER, "", "clang-tidy"),
        ("ccache -s", Tool.OTHER, "", "ccache"),
        ("zig build", Tool.OTHER, "", "zig"),
        ("build", Tool.OTHER, "", "build"),
    ],
)
def test_tools_are_told_by_name(line, tool, launcher, driver):
    command = read(line)
    assert (command.tool, command.launcher, command.driver) == (tool, launcher.split(), driver.split())


@pytest.mark.parametrize(
    ("line", "stage", "sources", "output"),
    [
        ("gcc -c a.c -MF b.c -MT c.c -include d.c -ox.o", Stage.OBJECT, ["a.c"], "x.o"),
        ("gcc a.c b.o -Xlinker -Map -Xlinker m.c -o app", Stage.LINK, ["a.c"], "app"),
        ("gcc -x c - -x none b.o c.S", Stage.LINK, ["-", "c.S"], None),
        ("gcc -c -E a.c", Stage.PREPROCESS, ["a.c"], None),
        ("gcc -MM a.c", Stage.PREPROCESS, ["a.c"], None),
        ("gcc -L. -lapp", Stage.LINK, [], None),
        ("gcc -v", Stage.QUERY, [], None),
        ("gcc -Wl,--version", Stage.QUERY, [], None),
        ("gcc -print-file-name=libc.a", Stage.QUERY, [], None),
        ("g++ pch.hpp -o pch.gch", Stage.PRECOMPILE, ["pch.hpp"], "pch.gch"),
        ("clang-cl /c /Fox.obj /Fey.exe /I inc /Tp a.c", Stage.OBJECT, ["a.c"], "x.obj"),
        ("clang-cl a.c /Fey.exe /link /out:z b.c", Stage.LINK, ["a.c"], "y.exe"),
        ("ld -r a.o -o b.o", Stage.LINK, [], "b.o"),
        ("ld --version", Stage.QUERY, [], None),
    ],
)
def test_stage_sources_and_output(line, stage, sources, output):
    command = read(line)
    assert (command.stage, [source.path for source in command.sources], command.output) == (
        stage,
        sources,
        output,
    )


@pytest.mark.parametrize(
    ("line", "is_probe"),
    [
        ("gcc -o conftest conftest.c", True),
        ("cc -c /b/CMakeFiles/CMakeScratch/TryCompile-x/src.c", True),
        ("cc /b/meson-private/tmp1/testfile.c -o /b/meson-private/tmp1/output.exe", True),
        ("cc -c /b/CMakeFiles/_CMakeLTOTest-C/src/foo.c", True),
        ("gcc -x c /dev/null -o /dev/null", True),
        ("cc -c config.c -o CMakeFiles/app.dir/config.c.o", False),
    ],
)
def test_configure_probes(line, is_probe):
    assert read(line).is_probe == is_probe


def test_response_files_nest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outer").write_bytes(b"\xef\xbb\xbf-c 'a b.c'\r\n@inner @missing")
    (tmp_path / "inner").write_text(r'-DS=\"x\ y\" "" -o"c\\d"')
    assert read("gcc @outer").arguments == ["-c", "a b.c", '-DS="x y"', "", "-oc\\d", "@missing"]


def test_a_response_file_that_names_itself_is_refused(tmp_path):
    (tmp_path / "loop").write_text(f"@{tmp_path}/loop")
    with pytest.raises(KeepmarkError, match="loop: more than 2000 response files"):
        response.expand([f"@{tmp_path}/loop"])


def test_windows_quoting_leaves_backslashes_alone():
    assert response.split(r'C:\a\b.obj "c d\\" e\"f', windows=True) == [r"C:\a\b.obj", "c d\\", 'e"f']


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("a \t\n\\\"'@é", max_size=8), max_size=4), st.booleans())
def test_words_survive_a_response_file(words, windows):
    assert response.split(response.join(words, windows), windows) == words


def test_kbuild_only_tries_options_out():
    assert parse(["ld", "-m", "elf_i386", "-z", "noexecstack", "-v"]).stage is Stage.QUERY
    assert parse(["ld", "-v", __file__]).links
    assert parse(["gcc", "-x", "c", "-", "-c", "-o", ".tmp_123/tmp"]).is_probe
    assert not parse(["ld", "a.o", "-o", ".tmp_vmlinux.kallsyms1"]).is_probe
