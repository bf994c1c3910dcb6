"""Seeded random projects for Mach-O and COFF: the same sources as for ELF, built another way."""

from projects import Definition, Generator, Project, Toolchain

# These formats state no sizes, so a variable is told from its namesakes by the number that it starts with.
STAMP = 0x4B4D4B4D0000
LLVM_LTO = ("-flto", "-flto=thin")
MACHO_TOOLCHAINS = (
    *[Toolchain("clang-22 -target arm64-apple-macos13", ("lld",), LLVM_LTO)] * 2,
    *[Toolchain("clang-22 -target x86_64-apple-macos13", ("lld",), LLVM_LTO)] * 2,
    Toolchain("clang-22 -target x86_64-apple-macos10.14", ("lld",), LLVM_LTO),
    Toolchain("clang-14 -target arm64-apple-macos12", ("lld",), LLVM_LTO, archiver="llvm-ar-14"),
    Toolchain("clang-14 -target x86_64-apple-macos12", ("lld",), LLVM_LTO, archiver="llvm-ar-14"),
)
COFF_TOOLCHAINS = (
    *[Toolchain("clang-22 -target x86_64-pc-windows-msvc", ("lld",), LLVM_LTO)] * 2,
    Toolchain("clang-22 -target aarch64-pc-windows-msvc", ("lld",), LLVM_LTO),
    Toolchain("clang-14 -target x86_64-pc-windows-msvc", ("lld",), LLVM_LTO, archiver="llvm-ar-14"),
    *[Toolchain("clang-22 -target x86_64-w64-mingw32", ("lld", "bfd"), LLVM_LTO, True)] * 2,
    *[Toolchain("x86_64-w64-mingw32-gcc", ("bfd",), ("-flto",), True, "x86_64-w64-mingw32-gcc-ar")] * 2,
)


class _Stamped(Generator):
    has_aliases = False

    def __init__(self, seed: int, size: int, toolchains: tuple[Toolchain, ...]) -> None:
        super().__init__(seed, size)
        self.toolchain = self.random.choice(toolchains)
        self.linker = self.random.choice(self.toolchain.linkers)
        can_optimise = self.toolchain.lto and (self.linker == "lld") == ("clang" in self.toolchain.compiler)
        self.lto = self.random.choice(self.toolchain.lto) if can_optimise and self.chance(0.35) else ""
        self.is_hosted = self.toolchain.is_native and self.chance(0.5)
        self.kind = self.random.choice(["static", "static", "shared"])

    def project(self) -> Project:
        project = super().project()
        project.stamp = STAMP
        return project

    def _definition(self, each: Definition) -> str:
        return (
            super()
            ._definition(each)
            .replace(f"= {{(void *){each.words}", f"= {{(void *){STAMP + each.words}")
        )

    def _compile(self) -> str:
        return (
            super()
            ._compile()
            .replace(" -fno-pic", "")
            .replace(" -fPIC", "")
            .replace(" -fno-unwind-tables", "")
        )

    def _archived(self, objects: list[str], ways: list[str], mode: str) -> tuple[list[str], str]:
        """The commands that make an archive of some of the objects, and the linker's inputs."""
        if self.chance(0.5):
            return [], " ".join(objects)
        cut = self.random.randint(1, len(objects) - 1)
        command = f"{self.toolchain.archiver} {mode} libpart.a {' '.join(objects[cut:])}"
        inputs = [" ".join(objects[:cut]), self.random.choice(ways)]
        if self.linker == "lld" and self.chance(0.3):  # lld goes back to an earlier archive
            inputs.reverse()
        return [command], " ".join(inputs)


class MachGenerator(_Stamped):
    SECTIONS = (
        *("__DATA,__table_a", "__DATA,__table_b", "__DATA,__pinned,regular,no_dead_strip"),
        "__DATA,__support,regular,live_support",
    )

    def __init__(self, seed: int, size: int = 1) -> None:
        super().__init__(seed, size, MACHO_TOOLCHAINS)
        self.is_hosted = self.chance(0.5)

    def _marks(self, definition: Definition) -> list[str]:
        section = (
            "__TEXT,__fast,regular,pure_instructions"
            if definition.is_function
            else self.random.choice(self.SECTIONS)
        )
        return [f'section("{section}")' if "section" in mark else mark for mark in super()._marks(definition)]

    def _entry(self, uses: list[Definition]) -> list[str]:
        bounds = 'extern char first[] __asm("section$start$__DATA$__table_a");'
        reads = "sink = first;" * self.chance(0.5)
        return ["void *volatile sink;", bounds, f"int main(void) {{ {reads} {self._body(uses)} return 0; }}"]

    def _compile(self) -> str:
        return super()._compile() + " -femit-dwarf-unwind=always" * (
            "22" in self.toolchain.compiler and self.chance(0.2)
        )

    def _link(self, objects: list[str]) -> list[str]:
        ways = ["libpart.a", "-L. -lpart", "-Wl,-force_load,libpart.a", "-Wl,-all_load libpart.a"]
        ways += ["-Wl,-load_hidden,libpart.a"] * ("22" in self.toolchain.compiler)
        commands, inputs = self._archived(objects, ways, "--format=darwin qcs")
        self.files["exports"] = f"# exports\n_{self._external()}\n_km_?1*\n"
        self.folds = self.chance(0.15)
        options = ["-dead_strip"] * self.chance(0.9) + [f"-u,_{self._external()}"] * self.chance(0.2)
        options += ["--icf=all"] * self.folds + ["-export_dynamic"] * self.chance(0.15)
        options += [f"-alias,_{self._external()},_alias"] * (
            "22" in self.toolchain.compiler and self.chance(0.1)
        )
        options += self.random.choice(
            [[], [], [], ["-exported_symbols_list,exports"], ["-unexported_symbols_list,exports"]]
        )
        kind = self.random.choice(["-dynamiclib", "-bundle"]) * (self.kind == "shared")
        flags = " ".join(f"-Wl,{option}" for option in ["-undefined,dynamic_lookup", *options])
        driver = f"{self.toolchain.compiler} -w -O2 {self.lto} -fuse-ld=lld -mlinker-version=700 -nostdlib"
        return [*commands, f"{driver} {kind} {inputs} {flags} -o image"]


