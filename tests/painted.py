"""Random programs that use the stack in many ways, and how deep they go under QEMU with a painted stack."""

import random
import subprocess
import time

import keepmark
from emulated import LIBRARY, TARGETS, build
from keepmark.machine.firmware import Firmware
from keepmark.objects.contents import open_contents

PAINT = 0xA7
# The end of the stack that `emulated` gives each program, as QEMU addresses it, and how much is painted
STACKS = {
    "cortex": (0x20004000, 0x3000),
    "riscv": (0x80080000, 0x8000),
    "avr6": (0x802200, 0x1800),
    "avr": (0x800900, 0x700),
    "": (0x40200000, 0x8000),
}
OPTIONS = {
    "riscv32": ["", "-msave-restore"],
    "riscv64": ["", "-msave-restore"],
    "avr": ["", "-mno-call-prologues"],
    "avr6": ["", "-mno-call-prologues"],
}


def program(seed, name, functions=9):
    """Each function may call only earlier ones, and takes every one of its paths each time that it runs."""
    pick, is_avr = random.Random(seed), name.startswith("avr")
    lines = [
        "#include <stdint.h>\n#include <stddef.h>\n#include <stdarg.h>",
        LIBRARY,
        "#define OWN __attribute__((noinline))",
        "typedef int (*Step)(int); volatile int sink, three = 3; volatile char finished; int main(void);",
        "OWN void fill(volatile char *p, int n) { while (n--) p[n] = 1; }",
        "OWN int apply(Step f, int x) { int y = f(x); sink = y; return y; }",
        "OWN int relay(int a, int b, int c, int d, Step f) { return apply(f, a + b + c + d) + 1; }",
        "OWN int sum(int n, ...) { va_list v; va_start(v, n); int s = 0;"
        "while (n--) s += va_arg(v, int); va_end(v); return s; }",
        "OWN int f0(int x) { return x + sink; }",
    ]
    # An unchecked index may lead into any table, so a second one would loosen the figure.
    shared = pick.randrange(3, functions - 2)
    for number in range(1, functions):

        def callee(last=number):
            return f"f{pick.randrange(last)}"

        size = pick.choice([3, 17, 40, 70, 130] + [300, 1100] * (name != "avr" and number % 4 == 0))
        values = [f"{callee()}(x)" if n % 3 == 1 else f"sink * {n}" for n in range(9)]
        cases = " ".join(
            f"case {n}: x {pick.choice('+^-')}= {v}; break;" for n, v in enumerate(values, number)
        )
        statements = [
            f"{{ volatile char a[{size}]; fill(a, {size}); x += {callee()}(a[1]); }}",
            f"{{ volatile char a[{size}]; for (int i = 0; i < {size}; i++) a[i] = 2; x += a[2]; }}",
            f"for (int i = 0; i < three * 5 + {number}; i++) {{ sink = i; switch (sink) {{ {cases} }} }}",
            f"x += apply({callee()}, x);",
            f"x += sum(7, x, 1, 2, 3, 4, sink, {callee()}(x));",
            "x += (int)(((int64_t)sink << 33) / (three + 1));",
        ]
        statements.append(
            f"for (int i = 0; i < 12; i++) {{ sink = i; int j = sink; sink = i;"
            f" if (j == sink) switch (j + {number}) {{ {cases} }} }}"
        )
        if not is_avr:  # It keeps its constants in RAM, where they could change.
            statements += [
                f"x += relay(x, 1, sink, 3, {callee()});",
                f"{{ volatile char a[{size}] __attribute__((aligned(32))); fill(a, {size}); }}",
                f"for (int i = 0; i < three; i++) {{ sink = i; x += (sink ? {callee()} : {callee()})(x); }}",
            ]
        if not is_avr and number == shared:
            lines.append(f"static const Step t[] = {{{callee()}, {callee()}, {callee()}}};")
        if not is_avr and number >= shared:
            statements += [
                "{ for (int i = 0; i < three; i++) { sink = i; x += t[sink](x); } }",
                "{ for (int j = 0; j < three; j++) { sink = j; int chosen = sink;"
                " for (int i = 0; i < 3; i++) { sink = i; if (i == chosen) x += t[i](x); } } }",
                "{ for (int j = 0; j < three; j++) { sink = j;"
                " unsigned i = three - 3; while (i != sink) i++; x += t[i](x); } }",
                "{ for (const Step *p = t; p < t + three; p++) x += (*p)(x); }",
            ]
        ending = pick.choice([f"return {callee()}(x);", "return x;"])
        lines.append(f"OWN int f{number}(int x) {{ {' '.join(pick.sample(statements, 2))} {ending} }}")
    calls = " ".join(f"sink = f{number}(sink);" for number in range(functions))
    return "\n".join([*lines, f"OWN int main(void) {{ {calls} for (;;) finished = 1; }}"])


def deepest(name, path):
    """Runs the program to its end, and returns how many bytes of the stack have lost their paint."""
    top, size = next(each for prefix, each in STACKS.items() if name.startswith(prefix))
    flag, folder = Firmware(open_contents(path)).value("finished"), path.parent
    (folder / "paint").write_bytes(bytes([PAINT]) * size)
    program, *options = TARGETS[name].emulator.split()
    loader = f"loader,file=paint,addr={top - size},force-raw=on"
    command = [
        program,
        *["-display", "none", "-monitor", "stdio", "-serial", "none", "-nic", "none"],
        "-device",
        loader,
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with subprocess.Popen([*command, *options, path], cwd=folder, bufsize=0, **pipes) as qemu:

        def read(address, count):
            (dump := folder / "dump").unlink(missing_ok=True)
            qemu.stdin.write(f'pmemsave {address} {count} "dump"\n'.encode())
            while not dump.exists() or dump.stat().st_size < count:
                assert qemu.poll() is None and time.monotonic() < deadline, "the program does not finish"
                time.sleep(0.02)
            return dump.read_bytes()

        try:
            deadline = time.monotonic() + 120
            while read(flag, 1) != b"\1":
                assert time.monotonic() < deadline, "the program does not finish"
            return len(read(top - size, size).lstrip(bytes([PAINT])))
        finally:
            qemu.kill()


def trial(folder, name, seed, level):
    """The row of the reset path, and the depth of a real run."""
    options = f"{level} {random.Random(seed).choice(OPTIONS.get(name, ['']))}"
    path = build(folder, TARGETS[name], program(seed, name), options)
    return keepmark.open(path).stack().rows[0], deepest(name, path)
