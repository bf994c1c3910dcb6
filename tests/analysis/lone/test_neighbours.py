"""Addresses that lie beside what they mean, or that look like small numbers."""

import pytest

import keepmark
from elf_links import SPLIT

SCRIPT = """
    ENTRY(reset)
    SECTIONS {
      .text 0x8000000 : { *(.text*) *(.rodata*) }
      .itcm 0 : { *(.itcm*) }
      .bss 0x20000000 : { *(SORT(.bss*)) }
    }
"""
GCC = f"arm-none-eabi-gcc -mcpu=cortex-m7 -O2 -g {SPLIT} -nostdlib -Wl,--gc-sections -T board.ld"


def built(project, source, options=""):
    text = f"#define OWN __attribute__((noipa))\nvolatile int v;\n{source}"
    project.write({"a.c": text, "board.ld": SCRIPT}).run(f"{GCC} a.c {options} -o app")
    return keepmark.open(project.path / "app")


def freed(project, *options):
    return project.run(["keepmark", "size", "app", *options, "--top", "0"]).stdout.partition("without:")[0]


@pytest.mark.parametrize("count", [1, 2000])
def test_a_loop_that_starts_before_its_array_does_not_keep_the_neighbour(project, count):
    source = f"""int a_log[{count}], b_samples[250];
        OWN void logger(void) {{ a_log[v] = v; }}
        OWN void scale(void) {{ for (int i = 0; i < 250; i++) b_samples[i] += v; }}
        void reset(void) {{ scale(); logger(); for (;;); }}"""
    built(project, source)
    assert "a_log" in freed(project, "--without", "logger")
    assert "b_samples" in freed(project, "--without", "scale")


def test_the_end_of_an_array_is_not_the_padding_after_it(project):
    source = """int a_stack[50]; char b_dma[1024] __attribute__((aligned(1024)));
        OWN void start(void) { v = (int)(a_stack + 50); }
        void reset(void) { v = (int)b_dma; start(); for (;;); }"""
    built(project, source)
    rows = freed(project, "--without", "start")
    assert "a_stack" in rows and "(section .bss)" not in rows


@pytest.mark.parametrize("call", ["", "long_call"])
@pytest.mark.parametrize("after", ["", "v = 1;"])
def test_a_function_at_address_0_is_reached(project, call, after):
    source = f"""__attribute__((section(".itcm"), {call})) OWN void fast(void) {{ v = 2; }}
        OWN void feature(void) {{ fast(); {after} }}
        void reset(void) {{ feature(); for (;;); }}"""
    built(project, source)
    assert "fast" in freed(project, "--without", "feature")


@pytest.mark.parametrize("archive", ["l.a", "libwith_a_rather_long_name.a"])
def test_a_map_shows_what_an_option_keeps(project, archive):
    """As in newlib-nano, whose `printf` refers weakly to `_printf_float`."""
    plain = "__attribute__((weak)) int forced(int); int plain(int n) { return forced ? forced(n) : n; }"
    project.write({"b.c": "int forced(int n) { return n + 1; }", "c.c": plain})
    project.run(f"{GCC} -c b.c c.c")
    project.run(f"ar rcs {archive} b.o c.o")
    source = """int plain(int); OWN void feature(void) { v = plain(v); }
        void reset(void) { feature(); for (;;); }"""
    built(project, source, f"{archive} -u forced -Wl,-Map=app.map")
    rows = freed(project, "--map", "app.map", "--without", "feature")
    assert "plain" in rows and "forced" not in rows
    assert "neither `-u`" in project.run("keepmark size app --without feature").stdout


def test_a_path_from_another_folder_is_not_in_the_projects_directory(project, monkeypatch):
    project.write({"src/own.c": "const char own[100] = {1};", "lib/src/far.c": "const char far[900] = {1};"})
    project.run(
        f"{GCC} -c src/own.c lib/src/far.c -fdebug-prefix-map=lib/= -fdebug-prefix-map={project.path}=."
    )
    built(project, "extern const char own[], far[]; void reset(void) { v = own[v] + far[v]; }", "own.o far.o")
    monkeypatch.chdir(project.path)
    for limit, codes in ((99, ["over-budget"]), (500, ["incomplete"]), (2000, [])):
        project.write({"keepmark.toml": f"budget.directory.src = {limit}"})
        findings = keepmark.open("app").check(image_only=True).findings
        assert [each.code for each in findings if each.name == "src"] == codes


def referrers(image, name):
    return {each.name for each in image.why(name, all=True)[0].referrers}


def test_the_end_of_an_array_is_not_the_next_files_static(project):
    project.write({"b.c": "static volatile int b_count; void count(void) { b_count++; }"})
    source = """static int a_stack[50]; void count(void);
        OWN void start(void) { v = (int)(a_stack + 50); }
        void reset(void) { count(); start(); for (;;); }"""
    image = built(project, source, "b.c")
    assert (referrers(image, "a_stack"), referrers(image, "b_count")) == ({"start"}, {"count"})


def test_a_table_points_to_a_function_at_address_0(project):
    source = """__attribute__((section(".itcm"))) OWN void fast(void) { v = 2; }
        OWN void slow(void) { v = 3; }
        void (*table[])(void) = {fast, slow}; int flag = 1;
        void reset(void) { table[flag](); for (;;); }"""
    assert referrers(built(project, source), "fast") == {"table"}
