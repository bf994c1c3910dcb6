"""Each way that code or data can hold an address, on each architecture."""

import sys
from pathlib import Path

import pytest

import keepmark
from elf_links import SPLIT
from support import need

TARGETS = {
    "thumb1": "--target=thumbv6m-linux-gnueabi",
    "thumb2": "--target=thumbv7m-linux-gnueabi",
    "arm": "--target=armv7a-linux-gnueabi -marm",
    "aarch64": "--target=aarch64-linux-gnu",
    "x86-64": "--target=x86_64-linux-gnu",
    "riscv32": "--target=riscv32-linux-gnu",
    "riscv64": "--target=riscv64-linux-gnu",
}
MODES = {
    "fixed": "-fno-pic -static",
    "shared": "-fPIC -shared -Wl,-e,_start",
    "packed": "-fPIE -static-pie -Wl,-z,pack-relative-relocs",
    "relocations": "-fno-pic -static -Wl,--emit-relocs",
}
CLANG = f"clang-22 -O2 {SPLIT} -nostdlib -fuse-ld=lld -Wl,--gc-sections"
PROGRAM = """
    #define APART __attribute__((noinline))
    volatile int sink, counter = 1;
    APART void called(void) { sink = 1; }
    APART void tail_called(void) { sink = 2; }
    APART void pointed_at(void) { sink = 3; }
    APART void in_table(void) { sink = 4; }
    APART void in_case(int n) { sink = n; }
    APART void virtual_method(void) { sink = 5; }
    __attribute__((retain, used)) APART void held(void) { sink = 6; }
    static int history[64];
    void (*volatile hook)(void);
    void (*table[])(void) = {0, in_table};
    struct shape { virtual void draw(); };
    void shape::draw() { virtual_method(); }
    shape instance;
    shape *volatile shapes = &instance;
    APART void choose(int n) {
        switch (n) {
        case 0: sink = 9; break;
        case 1: in_case(history[sink]); break;
        case 2: history[sink] = 7; break;
        case 3: sink = counter; break;
        case 4: hook = pointed_at; break;
        case 5: table[sink](); break;
        }
    }
    APART void work(void) { called(); choose(sink); shapes->draw(); tail_called(); }
    extern "C" void _start(void) { for (;;) work(); }
"""
REFERRERS = {
    "called": {"work"},
    "tail_called": {"work"},
    "in_case": {"choose"},
    "history": {"choose"},
    "counter": {"choose"},
    "pointed_at": {"choose"},
    "table": {"choose"},
    "in_table": {"table"},
    "instance": {"shapes"},
    "vtable for shape": {"instance"},
    "shape::draw": {"vtable for shape"},
    "virtual_method": {"shape::draw"},
    "held": set(),
}


def referrers(image, name):
    [found] = image.why(name, all=True)
    return {step.name for step in found.referrers}


def chain(image, name):
    [found] = image.why(name)
    return found.cause, [step.name for step in found.chain]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("target", TARGETS)
def test_every_reference_and_no_other(project, target, mode):
    project.write({"a.cpp": PROGRAM})
    project.run(f"{CLANG} {TARGETS[target]} {MODES[mode]} -fno-rtti -fno-exceptions a.cpp -o app")
    image = keepmark.open(project.path / "app")
    assert {name: referrers(image, name) for name in REFERRERS} == REFERRERS
    assert chain(image, "in_table") == ("entry", ["_start", "work", "choose", "table", "in_table"])
    assert chain(image, "held") == ("exported" if mode == "shared" else "unexplained", ["held"])
    assert ("relocations" in image.basis) == (mode == "relocations")


@pytest.mark.parametrize("linker", ["arm-none-eabi-ld", "ld.lld-22"])
def test_a_chain_passes_through_a_veneer(project, linker):
    script = "ENTRY(start) SECTIONS { .text 0x8000000 : { *(.text*) } .ram 0x20000000 : { *(.ram) } }"
    source = """
        __attribute__((noipa, section(".ram"))) int erase(void) { return 1; }
        int start(void) { return erase() + 1; }
    """
    project.write({"a.c": source, "a.ld": script}).run("arm-none-eabi-gcc -mcpu=cortex-m3 -Os -c a.c")
    project.run(f"{linker} -T a.ld a.o -o app")
    assert chain(keepmark.open(project.path / "app"), "erase") == ("entry", ["start", "erase"])


