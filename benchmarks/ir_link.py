"""Link two large modules against `llvm-link -S`, and many small ones against fewer."""

import re
import sys
from pathlib import Path

from measuring import KEEPMARK, c_module, check, large_module, measure, megabytes, options


def variant(path, name, *replacements):
    if not Path(name).exists():
        with open(path) as lines, open(name, "w") as out:
            for line in lines:
                for old, new in replacements:
                    line = line.replace(old, new)
                out.write(line)
    return name


def compare(title, paths, runs):
    peer, ours = measure(
        runs,
        ["llvm-link-22", "-S", *paths, "-o", "llvm.ll"],
        [*KEEPMARK, "ir", "link", *paths, "-o", "ours.ll"],
    )
    print(f"{title}, {' + '.join(f'{megabytes(path):.1f}' for path in paths)} MB")
    for label, cost, output in [("llvm-link", peer, "llvm.ll"), ("keepmark", ours, "ours.ll")]:
        print(f"  {label}: {cost.seconds:.2f} s, {cost.megabytes:.0f} MB, writes {megabytes(output):.1f} MB")
    time, size = ours.seconds / peer.seconds, megabytes("ours.ll") / megabytes("llvm.ll")
    return [check("time", time, time <= 1, "<= 1"), check("size", size, size <= 1.2, "<= 1.2")]


def many(runs):
    template = Path(c_module("ten.ll", 10)).read_text()
    paths = [f"part{number}.ll" for number in range(500)]
    for number, path in enumerate(paths):
        Path(path).write_text(re.sub(r"\b([fs][0-9])\b", rf"\1_{number}", template))
    one, few, all_ = measure(
        runs, *([*KEEPMARK, "ir", "link", *paths[:n], "-o", "ours.ll"] for n in (1, 50, 500))
    )
    print(f"50 small modules: {few.seconds:.2f} s; 500: {all_.seconds:.2f} s")
    growth = (all_.seconds - one.seconds) / (few.seconds - one.seconds)
    return [check("ten times the modules, without start-up", growth, growth < 14, "about 10")]


def main():
    runs = options(__doc__).runs
    a, b = large_module("a.ll"), large_module("b.ll", "random")
    # Linking drops an inline function that nothing calls, so the harder cases make them all weak.
    weak = ("linkonce_odr", "weak_odr")
    kept = [variant(a, "a-weak.ll", weak), variant(b, "b-weak.ll", weak)]
    apart = variant(b, "b-apart.ll", weak, ("_Z", "_Y"))
    results = [
        *compare("as compiled", [a, b], runs),
        *compare("every function kept, most in both", kept, runs),
        *compare("every function kept, hardly any in both", [kept[0], apart], runs),
        *many(runs),
    ]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
