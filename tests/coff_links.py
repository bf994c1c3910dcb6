"""Small COFF links. With no Windows SDK, those for MSVC's targets have no runtime."""

from elf_links import SPLIT

MAIN = "int main(void) { return 0; }\n"
MINGW_GCC = f"x86_64-w64-mingw32-gcc {SPLIT} -fno-asynchronous-unwind-tables"
MINGW_CLANG = f"clang-22 -target x86_64-w64-mingw32 {SPLIT} -fno-asynchronous-unwind-tables"
MINGW_LINKERS = {"bfd": MINGW_GCC, "lld": f"{MINGW_CLANG} -fuse-ld=lld"}


def clang(cpu="x86_64"):
    return f"clang-22 -target {cpu}-pc-windows-msvc {SPLIT}"


def link(inputs, cpu="x86_64"):
    return f"{clang(cpu)} -fuse-ld=lld -nostdlib -Wl,/entry:main,/subsystem:console {inputs} -o app.exe"


def mingw_link(linker, inputs):
    """With no runtime, and so `main` is not the entry: it would call `__main`."""
    return f"{MINGW_LINKERS[linker]} -nostdlib -Wl,--gc-sections,-e,start {inputs} -o app.exe"