def test_the_halves_of_an_address_meet_across_a_branch_and_the_stack(project):
    source = """
        .globl _start
        .type _start, %function
        _start: adrp x19, spilt
                str x19, [sp, #8]
                adrp x19, hoisted
                b 2f
        1:      ldr w0, [x19, :lo12:hoisted]
                ldr x1, [sp, #8]
                add x1, x1, :lo12:spilt
                mov x19, sp
                ldr w0, [x19, :lo12:decoy]
                ret
        2:      cbz x0, 1b
                ret
        .size _start, . - _start
        .macro word name
        .type \\name, %object
        \\name: .word 0
        .size \\name, 4
        .endm
        .data
        .balign 4096
        .word 0
        word hoisted
        word decoy
        .balign 4096
        .word 0
        word spilt
    """
    project.write({"a.s": source}).run(f"{CLANG} {TARGETS['aarch64']} -static a.s -o app")
    image = keepmark.open(project.path / "app")
    assert [referrers(image, name) for name in ("hoisted", "spilt", "decoy")] == [
        {"_start"},
        {"_start"},
        set(),
    ]


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "riscv64"])
def test_a_threads_variable(project, target):
    source = """
        __thread int first = 1, second;
        __attribute__((noinline)) void one(int n) { first += n; }
        __attribute__((noinline)) void two(int n) { second += n; }
        void _start(int n) { one(n); two(n); }
    """
    project.write({"a.c": source}).run(f"{CLANG} {TARGETS[target]} {MODES['fixed']} a.c -o app")
    image = keepmark.open(project.path / "app")
    assert [referrers(image, name) for name in ("first", "second")] == [{"one"}, {"two"}]


@pytest.mark.parametrize("driver", ["g++", "arm-none-eabi-g++ --specs=nosys.specs"])
def test_a_caught_type_and_the_personality_routine(project, driver):
    source = """
        struct caught { int code; };
        void (*volatile hook)();
        int main() { try { hook(); } catch (caught &) { return 1; } }
    """
    project.write({"a.cpp": source}).run(f"{driver} -Os -static {SPLIT} a.cpp -Wl,--gc-sections -o app")
    image = keepmark.open(project.path / "app")
    [found] = image.why("typeinfo for caught")
    assert found.cause == "entry" and "main" in [step.name for step in found.chain]
    assert "unwind" in [step.edge for step in found.chain]
    assert image.why("__gxx_personality_v0")[0].cause == "entry"


def test_a_bound_is_not_the_variable_at_its_address(project):
    script = """
        ENTRY(reset)
        SECTIONS {
          .text 0x8000000 : {
            *(.text*) . = ALIGN(4); cmds_start = .; KEEP(*(.cmds)) cmds_end = .; *(.rodata*)
          }
          .data 0x20000000 : { _sdata = .; *(.data*) _edata = .; }
          .bss : { _sbss = .; *(.bss*) _ebss = .; }
        }
    """
    source = """
        extern char _sbss[], _ebss[];
        extern void (*const cmds_start[])(void), (*const cmds_end[])(void);
        volatile int given = 1, zeroed;
        void reboot(void) {}
        __attribute__((used, section(".cmds"))) void (*const command)(void) = reboot;
        __attribute__((noipa)) void work(void) { zeroed = given; }
        __attribute__((noipa)) void shell(void) { for (__auto_type c = cmds_start; c < cmds_end;) (*c++)(); }
        void reset(void) { for (volatile char *at = _sbss; at < _ebss; at++) *at = 0; work(); shell(); }
    """
    project.write({"a.c": source, "a.ld": script})
    project.run(f"arm-none-eabi-gcc -mcpu=cortex-m3 -Os {SPLIT} -nostdlib -T a.ld a.c -o app")
    image = keepmark.open(project.path / "app")
    assert [referrers(image, name) for name in ("zeroed", "given")] == [{"work"}, {"work"}]
    assert chain(image, "reboot") == ("unexplained", ["command", "reboot"])


