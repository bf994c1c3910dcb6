"""Writing the report of a 340 KB C++ firmware, beside puncover's reading of the same file.

Needs Debian's gcc-arm-none-eabi with its libstdc++, and PyPI's puncover on the PATH.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, options

SOURCES = Path(__file__).resolve().parent / "programs"
TARGET = 0.7


def main():
    runs = options(__doc__).runs
    flags = "-mcpu=cortex-m4 -Os -g -w -Wno-psabi -ffunction-sections -fdata-sections --specs=nosys.specs"
    link = ["arm-none-eabi-g++", *flags.split(), "-Wl,--gc-sections", f"-T{SOURCES}/board.ld"]
    subprocess.run([*KEEPMARK, "run", *link, SOURCES / "streams.cpp", "-o", "streams.elf"], check=True)
    tools = shutil.which("arm-none-eabi-gcc").removesuffix("gcc")
    peer, gate, ours = measure(
        runs,
        ["puncover", "--elf", "streams.elf", "--gcc-tools-base", tools, "--non-interactive"],
        [*KEEPMARK, "check", "streams.elf", "--exit-zero"],
        [*KEEPMARK, "report", "streams.elf", "-o", "streams.html"],
    )
    print(f"puncover: {peer.seconds:.2f} s, {peer.megabytes:.0f} MB")
    print(f"check, which the report includes: {gate.seconds:.2f} s")
    ratio = ours.seconds / peer.seconds
    label = f"report, {ours.seconds:.2f} s, {ours.megabytes:.0f} MB"
    return 0 if check(label, ratio, ratio <= TARGET, f"{TARGET}x") else 1


if __name__ == "__main__":
    sys.exit(main())
