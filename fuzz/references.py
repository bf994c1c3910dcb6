"""Random programs whose references are known, against those that keepmark finds in the image alone.

Each seed picks a compiler and machine, a code model, an optimisation level and a strip level.
usage: python fuzz/references.py [FIRST_SEED] [COUNT] [1, for section anchors]
"""

import os
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import keepmark

FIXED, PIE, SHARED = "-fno-pic -static", "-fPIE -pie", "-fPIC -shared"
HOSTED = [FIXED, PIE, SHARED, f"{FIXED} -Wl,--emit-relocs"]
FLASH = "-Wl,-Ttext=0x8000000,-Tdata=0x20000000"
AT_ZERO = "-T zero.ld"
CLANG = "clang-22 -fuse-ld=lld --target="
PACKED = [f"{SHARED} -Wl,--pack-dyn-relocs={form}" for form in ("android", "relr,--use-android-relr-tags")]
X86 = [*HOSTED, *(f"{each} -mcmodel=large" for each in (FIXED, PIE, SHARED)), f"{PIE} -mcmodel=medium"]
A64 = [*HOSTED, f"{FIXED} -mcmodel=large", f"{PIE} -mcmodel=tiny"]
RISCV = [
    FLASH,
    AT_ZERO,
    f"{FLASH} -mcmodel=medany",
    f"{FLASH} -mno-relax",
]
PIC_BASE = f"{FLASH} -fPIC -msingle-pic-base -mpic-register=r9 -mno-pic-data-is-text-relative"
GCC_ARM = [FLASH, AT_ZERO, f"{FLASH} -mlong-calls", f"{FLASH} -fPIC", PIC_BASE]
CLANG_ARM = [FIXED, f"{FIXED} -frwpi", f"{FIXED} -fropi -frwpi", f"{FIXED} -mlong-calls"]
MODELS = {
    "gcc": X86,
    f"{CLANG}x86_64-linux-gnu": X86 + PACKED,
    "aarch64-linux-gnu-gcc": A64,
    f"{CLANG}aarch64-linux-gnu": A64 + PACKED,
    "arm-none-eabi-gcc -mcpu=cortex-m0": [*GCC_ARM, f"{FLASH} -mpure-code"],
    "arm-none-eabi-gcc -mcpu=cortex-m4": [*GCC_ARM, f"{FLASH} -mpure-code"],
    "arm-none-eabi-gcc -mcpu=cortex-a7 -marm": GCC_ARM,
    f"{CLANG}thumbv6m-none-eabi": [*CLANG_ARM, f"{FIXED} -mexecute-only"],
    f"{CLANG}thumbv7m-none-eabi": [*CLANG_ARM, f"{FIXED} -mexecute-only"],
    f"{CLANG}armv7a-linux-gnueabi -marm": HOSTED + PACKED,
    "riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32": [*RISCV, f"{AT_ZERO} -msave-restore"],
    "riscv64-unknown-elf-gcc -march=rv64im_zba_zbb -mabi=lp64": RISCV,
    f"{CLANG}riscv32-linux-gnu": HOSTED,
    f"{CLANG}riscv64-linux-gnu": [*HOSTED, f"{FIXED} -mcmodel=large"],
}
BUILDS = [(compiler, model) for compiler, models in MODELS.items() for model in models]
LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os"]
STRIPS = ["", "-Wl,-X", "-Wl,-x", "split"]
# Compilers refuse a thread's variable in some of these, and docs/image-reference.md lists the misses.
WITHOUT_THREADS = (
    r"rwpi|pure-code|execute-only|tiny|(arm-none|armv7).*-fPIC|clang.*long-calls|shared -mcmodel"
)
ZERO_SCRIPT = """SECTIONS {
  .text 0 : { . += 0x134; *(.text*) *(.rodata* .srodata*) }
  .tdata 0x20000000 : { *(.tdata*) } .tbss : { *(.tbss*) }
  .data : { *(.data*) __global_pointer$ = . + 0x800; *(.sdata*) } .bss : { *(.sbss* .bss*) }
}"""
# What compilers call for a thread's variable. `{}` is the function's name.
RUNTIME = "__attribute__((used)) void *{}(void) {{ return 0; }}"
APART = '__asm__ volatile("");'  # It stops a compiler from turning a switch into a table of pointers.
FUNCTIONS, VARIABLES = 10, 5


