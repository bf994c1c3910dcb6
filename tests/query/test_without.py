"""`size --without`, held against real relinks."""

import pytest

import keepmark
from elf_links import ARM
from samples import SPLIT
from support import Project

# `shared` goes only when both of its users do. The functions are small, so unwind entries weigh much.
STEPS = "".join(f"F step{n}(int x) {{ return step{n - 1}(x + {n}) * 3; }}\n" for n in range(1, 120))
PROGRAM = f"""
#define F __attribute__((noipa)) int
F step0(int x) {{ return x; }}
{STEPS}
F shared(int x) {{ return step119(x) + 1; }}
F left(int x) {{ return shared(x) + 2; }}
F right(int x) {{ return shared(x) + 3; }}
F spare(int x) {{ return x + 4; }}
__attribute__((retain)) F probe(int x) {{ return x + 5; }}
int main(int count, char **words) {{
#ifndef CUT
    count += left(count) + right(count);
#endif
    return probe(count);
}}
"""
SENSOR = """
    volatile float reading;
    volatile double wide;
    int main(void) {
    #ifndef CUT
        wide = wide / reading + wide * 0.9;
    #endif
        reading = reading * 0.9f;
    }
"""


def total(project, image):
    return int(project.run(f"size {image}").stdout.split()[9])


@pytest.fixture(scope="module", params=["", "-Wl,--no-eh-frame-hdr"])
def program(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("without")).write({"a.c": PROGRAM})
    link = f"gcc -O2 {SPLIT} a.c -Wl,--gc-sections {request.param}"
    project.build(f"{link} -o app").run(f"{link} -DCUT -o small")
    project.run("cp app alone")
    return project


def test_several_names_free_what_a_relink_does(program):
    saved = total(program, "app") - total(program, "small")
    both = program.json("size app --without left --without right")
    assert both["frees"] == pytest.approx(saved, rel=0.02)
    assert sum(row["size"] for row in both["rows"]) < saved / 2  # The rest is unwind data and padding.
    assert (both["names"], both["users"]) == (["left", "right"], ["main"])
    assert keepmark.open(program.path / "app").without("left").frees < 100


def test_a_lone_image_tells_it_too(program):
    saved = total(program, "app") - total(program, "small")
    alone = program.path / "release/app"
    alone.parent.mkdir()
    (program.path / "alone").rename(alone)
    image = keepmark.open(alone)
    assert image.evidence == "image"
    assert image.without("left", "right").frees == pytest.approx(saved, rel=0.02)


def test_what_cannot_go_is_named(program):
    image = keepmark.open(program.path / "app")
    found = image.without("probe", "spare", "heap")
    assert (found.frees, found.stays, found.absent) == (0, ["probe"], ["spare", "heap"])
    with pytest.raises(keepmark.errors.KeepmarkError, match="did you mean right"):
        image.without("rigt")


def test_a_family(project):
    link = f"{ARM} -Os {SPLIT} --specs=nano.specs --specs=nosys.specs -Wl,--gc-sections a.c"
    link += " -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16"
    project.write({"a.c": SENSOR}).build(f"{link} -o app").run(f"{link} -DCUT -o small")
    saved = total(project, "app") - total(project, "small")
    saved -= main_size(project, "app") - main_size(project, "small")
    frees = project.json("size app --without double")["frees"]
    assert frees == pytest.approx(saved, rel=0.02)
    text = project.run("keepmark size app --without double --top 1").stdout
    assert text.startswith(f"frees {frees:,} bytes") and "used by: main\n" in text


def main_size(project, image):
    lines = project.run(f"arm-none-eabi-nm -S {image}").stdout.splitlines()
    return next(int(line.split()[1], 16) for line in lines if line.endswith(" main"))


