"""Small Mach-O links. With no SDK, whatever a system library would define is left to the loader."""

CPUS = ("arm64", "x86_64")
MAIN = "int main(void) { return 0; }\n"


def clang(cpu="arm64"):
    return f"clang-22 -target {cpu}-apple-macos13"


def link(inputs, cpu="arm64"):
    return f"{clang(cpu)} -fuse-ld=lld -nostdlib -Wl,-dead_strip,-undefined,dynamic_lookup {inputs} -o app"


def archive(project, name, members):
    project.run(f"llvm-ar-22 --format=darwin qcs {name} {members}")
