"""What watching and enforcing add to one compile, in CPU time.

A file with no marks may cost one preprocessor run plus 60 ms more than the plain compile. For such a
file keepmark starts those two processes and no other, so the 60 ms are held against its own time.
"""

import compileall
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import keepmark
from measuring import check, measure, options

RUN = [os.path.join(sysconfig.get_path("scripts"), "keepmark"), "run"]
ALLOWANCE = 0.060

C_HEADERS = ["stdio.h", "stdlib.h", "string.h", "pthread.h", "math.h"]
CXX_HEADERS = ["algorithm", "iostream", "map", "memory", "string", "vector"]
C_FUNCTION = 'int f{0}(char *s, int used) {{ return snprintf(s, 9, "%f", sqrt(used + {0})); }}\n'
CXX_FUNCTION = (
    "int f{0}(std::map<std::string, std::vector<int>> &m) {{ return m[std::to_string({0})].size(); }}\n"
)
MARK = '__attribute__((used, retain)) static const char stamp[] = "1.0";\n'


def write_source(name, headers, function, count):
    includes = "".join(f"#include <{header}>\n" for header in headers)
    text = includes + "".join(map(function.format, range(count)))
    Path(name).write_text(text)
    Path("marked-" + name).write_text(text + MARK)


def own_seconds(command):
    """The CPU time of the process alone. Subtracting the compiler's would leave mostly its noise."""
    process = subprocess.Popen(command)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    nanoseconds = int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0])
    if process.wait():
        sys.exit(f"{' '.join(command)} failed")
    return nanoseconds / 1e9


def main():
    runs = options(__doc__).runs
    os.environ["KEEPMARK_CACHE_DIR"] = os.path.abspath("compile-cache")
    compileall.compile_dir(keepmark.__path__[0], quiet=1)  # as an installation does
    write_source("unit.c", C_HEADERS, C_FUNCTION, 100)
    write_source("unit.cpp", CXX_HEADERS, CXX_FUNCTION, 10)
    results = []
    for compiler, source in [
        ("gcc", "unit.c"),
        ("clang-22", "unit.c"),
        ("g++", "unit.cpp"),
        ("clang++-22", "unit.cpp"),
    ]:
        compile_plain, compile_marked = (
            [compiler, "-O2", "-c", name] for name in (source, "marked-" + source)
        )
        plain, preprocess, watched, marked, enforced = (
            cost.seconds
            for cost in measure(
                runs,
                compile_plain,
                [compiler, "-O2", "-E", source, "-o", os.devnull],
                [*RUN, *compile_plain],
                [*RUN, *compile_marked],
                [*RUN, "--enforce", *compile_marked],
            )
        )
        own = min(own_seconds([*RUN, *compile_plain]) for _ in range(runs))
        print(f"{compiler} {source}: plain {plain * 1e3:.0f} ms, preprocessor {preprocess * 1e3:.0f} ms")
        print(f"  no marks: {watched * 1e3:.0f} ms, of which keepmark's own {own * 1e3:.0f} ms")
        print(f"  with marks: {marked * 1e3:.0f} ms; with --enforce: {enforced * 1e3:.0f} ms")
        results.append(check("keepmark's own time, against 60 ms", own / ALLOWANCE, own <= ALLOWANCE, "<= 1"))
        ratio = (enforced - marked) / plain
        results.append(check("enforcing, against one more compile", ratio, ratio <= 1, "<= 1"))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
