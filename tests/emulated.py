"""Random programs for each architecture, and QEMU's registers after each of their instructions."""

import random
import re
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

from keepmark.machine.firmware import Firmware
from keepmark.machine.interpreter import Machine
from keepmark.machine.processors import processor_for
from keepmark.machine.values import Guess
from keepmark.objects.contents import open_contents


class Target(NamedTuple):
    compiler: str
    emulator: str
    origin: int
    start: str  # C that sets up a stack and calls `main`
    registers: str  # SLEIGH's names, in the order of QEMU's log
    pattern: str  # of one register in that log
    pc: str


def naked(*instructions):
    return f'__asm__(".section .start, \\"ax\\"; .global _start; _start: {"; ".join(instructions)}; .text");'


ARM = (" ".join(f"r{n}" for n in range(13)) + " sp lr", r"R\d\d=(\w+)", r"R15=(\w+)")
RISCV = (
    "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 s10 s11 t3 t4 t5 t6",
    r"x\d+/\w+ +(\w+)",
    r" pc +(\w+)",
)
VECTORS = """void _start(void) { main(); }
    __attribute__((section(".start"))) void *vectors[] = {(void *)0x20004000, _start};"""
MPS2, VIRT = "qemu-system-arm -M mps2-an385 -kernel", "qemu-system-arm -M virt -cpu cortex-a15 -kernel"
ARM_START = naked(".arm", "ldr sp, =0x40200000", "blx main", ".ltorg")
RISCV_START = naked("la sp, _start + 0x80000", "call main")
TARGETS = {
    "cortex-m0": Target("arm-none-eabi-gcc -mcpu=cortex-m0", MPS2, 0, VECTORS, *ARM),
    "cortex-m4": Target("arm-none-eabi-gcc -mcpu=cortex-m4", MPS2.replace("385", "386"), 0, VECTORS, *ARM),
    "arm": Target("arm-none-eabi-gcc -march=armv7ve -marm", VIRT, 0x40100000, ARM_START, *ARM),
    "thumb": Target(
        "arm-none-eabi-gcc -march=armv7ve -mthumb",
        VIRT,
        0x40100000,
        ARM_START.replace(".text", ".text; .thumb"),
        *ARM,
    ),
    "aarch64": Target(
        "aarch64-linux-gnu-gcc -static -fno-pie -mgeneral-regs-only -mstrict-align -Wl,--build-id=none",
        "qemu-system-aarch64 -M virt -cpu cortex-a53 -kernel",
        0x40100000,
        naked("mov x0, 0x40200000", "mov sp, x0", "bl main"),
        " ".join(f"x{n}" for n in range(31)) + " sp",
        r"(?:X\d\d|SP)=(\w+)",
        r"PC=(\w+)",
    ),
    "riscv32": Target(
        "riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32",
        "qemu-system-riscv32 -M virt -bios none -kernel",
        0x80000000,
        RISCV_START,
        *RISCV,
    ),
    "riscv64": Target(
        "riscv64-unknown-elf-gcc -march=rv64imac -mabi=lp64 -mcmodel=medany",
        "qemu-system-riscv64 -M virt -bios none -kernel",
        0x80000000,
        RISCV_START,
        *RISCV,
    ),
    **{
        name: Target(
            f"avr-gcc -mmcu={chip} -mcall-prologues",
            f"qemu-system-avr -M {board} -bios",
            -1,
            "",
            " ".join(f"R{n}" for n in range(26)) + " Xlo Xhi Ylo Yhi Zlo Zhi",
            r"R\[\d+\]: +(\w+)",
            r"PC: +(\w+)",
        )
        for name, chip, board in (("avr", "atmega328p", "uno"), ("avr6", "atmega2560", "mega2560"))
    },
}
TYPES = [f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 32, 64)]
LIBRARY = """
    void *memcpy(void *to, const void *from, size_t n) {
        for (volatile char *t = to; n--;) *t++ = *(const char *)from++; return to; }
    void *memset(void *to, int c, size_t n) { for (volatile char *t = to; n--;) *t++ = c; return to; }
    int raise(int signal) { return 0; }
"""


