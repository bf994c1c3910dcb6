"""Run random ARC programs, built with keepmark's ARC passes and with `clang -O0`.

    python fuzz/arc.py --programs 300

Each is linked plainly and with full and thin LTO. On a runtime with the return-value handshake, ours must
print just what `-O0` prints, deallocs included. On one without, inlining alone changes when a returned object
dies, so ours must agree only for as long as `clang -O2` does too.
"""

import argparse
import os
import re
import sys
import tempfile
from collections import Counter
from itertools import takewhile
from pathlib import Path

from arc_programs import batch
from arc_tools import LINKS, PASSES, RUNTIME, ToolFailed, build, run

RUNS = 4
HANDSHAKES = {"without the handshake": {}, "with the handshake": {"HANDSHAKE": "1"}}


def traces_of(program):
    """For each kind of runtime, what each run printed and how many calls it made: 0 if it crashed."""
    for environment in HANDSHAKES.values():
        done = run(program, env=os.environ | environment)
        calls = list(map(int, re.findall(r"calls=(\d+)", done.stderr)))
        yield [line.split() for line in done.stdout.splitlines()], calls


def common_start(first, second):
    return [
        event for event, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))
    ]


def fault_in(ours, unoptimised, optimised, totals):
    agreed = common_start(unoptimised, optimised)
    if agreed[-1:] == ["crash"]:
        agreed.pop()
    # Where a run of deallocs ends differently, it began alike only by chance.
    while unoptimised != optimised and agreed and agreed[-1].startswith("~"):
        agreed.pop()
    totals.update(events=len(unoptimised), compared=len(agreed))
    if ours[: len(agreed)] != agreed:
        at = len(common_start(ours, agreed))
        return f"event {at} is {' '.join(ours[at : at + 4])}, not {' '.join(agreed[at : at + 4])}"
    if ours[-1] not in ("ok", unoptimised[-1], optimised[-1]):
        return f"ends in a {ours[-1]}"
    return None


def check(seeds, folder, arguments, totals):
    """Yields a line for each way of running a program that does not hold."""
    sources = [folder / "programs.m", folder / "others.m", RUNTIME / "library.m"]
    for path, text in zip(sources, batch(seeds), strict=False):
        path.write_text(text)
    options = [f"-DRUNS={RUNS}", "-fobjc-arc-exceptions", *arguments.option]

    def traces_with(flags, passes=""):
        return list(traces_of(build(folder, sources, ["-O2", *options, *flags], passes, arguments.clang)))

    unoptimised, plain = traces_with(["-O0"]), traces_with([])
    for link, flags in LINKS.items():
        ours = traces_with(flags, arguments.passes)
        try:
            theirs = traces_with(flags) if flags else plain
        except ToolFailed:  # LLVM's LTO aborts on some `clang.arc.attachedcall` bundles
            theirs = plain
            totals.update(refused=1)
        for handshake, *results in zip(HANDSHAKES, ours, unoptimised, theirs, strict=True):
            for our_calls, their_calls in zip(results[0][1], results[2][1], strict=True):
                if our_calls and their_calls:
                    totals.update({f"{link} ours": our_calls, f"{link} LLVM": their_calls})
            runs = [seed for seed in seeds for _ in range(RUNS)]
            faults = {}
            for seed, found, expected, by_llvm in zip(runs, *(traces for traces, _ in results), strict=True):
                if HANDSHAKES[handshake] and not flags:
                    totals.update(runs=1, changed=by_llvm != expected)
                second = expected if HANDSHAKES[handshake] else by_llvm
                faults[seed] = fault_in(found, expected, second, totals) or faults.get(seed)
            yield from (f"seed {seed}, {link}, {handshake}: {why}" for seed, why in faults.items() if why)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--batch", type=int, default=50, help="programs in each compile")
    parser.add_argument("--clang", type=int, default=22, metavar="RELEASE")
    parser.add_argument("--passes", default=PASSES)
    parser.add_argument("--option", action="append", default=[], help="pass this to clang: --option=-g")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the last batch's files there")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.programs)
    totals, faults = Counter(), 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for start in range(0, len(seeds), arguments.batch):
            some = seeds[start : start + arguments.batch]
            for fault in check(some, folder, arguments, totals):
                print(fault, flush=True)
                faults += 1
    print(
        f"{len(seeds)} programs, {faults} faults; {totals['compared']} of {totals['events']} events compared"
    )
    for link in LINKS:
        print(f"  {link}: {totals[link + ' ours']} calls against LLVM's {totals[link + ' LLVM']}")
    print(f"  clang -O2 prints something else than -O0 in {totals['changed']} of {totals['runs']} runs")
    if totals["refused"]:
        print(f"  {totals['refused']} of clang's own LTO links failed, and its plain link stood in")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