def test_start_and_stop_symbols_stand_for_their_section(project):
    source = """
        extern const int __start_rows[], __stop_rows[];
        __attribute__((used, section("rows"))) const int one = 1, two = 2;
        int main(void) { return __stop_rows - __start_rows; }
    """
    project.write({"a.c": source}).run("gcc -O2 a.c -o app")
    assert [chain(keepmark.open(project.path / "app"), name)[0] for name in ("one", "two")] == [
        "start-stop"
    ] * 2


def test_the_end_of_one_section_is_not_the_start_of_the_next(project):
    source = """
        #define TABLE(name) extern const int __start_##name[], __stop_##name[]; \\
            __attribute__((used, section(#name))) const int in_##name = 1; \\
            __attribute__((noipa)) int count_##name(void) { return __stop_##name - __start_##name; }
        TABLE(one) TABLE(two) TABLE(three)
        int main(void) { return count_one() + count_two() + count_three(); }
    """
    project.write({"a.c": source}).run("gcc -O2 a.c -o app")
    image = keepmark.open(project.path / "app")
    for name in ("one", "two", "three"):
        [found] = image.why(f"in_{name}")
        assert f"count_{name}" in found.unavoidable


def test_mapping_symbols_show_which_functions_share_a_section(project):
    project.write({"a.c": "int used(void); int _start(void) { return used() + 1; }"})
    project.write({"b.c": "int used(void) { return 1; } int spare(void) { return 2; }"})
    project.run("aarch64-linux-gnu-gcc -O2 -nostdlib -static a.c b.c -Wl,--gc-sections -o app")
    [found] = keepmark.open(project.path / "app").why("spare")
    assert [(step.name, step.edge, step.object) for step in found.chain[1:]] == [
        ("used", "reference", "b.c"),
        ("spare", "same-section", "b.c"),
    ]


def test_an_unused_vtt_came_with_its_vtable(project):
    source = """
        struct base { virtual void run() {} };
        struct leaf : virtual base { void run() override; };
        void leaf::run() {}
        base *volatile held;
        int main() { held = new leaf; }
    """
    project.write({"a.cpp": source})
    project.run(f"g++ -O2 {SPLIT} a.cpp -Wl,--gc-sections -o app")
    assert chain(keepmark.open(project.path / "app"), "VTT for leaf") == (
        "entry",
        ["_start", "main", "vtable for leaf", "VTT for leaf"],
    )


def test_an_address_outlives_a_call_only_if_that_returns_to_it_and_not_in_it(project):
    source = """
        .globl _start
        .type _start, %function
        _start: adrp x5, kept
                adrp x0, returned
                bl other
                str w0, [x5, :lo12:kept]
                str w1, [x0, :lo12:returned]
                cbz x2, 1f
                adrp x6, unreached
                bl never
        1:      str w0, [x6, :lo12:unreached]
                ret
        .size _start, . - _start
        .type other, %function
        other:  mov x0, x1
                ret
        .size other, 8
        .type never, %function
        never:  b never
        .size never, 4
        .comm kept, 4
        .comm returned, 4
        .comm unreached, 4
    """
    project.write({"a.s": source}).run(f"{CLANG} {TARGETS['aarch64']} -static a.s -o app")
    image = keepmark.open(project.path / "app")
    assert [referrers(image, name) for name in ("kept", "returned", "unreached")] == [
        {"_start"},
        set(),
        set(),
    ]


def test_a_loop_that_adds_a_base_comes_to_an_end(project):
    source = """
        .syntax unified
        .globl _start
        .type _start, %function
        _start: ldr r0, 2f
        1:      add r0, r9
                add r0, r1
                add r0, pc
                b 1b
        .balign 4
        2:      .word 4
        .size _start, . - _start
        .comm first, 4
        .comm second, 4
    """
    project.write({"a.s": source}).run(f"{CLANG} {TARGETS['thumb2']} -static -Wl,--no-gc-sections a.s -o app")
    assert referrers(keepmark.open(project.path / "app"), "second") == {"_start"}


def test_a_short_jump_to_the_next_function(project):
    project.write({"a.c": "int work(int); int _start(int x) { return work(x); }"})
    project.write({"b.c": "volatile int v; int work(int x) { return x * v; }"})
    project.run(f"gcc -Os {SPLIT} -nostdlib -static a.c b.c -o app")
    assert referrers(keepmark.open(project.path / "app"), "work") == {"_start"}


