"""Random programs under QEMU with a painted stack, against what `keepmark stack` says of them.

A run that goes deeper than a bounded figure is a failure. Rows with no bound, or a loose one, are counted.
Each seed also builds detours to a deep call, and a bound that leaves that call out is a failure too.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import detours
from emulated import TARGETS
from painted import trial

LEVELS = ("-O0", "-O1", "-Os", "-O2", "-O3")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=450)
    arguments = parser.parse_args()
    outcomes: Counter[str] = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        name, level = list(TARGETS)[seed % len(TARGETS)], LEVELS[seed % len(LEVELS)]
        with tempfile.TemporaryDirectory() as folder:
            row, run = trial(Path(folder), name, seed, level)
            rows = detours.trial(Path(folder), name, seed, level)
        for detour, each in rows.items():
            outcomes["detours"] += 1
            outcomes["unbounded detours"] += not each.bounded
            if each.bounded and each.worst < detours.DEPTH:
                outcomes["too low"] += 1
                print(f"{seed} {name} {level}: too low: {detour}", flush=True)
        outcome = "too low" if row.worst < run else "loose" if row.worst > 1.25 * run else "close"
        outcomes[outcome := outcome if row.bounded else "unbounded"] += 1
        if outcome != "close":
            gaps = [f"{each.reason} in {each.function} at {each.address:#x}" for each in row.unbounded]
            print(f"{seed} {name} {level}: {outcome}: {row.worst} against {run}", *gaps[:3], flush=True)
    print(dict(outcomes))
    return int(outcomes["too low"] > 0)


if __name__ == "__main__":
    sys.exit(main())
