"""Run every short program over a small alphabet before and after the ARC passes, on a model of counts.

    python fuzz/arc_exhaustive.py 3 2 2               # the short form, which the tests run
    python fuzz/arc_exhaustive.py                     # the long form: 4 3 2
    python fuzz/arc_exhaustive.py 4 3 3 --one-name    # longer programs about x alone

The numbers are how many letters a program may have: alone, with a retain and release of x put in at every
two places, and with two such pairs. So a last number of 3 reaches programs of seven steps.
"""

import argparse
import re
import sys
from collections import Counter
from itertools import combinations_with_replacement, islice, product

from arc_model import difference

from keepmark import ir

PASSES = "arc<verify>,arc-contract"
BATCH = 500
# IR does not say whether a callee borrows, consumes or hands back, so the model tries each for these calls.
STEPS = {
    "retain": "call ptr @llvm.objc.retain(ptr {})",
    "release": "call void @llvm.objc.release(ptr {}), !clang.imprecise_release !0",
    "autorelease": "call ptr @llvm.objc.autorelease(ptr {})",
    "store": "store ptr {}, ptr @g",
    "pass": "call void @use(ptr {})",
    "hand-back": "call ptr @same(ptr {})",
    "call": "call void @other()",
    "clear": "store ptr null, ptr @g",
}
ALPHABET = [
    *(f"{verb} {name}" for verb in ("retain", "release", "autorelease", "store", "pass") for name in "xy"),
    *("hand-back x", "return x", "return y", "load y", "claim y", "call", "clear"),
    *("if", "if y", "while", "end"),
]
PRELUDE = """
@g = global ptr null
declare ptr @llvm.objc.retain(ptr)
declare ptr @llvm.objc.retainAutoreleasedReturnValue(ptr)
declare void @llvm.objc.release(ptr)
declare ptr @llvm.objc.autorelease(ptr)
declare ptr @llvm.objc.autoreleaseReturnValue(ptr)
declare void @use(ptr)
declare ptr @same(ptr returned)
declare void @other()
declare ptr @get()
!0 = !{}
"""
_BODY = re.compile(r"^define .*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)


def is_well_formed(program):
    """Each `if` and `while` has its `end`, or ends in a return. Nothing else follows a return."""
    opened = []
    for at, letter in enumerate(program):
        if letter in ("if", "if y", "while"):
            opened.append(letter)
        elif letter == "end" or letter.startswith("return"):
            if not opened:
                return letter != "end" and at == len(program) - 1
            opened.pop()
    return not opened


def programs(alphabet, lengths):
    seen = set()
    for pairs, longest in enumerate(lengths):
        for letters in (each for n in range(longest + 1) for each in product(alphabet, repeat=n)):
            if not is_well_formed(letters):
                continue
            for places in combinations_with_replacement(range(len(letters) + 1), 2 * pairs):
                program = list(letters)
                for index, place in reversed(list(enumerate(places))):
                    program.insert(place, "retain x" if index < pairs else "release x")
                if (key := ", ".join(program)) not in seen and is_well_formed(program):
                    seen.add(key)
                    yield program


class Writer:
    """Turns a program into SSA form. Only y is ever assigned, so it alone needs phis."""

    def __init__(self):
        self.lines, self.block, self.y, self.opened = [], "entry", "%y", []

    def body(self, program):
        for at, letter in enumerate(program):
            verb, _, name = letter.partition(" ")
            value = self.y if name == "y" else "%x"
            if verb in STEPS:
                self.lines.append(STEPS[verb].format(value))
            elif verb in ("load", "claim"):
                self.assign(verb, f"%y.{at}")
            elif verb in ("if", "while"):
                self.open(verb, name, at)
            else:
                self.close(value if verb == "return" else None)
        if not self.lines or not self.lines[-1].startswith("ret"):
            self.lines.append("ret ptr null")
        return "entry:\n" + "\n".join(self.lines) + "\n"

    def assign(self, verb, name):
        self.y = name
        if verb == "load":
            self.lines.append(f"{name} = load ptr, ptr @g")
        else:
            claim = f"call ptr @llvm.objc.retainAutoreleasedReturnValue(ptr {name})"
            self.lines += [f"{name} = call ptr @get()", claim]

    def begin(self, block):
        self.block = block
        self.lines.append(f"{block}:")

    def open(self, verb, tested, at):
        condition, phi = "%c", None
        if verb == "while":
            self.lines += [f"br label %head{at}", f"head{at}:"]
            phi = len(self.lines)
            self.lines.append(f"%y.h{at} = phi ptr [ {self.y}, %{self.block} ]")
            self.block, self.y = f"head{at}", f"%y.h{at}"
        elif tested:
            self.lines.append(f"{(condition := f'%test{at}')} = icmp ne ptr {self.y}, null")
        self.lines.append(f"br i1 {condition}, label %then{at}, label %after{at}")
        self.opened.append((at, self.block, self.y, phi))
        self.begin(f"then{at}")

    def close(self, result):
        if result:
            self.lines += [f"call ptr @llvm.objc.autoreleaseReturnValue(ptr {result})", f"ret ptr {result}"]
        if not self.opened:
            return
        (at, fork, old, phi), inner = self.opened.pop(), f"[ {self.y}, %{self.block} ]"
        is_merged = not result and phi is None and self.y != old
        if not result and phi is not None:
            self.lines[phi] += f", {inner}"
        if not result:
            self.lines.append(f"br label %{'after' if phi is None else 'head'}{at}")
        self.begin(f"after{at}")
        self.y = f"%y.j{at}" if is_merged else old
        if is_merged:
            self.lines.append(f"{self.y} = phi ptr [ {old}, %{fork} ], {inner}")


def optimised(bodies, passes):
    functions = (f"define ptr @f{n}(ptr %x, ptr %y, i1 %c) {{\n{body}}}\n" for n, body in enumerate(bodies))
    module = ir.Module(PRELUDE + "".join(functions), "programs.ll")
    ir.run_passes(module, ir.parse_passes(passes), remarks=False)
    return _BODY.findall(module.text())


def faults(remaining, passes, totals):
    while batch := list(islice(remaining, BATCH)):
        bodies = [Writer().body(each) for each in batch]
        totals.update(programs=len(batch))
        for program, before, after in zip(batch, bodies, optimised(bodies, passes), strict=True):
            if before.split() != after.split():
                runs, traces = difference(before, after)
                totals.update(changed=1, valid=bool(runs), runs=runs)
                if traces:
                    expected, found = map(", ".join, traces)
                    yield f"{', '.join(program)}\n  before: {expected}\n  after:  {found}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lengths", type=int, nargs="*", default=[4, 3, 2])
    parser.add_argument("--one-name", action="store_true", help="leave out the letters that mention y")
    parser.add_argument("--passes", default=PASSES)
    arguments, totals = parser.parse_args(), Counter()
    alphabet = [each for each in ALPHABET if not (arguments.one_name and each.endswith(" y"))]
    for fault in faults(programs(alphabet, arguments.lengths), arguments.passes, totals):
        print(fault, flush=True)
        totals.update(faults=1)
    print(
        f"{totals['programs']} programs, {totals['faults']} faults; the passes changed {totals['changed']}, "
        f"of which {totals['valid']} can run, in {totals['runs']} ways"
    )
    return 1 if totals["faults"] else 0


if __name__ == "__main__":
    sys.exit(main())
