"""LLVM optimises our output again under LTO, and must not be able to break it."""

import re
from pathlib import Path

import pytest

DATA = Path(__file__).parent / "data"
CLANG = f"clang-22 -w -O2 -fobjc-arc -fobjc-runtime=gnustep-2.2 -I{DATA}"
ALL = "arc,arc-contract,arc-lower"
GET = """
extern id shared;
id get(void) { return shared; }
__attribute__((always_inline)) id forced(void) { return shared; }
id flattened(void) { return shared; }
id same(id x) { return x; }
"""
MAIN = """
#include "rt.h"
id shared, get(void), forced(void), flattened(void), same(id);
__attribute__((flatten)) NOINLINE void flat(void) { obj_value(flattened()); }
int main(void) {
  shared = obj_new(7);
  id (*pointer)(void) = get;
  @autoreleasepool { obj_value(get()); obj_value(forced()); obj_value(pointer()); same(shared); flat(); }
  int alive = obj_alive(7);
  shared = nil;
  return !alive;
}
"""


@pytest.mark.parametrize("lto", ["-flto", "-flto=thin"])
@pytest.mark.parametrize("passes", [ALL, "arc", "arc-contract", "arc-lower"])
def test_a_claimed_result_keeps_its_retain(project, passes, lto):
    project.write({"get.m": GET, "main.m": MAIN}).run(f"clang-22 -fexceptions -c {DATA}/runtime.c")
    project.build(f"{CLANG} {lto} get.m main.m runtime.o -fuse-ld=lld -o app", options=f"--passes {passes}")
    assert "leaks=0" in project.run("./app").stderr


@pytest.mark.parametrize("release", [14, 22])
@pytest.mark.parametrize("attribute", ["noinline", "always_inline"])
def test_a_result_that_only_a_bundle_uses_is_still_returned_and_claimed(project, release, attribute):
    sources = {
        "get.m": f"id shared; __attribute__(({attribute})) id get(void) {{ return shared; }}",
        "main.m": "id get(void); int main(void) { get(); }",
    }
    project.write(sources)
    for name in ("get", "main"):
        project.run(f"clang-{release} -target arm64-apple-ios14 -O2 -fobjc-arc -S -emit-llvm {name}.m")
        project.run(f"keepmark ir opt {name}.ll --passes {ALL} -o {name}.ll")
    project.run(f"llvm-link-{release} get.ll main.ll -o all.bc")
    keep = "-internalize-public-api-list=main,shared"
    text = project.run(f"opt-{release} -S -passes=internalize,lto<O2> {keep} all.bc").stdout
    assert re.search(r"= notail call .*@get\(\).*attachedcall.*@objc_unsafeClaim", text)


def test_a_callee_that_returns_its_argument_keeps_its_type(project):
    """clang's own LTO link of this aborts."""
    source = """#include "rt.h"
    id shared;
    NOINLINE id second(id a, id b) { shared = a; return b; }
    int main(void) { return obj_value(second(nil, nil)) != -1; }"""
    project.write({"main.m": source}).run(f"clang-22 -fexceptions -c {DATA}/runtime.c")
    project.build(f"{CLANG} -flto main.m runtime.o -fuse-ld=lld -o app", options=f"--passes {ALL}")
    assert "leaks=0" in project.run("./app").stderr


def test_objective_cxx_with_virtual_functions_builds_under_thin_lto(project):
    source = """struct Base { virtual int get(); };
    int Base::get() { return 0; }
    int main() { return Base().get(); }"""
    project.write({"main.mm": source}).run(f"clang-22 -fexceptions -c {DATA}/runtime.c")
    link = "-flto=thin main.mm runtime.o -lstdc++ -fuse-ld=lld -o app"
    project.build(f"{CLANG} {link}", options=f"--passes {ALL}")
    assert "leaks=0" in project.run("./app").stderr
