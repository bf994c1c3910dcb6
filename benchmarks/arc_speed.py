"""The time of the ARC passes: against opt on 1,000 functions, and as one function grows."""

import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, options

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "fuzz"))

from arc_programs import batch
from arc_tools import CLEANUP, LLVM_PASSES, front_end, opt

PRELUDE = """
declare ptr @llvm.objc.retain(ptr)
declare void @llvm.objc.release(ptr)
declare void @use(ptr)
@g = global ptr null
!0 = !{}
"""
RETAIN = "call ptr @llvm.objc.retain(ptr {0})\n"
RELEASE = "call void @llvm.objc.release(ptr {0}), !clang.imprecise_release !0\n"
LOAD = "%x{0} = load ptr, ptr @g\n"


def diamond(n, value):
    return f"br i1 %c, label %t{n}, label %j{n}\nt{n}:\ncall void @use(ptr {value})\nbr label %j{n}\nj{n}:\n"


def pair(value, inside):
    return RETAIN.format(value) + inside + RELEASE.format(value)


def one_after_another(size):
    return "".join(LOAD.format(n) + pair(f"%x{n}", diamond(n, f"%x{n}")) for n in range(size))


def inside_one_pair(size):
    return pair("%p", "".join(pair("%p", diamond(n, "%p") + "call void @use(ptr %p)\n") for n in range(size)))


def deeply_nested(size):
    return (RETAIN.format("%p") + "call void @use(ptr %p)\n") * size + RELEASE.format("%p") * size


def all_live_at_once(size):
    """The worst case, which ends at the limit on work."""
    retains = "".join(LOAD.format(n) + RETAIN.format(f"%x{n}") for n in range(size))
    middle = "".join(diamond(n, f"%x{n}") for n in range(size))
    return retains + middle + "".join(RELEASE.format(f"%x{n}") for n in range(size))


def ours(name, passes="arc,arc-contract"):
    return [*KEEPMARK, "ir", "opt", name, "--passes", passes, "-o", "ours.ll"]


def against_opt(runs):
    path = Path("arc-functions.ll")
    if not path.exists():
        path.write_text(opt(front_end(batch(range(410))[0], cleans_up_on_exceptions=False), CLEANUP))
    text = path.read_text()
    print(f"{text.count(chr(10) + 'define ')} functions, {text.count('@llvm.objc.')} ARC calls")
    peers = [
        ["opt-22", "-S", f"-passes={each}", str(path), "-o", "theirs.ll"]
        for each in ("objc-arc", LLVM_PASSES)
    ]
    costs = measure(runs, ours(str(path), "arc"), peers[0], ours(str(path)), peers[1])
    arc, llvm, both, llvm_both = (cost.seconds for cost in costs)
    holds = check(f"arc, {arc:.2f} s to opt's {llvm:.2f} s", arc / llvm, arc <= 10 * llvm, "10x")
    print(f"  with contraction, {both:.2f} s to opt's {llvm_both:.2f} s: {both / llvm_both:.2f}x")
    return holds


def growth(runs, shape):
    names = []
    for size in (0, 1000, 10000):
        names.append(f"arc-{shape.__name__}-{size}.ll")
        Path(names[-1]).write_text(f"{PRELUDE}define void @f(ptr %p, i1 %c) {{\n{shape(size)}ret void\n}}\n")
    start_up, small, large = (cost.seconds for cost in measure(runs, *map(ours, names)))
    ratio = (large - start_up) / (small - start_up)
    return check(f"{shape.__name__.replace('_', ' ')}, {large:.2f} s", ratio, ratio <= 15, "15x")


def main():
    runs = options(__doc__).runs
    results = [against_opt(runs)]
    print("ten times the size of one function, without start-up:")
    results += [
        growth(runs, each) for each in (one_after_another, inside_one_pair, deeply_nested, all_live_at_once)
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
