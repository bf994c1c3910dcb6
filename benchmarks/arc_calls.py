"""How many runtime calls ARC programs make: as compiled, after LLVM's ARC passes, and after keepmark's.

    python benchmarks/arc_calls.py [FILE.m...]

Target: each keeps its output, and the total is 5% below LLVM's. A program may be behind, because LLVM lets
objects die early and keepmark does not. Where LLVM changes a program's output, the unoptimised count stands
in for its count.
"""

import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "fuzz"))

from arc_tools import CLEANUP, LLVM_PASSES, RUNTIME, by_keepmark, by_llvm, execute, front_end, opt


def measure(text, folder):
    done = execute(text, folder)
    return done.stdout, int(re.search(r"calls=(\d+)", done.stderr)[1])


def main():
    programs = list(map(Path, sys.argv[1:])) or sorted(RUNTIME.glob("programs/*.m"))
    our_total = their_total = failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for program in programs:
            source = program.read_text()
            text = opt(front_end(source, "rt_throw" in source), CLEANUP)
            versions = by_llvm(text), by_llvm(text, LLVM_PASSES), by_keepmark(text)
            (output, plain), (their_output, theirs), (our_output, ours) = (
                measure(each, Path(folder)) for each in versions
            )
            theirs = theirs if their_output == output else plain
            verdict = "OUTPUT CHANGED" if our_output != output else "behind" if ours > theirs else ""
            print(f"{program.stem:16} plain {plain:5}  LLVM {theirs:5}  keepmark {ours:5}  {verdict}")
            our_total, their_total, failures = (
                our_total + ours,
                their_total + theirs,
                failures + (our_output != output),
            )
    print(
        f"{our_total} calls against LLVM's {their_total}: {1 - our_total / their_total:.1%} fewer (target 5%)"
    )
    return 1 if failures or our_total > 0.95 * their_total else 0


if __name__ == "__main__":
    sys.exit(main())
