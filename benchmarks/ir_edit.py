"""Load a large module, set an attribute on every function and save it, against `opt -S`."""

import sys

from measuring import KEEPMARK, c_module, check, large_module, measure, megabytes, options

EDIT = """
import sys
from keepmark import ir
module = ir.load(sys.argv[1])
for function in module.functions.values():
    function.attributes["target-cpu"] = "znver4"
module.save("edited.ll")
"""


def main():
    runs = options(__doc__).runs
    path = large_module("a.ll")
    peer, library, command = measure(
        runs,
        ["opt-22", "-S", path, "-o", "opt.ll"],
        [sys.executable, "-c", EDIT, path],
        [*KEEPMARK, "ir", "attrs", path, "--add", "target-cpu=znver4", "-o", "edited.ll"],
    )
    print(f"{megabytes(path):.1f} MB; opt -S: {peer.seconds:.2f} s, {peer.megabytes:.0f} MB")
    results = []
    for label, cost in [("the library", library), ("keepmark ir attrs", command)]:
        print(f"{label}: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")
        time, memory = cost.seconds / peer.seconds, cost.megabytes / peer.megabytes
        results += [check("time", time, time <= 0.25, "<= 0.25"), check("memory", memory, memory < 1, "< 1")]

    paths = [c_module("empty.ll", 0), c_module("small.ll", 3000), c_module("large.ll", 30000)]
    start, small, large = measure(runs, *([sys.executable, "-c", EDIT, each] for each in paths))
    for each, cost in zip(paths[1:], (small, large), strict=True):
        print(f"{megabytes(each):.1f} MB: {cost.seconds:.2f} s")
    growth = (large.seconds - start.seconds) / (small.seconds - start.seconds)
    results.append(check("ten times the input, without start-up", growth, growth < 14, "about 10"))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