def test_an_image_whose_references_are_unknown_gets_no_figure(project):
    project.write({"a.c": "int table[99] = {1}; int _start(int n) { return table[n]; }"})
    link = f"clang-22 --target=powerpc-linux-gnu -fno-pic {SPLIT} -nostdlib -static -fuse-ld=lld a.c -o app"
    project.run(link)
    assert "what would go is unknown" in project.run("keepmark size app --without table", status=2).stderr
    project.run(f"{link} -Wl,--emit-relocs")
    assert project.json("size app --without table")["frees"] > 300


def test_newlibs_file_locks_are_no_floating_point_helpers(firmware):
    image = keepmark.open(firmware.path / "fw.elf")
    assert image.why("__fp_lock")[0].fate == "kept"
    assert image.without("float").absent == ["float"]


def test_padding_before_what_stays_is_worked_out_again(project):
    """Taking out 20 bytes saves 64 if the aligned function can then move up, and otherwise nothing."""
    source = r"""
        .macro function name, size, alignment
        .section .text.\name, "ax"; .balign \alignment; .globl \name
        \name: .skip \size; .size \name, \size
        .endm
        function _start, 56, 64; function gain, 20, 4; function first, 8, 64
        function idle, 20, 4; function second, 8, 64
        .section .text._start; .word first, second
        #if CUT != 1
        .reloc 0, R_ARM_NONE, gain
        #endif
        #if CUT != 2
        .reloc 0, R_ARM_NONE, idle
        #endif
    """
    link = f"{ARM} -nostdlib a.S -Wl,--gc-sections"
    project.write({"a.S": source}).build(f"{link} -o app")
    for cut, name, saved in [(1, "gain", 64), (2, "idle", 0)]:
        project.run(f"{link} -DCUT={cut} -o small")
        assert total(project, "app") - total(project, "small") == saved
        assert keepmark.open(project.path / "app").without(name).frees == saved


@pytest.mark.parametrize(
    "compiler",
    [
        f"{ARM} -Os",
        "aarch64-linux-gnu-gcc -O2 -static",
        "clang-22 --target=thumbv7em-none-eabi -fuse-ld=lld -Oz -fdata-sections",
    ],
)
def test_an_anchor_is_not_taken_for_its_first_variable(project, compiler):
    source = """
        volatile int first, second; int third[500];
        void use(void *);
        __attribute__((noinline)) void tick(void) { first++; second++; }
        void _start(void) { second += 3; tick(); use(third); }
    """
    project.write({"a.c": source, "b.c": "void use(void *at) {}"})
    project.build(f"{compiler} -ffunction-sections -nostdlib a.c b.c -Wl,--gc-sections -o app")
    image = keepmark.open(project.path / "app")
    first, second = image.without("first"), image.without("second")
    assert (first.frees, first.users) == (0, ["tick"])
    assert (second.frees, second.users) == (0, ["_start", "tick"])


def test_an_unwind_table_uses_a_name_for_its_function(project):
    source = """
        void work(void), done(int *);
        void _start(void) { int guard __attribute__((cleanup(done))) = 0; work(); }
    """
    names = "work", "done", "__gcc_personality_v0", "__aeabi_unwind_cpp_pr0", "_Unwind_Resume"
    project.write({"a.c": source, "b.c": "".join(f"void {each}(void) {{}}" for each in names)})
    project.build(f"{ARM} -Os {SPLIT} -fexceptions -nostdlib a.c b.c -Wl,--gc-sections -o app")
    assert keepmark.open(project.path / "app").without("__gcc_personality_v0").users == ["_start"]


def test_a_wrapped_name_means_its_wrapper(project):
    project.write(
        {
            "a.c": "int rand(void); int main(void) { return rand(); }",
            "b.c": "static volatile char table[4000] = {1}; int __wrap_rand(void) { return table[1]; }",
        }
    ).build(f"gcc -O1 {SPLIT} a.c b.c -Wl,--gc-sections,--wrap=rand -o app")
    assert project.json("size app --without rand")["frees"] > 4000
