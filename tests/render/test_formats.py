"""Every command that weighs, on Mach-O and PE."""

import re

import pytest

from samples import SPLIT, row_named

SOURCE = """
    static volatile char table[6000] = {1}, scratch[3000];
    const char *volatile sink;
    __attribute__((noinline)) int leaf(int at) { sink = TEXT; return table[at] + scratch[at]; }
    __attribute__((noinline)) int feature(int at) { return leaf(at) + 1; }
    volatile int input = 1;
    int tally[4];
    __attribute__((constructor)) static void set_up(void) { tally[input] = input; }
    int start(void) {
    #ifndef CUT
        return feature(input) + 2;
    #endif
        return input;
    }
""".replace("TEXT", '"' + "t" * 500 + '"')
BUILDS = {
    "macho": "clang-22 -target arm64-apple-macos11 -nostdlib -fuse-ld=lld -Wl,-dead_strip,-e,_start",
    "msvc": "clang-22 -target x86_64-pc-windows-msvc -nostdlib -fuse-ld=lld "
    "-Wl,/entry:start,/subsystem:console,/opt:ref",
    "mingw": "x86_64-w64-mingw32-gcc -fno-asynchronous-unwind-tables -nostdlib -Wl,--gc-sections,-e,start",
}


def section_bytes(project, image):
    listing = project.run(f"llvm-readobj-22 --sections {image}").stdout
    return sum(int(size, 16) for size in re.findall(r"(?m)^    (?:Virtual)?Size: (0x\w+)", listing))


@pytest.mark.parametrize("kind", BUILDS)
def test_sizes_cuts_diffs_and_policy(project, kind):
    build = f"{BUILDS[kind]} -O1 {SPLIT} a.c"
    project.write({"a.c": SOURCE, "keepmark.toml": 'forbid = ["leaf"]\nrequire = ["start"]'})
    project.build(f"{build} -o full.exe", f"{build} -DCUT -o cut.exe")
    sizes = project.json("size full.exe")
    assert sizes["total"] == section_bytes(project, "full.exe") == sum(row["size"] for row in sizes["rows"])
    assert row_named(sizes, "table")["size"] in range(6000, 6033)  # these formats state no sizes
    predicted = row_named(sizes, "feature")["retained"]
    assert predicted > 9000
    assert 0 <= sizes["total"] - section_bytes(project, "cut.exe") - predicted < 200

    (leaf,) = project.json("why full.exe leaf")["definitions"]
    assert leaf["unavoidable"] == ["start", "feature"]
    appeared = project.json("diff cut.exe full.exe")["appeared"]
    assert {"feature", "leaf", "table", "scratch"} <= {each["name"] for each in appeared}
    assert {(each["via"]["source"], each["via"]["target"]) for each in appeared} == {("start", "feature")}
    (finding,) = project.json("check full.exe")["findings"]
    assert "start -> feature -> leaf" in finding["message"]
    project.run("keepmark report full.exe -o full.html")
    assert "only an ELF link" in project.run("keepmark check full.exe --as-linker lld", status=2).stderr
