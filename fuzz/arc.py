"""Run random ARC programs on the counting runtime, before and after keepmark's ARC passes.

    python fuzz/arc.py --programs 5000

A program holds if the verifier accepts what `arc` did, its output is the same, it uses nothing freed, leaks
nothing, and makes no more runtime calls than before. Needs clang-22, opt-22 and llc-22.
"""

import argparse
import itertools
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from arc_programs import FLAVOURS, batch
from arc_tools import CLEANUP, LLVM_PASSES, by_keepmark, by_llvm, execute, front_end, opt

from keepmark import ir

PIPELINES = (CLEANUP, "function(sroa)", "default<O2>")
VARIANTS = list(itertools.product((False, True), PIPELINES, FLAVOURS))


class Outcome(NamedTuple):
    output: str
    calls: int
    is_sound: bool


def without_bundles(text):
    """As clang writes it for targets such as armv7."""
    text = re.sub(r' \[ "clang.arc.attachedcall"\(.*?\) \]', "", text)
    return re.sub(
        r"call void \(\.\.\.\) @llvm.objc.clang.arc.noop.use",
        lambda use: f"%claim{use.start()} = call ptr @llvm.objc.retainAutoreleasedReturnValue",
        text,
    )


def emit(seeds, variant):
    is_unbundled, pipeline, flavour = variant
    text = front_end(batch(seeds, flavour), cleans_up_on_exceptions=True)
    if flavour == "exact":
        text = re.sub(r", !clang.imprecise_release !\d+", "", text)
    # Cancelling an inlined return shortens a life too, which an exact program would see.
    if is_unbundled and (flavour != "exact" or pipeline != "default<O2>"):
        text = without_bundles(text)
    return opt(text, pipeline, "-enable-objc-arc-opts=false")


def outcomes_of(text, folder):
    outcomes = []
    for report in execute(text, folder).stderr.split("--\n")[:-1]:
        match = re.fullmatch(r"sum=(\d+) calls=(\d+) .*\nstatus=0\n", report)
        outcomes.append(Outcome(match[1], int(match[2]), True) if match else Outcome(report, 0, False))
    return outcomes


def verdict(before, after):
    if not before.is_sound:
        return f"is wrong before it is optimised: {before.output}"
    if not after.is_sound:
        return f"fails: {after.output}"
    if after.output != before.output:
        return "prints something else"
    return f"makes {after.calls} calls, not {before.calls}" if after.calls > before.calls else ""


def check(seeds, variant, folder, totals, with_llvm):
    """Yields a line for each program that does not hold."""
    text = emit(seeds, variant)
    (folder / "programs.m").write_text(batch(seeds, variant[2]))
    (folder / "programs.ll").write_text(text)
    try:
        optimised = by_keepmark(text)
    except ir.IRError as error:
        yield f"seeds {seeds[0]} to {seeds[-1]}: {error}"
        return
    plain, ours = outcomes_of(by_llvm(text), folder), outcomes_of(optimised, folder)
    theirs = outcomes_of(by_llvm(text, LLVM_PASSES), folder) if with_llvm else plain
    for seed, before, after, other in zip(seeds, plain, ours, theirs, strict=True):
        is_wrong = not other.is_sound or other.output != before.output
        llvm = before.calls if is_wrong else other.calls
        totals.update(programs=1, before=before.calls, after=after.calls, llvm=llvm, wrong=is_wrong)
        totals.update(behind=after.calls > llvm)
        if fault := verdict(before, after):
            yield f"seed {seed} {fault}"


def batches(first, count, size):
    """A seed always has the same variant, so that it can be run again alone."""
    for index, variant in enumerate(VARIANTS):
        seeds = [seed for seed in range(first, first + count) if seed % len(VARIANTS) == index]
        for start in range(0, len(seeds), size):
            yield seeds[start : start + size], variant


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--batch", type=int, default=100, help="programs in each compile")
    parser.add_argument("--llvm", action="store_true", help="also count the calls after LLVM's ARC passes")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the last batch's files there")
    arguments = parser.parse_args()
    totals, faults = Counter(), 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for seeds, variant in batches(arguments.first_seed, arguments.programs, arguments.batch):
            for fault in check(seeds, variant, folder, totals, arguments.llvm):
                print(fault, flush=True)
                faults += 1
    print(
        f"{totals['programs']} programs, {faults} faults; {totals['before']} calls became {totals['after']}"
    )
    if arguments.llvm:
        print(
            f"LLVM: {totals['llvm']} calls; ahead in {totals['behind']} programs, wrong in {totals['wrong']}"
        )
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