class Program:
    """Every access is volatile, so no optimisation removes a reference or moves it to another function."""

    def __init__(self, chance, has_statics, has_threads, has_tables, is_zero_page):
        self.chance, self.references, self.is_zero_page = chance, set(), is_zero_page
        kinds = {"word": "volatile int {}", "given": "volatile int {} = 7", "array": "volatile int {}[40]"}
        kinds["text"] = "const char {}[24] = {{1, 2, 3}}"
        if has_threads:
            kinds |= {"own": "__thread volatile int {}", "ownarray": "__thread volatile int {}[9]"}
        self.variables = [f"{kind}_{n}" for kind in kinds for n in range(VARIABLES)]
        self.functions = [f"f{n}" for n in range(FUNCTIONS)]
        self.lines = ["void *volatile sink;", *map(RUNTIME.format, ("__aeabi_read_tp", "__tls_get_addr"))]
        self.lines += [f"int {name}(int);" for name in self.functions]
        for name in self.variables:
            scope = "static " * (has_statics and chance.random() < 0.5)
            self.lines.append(f"__attribute__((used)) {scope}{kinds[name.split('_')[0]].format(name)};")
        if has_tables:
            entries = chance.sample(self.functions, 3)
            self.lines.append(f"int (*volatile table[])(int) = {{{', '.join(entries)}}};")
            self.references |= {("table", each) for each in entries}
        # A function calls only earlier ones, so the compiler knows which registers they leave alone.
        for row, name in enumerate(self.functions):
            body = " ".join(self.statement(row, 2) for _ in range(chance.randint(1, 4)))
            self.lines.append(f"__attribute__((noinline, used)) int {name}(int n) {{ {body} return n; }}")
        self.lines.append(f"void _start(void) {{ for (;;) {self.functions[-1]}((long)sink); }}")
        self.names = {*self.variables, *self.functions, *["table"] * has_tables}

    def statement(self, row, depth):
        chance = self.chance
        kind = chance.choice(
            ["variable"] * 4 + ["call", "call", "pointer"] + ["if", "loop", "switch"] * bool(depth)
        )
        if kind in ("if", "loop"):
            head = f"if (n & {chance.randint(1, 15)})" if kind == "if" else "while (sink)"
            return f"{head} {{ {self.statement(row, depth - 1)} {self.statement(row, depth - 1)} }}"
        if kind == "switch":
            cases = " ".join(f"case {n}: {self.statement(row, 0)} {APART} break;" for n in range(6))
            return f"switch ((long)sink) {{ {cases} }}"
        name = chance.choice(self.functions[:row] if kind != "variable" and row else self.variables)
        if (
            self.is_zero_page and name in self.functions
        ):  # A round address counts only for what nothing calls.
            kind = ("call", "pointer")[self.functions.index(name) % 2]
        self.references.add((self.functions[row], name))
        if name in self.functions:
            return f"n += {name}((long)sink);" if kind == "call" else f"sink = {name};"
        if name.startswith("text") or chance.random() < 0.25:
            return f"sink = (void *)&{name};"
        place = name + chance.choice(["[n]", "[0]", "[5]"]) * ("array" in name)
        return chance.choice([f"{place} = n;", f"n += {place};", f"{place}++;"])


def check(seed, folder, has_anchors=False):
    """Returns the command, the references that were missed, and those that were made up.

    With `has_anchors` the variables share their sections, and a link that strips nothing is watched.
    """
    chance = random.Random(seed)
    compiler, model = BUILDS[seed % len(BUILDS)]
    level, strip = chance.choice(LEVELS), chance.choice(STRIPS)
    has_threads = not re.search(WITHOUT_THREADS, f"{compiler} {model}")
    program = Program(
        chance, strip != "-Wl,-x", has_threads, "ropi" not in model, "riscv" in compiler and AT_ZERO in model
    )
    (folder / "a.c").write_text("\n".join(program.lines))
    (folder / "zero.ld").write_text(ZERO_SCRIPT)
    options = f"{level} -w -ffunction-sections -nostdlib {strip * (strip != 'split')}"
    options += " -fdata-sections" * (not has_anchors)
    commands = [f"{compiler} {model} {options} -Wl,-e,_start a.c {'-lgcc' * ('-gcc' in compiler)} -o app"]
    if has_anchors and not strip:
        commands[0] = f"{sys.executable} -m keepmark run -- {commands[0]}"
    if strip == "split":
        commands += ["llvm-objcopy-22 --only-keep-debug app app.debug"]
        commands += ["llvm-objcopy-22 --strip-all-gnu --add-gnu-debuglink=app.debug app"]
    for command in commands:
        subprocess.run(command.split(), cwd=folder, check=True)
    image = keepmark.open(folder / "app")
    steps = (
        (step, name)
        for name in program.names
        for each in image.why(name, all=True)
        for step in each.referrers
    )
    found = {
        (step.name, name) for step, name in steps if step.edge == "reference" and step.name in program.names
    }
    return " && ".join(commands), program.references - found, found - program.references


def main(first=0, count=1000, has_anchors=0):
    failures = 0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["KEEPMARK_CACHE_DIR"] = folder
            command, missed, wrong = check(seed, Path(folder), bool(has_anchors))
        if missed or wrong:
            failures += 1
            print(f"seed {seed}: {command}\n  missed {sorted(missed)}\n  wrong {sorted(wrong)}", flush=True)
    print(f"{count - failures} of {count} images have every reference and no other")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
