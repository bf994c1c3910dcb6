"""Asking a compiler what it is, and what it does with `retain`."""

import os
import re
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar

from keepmark.errors import KeepmarkError
from keepmark.model.units import Compiler
from keepmark.objects.contents import Format
from keepmark.objects.inspect import defined_symbols
from keepmark.source.entities import Dialect
from keepmark.watch.command import Source
from keepmark.watch.compile.job import NAME_FILES, TELLING_MACRO, Job, dump_options
from keepmark.watch.process import is_worker

# The first value of __cplusplus or __STDC_VERSION__ past each standard.
CXX_STANDARDS = {201100: "98", 201200: "11", 201500: "14", 201704: "17", 202003: "20", 202303: "23"}
C_STANDARDS = {199900: "89", 201100: "99", 201700: "11", 201800: "17"}
PARSER_OPTIONS = re.compile(
    r"-f(no-)?(ms-|blocks|objc-arc$|char8_t|rtti|exceptions|asm$|declspec|gnu89-inline|objc-runtime=)"
)
GCC_TYPES = {"_Float32": "float", "_Float64": "double", "_Float32x": "double", "_Float64x": "long double"}
GCC_TYPES |= {"_Float128": "long double", "__float80": "long double"}
GCC_TYPES |= {"__int24": "long", "__uint24": "unsigned long", "__int20": "long", "__ibm128": "long double"}
GCC_TYPES |= dict.fromkeys(("_Decimal32", "_Decimal64", "_Decimal128", "_Float16", "__bf16"), "double")
GCC_TYPES |= dict.fromkeys(("_Fract", "_Accum"), "int")
# The keywords of GCC's manual under "Named Address Spaces", and one for fixed-point types.
GCC_QUALIFIERS = (
    *("__flash", *(f"__flash{number}" for number in range(1, 6)), "__flashx", "__memx"),
    *("__far", "__near", "__regio_symbol", "__seg_fs", "__seg_gs", "_Sat"),
)
GCC_PROPER = re.compile(r"(?m)^ .*?/cc1\w*(?:\.exe)?\"? (.*)")
EXTERNAL_ASSEMBLER = ("-fno-integrated-as", "-no-integrated-as")
PART_VARIABLES = {"COMPILER_PATH", "GCC_EXEC_PREFIX"}
RETAIN_PROBE = b"__attribute__((used, retain)) int keepmark_probe = 1;\n"

Answer = TypeVar("Answer")


class Toolchain(NamedTuple):
    compiler: Compiler
    format: Format
    dialect: Dialect
    label_prefix: str  # what the object puts before a C name
    inlines: bool  # more than what is `always_inline`

    @property
    def is_gcc(self) -> bool:
        return self.compiler.family == "gcc"

    @property
    def major_version(self) -> int:
        return int(self.compiler.version.partition(".")[0])


def _asked_once(ask: Callable[[Job], Answer]) -> Callable[[Job], Answer]:
    """A worker remembers the answer for the rest of its build, and any other process for the one job."""
    answers: dict[object, Answer] = {}

    @wraps(ask)
    def answer(job: Job) -> Answer:
        key = job.configuration if is_worker() else job
        if key not in answers:
            if not is_worker():
                answers.clear()
            answers[key] = ask(job)
        return answers[key]

    return answer


@_asked_once
def identify(job: Job) -> Toolchain:
    empty = Source(job.scratch.write("empty.c", b""), job.source.plain_language)
    output, messages = job.run([*job.native("-v", "-dM"), "/E" if job.command.is_cl else "-E"], empty)
    macros = dict(re.findall(rf"(?m)^#define ({TELLING_MACRO}\w*) ?([^\r\n]*)", os.fsdecode(output)))
    target = re.search(r"(?m)^Target: (\S+)", os.fsdecode(messages))
    if not target or macros.keys().isdisjoint(("__clang__", "__GNUC__")):
        raise KeepmarkError(f"{job.command.driver[0]}: neither GCC nor clang, so its marks cannot be read")
    is_clang = "__clang__" in macros
    parts = ("__clang_major__", "__clang_minor__", "__clang_patchlevel__")
    parts = parts if is_clang else ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__")
    flags = [flag.removeprefix("/clang:") for flag in job.flags()]
    if not is_clang:  # spec files add options too, which only the compiler proper's command shows
        flags = next((line.split() for line in GCC_PROPER.findall(os.fsdecode(messages))), flags)
    compiler = Compiler(
        family="clang" if is_clang else "gcc",
        version=".".join(macros[part] for part in parts),
        target=target[1],
        data_sections=_is_on(flags, "data-sections", "Gw"),
        lto=_is_on(flags, "lto"),
    )
    return Toolchain(
        compiler,
        _object_format(macros),
        Dialect(job.source.plain_language, target[1], tuple(_parser_options(job, flags, macros))),
        macros.get("__USER_LABEL_PREFIX__", ""),
        "__NO_INLINE__" not in macros,
    )


