"""Seeded random projects: sources with marks and twins, and the commands that build them."""

import random
from dataclasses import dataclass, field

TABLES = ("table_a", "table_b", ".dotted", ".scripted", ".thrown")
BOUNDS = ("__start_table_a", "__stop_table_a", "__start_table_b")
SCRIPT_SECTIONS = """
  {discard_first}
  .scripted : {{ {scripted} }}
  {discard_last}
"""
WHOLE_SCRIPT = """{entry}
SECTIONS {{
  . = 0x10000;
  .text : {{ *(.text .text.*) }}
  .ARM.exidx : {{ *(.ARM.exidx*) }}
  .rodata : {{ *(.rodata .rodata.*) }}
  . = ALIGN(0x1000);
  .init_array : {{ {init} }}
  {sections}
  .data : {{ *(.data .data.*) }}
  .bss : {{ *(.bss .bss.*) *(COMMON) }}
}}
"""


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    linkers: tuple[str, ...]
    lto: tuple[str, ...] = ()
    is_native: bool = False
    archiver: str = "llvm-ar-22"


EVERY_LINKER = ("bfd", "gold", "lld", "mold")
TOOLCHAINS = (
    *[Toolchain("gcc", EVERY_LINKER, ("-flto", "-flto -flto-partition=max"), True, "gcc-ar")] * 3,
    *[Toolchain("clang-22", EVERY_LINKER, ("-flto", "-flto=thin"), True)] * 3,
    Toolchain("clang-14", EVERY_LINKER, ("-flto", "-flto=thin"), True, "llvm-ar-14"),
    Toolchain("gcc -m32", EVERY_LINKER, (), archiver="ar"),
    Toolchain(
        "arm-none-eabi-gcc -mthumb -mcpu=cortex-m4", ("bfd",), ("-flto",), archiver="arm-none-eabi-gcc-ar"
    ),
    Toolchain("aarch64-linux-gnu-gcc", ("bfd", "gold"), archiver="ar"),
    Toolchain("clang-22 --target=armv7a-linux-gnueabihf", ("lld", "mold"), ("-flto",)),
    Toolchain("clang-22 --target=riscv64-linux-gnu", ("bfd", "lld")),
    Toolchain("clang-22 --target=powerpc-linux-gnu", ("bfd", "lld")),
)


@dataclass
class Definition:
    name: str
    file: int
    is_function: bool
    linkage: str  # extern, static, weak, inline or common
    words: int  # a variable's length, which tells it from its namesakes in the image
    marks: list[str] = field(default_factory=list)
    uses: list["Definition"] = field(default_factory=list)


@dataclass
class Project:
    files: dict[str, str]
    commands: list[str]
    definitions: list[Definition]
    sources: list[str]
    folds: bool
    stamp: int = 0  # where symbols have no sizes, each variable starts with this plus its length

    @property
    def image(self) -> str:
        return self.commands[-1].rpartition(" ")[2]


