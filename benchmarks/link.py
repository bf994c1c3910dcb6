"""`keepmark run` and `why` on a link of LLVM's own libraries, beside the plain link and lld's --why-live.

Needs Debian's llvm-22-dev, lld-22 and mold.
"""

import json
import subprocess
import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, median_pair, options
from whole_build import FUNCTION, INCLUDES

SOURCE = Path(__file__).resolve().parent / "big_link" / "main.c"
TARGETS = {"bfd": 1.4, "gold": 2, "mold": 3, "lld": 2}  # lld is last: `why` asks about its image
LTO_LINKS = [("gcc -flto=1", "bfd"), ("clang-22 -flto", "lld"), ("clang-22 -flto=thin", "lld")]
LTO_TARGET = 1.3
SYMBOL = "_ZNK4llvm5Value7getNameEv"


def llvm_config(*arguments):
    return subprocess.check_output(["llvm-config-22", *arguments], text=True).split()


def big_link(linker, output="big"):
    """The command: about 2,300 objects, 500,000 section headers and 290 MB."""
    if not Path("main.o").exists():
        subprocess.run(["gcc", "-O2", "-I", *llvm_config("--includedir"), "-c", SOURCE], check=True)
    libraries = llvm_config("--link-static", "--libs", "all-targets", "passes")
    return [
        *(
            "g++",
            "-B",
            *llvm_config("--bindir"),
            f"-fuse-ld={linker}",
            "main.o",
            "-o",
            output,
            "-Wl,--gc-sections",
        ),
        *("-L", *llvm_config("--libdir"), *libraries, "-lz", "-l:libzstd.so.1", "-lxml2", "-lz3", "-lm"),
        *["-Wl,--no-fork"] * (linker == "mold"),  # or its work is done by a process that nobody waits for
    ]


def unexplained():
    command = [*KEEPMARK, "check", "big", "--exit-zero", "--format", "json"]
    return json.loads(subprocess.check_output(command))["unexplained"]


def lto_link(compiler, linker):
    """The command: 1,600 generated functions in 20 files, all of them live."""
    folder, objects = Path(compiler.replace(" ", "")), []
    folder.mkdir(exist_ok=True)
    for file in range(20):
        names = [f"{file}_{n}" for n in range(80)]
        table = ", ".join(f"f{name}" for name in names)
        text = INCLUDES + "".join(FUNCTION.format(name, n) for n, name in enumerate(names))
        text += f"__attribute__((used, retain)) void *table{file}[] = {{{table}}};"
        (source := folder / f"f{file}.c").write_text(text + "int main(void) { return 0; }" * (not file))
        objects.append(str(source.with_suffix(".o")))
        if not Path(objects[-1]).exists():
            subprocess.run(
                [*KEEPMARK, "run", *compiler.split(), "-O2", "-c", source, "-o", objects[-1]], check=True
            )
    return [*compiler.split(), "-O2", f"-fuse-ld={linker}", *objects, "-Wl,--gc-sections", "-o", "big"]


def compare(label, command, target, runs):
    pairs = (measure(1, command, [*KEEPMARK, "run", *command]) for _ in range(runs))
    plain, watched = median_pair(label, pairs)
    count, ratio = unexplained(), watched.seconds / plain.seconds
    print(f"  {count} unexplained")
    holds = check("run", ratio, ratio <= target, f"{target}x")
    # The peak of a watched link includes the linker's own, which varies a little.
    memory = watched.megabytes / plain.megabytes
    return check("memory", memory, memory <= 1.01, "1x") and holds and count == 0


def main():
    arguments = options(__doc__)
    holds = True
    for compiler, linker in LTO_LINKS:
        holds &= compare(f"{compiler}, {linker}", lto_link(compiler, linker), LTO_TARGET, arguments.runs)
    for linker, target in TARGETS.items():
        holds &= compare(linker, big_link(linker), target, arguments.runs)
    why_live, why = measure(
        arguments.runs,
        [*big_link("lld", "plain"), f"-Wl,--why-live={SYMBOL}"],
        [*KEEPMARK, "why", "big", "llvm::Value::getName"],
    )
    for label, cost in (("--why-live", why_live), ("why", why)):
        print(f"{label}: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")
    holds &= check("why", query := why.seconds / why_live.seconds, query <= 0.1, "0.1x")
    return not holds


if __name__ == "__main__":
    sys.exit(main())
