"""Each command on a generated project, and on one ten times its size. Needs gcc."""

import os
import subprocess
import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, options

USUAL = 2_000  # functions; there is a marked variable for every two, and half of those are lost
FILES = 4
LINK = ["gcc", "-nostdlib", "-static", "main.o", *(f"part{n}.o" for n in range(FILES - 1)), "liblast.a"]
COMMANDS = {
    "run (compile)": ["run", "gcc", "-O0", "-ffunction-sections", "-fdata-sections", "-c", "part0.c"],
    "run (link)": ["run", *LINK, "-Wl,--gc-sections", "-o", "app"],
    "check": ["check", "app", "--exit-zero", "--format", "json"],
    "check --as-linker": ["check", "app", "--exit-zero", "--as-linker", "lld"],
    "why": ["why", "app", "f0_7"],
    "size": ["size", "app"],
    "diff": ["diff", "whole", "app"],
    "report": ["report", "app", "-o", "app.html"],
}


def source(file, count):
    """The functions call each other as a binary tree, and half of them use their variable."""
    lines = []
    for n in reversed(range(count)):
        calls = "".join(f"f{file}_{child}(); " for child in (2 * n + 1, 2 * n + 2) if child < count)
        if n % 2:
            marks = "used" if n % 3 else f'section(".table.{file}_{n}")'
            lines.append(f"__attribute__(({marks})) int v{file}_{n} = 1;")
        lines.append(f"void f{file}_{n}(void) {{ {calls}{f'v{file}_{n}++;' * (n % 4 == 1)} }}")
    return "\n".join(lines) + "\n"


def build(functions):
    """The last part stays in an archive that nothing needs."""
    for file in range(FILES):
        Path(f"part{file}.c").write_text(source(file, functions // FILES))
    calls = "".join(f"void f{file}_0(void); f{file}_0(); " for file in range(FILES - 1))
    Path("main.c").write_text(f"void _start(void) {{ {calls}}}\n")
    sources = ["main.c", *(f"part{file}.c" for file in range(FILES))]
    subprocess.run([*KEEPMARK, *COMMANDS["run (compile)"][:-1], *sources], check=True)
    subprocess.run(["ar", "rcs", "liblast.a", f"part{FILES - 1}.o"], check=True)
    subprocess.run([*KEEPMARK, "run", *LINK, "-o", "whole"], check=True)


def main():
    arguments = options(__doc__)
    costs = []
    for functions in (USUAL, 10 * USUAL):
        folder = arguments.work.resolve() / f"scale-{functions}"
        folder.mkdir(exist_ok=True)
        os.chdir(folder)
        build(functions)
        costs.append(measure(arguments.runs, *([*KEEPMARK, *words] for words in COMMANDS.values())))
    holds = True
    for name, small, large in zip(COMMANDS, *costs, strict=True):
        print(
            f"{name}: {small.seconds:.2f} s, {small.megabytes:.0f} MB; then {large.seconds:.2f} s, "
            f"{large.megabytes:.0f} MB"
        )
        growth = max(large.seconds / small.seconds, large.megabytes / small.megabytes)
        holds &= check("growth", growth, growth <= 10, "10x")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