class Generator:
    has_aliases = True

    def __init__(self, seed: int, size: int = 1) -> None:
        self.random = random.Random(seed)
        self.toolchain = self.random.choice(TOOLCHAINS)
        self.linker = self.random.choice(self.toolchain.linkers)
        can_optimise = self.toolchain.lto and (self.linker != "lld" or "clang" in self.toolchain.compiler)
        self.lto = self.random.choice(self.toolchain.lto) if can_optimise and self.chance(0.35) else ""
        self.is_hosted = self.toolchain.is_native and self.chance(0.4)
        self.is_cxx = self.chance(0.3)
        self.kind = self.random.choice(["static"] * 2 + ["pie", "shared"] * self.toolchain.is_native)
        self.file_count = self.random.randint(2, 5)
        self.size = size
        self.files: dict[str, str] = {}
        self.definitions: list[Definition] = []
        self.folds = False

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def project(self) -> Project:
        for file in range(self.file_count):
            for _ in range(self.random.randint(2, 6) * self.size):
                self._define(file)
        for definition in self.definitions:
            visible = self._visible(definition.file)
            count = 0 if definition.linkage in ("common", "inline") else self.random.choice([0, 0, 1, 1, 2])
            definition.uses = self.random.sample(visible, min(count, len(visible)))
        suffix = "cpp" if self.is_cxx else "c"
        sources = [f"d{file}/{'same' if file > 1 else 'unit'}.{suffix}" for file in range(self.file_count)]
        for file, source in enumerate(sources):
            self.files[source] = self._source(file)
        objects = [source.replace(f".{suffix}", ".o") for source in sources]
        commands = [
            f"{self._compile()} -c {source} -o {out}" for source, out in zip(sources, objects, strict=True)
        ]
        return Project(self.files, commands + self._link(objects), self.definitions, sources, self.folds)

    def _define(self, file: int) -> None:
        number = len(self.definitions)
        linkage = self.random.choice(
            ["extern"] * 3 + ["static"] * 2 + ["weak", "inline" if self.is_cxx else "common"]
        )
        is_function = linkage != "common" and self.chance(0.5)
        definition = Definition(f"km_{number}", file, is_function, linkage, number + 3)
        taken = {each.name for each in self.definitions if each.file == file}
        twins = [each for each in self.definitions if each.name not in taken and each.linkage != "extern"]
        twins = [
            each
            for each in twins
            if all(o.linkage != "extern" for o in self.definitions if o.name == each.name)
        ]
        if twins and self.chance(0.3):
            twin = self.random.choice(twins)
            definition.name, definition.is_function = twin.name, twin.is_function
            is_strong = twin.linkage in ("weak", "common") and self.chance(0.4)
            definition.linkage = "extern" if is_strong else twin.linkage
            if twin.linkage == "inline":  # the copies of an inline definition are alike
                definition.words, definition.marks = twin.words, twin.marks
                self.definitions.append(definition)
                return
        definition.marks = self._marks(definition)
        self.definitions.append(definition)

    def _marks(self, definition: Definition) -> list[str]:
        marks = ["used"] * self.chance(0.4)
        if definition.linkage == "common":
            return marks
        if definition.is_function:
            marks += ["noinline"] * self.chance(0.5)
            marks += ["constructor"] * (definition.linkage in ("extern", "static") and self.chance(0.1))
        marks += ['visibility("hidden")'] * (definition.linkage == "extern" and self.chance(0.15))
        if self.chance(0.15):
            marks.append("retain")
        elif definition.linkage != "inline" and self.chance(0.35):
            marks.append(f'section("{".fast" if definition.is_function else self.random.choice(TABLES)}")')
        return marks

    def _visible(self, file: int) -> list[Definition]:
        by_name = {each.name: each for each in self.definitions if each.linkage not in ("static", "inline")}
        return list((by_name | {each.name: each for each in self.definitions if each.file == file}).values())

    def _source(self, file: int) -> str:
        own = [each for each in self.definitions if each.file == file]
        visible = self._visible(file)
        lines = ['extern "C" {'] * self.is_cxx + ["extern void *volatile sink;"]
        lines += (f"extern char {bound}[] __attribute__((weak));" for bound in BOUNDS)
        for each in visible:
            keyword = {"static": "static", "inline": "inline"}.get(each.linkage, "extern")
            if each.is_function:
                lines.append(f"{keyword} void {each.name}(void);")
            elif keyword == "extern":
                lines.append(f"extern void *{each.name}[];")
        # C++ cannot declare a static variable ahead of its definition.
        ahead = [each for each in own if not each.is_function and each.linkage in ("static", "inline")]
        for index, each in enumerate(ahead):
            each.uses = [used for used in each.uses if used not in ahead[index:]]
        lines += map(self._definition, ahead + [each for each in own if each not in ahead])
        for each in own:
            if each.is_function and each.linkage == "extern" and self.has_aliases and self.chance(0.15):
                lines.append(f'void also_{each.name}(void) __attribute__((weak, alias("{each.name}")));')
        if file == 0:
            lines += self._entry(self.random.sample(visible, min(len(visible), 2 * self.size)))
        return "\n".join([*lines, *["}"] * self.is_cxx, ""])

    def _definition(self, each: Definition) -> str:
        marks = each.marks + [each.linkage] * (each.linkage in ("weak", "common"))
        head = f"__attribute__(({', '.join(marks)})) {each.linkage * (each.linkage in ('static', 'inline'))}"
        if each.is_function:
            return f"{head} void {each.name}(void) {{ sink = (void *){each.words}; {self._body(each.uses)} }}"
        values = ", ".join([f"(void *){each.words}", *(f"(void *){used.name}" for used in each.uses)])
        return (
            f"{head} void *{each.name}[{each.words}]{'' if each.linkage == 'common' else f' = {{{values}}}'};"
        )

    def _body(self, uses: list[Definition]) -> str:
        body = self._table_read(0.1) + " ".join(
            f"if (sink) {used.name}();"
            if used.is_function and self.chance(0.7)
            else f"sink = (void *){used.name};"
            for used in uses
        )
        if self.is_cxx and self.is_hosted and self.chance(0.3):
            return f"try {{ ((void (*)(void))sink)(); {body} }} catch (int) {{ sink = 0; }}"
        return body

    def _entry(self, uses: list[Definition]) -> list[str]:
        name = "main" if self.is_hosted else "start"
        reads = "".join(self._table_read() for _ in range(2))
        return ["void *volatile sink;", f"int {name}(void) {{ {reads} {self._body(uses)} return 0; }}"]

    def _table_read(self, probability: float = 0.5) -> str:
        return f"sink = {self.random.choice(BOUNDS)}; " * self.chance(probability)

    def _compile(self) -> str:
        flags = [self.toolchain.compiler, "-w", self.random.choice(["-O0", "-O2", "-Os"])]
        flags += ["-ffunction-sections -fdata-sections"] * self.chance(0.8) + ["-g"] * self.chance(0.2)
        flags += [self.lto] * self.chance(0.85) + ["-fno-pic" if self.kind == "static" else "-fPIC"]
        flags += ["-std=c++17"] * self.is_cxx + ["-fno-exceptions"] * (not self.is_hosted)
        return " ".join(flags + ["-fno-unwind-tables"] * ("arm" in self.toolchain.compiler))

    def _link(self, objects: list[str]) -> list[str]:
        commands, inputs = [], objects
        if self.chance(0.5):
            cut = self.random.randint(1, len(objects) - 1)
            mode = self.random.choice(["qcs", "qcs", "qcsT"])
            commands.append(f"{self.toolchain.archiver} {mode} libpart.a {' '.join(objects[cut:])}")
            library = self.random.choice(
                ["libpart.a", "-L. -lpart", "-Wl,--whole-archive libpart.a -Wl,--no-whole-archive"]
            )
            inputs = [*objects[:cut], library]
        elif len(objects) > 2 and self.chance(0.2):
            for name, members in (("one.a", objects[1:2]), ("two.a", objects[2:])):
                commands.append(f"{self.toolchain.archiver} qcs {name} {' '.join(members)}")
            inputs = [objects[0], "-Wl,--start-group one.a two.a -Wl,--end-group"]
        elif self.linker != "bfd" and self.chance(0.1):
            inputs = [objects[0], "-Wl,--start-lib", *objects[1:], "-Wl,--end-lib"]
        elif not self.lto and self.linker != "mold" and len(objects) > 2 and self.chance(0.15):
            commands.append(
                f"{self.toolchain.compiler} {self._selection()} -nostdlib -r {objects[0]} {objects[1]} "
                "-o merged.o"
            )
            inputs = ["merged.o", *objects[2:]]
        if self.kind != "static" and self.chance(0.4):
            self.files["user.c"] = f"extern char {(name := self._external())}[]; void *user = {name};\n"
            commands.append("gcc -shared -fPIC -nostdlib user.c -o libuser.so")
            inputs = [*inputs, f"-Wl,--{self.random.choice(['', 'no-'])}as-needed", "./libuser.so"]
        flags = {
            "static": "-static" if not self.is_hosted else "-no-pie",
            "pie": "-pie",
            "shared": "-shared",
        }[self.kind]
        runtime = (
            "-lstdc++" * self.is_cxx if self.is_hosted else "-nostdlib" + " -Wl,-e,start" * self.chance(0.85)
        )
        options = " ".join(f"-Wl,{option}" for option in self._linker_options())
        driver = f"{self.toolchain.compiler} -w -O2 {self.lto} {self._selection()}"
        return [*commands, f"{driver} {flags} {' '.join(inputs)} {runtime} {options} -o image"]

    def _selection(self) -> str:
        folder = "-B/usr/lib/llvm-22/bin " * (self.linker == "lld" and "gcc" in self.toolchain.compiler)
        return f"{folder}-fuse-ld={self.linker}"

    def _external(self) -> str:
        names = [each.name for each in self.definitions if each.linkage in ("extern", "weak")]
        return self.random.choice(names or ["sink"])

    def _linker_options(self) -> list[str]:
        options = ["--gc-sections"] * self.chance(0.9) + [f"-u,{self._external()}"] * self.chance(0.2)
        options += [self._wrap()] if self.chance(0.1) else []
        options += [f"--defsym=alias={self._external()} -Wl,-u,alias"] * self.chance(0.05)
        if self.linker in ("bfd", "lld") and self.chance(0.25):
            options.append(self.random.choice(["-z,start-stop-gc", "-z,nostart-stop-gc"]))
        if self.linker != "bfd" and self.chance(0.1):
            self.folds = True
            options.append("--icf=all")
        if self.kind != "static":
            options += self._export_options()
        return options + (self._script_options() if self.linker != "mold" and self.chance(0.4) else [])

    def _wrap(self) -> str:
        name = self._external()
        self._add_to_first_source(f"extern char __real_{name}[]; void *__wrap_{name} = __real_{name};")
        return f"--wrap={name}"

    def _add_to_first_source(self, line: str) -> None:
        self.files[next(iter(self.files))] += f'extern "C" {{ {line} }}\n' if self.is_cxx else f"{line}\n"

    def _export_options(self) -> list[str]:
        self.files["versions"] = (
            f"V1 {{ global: {self._external()}; km_?1*; local: {self.random.choice(['*', 'km_1*'])}; }};\n"
        )
        self.files["exports"] = f"{{ {self._external()}; km_2*; }};\n"
        choices = [
            *(
                "--export-dynamic",
                "--version-script=versions",
                "--dynamic-list=exports",
                "--exclude-libs=ALL",
            ),
            f"--export-dynamic-symbol={self._external()}",
        ]
        return [option for option in choices if self.chance(0.2)]

    def _script_options(self) -> list[str]:
        discard = "/DISCARD/ : { *(.thrown) }"
        sections = SCRIPT_SECTIONS.format(
            discard_first=discard * self.chance(0.3),
            scripted=self.random.choice(
                [
                    *(
                        "KEEP(*(.scripted .thrown))",
                        "*(.scripted) KEEP(*(SORT(.dot*)))",
                        "*(.scripted) KEEP(*(.scripted))",
                    ),
                    *(
                        "KEEP(*unit.o(.scripted .fast))",
                        "KEEP(*(EXCLUDE_FILE(*same.o) .scripted))",
                        "KEEP(*libpart.a:*(.dotted))",
                    ),
                ]
            ),
            discard_last=discard * self.chance(0.3),
        )
        extras = [
            f"EXTERN({self._external()})",
            f"hook = {self._external()};",
            f"PROVIDE(spare = {self._external()});",
        ]
        text = "".join(f"{extra}\n" for extra in extras if self.chance(0.2))
        if self.kind == "static" and not self.is_hosted:
            init = self.random.choice(["KEEP(*(.init_array*))", "*(.init_array*)"])
            text += WHOLE_SCRIPT.format(entry="ENTRY(start)" * self.chance(0.5), init=init, sections=sections)
        elif self.linker == "gold":  # it has no INSERT
            return []
        else:
            text += f"SECTIONS {{{sections}}} INSERT AFTER .data;\n"
        self.files["layout.ld"] = text
        return ["-T,layout.ld"]
