"""A project of a few thousand functions, whose call graph says what a linker must keep."""

import random
import re

from elf_links import why

FILES = 6
HEADER = """
extern volatile int sink;
extern const char *volatile text;
struct Guard { __attribute__((noinline)) ~Guard() { sink = 0; } };
template <int N> struct Box { virtual int get() { static int calls = sink; return calls += N; } };
extern void (*volatile unknown)();
"""
EXTRAS = ("", "", 'text = "text {0}";', "sink = sink * {0}.5;", "static Box<{1}> box; text = (char *)&box;")
RUNTIME = """
volatile int sink;
const char *volatile text;
void (*volatile unknown)();
extern "C" { int _fltused; }
"""


def generate(project, function_count=3000, exceptions=True):
    """Writes the sources. Returns their stems, and the functions that `main` reaches."""
    chance = random.Random(function_count)
    home = [chance.randrange(FILES) for _ in range(function_count)]
    is_static = [number > 40 and chance.random() < 0.3 for number in range(function_count)]
    calls, bodies = [], [[] for _ in range(FILES)]
    for number, file in enumerate(home):
        callees = chance.sample(range(function_count), chance.choice([0, 1, 1, 2, 3]))
        calls.append([each for each in callees if not is_static[each] or home[each] == file])
        guard = "Guard guard; unknown();" * (exceptions and chance.random() < 0.1)
        extra = chance.choice(EXTRAS).format(number, number % 20)
        steps = " ".join(f"if (sink) f{each}();" for each in calls[-1])
        bodies[file].append(f"void f{number}() {{ {guard} sink = {number}; {extra} {steps} }}")
    for file in range(FILES):
        visible = (
            number for number in range(function_count) if not is_static[number] or home[number] == file
        )
        heads = [
            f"{'static ' * is_static[each]}__attribute__((noinline)) void f{each}();" for each in visible
        ]
        project.write({f"part{file}.cpp": "\n".join([HEADER, *heads, *bodies[file]])})
    starts = range(40)
    main = (
        "".join(f"void f{each}();" for each in starts)
        + "int main() {"
        + "".join(f"f{each}();" for each in starts)
    )
    project.write({"main.cpp": f"{RUNTIME}{main}}}\n"})
    reached, pending = set(), list(starts)
    while pending:
        if (number := pending.pop()) not in reached:
            reached.add(number)
            pending += calls[number]
    assert function_count / 10 < len(reached) < function_count * 0.9
    return ["main", *(f"part{file}" for file in range(FILES))], {f"f{number}" for number in reached}


def named(stems, suffix):
    return " ".join(f"{stem}.{suffix}" for stem in stems)


def kept_functions(project, image):
    """In a link that must have nothing unexplained."""
    assert project.json(f"check {image}")["unexplained"] == 0
    found = [each for each in why(project, "f[0-9]*", image) if re.fullmatch(r"f\d+", each["name"])]
    assert "unexplained" not in {each["cause"] for each in found}
    return {each["name"] for each in found if each["fate"] == "kept"}
