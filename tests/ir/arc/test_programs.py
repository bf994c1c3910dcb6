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


def test_the_sample_programs_keep_their_output_and_beat_llvm_in_all(project):
    need("clang-22", "opt-22", "llc-22")
    assert "fewer" in project.run([sys.executable, ROOT / "benchmarks/arc_calls.py"]).stdout


@pytest.mark.parametrize("release", [14, 22])
def test_random_programs_hold(project, release):
    need(f"clang-{release}", f"ld.lld-{release}")
    options = ["--programs", "30", "--first-seed", str(100 * release), "--clang", str(release)]
    summary = project.run([sys.executable, ROOT / "fuzz/arc.py", *options]).stdout
    compared, events = map(int, re.match(r"30 programs, 0 faults; (\d+) of (\d+) events", summary).groups())
    assert compared > events / 3


def test_every_short_program_holds(project):
    summary = project.run([sys.executable, ROOT / "fuzz/arc_exhaustive.py", "3", "2", "2"]).stdout
    assert int(re.match(r"\d+ programs, 0 faults; the passes changed \d+, of which (\d+)", summary)[1]) > 3000


@pytest.mark.parametrize(
    ("program", "edited"),
    [
        ("retain x, pass x, release x", "pass x"),
        (
            "retain x, retain x, store x, call, hand-back x, release x, release x",
            "retain x, store x, call, hand-back x, release x",
        ),
        ("hand-back x, retain x, autorelease x", "hand-back x"),
        ("retain x, release y, release x", "release y"),
    ],
)
def test_the_model_tells_a_wrong_edit(monkeypatch, program, edited):
    monkeypatch.syspath_prepend(ROOT / "fuzz")
    from arc_exhaustive import Writer, difference

    before, after = (Writer().body(each.split(", ")) for each in (program, edited))
    assert difference(before, after)[1] and not difference(before, before)[1]


LATE_USE = """NOINLINE int step(int n) {
  id keep = current;
  int alive = finish(keep);
  if (__builtin_constant_p(n)) obj_value(keep);
  return alive;
}"""
GIVEN_AWAY = """NOINLINE id owned(id x) OWNED { opaque(0); return x; }
NOINLINE int step(int n) {
  id keep = current;
  opaque(1);
  previous = keep;
  int alive = finish(nil);
  id mine = owned(keep);
  return alive && obj_value(mine);
}"""
BRIDGED = """NOINLINE int step(int n) {
  id keep = current;
  let_go((__bridge_retained void *)keep);
  int alive = finish(nil);
  hold((__bridge void *)keep);
  id mine = (__bridge_transfer id)(__bridge void *)keep;
  return alive;
}"""
GIVEN_UNSEEN = """NOINLINE int keep_for_context(void) {
  id keep = (__bridge id)context;
  (void)(__bridge_retained void *)keep;
  int alive = finish_context();
  hold((__bridge void *)keep);
  id mine = (__bridge_transfer id)(__bridge void *)keep;
  return alive;
}
int step(int n) { context = (__bridge void *)current; return keep_for_context(); }"""
RETURNED = """NOINLINE void *checked(void *p) { opaque(0); return p; }
NOINLINE id get(void) { __unsafe_unretained id x = current; checked((__bridge void *)x); return x; }
int step(int n) { return fetch_and_finish(get); }"""
LENT = """NOINLINE id get(void) { id x = lend(); return x; }
int step(int n) { return fetch_and_finish(get); }"""
IN_A_POOL = "NOINLINE int step(int n) { id keep = current; @autoreleasepool { return finish(keep); } }"


@pytest.mark.parametrize(
    "code",
    [LATE_USE, GIVEN_AWAY, BRIDGED, GIVEN_UNSEEN, RETURNED, LENT, IN_A_POOL],
    ids=["late use", "given away", "bridged", "given unseen", "returned", "lent", "in a pool"],
)
def test_an_object_outlives_its_other_owners(project, code):
    sources = {
        "other.c": """void *current, *previous, *objc_retain(void *), objc_storeStrong(void **, void *);
        void objc_release(void *);
        int obj_alive(int);
        int finish(void *p) {
          objc_storeStrong(&current, 0), objc_storeStrong(&previous, 0);
          return obj_alive(7);
        }
        int fetch_and_finish(void *(*get)(void)) { return finish(get()); }
        void *context;
        int finish_context(void) { objc_release(context); return finish(0); }
        void *lend(void) { return current; }
        void hold(void *p) { objc_retain(p); }
        void let_go(void *p) { objc_release(p); }""",
        "main.m": """#include "rt.h"
        extern id current, previous;
        extern void *context;
        int finish(id), finish_context(void), fetch_and_finish(id (*)(void));
        id lend(void);
        void hold(void *), let_go(void *);
        CODE
        int main(void) { current = obj_new(7); @autoreleasepool { return !step(opaque(1)); } }""",
    }
    project.write({name: text.replace("CODE", code) for name, text in sources.items()})
    project.run(f"clang-22 -fexceptions -c {DATA}/runtime.c other.c")
    clang = f"clang-22 -w -O2 -fobjc-arc -fobjc-runtime=gnustep-2.2 -I{DATA}"
    project.build(f"{clang} main.m other.o runtime.o -o app", options="--passes arc,arc-contract,arc-lower")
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
        "arc: f: a.m:4: removed retain and release at a.m:7: another reference keeps the object alive"
        in remarks
    )
    assert re.search(
        r"arc: f: a\.m:3: kept retain: `call void @use.* at a\.m:5 may release .* at a\.m:6 uses", remarks
    )


@pytest.mark.parametrize("clang", ["clang-14", "clang-22"])
@pytest.mark.parametrize(
    "body",
    [
        "b();",
        "if (!n) return; other(); b();",
        "while (n--) { id again = b; other(); ((Block)again)(); }",
        "@try { b(); if (n) other(); } @finally { b(); }",
    ],
)
def test_the_copy_that_gnustep_makes_of_a_stack_block_is_released(project, clang, body):
    project.write(
        {
            "a.m": f"""
                #include "rt.h"
                typedef void (^Block)(void);
                void (*volatile hook)(void);
                static void other(void) {{ if (hook) hook(); }}
                __attribute__((noinline)) void pass(Block b, int n) {{ {body} }}
                int main(int n, char **v) {{ id x = obj_new(1); pass(^{{ obj_value(x); }}, n); }}
            """
        }
    )
    project.run(f"{clang} -w -c {DATA}/runtime.c")
    objc = f"{clang} -w -I{DATA} -fobjc-arc -fobjc-runtime=gnustep-2.0 -fblocks -fobjc-exceptions"
    project.run(f"{objc} -O2 -S -emit-llvm -mllvm -enable-objc-arc-opts=false a.m")
    project.run("keepmark ir opt a.ll --passes arc<verify>,arc-contract,arc-lower -o b.ll")
    project.run(f"{clang} -w b.ll runtime.o -o program")
    assert (
        "retain" in project.run("env COPY_BLOCKS=1 ./program").stderr
    )  # It exits with 3 if an object leaks.
