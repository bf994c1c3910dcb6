"""Reading a command line: which tool it runs, on what, and to make what."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from keepmark.watch.options import CL_LANGUAGES, Option, Role, Stage, read_options
from keepmark.watch.response import expand
from keepmark.watch.scratch import Scratch
from keepmark.watch.tools import Tool, identify, plain_name

__all__ = ["Command", "Source", "Stage", "Tool", "expand", "parse"]

LANGUAGES = {
    ".c": "c",
    ".i": "cpp-output",
    **dict.fromkeys((".cc", ".cp", ".cxx", ".cpp", ".CPP", ".c++", ".C", ".CC"), "c++"),
    **dict.fromkeys((".cppm", ".ccm", ".cxxm", ".c++m", ".ixx"), "c++"),
    ".iim": "c++-cpp-output",
    ".pcm": "pcm",
    ".ast": "ast",
    ".cu": "cuda",
    ".hip": "hip",
    ".cl": "cl",
    ".clcpp": "clcpp",
    ".ii": "c++-cpp-output",
    ".m": "objective-c",
    ".mi": "objective-c-cpp-output",
    **dict.fromkeys((".mm", ".M"), "objective-c++"),
    ".mii": "objective-c++-cpp-output",
    ".s": "assembler",
    **dict.fromkeys((".S", ".sx"), "assembler-with-cpp"),
    **dict.fromkeys((".ll", ".bc"), "ir"),
    ".h": "c-header",
    **dict.fromkeys((".hh", ".hpp", ".hxx", ".H"), "c++-header"),
}
UNREAD_LANGUAGES = ("cuda", "hip", "cl", "clcpp")  # they take the same attributes
AS_CXX = {"c": "c++", "cpp-output": "c++-cpp-output"}  # how g++ and clang++ take C files
WORKING_DIRECTORY = "-working-directory"
STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")

# With these a linker stops after link-time optimisation, or before it, and writes no image.
MAKES_NO_IMAGE = (
    r",[-/]-?(?:lto-|plugin-opt[=,])?(?:thinlto-index-only|emit-asm|emit-llvm|disable-output)[=:,]"
)
# The scratch files of Autoconf, CMake, Meson, Waf and Kbuild.
PROBE = (
    r"(^|/)(conftest(\.\w+)?$|CMakeFiles/(CMakeTmp|CMakeScratch|_CMakeLTOTest-\w+|[^/]+/CompilerId\w+)(/|$)"
    r"|meson-private/|\.conf_check_|\.tmp_\d+/)"
)


class Source(NamedTuple):
    path: str  # as the command line spells it
    language: str  # as -x spells it

    @property
    def is_preprocessed(self) -> bool:
        return self.language.endswith("cpp-output")

    @property
    def plain_language(self) -> str:
        """The language, whether or not it is preprocessed."""
        return self.language.removesuffix("cpp-output").rstrip("-").removesuffix("-module") or "c"

    @property
    def is_compiler_output(self) -> bool:
        """Whether another compile may have written it, from a source with marks."""
        return self.language in ("assembler", "assembler-with-cpp", "ir", "pcm", "ast")

    @property
    def can_hold_marks(self) -> bool:
        return self.plain_language in ("c", "c++", "objective-c", "objective-c++")

    @property
    def stem(self) -> str:
        return _stem(self.path)


class Command(NamedTuple):
    tool: Tool
    launcher: list[str]  # ccache and the like
    driver: list[str]  # the words that start the tool, such as `zig cc`
    arguments: list[str]  # with response files expanded
    stage: Stage = Stage.QUERY
    sources: tuple[Source, ...] = ()
    output: str | None = None  # as given; None where the tool picks the name
    options: tuple[Option, ...] = ()  # a compiler's arguments, each with its role
    is_cl: bool = False  # the options are those of Microsoft's compiler
    directory: str | None = None  # clang's -working-directory, made absolute
    started_in: str | None = None  # where there is one: the folder that the command was given in

    @property
    def links(self) -> bool:
        return self.stage is Stage.LINK

    @property
    def is_probe(self) -> bool:
        """Whether a build system is only trying the tool out."""
        # A project may use the source of its trials for a program of its own too, as TinyCC does.
        sources = (each.path for each in self.sources if not (self.output and "conftest" in each.path))
        paths = [os.getcwd() + "/", self.output or "", *sources]
        suspects = (
            path for path in paths if any(w in path for w in ("conf", "CMakeFiles", "meson-", ".tmp_"))
        )
        is_discarded = self.links and self.output == os.devnull
        is_empty = {o.value for o in self.options if o.role is Role.INPUT} == {os.devnull}
        return is_discarded or is_empty or any(re.search(PROBE, path) for path in suspects)

    @property
    def lacks_last_value(self) -> bool:
        """Whether a compiler's last option would take a word that we add for its value."""
        last = self.options[-1].words if self.options else ()
        return len(list(read_options([*last, "added"], self.is_cl))) == 1 and last[:1] not in (
            ("/link",),
            ("-link",),
            (),
        )

    def words(self, *roles: Role) -> list[str]:
        return [word for option in self.options if option.role in roles for word in option.words]

    def with_arguments(self, arguments: Sequence[str], scratch: Scratch) -> list[str]:
        """The whole command line that runs the same tool on other arguments."""
        return [*self.launcher, *self.driver, *scratch.fitted(arguments, self.is_cl)]

    def naming_options(self) -> list[str]:
        """What keeps the image's name when private objects replace the inputs: clang-cl goes by the first."""
        first = next((option.value for option in self.options if option.role is Role.INPUT), "")
        return [f"/Fe{_stem(first)}"] if self.is_cl and not self.output else []

    def output_of(self, source: Source) -> str:
        """Where a command that stops at objects or at assembly writes this source's."""
        if source.language.endswith("header"):
            return self.output or source.path + ".gch"
        if self.stage is Stage.PRECOMPILE:
            return self.output or source.stem + (".ast" if "-emit-ast" in self.arguments else ".pcm")
        if not self.is_cl:
            endings = (".s", ".ll") if self.stage is Stage.ASSEMBLY else (".o", ".bc")
            return self.output or source.stem + endings["-emit-llvm" in self.arguments]
        if not self.output or self.output.endswith(("/", "\\")):
            return f"{self.output or ''}{source.stem}.obj"
        return self.output if os.path.splitext(self.output)[1] else self.output + ".obj"