def program(seed, functions=10):
    """Arithmetic of every width, with conditions, loops, switches, arrays and calls through pointers."""
    pick = random.Random(seed)

    def expression(depth):
        if not depth:
            return pick.choice(
                [
                    "a",
                    "b",
                    "c",
                    "table[a & 7]",
                    "bytes[b & 7]",
                    str(pick.getrandbits(pick.choice([3, 8, 31]))),
                ]
            )
        x, y, kind = expression(depth - 1), expression(depth - 1), pick.choice(TYPES)
        return pick.choice(
            [
                *(
                    f"({kind})({x} {sign} {y})"
                    for sign in ("+", "-", "*", "&", "|", "^", "<", "<=", "==", "& ~")
                ),
                *(f"(({kind}){x} {sign} ({y} & 7))" for sign in ("<<", ">>")),
                *(f"(({kind}){x} {sign} (({y} & 63) + 1))" for sign in "/%"),
                f"({x} > {y} ? {expression(0)} : -{expression(0)})",
                f"__builtin_{pick.choice(['clz', 'ctz', 'bswap32'])}({x} | 64)",
            ]
        )

    lines = ["#include <stdint.h>", "#include <stddef.h>", "int main(void);", LIBRARY]
    lines += ["int32_t table[8] = {1, -2, 3, 40000, -50000}; int8_t bytes[8] = {-1, 2, -128, 127, 5};"]
    for number in range(functions):
        cases = " ".join(f"case {n}: c {pick.choice('+^-')}= {expression(1)}; break;" for n in range(5))
        lines.append(
            f"uint32_t f{number}(uint32_t x) {{ {pick.choice(TYPES)} a = x, b = x >> 5;"
            f"{pick.choice(TYPES)} c = ~x;"
            f"for (int i = 0; i < 2; i++) {{ a = {expression(2)}; "
            f"if ({expression(1)}) bytes[c & 7] = b;"
            f"switch (b & 7) {{ {cases} }} b += {expression(2)}; table[b & 7] ^= c; }}"
            f"return a + b + c + x; }}"
        )
    names = ", ".join(f"f{number}" for number in range(functions))
    lines.append(
        f"uint32_t (*volatile all[])(uint32_t) = {{{names}}};"
        f"volatile uint32_t result = {pick.getrandbits(32)};"
        "__attribute__((noinline)) void done(void) { for (;;) result; }"
        f"int main(void) {{ for (int i = 0; i < {functions}; i++) result = all[i](result); done(); }}"
    )
    return "\n".join(lines)


def build(folder, target, source, options):
    (folder / "p.c").write_text(f"{source}\n{target.start}\n")
    (folder / "p.ld").write_text(
        f"ENTRY(_start) SECTIONS {{ .text {target.origin} : {{ *(.start) *(.text* .rodata* .srodata*) }}"
        ".data : { *(.data* .sdata* .sbss* .bss*) LONG(0) } .bss : { . += 4; } }"
    )
    layout = "-nostdlib -T p.ld -lgcc" if target.origin >= 0 else ""
    command = f"{target.compiler} {options} -w -fwrapv -ffreestanding p.c {layout} -o p.elf"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "p.elf"


def machine_for(path):
    firmware = Firmware(open_contents(path))
    processor = processor_for(firmware)
    return Machine(firmware, processor, processor.reset())


@contextmanager
def emulated(target, path, parse=lambda text: int(text, 16)):
    """The program counter and the registers before each instruction."""
    program, *options = target.emulator.split()
    usage = subprocess.run([program, "-help"], capture_output=True, text=True, check=True).stdout
    single = "-accel tcg,one-insn-per-tb=on" if "one-insn-per-tb" in usage else "-singlestep"
    quiet = f"-display none -monitor none -serial none -nic none {single} -d cpu,nochain"
    with subprocess.Popen(
        [program, *quiet.split(), *options, path], stderr=subprocess.PIPE, text=True
    ) as process:

        def states():
            pc, values, count = None, [], len(target.registers.split())
            for line in process.stderr:
                pc = int(found[1], 16) if (found := re.search(target.pc, line)) else pc
                values += map(parse, re.findall(target.pattern, line))
                if len(values) >= count:
                    yield pc, values[:count]
                    values = []

        try:
            yield states()
        finally:
            process.kill()


def compare(target, path):
    """Runs both up to `done`. Returns how many instructions that took, or fails at the first difference."""
    machine = machine_for(path)
    state, done, last = machine.path, machine.firmware.value("done"), 0
    with emulated(target, path) as states:
        for pc, values in states:
            if not state.steps and pc != state.pc:  # QEMU's own boot code
                continue
            if pc != state.pc and target.origin < 0 and state.pc - pc in (2, 4):  # It logs what AVR skips.
                continue
            assert pc == state.pc, f"after {last:#x}"
            for name, value in zip(target.registers.split(), values, strict=True):
                ours = state.registers[name]
                if not isinstance(ours, Guess) and name != "zero" and (state.steps > 2 or name != "sp"):
                    assert ours == value, f"{name} is {ours:#x}, not {value:#x}, after {last:#x}"
            if pc == done:
                assert isinstance(state.memory.load(machine.firmware.value("result"), 4), int)
                return state.steps
            last = pc
            machine.step()
            assert not machine.forks, f"the branch at {last:#x} is unknown"
    raise AssertionError("QEMU ended early")
