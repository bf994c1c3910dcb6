import pytest

from elf_links import findings_of

WALK = """
    extern const struct step START[], STOP[];
    int main(void) {
        long total = 0;
        for (const struct step *each = START; each < STOP; each++) total += each->cost;
        return total != 7;
    }
"""
STEPS = """
    struct step { const char *name; long order, cost; };
    #define STEP(id, cost) __attribute__((used, section(SECTION) EXTRA)) struct step id = {#id, 0, cost};
    STEP(a, 1) STEP(b, 2) STEP(c, 4)
"""
OWN_ALIGNMENT = ", aligned(__alignof__(struct step))"
BY_SCRIPT = """'-DSECTION=".steps"' -DSTART=first -DSTOP=last"""
BY_NAME = """'-DSECTION="steps"' -DSTART=__start_steps -DSTOP=__stop_steps"""


def strides(project, command, extra="", before="", works=None):
    script = (
        f"SECTIONS {{ .steps : {{ {before} first = .; KEEP(*(.steps)) last = .; }} }} INSERT AFTER .data;"
    )
    project.write({"a.c": STEPS + WALK, "s.ld": script})
    link = "gcc -fsanitize=address" if "sanitize" in command else "gcc"
    project.build(f"{command} '-DEXTRA={extra}' -c a.c", f"{link} a.o -Wl,-T,s.ld -o app")
    found = findings_of(project, "table-stride")
    ran = project.run("./app", status=None, env={"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"})
    assert (ran.returncode == 0) == (not found if works is None else works)
    return found


@pytest.mark.parametrize("command", [f"gcc -O2 {BY_NAME}", f"gcc -O2 -flto {BY_SCRIPT}"])
def test_entries_that_the_compiler_aligns_further(project, command):
    [found] = strides(project, command)
    assert found["severity"] == "error"
    assert "entries of 24 bytes lie 32 apart" in found["message"]
    assert strides(project, command, OWN_ALIGNMENT) == []


def test_a_bound_before_the_padding(project):
    command = f"gcc -O2 {BY_SCRIPT}"
    [found] = strides(project, command, OWN_ALIGNMENT, "LONG(0)")
    assert found["fix"] == "Add `. = ALIGN(8);` just before `first` (s.ld:1)."
    assert strides(project, command, OWN_ALIGNMENT, "LONG(0) . = ALIGN(8);") == []


@pytest.mark.parametrize("compiler", ["clang-22", "gcc -fsanitize-sections=.steps"])
def test_redzones(project, compiler):
    command = f"{compiler} -O1 -fsanitize=address {BY_SCRIPT}"
    [found] = strides(project, command, OWN_ALIGNMENT)
    assert "redzone" in found["message"]
    assert found["severity"] == "error"
    if compiler == "clang-22":
        assert strides(project, command, ', no_sanitize("address")') == []


def test_buffers_that_are_copied_and_strings_are_no_table(project):
    source = """
        #define IN(name) __attribute__((used, section(#name), aligned(32)))
        IN(dma) char a[20] = {1}, b[20] = {1}, c[20] = {1};
        IN(notes) const char one[] = "one", two[] = "two";
        extern char __start_dma[], __stop_dma[], __start_notes[], __stop_notes[];
        int main(void) { return *a + *b + *c + (__stop_dma - __start_dma) + (__stop_notes - __start_notes); }
    """
    project.write({"a.c": source}).build("gcc -O1 a.c -o app")
    assert findings_of(project, "table-stride") == []