def parse(argv: Sequence[str]) -> Command:
    tool, start, end = identify(argv)
    launcher, driver, rest = list(argv[:start]), list(argv[start:end]), list(argv[end:])
    if tool is Tool.OTHER:
        return Command(tool, launcher, driver, rest)
    name = plain_name(driver[-1]) or ""
    if tool is Tool.LINKER:
        return _linker_command(Command(tool, launcher, driver, expand(rest, windows=name == "lld-link")))
    is_cl = name == "clang-cl" or "--driver-mode=cl" in rest
    arguments = expand(rest, windows=is_cl)
    options = tuple(read_options(arguments, is_cl))
    directory = _working_directory(options)
    if directory:  # the same words must work from within it
        options = tuple(
            option._replace(words=(f"{WORKING_DIRECTORY}={directory}",))
            if option.words[0].startswith(WORKING_DIRECTORY)
            else option
            for option in options
        )
        arguments = [word for option in options for word in option.words]
        launcher, driver = ([*map(_from_anywhere, words[:1]), *words[1:]] for words in (launcher, driver))
    sources = _cl_sources(options) if is_cl else _gnu_sources(options, name.endswith(("++", "icpx")))
    stage = _stage(options, sources)
    unused = "Fo" if stage is Stage.LINK else "Fe"  # clang-cl names objects and images apart
    outputs = [o.value for o in options if o.role is Role.OUTPUT and o.words[0][1:3] != unused]
    output = outputs[-1] if outputs else None
    command = Command(tool, launcher, driver, arguments, stage, sources, output, options, is_cl)
    return command._replace(directory=directory, started_in=os.getcwd()) if directory else command


