"""What watching adds to a whole build, in CPU time, with an empty cache. Workers are children, and so count.

With no command it builds generated projects. For one of your own:

    python benchmarks/whole_build.py --folder lk --clean "make clean" --image out/lk.elf -- make
"""

import argparse
import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import keepmark
from measuring import KEEPMARK, check, measure, median_pair

MOST_FOR_NOTHING = 0.100  # seconds
IDLE_RUNS = 21
FILES = 40
MAKEFILE = """
CFLAGS = -O2 -ffunction-sections -fdata-sections
objects: $(patsubst %.c,%.o,$(wildcard *.c))
clean: ; rm -f *.o
"""
INCLUDES = "#include <stdint.h>\n#include <string.h>\n"
FUNCTION = """
int f{0}(const char *s, uint32_t *sums, int n) {{
    for (int i = 0; i < n; i++) sums[i] += strlen(s + i) * {1} + (memchr(s, i, n) != 0);
    return memcmp(s, sums, n);
}}
"""
# As in a kernel: long headers of types and inline functions, and marks in them and in every file.
HEADER = """
struct s{0} {{ int a, b; struct s{0} *next; }};
static inline int get{0}(struct s{0} *p) {{ return p->next ? p->a + {0} : p->b; }}
"""
MARKS = """
__attribute__((section(".init.text"))) static int start{0}(void) {{ return get{0}(0); }}
__attribute__((used, section("calls"))) static int (*call{0})(void) = start{0};
"""


def generate(folder, has_marks):
    (folder / "Makefile").write_text(MAKEFILE)
    (folder / "all.h").write_text("".join(map(HEADER.format, range(2000 * has_marks))))
    for file in range(FILES):
        functions = "".join(FUNCTION.format(f"{file}_{n}", n + 2) for n in range(40 if has_marks else 15))
        text = INCLUDES + '#include "all.h"\n' + functions + MARKS.format(file) * has_marks
        (folder / f"f{file}.c").write_text(text)


def from_clean(command, clean):
    subprocess.run(clean, shell=True, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(os.environ["KEEPMARK_CACHE_DIR"], ignore_errors=True)
    return measure(1, command)[0]


def compare(label, command, clean, target, runs, image=None):
    """Whether the targets hold. Plain and watched builds take turns."""
    commands = (command, [*KEEPMARK, "run", "--", *command])
    plain, watched = median_pair(label, ([from_clean(each, clean) for each in commands] for _ in range(runs)))
    holds = check("watched", ratio := watched.seconds / plain.seconds, ratio <= target, f"{target}x")
    if image:
        (first,) = measure(1, [*KEEPMARK, "check", "--exit-zero", image])
        print(f"  with a first check: {(watched.seconds + first.seconds) / plain.seconds:.2f}x")
    pairs = [measure(1, *commands) for _ in range(IDLE_RUNS)]
    idle, added = median(a.seconds for a, _ in pairs), median(b.seconds - a.seconds for a, b in pairs)
    print(f"  nothing to do: {idle * 1e3:.0f} ms, and {added * 1e3:.0f} ms more when watched")
    return holds and added <= MOST_FOR_NOTHING


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", default=".")
    parser.add_argument("--clean", default="make clean", help="a shell command")
    parser.add_argument("--image", help="for the first check")
    parser.add_argument("--target", type=float, default=1.3)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("command", nargs="*")
    given = parser.parse_args()
    compileall.compile_dir(keepmark.__path__[0], quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as work:
        os.environ["KEEPMARK_CACHE_DIR"] = f"{work}/cache"
        if given.command:
            os.chdir(given.folder)
            return not compare(
                given.folder, given.command, given.clean, given.target, given.runs, given.image
            )
        holds = True
        for label, has_marks, target in (("no marks", False, 1.25), ("marks in every file", True, 1.5)):
            (folder := Path(work, label)).mkdir()
            generate(folder, has_marks)
            os.chdir(folder)
            holds &= compare(label, ["make", "-s"], "make clean", target, given.runs)
        return not holds


if __name__ == "__main__":
    sys.exit(main())