@pytest.mark.parametrize("literal", [0x0800477D, 0xE002E002, 0x48004800])
def test_a_literal_is_not_code_where_no_mapping_symbol_says_so(project, literal):
    source = f"volatile unsigned v; void _start(void) {{ for (;;) v = {literal}; }} void a(void) {{ v++; }}"
    project.write({"a.c": source})
    project.run("arm-none-eabi-gcc -mcpu=cortex-m4 -Os -fno-toplevel-reorder -nostdlib a.c -Wl,-x -o app")
    image = keepmark.open(project.path / "app")
    assert (referrers(image, "v"), referrers(image, "a")) == ({"_start", "a"}, set())


@pytest.mark.parametrize("watch", ["", "keepmark run --"])
def test_xtensa_keeps_an_addend_in_the_word(project, watch):
    source = """
        static int second(int x) { return x * 5; }
        static int third(int x) { return x * 7; }
        int (*const table[])(int) = { second, third };
        int main(int n) { return table[n](n); }
    """
    options = "-Os -fdata-sections -nostdlib -Wl,-e,main,--gc-sections,--emit-relocs"
    project.write({"a.c": source}).run(f"{watch} xtensa-lx106-elf-gcc {options} a.c -o app")
    image = keepmark.open(project.path / "app")
    assert all("table" in referrers(image, name) for name in ("second", "third"))


def test_damaged_packed_relocations_are_named(project):
    project.write({"a.c": "static int v; int *p = &v;"})
    project.run(f"{CLANG} {TARGETS['aarch64']} -shared -fPIC -Wl,--pack-dyn-relocs=android a.c -o app")
    data = (project.path / "app").read_bytes()
    project.write({"app": data.replace(b"APS2\x01", b"APS2\x3f")})
    assert "packed relocations cannot be read" in project.run("keepmark size app", status=2).stderr


def test_a_line_after_lto_and_relaxation_at_address_0(project):
    source = """
        __attribute__((noipa)) void helper(void) { *(volatile int *)0x40000000 = 1; }
        void _start(void) {
            helper();
            for (;;);
        }
    """
    options = "-march=rv32ec -mabi=ilp32e -O1 -g -flto -nostdlib -Wl,-Ttext=0,--gc-sections"
    project.write({"a.c": source}).build(f"riscv64-unknown-elf-gcc {options} {SPLIT} a.c -o app")
    assert "a.c:3" in project.run("keepmark why app helper").stdout


@pytest.mark.parametrize("first", range(0, 84, 14))
def test_random_programs_in_every_code_model(project, first):
    need("clang-22", "ld.lld-22", "llvm-objcopy-22", "arm-none-eabi-gcc")
    need("aarch64-linux-gnu-gcc", "riscv64-unknown-elf-gcc")
    fuzzer = Path(__file__).parents[3] / "fuzz" / "references.py"
    assert project.run([sys.executable, fuzzer, first, 14]).stdout.startswith("14 of 14 images")


def test_the_count_of_a_clearing_is_no_use_of_the_variable_before(project):
    script = """
        ENTRY(reset)
        SECTIONS {
          .text 0x8000000 : { *(.text*) }
          .data 0x20000000 : { *(.data*) }
          .bss : { _sbss = .; *(.bss*) _ebss = .; }
          spare = .;
        }
    """
    source = """
        extern int _sbss[], _ebss[];
        volatile int given[4] = {1}, zeroed;
        __attribute__((noipa)) void work(void) { zeroed = given[0]; }
        void toil_and_trouble(void) __attribute__((alias("work")));
        void reset(void) { for (int *at = _sbss; at < _ebss;) *at++ = 0; toil_and_trouble(); }
    """
    project.write({"a.c": source, "a.ld": script})
    project.build(f"arm-none-eabi-gcc -mcpu=cortex-m0 -Os {SPLIT} -nostartfiles -T a.ld a.c -o app")
    assert "2000000d" in project.run("arm-none-eabi-objdump -d app").stdout
    project.run(["sh", "-c", "mkdir alone && cp app alone"])
    assert referrers(keepmark.open(project.path / "alone/app"), "given") == {"work"}
    for image in ("app", "alone/app"):
        assert "work" in [each["name"] for each in project.json(f"size {image}")["rows"]]
        assert "`spare` is 0x20000014" in project.run(f"keepmark why {image} spare", status=1).stderr