class CoffGenerator(_Stamped):
    SECTIONS = ("table_a", "table_b", ".tab$m", ".CRT$XLF", ".data$own")

    def __init__(self, seed: int, size: int = 1) -> None:
        super().__init__(seed, size, COFF_TOOLCHAINS)
        self.is_mingw = "mingw" in self.toolchain.compiler

    def _marks(self, definition: Definition) -> list[str]:
        section = ".fast" if definition.is_function else self.random.choice(self.SECTIONS)
        return [f'section("{section}")' if "section" in mark else mark for mark in super()._marks(definition)]

    def _define(self, file: int) -> None:
        """lld-link refuses two weak definitions of a name, and GNU ld often finds none in another file."""
        super()._define(file)
        last = self.definitions[-1]
        is_twin = any(each.name == last.name and each.linkage == "weak" for each in self.definitions[:-1])
        if last.linkage == "weak" and (
            (self.linker == "bfd" and self.chance(0.8)) or (is_twin and not self.is_mingw)
        ):
            self.definitions.pop()

    def _entry(self, uses: list[Definition]) -> list[str]:
        name = "main" if self.is_hosted else "start"
        return ["void *volatile sink;", f"int {name}(void) {{ {self._body(uses)} return 0; }}"]

    def _compile(self) -> str:
        flags = ["-fno-asynchronous-unwind-tables"] * (self.is_mingw and not self.is_cxx and self.chance(0.5))
        return " ".join(
            [
                super()._compile(),
                *flags,
                *["-Wa,-mbig-obj"] * ("gcc" in self.toolchain.compiler and not self.lto and self.chance(0.2)),
            ]
        )

    def _link(self, objects: list[str]) -> list[str]:
        whole = (
            "-Wl,--whole-archive libpart.a -Wl,--no-whole-archive"
            if self.is_mingw
            else "-Wl,/wholearchive:libpart.a"
        )
        ways = ["libpart.a", whole, "-L. -lpart" if self.is_mingw else "-Wl,/defaultlib:libpart.a"]
        commands, inputs = self._archived(objects, ways, self.random.choice(["qcs", "qcs", "qcsT"]))
        self.files["exports.def"] = f"; by number\nEXPORTS\n  other = {self._external()} @3 NONAME\n"
        self.folds = self.linker == "lld" and self.chance(0.3)
        options = self._mingw_options() if self.is_mingw else self._link_options()
        kind = "-shared" * (self.kind == "shared")
        driver = f"{self.toolchain.compiler} -w -O2 {self.lto} {self._selection()} {kind}"
        runtime = "-lstdc++" * self.is_cxx if self.is_hosted else "-nostdlib"
        return [
            *commands,
            f"{driver} {inputs} {runtime} {' '.join(f'-Wl,{each}' for each in options)} -o image.exe",
        ]

    def _link_options(self) -> list[str]:
        options = [
            "/entry:start",
            "/subsystem:console",
            "/debug:symtab",
            f"/opt:{'no' * (not self.folds)}icf",
        ]
        choices = [
            *(f"/include:{self._external()}", f"/export:{self._external()}", "/def:exports.def"),
            f"/alternatename:spare={self._external()},/include:spare",
        ]
        return options + ["/opt:ref"] * self.chance(0.9) + [each for each in choices if self.chance(0.15)]

    def _mingw_options(self) -> list[str]:
        options = (
            ["--gc-sections"] * self.chance(0.9)
            + ["--icf=all"] * self.folds
            + ["-e,start"] * (not self.is_hosted)
        )
        choices = [
            *(f"-u,{self._external()}", f"--require-defined={self._external()}"),
            *("exports.def", "--export-all-symbols"),
        ]
        return [*options, "--strip-debug", *(each for each in choices if self.chance(0.15))]
