"""How many ARC calls the pass `arc` removes from some modules, against `opt -passes=objc-arc`.

    python benchmarks/arc_removed.py FILE.ll... [--list]

Each result must pass keepmark's ARC verifier and LLVM's verifier. To make the modules from a project, compile
with `-O2 -S -emit-llvm -Xclang -disable-llvm-passes` and run `opt -passes=sroa,early-cse,simplifycfg`.
"""

import argparse
import subprocess
import sys
from collections import Counter
from pathlib import Path

from keepmark import ir
from keepmark.ir.arc.intrinsics import Kind, attached_kind, kind_of


def runtime_calls(function):
    calls = function.body.calls()
    return sum(
        kind_of(call) not in (None, Kind.USE, Kind.NOTE) or bool(attached_kind(call)) for call in calls
    )


def counts(module):
    return {name: runtime_calls(each) for name, each in module.functions.items() if each.is_definition}


def opt(release, passes, text):
    command = [f"opt-{release}", "-S", f"-passes={passes}"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def compare(path):
    """For each function: its calls before, after keepmark, and after LLVM."""
    module = ir.load(path)
    releases = (14, 22) if module.has_typed_pointers else (22,)
    results = ((release, opt(release, "objc-arc", module.text())) for release in releases)
    release, theirs = next(((each, done) for each, done in results if not done.returncode), (None, None))
    if release is None:
        sys.exit(f"{path}: LLVM refuses it")
    before = counts(module)
    ir.run_passes(module, ir.parse_passes("arc<verify>"))
    if (checked := opt(release, "verify", module.text())).returncode:
        sys.exit(f"{path}: LLVM refuses keepmark's result:\n{checked.stderr}")
    ours, llvm = counts(module), counts(ir.Module(theirs.stdout))
    return {name: (calls, ours[name], llvm[name]) for name, calls in before.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--list", action="store_true", help="name each function where the two differ")
    arguments = parser.parse_args()
    total = Counter()
    for path in arguments.files:
        for name, (before, ours, llvm) in compare(path).items():
            total.update(functions=1, calls=before, ours=before - ours, llvm=before - llvm)
            total.update(ahead=ours < llvm, behind=ours > llvm)
            if arguments.list and ours != llvm:
                print(f"{path.name} {name}: {before} calls, keepmark leaves {ours}, LLVM {llvm}")
    ratio = total["ours"] / max(total["llvm"], 1)
    print(f"{total['functions']} functions with {total['calls']} ARC calls, all verified")
    print(f"  keepmark removes {total['ours']}, LLVM {total['llvm']}: {ratio:.2f}x")
    print(f"  keepmark leaves fewer in {total['ahead']} functions, and more in {total['behind']}")


if __name__ == "__main__":
    main()
