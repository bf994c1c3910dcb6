"""Holds the interpreter of startup code against QEMU, register by register, on random programs.

With `--encodings`, it holds single random instructions against QEMU instead.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from emulated import TARGETS, build, compare, program
from single_steps import NAMES, differences

LEVELS = ("-O0", "-O1", "-O2", "-Os", "-O3")


def single_steps(seed: int, count: int) -> int:
    failures = 0
    for name in NAMES:
        with tempfile.TemporaryDirectory() as folder:
            compared, found = differences(Path(folder), name, seed, count)
        print(f"{name}: {len(found)} of {compared:,} differ", *found, sep="\n", flush=True)
        failures += len(found)
    return int(failures > 0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    parser.add_argument("--count", type=int, default=50, help="programs for each target")
    parser.add_argument("--target", action="append", choices=TARGETS)
    parser.add_argument("--encodings", type=int, metavar="N", help="draw this many for each instruction set")
    arguments = parser.parse_args()
    if arguments.encodings:
        return single_steps(arguments.first, arguments.encodings)
    instructions = failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        for name in arguments.target or TARGETS:
            folder, level = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-")), LEVELS[seed % len(LEVELS)]
            try:
                instructions += compare(TARGETS[name], build(folder, TARGETS[name], program(seed), level))
            except AssertionError as error:
                print(f"{name}, seed {seed}, {level}: {error}; see {folder}", flush=True)
                failures += 1
            else:
                shutil.rmtree(folder)
    print(f"{instructions:,} instructions agree, and {failures} programs differ")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