def _working_directory(options: tuple[Option, ...]) -> str | None:
    given = [
        option.words[1] if len(option.words) > 1 else option.words[0].partition("=")[2]
        for option in options
        if option.words[0].startswith(WORKING_DIRECTORY)
    ]
    return os.path.abspath(given[-1]) if given and os.path.isdir(given[-1]) else None


def _from_anywhere(program: str) -> str:
    return os.path.abspath(program) if os.path.dirname(program) else program


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _stage(options: tuple[Option, ...], sources: tuple[Source, ...]) -> Stage:
    asked = {option.value for option in options if option.role is Role.STAGE}
    inputs = sum(option.role is Role.INPUT for option in options)
    only_headers = inputs == sum(source.language.endswith("header") for source in sources)
    if only_headers and inputs and asked <= {Stage.OBJECT.value}:
        return Stage.PRECOMPILE
    if only_headers and (inputs or not any(_may_name_input(option) for option in options)):
        return Stage.QUERY
    if any(option.words[-1].endswith(("-Wl,--version", "-Wl,--help")) for option in options) and not asked:
        return Stage.QUERY
    passed_on = (part for o in options if o.role is Role.LINK for part in o.words[-1].split(","))
    if not asked and _makes_no_image(passed_on):
        return Stage.QUERY
    return next((stage for stage in Stage if stage.value in asked), Stage.LINK)


def _makes_no_image(linker_words: Iterable[str]) -> bool:
    return bool(re.search(MAKES_NO_IMAGE, ",".join(["", *linker_words, ""])))


def _may_name_input(option: Option) -> bool:
    passes_on = option.role is Role.LINK and option.words[0].startswith(
        ("-l", "-Wl,", "-X", "-T", "-filelist")
    )
    return passes_on and option.words[-1] not in ("-Wl,-v", "-Wl,-V", "-Wl,--verbose", "--version", "-v")


def _gnu_sources(options: tuple[Option, ...], is_cxx: bool) -> tuple[Source, ...]:
    sources = []
    chosen = "none"
    for option in options:
        if option.role is Role.LANGUAGE:
            chosen = option.value
        elif option.role is Role.INPUT and chosen != "none":
            sources.append(Source(option.value, chosen))
        elif option.role is Role.INPUT and (language := LANGUAGES.get(os.path.splitext(option.value)[1])):
            sources.append(Source(option.value, AS_CXX.get(language, language) if is_cxx else language))
    return tuple(sources)


def _cl_sources(options: tuple[Option, ...]) -> tuple[Source, ...]:
    for_all = [option.value for option in options if option.role is Role.LANGUAGE]
    sources = []
    for option in options:
        if option.role is not Role.INPUT:
            continue
        extension = os.path.splitext(option.value)[1]
        if option.words != (option.value,):  # /Tc or /Tp
            sources.append(Source(option.value, CL_LANGUAGES[option.words[0][2].upper()]))
        elif for_all and extension not in (".obj", ".o", ".lib", ".a", ".res"):
            sources.append(Source(option.value, for_all[-1]))
        elif extension in LANGUAGES:
            sources.append(Source(option.value, LANGUAGES[extension]))
    return tuple(sources)


def _linker_command(command: Command) -> Command:
    output = None
    for word, following in zip(command.arguments, [*command.arguments[1:], None], strict=False):
        if word in ("-o", "--output"):
            output = following
        elif word.startswith("--output=") or word[:5].lower() in ("/out:", "-out:"):
            output = re.split("[=:]", word, maxsplit=1)[1]
    has_input = any(word[:1] != "-" or word[:2] in ("-l", "-T") for word in command.arguments)
    only_asks = not {"--version", "-version", "--help", "-help", "/?"}.isdisjoint(command.arguments)
    if not {"-v", "-V"}.isdisjoint(command.arguments):  # as in `ld -m elf_i386 -v`, which tries an option out
        has_input = any(word[:2] in ("-l", "-T") or os.path.isfile(word) for word in command.arguments)
    only_asks |= _makes_no_image(command.arguments)
    only_asks |= "".join(command.arguments[:1]).lower() in ("/lib", "-lib")  # lld-link as an archiver
    return command._replace(stage=Stage.LINK if has_input and not only_asks else Stage.QUERY, output=output)
