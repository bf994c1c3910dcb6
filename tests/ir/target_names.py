"""Asks llc for the processors and features of each target. Run as a script, it rewrites keepmark's table."""

import re
import subprocess
from pathlib import Path

TABLE = Path(__file__).parents[2] / "src/keepmark/ir/core/target_names.txt"
RELEASES = (14, 22)
TARGETS = (
    "x86_64 arm aarch64 riscv64 mips powerpc64 s390x wasm32 avr msp430 hexagon sparc bpf loongarch64 xtensa"
)


def names(release, target):
    command = [f"llc-{release}", f"-mtriple={target}", "-mcpu=help"]
    said = subprocess.run(command, input="", capture_output=True, text=True).stderr
    parts = said.partition("Available features")[::2]
    return [set(re.findall(r"(?m)^  (\S+) +- ", part)) for part in parts]


def table():
    lines = [
        "# The names that `llc -mcpu=help` lists. `name:14` is known to that release alone.",
        "# tests/ir/target_names.py writes this file.",
    ]
    for target in TARGETS.split():
        old, new = (names(release, target) for release in RELEASES)
        for kind, before, after in zip(("processor", "feature"), old, new, strict=True):
            words = [
                name + ("" if name in before & after else f":{RELEASES[name in after]}")
                for name in sorted(before | after)
            ]
            lines.append(" ".join([target, kind, *words]))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table())
