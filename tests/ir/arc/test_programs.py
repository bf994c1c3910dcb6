"""Whole programs, from clang to the counting runtime."""

import re
import sys
from pathlib import Path

import pytest

from support import need

ROOT = Path(__file__).parents[3]
DATA = Path(__file__).parent / "data"
CLEANUP = "sroa,early-cse,simplifycfg"
SOURCE = """void use(id), run(void (^)(void));
id g;
void f(id a) {
  id b = a;
  use(b);
  use(a);
}
@interface Thing { id field; } - (id)next; @end
Thing *walk(Thing *t, int n) {
  Thing *last = t;
  __weak id w = t;
  for (int i = 0; i < n; i++) @autoreleasepool {
    Thing *copy = last;
    if (i & 1) { use(@"literal"); use(copy); }
    @try { last = [last next]; } @catch (id e) { g = e; }
    run(^{ use(w); use(last); });
  }
  return last;
}
"""


def test_the_sample_programs_beat_llvm(project):
    need("clang-22", "opt-22", "llc-22")
    assert "fewer" in project.run([sys.executable, ROOT / "benchmarks/arc_calls.py"]).stdout


@pytest.mark.parametrize("release", [14, 22])
def test_random_programs_hold(project, release):
    need(f"clang-{release}", f"ld.lld-{release}")
    options = ["--programs", "30", "--first-seed", str(100 * release), "--clang", str(release)]
    summary = project.run([sys.executable, ROOT / "fuzz/arc.py", *options]).stdout
    compared, events = map(int, re.match(r"30 programs, 0 faults; (\d+) of (\d+) events", summary).groups())
    assert compared > events / 3


def test_a_local_keeps_its_object_through_a_call_that_drops_the_other_owner(project):
    sources = {
        "close.m": """#include "rt.h"
        extern id shared;
        int finish(__unsafe_unretained id self) { shared = nil; return obj_alive(7); }""",
        "main.m": """#include "rt.h"
        id shared;
        int finish(id);
        NOINLINE int stop(void) { id keep = shared; @autoreleasepool { return finish(keep); } }
        int main(void) { shared = obj_new(7); return !stop(); }""",
    }
    project.write(sources).run(f"clang-22 -fexceptions -c {DATA}/runtime.c")
    clang = f"clang-22 -w -O2 -fobjc-arc -fobjc-runtime=gnustep-2.2 -I{DATA}"
    project.build(f"{clang} close.m main.m runtime.o -o app", options="--passes arc,arc-contract,arc-lower")
    assert "leaks=0" in project.run("./app").stderr


def optimised(project, release, options):
    project.write({"a.m": SOURCE}).run(
        f"clang-{release} {options} -w -O2 -fobjc-arc -fblocks -S -emit-llvm -Xclang -disable-llvm-passes a.m"
    )
    project.run(f"opt-{release} -S -passes={CLEANUP} a.ll -o clean.ll")
    return project.run(
        "keepmark ir opt clean.ll --passes arc<verify>,arc-contract,arc-lower --remarks -o out.ll"
    )


@pytest.mark.parametrize(
    ("release", "options"),
    [
        (14, "-target x86_64-apple-macosx12"),
        (14, "-target arm64-apple-ios14"),
        (14, "-fobjc-runtime=gnustep-2.0 -fexceptions -fobjc-exceptions"),
        (22, "-target armv7-apple-ios9"),
        (22, "-target arm64-apple-ios17 -fobjc-arc-exceptions"),
        (22, "-target x86_64-pc-windows-msvc -fobjc-runtime=gnustep-2.2 -fexceptions -fobjc-arc-exceptions"),
    ],
)
def test_each_target_compiles_to_the_same_calls_with_and_without_debug_information(project, release, options):
    calls = []
    for debug in ("", " -g"):
        assert "removed retain" in optimised(project, release, options + debug).stderr
        project.run(f"llc-{release} out.ll -o /dev/null")
        calls.append(re.findall(r"@objc_\w+\(", (project.path / "out.ll").read_text()))
    assert calls[0] == calls[1]


def test_remarks_give_source_lines(project):
    remarks = optimised(project, 22, "-target arm64-apple-ios17 -g").stderr
    assert (
        "arc: f: a.m:4: removed retain and release at a.m:7: another pair keeps the object alive" in remarks
    )
    assert re.search(
        r"arc: f: a\.m:3: kept retain: `call void @use.* at a\.m:5 may release .* at a\.m:6 uses", remarks
    )
