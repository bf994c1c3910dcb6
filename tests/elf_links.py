"""Small freestanding ELF links, which are quick to build and to analyse."""

import re

from support import need

LINKERS = ("bfd", "gold", "lld", "mold")
SPLIT = "-ffunction-sections -fdata-sections"
ARM = "arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb"
START = "void _start(void) {}\n"


def ld(linker):
    program = {"lld": "ld.lld-22"}.get(linker, f"ld.{linker}")
    need(program)
    return program


def gcc_with(linker):
    ld(linker)
    return f"gcc {'-B/usr/lib/llvm-22/bin ' * (linker == 'lld')}-fuse-ld={linker}"


def compile_plainly(project, files, compiler=f"gcc -O1 {SPLIT}"):
    project.write(files)
    project.run(f"{compiler} -c {' '.join(name for name in files if re.search(r'[.](c|cpp|s|S)$', name))}")


def why(project, name, image="app"):
    return project.json(f"why {image} '{name}'")["definitions"]


def fate(project, name, image="app"):
    """The fate and cause of a name's first definition."""
    found = why(project, name, image)[0]
    return found["fate"], found["cause"]


def causes(project, pattern="*", image="app"):
    """The cause of each name's first definition, in a link that must have nothing unexplained."""
    assert project.json(f"check {image}")["unexplained"] == 0
    return {each["name"]: each["cause"] for each in reversed(why(project, pattern, image))}


def chain(project, name, image="app"):
    return [(step["edge"], step["name"]) for step in why(project, name, image)[0]["chain"]]


def symbols(project, image="app"):
    return {
        line.split()[-1] for line in project.run(f"llvm-nm-22 --defined-only {image}").stdout.splitlines()
    }


def region_use(project, image):
    return {each["name"]: each["used"] for each in project.json(f"size {image}")["regions"]}


def printed_region_use(project, link):
    """What the linker itself says of the command `link`."""
    flag = "-Wl," * bool(re.search(r"gcc|g\+\+|clang", link[0])) + "--print-memory-usage"
    rows = re.findall(r"(\w+): +(\d+) +(\w+)", project.run([*link, flag, "-o", "measured"]).stdout)
    units = {"B": 1, "KB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30}
    return {name: int(size) * units[unit] for name, size, unit in rows}


def findings_of(project, code, options=""):
    return [each for each in project.json(f"check app {options}")["findings"] if each["code"] == code]
