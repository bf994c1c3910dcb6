"""What the benchmarks share: making large IR modules, and measuring commands side by side."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HEADERS = ["llvm/IR/IRBuilder.h", "regex", "llvm/IR/PassManager.h", "llvm/Analysis/LoopInfo.h"]
KEEPMARK = [sys.executable, "-m", "keepmark"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "keepmark-benchmark"))
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.work)
    return arguments


def large_module(name, *more_headers):
    """More than 30 MB of C++ with debug information. Needs clang-22 and llvm-22-dev."""
    if not Path(name).exists():
        source = "".join(f"#include <{header}>\n" for header in [*HEADERS, *more_headers])
        include = subprocess.check_output(["llvm-config-22", "--includedir"], text=True).strip()
        flags = ["-g", "-O0", "-S", "-emit-llvm", "-femit-all-decls", "-isystem", include]
        subprocess.run(["clang++-22", *flags, "-xc++", "-", "-o", name], input=source.encode(), check=True)
    return name


def c_module(name, functions):
    """A module with debug information, whose size is in proportion to `functions`."""
    if not Path(name).exists():
        source = "".join(
            f"struct s{n} {{ int a; char *b; }};"
            f' int f{n}(struct s{n} *p) {{ p->b = "{n}"; return p->a + {n}; }}\n'
            for n in range(functions)
        )
        subprocess.run(
            ["clang-22", "-g", "-S", "-emit-llvm", "-xc", "-", "-o", name], input=source.encode(), check=True
        )
    return name


def measure(runs, *commands):
    """The least CPU time and the peak memory of each command, with the commands taking turns."""
    costs = [[] for _ in commands]
    for _ in range(runs):
        for command, found in zip(commands, costs, strict=True):
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{' '.join(command[:6])} failed")
            found.append(Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return [min(found) for found in costs]


def median_pair(label, pairs):
    """Of (plain, watched) costs taken back to back, the pair with the median ratio.

    A shared machine has slow spells. A pair lies within one, where the least of each side may not.
    """
    pairs = sorted(pairs, key=lambda pair: pair[1].seconds / pair[0].seconds)
    plain, watched = pairs[len(pairs) // 2]
    least, most = (second.seconds / first.seconds for first, second in (pairs[0], pairs[-1]))
    spread = f"{len(pairs)} pairs from {least:.2f}x to {most:.2f}x"
    print(f"{label}: plain {plain.seconds:.2f} s, watched {watched.seconds:.2f} s; {spread}")
    print(f"  largest process: {plain.megabytes:.0f} MB, and {watched.megabytes:.0f} MB")
    return plain, watched


def megabytes(path):
    return os.path.getsize(path) / 1e6


def check(label, ratio, holds, target):
    print(f"  {label}: {ratio:.2f}x (target {target}){'' if holds else '  MISSED'}")
    return holds
