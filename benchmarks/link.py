"""`keepmark run` and `why` on a link of LLVM's own libraries, beside the plain link and lld's --why-live.

Needs Debian's llvm-22-dev, lld-22 and mold.
"""

import json
import subprocess
import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, options

SOURCE = Path(__file__).resolve().parent / "big_link" / "main.c"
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
    return json.loads(subprocess.check_output([*KEEPMARK, "check", "big", "--format", "json"]))["unexplained"]


def main():
    arguments = options(__doc__)
    holds = True
    for linker in ("bfd", "gold", "mold"):
        plain, watched = measure(1, big_link(linker), [*KEEPMARK, "run", *big_link(linker)])
        print(
            f"{linker}: plain {plain.seconds:.2f} s, watched {watched.seconds:.2f} s, "
            f"{(count := unexplained())} unexplained"
        )
        holds &= count == 0
    plain, watched, why_live, why = measure(
        arguments.runs,
        big_link("lld", "plain"),
        [*KEEPMARK, "run", *big_link("lld")],
        [*big_link("lld", "plain"), f"-Wl,--why-live={SYMBOL}"],
        [*KEEPMARK, "why", "big", "llvm::Value::getName"],
    )
    print(f"lld: {(count := unexplained())} unexplained")
    for label, cost in (("plain", plain), ("watched", watched), ("--why-live", why_live), ("why", why)):
        print(f"  {label}: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")
    time, memory, query = (
        watched.seconds / plain.seconds,
        watched.megabytes / plain.megabytes,
        why.seconds / why_live.seconds,
    )
    holds &= check("run, time", time, time <= 3, "3x")
    # The peak of a watched link includes lld's own, which varies a little.
    holds &= check("run, memory", memory, memory <= 1.01, "1x")
    holds &= check("why", query, query <= 0.1, "0.1x")
    return 0 if holds and count == 0 else 1


if __name__ == "__main__":
    sys.exit(main())
