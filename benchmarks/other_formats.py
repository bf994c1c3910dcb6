"""`keepmark run` and `why` on large generated Mach-O and COFF links, beside the plain link.

Needs clang-22, lld-22 and llvm-22.
"""

import json
import random
import subprocess
import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, options

OBJECTS, FUNCTIONS = 100, 2000
TARGETS = {"macho": "x86_64-apple-macos13", "coff": "x86_64-pc-windows-msvc"}
LINKS = {
    "macho": "ld64.lld-22 -arch x86_64 -platform_version macos 13 13 -dead_strip -o big -e _{entry}",
    "coff": "lld-link-22 /subsystem:console /opt:ref /out:big /entry:{entry}",
}


def symbol(number):
    name = f"function{number}"
    return f"_ZN7project9component{len(name)}{name}ERKNSt3__16vectorIiNS1_9allocatorIiEEEE"


def function(form, number, chance):
    """About 200 bytes with unwind data. Its calls go to later functions, so some are never reached."""
    last = OBJECTS * FUNCTIONS - 1
    name, *callees = (
        "_" * (form == "macho") + symbol(min(each, last))
        for each in (number, *(number + chance.randint(1, 3000) for _ in range(2)))
    )
    body = f"movl ${number}, %eax\n" + "".join(f".fill 20, 1, 0x90\ncall {each}\n" for each in callees * 4)
    if form == "macho":
        frame = ".cfi_def_cfa_offset 16\n"
        return f".globl {name}\n{name}:\n.cfi_startproc\npush %rax\n{frame}{body}ret\n.cfi_endproc\n"
    head = f'.section .text,"xr",one_only,{name}\n.globl {name}\n{name}:\n.seh_proc {name}\n'
    return f"{head}push %rbx\n.seh_pushreg %rbx\n.seh_endprologue\n{body}ret\n.seh_endproc\n"


def big_link(form):
    """The command: 200,000 functions in an archive of 100 objects."""
    if not Path(f"{form}.a").exists():
        chance, objects = random.Random(0), [f"{form}{file}.o" for file in range(OBJECTS)]
        for file, path in enumerate(objects):
            text = "".join(function(form, file * FUNCTIONS + each, chance) for each in range(FUNCTIONS))
            text += ".subsections_via_symbols\n" * (form == "macho")
            assembler = ["clang-22", "-target", TARGETS[form], "-c", "-xassembler", "-", "-o", path]
            subprocess.run(assembler, input=text.encode(), check=True)
        subprocess.run(["llvm-ar-22", "qcs", f"{form}.a", *objects], check=True)
    return [*LINKS[form].format(entry=symbol(0)).split(), f"{form}.a", *["/machine:x64"] * (form == "coff")]


def main():
    runs, holds = options(__doc__).runs, True
    for form in TARGETS:
        command = big_link(form)
        why = [*KEEPMARK, "why", "big", "project::component::function0"]
        plain, watched, asked = measure(runs, command, [*KEEPMARK, "run", *command], why)
        report = json.loads(subprocess.check_output([*KEEPMARK, "check", "big", "--format", "json"]))
        print(f"{form}: {report['sections']}, {report['unexplained']} unexplained")
        for label, cost in (("plain", plain), ("watched", watched), ("why", asked)):
            print(f"  {label}: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")
        time, memory = watched.seconds / plain.seconds, watched.megabytes / plain.megabytes
        holds &= check("run, time", time, time <= 3, "3x") & (report["unexplained"] == 0)
        holds &= check("run, memory", memory, memory <= 1.01, "1x")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
