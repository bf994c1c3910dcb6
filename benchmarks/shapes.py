"""Inputs whose cost could grow with the square of their size, at one size and at ten times that.

Needs gcc, GNU ld and lld 22. lld itself tries every pattern on every section, so each link's own time is
taken off that of watching it.
"""

import os
import subprocess
import sys
from pathlib import Path

from measuring import KEEPMARK, check, measure, options

USUAL = 1_000
LLD = ["ld.lld-22", "--gc-sections", "-e", "f0x", "-o", "app"]


def assemble(text, name="a"):
    subprocess.run(["as", "-o", f"{name}.o"], input=text.encode(), check=True)


def function(n, body="ret"):
    return f'.section .text.f{n}x,"ax"\n.globl f{n}x\nf{n}x: {body}\n'


def with_script(count, statements):
    assemble("".join(map(function, range(count))))
    Path("a.ld").write_text(f"SECTIONS {{ {statements} }}")
    return [*LLD, "-T", "a.ld", "a.o"]


def patterns(count):
    return with_script(count, ".text : {" + "".join(f"KEEP(*(.text.f{n}x))\n" for n in range(count)) + "}")


def wildcards(count):
    return with_script(count, ".text : {" + "".join(f"KEEP(*a.o(*.f{n}x*))\n" for n in range(count)) + "}")


def output_sections(count):
    return with_script(count, "".join(f".s{n} : {{ KEEP(*(.text.f{n}x)) }}\n" for n in range(count)))


def version_script(count):
    assemble("".join(map(function, range(count))))
    Path("a.map").write_text("{ global: " + "".join(f"f{n}x*;\n" for n in range(count)) + "local: *; };")
    return [*LLD, "-shared", "--version-script=a.map", "a.o"]


def namesakes(count):
    """Each member is called a.o, and needs the next."""
    assemble(function("AAAAA", "jmp fBBBBBx"))
    template = Path("a.o").read_bytes()
    with Path("lib.a").open("wb") as archive:
        archive.write(b"!<arch>\n")
        for n in range(count):
            member = template.replace(b"AAAAA", b"%05d" % n).replace(b"BBBBB", b"%05d" % ((n + 1) % count))
            archive.write(b"%-48s%-10d`\n%s" % (b"a.o/", len(member), member))
    assemble(function(0, "jmp f00000x"))
    return [*LLD, "a.o", "lib.a"]


def chained_marks(count):
    link = "extern const void *const v{1}; __attribute__((used)) const void *const v{0} = &v{1};\n"
    source = "".join(link.format(n, n + 1) for n in range(count))
    Path("a.c").write_text(
        source + f"const void *const v{count} = 0; const void *f0x(void) {{ return &v0; }}"
    )
    subprocess.run([*KEEPMARK, "run", "gcc", "-fdata-sections", "-c", "a.c"], check=True)
    return [*LLD, "a.o"]


def main():
    arguments, holds = options(__doc__), True
    for shape in (patterns, wildcards, output_sections, version_script, namesakes, chained_marks):
        seconds = []
        for count in (USUAL, 10 * USUAL):
            folder = arguments.work.resolve() / f"{shape.__name__}-{count}"
            folder.mkdir(exist_ok=True)
            os.chdir(folder)
            link = shape(count)
            plain, watched, checked = measure(
                arguments.runs, link, [*KEEPMARK, "run", *link], [*KEEPMARK, "check", "app"]
            )
            seconds.append((watched.seconds - plain.seconds, checked.seconds))
        print(shape.__name__.replace("_", " "))
        for name, small, large in zip(("run", "check"), *seconds, strict=True):
            label = f"{name}, {small:.2f} s and then {large:.2f} s"
            holds &= check(label, large / small, large <= 10 * small, "10x")
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
