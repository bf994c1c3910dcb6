"""The CPU time of `keepmark stack` on a large firmware, beside the time that puncover takes to load it.

The firmware is newlib and libstdc++, with a table through which its reset handler calls every function.
Needs gcc-arm-none-eabi, libstdc++-arm-none-eabi-newlib, and a Python that has puncover.
"""

import argparse
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from measuring import KEEPMARK, check, measure

GXX = ["arm-none-eabi-g++", "-mcpu=cortex-m4", "-Os", "-g", "-w"]
LINK = ["-nostartfiles", "--specs=nosys.specs", "-Wl,--unresolved-symbols=ignore-all,--gc-sections,-e,reset"]
LINK += ["-Wl,--section-start=.vectors=0x8000000,-Ttext=0x8000100,-Tdata=0x20000000,-u,vectors,--no-warnings"]
LOAD = """
import pathlib, shutil, sys
from puncover.builders import ElfBuilder
from puncover.collector import Collector
from puncover.gcc_tools import GCCTools
add = Collector.add_function_call  # puncover 0.8 crashes on a call to what it takes for a variable.
Collector.add_function_call = lambda self, a, b: "callers" in b and add(self, a, b)
tools = GCCTools(shutil.which("arm-none-eabi-objdump").removesuffix("objdump"))
ElfBuilder(Collector(tools), pathlib.Path("/"), pathlib.Path(sys.argv[1]), None).build()
"""


def build():
    names = set()
    for library in ("libc.a", "libm.a", "libstdc++.a"):
        path = subprocess.check_output([*GXX, f"-print-file-name={library}"], text=True).strip()
        listed = subprocess.run(["arm-none-eabi-nm", path], capture_output=True, text=True, check=True)
        names.update(re.findall(r"(?m) [TW] (\w+)$", listed.stdout))
    Path("fw.c").write_text(
        "".join(f'void f{n}(void) __asm__("{each}");\n' for n, each in enumerate(sorted(names)))
        + f"void (*const all[])(void) = {{{', '.join(f'f{n}' for n in range(len(names)))}}};\n"
        + "volatile int n; void *__dso_handle; void reset(void) { for (;;) all[n](); }\n"
        + '__attribute__((section(".vectors"))) void *const vectors[] = {(void *)0x20100000, reset};\n'
    )
    subprocess.run([*GXX, "-xc", "fw.c", *LINK, "-Wl,-z,muldefs", "-o", "fw.elf"], check=True)
    return "fw.elf"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="one that has puncover")
    parser.add_argument("images", nargs="*", type=os.path.abspath, help="to measure in place of that one")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    python = os.path.abspath(shutil.which(arguments.python) or arguments.python)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["KEEPMARK_CACHE_DIR"] = os.devnull  # so that no run finds the answer of an earlier one
        holds = True
        for image in arguments.images or [build()]:
            size = int(subprocess.check_output(["arm-none-eabi-size", image]).splitlines()[1].split()[0])
            ours, peer = measure(arguments.runs, [*KEEPMARK, "stack", image], [python, "-c", LOAD, image])
            print(f"{size:,} bytes: {ours.seconds:.1f} s and {ours.megabytes:.0f} MB;", end=" ")
            print(f"puncover {peer.seconds:.1f} s and {peer.megabytes:.0f} MB")
            holds &= check(
                "against puncover", ours.seconds / peer.seconds, ours.seconds < peer.seconds, "< 1"
            )
    return int(not holds)


if __name__ == "__main__":
    raise SystemExit(main())