def _object_format(macros: dict[str, str]) -> Format:
    if "__MACH__" in macros and "__ELF__" not in macros:
        return Format.MACHO
    return Format.COFF if macros.keys() & {"_WIN32", "__CYGWIN__", "__UEFI__"} else Format.ELF


def _is_on(flags: list[str], feature: str, cl_name: str = "") -> bool:
    states = {f"-f{feature}": True, f"-fno-{feature}": False}
    if cl_name:
        states |= {f"{dash}{cl_name}{off}": not off for dash in "-/" for off in ("", "-")}
    names = (flag.partition("=")[0] for flag in reversed(flags))
    return next((states[name] for name in names if name in states), False)


def _parser_options(job: Job, flags: list[str], macros: dict[str, str]) -> list[str]:
    """What libclang needs in order to read the text as this compiler did."""
    prefix = "c" if "__STRICT_ANSI__" in macros else "gnu"
    if job.source.plain_language.endswith("++"):
        version = int(macros.get("__cplusplus", "0").rstrip("L"))
        standard = "++" + next((name for past, name in CXX_STANDARDS.items() if version < past), "26")
    else:
        version = int(macros.get("__STDC_VERSION__", "0").rstrip("L"))
        standard = next((name for past, name in C_STANDARDS.items() if version < past), "23")
    options = [
        f"-std={prefix}{standard}",
        "-fno-delayed-template-parsing",
        *filter(PARSER_OPTIONS.match, flags),
    ]
    if "__clang__" not in macros:
        options += [f"-D{name}={stand_in}" for name, stand_in in GCC_TYPES.items()]
        options += [f"-D{name}=" for name in GCC_QUALIFIERS] * (job.source.plain_language == "c")
        options += ["-m32"] * ("__i386__" in macros)
    return options


def object_spelling(ir_name: str, toolchain: Toolchain) -> str:
    """The object's name for what IR or GCC's dumps call `ir_name`."""
    if ir_name.startswith(("\1", "*")):  # an `asm` label
        return ir_name[1:]
    return ir_name if ir_name.startswith("?") else toolchain.label_prefix + ir_name


def retain_option(job: Job, toolchain: Toolchain) -> str | None:
    """The option that would make a compiler that ignores `retain` honour it."""
    is_recent = toolchain.major_version >= 13
    is_external = any(flag in EXTERNAL_ASSEMBLER for flag in job.flags())
    can_be_told = is_recent and is_external and not toolchain.is_gcc and toolchain.format is Format.ELF
    return "-fbinutils-version=2.36" if can_be_told else None


@_asked_once
def takes_dumps(job: Job) -> bool:
    """Whether GCC accepts the options that we would add. Spec files and other parts of the user's may not."""
    if not (any(flag.startswith(NAME_FILES) for flag in job.flags()) or os.environ.keys() & PART_VARIABLES):
        return True
    dumps = dump_options({kind: job.scratch.path(kind) for kind in ("ipa-clones", "ipa-cgraph")})
    try:
        job.run([*dumps, "-fsyntax-only"], job.stand_in(b""))
    except KeepmarkError:
        return False
    return True


@_asked_once
def honours_retain(job: Job) -> bool:
    """Whether `retain` on an external variable reaches the linker. `__has_attribute` is no guide."""
    path = job.compile(*job.without_lto(), source=job.stand_in(RETAIN_PROBE))
    return any(symbol.is_retained for symbol in defined_symbols(path) if "keepmark_probe" in symbol.name)
