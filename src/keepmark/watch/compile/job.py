"""One source of a command, and private runs of the user's compiler on it that leave no trace."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from keepmark.errors import KeepmarkError
from keepmark.source.sites import Site, find_sites
from keepmark.source.text import Preprocessed, words_in
from keepmark.watch.command import STANDARD_INPUT, Command, Source
from keepmark.watch.compile.config import with_configured
from keepmark.watch.compile.modules import header_units, private_mapper
from keepmark.watch.compile.own_headers import own_header_test
from keepmark.watch.named_files import NamedFiles, pipe_included
from keepmark.watch.options import Option, Role, without_dependencies
from keepmark.watch.process import output_of, user_environment
from keepmark.watch.scratch import Scratch
from keepmark.watch.tools import find_program

# These make a compiler write files.
SIDE_EFFECT_VARIABLES = (
    *("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG"),
    *("CC_PRINT_INTERNAL_STAT", "CC_PRINT_HEADERS_FORMAT", "GCC_EXTRA_DIAGNOSTIC_OUTPUT"),
    *("CC_PRINT_OPTIONS", "CC_PRINT_HEADERS", "CC_LOG_DIAGNOSTICS", "CC_PRINT_PROC_STAT"),
)
UNTRANSLATED = {"LC_ALL": "C"}
PREPROCESSED = {
    "c": Source("unit.i", "cpp-output"),
    "c++": Source("unit.ii", "c++-cpp-output"),
    "objective-c": Source("unit.mi", "objective-c-cpp-output"),
    "objective-c++": Source("unit.mii", "objective-c++-cpp-output"),
}
CL_LANGUAGE_OPTIONS = {"c": "/Tc", "c++": "/Tp"}
# What clang allows only under LTO, and how to turn it off.
NEED_LTO = {
    "-fsanitize=.*cfi": "-fno-sanitize=cfi",
    "-fwhole-program-vtables": "-fno-whole-program-vtables",
    "-fvirtual-function-elimination": "-fno-virtual-function-elimination",
}
# The predefined macros that say what a compiler is.
TELLING_MACRO = (
    r"(?:__clang|__GNUC|__MACH__|__ELF__|_WIN32|__CYGWIN__|__UEFI__|__i386__|__USER_LABEL_PREFIX__"
    r"|__NO_INLINE__|__STRICT_ANSI__|__STDC_VERSION__|__cplusplus)"
)
# Options that differ from file to file, and change neither those macros nor `retain`.
PER_FILE = re.compile(rf"-I|-isystem|-iquote|-include|-[DU](?!{TELLING_MACRO})|-W(?![alp],)|-frandom-seed")
NAME_FILES = ("-specs", "--specs", "-B", "--config")
TOOL_VARIABLES = ("PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS")
NAMED_ALONE = (".i", ".ii", ".mi", ".mii", ".bc")


class Job:
    def __init__(
        self, command: Command, source: Source, scratch: Scratch, stdin: bytes | None, system_headers: bool
    ) -> None:
        self.command = command
        self.source = source
        self.scratch = scratch
        self.stdin = stdin if source.path in STANDARD_INPUT else None
        self.dumps: dict[str, str] = {}  # by kind: where the user's own compile was asked to write them
        self._system_headers = system_headers
        self._private_dumps: dict[str, str] = {}
        self._named = NamedFiles(command, Role.FLAG)

    @cached_property
    def obstacle(self) -> str | None:
        """Why the source cannot be compiled a second time, if it cannot."""
        path = self.source.path
        if self.stdin is None and path != os.devnull and not os.path.isfile(path):
            return "its source is a pipe, which cannot be read twice"
        if pipe := self._named.pipe_read or (self.stdin is None and pipe_included(path)):
            return f"it reads {pipe}, which cannot be read twice"
        return None

    @property
    def is_readable(self) -> bool:
        return self.obstacle is None

    def note_written(self, outputs: Iterable[str]) -> None:
        """Call this after the user's command. An option that wrote a file then must not write it again."""
        if written := self._named.written(outputs):
            self.obstacle = f"an option that keepmark does not know writes {min(written)}"

    @cached_property
    def text(self) -> Preprocessed:
        if not self.source.is_preprocessed:
            output = self._preprocess()
        elif "-fdirectives-only" in self.command.arguments:  # its macros are still to be expanded
            flags = [*self.flags(self.source), "-fpreprocessed", "-fdirectives-only"]
            output = self._preprocessed(flags, self.source._replace(language=self.source.plain_language))
        elif self.stdin is None:
            with open(self.source.path, "rb") as stream:
                output = stream.read()
        else:
            output = self.stdin
        if not output.startswith(b"# "):
            output = b'# 1 "%s"\n%s' % (os.fsencode(self.source.path), output)
        if self._system_headers:
            return Preprocessed(output, lambda _: True)
        return Preprocessed(output, own_header_test(self.command.driver[0], self._options, self.source.path))

    def _preprocess(self) -> bytes:
        flags = list(self._preprocessor_flags())
        # clang's -E would print an import in the place of each header that is part of a module.
        flags += ["-fno-modules"] * ("-fmodules" in flags and self._is_named_clang)
        try:
            return self._preprocessed(flags, self.source)
        except KeepmarkError as error:
            if "No such file" not in str(error) or self._is_named_clang:
                raise
            from keepmark.watch.compile.precompiled import with_header

        text = self._preprocessed([*flags, "-fpch-preprocess"], self.source)
        return with_header(
            text,
            self.source.path,
            lambda path: self._preprocessed(self.flags(self.source), Source(path, self.source.language)),
        )

    def _preprocessed(self, flags: list[str], source: Source) -> bytes:
        # With -g3, GCC would print the definition of every macro too.
        argv = self._argv([*flags, "-w", "/E" if self.command.is_cl else "-E", *self.native("-g0")], source)
        output = output_of(argv, private_environment() | UNTRANSLATED) if self.stdin is None else None
        return self._checked(argv)[0] if output is None else output

    def _preprocessor_flags(self) -> Iterator[str]:
        """CMake makes system headers of all that it precompiles, which would hide the user's marks there."""
        for option in self._options:
            *words, last = map(without_dependencies, option.words)
            if not ("/cmake_pch" in last and option.is_forced_include and os.path.isfile(last)):
                yield from (*words, last)
            elif "-include-pch" not in words:
                with open(last, "rb") as stream:
                    header = re.sub(rb"#pragma \w+ system_header", b"", stream.read())
                yield from (*words, self.scratch.write(os.path.basename(last), header))

    @cached_property
    def sites(self) -> list[Site]:
        return find_sites(self.text) if self.source.can_hold_marks else []

    @property
    def only_includes(self) -> bool:
        """A source that defines a macro such as `STB_IMPLEMENTATION` gets more from a header than others."""
        if self.stdin is not None or self.source.is_preprocessed or not self.text.has_empty_source:
            return False
        macros = set(re.findall(rb"(?m)^\s*#\s*define\s+(\w+)", _contents(self.source.path)))
        return not macros or all(macros.isdisjoint(words_in(_contents(each))) for each in self.text.headers)

    @property
    def imported_header(self) -> str | None:
        """A header unit of the project's that the source imports, and that may hold marks."""
        for name in header_units(self.text) if self.source.plain_language == "c++" else ():
            paths = (os.path.join(folder, name) for folder in ("", os.path.dirname(self.source.path)))
            path = next(filter(os.path.isfile, paths), None)
            if path is None:
                return name
            if own_header_test(self.command.driver[0], self._options, self.source.path)(path):
                included = self._preprocessed(self.flags(self.source), Source(path, "c++"))
                if find_sites(Preprocessed(included)):
                    return name
        return None

    def native(self, *options: str) -> list[str]:
        """Options in GCC's dialect, as this driver takes them."""
        return [f"/clang:{option}" if self.command.is_cl else option for option in options]

    def without_lto(self) -> list[str]:
        flags = self.flags()
        undone = (off for on, off in NEED_LTO.items() if any(re.match(on, flag) for flag in flags))
        return ["-fno-lto", *self.native(*undone)]

    def object_options(self, path: str) -> list[str]:
        return ["/c", f"/Fo{path}"] if self.command.is_cl else ["-c", "-o", path]

    def input_words(self, source: Source) -> list[str]:
        if not self.command.is_cl:
            # `zig cc` has no -x for these. The name will do, except that a C++ driver takes `.i` for C++.
            is_named = source.language.endswith(("cpp-output", "ir")) and source.path.endswith(NAMED_ALONE)
            is_named |= source.path.endswith((".pcm", ".ast"))
            is_mistaken = source.language == "cpp-output" and "++" in self.command.driver[-1]
            return [source.path] if is_named and not is_mistaken else ["-x", source.language, source.path]
        option = CL_LANGUAGE_OPTIONS.get(source.language)
        return [option, source.path] if option else ["--", source.path]

    def stand_in(self, text: bytes) -> Source:
        """Preprocessed text as a file that can be compiled in the source's place."""
        name, language = PREPROCESSED[self.source.plain_language]
        path = self.scratch.write(name, text)
        return Source(path, self.source.plain_language if self.command.is_cl else language)

    @cached_property
    def configuration(self) -> tuple[object, ...]:
        """What decides how the compiler treats any source. The compiles of a build share few of these."""
        words = [word for o in self._options if not PER_FILE.match("".join(o.words)) for word in o.words]
        is_relative = any(word.startswith(NAME_FILES) for word in words)
        tool = find_program(self.command.driver[0])
        with suppress(OSError):
            words.append(str(os.stat(tool).st_mtime_ns))
        variables = (os.environ.get(name) for name in TOOL_VARIABLES)
        return (
            tool,
            *self.command.driver,
            self.source.plain_language,
            is_relative and os.getcwd(),
            *variables,
            *words,
        )

    def flags(self, source: Source | None = None) -> list[str]:
        """The user's options that decide what is compiled. Some are for the user's source alone."""
        options = [option for option in self._options if not (source and self._is_in_text(option))]
        return [without_dependencies(word) for option in options for word in option.words]

    def _is_in_text(self, option: Option) -> bool:
        """Whether preprocessing has already applied it."""
        is_converted = option.words[0].startswith("-finput-charset=") and not self.source.is_preprocessed
        return is_converted or option.is_forced_include

    @cached_property
    def _flags(self) -> list[Option]:
        options = with_configured(self.command, private_environment)
        sources = {source.path for source in self.command.sources}
        # A stray input does no harm, and it may be the value of an option that we do not know.
        is_stray = [
            option.role is Role.INPUT and option.value not in sources and not self._is_linked(option.value)
            for option in options
        ]
        return [
            option._replace(words=option.words + options[n + 1].words)
            if is_stray[n + 1 : n + 2] == [True]
            else option
            for n, option in enumerate(options)
            if option.role is Role.FLAG
        ]

    def _is_linked(self, path: str) -> bool:
        return self.command.links and os.path.isfile(path)

    @cached_property
    def _options(self) -> list[Option]:
        flags = self._flags
        # Of a universal build, keepmark follows the last CPU.
        cpus = [option for option in flags if option.words[0] == "-arch"]
        return [option for option in flags if option.words[0] != "-arch"] + cpus[-1:]

    def compile(self, *options: str, source: Source | None = None, name: str = "unit.o") -> str:
        """Compile privately, and give the object's path."""
        path = self.scratch.path(name)
        self.run([*options, *self.object_options(path)], source)
        return path

    def dump(self, *kinds: str) -> str:
        """The path of GCC's dump of the first kind. If that takes a compile, it writes the others too.

        The user's own compile writes none once it has loaded a precompiled header.
        """
        kind = kinds[0]
        if kind in self.dumps and any(os.path.exists(p) and os.path.getsize(p) for p in self.dumps.values()):
            return self.dumps[kind]
        if kind not in self._private_dumps:
            paths = self._private_dumps = {each: self.scratch.path(each) for each in kinds}
            self.compile(*dump_options(paths), source=self.stand_in(self.text.text))
        return self._private_dumps[kind]

    def run(self, options: Sequence[str], source: Source | None = None) -> tuple[bytes, bytes]:
        """Run the compiler with the user's flags and these, on the source or on another in its place.

        The result is its standard output and its standard error.
        """
        flags = self.flags(source)
        has_modules = self.source.plain_language == "c++" and not {"-fmodules-ts", "-fmodules"}.isdisjoint(
            flags
        )
        if has_modules and not self._is_named_clang:
            flags += private_mapper(self.text, flags, self.scratch)
        return self._checked(self._argv([*flags, "-w", *options], source or self.source))

    @property
    def _is_named_clang(self) -> bool:
        """Asking the compiler would take a run, which a source with no marks is spared."""
        return "clang" in os.path.basename(os.path.realpath(find_program(self.command.driver[0])))

    def _argv(self, options: Sequence[str], source: Source) -> list[str]:
        arguments = [*options, *self.input_words(source)]
        return [*self.command.driver, *self.scratch.fitted(arguments, self.command.is_cl)]

    def _checked(self, argv: Sequence[str]) -> tuple[bytes, bytes]:
        import subprocess

        environment = private_environment() | UNTRANSLATED
        done = subprocess.run(argv, input=self.stdin or b"", capture_output=True, env=environment)
        if done.returncode:
            lines = os.fsdecode(done.stderr).splitlines() or [f"exit status {done.returncode}"]
            cause = next((line for line in lines if "error" in line.lower()), lines[-1])
            raise KeepmarkError(f"{self.source.path}: a private run of {argv[0]} failed: {cause}")
        return done.stdout, done.stderr


def _contents(path: str) -> bytes:
    """Empty for what is no file, such as `<built-in>`."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as stream:
                return stream.read()
    return b""


def dump_options(paths: Mapping[str, str]) -> list[str]:
    return [f"-fdump-{kind}={path}" for kind, path in paths.items()]


def private_environment() -> dict[str, str]:
    kept = {name: value for name, value in user_environment().items() if name not in SIDE_EFFECT_VARIABLES}
    return kept | {"CCACHE_DISABLE": "1"}
